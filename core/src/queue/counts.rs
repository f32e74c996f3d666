//! What has passed through one queue.

use alloc::boxed::Box;

use crate::host::manage::{Discard, Discards, Traffic};
use crate::marks::Mark;

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub traffic: Traffic,
    /// `None` until there is one, which in most queues is never.
    discards: Option<Box<Discards>>,
}

impl Counts {
    pub fn discards(&self) -> Discards {
        self.discards.as_deref().copied().unwrap_or_default()
    }

    #[inline]
    pub fn dropped(&self, reason: Discard) -> u64 {
        self.discards.as_ref().map_or(0, |it| it.dropped(reason))
    }

    pub fn add_dropped(&mut self, reason: Discard, count: u64) {
        if count > 0 {
            self.discards.get_or_insert_default().count_dropped(reason, count);
        }
    }

    pub fn add_dead_lettered(&mut self, reason: Discard) {
        self.discards.get_or_insert_default().count_dead_lettered(reason);
    }

    /// Every message that is lost to damage is counted here, once. Returns `count`.
    pub fn add_damaged(&mut self, count: u64) -> u64 {
        if count > 0 {
            Mark::PageLost.hit();
        }
        self.add_dropped(Discard::Damaged, count);
        count
    }
}
