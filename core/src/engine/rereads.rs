//! The pages whose reads have failed, until it is clear whether that lasts.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::blob::Extent;
use crate::store::{BadRead, PageFailures};

#[derive(Debug, Default)]
pub(super) struct Rereads {
    failures: BTreeMap<Extent, PageFailures>,
    /// Those that wait for their next try, by its time.
    waiting: BTreeSet<(u64, Extent)>,
}

impl Rereads {
    /// Plans another try, and says so, unless there have been enough.
    pub fn plan(&mut self, extent: Extent, read: &BadRead, now_ms: u64) -> bool {
        let delay_ms = self.failures.entry(extent).or_default().note(read);
        delay_ms.is_some_and(|delay_ms| self.waiting.insert((now_ms + delay_ms, extent)))
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<Extent> {
        self.deadline_ms().filter(|&due_ms| due_ms <= now_ms)?;
        self.waiting.pop_first().map(|(_, extent)| extent)
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.waiting.first().map(|&(due_ms, _)| due_ms)
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_failed(&self, extent: Extent) -> bool {
        self.failures.contains_key(&extent)
    }

    /// Ends the tries, and says whether any read had failed.
    pub fn forget(&mut self, extent: Extent) -> bool {
        self.failures.remove(&extent).is_some()
    }
}
