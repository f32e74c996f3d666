//! A message's place in its queue, its way to a receiver, and how that ends.

use crate::host::manage::Party;
use crate::ids::ConsumerId;
use crate::message::Message;

/// A message's place in its queue: its lane in the top 12 bits, then a serial number. Lower lanes are
/// delivered first, which is all there is to priorities.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub u64);

/// A message on its way out.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delivery<'a> {
    pub position: Position,
    pub message: Message<'a>,
    pub redelivered: bool,
    /// The `x-delivery-count` to add, unless it is 0.
    pub count: u16,
    /// Its position is to be added as `x-stream-offset`.
    pub is_from_stream: bool,
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn from_stream(position: Position, message: Message<'a>) -> Self {
        Self { position, message, redelivered: false, count: 0, is_from_stream: true }
    }

    /// The header that its receiver gets besides the message's own.
    #[inline(always)]
    pub fn added_header(&self) -> Option<(&'static str, i64)> {
        match (self.is_from_stream, self.count) {
            (false, 0) => None,
            (false, count) => Some(("x-delivery-count", count.into())),
            (true, _) => Some(("x-stream-offset", self.position.0.cast_signed())),
        }
    }
}

/// The consumers' side of a delivery. The sessions implement it.
pub(crate) trait Receivers {
    /// Whether the consumer takes a delivery now. After a no, the queue does not ask again until
    /// the consumer is woken. `is_ranked` says that the queue's consumers may differ in priority.
    fn has_room(&mut self, consumer: ConsumerId, is_ranked: bool) -> bool;

    fn deliver(&mut self, consumer: ConsumerId, delivery: Delivery) -> AckMode;

    /// Its client and its tag, for tracing.
    fn describe(&self, consumer: ConsumerId) -> (Party, &str);
}

/// Whether the receiver of a message will settle it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckMode {
    /// The message leaves the queue with the delivery.
    NoAck,
    /// The message stays, unacked, until it is settled.
    Manual,
}

/// The end of the deliveries of consecutive messages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settled {
    pub first: Position,
    pub count: u64,
    /// `None` after a get.
    pub consumer: Option<ConsumerId>,
    pub outcome: Outcome,
}

/// How a delivery ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ack,
    Reject,
    Requeue(Return),
    /// It is ready again as if it had never been out, so no limit counts it.
    Release,
}

impl Outcome {
    /// Whether the message may take its place in the queue again.
    pub fn is_return(self) -> bool {
        matches!(self, Self::Requeue(_) | Self::Release)
    }
}

/// How a message came back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    Rejected,
    Nacked,
    /// Its channel closed or asked to recover.
    Abandoned,
}
