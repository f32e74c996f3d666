//! When to move pages out of memory, for all queues. A sweep visits those that have any, in slices.

use super::budget::spend;
use super::queues::Queues;
use crate::host::Config;
use crate::log::Log;
use crate::marks::Mark;
use crate::queue::{Memory, Pressure};
use crate::store::Store;

/// A sweep begins when memory has grown by this much, however high the limit is.
const MAX_GROWTH_BYTES: usize = 4 << 20;
/// While someone waits for memory, all queues are swept this often.
const HARD_SWEEP_INTERVAL_MS: u64 = 20;
/// What the visit to a queue counts for in a budget.
const VISIT_COST: usize = 4;
/// How much faster a sweep goes that is far behind.
const CATCH_UP_FACTOR: usize = 8;

#[derive(Debug, Clone, Copy)]
struct Sweep {
    pressure: Pressure,
    unvisited: usize,
}

#[derive(Debug)]
pub(super) struct PageOut {
    /// The least memory in use since the last sweep, and how much it may grow before the next.
    floor_bytes: usize,
    growth_bytes: usize,
    sweep: Option<Sweep>,
    /// With more memory in use than this, publishers are outrunning the sweep under way.
    behind_bytes: usize,
    /// Whether a sweep might free anything that the last hard one did not.
    pub has_changed: bool,
    /// Who waits for memory.
    publishers_wait: bool,
    pub read_waits: bool,
    /// They have waited long enough for sessions to page out their output too.
    pub wants_output: bool,
    next_hard_sweep_ms: u64,
}

impl PageOut {
    pub fn new(config: &Config) -> Self {
        Self {
            floor_bytes: 0,
            growth_bytes: growth_bytes(config),
            sweep: None,
            behind_bytes: 0,
            has_changed: false,
            publishers_wait: false,
            read_waits: false,
            wants_output: false,
            next_hard_sweep_ms: 0,
        }
    }

    pub fn reconfigure(&mut self, config: &Config) {
        // From a floor of nothing, a sweep is due if more is in memory than the new limit lets grow.
        (self.growth_bytes, self.floor_bytes, self.has_changed) = (growth_bytes(config), 0, true);
    }

    #[inline]
    pub fn is_behind(&self, memory: &Memory) -> bool {
        self.sweep.is_some() && memory.meter.used_bytes() > self.behind_bytes
    }

    pub fn may_free_more(&self) -> bool {
        self.has_changed || self.sweep.is_some()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.sweep.map(|_| 0).or(self.hard_sweep_ms())
    }

    fn hard_sweep_ms(&self) -> Option<u64> {
        ((self.publishers_wait || self.read_waits) && self.has_changed)
            .then_some(self.next_hard_sweep_ms)
    }

    /// Pages out if memory has grown by enough since the last time, or if someone waits for it.
    pub fn run(
        &mut self,
        publishers_wait: bool,
        now_ms: u64,
        budget: &mut usize,
        queues: &mut Queues,
        log: &mut Log,
    ) {
        let used_bytes = queues.memory().meter.used_bytes();
        self.floor_bytes = self.floor_bytes.min(used_bytes);
        self.publishers_wait = publishers_wait;
        if self.sweep.is_none() {
            if self.hard_sweep_ms().is_some_and(|due_ms| due_ms <= now_ms) {
                self.wants_output = log.has_disk();
                self.begin(Pressure::Hard, now_ms, queues, log);
            } else if used_bytes - self.floor_bytes > self.growth_bytes {
                self.begin(Pressure::Gentle, now_ms, queues, log);
            }
        }
        // Dead letters and delayed messages do not wait for a sweep, so it must keep up with them.
        if self.sweep.is_some() && used_bytes > self.behind_bytes.saturating_add(self.growth_bytes)
        {
            *budget = budget.saturating_mul(CATCH_UP_FACTOR);
        }
        while let Some(sweep) = &mut self.sweep
            && advance(sweep, budget, queues, log)
        {
            let was_gentle = sweep.pressure == Pressure::Gentle;
            (self.sweep, self.floor_bytes) = (None, queues.memory().meter.used_bytes());
            if was_gentle && queues.memory().is_tight(log) {
                self.begin(Pressure::Tight, now_ms, queues, log);
            }
        }
    }

    fn begin(&mut self, pressure: Pressure, now_ms: u64, queues: &Queues, log: &Log) {
        self.sweep = Some(Sweep { pressure, unvisited: queues.unswept_count() });
        self.behind_bytes =
            queues.memory().meter.used_bytes().saturating_add(self.growth_bytes / 2);
        if pressure == Pressure::Hard {
            Mark::SweptHard.hit();
            // Without a disk, a sweep walks every page, and seldom finds much.
            let interval_ms = HARD_SWEEP_INTERVAL_MS * if log.has_disk() { 1 } else { 50 };
            (self.has_changed, self.next_hard_sweep_ms) = (false, now_ms + interval_ms);
        }
    }
}

fn growth_bytes(config: &Config) -> usize {
    let share_bytes = MAX_GROWTH_BYTES.min(config.memory_limit_bytes / 8);
    config.storage.as_ref().map_or(usize::MAX, |it| it.page_out_bytes.min(share_bytes))
}

/// Says whether the sweep has ended.
fn advance(sweep: &mut Sweep, budget: &mut usize, queues: &mut Queues, log: &mut Log) -> bool {
    let unwritten_bytes = log.store().map(Store::unwritten_bytes);
    while sweep.unvisited > 0 && *budget > 0 {
        let is_done =
            queues.sweep_next(log, |queue, env| queue.page_out(sweep.pressure, budget, env));
        sweep.unvisited -= usize::from(is_done);
        spend(budget, VISIT_COST);
    }
    // A checkpoint's own memory can cause a sweep, which must not call for the next checkpoint.
    if log.store().map(Store::unwritten_bytes) != unwritten_bytes {
        queues.note_paging();
    }
    sweep.unvisited == 0
}
