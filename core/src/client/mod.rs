//! An AMQP 0-9-1 client with no clock and no I/O: bytes and time in, events and bytes out.
//!
//! The client does the handshake, sends heartbeats, answers a close and puts messages together.
//! All else is up to its owner, who may send any method at any time. The owner's loop is:
//!
//! 1. Write [`poll_transmit`](Client::poll_transmit), and call
//!    [`handle_written`](Client::handle_written).
//! 2. Pass what arrives to [`handle_input`](Client::handle_input), and call
//!    [`poll_event`](Client::poll_event) until it has no more.
//! 3. Call [`handle_timeout`](Client::handle_timeout) at [`poll_timeout`](Client::poll_timeout).
//!
//! Events borrow from buffers that are reused, so a message costs no allocation.

mod content;
mod error;
mod heartbeat;
mod input;
mod options;
mod output;
#[cfg(test)]
mod tests;

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use content::Content;
pub use content::Message;
pub use error::Error;
use heartbeat::HeartbeatTimer;
pub use heartbeat::Heartbeats;
use input::Input;
pub use options::{Credentials, Options, greeting};
use output::Output;
pub use output::PreparedPublish;

use crate::wire::{
    BasicDeliver, BasicGetOk, BasicPublish, BasicReturn, ChannelClose, ChannelCloseOk,
    ChannelFlowOk, ChannelOpen, ConnectionClose, ConnectionCloseOk, ConnectionTune, Frame,
    FrameKind, Method, MethodId, PROTOCOL_HEADER, write_heartbeat,
};

const REPLY_SUCCESS: u16 = 200;

/// Something that the broker sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event<'a> {
    /// A method without content. Those of the handshake, and a close, are already answered.
    Method {
        channel: u16,
        method: Method<'a>,
    },
    Message(Message<'a>),
    /// Only with [`Options::reports_notices`].
    Heartbeat,
}

/// An event that has been found in the input, and not yet given out.
enum Found {
    Method {
        channel: u16,
        payload: Range<usize>,
    },
    /// `body` is its place in the input, if it came in one frame.
    Message {
        channel: u16,
        body: Option<Range<usize>>,
    },
    Heartbeat,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingStart,
    AwaitingTune,
    /// The client's part of the handshake is sent.
    Tuned,
    Closed,
}

/// One connection to a broker. After an [`Error`] it is of no further use.
pub struct Client {
    options: Options,
    stage: Stage,
    /// What was asked for, and from `connection.tune` on what was agreed.
    tuning: ConnectionTune,
    input: Input,
    output: Output,
    found: Option<Found>,
    /// The latest message of each channel, by the channel's number.
    contents: Vec<Content>,
    open_channels: BTreeSet<u16>,
    heartbeat: HeartbeatTimer,
    blocked: Option<String>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl Client {
    /// Begins the handshake, which is over when `connection.open-ok` arrives.
    pub fn new(options: Options, now_ms: u64) -> Self {
        let mut output = Output::default();
        output.buffer().extend(PROTOCOL_HEADER);
        Self {
            stage: Stage::AwaitingStart,
            tuning: options.negotiate(ConnectionTune::default()),
            input: Input::default(),
            output,
            found: None,
            contents: Vec::new(),
            open_channels: BTreeSet::new(),
            heartbeat: HeartbeatTimer::new(options.heartbeats, now_ms),
            blocked: None,
            options,
        }
    }

    /// Sends the whole handshake at once, so that methods can follow it before the broker has
    /// answered. A broker whose limits are below those of `options` refuses the connection.
    pub fn pipelined(options: Options, now_ms: u64) -> Self {
        let mut client = Self::new(options, now_ms);
        client.options.write_start_ok(client.output.buffer());
        client.tune(ConnectionTune::default());
        client
    }

    /// For a connection on which the [`greeting`] has been sent.
    pub fn greeted(options: Options, now_ms: u64) -> Self {
        Self { stage: Stage::AwaitingTune, output: Output::default(), ..Self::new(options, now_ms) }
    }

    /// Takes bytes from the broker, cut anywhere.
    pub fn handle_input(&mut self, bytes: &[u8]) {
        self.input.append(bytes, self.found.is_none());
        self.heartbeat.note_input();
    }

    /// Room to read into, which saves the copy of `handle_input`. Call `handle_read` next.
    pub fn read_buffer(&mut self) -> &mut [u8] {
        self.input.room(self.found.is_none())
    }

    /// The first `count` bytes of [`read_buffer`](Self::read_buffer) are from the broker.
    pub fn handle_read(&mut self, count: usize) {
        self.input.extend_by(count);
        self.heartbeat.note_input();
    }

    /// The bytes to write.
    #[inline]
    pub fn poll_transmit(&self) -> &[u8] {
        self.output.unwritten()
    }

    /// The first `count` bytes of [`poll_transmit`](Self::poll_transmit) are written.
    pub fn handle_written(&mut self, count: usize) {
        self.output.mark_written(count);
    }

    /// When to call [`handle_timeout`](Self::handle_timeout).
    #[inline]
    pub fn poll_timeout(&self) -> Option<u64> {
        self.heartbeat.due_ms().filter(|_| self.stage != Stage::Closed)
    }

    /// Sends a heartbeat if one is due. An early or late call is harmless.
    pub fn handle_timeout(&mut self, now_ms: u64) -> Result<(), Error> {
        let is_due = self.stage != Stage::Closed && self.heartbeat.fire(now_ms)?;
        if is_due && self.stage == Stage::Tuned && self.poll_transmit().is_empty() {
            write_heartbeat(self.output.buffer());
        }
        Ok(())
    }

    /// Whether [`poll_event`](Self::poll_event) has one, with no more input.
    #[inline]
    pub fn has_event(&mut self) -> Result<bool, Error> {
        while self.found.is_none() && self.take_frame()? {}
        Ok(self.found.is_some())
    }

    #[inline]
    pub fn poll_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        self.has_event()?;
        Ok(Some(match self.found.take() {
            None => return Ok(None),
            Some(Found::Heartbeat) => Event::Heartbeat,
            Some(Found::Method { channel, payload }) => {
                Event::Method { channel, method: Method::decode(self.input.get(payload))? }
            }
            Some(Found::Message { channel, body }) => {
                let body = body.map(|range| self.input.get(range));
                Event::Message(self.contents[usize::from(channel)].message(channel, body)?)
            }
        }))
    }

