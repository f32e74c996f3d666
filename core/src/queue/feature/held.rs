//! At-least-once dead letters that no queue has taken. They stay in their queue and are tried again
//! in rounds, while later dead letters go on.

use alloc::boxed::Box;

use crate::host::manage::Discard;
use crate::queue::backlog::Backlog;
use crate::queue::delivery::Position;
use crate::queue::env::Env;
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

/// The rounds. The letters themselves are in the backlog.
#[derive(Debug, Default)]
pub(crate) struct Held {
    pub last_failure: Option<RoutingFailure>,
    /// What is left of the current round.
    tries_left: u64,
    failures_left: usize,
    /// The next try is of the first letter from this position on.
    from: u64,
    next_round_ms: u64,
}

impl Held {
    /// Notes that a letter is about to be held where there is none.
    pub fn note_first(&mut self, now_ms: u64) {
        (self.next_round_ms, self.tries_left, self.from) = (now_ms + ROUND_MS, 0, 0);
    }

    pub fn next_round_ms(&self, backlog: &Backlog) -> Option<u64> {
        (backlog.held_count() > 0 && self.tries_left == 0).then_some(self.next_round_ms)
    }

    pub fn start_round_if_due(&mut self, backlog: &Backlog, now_ms: u64) {
        if self.next_round_ms(backlog).is_some_and(|ms| ms <= now_ms) {
            (self.tries_left, self.failures_left) = (backlog.held_count(), FAILURES_PER_ROUND);
        }
    }

    /// The letter to try now, if a round is under way. See [`Backlog::held_from`].
    pub fn next(&self, backlog: &Backlog) -> Option<(Position, Option<Reason>)> {
        (self.tries_left > 0)
            .then(|| backlog.held_from(self.from).or_else(|| backlog.held_from(0)))?
    }

    /// Opens lists until that letter is known, or one must be read.
    pub fn find_next(&mut self, backlog: &mut Backlog, env: &mut Env) {
        while self.tries_left > 0 && backlog.held_count() > 0 {
            match backlog.find_held(self.from, env) {
                Ok(Some((position, _))) | Err(position) => return self.from = position.0,
                Ok(None) => self.from = 0,
            }
        }
    }

    pub fn end_try(&mut self, position: Position, has_failed: bool, now_ms: u64) {
        self.next_round_ms = now_ms + ROUND_MS;
        self.tries_left -= 1;
        self.failures_left -= usize::from(has_failed);
        self.from = if self.tries_left == 0 { 0 } else { position.0 + 1 };
        if self.failures_left == 0 {
            self.tries_left = 0;
        }
    }
}
