//! The messages and consumers of every queue, and the clock that they go by.
//!
//! Every change that can give a queue work goes through [`Queues::change`], so none can forget a
//! wake-up or a timer.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::mem;

use slotmap::SecondaryMap;

use super::budget::spend;
use super::scheduler::Scheduler;
use super::wait::Wait;
use crate::clock::Clock;
use crate::deduplication::KeyCaches;
use crate::hash::HashSeed;
use crate::host::CounterStarts;
use crate::host::manage::{Discard, Discards, LifeEvent, Place, QueueChurn, Traffic};
use crate::ids::{ConsumerId, Destination, QueueId};
use crate::log::Log;
use crate::marks::Mark;
use crate::queue::{Env, Memory, OpenSharedPage, PageRequest, Queue};
use crate::store::NEVER;
use crate::topology::{Topology, Tracing};
use crate::trace::{QueueTrace, Trace};
use crate::tracing::{QueueTracer, Tracer};

/// What adding a queue to a snapshot counts for in a budget, and how many bytes count for one more.
const SNAPSHOT_COST: usize = 4;
const BYTES_PER_COST: usize = 256;

#[derive(Debug)]
struct Slot {
    queue: Queue,
    trace: QueueTrace,
    tracing: Tracing,
    /// Set unless that is off.
    tracer: Option<Rc<QueueTracer>>,
    /// The last change of policies that it has caught up with.
    policy_version: u64,
    paging: Paging,
}

#[derive(Debug, Default)]
struct Paging {
    /// It is in [`Queues::unswept`].
    is_unswept: bool,
    /// It counts in [`Memory::draining_queues`].
    is_draining: bool,
}

/// The counts that outlive queues.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct History {
    /// Of the queues that are gone.
    pub traffic: Traffic,
    pub discards: Discards,
    pub churn: QueueChurn,
}

#[derive(Debug)]
pub(super) struct Queues {
    pub scheduler: Scheduler,
    pub history: History,
    /// How many changes of policies there have been.
    pub policy_version: u64,
    pub shared_page: OpenSharedPage,
    /// The keys by which queues and exchanges know duplicates.
    pub keys: KeyCaches,
    pub trace: Trace,
    pub tracer: Tracer,
    slots: SecondaryMap<QueueId, Slot>,
    /// The queues in which a sweep may find something to do. Some may be deleted.
    unswept: VecDeque<QueueId>,
    /// The queues that the snapshot under way still lacks. Each is added before it changes.
    missing_in_snapshot: BTreeSet<QueueId>,
    starts: CounterStarts,
    memory: Memory,
    clock: Clock,
    /// The clock's time, which a publish would otherwise work out for each of its queues.
    now_ms: u64,
    /// Page reads that `PageIn` has not collected yet.
    page_requests: Vec<PageRequest>,
    /// Consumers of deleted queues, whose clients are yet to be told.
    orphans: Vec<ConsumerId>,
    /// The waits that have ended, and whose waiters are yet to be woken.
    ended_waits: Vec<Wait>,
    /// Since the store was last told.
    change: Change,
}

/// The most that has happened to any queue.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    #[default]
    None,
    /// Pages have been read or written.
    Paging,
    Contents,
}

impl Queues {
    pub fn new(
        memory: Memory,
        clock: Clock,
        starts: CounterStarts,
        seed: HashSeed,
        trace: Trace,
    ) -> Self {
        let tracer = Tracer::default();
        tracer.set_memory_limit(memory.limit_bytes);
        Self {
            tracer,
            scheduler: Scheduler::default(),
            history: History { churn: starts.queue_churn(), ..History::default() },
            starts,
            policy_version: 0,
            shared_page: OpenSharedPage::default(),
            keys: KeyCaches::new(&memory.meter, memory.limit_bytes, seed, trace.clone()),
            trace,
            slots: SecondaryMap::new(),
            unswept: VecDeque::new(),
            missing_in_snapshot: BTreeSet::new(),
            memory,
            now_ms: read(&clock),
            clock,
            page_requests: Vec::new(),
            orphans: Vec::new(),
            ended_waits: Vec::new(),
            change: Change::None,
        }
    }

