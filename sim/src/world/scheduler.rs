//! The virtual clock and what is due on it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use leveret_core::Now;

use crate::recording::Conn;
use crate::scenario::WALL_START_MS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    /// The client's bytes up to this offset reach the broker's socket.
    ReachBroker(Conn, usize),
    /// The broker's bytes up to this offset reach the client.
    ReachClient(Conn, usize),
    /// The broker learns that the client has hung up.
    HangUp(Conn),
    /// The client learns that the socket is gone.
    Disconnect(Conn),
    Read(Conn),
    Write(Conn),
    AnswerPassword(Conn, bool),
    /// The disk does the request with this number.
    Disk(u64),
    /// The core has work left over.
    Tick,
    EndStall(Conn),
    SendHeartbeat(Conn),
}

impl Job {
    /// Whether the world counts as idle while this job is pending.
    fn is_background(self) -> bool {
        matches!(self, Self::EndStall(_) | Self::SendHeartbeat(_))
    }
}

/// Jobs in order of time, and in the order of adding within one millisecond.
#[derive(Debug)]
pub(super) struct Scheduler {
    pub now: Now,
    due: VecDeque<Job>,
    later: BinaryHeap<Reverse<(u64, u64, Job)>>,
    added: u64,
    foreground_later: usize,
}

impl Scheduler {
    pub fn new(wall_ms: Option<u64>) -> Self {
        Self {
            now: Now { monotonic_ms: 0, wall_ms: wall_ms.unwrap_or(WALL_START_MS) },
            due: VecDeque::new(),
            later: BinaryHeap::new(),
            added: 0,
            foreground_later: 0,
        }
    }

    pub fn add(&mut self, delay_ms: u64, job: Job) {
        if delay_ms == 0 {
            return self.due.push_back(job);
        }
        self.added += 1;
        self.foreground_later += usize::from(!job.is_background());
        self.later.push(Reverse((self.now.monotonic_ms + delay_ms, self.added, job)));
    }

    pub fn pop_due(&mut self) -> Option<Job> {
        self.due.pop_front()
    }

    pub fn is_quiet(&self) -> bool {
        self.due.is_empty() && self.foreground_later == 0
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.later.peek().map(|Reverse((at_ms, ..))| *at_ms)
    }

    pub fn advance_to(&mut self, monotonic_ms: u64) {
        self.now.wall_ms += monotonic_ms - self.now.monotonic_ms;
        self.now.monotonic_ms = monotonic_ms;
        while let Some(&Reverse((at_ms, _, job))) = self.later.peek()
            && at_ms <= monotonic_ms
        {
            self.later.pop();
            self.foreground_later -= usize::from(!job.is_background());
            self.due.push_back(job);
        }
    }
}
