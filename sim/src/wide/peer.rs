//! A client of a shape. It reports its publishes, confirms and deliveries to the ledger.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use leveret_core::ConnectionId;
use leveret_core::client::{Client, Credentials, Event, Options};
use leveret_core::wire::*;

use super::body;
use super::host::Host;
use super::ledger::{Delivery, Ledger};
use super::plan::VHOST;
use super::stream_ledger::Reader;
use crate::violation::{Verdict, broken};

/// The channel that every peer opens.
pub(super) const CHANNEL: u16 = 1;

/// What a peer does with a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Hold,
    Ack,
    /// One multiple ack for all that arrived in a turn on [`CHANNEL`].
    AckTogether,
    /// Requeues message n `times + n % spread` times, and then acks it. The kth requeue must keep
    /// it away for k times `back_off_ms`.
    Requeue {
        times: u32,
        spread: u32,
        back_off_ms: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Fast,
    Slow {
        bytes_per_ms: u64,
    },
    Stopped,
    /// The peer has closed its socket, and the host may not know yet.
    Gone,
}

/// A message to publish.
#[derive(Debug, Clone, Default)]
pub(super) struct Publish {
    pub exchange: &'static str,
    pub key: String,
    /// The queues out of which it must come.
    pub queues: Vec<u32>,
    pub body_bytes: u32,
    pub priority: u8,
    pub delay_ms: u32,
    pub headers: Option<OwnedTable>,
    /// If not [`CHANNEL`].
    pub channel: Option<u16>,
}

impl Publish {
    pub fn to_queue(queue: u32, body_bytes: u32) -> Self {
        Self { key: queue_name(queue), queues: vec![queue], body_bytes, ..Self::default() }
    }
}

pub(super) fn queue_name(queue: u32) -> String {
    format!("q{queue}")
}

/// The publishes of one channel.
#[derive(Default)]
struct Unconfirmed {
    last_tag: u64,
    /// Each tag with its message.
    messages: VecDeque<(u64, u32)>,
}

pub(super) struct Peer {
    pub connection: ConnectionId,
    pub client: Client,
    pub then: Then,
    pub reading: Reading,
    /// Its deliveries come from the stream, and are acked together.
    pub reader: Option<Reader>,
    unacked_tag: Option<u64>,
    /// Whether the broker is free to close the connection.
    pub may_be_closed: bool,
    /// How many publishes wait for a confirm or a commit.
    pub unconfirmed_count: usize,
    /// How many of the requests of `request_reply` are unanswered.
    pub awaited_replies: u32,
    /// The sum of the counts in the replies to purges and deletes.
    pub removed_messages: u64,
    unconfirmed: BTreeMap<u16, Unconfirmed>,
    /// Each with its channel and its tag.
    held: Vec<(u16, u64, Delivery)>,
    consumers: u32,
    last_read_ms: u64,
    body: Vec<u8>,
}