    #[inline]
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.slots.get(id).map(|it| &it.queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.slots.iter().map(|(id, it)| (id, &it.queue))
    }

    pub fn ids(&self) -> impl Iterator<Item = QueueId> {
        self.slots.keys()
    }

    pub fn insert(&mut self, id: QueueId, mut queue: Queue, trace: QueueTrace) {
        queue.counts.traffic = self.starts.traffic();
        let (policy_version, paging) = (self.policy_version, Paging::default());
        let (tracing, tracer) = (Tracing::Off, None);
        self.slots.insert(id, Slot { queue, trace, tracing, tracer, policy_version, paging });
        self.scheduler.add(id);
    }

    pub fn tracing(&self, id: QueueId) -> Tracing {
        self.slots.get(id).map_or(Tracing::Off, |it| it.tracing)
    }

    /// Set if the queue exists and is traced.
    #[inline]
    pub fn tracer_of(&self, id: QueueId) -> Option<&Rc<QueueTracer>> {
        self.slots.get(id)?.tracer.as_ref()
    }

    /// Begins or ends the tracing of a queue, as its vhost and its policies now say.
    pub fn choose_tracing(&mut self, id: QueueId, topology: &Topology) {
        let (Slot { tracing, tracer, .. }, entry) = (&mut self.slots[id], topology.queue(id));
        *tracing = topology.queue_tracing(id);
        if *tracing == Tracing::Off {
            tracer.take().into_iter().for_each(|it| it.stop());
        } else if tracer.is_none() {
            let place = if entry.is_delay_queue { Place::DelayedExchange } else { Place::Queue };
            let place = place((*entry.definition.name).into());
            *tracer = Some(Rc::new(self.tracer.for_queue(id, entry.vhost, place)));
        }
    }

    /// Its messages are counted as dropped for `reason`. A replay has none, since it only repeats
    /// the deletions of an earlier run.
    pub fn remove(&mut self, id: QueueId, reason: Option<Discard>, log: &mut Log) {
        let count = self.get(id).expect("the queue exists").undelivered_messages();
        self.change_unscheduled(id, log, Queue::discard_lists);
        let Slot { queue, tracer, .. } = self.slots.remove(id).expect("the queue exists");
        if let Some(reason) = reason {
            let dropped = |_| Some(LifeEvent::Dropped { reason });
            tracer.into_iter().for_each(|it| it.note_each(0..u64::MAX, dropped));
            self.history.discards += queue.counts.discards();
            self.history.discards.count_dropped(reason, count);
        }
        if self.unswept.len() > 2 * self.slots.len() + 16 {
            self.unswept.retain(|&id| self.slots.contains_key(id));
        }
        if reason.is_some() && !queue.is_delay_queue() {
            self.history.traffic += queue.counts.traffic;
        }
        self.scheduler.remove(id);
        self.keys.remove(Destination::Queue(id), log);
        self.orphans.extend(queue.consumers());
        self.change = Change::Contents;
        self.note_emptied(id);
    }

    /// A get that waits for the disk can be answered now, since its messages are gone.
    pub fn note_emptied(&mut self, id: QueueId) {
        self.ended_waits.extend([Wait::Read(id), Wait::DiskBacklog]);
    }

    pub fn end_wait(&mut self, wait: Wait) {
        self.ended_waits.push(wait);
    }

    #[inline]
    pub fn drain_ended_waits(&mut self) -> impl Iterator<Item = Wait> {
        self.ended_waits.drain(..)
    }

