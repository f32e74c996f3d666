//! The verbs of the broker, whatever the protocol: declare, publish, consume and settle.
//!
//! The engine owns the settings, the topology, the queues and the log. Sessions and management may
//! read them, and change them only through the methods here. Each method hands the work to a file
//! that is given just the parts which it touches.

mod backpressure;
mod browser;
mod budget;
mod changes;
mod commit;
mod death;
mod describe;
mod duplicates;
mod editor;
mod incidents;
mod message_route;
mod notices;
mod page_in;
mod page_out;
mod paused;
mod policy_changes;
mod publish;
mod pump;
mod queues;
mod records;
mod recovery;
mod replay;
mod reports;
mod republish;
mod rereads;
mod returns;
mod scan;
mod scheduler;
mod snapshot;
mod storage;
mod traced;
mod unfinished;
mod values;
mod wait;
mod watch;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec::Vec;

use slotmap::{Key, SecondaryMap};

use crate::access::{Grant, Principal, Settings, first_settings};
use crate::clock::Clock;
use crate::exception::{Result, raise};
use crate::hash::HashSeed;
use crate::host::manage::{
    Change, Discard, ExchangeReport, Party, QueueReport, RouteReport, VhostReport,
};
use crate::host::{Config, TraceEvent, Usage};
use crate::ids::{ConsumerId, ExchangeId, QueueId, VhostId};
use crate::log::{Log, LogIndex};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::message::{Draft, Message};
use crate::queue::{ConsumerOptions, Memory, Queue, Settled, Subscription};
use crate::random::Random;
use crate::store::{HeldRecords, Recovery, Salt, Store};
use crate::tally::Tally;
use crate::time::Now;
use crate::topology::{Passage, Route, Topology};
use crate::trace::Trace;
use crate::tracing::Tracer;
pub(crate) use backpressure::PublishBlock;
pub(crate) use browser::Browser;
pub(crate) use budget::{Budget, spend};
use changes::Changes;
pub(crate) use changes::{Author, ChangeKind};
use commit::Commit;
pub(crate) use commit::Routed;
pub(crate) use death::{last_death, origin};
use editor::Added;
pub(crate) use editor::{CompiledSetting, Editor};
pub(crate) use incidents::{Incidents, Sender};
use notices::Notices;
use page_in::PageIn;
pub(crate) use page_in::ReadsUnderWay;
use page_out::PageOut;
use paused::PausedQueues;
use publish::Terms;
pub(crate) use publish::{Receipt, WhenFull, check_properties, check_size};
use queues::{History, Queues};
use recovery::Recovering;
use returns::Returns;
use snapshot::MissingDefinitions;
pub(crate) use traced::Publication;
pub(crate) use unfinished::CommitId;
use unfinished::Unfinished;
use values::ValueWriter;
pub(crate) use values::{ValueKind, Values};
pub(crate) use wait::Wait;
use watch::Watch;

#[derive(Debug)]
pub(crate) struct Engine {
    settings: Settings,
    topology: Topology,
    values: Values,
    queues: Queues,
    log: Log,
    page_in: PageIn,
    page_out: PageOut,
    paused: PausedQueues,
    notices: Notices,
    pub changes: Changes,
    unfinished: Unfinished,
    pub returns: Returns,
    missing: MissingDefinitions,
    /// Set while what is added may have to be taken back.
    added: Option<Vec<Added>>,
    /// What is left for the current input.
    pub budget: Budget,
    /// Set while the log is replaying.
    recovering: Option<Box<Recovering>>,
    /// Reused for each message that is republished.
    route: Route,
    trace: Trace,
}

impl Engine {
    pub fn new(config: &Config, random: &mut Random, meter: Meter, trace: Trace) -> Self {
        Self::start(config, random, Memory::new(meter, config), Clock::default(), trace)
    }

    /// Forgets all that the disk does not hold, and starts to recover. The clock goes on.
    pub fn restart(&mut self, config: &Config, random: &mut Random) {
        let Memory { meter, unacked_pages, .. } = self.memory().clone();
        let memory = Memory { unacked_pages, ..Memory::new(meter, config) };
        *self = Self::start(config, random, memory, *self.queues.clock(), self.trace.clone());
    }

