//! When to move pages out of memory, for all queues.

use super::queues::Queues;
use crate::host::Config;
use crate::log::Log;
use crate::marks::Mark;
use crate::queue::Pressure;
use crate::store::Store;

/// While someone waits for memory, all queues are swept this often.
const HARD_SWEEP_INTERVAL_MS: u64 = 20;

#[derive(Debug)]
pub(super) struct PageOut {
    /// The least memory in use since the last sweep, and how much it may grow before the next.
    floor_bytes: usize,
    growth_bytes: usize,
    /// Whether a sweep might free anything that the last hard one did not.
    pub may_free_more: bool,
    /// Who waits for memory.
    publishers_wait: bool,
    pub read_waits: bool,
    next_hard_sweep_ms: u64,
}

impl PageOut {
    pub fn new(config: &Config) -> Self {
        let share_bytes = config.memory_limit_bytes / 8;
        Self {
            floor_bytes: 0,
            growth_bytes: config
                .storage
                .as_ref()
                .map_or(usize::MAX, |it| it.page_out_bytes.min(share_bytes)),
            may_free_more: false,
            publishers_wait: false,
            read_waits: false,
            next_hard_sweep_ms: 0,
        }
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        ((self.publishers_wait || self.read_waits) && self.may_free_more)
            .then_some(self.next_hard_sweep_ms)
    }

    /// Pages out if memory has grown by enough since the last time, or if someone waits for it.
    pub fn run(&mut self, publishers_wait: bool, now_ms: u64, queues: &mut Queues, log: &mut Log) {
        let used_bytes = queues.memory().meter.used_bytes();
        self.floor_bytes = self.floor_bytes.min(used_bytes);
        self.publishers_wait = publishers_wait;
        let is_due = self.deadline_ms().is_some_and(|due_ms| due_ms <= now_ms);
        if used_bytes - self.floor_bytes > self.growth_bytes {
            sweep(Pressure::Gentle, queues, log);
        } else if !is_due {
            return;
        }
        if is_due || queues.memory().is_tight(log) {
            Mark::SweptHard.hit();
            sweep(Pressure::Hard, queues, log);
            // Without a disk, a sweep walks every page, and seldom finds much.
            let interval_ms = HARD_SWEEP_INTERVAL_MS * if log.has_disk() { 1 } else { 50 };
            (self.may_free_more, self.next_hard_sweep_ms) = (false, now_ms + interval_ms);
        }
        self.floor_bytes = queues.memory().meter.used_bytes();
    }
}

fn sweep(pressure: Pressure, queues: &mut Queues, log: &mut Log) {
    let unwritten_bytes = log.store().map(Store::unwritten_bytes);
    queues.change_each_unscheduled(log, |queue, env| queue.page_out(pressure, env));
    // A checkpoint's own memory can cause a sweep, which must not call for the next checkpoint.
    if log.store().map(Store::unwritten_bytes) != unwritten_bytes {
        queues.note_change();
    }
}
