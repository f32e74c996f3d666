//! Time as the host reports it, and the timers that wait for it.

use alloc::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The time of an input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    /// Milliseconds from any fixed start. It never goes back, and should go on while the machine
    /// is suspended.
    pub monotonic_ms: u64,
    /// Milliseconds since the Unix epoch. It may jump either way.
    pub wall_ms: u64,
}

/// When one object's timer fires. The object keeps this, so that it can move or clear the timer.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<u64>);

/// At most one deadline for each key, in order.
#[derive(Debug)]
pub(crate) struct Timers<K> {
    deadlines: BTreeSet<(u64, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { deadlines: BTreeSet::new() }
    }
}

impl<K: Ord + Copy> Timers<K> {
    /// Makes the timer of `key` fire no later than `deadline_ms`.
    ///
    /// Deadlines mostly move later, as when a heartbeat arrives, and this ignores such moves:
    /// the owner checks what is really due when the timer fires, and sets it again.
    #[inline]
    pub fn set_no_later_than(&mut self, key: K, alarm: &mut Alarm, deadline_ms: u64) {
        if alarm.0.is_none_or(|set_ms| deadline_ms < set_ms) {
            self.clear(key, alarm);
            self.deadlines.insert((deadline_ms, key));
            alarm.0 = Some(deadline_ms);
        }
    }

    pub fn clear(&mut self, key: K, alarm: &mut Alarm) {
        if let Some(set_ms) = alarm.0.take() {
            self.deadlines.remove(&(set_ms, key));
        }
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.deadlines.first().map(|&(deadline_ms, _)| deadline_ms)
    }

    /// The key of the earliest timer, if it is due. It stays due until it is cleared.
    pub fn due(&self, now_ms: u64) -> Option<K> {
        self.deadlines
            .first()
            .filter(|(deadline_ms, _)| *deadline_ms <= now_ms)
            .map(|&(_, key)| key)
    }

    pub fn len(&self) -> usize {
        self.deadlines.len()
    }
}
