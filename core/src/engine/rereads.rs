//! The pages whose reads have failed, until it is clear whether that lasts.

use alloc::collections::{BTreeMap, BTreeSet};
use core::mem;

use crate::blob::Extent;
use crate::store::{BadRead, FailedReads};

/// How the reads of one extent have gone wrong so far.
#[derive(Debug, Default)]
struct Failures {
    unreadable: FailedReads,
    has_had_wrong_bytes: bool,
}

#[derive(Debug, Default)]
pub(super) struct Rereads {
    failures: BTreeMap<Extent, Failures>,
    /// Those that wait for their next try, by its time.
    waiting: BTreeSet<(u64, Extent)>,
}

impl Rereads {
    /// Plans another try, and says so, unless there have been enough.
    pub fn plan(&mut self, extent: Extent, read: &BadRead, now_ms: u64) -> bool {
        let failures = self.failures.entry(extent).or_default();
        let delay_ms = if read.is_unreadable {
            failures.unreadable.note(&read.bytes)
        } else {
            (!mem::replace(&mut failures.has_had_wrong_bytes, true)).then_some(0)
        };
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
