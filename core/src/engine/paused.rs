//! Pausing dead letters and delayed messages, when memory is far over its limit and there is no disk.
//!
//! Their copies are larger than they are, and may be many. So a queue waits until the one that it
//! would send to is empty. That way every wait is for something that a consumer can bring about.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::iter;

use super::queues::Queues;
use crate::ids::QueueId;
use crate::log::Log;
use crate::marks::Mark;

/// For each queue that waits, the queue that it waits for. There is no ring among them.
#[derive(Debug, Default)]
pub(super) struct PausedQueues(BTreeMap<QueueId, QueueId>);

impl PausedQueues {
    /// Makes a queue wait if it must, before it republishes to `targets`. Says whether it does.
    pub fn pause_if_needed(
        &mut self,
        id: QueueId,
        targets: &[QueueId],
        queues: &mut Queues,
        log: &mut Log,
    ) -> bool {
        let must_wait_for =
            |&&target: &&QueueId| must_drain(target, queues, log) && !self.waits_for(target, id);
        let Some(&target) = targets.iter().find(must_wait_for) else { return false };
        Mark::DeadLettersPaused.hit();
        self.0.insert(id, target);
        queues.change(id, log, |queue, _| queue.pause_dead_letters(true));
        true
    }

    /// The queues that need wait no longer.
    pub fn resumable(&self, queues: &Queues, log: &Log) -> impl Iterator<Item = QueueId> {
        self.0.iter().filter(|&(_, &target)| !must_drain(target, queues, log)).map(|(&id, _)| id)
    }

    #[inline]
    pub fn resume(&mut self, queues: &mut Queues, log: &mut Log) {
        if !self.0.is_empty() {
            for id in self.resumable(queues, log).collect::<Vec<_>>() {
                self.0.remove(&id);
                queues.change(id, log, |queue, _| queue.pause_dead_letters(false));
            }
        }
    }

    /// Directly, or through other queues.
    fn waits_for(&self, from: QueueId, to: QueueId) -> bool {
        iter::successors(Some(from), |id| self.0.get(id).copied()).any(|id| id == to)
    }
}

fn must_drain(target: QueueId, queues: &Queues, log: &Log) -> bool {
    let memory = queues.memory();
    !log.has_disk()
        && memory.meter.used_bytes() > memory.hard_limit_bytes()
        && queues.get(target).is_some_and(|it| it.all_messages() > 0)
}
