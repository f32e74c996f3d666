//! Which queues of a vhost share a pair of connections, and in what order they go.

use std::cmp::Reverse;

use super::queue::Queue;

const MAX_QUEUES: usize = 250;
/// The queues of a batch share the prefetch evenly, so one that is much deeper than the others would
/// be left to crawl. They differ by at most this factor.
const MAX_SPREAD: u64 = 4;
/// Depths up to this count as the same.
const SHALLOW: u64 = 64;

/// Messages to move from a queue.
#[derive(Clone)]
pub(super) struct Backlog {
    pub queue: Queue,
    pub count: u64,
    /// A refusal stops a whole batch, so a queue that may be full in Leveret goes alone.
    pub goes_alone: bool,
    /// For a step of a retry ladder, a number that is higher than those of the steps it leads to.
    pub steps_below: usize,
}

impl Backlog {
    pub fn new(queue: Queue, count: u64) -> Self {
        Self { queue, count, goes_alone: false, steps_below: 0 }
    }

    /// Messages that wait for a time go first, the lowest step of a ladder before the others.
    fn stage(&self) -> (u8, usize) {
        let kind = match &self.queue {
            queue if queue.delayed_exchange().is_some() => 0,
            queue if queue.is_for_waiting() => 1,
            queue if !queue.is_stream() => 2,
            _ => 3,
        };
        (kind, self.steps_below)
    }
}

pub(super) fn divide(mut backlogs: Vec<Backlog>, prefetch: u16) -> Vec<Vec<Backlog>> {
    backlogs.sort_by_key(|it| (it.stage(), it.goes_alone, Reverse(it.count)));
    let mut batches: Vec<Vec<Backlog>> = Vec::new();
    for backlog in backlogs {
        let fits = |batch: &&mut Vec<Backlog>| {
            let first = &batch[0];
            batch.len() < MAX_QUEUES.min(prefetch.into())
                && (first.stage(), first.goes_alone, backlog.goes_alone)
                    == (backlog.stage(), false, false)
                && first.count <= SHALLOW.max(MAX_SPREAD * backlog.count)
        };
        match batches.last_mut().filter(fits) {
            Some(batch) => batch.push(backlog),
            None => batches.push(vec![backlog]),
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_of_like_depth_go_together() {
        let backlog =
            |count| Backlog { goes_alone: count == 7, ..Backlog::new(Queue::default(), count) };
        let counts = [90_000, 7, 500, 30_000, 7].into_iter().chain((0..600).map(|it| 8 + it % 50));
        let sizes: Vec<_> =
            divide(counts.map(backlog).collect(), 1000).iter().map(Vec::len).collect();
        assert_eq!(sizes, [2, 1, 250, 250, 100, 1, 1]);
    }
}