    fn start(
        config: &Config,
        random: &mut Random,
        memory: Memory,
        clock: Clock,
        trace: Trace,
    ) -> Self {
        let seed = HashSeed::with_seed(random.number());
        let topology = Topology::new(config, seed.clone());
        let salt = Salt(random.number());
        let mut engine = Self {
            settings: Settings::default(),
            topology,
            log: Log::without_disk(),
            values: Values::new(&memory.meter),
            page_in: PageIn::new(&memory.meter),
            page_out: PageOut::new(config),
            queues: Queues::new(memory, clock, config.counter_starts, seed, trace.clone()),
            paused: PausedQueues::default(),
            notices: Notices::new(config.max_incidents),
            changes: Changes::new(config),
            unfinished: Unfinished::default(),
            returns: Returns::default(),
            missing: MissingDefinitions::default(),
            added: None,
            budget: Budget::default(),
            recovering: None,
            route: Route::default(),
            trace,
        };
        let Some(storage) = config.storage.clone() else {
            engine.edit().install_settings(first_settings(config));
            return engine;
        };
        let files = Recovery::new(storage, config.counter_starts, salt);
        engine.log = Log::replaying();
        if !files.is_for_serving() {
            engine.log.lists.ignore_files_up_to(u64::MAX);
        }
        engine.recovering = Some(Box::new(Recovering::new(files, first_settings(config))));
        engine
    }

    /// Call it at the start of each input.
    #[inline]
    pub fn set_time(&mut self, now: Now, is_tick: bool) {
        self.queues.change_clock(|clock| clock.set(now));
        self.changes.wall_ms = now.wall_ms;
        self.notices.incidents.set_time(now.wall_ms);
        self.queues.tracer.set_time(now.wall_ms);
        match (&mut self.recovering, self.log.store_mut()) {
            (Some(it), _) => it.files.set_time(now.monotonic_ms, is_tick),
            (_, Some(store)) => store.set_time(now.monotonic_ms, is_tick),
            _ => {}
        }
    }

    /// Takes up those of `config`'s settings that can change.
    pub fn reconfigure(&mut self, config: &Config) {
        self.queues.set_memory_limit(config.memory_limit_bytes);
        self.page_out.reconfigure(config);
        if let (Some(store), Some(storage)) = (self.log.store_mut(), &config.storage) {
            store.reconfigure(storage, config.memory_limit_bytes);
        }
    }

    /// Notes a change that is not one of topology or settings.
    #[inline]
    pub fn note(&mut self, kind: ChangeKind, describe: impl FnOnce(&Topology) -> Change) {
        self.changes.note(kind, &self.topology, describe);
    }

    #[inline]
    pub fn incidents(&mut self) -> &mut Incidents {
        &mut self.notices.incidents
    }

    /// For looking at a queue's messages, and removing those that were shown.
    pub fn browser(&mut self, id: QueueId) -> Browser<'_> {
        let Self { topology, queues, log, unfinished, budget, .. } = self;
        Browser { id, topology, queues, log, unfinished, budget }
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    pub fn edit_values(&mut self) -> ValueWriter<'_> {
        ValueWriter { values: &mut self.values, topology: &self.topology, log: &mut self.log }
    }

    pub fn watch(&mut self) -> Watch<'_> {
        Watch { settings: &mut self.settings, topology: &mut self.topology, log: &mut self.log }
    }

    /// For declaring, binding, deleting, and changing settings.
    pub fn edit(&mut self) -> Editor<'_> {
        let Self {
            settings,
            topology,
            values,
            queues,
            log,
            notices,
            changes,
            unfinished,
            missing,
            added,
            trace,
            ..
        } = self;
        Editor {
            settings,
            topology,
            values,
            queues,
            log,
            notices,
            changes,
            unfinished,
            missing,
            added,
            trace,
        }
    }
}

/// Reading.
impl Engine {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// What a user may do in a vhost now.
    pub fn grant(&mut self, user: &str, vhost: &str) -> Rc<Grant> {
        self.settings.grant(user, vhost)
    }

