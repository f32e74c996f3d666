//! One queue: its messages and its consumers. It knows no session and no exchange.

mod backlog;
mod browse;
mod consumers;
mod counts;
mod delivery;
mod discard;
mod env;
mod feature;
mod found;
mod kind;
mod paging;
mod queue_type;
mod reason;
mod stored;
#[cfg(test)]
mod tests;
mod walk;

use alloc::boxed::Box;

use crate::clock::Clock;
use crate::deduplication::Deduplication;
use crate::host::QueueEvent;
use crate::host::manage::{
    Discard, LifeEvent, QueueTerms, Spans, StreamOffset, StreamProgress, StreamReport,
};
use crate::ids::ConsumerId;
use crate::message::Message;
use crate::store::{NEVER, Record, StoredId};
use crate::tally::Tally;
use crate::tracing::QueueTracer;
use backlog::{Backlog, MessageInfo, State};
pub(crate) use backlog::{Incoming, OpenSharedPage, PAGED_OUT_BYTES, SharedMessage};
pub(crate) use browse::Cursor;
pub(crate) use consumers::ConsumerOptions;
use consumers::Consumers;
pub(crate) use counts::Counts;
pub(crate) use delivery::{AckMode, Delivery, Outcome, Position, Receivers, Return, Settled};
pub(crate) use env::{Env, Memory, PageKey, PageRequest};
pub(crate) use feature::dead_letter::DeadLetters;
pub(crate) use feature::held::RoutingFailure;
pub(crate) use feature::limit::Admission;
use feature::retry;
pub(crate) use feature::{Features, SIGNIFICANT_ARGUMENTS};
pub(crate) use found::{Browsed, Found};
use kind::QueueKind;
use kind::classic::{Classic, ClassicParts};
use kind::stream::Stream;
pub(crate) use kind::stream::Subscription;
pub(crate) use paging::{Arrival, Pressure, Scanned};
pub(crate) use queue_type::QueueType;
pub(crate) use reason::Reason;
pub(crate) use stored::Replayed;
pub(crate) use walk::Walk;

#[derive(Debug)]
pub(crate) struct Queue {
    pub counts: Counts,
    backlog: Backlog,
    consumers: Consumers,
    kind: QueueKind,
}

/// What it is, and what it holds.
impl Queue {
    /// One of the type that its features have. With a `stored_id`, it survives a restart.
    pub fn declared(
        features: Option<Box<Features>>,
        stored_id: Option<StoredId>,
        memory: &Memory,
    ) -> Self {
        let kind = match features {
            Some(it) if it.queue_type == QueueType::Stream => {
                QueueKind::Stream(Box::new(Stream::new(it, memory.first_position)))
            }
            features => QueueKind::Classic(Classic { features }),
        };
        Self::new(kind, stored_id)
    }

    pub fn delay(stored_id: Option<StoredId>) -> Self {
        Self::new(QueueKind::Delay(Box::default()), stored_id)
    }

    fn new(kind: QueueKind, stored_id: Option<StoredId>) -> Self {
        let backlog = Backlog::new(stored_id, matches!(kind, QueueKind::Delay(_)));
        Self { counts: Counts::default(), backlog, consumers: Consumers::default(), kind }
    }

    #[inline]
    pub fn is_stored(&self) -> bool {
        self.backlog.stored_id.is_some()
    }

    pub fn stored_id(&self) -> Option<StoredId> {
        self.backlog.stored_id
    }

    #[inline]
    pub fn deduplication(&self) -> Option<&Deduplication> {
        self.kind.features()?.deduplication.as_deref()
    }

    #[inline]
    pub fn queue_type(&self) -> QueueType {
        self.kind.features().map(|it| it.queue_type).unwrap_or_default()
    }

    /// Whether this is the hidden queue of a delayed exchange.
    #[inline]
    pub fn is_delay_queue(&self) -> bool {
        matches!(self.kind, QueueKind::Delay(_))
    }

    /// Whether transient messages are stored too.
    #[inline]
    pub fn stores_all(&self) -> bool {
        self.is_stored()
            && (self.is_delay_queue() || self.kind.features().is_some_and(|it| it.stores_transient))
    }

    #[inline]
    pub fn has_length_limit(&self) -> bool {
        self.kind.features().is_some_and(|it| it.limit.is_some())
    }

