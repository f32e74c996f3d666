//! A link's acks that a crash would undo.
//!
//! They count against its prefetch until they are committed. So after a crash it is given no more messages
//! again than its prefetch, however fast it was going.

use alloc::collections::VecDeque;
use core::mem;

use crate::engine::Engine;
use crate::log::LogIndex;

#[derive(Debug, Default)]
pub(super) struct UncommittedAcks {
    count: u64,
    /// How many of them have no index yet.
    fresh: u64,
    batches: VecDeque<(LogIndex, u64)>,
}

impl UncommittedAcks {
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, count: u64) {
        self.count += count;
        self.fresh += count;
    }

    /// Call it once all acks so far have reached their queues.
    pub fn commit(&mut self, engine: &mut Engine) {
        if self.fresh > 0 {
            self.batches.push_back((engine.commit(), mem::take(&mut self.fresh)));
        }
    }

    /// Forgets those that are committed, and says whether there were any.
    pub fn release(&mut self, committed: LogIndex) -> bool {
        let before = self.count;
        while let Some((_, count)) = self.batches.pop_front_if(|(index, _)| *index <= committed) {
            self.count -= count;
        }
        self.count < before
    }

    pub fn next_index(&self) -> Option<LogIndex> {
        self.batches.front().map(|&(index, _)| index)
    }
}
