//! The source's wall clock, by which its messages fall due.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use crate::ctl::Api;

/// By default it is this machine's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    ahead_ms: i64,
}

impl Clock {
    /// It may be two seconds behind the broker's, which makes a message late and never early.
    pub fn of(api: &Api) -> Result<Self> {
        let ahead_ms = api.clock()?.map_or(0, |it| unix_ms(it) - unix_ms(SystemTime::now()));
        Ok(Self { ahead_ms })
    }

    pub fn now_ms(self) -> i64 {
        unix_ms(SystemTime::now()) + self.ahead_ms
    }

    /// The latest moment that an AMQP timestamp, which has whole seconds, can stand for.
    pub fn end_of_second_ms(timestamp: u64) -> i64 {
        i64::try_from(timestamp.saturating_add(1).saturating_mul(1000)).unwrap_or(i64::MAX)
    }
}

fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
