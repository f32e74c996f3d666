//! When to send a heartbeat, and when to give up on a silent broker.

use super::error::Error;

/// Two heartbeats are sent within each timeout, and a broker may be silent for two timeouts.
const MAX_SILENT_INTERVALS: u8 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heartbeats {
    Off,
    /// Keeps a proxy from closing a quiet connection. The broker is not told to expect them, so the
    /// client's owner may be busy for any time.
    SendOnly {
        timeout_ms: u64,
    },
    /// Each side sends them, and gives up on the other if it does not.
    Both {
        timeout_s: u16,
    },
}

pub(super) struct HeartbeatTimer {
    /// Zero if heartbeats are off.
    interval_ms: u64,
    due_ms: u64,
    expects_input: bool,
    silent_intervals: u8,
}

impl HeartbeatTimer {
    pub fn new(heartbeats: Heartbeats, now_ms: u64) -> Self {
        let (interval_ms, expects_input) = match heartbeats {
            Heartbeats::Off => (0, false),
            Heartbeats::SendOnly { timeout_ms } => (timeout_ms.div_ceil(2), false),
            Heartbeats::Both { timeout_s } => (u64::from(timeout_s) * 500, true),
        };
        let due_ms = now_ms.saturating_add(interval_ms);
        Self { interval_ms, due_ms, expects_input, silent_intervals: 0 }
    }

    #[inline]
    pub fn due_ms(&self) -> Option<u64> {
        (self.interval_ms > 0).then_some(self.due_ms)
    }

    pub fn note_input(&mut self) {
        self.silent_intervals = 0;
    }

    /// Returns whether to send a heartbeat.
    pub fn fire(&mut self, now_ms: u64) -> Result<bool, Error> {
        if self.due_ms().is_none_or(|due_ms| now_ms < due_ms) {
            return Ok(false);
        } else if self.silent_intervals == MAX_SILENT_INTERVALS {
            return Err(Error::MissedHeartbeats);
        }
        self.silent_intervals += u8::from(self.expects_input);
        self.due_ms = now_ms.saturating_add(self.interval_ms);
        Ok(true)
    }
}
