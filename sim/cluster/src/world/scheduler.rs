//! True time, and what is due when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Each is only a reason to look: whoever it wakes knows whether anything is really due.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wake {
    Script,
    Poll,
    /// A machine's process starts, thaws or has a deadline.
    Machine(usize),
    Disk(usize),
    /// One end of a link.
    Link(usize),
    Client(usize),
}

#[derive(Default)]
pub(super) struct Scheduler {
    pub now_ms: u64,
    /// Those of one millisecond come in the order in which they were added.
    queue: BinaryHeap<Reverse<(u64, u64, Wake)>>,
    added: u64,
}

impl Scheduler {
    pub fn at(&mut self, due_ms: u64, wake: Wake) {
        self.added += 1;
        self.queue.push(Reverse((due_ms.max(self.now_ms), self.added, wake)));
    }

    pub fn after(&mut self, ms: u64, wake: Wake) {
        self.at(self.now_ms + ms, wake);
    }

    pub fn advance(&mut self) -> Wake {
        let Reverse((due_ms, _, wake)) = self.queue.pop().expect("a poll is always due");
        self.now_ms = due_ms;
        wake
    }
}
