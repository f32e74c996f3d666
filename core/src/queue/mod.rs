//! One queue: its messages and its consumers. It knows no connection and no exchange.

mod backlog;
mod browse;
mod consumers;
mod content;
mod damage;
mod dead_letter;
mod delay;
mod env;
mod expiry;
mod flow;
mod held;
mod lease;
mod limit;
mod options;
mod page;
mod page_index;
mod paging;
mod reconfigure;
mod retry;
mod slots;
mod stored;
#[cfg(test)]
mod tests;

use alloc::boxed::Box;
use core::mem;

use crate::host::manage::{Discard, Discards, Traffic};
use crate::host::{ConnectionId, QueueEvent, TraceEvent};
use crate::marks::Mark;
use crate::message::Message;
use crate::store::{Record, StoredId, Var};
use crate::wire::OwnedTable;
use backlog::Backlog;
pub(crate) use backlog::{Delivery, Position};
pub(crate) use browse::{Browsed, Cursor, Found};
use consumers::Consumers;
pub(crate) use consumers::{ConsumerId, Terms};
pub(crate) use content::NEVER;
pub(crate) use dead_letter::{DeadLetters, Reason};
pub(crate) use env::{Env, PageKey};
pub(crate) use held::RoutingFailure;
use limit::Overflow;
pub(crate) use options::{Features, QueueType, SIGNIFICANT_ARGUMENTS, check_declaration};
pub(crate) use paging::{Arrival, Pressure};
use slots::Weight;

/// A queue as it was declared.
#[derive(Debug, Clone, Default)]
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

    /// Passes on the witnesses so far, so that they come before that of a delivery.
    fn hear(&mut self, env: &mut Env);
}

/// What a receiver owes for a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handover {
    /// Nothing: it does not acknowledge.
    Final,
    /// Its settlement through [`Queue::settle`].
    AwaitsAck,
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

/// How a message came back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Return {
    Rejected,
    Nacked,
    /// Its channel closed or asked to recover.
    Abandoned,
}

/// What a queue does with a new message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Accept,
    Refuse,
    RefuseAndDeadLetter,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub definition: QueueDefinition,
    pub traffic: Traffic,
    /// `None` until there is one, which in most queues is never.
    discards: Option<Box<Discards>>,
    backlog: Backlog,
    consumers: Consumers,
    features: Option<Box<Features>>,
}

impl Queue {
    pub fn new(
        definition: QueueDefinition,
        features: Option<Box<Features>>,
        stored_id: Option<StoredId>,
    ) -> Self {
        let mut backlog = Backlog::default();
        backlog.stored_id = stored_id;
        Self {
            definition,
            traffic: Traffic::default(),
            discards: None,
            backlog,
            consumers: Consumers::default(),
            features,
        }
    }

    #[inline]
    fn feature<'a, T>(&'a self, pick: impl FnOnce(&'a Features) -> Option<T>) -> Option<T> {
        self.features.as_deref().and_then(pick)
    }

    fn feature_mut<'a, T>(
        &'a mut self,
        pick: impl FnOnce(&'a mut Features) -> Option<T>,
    ) -> Option<T> {
        self.features.as_deref_mut().and_then(pick)
    }

    #[inline]
    pub fn witness(&self, deed: QueueEvent, env: &mut Env) {
        if let Some(testimony) = &mut env.testimony {
            let (vhost, queue) = (testimony.vhost.clone(), (*self.definition.name).into());
            let is_delay_queue = self.is_delay_queue();
            testimony.witnesses.push(TraceEvent::Queue {
                vhost,
                queue,
                is_delay_queue,
                event: deed,
            });
        }
    }

    /// Set if the queue survives a restart.
    #[inline]
    pub fn stored_id(&self) -> Option<StoredId> {
        self.backlog.stored_id
    }

    #[inline]
    pub fn kind(&self) -> QueueType {
        self.features.as_deref().map(Features::kind).unwrap_or_default()
    }

    /// Whether this is the hidden queue of a delayed exchange, whose name it bears.
    #[inline]
    pub fn is_delay_queue(&self) -> bool {
        self.feature(|it| it.schedule.as_ref()).is_some()
    }

