//! The monotonic clock, and by how much the wall clock and the queues' clock are ahead of it.

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clocks {
    pub now_ms: u64,
    /// Of the clock by which messages expire. Only a restart or a test control changes it.
    pub queue_offset_ms: i64,
    pub wall_offset_ms: i64,
    /// When the broker started or last crashed on purpose, by the wall clock.
    pub started_wall_ms: u64,
    /// How far test controls have advanced the queues' clock since the process started.
    advanced_ms: u64,
    /// How far the wall clock has stepped during a shutdown, when the journal may be closed
    /// already.
    pub shutdown_steps_ms: u64,
}

impl Clocks {
    pub fn queue_ms(&self) -> u64 {
        self.now_ms.saturating_add_signed(self.queue_offset_ms)
    }

    pub fn wall_ms(&self) -> u64 {
        self.now_ms.saturating_add_signed(self.wall_offset_ms)
    }

    /// The time that `x-death` gives.
    pub fn timestamp_s(&self) -> u64 {
        (self.wall_ms() + self.advanced_ms) / 1000
    }

    /// How far the time that clients know is ahead of the queues' clock.
    pub fn unix_lead_ms(&self) -> i128 {
        i128::from(self.wall_ms() + self.advanced_ms) - i128::from(self.queue_ms())
    }

    /// A new process sets the queues' clock by the wall clock, until it has read its disk.
    pub fn start(&mut self, offset_ms: u64) {
        let (now_ms, offset_ms) = (self.now_ms, offset_ms as i64);
        *self = Self {
            now_ms,
            queue_offset_ms: offset_ms,
            wall_offset_ms: offset_ms,
            started_wall_ms: now_ms.saturating_add_signed(offset_ms),
            ..Self::default()
        };
    }

    /// Recovery has set the queues' clock to `clock_ms`.
    pub fn resume(&mut self, clock_ms: u64) {
        self.queue_offset_ms = clock_ms as i64 - self.now_ms as i64;
    }

    pub fn step_wall_clock(&mut self, offset_ms: u64, is_shutting_down: bool) {
        let old_ms = std::mem::replace(&mut self.wall_offset_ms, offset_ms as i64);
        if is_shutting_down {
            self.shutdown_steps_ms += old_ms.abs_diff(offset_ms as i64);
        }
    }

    /// A test control moves the queues' clock on.
    pub fn advance(&mut self, ms: u64) {
        self.queue_offset_ms += ms as i64;
        self.advanced_ms += ms;
    }
}
