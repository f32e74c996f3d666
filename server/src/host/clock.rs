//! The time, as the core wants it.

use std::time::{Duration, SystemTime};

use leveret_core::Now;
use rustix::time::{ClockId, clock_gettime};

/// TTLs and delays go on while the machine is suspended, which Linux's `CLOCK_MONOTONIC` does not.
#[cfg(target_os = "linux")]
const ELAPSED: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const ELAPSED: ClockId = ClockId::Monotonic;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Duration,
    /// The wall clock's reading at the start, while that follows another machine's.
    wall_start_ms: Option<u64>,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: elapsed(), wall_start_ms: None }
    }

    /// From now on the wall clock goes on from `wall_ms`, or with `None` is this machine's.
    pub fn set_wall(&mut self, wall_ms: Option<u64>) {
        self.wall_start_ms = wall_ms.map(|ms| ms.saturating_sub(self.monotonic_ms()));
    }

    pub fn monotonic_ms(&self) -> u64 {
        whole_ms(elapsed().saturating_sub(self.start))
    }

    /// How long it is until `deadline_ms`.
    pub fn until(&self, deadline_ms: u64) -> Duration {
        Duration::from_millis(deadline_ms.saturating_sub(self.monotonic_ms()))
    }

    pub fn now(&self) -> Now {
        let monotonic_ms = self.monotonic_ms();
        let wall_ms = match self.wall_start_ms {
            Some(start_ms) => start_ms.saturating_add(monotonic_ms),
            None => whole_ms(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        };
        Now { monotonic_ms, wall_ms }
    }
}

fn elapsed() -> Duration {
    clock_gettime(ELAPSED).try_into().expect("this clock is never negative")
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
