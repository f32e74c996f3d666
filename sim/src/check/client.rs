//! The client that the shovel and the command line use understands all that the broker says,
//! however it is cut, and answers it by the rules.
//!
//! Virtual clients must be able to break the protocol, so they are not built on that client. Here it
//! reads what they were sent, once the run is over. It publishes each message again.

use std::collections::BTreeSet;

use leveret_core::client::{
    Client, Credentials, Error, Event, Heartbeats, Options, PreparedPublish,
};
use leveret_core::wire::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Seen;
use crate::history::{self, Content, OutputItem, Payload};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "client";
const HEARS: &str = "The client reports what the broker has sent";
const SENDS: &str = "The client sends what it is asked to, and what the protocol demands";
const USER: &str = "ann";
const VHOST: &str = "v";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::End { .. } = seen else { return Ok(()) };
    // One connection in a run is enough, and the busiest has the most to show.
    let outputs = model.recording().streams.iter().map(|it| &it.output[..]);
    outputs.max_by_key(|it| it.len()).map_or(Ok(()), follow)
}

fn follow(output: &[u8]) -> Verdict {
    let (items, mut start) = (history::decode_frames(output), 0);
    let mut driver = Driver::new(&items, ChaCha8Rng::seed_from_u64(output.len() as u64));
    for item in &items {
        let bytes = &output[std::mem::replace(&mut start, item.end)..item.end];
        if !driver.pass_time()? || !driver.receive(item, bytes)? {
            break;
        }
    }
    Ok(())
}

/// A client, and what it must know by now.
struct Driver {
    client: Client,
    options: Options,
    rng: ChaCha8Rng,
    /// As far as it is settled.
    tuning: ConnectionTuneOk,
    is_pipelined: bool,
    is_tuned: bool,
    is_closed: bool,
    channels: BTreeSet<u16>,
    blocked: Option<String>,
    /// What it has to send.
    due: Vec<u8>,
    now_ms: u64,
    heartbeat_due_ms: Option<u64>,
}

