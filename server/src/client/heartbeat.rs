//! Heartbeats that keep a proxy from closing a quiet connection.
//!
//! The broker is not told to expect them. It would close the connection whenever this program,
//! which has one thread, waits that long for another broker.

use std::time::{Duration, Instant};

use leveret_core::wire::{FrameKind, write_frame};

pub(super) struct Heartbeat {
    interval: Duration,
    sent_at: Instant,
}

impl Heartbeat {
    /// As in AMQP, two are sent within each `timeout`.
    pub fn new(timeout: Duration) -> Self {
        Self { interval: timeout / 2, sent_at: Instant::now() }
    }

    pub fn write_if_due(&mut self, output: &mut Vec<u8>) {
        if self.sent_at.elapsed() >= self.interval {
            self.sent_at = Instant::now();
            write_frame(output, FrameKind::Heartbeat, 0, |_| {});
        }
    }
}