impl Peer {
    pub fn connect(user: &str, host: &mut Host) -> Verdict<Self> {
        let options = Options {
            credentials: Credentials::plain(user, "guest"),
            vhost: VHOST.into(),
            channel_max: u16::MAX,
            ..Options::default()
        };
        let mut client = Client::pipelined(options, host.now_ms);
        client.send(CHANNEL, ChannelOpen::default());
        Ok(Self {
            connection: host.open()?,
            client,
            then: Then::Hold,
            reading: Reading::Fast,
            reader: None,
            unacked_tag: None,
            may_be_closed: false,
            unconfirmed_count: 0,
            awaited_replies: 0,
            removed_messages: 0,
            unconfirmed: BTreeMap::new(),
            held: Vec::new(),
            consumers: 0,
            last_read_ms: host.now_ms,
            body: Vec::new(),
        })
    }

    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        self.client.send(CHANNEL, method);
    }

    /// Asks for a reply that shows that the broker has handled all that was sent before.
    pub fn request_reply(&mut self) {
        self.awaited_replies += 1;
        self.send(ExchangeDeclare { exchange: "amq.direct", passive: true, ..Default::default() });
    }

    pub fn consume(&mut self, channel: u16, queue: u32) {
        self.consumers += 1;
        let (queue, consumer_tag) = (&queue_name(queue), &format!("{queue}.{}", self.consumers));
        let consume = BasicConsume { queue, consumer_tag, no_wait: true, ..Default::default() };
        self.client.send(channel, consume);
    }

    pub fn publish(&mut self, publish: &Publish, is_persistent: bool, ledger: &mut Ledger) {
        let &Publish { body_bytes, priority, delay_ms, .. } = publish;
        let number = ledger.publish(&publish.queues, body_bytes, priority, delay_ms);
        let delay = (delay_ms > 0).then(|| OwnedTable::new().with("x-delay", Value::U32(delay_ms)));
        let properties = Properties {
            delivery_mode: is_persistent.then_some(Properties::PERSISTENT),
            priority: (priority > 0).then_some(priority),
            headers: publish.headers.as_ref().or(delay.as_ref()).map(OwnedTable::view),
            ..Properties::default()
        };
        let (exchange, routing_key) = (publish.exchange.as_bytes(), publish.key.as_bytes());
        let method = BasicPublish { exchange, routing_key, ..Default::default() };
        let channel = publish.channel.unwrap_or(CHANNEL);
        body::write(number, body_bytes as usize, &mut self.body);
        self.client.publish(channel, method, &properties.encode(), &self.body);
        let unconfirmed = self.unconfirmed.entry(channel).or_default();
        unconfirmed.last_tag += 1;
        unconfirmed.messages.push_back((unconfirmed.last_tag, number));
        self.unconfirmed_count += 1;
    }

    /// Acks all that is held, with one multiple ack.
    pub fn ack_together(&mut self, ledger: &mut Ledger) {
        if let Some(delivery_tag) = self.unacked_tag.take() {
            self.send(BasicAck { delivery_tag, multiple: true });
        }
        if let Some(&(_, delivery_tag, _)) = self.held.last() {
            self.send(BasicAck { delivery_tag, multiple: true });
            self.held.drain(..).for_each(|(_, _, delivery)| ledger.ack(delivery));
        }
    }

    /// Requeues all that is held, with one multiple nack.
    pub fn nack_together(&mut self, ledger: &mut Ledger) {
        if let Some(&(_, delivery_tag, _)) = self.held.last() {
            self.send(BasicNack { delivery_tag, multiple: true, requeue: true });
            self.give_up_held(ledger);
        }
    }

    /// Tells the ledger that what is held goes back to its queues.
    pub fn give_up_held(&mut self, ledger: &mut Ledger) {
        self.held.drain(..).for_each(|(_, _, delivery)| ledger.requeue(delivery, 0));
    }

    /// Sends and receives once. Returns whether there was progress, which a heartbeat is not.
    pub fn take_turn(&mut self, host: &mut Host, ledger: &mut Ledger) -> Verdict<bool> {
        let idle_ms = host.now_ms - mem::replace(&mut self.last_read_ms, host.now_ms);
        let room_bytes = match self.reading {
            Reading::Fast => usize::MAX,
            Reading::Slow { bytes_per_ms } => (bytes_per_ms * idle_ms) as usize,
            Reading::Stopped => 0,
            Reading::Gone if host.would_notice_close(self.connection) => {
                return host.lose(self.connection).map(|()| true);
            }
            Reading::Gone => return Ok(false),
        };
        let mut has_progressed = host.read_from(self.connection, &mut self.client)? > 0;
        if host.write_to(self.connection, &mut self.client, room_bytes)? > 0 {
            while self.take_event(ledger)? {
                has_progressed = true;
            }
        }
        self.settle(ledger);
        if self.client.is_closed() && self.client.poll_transmit().is_empty() {
            host.lose(self.connection)?;
        }
        if !host.is_open(self.connection) && !self.may_be_closed {
            broken!("replies", "A client that does no wrong stays connected", "one was dropped");
        }
        Ok(has_progressed)
    }

    /// Returns whether there was one.
    fn take_event(&mut self, ledger: &mut Ledger) -> Verdict<bool> {
        let (channel, method) = match self.client.poll_event() {
            Err(error) => broken!("protocol", "Output is well formed", "a client found: {error}"),
            Ok(None) => return Ok(false),
            Ok(Some(Event::Heartbeat)) => return Ok(true),
            Ok(Some(Event::Method { channel, method })) => (channel, method),
            Ok(Some(Event::Message(message))) => {
                let Method::BasicDeliver(deliver) = message.method else {
                    broken!("replies", "Nothing comes unasked", "a client got {}", message.method);
                };
                if let Some(reader) = &mut self.reader {
                    self.unacked_tag = Some(deliver.delivery_tag);
                    return reader.receive(message.properties, message.body, ledger).map(|()| true);
                }
                let queue = deliver.consumer_tag.split('.').next().and_then(|it| it.parse().ok());
                let delivery =
                    ledger.deliver(queue.unwrap_or(u32::MAX), message.body, deliver.redelivered)?;
                self.held.push((message.channel, deliver.delivery_tag, delivery));
                return Ok(true);
            }
        };
        match method {
            Method::BasicAck(ack) => self.confirm(channel, ack, ledger),
            Method::TxCommitOk(_) => {
                self.confirm(channel, BasicAck { delivery_tag: u64::MAX, multiple: true }, ledger);
            }
            Method::ExchangeDeclareOk(_) => self.awaited_replies -= 1,
            Method::QueuePurgeOk(QueuePurgeOk { message_count })
            | Method::QueueDeleteOk(QueueDeleteOk { message_count }) => {
                self.removed_messages += u64::from(message_count);
            }
            Method::ConnectionClose(_) if self.may_be_closed => {}
            Method::BasicNack(_) | Method::ChannelClose(_) | Method::ConnectionClose(_) => {
                broken!("replies", "A right request is carried out", "a client got {method}");
            }
            _ => {}
        }
        Ok(true)
    }

    fn confirm(&mut self, channel: u16, ack: BasicAck, ledger: &mut Ledger) {
        let messages = &mut self.unconfirmed.entry(channel).or_default().messages;
        let end = messages.partition_point(|&(tag, _)| tag <= ack.delivery_tag);
        let start = messages.partition_point(|&(tag, _)| !ack.multiple && tag < ack.delivery_tag);
        self.unconfirmed_count -= end - start;
        messages.drain(start..end).for_each(|(_, message)| ledger.confirm(message));
    }

    fn settle(&mut self, ledger: &mut Ledger) {
        let (times, spread, back_off_ms) = match self.then {
            Then::Hold => return,
            Then::AckTogether => return self.ack_together(ledger),
            Then::Ack => (0, 1, 0),
            Then::Requeue { times, spread, back_off_ms } => (times, spread, back_off_ms),
        };
        for (channel, delivery_tag, delivery) in self.held.drain(..) {
            if delivery.requeues < times + delivery.message % spread {
                self.client.send(channel, BasicReject { delivery_tag, requeue: true });
                ledger.requeue(delivery, back_off_ms * (delivery.requeues + 1));
            } else {
                self.client.send(channel, BasicAck { delivery_tag, multiple: false });
                ledger.ack(delivery);
            }
        }
    }
}