impl Driver {
    fn new(items: &[OutputItem<'_>], mut rng: ChaCha8Rng) -> Self {
        let highest = |of: fn(&OutputItem<'_>) -> usize| items.iter().map(of).max().unwrap_or(0);
        let largest_body =
            highest(|it| if let Payload::Method(_, it) = &it.payload { it.body.len() } else { 0 });
        let heartbeats = [
            Heartbeats::Off,
            Heartbeats::SendOnly { timeout_ms: 1999 },
            Heartbeats::Both { timeout_s: 2 },
        ];
        let options = Options {
            credentials: Credentials::plain(USER, "secret"),
            vhost: VHOST.into(),
            channel_max: highest(|it| it.channel.into())
                .saturating_sub(rng.random_ratio(1, 8).into()) as u16,
            frame_max_bytes: highest(|it| it.largest_frame_bytes) as u32,
            max_body_bytes: largest_body.saturating_sub(rng.random_ratio(1, 8).into()) as u64,
            heartbeats: heartbeats[rng.random_range(0..3)],
            reports_notices: rng.random(),
            ..Options::default()
        };
        let tuning = ConnectionTuneOk {
            channel_max: options.channel_max.max(1),
            frame_max: options.frame_max_bytes.max(4096),
            heartbeat: if options.heartbeats == heartbeats[2] { 2 } else { 0 },
        };
        let is_pipelined = rng.random_ratio(1, 4);
        let start = if is_pipelined { Client::pipelined } else { Client::new };
        let mut driver = Self {
            client: start(options.clone(), 0),
            heartbeat_due_ms: (options.heartbeats != Heartbeats::Off).then_some(1000),
            options,
            rng,
            tuning,
            is_pipelined,
            is_tuned: false,
            is_closed: false,
            channels: BTreeSet::new(),
            blocked: None,
            due: PROTOCOL_HEADER.to_vec(),
            now_ms: 0,
        };
        if is_pipelined {
            driver.expect_login();
            driver.expect_tuning();
        }
        driver
    }

    fn expect_login(&mut self) {
        let all: OwnedTable =
            self.options.capabilities.iter().map(|it| (it, Value::Bool(true))).collect();
        let properties = OwnedTable::new()
            .with("product", Value::text("leveret"))
            .with("capabilities", Value::Table(all.view()));
        let (client_properties, response) = (properties.view(), LongBytes(b"\0ann\0secret"));
        ConnectionStartOk { client_properties, mechanism: "PLAIN", response, locale: "en_US" }
            .write(&mut self.due, 0);
    }

    fn expect_tuning(&mut self) {
        self.tuning.write(&mut self.due, 0);
        ConnectionOpen { vhost: VHOST, ..Default::default() }.write(&mut self.due, 0);
        self.is_tuned = true;
    }

    /// Lets time pass with no input. Returns whether the client is still of use.
    fn pass_time(&mut self) -> Verdict<bool> {
        const PROMISE: &str = "The client sends heartbeats, and gives up after two timeouts";
        let intervals = [0, 0, 0, 0, 1, 4][self.rng.random_range(0..6)]
            + u8::from(self.rng.random_ratio(1, 40));
        for nth in 0..intervals {
            let (due_ms, asked_ms) =
                (self.heartbeat_due_ms.filter(|_| !self.is_closed), self.client.poll_timeout());
            self.now_ms = due_ms.unwrap_or(self.now_ms + 1000) + self.rng.random_range(0..2);
            let early = self.client.handle_timeout(due_ms.unwrap_or(self.now_ms) - 1);
            let gives_up = due_ms.is_some() && self.tuning.heartbeat > 0 && nth == 4;
            let outcome = early.and_then(|()| self.client.handle_timeout(self.now_ms));
            if (asked_ms, outcome.err()) != (due_ms, gives_up.then_some(Error::MissedHeartbeats)) {
                broken!(NAME, PROMISE, "its timer for {asked_ms:?} came to {outcome:?}");
            } else if gives_up {
                return Ok(false);
            } else if due_ms.is_some() {
                self.heartbeat_due_ms = Some(self.now_ms + 1000);
                // Behind bytes that wait, a heartbeat would only fill the memory.
                if self.is_tuned && self.due.is_empty() {
                    write_heartbeat(&mut self.due);
                }
            }
        }
        Ok(true)
    }

    /// Returns whether the client is still of use.
    fn receive(&mut self, item: &OutputItem<'_>, bytes: &[u8]) -> Verdict<bool> {
        let channel = item.channel;
        let cut = if self.rng.random() { 0 } else { self.rng.random_range(0..bytes.len()) };
        let (first, second) = bytes.split_at(cut);
        self.feed(first);
        let early = self.client.has_event();
        self.feed(second);
        let expected = self.expected_event(item);
        let similar = self.client.poll_similar_delivery(channel);
        let fits = match (similar, &expected) {
            (Some(found), Ok(Some(Event::Message(it)))) => {
                matches!(it.method, Method::BasicDeliver(deliver) if found == (deliver.delivery_tag, it.body))
            }
            (Some(_), _) => false,
            (None, _) => match early {
                Ok(is_early) => !is_early && self.client.poll_event() == expected,
                Err(error) => expected == Err(error),
            },
        };
        if !fits || expected.is_ok() && self.client.has_event() != Ok(false) {
            broken!(NAME, HEARS, "it did not for {:?}", item.method());
        } else if expected.is_err() {
            return Ok(false);
        }
        if let Payload::Method(method, content) = &item.payload {
            self.follow_method(channel, *method, content);
        }
        if (self.client.blocked(), self.client.is_closed())
            != (self.blocked.as_deref(), self.is_closed)
        {
            broken!(NAME, HEARS, "its state is wrong after {:?}", item.method());
        }
        self.use_channels()?;
        self.transmit().map(|()| true)
    }

    fn feed(&mut self, bytes: &[u8]) {
        if self.is_pipelined
            && let Some(room) = self.client.read_buffer().get_mut(..bytes.len())
        {
            room.copy_from_slice(bytes);
            self.client.handle_read(bytes.len());
        } else {
            self.client.handle_input(bytes);
        }
    }

    fn expected_event<'i>(&self, item: &'i OutputItem<'_>) -> Result<Option<Event<'i>>, Error> {
        let (channel, Options { reports_notices, max_body_bytes, .. }) =
            (item.channel, &self.options);
        let (method, Content { properties, body }) = match &item.payload {
            _ if channel > self.tuning.channel_max => return Err(Error::UnknownChannel(channel)),
            Payload::Method(method, content) => (*method, content),
            _ => return Ok(reports_notices.then_some(Event::Heartbeat)),
        };
        Ok(match method {
            _ if body.len() as u64 > *max_body_bytes => {
                return Err(Error::MessageTooLarge {
                    body_bytes: body.len() as u64,
                    limit_bytes: *max_body_bytes,
                });
            }
            Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_) => {
                Some(Event::Message(leveret_core::client::Message {
                    channel,
                    method,
                    properties,
                    body,
                }))
            }
            Method::ConnectionBlocked(_) | Method::ConnectionUnblocked(_) if !reports_notices => {
                None
            }
            _ => Some(Event::Method { channel, method }),
        })
    }

    fn follow_method(&mut self, channel: u16, method: Method<'_>, content: &Content<'_>) {
        match method {
            Method::ConnectionStart(_) if !self.is_tuned => self.expect_login(),
            Method::ConnectionTune(offer) if !self.is_tuned => {
                self.tuning.channel_max = self.tuning.channel_max.min(offer.channel_max);
                self.tuning.frame_max = self.tuning.frame_max.min(offer.frame_max);
                self.expect_tuning();
            }
            Method::ConnectionClose(_) => {
                ConnectionCloseOk {}.write(&mut self.due, 0);
                self.is_closed = true;
            }
            Method::ConnectionCloseOk(_) => self.is_closed = true,
            Method::ChannelClose(_) => {
                ChannelCloseOk {}.write(&mut self.due, channel);
                self.channels.remove(&channel);
            }
            Method::ChannelCloseOk(_) => _ = self.channels.remove(&channel),
            Method::ConnectionBlocked(it) => self.blocked = Some(it.reason.into()),
            Method::ConnectionUnblocked(_) => self.blocked = None,
            Method::BasicDeliver(it) => self.publish(channel, it.routing_key, content),
            _ => {}
        }
    }

    fn publish(
        &mut self,
        channel: u16,
        routing_key: &[u8],
        Content { properties, body }: &Content<'_>,
    ) {
        let (method, start) = (BasicPublish { routing_key, ..Default::default() }, self.due.len());
        method.write(&mut self.due, channel);
        ContentHeader::basic(body.len() as u64, properties).write(&mut self.due, channel);
        let head_bytes = self.due.len() - start;
        for part in body.chunks(self.tuning.frame_max as usize - FRAME_OVERHEAD_BYTES) {
            write_frame(&mut self.due, FrameKind::Body, channel, |out| out.extend(part));
        }
        let prepared = PreparedPublish::new(channel, method, properties, body.len());
        assert_eq!(prepared.size_bytes(), head_bytes + FRAME_OVERHEAD_BYTES + body.len());
        match self.rng.random() {
            true => self.client.publish(channel, method, properties, body),
            false => self.client.publish_prepared(&prepared, |part, out| out.extend(&body[part])),
        }
    }

    /// Now and then, opens a channel or asks to close something.
    fn use_channels(&mut self) -> Verdict {
        match self.rng.random_range(0..24) {
            0..4 => {
                let free = (1..=self.tuning.channel_max).find(|it| !self.channels.contains(it));
                if self.client.open_channel() != free.ok_or(Error::NoFreeChannel) {
                    broken!(NAME, "The client opens the lowest free channel", "not {free:?}");
                }
                self.channels.extend(free);
                free.into_iter().for_each(|it| ChannelOpen::default().write(&mut self.due, it));
            }
            4 => {
                self.client.close_channel(1);
                ChannelClose { code: 200, ..Default::default() }.write(&mut self.due, 1);
            }
            5 => {
                self.client.close();
                ConnectionClose { code: 200, ..Default::default() }.write(&mut self.due, 0);
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes some of the client's output, or all of it.
    fn transmit(&mut self) -> Verdict {
        let sent = self.client.poll_transmit();
        if sent != self.due {
            broken!(
                NAME,
                SENDS,
                "its {} bytes differ from the {} that are due",
                sent.len(),
                self.due.len()
            );
        }
        let count = if self.rng.random() { sent.len() } else { sent.len() / 2 };
        self.client.handle_written(count);
        self.due.drain(..count);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::tests::record;

    #[test]
    fn catches_a_client_that_hears_something_else() {
        let recording = record("a1 qos");
        let output = &recording.streams[0].output;
        let items = history::decode_frames(output);
        let mut driver = Driver::new(&items, ChaCha8Rng::seed_from_u64(1));
        let violation = driver.receive(&items[1], &output[..items[0].end]).unwrap_err();
        assert_eq!(violation.cause(), format!("client: {HEARS}"));
    }
}
