//! The time, as the core wants it.

use std::time::{Duration, Instant, SystemTime};

use leveret_core::Now;

pub(super) struct Clock {
    start: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: Instant::now() }
    }

    pub fn monotonic_ms(&self) -> u64 {
        whole_ms(self.start.elapsed())
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { monotonic_ms: self.monotonic_ms(), wall_ms: whole_ms(wall) }
    }
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
