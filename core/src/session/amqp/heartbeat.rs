//! Heartbeats, both ways.

/// Any traffic counts as a heartbeat. An interval of zero turns them off.
#[derive(Debug, Default)]
pub(super) struct Heartbeat {
    interval_ms: u64,
    heard_ms: u64,
    spoke_ms: u64,
}

impl Heartbeat {
    pub fn new(interval_s: u16, now_ms: u64) -> Self {
        Self { interval_ms: u64::from(interval_s) * 1000, heard_ms: now_ms, spoke_ms: now_ms }
    }

    pub fn interval_s(&self) -> u16 {
        (self.interval_ms / 1000) as u16
    }

    pub fn note_received(&mut self, now_ms: u64) {
        self.heard_ms = now_ms;
    }

    pub fn note_sent(&mut self, now_ms: u64) {
        self.spoke_ms = now_ms;
    }

    pub fn spoke_ms(&self) -> u64 {
        self.spoke_ms
    }

    pub fn peer_is_silent(&self, now_ms: u64) -> bool {
        self.interval_ms > 0 && now_ms >= self.give_up_ms()
    }

    pub fn must_send(&self, now_ms: u64) -> bool {
        self.interval_ms > 0 && now_ms >= self.speak_ms()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        (self.interval_ms > 0).then(|| self.speak_ms().min(self.give_up_ms()))
    }

    fn speak_ms(&self) -> u64 {
        self.spoke_ms + self.interval_ms / 2
    }

    /// Two intervals, and a margin for a client that sends exactly once in each and misses one.
    fn give_up_ms(&self) -> u64 {
        self.heard_ms + self.interval_ms * 2 + self.interval_ms / 4
    }
}