    /// Changes a queue, if it still exists, and plans its next work.
    #[inline]
    pub fn change<T>(
        &mut self,
        id: QueueId,
        log: &mut Log,
        f: impl FnOnce(&mut Queue, &mut Env) -> T,
    ) -> Option<T> {
        let Self { slots, unswept, missing_in_snapshot, memory, page_requests, now_ms, .. } = self;
        let (slot, now_ms) = (slots.get_mut(id)?, *now_ms);
        let (trace, tracer) = (&slot.trace, slot.tracer.as_deref());
        let env = Env { id, now_ms, log, memory, page_requests, trace, tracer };
        let result = apply(&mut slot.queue, &mut slot.paging, unswept, missing_in_snapshot, env, f);
        self.change = Change::Contents;
        self.scheduler.plan(id, now_ms, || slot.queue.next_work_ms(now_ms));
        Some(result)
    }

    /// Like [`change`](Self::change), for what is repeated while nothing happens, such as the try of
    /// a held dead letter. If that counted as a change, one checkpoint would follow another.
    pub fn inspect<T>(
        &mut self,
        id: QueueId,
        log: &mut Log,
        f: impl FnOnce(&mut Queue, &mut Env) -> T,
    ) -> Option<T> {
        let before = self.change;
        let result = self.change(id, log, f);
        self.change = before;
        result
    }

    /// Changes a queue without planning its next work: for a replay, for paging, and within a turn.
    #[inline]
    pub fn change_unscheduled<T>(
        &mut self,
        id: QueueId,
        log: &mut Log,
        f: impl FnOnce(&mut Queue, &mut Env) -> T,
    ) -> Option<T> {
        let Self { slots, unswept, missing_in_snapshot, memory, page_requests, now_ms, .. } = self;
        let slot = slots.get_mut(id)?;
        let (trace, tracer) = (&slot.trace, slot.tracer.as_deref());
        let env = Env { id, now_ms: *now_ms, log, memory, page_requests, trace, tracer };
        Some(apply(&mut slot.queue, &mut slot.paging, unswept, missing_in_snapshot, env, f))
    }

    /// For a quick change while no snapshot is being taken, since it adds no queue to one.
    pub fn change_each_unscheduled(
        &mut self,
        log: &mut Log,
        mut f: impl FnMut(&mut Queue, &mut Env),
    ) {
        let Self { slots, memory, page_requests, now_ms, .. } = self;
        for (id, Slot { queue, trace, tracer, .. }) in slots {
            let tracer = tracer.as_deref();
            f(queue, &mut Env { id, now_ms: *now_ms, log, memory, page_requests, trace, tracer });
        }
    }

    /// Runs `f` as if it were the earlier time `ms`.
    pub fn at_time<T>(&mut self, ms: u64, f: impl FnOnce(&mut Self) -> T) -> T {
        let now_ms = mem::replace(&mut self.now_ms, ms);
        let result = f(self);
        self.now_ms = now_ms;
        result
    }

    /// How many changes of policies a queue has yet to catch up with, which it now does.
    pub fn take_missed_policy_changes(&mut self, id: QueueId) -> usize {
        let Some(slot) = self.slots.get_mut(id) else { return 0 };
        (self.policy_version - mem::replace(&mut slot.policy_version, self.policy_version)) as usize
    }

    pub fn unswept_count(&self) -> usize {
        self.unswept.len()
    }

    /// Has `sweep` work on the queue whose turn it is, and passes on whether it is done with that.
    pub fn sweep_next(
        &mut self,
        log: &mut Log,
        sweep: impl FnOnce(&mut Queue, &mut Env) -> bool,
    ) -> bool {
        let Some(&id) = self.unswept.front() else { return true };
        if self.change_unscheduled(id, log, sweep) == Some(false) {
            return false;
        }
        self.unswept.pop_front();
        if let Some(slot) = self.slots.get_mut(id) {
            slot.paging.is_unswept = slot.queue.needs_another_sweep();
            self.unswept.extend(slot.paging.is_unswept.then_some(id));
        }
        true
    }