    /// The same, for topic permissions that may name an MQTT client's id.
    pub fn client_grant(&mut self, user: &str, vhost: &str, client_id: &str) -> Rc<Grant> {
        self.settings.client_grant(user, vhost, client_id)
    }

    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        self.queues.memory()
    }

    /// The clock of queues.
    pub fn clock(&self) -> &Clock {
        self.queues.clock()
    }

    /// By that clock.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.queues.now_ms()
    }

    pub fn queue(&self, id: QueueId) -> &Queue {
        self.queues.get(id).expect("the queue exists")
    }

    /// A number that no other queue has, nor this one after a restart.
    pub fn epoch_of(&self, id: QueueId) -> u64 {
        // The factor spreads the times of starts, which differ little, as the ids of queues do.
        self.notices.incidents.started_ms().wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ id.data().as_ffi()
    }

    pub fn history(&self) -> History {
        self.queues.history
    }

    pub fn count(&self, usage: &mut Usage) {
        reports::count(&self.topology, &self.queues, usage);
        usage.pending_events = self.changes.pending_events();
        usage.memory_bytes = self.memory().meter.used_bytes();
    }

    /// Their connections and channels are left to be counted.
    pub fn vhost_reports(&self) -> SecondaryMap<VhostId, VhostReport> {
        reports::vhosts(&self.topology, &self.queues)
    }

    /// `None` if the exchange is gone.
    pub fn exchange_report(&self, id: ExchangeId) -> Option<ExchangeReport> {
        reports::exchange(&self.topology, &self.queues, id)
    }

    /// `None` if the queue is gone.
    pub fn queue_report(&self, id: QueueId) -> Option<QueueReport> {
        reports::queue(&self.topology, &self.queues, id)
    }

    pub fn tracer(&self) -> &Tracer {
        &self.queues.tracer
    }

    /// Where a message would go, and by which bindings.
    pub fn explain_route(&mut self, vhost: VhostId, message: Message) -> Result<RouteReport> {
        reports::route(&mut self.topology, &self.queues, vhost, message)
    }
}

/// Publishing: after [`check_size`] and [`check_properties`], wait while there is a
/// `publish_block`, then `route`, `enqueue`, and confirm once the `confirm_index` is committed.
impl Engine {
    /// What keeps a message of this size from being taken in.
    #[inline(always)]
    pub fn publish_block(&self, size_bytes: usize, has_waited: bool) -> Option<PublishBlock> {
        backpressure::publish_block(
            self.memory(),
            &self.log,
            &self.page_out,
            size_bytes,
            has_waited,
        )
    }

    /// Whether memory is so far over its limit, with no paging to bring it down, that even a publisher
    /// which cannot be made to wait must be refused.
    pub fn is_beyond_limits(&self) -> bool {
        let can_page_out = self.log.store().is_some_and(|it| !it.is_stuck() && !it.is_slow());
        !can_page_out && self.memory().used_bytes() > self.memory().hard_limit_bytes()
    }

    /// Checks the principal's right to a new message, and finds its queues.
    #[inline]
    pub fn route(&mut self, principal: &Principal, draft: &mut Draft, route: &mut Route) -> Result {
        publish::route(&mut self.topology, principal, draft, route, &self.trace)?;
        spend(&mut self.budget.sessions, route.turns.len());
        Ok(())
    }

    /// Counts a message that differs only in its body from the one for which `route` was just found.
    #[inline]
    pub fn route_again(&mut self, route: &Route) {
        route.repeat(&mut self.topology);
    }

    /// Whether the principal may publish a message, for one that has waited or changed since `route`.
    pub fn authorize_publish(&self, principal: &Principal, message: Message) -> Result {
        publish::authorize(&self.topology, principal, message)
    }

    /// Puts a message into each of `targets` that still exists. The draft may be empty afterwards.
    #[inline]
    pub fn enqueue(
        &mut self,
        draft: &mut Draft,
        (targets, passage): (&[QueueId], Option<&Passage>),
        when_full: WhenFull,
    ) -> Receipt {
        self.enqueue_on(Terms::published(when_full), draft, targets, passage)
    }

    /// Puts a message from another queue into `target`, and says whether that had room for it.
    pub fn enqueue_moved(&mut self, draft: &mut Draft, target: QueueId) -> bool {
        self.enqueue_on(Terms::MOVED, draft, &[target], None).is_accepted()
    }

    #[inline]
    fn enqueue_on(
        &mut self,
        terms: Terms,
        draft: &mut Draft,
        targets: &[QueueId],
        passage: Option<&Passage>,
    ) -> Receipt {
        self.finish_for(targets);
        let parts = (&mut self.topology, &mut self.queues, &mut self.log);
        let receipt = duplicates::enqueue(parts, draft, passage, targets, terms);
        spend(&mut self.budget.sessions, receipt.cost);
        receipt
    }

