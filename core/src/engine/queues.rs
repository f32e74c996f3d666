//! The messages and consumers of every queue, and the clock that they go by.
//!
//! Every change that can give a queue work goes through [`Queues::change`], so none can forget a
//! wake-up or a timer.

use alloc::vec::Vec;
use core::mem;

use slotmap::SecondaryMap;

use super::scheduler::Scheduler;
use super::wait::Wait;
use crate::clock::Clock;
use crate::host::manage::{Discard, Discards, QueueChurn, Traffic};
use crate::ids::{ConsumerId, QueueId};
use crate::log::Log;
use crate::queue::{Env, Memory, NEVER, PageRequest, Queue};
use crate::trace::QueueTrace;

#[derive(Debug)]
struct Slot {
    queue: Queue,
    trace: QueueTrace,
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
    slots: SecondaryMap<QueueId, Slot>,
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
    /// Whether any queue has changed since the store was last told.
    is_changed: bool,
}

impl Queues {
    pub fn new(memory: Memory, clock: Clock) -> Self {
        Self {
            scheduler: Scheduler::default(),
            history: History::default(),
            slots: SecondaryMap::new(),
            memory,
            now_ms: read(&clock),
            clock,
            page_requests: Vec::new(),
            orphans: Vec::new(),
            ended_waits: Vec::new(),
            is_changed: false,
        }
    }

    #[inline]
    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.slots.get(id).map(|it| &it.queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.slots.iter().map(|(id, it)| (id, &it.queue))
    }

    pub fn insert(&mut self, id: QueueId, queue: Queue, trace: QueueTrace) {
        self.slots.insert(id, Slot { queue, trace });
        self.scheduler.add(id);
    }

    /// Its messages are counted as dropped for `reason`. A replay has none, since it only repeats
    /// the deletions of an earlier run.
    pub fn remove(&mut self, id: QueueId, reason: Option<Discard>) {
        let Slot { queue, .. } = self.slots.remove(id).expect("the queue exists");
        if let Some(reason) = reason {
            self.history.discards += queue.counts.discards();
            self.history.discards.count_dropped(reason, queue.undelivered_messages());
        }
        if !queue.is_delay_queue() {
            self.history.traffic += queue.counts.traffic;
        }
        self.scheduler.remove(id);
        self.orphans.extend(queue.consumers());
        self.is_changed = true;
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
        let Self { slots, memory, page_requests, now_ms, .. } = self;
        let (Slot { queue, trace }, now_ms) = (slots.get_mut(id)?, *now_ms);
        let result = f(queue, &mut Env { id, now_ms, log, memory, page_requests, trace });
        self.is_changed = true;
        self.scheduler.plan(id, now_ms, || queue.next_work_ms());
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
        let was_changed = self.is_changed;
        let result = self.change(id, log, f);
        self.is_changed = was_changed;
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
        let Self { slots, memory, page_requests, now_ms, .. } = self;
        let Slot { queue, trace } = slots.get_mut(id)?;
        Some(f(queue, &mut Env { id, now_ms: *now_ms, log, memory, page_requests, trace }))
    }

    pub fn change_each_unscheduled(
        &mut self,
        log: &mut Log,
        mut f: impl FnMut(&mut Queue, &mut Env),
    ) {
        let Self { slots, memory, page_requests, now_ms, .. } = self;
        for (id, Slot { queue, trace }) in slots {
            f(queue, &mut Env { id, now_ms: *now_ms, log, memory, page_requests, trace });
        }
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

    pub fn has_page_requests(&self) -> bool {
        !self.page_requests.is_empty()
    }

    pub fn drain_page_requests(&mut self) -> impl Iterator<Item = PageRequest> {
        self.page_requests.drain(..)
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub fn note_change(&mut self) {
        self.is_changed = true;
    }

    pub fn take_change(&mut self) -> bool {
        mem::take(&mut self.is_changed)
    }

    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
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

/// Capped so that adding a duration cannot overflow.
#[inline]
fn read(clock: &Clock) -> u64 {
    clock.now_ms().min(NEVER / 2)
}