    /// Takes the next event if it is a delivery that differs from the channel's last one only in
    /// its tag and its body, and returns those. This costs a fraction of decoding three frames.
    #[inline]
    pub fn poll_similar_delivery(&mut self, channel: u16) -> Option<(u64, &[u8])> {
        let content = self.contents.get(usize::from(channel)).filter(|_| self.found.is_none())?;
        self.input.take_with(|bytes| content.match_delivery(bytes))
    }

    /// How much has arrived that no event has come of yet.
    pub fn unread_bytes(&self) -> usize {
        self.input.unread_bytes()
    }

    /// The size of its buffers.
    pub fn memory_bytes(&self) -> usize {
        let contents: usize = self.contents.iter().map(Content::memory_bytes).sum();
        self.input.memory_bytes() + self.output.memory_bytes() + contents
    }

    /// Frees what its buffers have beyond their contents, unless that is less than `spare_bytes`.
    pub fn shrink(&mut self, spare_bytes: usize) {
        if self.found.is_none() {
            self.input.shrink(spare_bytes);
            self.contents.iter_mut().for_each(|it| it.shrink(spare_bytes));
        }
        self.output.shrink(spare_bytes);
    }

    /// Why the broker has asked not to be published to, if it has.
    #[inline]
    pub fn blocked(&self) -> Option<&str> {
        self.blocked.as_deref()
    }

    /// Whether either side's `connection.close` has been answered.
    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Opens the lowest channel that is free, and returns its number.
    pub fn open_channel(&mut self) -> Result<u16, Error> {
        let free = (1..=self.tuning.channel_max).find(|it| !self.open_channels.contains(it));
        let channel = free.ok_or(Error::NoFreeChannel)?;
        self.open_channels.insert(channel);
        self.send(channel, ChannelOpen::default());
        Ok(channel)
    }

    /// The channel's number is free again when `channel.close-ok` arrives.
    pub fn close_channel(&mut self, channel: u16) {
        self.send(channel, ChannelClose { code: REPLY_SUCCESS, ..Default::default() });
    }

    /// The broker has seen all that was sent before when `connection.close-ok` arrives.
    pub fn close(&mut self) {
        self.send(0, ConnectionClose { code: REPLY_SUCCESS, ..Default::default() });
    }

