//! Which messages are looked at for expiry.
//!
//! Under one TTL, the messages of a lane expire in their order, so the first is enough. When a policy
//! brings a shorter TTL, the messages that come later may expire before those that were there. So
//! the first after each such change is looked at too.

use alloc::vec::Vec;
use core::{iter, mem};

use super::backlog::{Backlog, LANE_SHIFT, Position};
use super::slots::State;

/// Beyond this many, later messages wait for those ahead of them.
const MAX_TTL_CHANGES: usize = 1024;

fn lane_start(position: u64) -> u64 {
    position >> LANE_SHIFT << LANE_SHIFT
}

impl Backlog {
    /// The first ready message of each lane, and then the first after each change of the TTL.
    pub fn expiry_heads(&self) -> impl Iterator<Item = Position> + use<'_> {
        let next_lane =
            |head: &Position| self.head_from(lane_start(head.0).checked_add(1 << LANE_SHIFT)?);
        let after_changes = self.ttl_changes.iter().filter_map(|&change| {
            self.first_ready_from(change).filter(|it| lane_start(it.0) == lane_start(change))
        });
        iter::successors(self.head(), next_lane).chain(after_changes)
    }

    fn first_ready_from(&self, position: u64) -> Option<Position> {
        let within = self.pages.range(..position).next_back().and_then(|(&key, page)| {
            let start = page.slots.head().max((position - key) as usize);
            let index =
                (start..page.slots.len()).find(|&at| page.slots.state(at) == State::Ready)?;
            Some(Position(key + index as u64))
        });
        within.or_else(|| self.head_from(position))
    }

    /// Notes that the messages from now on have a shorter TTL.
    pub fn note_shorter_ttl(&mut self) {
        for tail in self.tails.clone() {
            self.add_ttl_change(tail);
        }
    }

    /// A change with no message ahead of it is forgotten.
    pub fn add_ttl_change(&mut self, position: u64) {
        let mut changes = Vec::from(mem::take(&mut self.ttl_changes));
        if let Err(index) = changes.binary_search(&position) {
            changes.insert(index, position);
        }
        changes.retain(|&change| self.pages.range(lane_start(change)..change).next().is_some());
        changes.truncate(MAX_TTL_CHANGES);
        self.ttl_changes = changes.into();
    }

    /// In its last millisecond a message may still go to a consumer, so that a TTL of zero feeds one
    /// that is ready. That chance comes only once.
    #[inline]
    pub fn is_too_late_to_deliver(&self, position: Position, now_ms: u64) -> bool {
        let (key, page) = self.page(position);
        let index = (position.0 - key) as usize;
        let deadline = page.deadline(index);
        deadline < now_ms || (deadline == now_ms && page.slots.returns(index) > 0)
    }
}