    pub fn terms(&self) -> QueueTerms {
        self.kind.features().map(Features::terms).unwrap_or_default()
    }

    /// Whether it is at its length limit.
    pub fn is_full(&self) -> bool {
        self.is_full_with(self.kind.features())
    }

    /// Whether it would be with these features.
    pub fn is_full_with(&self, features: Option<&Features>) -> bool {
        let limit = features.and_then(|it| it.limit.as_ref());
        let has_consumers = self.consumers.len() > 0;
        limit.is_some_and(|it| it.is_reached(self.backlog.ready, self.queue_type(), has_consumers))
    }

    pub fn consumer_timeout_ms(&self) -> Option<u64> {
        self.kind.features()?.consumer_timeout_ms
    }

    pub fn delivery_limit(&self) -> Option<u64> {
        self.kind.features()?.delivery_limit
    }

    /// How many messages have been dropped, if the delivery limit is one that nobody has set.
    #[inline]
    pub fn dropped_by_default_limit(&self) -> u64 {
        let is_default = self.kind.features().is_some_and(|it| it.has_default_delivery_limit);
        if is_default { self.counts.dropped(Discard::DeliveryLimit) } else { 0 }
    }

    pub fn ready_messages(&self) -> u64 {
        self.backlog.ready.count
    }

    pub fn ready_bytes(&self) -> u64 {
        self.backlog.ready.bytes
    }

    /// Those in back-off and those that wait to be dead-lettered count too.
    pub fn unacked_messages(&self) -> u64 {
        self.backlog.count() - self.backlog.ready.count
    }

    pub fn all_messages(&self) -> u64 {
        self.ready_messages() + self.unacked_messages()
    }

    pub fn back_off_messages(&self) -> u64 {
        self.backlog.back_off_count()
    }

    /// When the first message comes out of back-off.
    pub fn back_off_ends_ms(&self) -> Option<u64> {
        self.backlog.wakes().next().map(|(ms, _)| ms).filter(|_| self.back_off_messages() > 0)
    }

    /// The dead letters that no queue has taken.
    pub fn held_messages(&self) -> u64 {
        self.backlog.held_count()
    }

    pub fn browsable_messages(&self) -> u64 {
        self.ready_messages() + self.held_messages()
    }

    /// The messages that a purge removes: those that are ready, in back-off or held.
    pub fn waiting_messages(&self) -> u64 {
        self.ready_messages() + self.back_off_messages() + self.held_messages()
    }

    /// The messages that no client has, and that go with the queue.
    pub fn undelivered_messages(&self) -> u64 {
        self.waiting_messages() + self.dead_letters().map_or(0, DeadLetters::pending_count)
    }
}

/// Its consumers.
impl Queue {
    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerId> + Clone {
        self.consumers.ids()
    }

    fn is_single_active(&self) -> bool {
        self.kind.features().is_some_and(|it| it.single_active_consumer)
    }

    /// Whether the consumer waits to become the single active one.
    pub fn is_standby(&self, id: ConsumerId) -> bool {
        self.consumers.is_standby(id)
    }

    /// Whether its single active consumer makes way for one of higher priority.
    pub fn replaces_active_consumer(&self) -> bool {
        self.is_single_active() && self.queue_type() == QueueType::Quorum
    }

    /// The single active consumer, if it is to be replaced once it has settled its deliveries.
    pub fn outranked_consumer(&self) -> Option<ConsumerId> {
        self.consumers.outranked()
    }

    /// `options` are those of the outranked consumer.
    pub fn replace_outranked_consumer(&mut self, options: ConsumerOptions) {
        self.consumers.replace_outranked(options);
    }

    pub fn admits_consumer(&self, exclusive: bool) -> bool {
        self.consumers.admits(exclusive) && !(exclusive && self.is_single_active())
    }

    /// That of a stream has a `subscription`, whose times `clock` gives a meaning.
    pub fn add_consumer(
        &mut self,
        id: ConsumerId,
        (options, subscription): (ConsumerOptions, Option<Subscription>),
        clock: &Clock,
        env: &mut Env,
    ) {
        if let Some(stream) = self.kind.stream_mut() {
            let subscription = subscription.expect("a stream's consumer has one");
            stream.add_reader(id, subscription, clock, &mut self.backlog, env);
        }
        self.consumers.add(id, options, self.is_single_active());
        if self.replaces_active_consumer() {
            self.consumers.outrank_active(options.priority);
        }
        self.update_zero_ttl();
    }