    /// Whether transient messages are stored too.
    #[inline]
    pub fn stores_all(&self) -> bool {
        self.stored_id().is_some() && self.features.as_ref().is_some_and(|it| it.stores_transient)
    }

    #[inline]
    pub fn has_length_limit(&self) -> bool {
        self.feature(|it| it.limit.as_ref()).is_some()
    }

    pub fn discards(&self) -> Discards {
        self.discards.as_deref().copied().unwrap_or_default()
    }

    pub fn count_dropped(&mut self, reason: Discard, count: u64) {
        if count > 0 {
            self.discards.get_or_insert_default().count_dropped(reason, count);
        }
    }

    pub fn count_dead_lettered(&mut self, reason: Discard) {
        self.discards.get_or_insert_default().count_dead_lettered(reason);
    }

    /// How many messages have been dropped, if the delivery limit is one that nobody has set.
    #[inline]
    pub fn dropped_by_default_limit(&self) -> u64 {
        let is_default = self.features.as_ref().is_some_and(|it| it.has_default_delivery_limit);
        self.discards
            .as_ref()
            .filter(|_| is_default)
            .map_or(0, |it| it.dropped(Discard::DeliveryLimit))
    }

    pub fn consumer_timeout_ms(&self) -> Option<u64> {
        self.feature(|it| it.consumer_timeout_ms)
    }

    pub fn ready_messages(&self) -> u64 {
        self.backlog.ready.count
    }

    pub fn ready_bytes(&self) -> u64 {
        self.backlog.ready.bytes
    }

    pub fn delivery_limit(&self) -> Option<u64> {
        self.feature(|it| it.delivery_limit)
    }

    /// When the first message comes out of back-off.
    pub fn back_off_ends_ms(&self) -> Option<u64> {
        self.feature(|it| it.retry.as_ref()?.deadline_ms())
    }

    /// Whether the consumer waits to become the single active one.
    pub fn is_standby(&self, id: ConsumerId) -> bool {
        self.consumers.is_standby(id)
    }

    pub fn unacked_messages(&self) -> u64 {
        self.backlog.taken
    }

    pub fn back_off_messages(&self) -> u64 {
        self.feature(|it| it.retry.as_ref()).map_or(0, |it| it.waiting.len() as u64)
    }

    /// The messages that a purge removes: those that are ready, in back-off or held.
    pub fn waiting_messages(&self) -> u64 {
        self.ready_messages() + self.back_off_messages() + self.held_messages()
    }

