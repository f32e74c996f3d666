//! One queue: its messages and its consumers. It knows no connection and no exchange.

mod backlog;
mod consumers;
mod content;
mod env;
mod page;
mod paging;
mod slots;
mod stored;

use alloc::boxed::Box;

use crate::host::ConnectionId;
use crate::marks::Mark;
use crate::message::Message;
use crate::store::StoredId;
use crate::wire::OwnedTable;
use backlog::Backlog;
pub(crate) use backlog::{Delivery, Position};
pub(crate) use consumers::ConsumerId;
use consumers::Consumers;
use content::NEVER;
pub(crate) use env::{Env, PageKey};
pub(crate) use paging::{Arrival, Pressure};
use slots::Weight;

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
    pub fn new(definition: QueueDefinition, stored_id: Option<StoredId>) -> Self {
        let mut backlog = Backlog::default();
        backlog.stored_id = stored_id;
        Self { definition, backlog, consumers: Consumers::default() }
    }

    /// Set if the queue survives a restart.
    #[inline]
    pub fn stored_id(&self) -> Option<StoredId> {
        self.backlog.stored_id
    }

    pub fn ready_messages(&self) -> u64 {
        self.backlog.ready.count
    }

    pub fn unacked_messages(&self) -> u64 {
        self.backlog.taken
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
    pub fn admit(&mut self, message: Message, env: &mut Env) {
        self.backlog.push(0, message, NEVER, env);
    }

    #[inline]
    pub fn settle(&mut self, position: Position, outcome: Outcome, env: &mut Env) {
        match outcome {
            Outcome::Ack | Outcome::Reject => self.backlog.settle(position, env),
            Outcome::Requeue => {
                self.backlog.count_return(position, env);
                self.backlog.put_back(position);
            }
        }
    }

    pub fn purge(&mut self, env: &mut Env) -> u64 {
        self.backlog.purge(env)
    }

    /// Whether [`pump`](Self::pump) has anything to do.
    #[inline]
    pub fn is_runnable(&self) -> bool {
        self.consumers.front().is_some() && self.backlog.has_head_at_hand()
    }

    /// Delivers at most `limit` messages, and says how many.
    pub fn pump(&mut self, outlets: &mut impl Outlets, limit: usize, env: &mut Env) -> usize {
        let mut delivered = 0;
        while delivered < limit
            && self.backlog.ready.count > 0
            && let Some(consumer) = self.consumers.front()
        {
            if !outlets.has_room(consumer) {
                Mark::ConsumerParked.hit();
                self.consumers.park_front();
            } else if self.hand_over(|delivery| outlets.deliver(consumer, delivery), env) {
                self.consumers.rotate();
                delivered += 1;
            } else {
                break;
            }
        }
        self.backlog.read_ahead(env);
        delivered
    }

    /// Whether the next message must be read before it can be handed over. The read is asked for.
    pub fn must_read_head(&mut self, env: &mut Env) -> bool {
        let head = self.backlog.head().filter(|&head| self.backlog.delivery(head).is_none());
        head.inspect(|&head| self.backlog.want(head, env)).is_some()
    }

    /// Gives the next message to `receive`, and says whether one was at hand.
    #[inline]
    pub fn hand_over(&mut self, receive: impl FnOnce(Delivery) -> Handover, env: &mut Env) -> bool {
        let Some(position) = self.backlog.head() else { return false };
        let Some(delivery) = self.backlog.delivery(position) else {
            self.backlog.want(position, env);
            return false;
        };
        let weight = Weight::of(delivery.message);
        let handover = receive(delivery);
        self.backlog.take(position, weight);
        if handover == Handover::Final {
            self.backlog.settle(position, env);
        }
        true
    }
}