    pub fn remove_consumer(&mut self, id: ConsumerId, env: &mut Env) {
        self.consumers.remove(id);
        self.kind.stream_mut().into_iter().for_each(|it| it.remove_reader(id));
        self.renew_lease(env);
        self.update_zero_ttl();
    }

    fn update_zero_ttl(&mut self) {
        let spares =
            self.consumers.len() > 0 && self.kind.features().is_some_and(|it| it.zero_ttl_waits);
        if core::mem::replace(&mut self.backlog.spares_zero_ttl, spares) != spares {
            self.backlog.lanes.forget_all_expiries();
        }
    }

    /// Notes that a consumer which had no room may have some now.
    pub fn wake(&mut self, id: ConsumerId) {
        self.consumers.wake(id);
    }

    pub fn is_paused(&self) -> bool {
        self.consumers.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool, env: &mut Env) {
        self.consumers.is_paused = is_paused;
        if let Some(queue) = self.backlog.stored_id {
            env.log.append_topology(Record::Pause { queue, is_paused });
        }
    }

    pub fn has_lease(&self) -> bool {
        self.kind.features().is_some_and(|it| it.lease.is_some())
    }

    /// Notes that the queue is in use, for `x-expires`.
    pub fn renew_lease(&mut self, env: &mut Env) {
        if let Some(lease) = self.kind.features_mut().and_then(|it| it.lease.as_mut()) {
            lease.renew(env.now_ms);
        }
    }

    /// Whether the queue has gone unused for so long that it must be deleted.
    pub fn has_expired(&self, now_ms: u64) -> bool {
        let lease = self.kind.features().and_then(|it| it.lease.as_ref());
        lease.is_some_and(|it| it.ends_ms <= now_ms) && self.consumers.len() == 0
    }
}

/// How messages enter and leave.
impl Queue {
    #[inline]
    pub fn admission(&self, message: Message) -> Admission {
        let Some(features @ Features { limit: Some(limit), .. }) = self.kind.features() else {
            return Admission::Accept;
        };
        let has_exchange = features.dead_letters.as_ref().is_some_and(|it| it.exchange.is_some());
        limit.admission(
            self.backlog.ready,
            MessageInfo::of(message).tally(),
            features.queue_type,
            has_exchange,
        )
    }

    /// Whether the queue would take a message without dropping another.
    pub fn has_room_for(&self, message: Message) -> bool {
        let mut ready = self.backlog.ready;
        ready += MessageInfo::of(message).tally();
        self.kind
            .features()
            .and_then(|it| it.limit.as_ref())
            .is_none_or(|it| !it.is_exceeded_by(ready))
    }

    /// Whether the queue might refuse one of so many messages.
    pub fn may_refuse(&self, mut messages: Tally) -> bool {
        messages += self.backlog.ready;
        self.kind
            .features()
            .and_then(|it| it.limit.as_ref())
            .is_some_and(|it| it.would_refuse(messages))
    }

    /// How many pages it has that are not in lists.
    #[inline]
    pub fn page_count(&self) -> usize {
        self.backlog.pages.len()
    }

    /// Takes a message in, to keep or to dead-letter.
    #[inline]
    pub fn admit(&mut self, message: Incoming, admission: Admission, env: &mut Env) {
        let Self { backlog, counts, kind, .. } = self;
        counts.traffic.enqueued += u64::from(admission == Admission::Accept);
        match kind {
            QueueKind::Classic(it) => it.admit(message, admission, backlog, counts, env),
            QueueKind::Delay(it) => it.admit(message, backlog, env),
            QueueKind::Stream(it) => it.admit(message, backlog, env),
        }
    }

    /// Does what is due, moving at most `budget` messages and counting them off.
    pub fn pump(&mut self, receivers: &mut impl Receivers, budget: &mut usize, env: &mut Env) {
        let Self { backlog, counts, consumers, kind } = self;
        match kind {
            QueueKind::Classic(it) => {
                it.parts(backlog, counts).pump(consumers, receivers, budget, env)
            }
            QueueKind::Delay(it) => it.pump(backlog, counts, budget, env),
            QueueKind::Stream(it) => it.pump((backlog, consumers, counts), receivers, budget, env),
        }
    }