    /// The index that the confirm of a message must wait for.
    #[inline]
    pub fn confirm_index(&mut self, receipt: Receipt) -> LogIndex {
        if receipt.is_logged { self.commit() } else { LogIndex::default() }
    }

    /// Asks for every change so far to be committed without delay, and returns their index.
    #[inline]
    pub fn commit(&mut self) -> LogIndex {
        self.log.commit()
    }

    /// Tells the tracer of a publish that has just been routed, if that is traced.
    #[inline]
    pub fn note_published(&mut self, publication: Publication, by: impl FnOnce() -> Party) {
        if self.topology.vhost(publication.vhost).may_trace() {
            let parts = (&mut self.topology, &self.queues);
            traced::note_published(publication, by, parts, self.unfinished.policies.is_idle());
        }
    }
}

/// Consuming. Unless a method says otherwise, its queue may be gone.
impl Engine {
    /// The queue must exist.
    pub fn check_consumer(&self, id: QueueId, exclusive: bool) -> Result {
        if !self.queue(id).admits_consumer(exclusive) {
            raise!(AccessRefused, "{} in exclusive use", self.topology.queue_resource(id));
        }
        Ok(())
    }

    /// Refuses `what` on a stream, from which no message can be taken. The queue must exist.
    pub fn check_not_stream(&self, id: QueueId, what: &str) -> Result {
        if self.queue(id).is_stream() {
            raise!(
                NotImplemented,
                "{what} not supported by stream {}",
                self.topology.queue_resource(id)
            );
        }
        Ok(())
    }

    pub fn add_consumer(
        &mut self,
        id: QueueId,
        consumer: ConsumerId,
        terms: (ConsumerOptions, Option<Subscription>),
    ) {
        self.finish_for(&[id]);
        let clock = *self.clock();
        self.queues.change(id, &mut self.log, |queue, env| {
            queue.add_consumer(consumer, terms, &clock, env)
        });
    }

    /// `options` are those of the queue's outranked consumer.
    pub fn replace_outranked_consumer(&mut self, id: QueueId, options: ConsumerOptions) {
        self.finish_for(&[id]);
        self.queues.change(id, &mut self.log, |queue, _| queue.replace_outranked_consumer(options));
    }

    /// Notes that a consumer which had no room may have some now.
    pub fn wake(&mut self, id: QueueId, consumer: ConsumerId) {
        self.queues.change(id, &mut self.log, |queue, _| queue.wake(consumer));
    }

    /// Notes that a client has used a queue, for `x-expires`.
    pub fn renew_lease(&mut self, id: QueueId) {
        if self.queues.get(id).is_some_and(Queue::has_lease) || self.has_unfinished() {
            self.finish_for(&[id]);
            self.queues.change(id, &mut self.log, Queue::renew_lease);
        }
    }

    /// Counts declarations of queues that existed just so.
    pub fn note_redeclared(&mut self, count: u64) {
        self.queues.history.churn.declared += count;
    }

    #[inline]
    pub fn settle(&mut self, id: QueueId, settled: Settled) {
        if self.is_being_deleted(id) {
            return;
        }
        self.finish_for(&[id]);
        let lost = self.queues.change(id, &mut self.log, |queue, env| {
            if let Some(tracer) = env.tracer.filter(|_| !queue.is_stream()) {
                traced::note_settled(tracer, settled);
            }
            let before = queue.dropped_by_default_limit();
            queue.settle(settled, env);
            queue.dropped_by_default_limit() - before
        });
        match lost {
            None => Mark::SettledAfterQueueDeleted.hit(),
            Some(0) => {}
            Some(count) => {
                self.notices.note_dropped(&self.topology, id, Discard::DeliveryLimit, count, None)
            }
        }
    }

    /// Says how many messages it has removed.
    pub fn purge(&mut self, id: QueueId) -> u64 {
        self.finish_for(&[id]);
        self.queues.note_emptied(id);
        let count = self.queues.change(id, &mut self.log, Queue::purge).unwrap_or(0);
        self.note(ChangeKind::Loss, |it| {
            describe::queue("queue.purged", it, id).count("messages", count)
        });
        count
    }
}

