//! Which queues have work to do, now or later.

use alloc::collections::{BTreeSet, VecDeque};
use core::mem;

use slotmap::SecondaryMap;

use crate::ids::QueueId;
use crate::store::NEVER;
use crate::time::{Alarm, Timers};

#[derive(Debug, Default)]
struct Entry {
    is_runnable: bool,
    alarm: Alarm,
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    entries: SecondaryMap<QueueId, Entry>,
    /// Queues in the order in which they became runnable, each at most once. Some may be deleted.
    runnable: VecDeque<QueueId>,
    /// Queues with messages to republish, while the disk is behind.
    deferred: BTreeSet<QueueId>,
    timers: Timers<QueueId>,
    /// A queue with a length limit has grown. What it does with the next publish depends on
    /// whether it has had its turn.
    pub is_urgent: bool,
}

impl Scheduler {
    pub fn add(&mut self, id: QueueId) {
        self.entries.insert(id, Entry::default());
    }

    pub fn remove(&mut self, id: QueueId) {
        if let Some(mut entry) = self.entries.remove(id) {
            self.timers.clear(id, &mut entry.alarm);
        }
    }

    /// Plans a queue's next turn. One that is runnable is planned again at the end of its turn.
    #[inline]
    pub fn plan(&mut self, id: QueueId, now_ms: u64, next_work_ms: impl FnOnce() -> u64) {
        let entry = &mut self.entries[id];
        if entry.is_runnable {
            return;
        }
        match next_work_ms() {
            NEVER => {}
            work_ms if work_ms <= now_ms => {
                entry.is_runnable = true;
                self.runnable.push_back(id);
            }
            work_ms => self.timers.set_no_later_than(id, &mut entry.alarm, work_ms),
        }
    }

    #[inline]
    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// The queue whose turn it is.
    #[inline]
    pub fn pop_runnable(&mut self) -> Option<QueueId> {
        let id = self.runnable.pop_front()?;
        self.entries.get_mut(id).into_iter().for_each(|it| it.is_runnable = false);
        Some(id)
    }

    /// A queue whose timer has run out.
    #[inline]
    pub fn pop_due(&mut self, now_ms: u64) -> Option<QueueId> {
        let id = self.timers.due(now_ms)?;
        self.timers.clear(id, &mut self.entries[id].alarm);
        Some(id)
    }

    pub fn next_timer_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    pub fn timer_count(&self) -> usize {
        self.timers.len()
    }

    /// Gives a queue no turn until the disk has caught up.
    pub fn defer(&mut self, id: QueueId) {
        self.deferred.insert(id);
    }

    #[inline]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn take_deferred(&mut self) -> BTreeSet<QueueId> {
        mem::take(&mut self.deferred)
    }
}
