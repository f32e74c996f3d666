//! Files that wait for a transfer, and when to give one up.

use std::collections::VecDeque;

use super::transfer::Outcome;

const RETRY_MS: u64 = 500;
/// A file is beyond repair once every member has lacked it so many times running. One time may be a race
/// with its deletion, or with the other's own repair.
const MAX_FAILURES: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// The id of each, and how often no member had it.
    files: VecDeque<(u64, u32)>,
    due_ms: u64,
}

impl Backlog {
    pub fn add(&mut self, id: u64) {
        if !self.contains(id) {
            self.files.push_back((id, 0));
        }
    }

    pub fn of(ids: impl Iterator<Item = u64>) -> Self {
        Self { files: ids.map(|id| (id, 0)).collect(), due_ms: 0 }
    }

    pub fn contains(&self, id: u64) -> bool {
        self.files.iter().any(|it| it.0 == id)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The file to try now, and whether that is its last try.
    pub fn next(&self, now_ms: u64) -> Option<(u64, bool)> {
        let &(id, failures) = self.files.front().filter(|_| self.due_ms <= now_ms)?;
        Some((id, failures + 1 == MAX_FAILURES))
    }

    pub fn pause_until(&mut self, due_ms: u64) {
        self.due_ms = self.due_ms.max(due_ms);
    }

    /// Says whether the file is beyond repair.
    pub fn note(&mut self, id: u64, outcome: Outcome, now_ms: u64) -> bool {
        let Some((_, failures)) = self.files.pop_front_if(|it| it.0 == id) else { return false };
        let failures = match outcome {
            Outcome::Intact | Outcome::CopiedFrom(_) | Outcome::Deleted => return false,
            Outcome::Lacking if failures + 1 == MAX_FAILURES => return true,
            Outcome::Lacking => failures + 1,
            Outcome::Unavailable => 0,
        };
        self.files.push_back((id, failures));
        self.pause_until(now_ms + RETRY_MS);
        false
    }
}