    /// When the queue next has something to do: 0 for now, [`NEVER`] if only an input can tell.
    #[inline]
    pub fn next_work_ms(&self, now_ms: u64) -> u64 {
        let Self { backlog, consumers, .. } = self;
        match &self.kind {
            QueueKind::Classic(_) if retry::waits_for_list(backlog, now_ms) => NEVER,
            QueueKind::Classic(_)
                if consumers.front().is_some() && backlog.has_available_head() =>
            {
                0
            }
            QueueKind::Classic(it) => it.next_work_ms(backlog, consumers.len() > 0),
            QueueKind::Delay(it) => it.next_work_ms(backlog),
            QueueKind::Stream(it) => it.next_work_ms(backlog, consumers),
        }
    }

    #[inline]
    fn parts(&mut self) -> ClassicParts<'_> {
        match &mut self.kind {
            QueueKind::Classic(it) => it.parts(&mut self.backlog, &mut self.counts),
            QueueKind::Delay(_) => unreachable!("no client can name a delay queue"),
            QueueKind::Stream(_) => unreachable!("no message is taken from a stream"),
        }
    }

    /// Does what must come before a get. Says whether the next message, if any, can go now.
    pub fn prepare_get(&mut self, budget: &mut usize, env: &mut Env) -> bool {
        env.trace.emit(|| QueueEvent::Poll);
        self.renew_lease(env);
        self.is_paused() || self.parts().prepare_get(budget, env)
    }

    /// Gives the next message to `receive`, and says whether there was one.
    pub fn get(&mut self, receive: impl FnOnce(Delivery) -> AckMode, env: &mut Env) -> bool {
        !self.is_paused() && self.parts().get(receive, env)
    }

    #[inline]
    pub fn settle(&mut self, Settled { first, count, consumer, outcome }: Settled, env: &mut Env) {
        let Some(stream) = self.kind.stream_mut() else {
            return self.parts().settle(first, count, outcome, env);
        };
        self.counts.traffic.acked += if outcome == Outcome::Ack { count } else { 0 };
        let consumer = consumer.expect("a stream delivers only to consumers");
        let (offsets, queue) = (first.0..first.0 + count, self.backlog.stored_id);
        stream.offsets.note_settled(consumer, offsets, outcome, queue, env);
    }

    pub fn browse<T>(
        &mut self,
        cursor: &mut Cursor,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        if let Some(stream) = self.kind.stream() {
            return cursor.visit_stream(
                stream.readable(&self.backlog).end,
                &mut self.backlog,
                look,
                env,
            );
        }
        let may_hold = !self.is_delay_queue() && self.kind.dead_letters().is_some();
        cursor.visit(&mut self.backlog, may_hold, look, env)
    }

    /// The positions of all that it holds now, for a [`Walk`].
    pub fn spans(&self) -> Spans {
        let end = self.kind.stream().map_or(u64::MAX, |it| it.readable(&self.backlog).end);
        walk::spans_of(&self.backlog, end)
    }

    pub fn walk<T>(
        &mut self,
        walk: &mut Walk,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let readable = self.kind.stream().map(|it| it.readable(&self.backlog));
        walk.visit(&mut self.backlog, readable, look, env)
    }

    /// A message that is in memory.
    pub fn delivery_at(&self, position: Position) -> Option<Delivery<'_>> {
        self.backlog.delivery(position)
    }

    /// Removes a message that has just been browsed.
    pub fn remove_browsed(&mut self, position: Position, env: &mut Env) {
        let (key, page) = self.backlog.page(position);
        if page.slots.state((position.0 - key) as usize) == State::Ready {
            let info = self.backlog.fetch(position, env).expect("it has just been browsed");
            self.backlog.take(position, info);
        } else {
            self.backlog.take_set_aside(position);
        }
        self.backlog.settle(position, env);
        self.backlog.read_ahead(env);
    }

    /// Forgets the [waiting](Self::waiting_messages) messages, and says how many they were.
    pub fn purge(&mut self, env: &mut Env) -> u64 {
        let count = self.backlog.purge(env);
        self.counts.add_dropped(Discard::Purged, count);
        self.trace_missing(Discard::Purged, env);
        count
    }

    /// Tells the tracer why those of the messages that it follows are gone that the queue now lacks.
    fn trace_missing(&self, reason: Discard, env: &Env) {
        let is_gone = |position| walk::first_from(&self.backlog, position) != Some(position);
        if let Some(tracer) = env.tracer {
            tracer
                .note_each(0..u64::MAX, |it| is_gone(it).then_some(LifeEvent::Dropped { reason }));
        }
    }

    /// Gives up what it has on disk, before it is deleted.
    pub fn discard_lists(&mut self, env: &mut Env) {
        self.backlog.discard_lists(env);
    }

    pub fn reconfigure(&mut self, features: Option<Box<Features>>, env: &mut Env) {
        match &mut self.kind {
            QueueKind::Classic(it) => it.reconfigure(features, &mut self.backlog, env),
            QueueKind::Delay(_) => {}
            QueueKind::Stream(it) => it.features = features.expect("a stream has a type"),
        }
        self.update_zero_ttl();
    }
}

