//! What a backlog needs to know of each page and list, and finding those with messages set aside.

use alloc::collections::BTreeSet;

use crate::queue::env::PageKey;
use crate::store::NEVER;
use crate::tally::Tally;

/// The messages of a page or a list that are not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Totals {
    pub ready: Tally,
    pub back_off: u64,
    pub held: u64,
    /// No back-off ends, and no delayed message is due, before this time.
    pub wake_ms: u64,
}

impl Totals {
    pub const NONE: Self =
        Self { ready: Tally { count: 0, bytes: 0 }, back_off: 0, held: 0, wake_ms: NEVER };

    /// Whether a [`SetAsideIndex`] has to follow a change from these totals to the `other`.
    #[inline]
    pub fn differs_in_set_aside(self, other: Self) -> bool {
        (self.back_off, self.held, self.wake_ms) != (other.back_off, other.held, other.wake_ms)
    }
}

/// Where a queue's messages are that wait for a time, or are held.
#[derive(Debug, Default)]
pub(super) struct SetAsideIndex {
    pub back_off: u64,
    pub held: u64,
    /// The pages and lists that have a time to wake, in its order.
    pub wakes: BTreeSet<(u64, PageKey)>,
    pub with_held: BTreeSet<PageKey>,
}

impl SetAsideIndex {
    pub fn update(&mut self, key: PageKey, before: Totals, after: Totals) {
        self.back_off = self.back_off - before.back_off + after.back_off;
        self.held = self.held - before.held + after.held;
        if before.wake_ms != after.wake_ms {
            self.wakes.remove(&(before.wake_ms, key));
            self.wakes.extend((after.wake_ms != NEVER).then_some((after.wake_ms, key)));
        }
        match (before.held, after.held) {
            (0, 1..) => _ = self.with_held.insert(key),
            (1.., 0) => _ = self.with_held.remove(&key),
            _ => {}
        }
    }
}
