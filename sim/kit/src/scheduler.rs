//! True time, and what is due when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub struct Scheduler<Wake> {
    pub now_ms: u64,
    /// Those of one millisecond come in the order in which they were added.
    queue: BinaryHeap<Reverse<(u64, u64, Wake)>>,
    added: u64,
}

impl<Wake: Ord> Default for Scheduler<Wake> {
    fn default() -> Self {
        Self { now_ms: 0, queue: BinaryHeap::default(), added: 0 }
    }
}

impl<Wake: Ord> Scheduler<Wake> {
    pub fn at(&mut self, due_ms: u64, wake: Wake) {
        self.added += 1;
        self.queue.push(Reverse((due_ms.max(self.now_ms), self.added, wake)));
    }

    pub fn after(&mut self, ms: u64, wake: Wake) {
        self.at(self.now_ms + ms, wake);
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.queue.peek().map(|Reverse((due_ms, ..))| *due_ms)
    }

    pub fn advance(&mut self) -> Wake {
        let Reverse((due_ms, _, wake)) = self.queue.pop().expect("a poll is always due");
        self.now_ms = due_ms;
        wake
    }
}