    /// Must come just before the store begins its snapshot.
    pub fn begin_snapshot(&mut self, log: &mut Log) {
        self.change_each_unscheduled(log, Queue::log_tails);
        self.missing_in_snapshot = self.ids().collect();
        self.keys.begin_snapshot();
    }

    /// Adds queues to the snapshot as far as `budget` goes, and says whether it has them all.
    pub fn advance_snapshot(&mut self, log: &mut Log, budget: &mut usize) -> bool {
        while *budget > 0
            && let Some(id) = self.missing_in_snapshot.pop_first()
        {
            let size_bytes = self.change_unscheduled(id, log, Queue::snapshot).unwrap_or(0);
            spend(budget, SNAPSHOT_COST + size_bytes / BYTES_PER_COST);
        }
        self.missing_in_snapshot.is_empty() && self.keys.advance_snapshot(budget, log)
    }

    pub fn plan(&mut self, id: QueueId, log: &mut Log) {
        self.inspect(id, log, |_, _| ());
    }

    /// Makes the queues runnable whose time has come, or that waited for the disk.
    #[inline]
    pub fn wake_due(&mut self, log: &mut Log) {
        while let Some(id) = self.scheduler.pop_due(self.now_ms) {
            self.plan(id, log);
        }
        if self.scheduler.has_deferred() && !log.is_behind() {
            self.scheduler.take_deferred().into_iter().for_each(|id| self.plan(id, log));
        }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        self.scheduler.has_runnable() || !self.orphans.is_empty()
    }

    #[inline]
    pub fn pop_orphan(&mut self) -> Option<ConsumerId> {
        self.orphans.pop()
    }

    pub fn page_request_count(&self) -> usize {
        self.page_requests.len()
    }

    pub fn take_page_requests(&mut self) -> Vec<PageRequest> {
        mem::take(&mut self.page_requests)
    }

    pub fn is_changed(&self) -> bool {
        self.change != Change::None
    }

    pub fn note_paging(&mut self) {
        self.change = self.change.max(Change::Paging);
    }

    pub fn note_change(&mut self) {
        self.change = Change::Contents;
    }

    pub fn take_change(&mut self) -> Change {
        mem::take(&mut self.change)
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn set_memory_limit(&mut self, limit_bytes: usize) {
        self.memory.limit_bytes = limit_bytes;
        self.keys.set_memory_limit(limit_bytes);
        self.tracer.set_memory_limit(limit_bytes);
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    #[inline]
    pub fn change_clock<T>(&mut self, f: impl FnOnce(&mut Clock) -> T) -> T {
        let result = f(&mut self.clock);
        self.now_ms = read(&self.clock);
        result
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }
}

/// Every change to a queue's messages or pages comes through here.
#[inline]
fn apply<T>(
    queue: &mut Queue,
    Paging { is_unswept, is_draining }: &mut Paging,
    unswept: &mut VecDeque<QueueId>,
    missing_in_snapshot: &mut BTreeSet<QueueId>,
    mut env: Env,
    f: impl FnOnce(&mut Queue, &mut Env) -> T,
) -> T {
    if !missing_in_snapshot.is_empty() && missing_in_snapshot.remove(&env.id) {
        Mark::AddedToSnapshotEarly.hit();
        queue.snapshot(&mut env);
    }
    let result = f(queue, &mut env);
    if !*is_unswept && queue.has_pages_or_lists() {
        *is_unswept = true;
        unswept.push_back(env.id);
    }
    if *is_draining != queue.is_draining() {
        *is_draining = !*is_draining;
        env.memory.draining_queues.update(|it| if *is_draining { it + 1 } else { it - 1 });
    }
    result
}

/// Capped so that adding a duration cannot overflow.
#[inline]
fn read(clock: &Clock) -> u64 {
    clock.now_ms().min(NEVER / 2)
}