    /// The messages that no client has, and that go with the queue.
    pub fn undelivered_messages(&self) -> u64 {
        self.waiting_messages() + self.dead_letters().map_or(0, |it| it.pending.len() as u64)
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> + Clone {
        self.consumers.ids()
    }

    fn is_single_active(&self) -> bool {
        self.features.as_ref().is_some_and(|it| it.single_active_consumer)
    }

    pub fn admits_consumer(&self, exclusive: bool) -> bool {
        self.consumers.admits(exclusive) && !(exclusive && self.is_single_active())
    }

    pub fn add_consumer(&mut self, id: ConsumerId, mut terms: Terms) {
        // Only a quorum queue chooses its single active consumer by priority.
        if self.is_single_active() && self.kind() == QueueType::Classic {
            terms.priority = 0;
        }
        self.consumers.add(id, terms, self.is_single_active());
    }

    pub fn remove_consumer(&mut self, id: ConsumerId, env: &mut Env) {
        self.consumers.remove(id);
        self.renew_lease(env);
    }

    /// Notes that a consumer which had no room may have some now.
    pub fn wake(&mut self, id: ConsumerId) {
        self.consumers.wake(id);
    }

    pub fn renew_lease(&mut self, env: &mut Env) {
        if let Some(lease) = self.feature_mut(|it| it.lease.as_mut()) {
            lease.renew(env.now_ms);
        }
    }

    /// When the queue is deleted, unless it is used before.
    pub fn lease_ends_ms(&self) -> Option<u64> {
        self.feature(|it| Some(it.lease.as_ref()?.ends_ms)).filter(|_| self.consumers.len() == 0)
    }

    #[inline]
    pub fn admission(&self, message: Message) -> Admission {
        let Some(limit) = self.feature(|it| it.limit.as_ref()) else { return Admission::Accept };
        if !limit.refuses(self.backlog.ready, Weight::of(message).tally(), self.kind()) {
            return Admission::Accept;
        }
        Mark::PublishRefused.hit();
        match limit.overflow {
            Overflow::RejectPublishAndDeadLetter
                if self.dead_letters().is_some_and(|it| it.exchange.is_some()) =>
            {
                Admission::RefuseAndDeadLetter
            }
            _ => Admission::Refuse,
        }
    }

    /// Whether the queue would take a message without dropping another.
    pub fn has_room_for(&self, message: Message) -> bool {
        let mut ready = self.backlog.ready;
        ready += Weight::of(message).tally();
        self.feature(|it| it.limit.as_ref()).is_none_or(|limit| !limit.is_exceeded_by(ready))
    }

    /// Takes a message in, to keep or to dead-letter.
    #[inline]
    pub fn admit(&mut self, message: Message, admission: Admission, env: &mut Env) {
        self.traffic.enqueued += u64::from(admission == Admission::Accept);
        let after = |ms: Option<u64>| ms.map_or(NEVER, |ms| env.now_ms + ms);
        let mut deadline = after(message.expiration_ms());
        let Some(features) = &mut self.features else {
            self.backlog.push(0, message, deadline, env);
            return;
        };
        deadline = match features.schedule {
            Some(_) => after(Some(message.delay_ms())),
            None => deadline.min(after(features.message_ttl_ms)),
        };
        let position = self.backlog.push(features.lane(message.priority()), message, deadline, env);
        if let Some(schedule) = &mut features.schedule {
            schedule.note(self.backlog.page(position).0, deadline);
        }
        if admission == Admission::RefuseAndDeadLetter {
            self.backlog.take(position, Weight::of(message));
            self.discard(position, Reason::MaxLength, env);
        }
    }

    #[inline]
    pub fn settle(&mut self, first: Position, count: u64, outcome: Outcome, env: &mut Env) {
        let each = (first.0..first.0 + count).map(Position);
        match outcome {
            Outcome::Ack => {
                self.traffic.acked += count;
                self.backlog.settle_run(first, count, env);
            }
            Outcome::Reject => each.for_each(|it| self.discard(it, Reason::Rejected, env)),
            Outcome::Requeue(_)
                if self.delivery_limit().is_none()
                    && self.feature(|it| it.retry.as_ref()).is_none() =>
            {
                self.backlog.return_run(first, count, env)
            }
            Outcome::Release => each.for_each(|it| self.backlog.put_back(it)),
            Outcome::Requeue(how) => each.for_each(|it| self.requeue(it, how, env)),
        }
    }

    #[inline]
    fn requeue(&mut self, position: Position, how: Return, env: &mut Env) {
        let returns = self.backlog.count_return(position, env);
        if self.delivery_limit().is_some_and(|limit| u64::from(returns) > limit) {
            Mark::DeliveryLimitReached.hit();
            self.discard(position, Reason::DeliveryLimit, env);
        } else if let Some(retry) = self.features.as_mut().and_then(|it| it.retry.as_mut())
            && let Some(delay_ms) = retry.delay_ms(how, returns)
        {
            let until_ms = env.now_ms + delay_ms;
            retry.waiting.insert((until_ms, position));
            if let Some(entry) = self.backlog.stored_entry(position) {
                env.record(Record::BackOff { entry, until_ms: Var(until_ms) });
            }
        } else {
            self.backlog.put_back(position);
        }
    }

    /// Forgets the [waiting](Self::waiting_messages) messages, and says how many they were.
    pub fn purge(&mut self, env: &mut Env) -> u64 {
        let in_back_off = self.feature_mut(|it| Some(mem::take(&mut it.retry.as_mut()?.waiting)));
        let held = self.dead_letters_mut().map(|it| mem::take(&mut it.held.letters));
        let in_back_off = in_back_off.into_iter().flatten().map(|(_, position)| position);
        for position in in_back_off.chain(held.unwrap_or_default().into_keys()) {
            self.backlog.put_back(position);
        }
        let count = self.backlog.purge(env);
        self.count_dropped(Discard::Purged, count);
        count
    }
}
