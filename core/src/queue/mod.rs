//! One queue: its messages and its consumers. It knows no connection and no exchange.

mod backlog;
mod consumers;
mod page;

use alloc::boxed::Box;

use crate::host::ConnectionId;
use crate::marks::Mark;
use crate::memory::Meter;
use crate::message::Message;
use crate::wire::OwnedTable;
use backlog::Backlog;
pub(crate) use backlog::{Delivery, Position};
pub(crate) use consumers::ConsumerId;
use consumers::Consumers;

/// A queue as it was declared.
#[derive(Debug, Clone)]
pub(crate) struct QueueDefinition {
    pub name: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    /// The only connection that may use an exclusive queue.
    pub owner: Option<ConnectionId>,
    pub arguments: OwnedTable,
}

/// Where deliveries go.
pub(crate) trait Outlets {
    /// Whether the consumer takes a delivery now. After a no, the queue does not ask again until
    /// [`Queue::wake`].
    fn has_room(&mut self, consumer: ConsumerId) -> bool;

    fn deliver(&mut self, consumer: ConsumerId, delivery: Delivery) -> Handover;
}

/// What a receiver owes for a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    /// Nothing: it does not acknowledge.
    Final,
    /// One call of [`Queue::settle`].
    AwaitsAck,
}

/// How a delivery ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ack,
    Reject,
    Requeue,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub definition: QueueDefinition,
    backlog: Backlog,
    consumers: Consumers,
}

impl Queue {
    pub fn new(definition: QueueDefinition) -> Self {
        Self { definition, backlog: Backlog::default(), consumers: Consumers::default() }
    }

    pub fn ready_messages(&self) -> u64 {
        self.backlog.ready()
    }

    pub fn unacked_messages(&self) -> u64 {
        self.backlog.unacked()
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids()
    }

    pub fn admits_consumer(&self, exclusive: bool) -> bool {
        self.consumers.admits(exclusive)
    }

    pub fn add_consumer(&mut self, id: ConsumerId, exclusive: bool) {
        self.consumers.add(id, exclusive);
    }

    pub fn remove_consumer(&mut self, id: ConsumerId) {
        self.consumers.remove(id);
    }

    /// Notes that a consumer which had no room may have some now.
    pub fn wake(&mut self, id: ConsumerId) {
        self.consumers.wake(id);
    }

    #[inline]
    pub fn admit(&mut self, message: Message, page_bytes: usize, meter: &Meter) {
        self.backlog.push(message, page_bytes, meter);
    }

    #[inline]
    pub fn settle(&mut self, position: Position, outcome: Outcome) {
        match outcome {
            Outcome::Ack | Outcome::Reject => self.backlog.settle(position),
            Outcome::Requeue => self.backlog.requeue(position),
        }
    }

    pub fn purge(&mut self) -> u64 {
        self.backlog.purge()
    }

    /// Whether [`pump`](Self::pump) has anything to do.
    #[inline]
    pub fn is_runnable(&self) -> bool {
        self.backlog.ready() > 0 && self.consumers.front().is_some()
    }

    /// Delivers at most `limit` messages, and says how many.
    pub fn pump(&mut self, outlets: &mut impl Outlets, limit: usize) -> usize {
        let mut delivered = 0;
        while delivered < limit
            && self.backlog.ready() > 0
            && let Some(consumer) = self.consumers.front()
        {
            if outlets.has_room(consumer) {
                self.hand_over(|delivery| outlets.deliver(consumer, delivery));
                self.consumers.rotate();
                delivered += 1;
            } else {
                Mark::ConsumerParked.hit();
                self.consumers.park_front();
            }
        }
        delivered
    }

    /// Gives the next message to `receive`, and says whether there was one.
    #[inline]
    pub fn hand_over(&mut self, receive: impl FnOnce(Delivery) -> Handover) -> bool {
        let Some(delivery) = self.backlog.head() else { return false };
        let position = delivery.position;
        let handover = receive(delivery);
        self.backlog.take_head();
        if handover == Handover::Final {
            self.backlog.settle(position);
        }
        true
    }
}
