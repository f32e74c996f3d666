//! Holding dead letters and delayed messages back, when memory is overfull and there is no disk.
//!
//! Their copies are larger than they are, and may be many. So a queue waits until the one that it
//! would send to is empty. That way every wait is for something that a consumer can bring about.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::iter;

use super::{QueueId, Vhosts};
use crate::marks::Mark;

/// For each queue that waits, the queue that it waits for. There is no ring among them.
#[derive(Debug, Default)]
pub(super) struct Holds(BTreeMap<QueueId, QueueId>);

impl Holds {
    fn leads(&self, from: QueueId, to: QueueId) -> bool {
        iter::successors(Some(from), |id| self.0.get(id).copied()).any(|id| id == to)
    }
}

impl Vhosts {
    /// Makes a queue wait if it must, before it republishes to `targets`. Says whether it does.
    pub(super) fn hold(&mut self, id: QueueId, targets: &[QueueId]) -> bool {
        let must_wait_for =
            |&&target: &&QueueId| self.is_in_the_way(target) && !self.holds.leads(target, id);
        let Some(&target) = targets.iter().find(must_wait_for) else { return false };
        Mark::DeadLettersHeld.hit();
        self.holds.0.insert(id, target);
        self.change(id, |queue, _| queue.pause_dead_letters(true));
        true
    }

    fn is_in_the_way(&self, target: QueueId) -> bool {
        self.env.is_overfull()
            && self
                .queues
                .get(target)
                .is_some_and(|it| it.queue.ready_messages() + it.queue.unacked_messages() > 0)
    }

    /// The queues that need wait no longer.
    pub(super) fn ended_holds(&self) -> impl Iterator<Item = QueueId> {
        self.holds.0.iter().filter(|&(_, &target)| !self.is_in_the_way(target)).map(|(&id, _)| id)
    }

    #[inline]
    pub(super) fn end_holds(&mut self) {
        if !self.holds.0.is_empty() {
            for id in self.ended_holds().collect::<Vec<_>>() {
                self.holds.0.remove(&id);
                self.change(id, |queue, _| queue.pause_dead_letters(false));
            }
        }
    }
}
