//! The clock of queues, by which messages expire, delays end and unused queues are deleted.
//!
//! It counts real time. While the broker runs, that is monotonic time, so setting the wall clock
//! changes nothing. Only the wall clock can tell how long the broker was down, so the journal keeps
//! a reading of both, and a new one whenever the wall clock is set.

use crate::time::Now;

/// A smaller step of the wall clock is taken for the noise of reading two clocks in turn.
const STEP_MS: u64 = 10;
/// While the journal is written anyway, its reading is renewed this often. If the machine comes
/// back with its wall clock in the past, the clock of queues goes on from that reading.
const RENEW_MS: u64 = 1_000;
/// While a queue waits for a deadline, the clocks are read at least this often. Otherwise an idle
/// broker would miss a step of the wall clock, and a host's timer may not count a suspend.
const WATCH_MS: u64 = 5_000;

/// Both clocks at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Reading {
    pub queue_ms: u64,
    pub wall_ms: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock {
    /// The time of the latest input.
    now: Now,
    /// A monotonic time, and the time of queues then.
    origin: Option<(u64, u64)>,
    /// How far tests have moved the clock on since the broker started.
    skipped_ms: u64,
    /// The latest reading in the journal.
    stored: Option<Reading>,
    is_resumed: bool,
}

impl Clock {
    #[inline]
    pub fn set(&mut self, now: Now) {
        self.now = now;
        self.origin.get_or_insert((now.monotonic_ms, now.wall_ms));
    }

    #[inline]
    pub fn now_ms(&self) -> u64 {
        let (monotonic_ms, queue_ms) = self.origin.unwrap_or_default();
        queue_ms.saturating_add(self.now.monotonic_ms - monotonic_ms + self.skipped_ms)
    }

    /// The time of day for `x-death`, in seconds since the Unix epoch.
    pub fn timestamp_s(&self) -> u64 {
        self.now.wall_ms.saturating_add(self.skipped_ms) / 1000
    }

    /// What this clock read, or will read, at a time of day.
    pub fn time_at(&self, unix_ms: u64) -> u64 {
        convert(unix_ms, self.now.wall_ms.saturating_add(self.skipped_ms), self.now_ms())
    }

    /// The opposite of [`time_at`](Self::time_at).
    pub fn unix_ms_at(&self, ms: u64) -> u64 {
        convert(ms, self.now_ms(), self.now.wall_ms.saturating_add(self.skipped_ms))
    }

    pub fn skip(&mut self, ms: u64) {
        self.skipped_ms += ms;
    }

    pub fn skipped_ms(&self) -> u64 {
        self.skipped_ms
    }

    /// The monotonic time at which to look again, for something that is due at `deadline_ms`.
    pub fn wake_ms(&self, deadline_ms: u64) -> u64 {
        self.now.monotonic_ms + deadline_ms.saturating_sub(self.now_ms()).min(WATCH_MS)
    }

    /// Goes on from the last reading that recovery found. Without one, deadlines are in wall time.
    /// After a deliberate crash the clock has never stopped, and stays as it is.
    pub fn resume(&mut self, stored: Option<Reading>) {
        self.stored = stored;
        if !core::mem::replace(&mut self.is_resumed, true) {
            let Reading { queue_ms, wall_ms } = stored.unwrap_or_default();
            let down_ms = self.now.wall_ms.saturating_sub(wall_ms);
            self.origin = Some((self.now.monotonic_ms, queue_ms.saturating_add(down_ms)));
        }
    }

    /// Whether the journal needs a new reading.
    #[inline]
    pub fn is_stale(&self, is_journal_busy: bool) -> bool {
        let Some(Reading { queue_ms, wall_ms }) = self.stored else { return true };
        let passed_ms = self.now_ms().saturating_sub(queue_ms);
        self.now.wall_ms.abs_diff(wall_ms.saturating_add(passed_ms)) > STEP_MS
            || (is_journal_busy && passed_ms >= RENEW_MS)
    }

    pub fn reading(&self) -> Reading {
        Reading { queue_ms: self.now_ms(), wall_ms: self.now.wall_ms }
    }

    /// A reading that the caller will put into the journal. One in a checkpoint does not count,
    /// since a crash may come before that is installed.
    pub fn take_reading(&mut self) -> Reading {
        *self.stored.insert(self.reading())
    }
}

/// A time on one clock as a time on another, given what both read now.
fn convert(ms: u64, own_now_ms: u64, other_now_ms: u64) -> u64 {
    match ms.checked_sub(own_now_ms) {
        Some(ahead_ms) => other_now_ms.saturating_add(ahead_ms),
        None => other_now_ms.saturating_sub(own_now_ms - ms),
    }
}