/// The messages that the engine republishes: dead letters, and delayed messages that are due.
impl Queue {
    #[inline]
    pub fn dead_letters(&self) -> Option<&DeadLetters> {
        self.kind.dead_letters()
    }

    /// Whether it can set no more aside until the next one has been read.
    pub fn is_congested_by_read(&self) -> bool {
        self.dead_letters().is_some_and(|it| it.is_congested_by_read(&self.backlog))
    }

    /// The trace of a try of the next one.
    pub fn next_dead_letter_event(&self) -> QueueEvent {
        self.dead_letters().expect("it republishes").next_event(&self.backlog)
    }

    /// Stops republishing, or goes on with it.
    pub fn pause_dead_letters(&mut self, is_paused: bool) {
        self.kind.dead_letters_mut().into_iter().for_each(|it| it.set_paused(is_paused));
    }

    /// The next message to republish, unless it must be read first.
    pub fn next_dead_letter(
        &mut self,
        env: &mut Env,
    ) -> Option<(Message<'_>, Reason, &DeadLetters)> {
        let dead_letters = self.kind.dead_letters_mut()?;
        let (position, reason) = dead_letters.fetch_next(&mut self.backlog, env)?;
        Some((self.backlog.delivery(position)?.message, reason, dead_letters))
    }

    /// Tells the tracer what becomes of the message that [`next_dead_letter`](Self::next_dead_letter)
    /// gave. Of the tries of a held one, only the first and the last are news.
    pub fn trace_dead_letter(&self, event: LifeEvent, tracer: &QueueTracer) {
        let next = self.dead_letters().and_then(|it| it.next(&self.backlog));
        let (position, _) = next.expect("there is one");
        let (key, page) = self.backlog.page(position);
        let is_held = matches!(page.slots.state((position.0 - key) as usize), State::Held(_));
        if !(is_held && matches!(event, LifeEvent::Held { .. })) {
            tracer.note_at(position.0, self.delivery_at(position).map(|it| it.message), event);
        }
    }

    /// Forgets the message that [`next_dead_letter`](Self::next_dead_letter) gave.
    pub fn finish_dead_letter(&mut self, env: &mut Env) {
        self.kind.dead_letters_mut().expect("there is one").finish_next(&mut self.backlog, env);
    }

    /// Keeps that message for another try.
    pub fn hold_dead_letter(&mut self, failure: RoutingFailure, env: &mut Env) {
        self.kind.dead_letters_mut().expect("there is one").hold_next(
            failure,
            &mut self.backlog,
            env,
        );
    }
}

/// What only a stream has or does.
impl Queue {
    #[inline]
    pub fn is_stream(&self) -> bool {
        self.kind.stream().is_some()
    }

    pub fn stream_report(&self) -> Option<StreamReport> {
        Some(self.kind.stream()?.report(&self.backlog))
    }

    pub fn progress_of(&self, consumer: ConsumerId) -> Option<StreamProgress> {
        self.kind.stream()?.progress(consumer, &self.backlog)
    }

    pub fn cursor_at(&self, offset: StreamOffset, clock: &Clock) -> Option<Cursor> {
        Some(Cursor::at(self.kind.stream()?.locate(offset, clock)))
    }

    /// Shows its readers what the log has committed.
    pub fn follow_log(&mut self, env: &mut Env) {
        self.kind.stream_mut().into_iter().for_each(|it| it.follow_log(env));
    }

    /// Notes that the log has taken the records that were held back.
    pub fn note_appended(&mut self, env: &mut Env) {
        self.kind.stream_mut().into_iter().for_each(|it| it.note_appended(env));
    }
}
