//! At-least-once dead letters that no queue has taken. They stay in their queue and are tried again
//! in rounds, while later dead letters go on.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;

use crate::host::manage::Discard;
use crate::queue::delivery::Position;
use crate::queue::reason::Reason;

/// From the end of one round to the start of the next, so that slow reads leave the disk a pause.
const ROUND_MS: u64 = 1_000;
/// A round ends after this many have failed again, and the next goes on from there. So the cost of
/// a missing binding does not grow with the number of dead letters.
const FAILURES_PER_ROUND: usize = 256;

/// Why no queue took a message, and where it was sent.
#[derive(Debug, Clone)]
pub(crate) struct RoutingFailure {
    pub cause: Discard,
    pub exchange: Box<[u8]>,
    pub routing_key: Box<[u8]>,
}

#[derive(Debug, Default)]
pub(crate) struct Held {
    pub letters: BTreeMap<Position, Reason>,
    pub last_failure: Option<RoutingFailure>,
    /// What is left of the current round.
    tries_left: usize,
    failures_left: usize,
    /// The next try is of the first letter from this position on.
    from: u64,
    next_round_ms: u64,
}

impl Held {
    pub fn insert(&mut self, position: Position, reason: Reason, now_ms: u64) {
        if self.letters.is_empty() {
            (self.next_round_ms, self.tries_left, self.from) = (now_ms + ROUND_MS, 0, 0);
        }
        self.letters.insert(position, reason);
    }

    pub fn next_round_ms(&self) -> Option<u64> {
        (!self.letters.is_empty() && self.tries_left == 0).then_some(self.next_round_ms)
    }

    pub fn start_round_if_due(&mut self, now_ms: u64) {
        if self.next_round_ms().is_some_and(|ms| ms <= now_ms) {
            (self.tries_left, self.failures_left) = (self.letters.len(), FAILURES_PER_ROUND);
        }
    }

    /// The letter to try now, if a round is under way.
    pub fn next(&self) -> Option<(Position, Reason)> {
        let next =
            || self.letters.range(Position(self.from)..).next().or(self.letters.first_key_value());
        (self.tries_left > 0).then(next)?.map(|(&position, &reason)| (position, reason))
    }

    pub fn end_try(&mut self, position: Position, has_failed: bool, now_ms: u64) {
        if !has_failed {
            self.letters.remove(&position);
        }
        self.next_round_ms = now_ms + ROUND_MS;
        self.tries_left -= 1;
        self.failures_left -= usize::from(has_failed);
        self.from = if self.tries_left == 0 { 0 } else { position.0 + 1 };
        if self.failures_left == 0 {
            self.tries_left = 0;
        }
    }

    /// How many come before the letter at `position`.
    pub fn count_before(&self, position: Position) -> u64 {
        self.letters.range(..position).count() as u64
    }
}