    /// A method of class `connection` goes on channel 0, whatever `channel` is.
    #[inline]
    pub fn send<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        let method = method.into();
        let channel = if method.id().class == ConnectionClose::ID.class { 0 } else { channel };
        method.write(self.output.buffer(), channel);
    }

    /// Sends whole frames that were encoded earlier.
    pub fn send_frames(&mut self, frames: &[u8]) {
        self.output.buffer().extend_from_slice(frames);
    }

    /// `properties` is as [`Properties::encode`](crate::wire::Properties::encode) gives it.
    pub fn publish(&mut self, channel: u16, method: BasicPublish, properties: &[u8], body: &[u8]) {
        self.output.publish(channel, method, properties, body, self.tuning.frame_max as usize);
    }

    /// Publishes a body that is made in place: `write_body` appends each range of it in turn.
    #[inline]
    pub fn publish_prepared(
        &mut self,
        publish: &PreparedPublish,
        write_body: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) {
        self.output.publish_prepared(publish, self.tuning.frame_max as usize, write_body);
    }

    /// Returns whether there was a whole frame.
    #[inline]
    fn take_frame(&mut self) -> Result<bool, Error> {
        let Some((frame, bytes, payload)) = self.input.take_frame(self.options.frame_limit())?
        else {
            return Ok(false);
        };
        let Frame { kind, channel, .. } = frame;
        if channel > self.tuning.channel_max {
            return Err(Error::UnknownChannel(channel));
        } else if self.contents.len() <= usize::from(channel) {
            self.contents.resize_with(usize::from(channel) + 1, Content::default);
        }
        let content = &mut self.contents[usize::from(channel)];
        self.found = match kind {
            FrameKind::Heartbeat => self.options.reports_notices.then_some(Found::Heartbeat),
            FrameKind::Header => {
                let is_whole = content.add_header(bytes, self.options.max_body_bytes)?;
                is_whole.then_some(Found::Message { channel, body: None })
            }
            FrameKind::Body if content.end_with_whole_body(bytes) => {
                Some(Found::Message { channel, body: Some(payload) })
            }
            FrameKind::Body => {
                content.add_body(frame.payload)?.then_some(Found::Message { channel, body: None })
            }
            FrameKind::Method => match MethodId::of_payload(frame.payload) {
                // A broker that closes a channel need not finish its message.
                ChannelClose::ID => {
                    *content = Content::default();
                    self.handle_control(channel, payload)?
                }
                _ if content.is_incomplete() => return Err(Error::InterruptedContent),
                BasicDeliver::ID | BasicGetOk::ID | BasicReturn::ID => {
                    content.begin(bytes);
                    None
                }
                id if id.class <= ChannelClose::ID.class => {
                    self.handle_control(channel, payload)?
                }
                _ => Some(Found::Method { channel, payload }),
            },
        };
        Ok(true)
    }

    /// Acts on a method of class `connection` or `channel`.
    #[cold]
    fn handle_control(
        &mut self,
        channel: u16,
        payload: Range<usize>,
    ) -> Result<Option<Found>, Error> {
        let mut is_notice = false;
        match (Method::decode(self.input.get(payload.clone()))?, self.stage) {
            (Method::ConnectionStart(_), Stage::AwaitingStart) => {
                self.options.write_start_ok(self.output.buffer());
                self.stage = Stage::AwaitingTune;
            }
            (Method::ConnectionTune(offer), Stage::AwaitingTune) => self.tune(offer),
            (Method::ConnectionClose(_), _) => {
                self.send(0, ConnectionCloseOk {});
                self.stage = Stage::Closed;
            }
            (Method::ConnectionCloseOk(_), _) => self.stage = Stage::Closed,
            (Method::ChannelClose(_), _) => {
                self.send(channel, ChannelCloseOk {});
                self.open_channels.remove(&channel);
            }
            (Method::ChannelCloseOk(_), _) => _ = self.open_channels.remove(&channel),
            (Method::ConnectionBlocked(blocked), _) => {
                (self.blocked, is_notice) = (Some(blocked.reason.into()), true);
            }
            (Method::ConnectionUnblocked(_), _) => (self.blocked, is_notice) = (None, true),
            (Method::ChannelFlow(flow), _) => {
                (self.blocked, is_notice) = ((!flow.active).then(|| "channel.flow".into()), true);
                self.send(channel, ChannelFlowOk { active: flow.active });
            }
            _ => {}
        }
        let is_reported = !is_notice || self.options.reports_notices;
        Ok(is_reported.then_some(Found::Method { channel, payload }))
    }

    fn tune(&mut self, offer: ConnectionTune) {
        self.tuning = self.options.negotiate(offer);
        self.options.write_tune_ok_and_open(self.tuning, self.output.buffer());
        self.stage = Stage::Tuned;
    }
}