/// Work that takes several inputs: beginning it, waiting for it and going on.
impl Engine {
    /// Whether some queues may be locked, deleted, or behind a change of policies.
    #[inline]
    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_idle()
    }

    /// Whether nothing may begin that takes several inputs. A checkpoint begins only between such
    /// things, and goes first.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.has_unfinished() || self.log.store().is_some_and(Store::wants_snapshot)
    }

    #[inline]
    pub fn is_locked(&self, id: QueueId) -> bool {
        self.unfinished.is_locked(id)
    }

    pub fn has_locks(&self) -> bool {
        self.unfinished.commit.is_some()
    }

    /// Whether a message would go to a locked queue.
    pub fn leads_to_locked(&mut self, vhost: VhostId, message: Message, route: &mut Route) -> bool {
        self.has_locks() && {
            route.try_from(message.exchange(), &mut self.topology, vhost, message);
            spend(&mut self.budget.sessions, route.queues.len());
            route.queues.iter().any(|&id| self.is_locked(id))
        }
    }

    /// Finishes all that concerns these queues, so that they can be read.
    #[inline]
    pub fn finish_for(&mut self, ids: &[QueueId]) {
        self.unfinished.finish_for(ids, &self.topology, &mut self.queues, &mut self.log);
    }

    /// Goes on with what is unfinished, as far as this input's budget goes.
    pub fn advance_unfinished(&mut self) {
        if self.has_unfinished() && self.log.is_serving() {
            let Self { unfinished, topology, queues, log, page_out, budget, .. } = self;
            let may_copy = !page_out.is_behind(queues.memory());
            let mut left = budget.unfinished;
            unfinished.advance(may_copy, topology, queues, log, &mut left);
            self.edit().empty_deleted_vhosts(&mut left);
            self.budget.unfinished = left;
        }
    }

    /// Whether one of these queues might refuse one of `messages`, which a commit must know at once.
    pub fn may_refuse(&mut self, ids: &BTreeSet<QueueId>, messages: Tally) -> bool {
        ids.iter().any(|&id| {
            self.finish_for(&[id]);
            self.queues.get(id).is_some_and(|queue| queue.may_refuse(messages))
        })
    }

    /// Begins a commit in slices. `settle` applies its acks, and `locked` are all queues that it concerns.
    pub fn begin_commit(
        &mut self,
        publishes: Vec<Routed>,
        locked: BTreeSet<QueueId>,
        settle: impl FnOnce(&mut Self),
    ) -> CommitId {
        Mark::CommitSliced.hit();
        self.finish_commit();
        locked.iter().for_each(|&id| self.finish_for(&[id]));
        self.trace.emit(|| TraceEvent::CommitBegin);
        let mut records = HeldRecords::new(&self.memory().meter);
        self.log.divert(&mut records);
        settle(self);
        self.log.divert(&mut records);
        self.unfinished.begin_commit(Commit::new(publishes, locked, records, self.queues.now_ms()))
    }

    pub fn is_finished(&self, id: CommitId) -> bool {
        self.unfinished.is_finished(id)
    }

    /// Finishes the commit under way at once, if there is one.
    pub fn finish_commit(&mut self) {
        self.unfinished.finish_commit(&mut self.queues, &mut self.log);
    }

    /// Whether a queue exists, and not only until its deleted vhost is emptied. One of those must not
    /// change, since a replay would not know what its records name.
    #[inline]
    pub fn has_queue(&self, id: QueueId) -> bool {
        self.topology.has_queue(id) && !self.is_being_deleted(id)
    }

    #[inline]
    fn is_being_deleted(&self, id: QueueId) -> bool {
        !self.unfinished.deleted_vhosts.is_empty() && self.topology.is_in_deleted_vhost(id)
    }

    /// Empties the deleted vhosts at once.
    pub fn finish_deletions(&mut self) {
        self.edit().empty_deleted_vhosts(&mut { usize::MAX });
    }

    /// Runs `add`, which may put settings and add exchanges, queues and bindings. If it fails, all of
    /// that is taken back, and none of it is journalled.
    pub fn all_or_nothing<T, E>(
        &mut self,
        add: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let (history, mut records) = (self.queues.history, HeldRecords::new(&self.memory().meter));
        self.log.divert(&mut records);
        self.added = Some(Vec::new());
        let noted = self.changes.noted();
        let result = add(self);
        let added = self.added.take().unwrap_or_default();
        if result.is_err() {
            Mark::ChangesTakenBack.hit();
            added.into_iter().rev().for_each(|it| self.edit().take_back(it));
            self.queues.history = history;
            self.changes.go_back_to(noted);
        }
        self.log.divert(&mut records);
        if result.is_ok() {
            self.log.append_held(records);
        }
        result
    }
}
