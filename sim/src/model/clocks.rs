//! The clocks, each by how far it is ahead of real time.

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clocks {
    /// That by which messages expire. It changes only at a restart, and when a test moves it on.
    pub queue_offset_ms: i64,
    pub wall_offset_ms: i64,
    /// How far tests have moved it on since the process started.
    pub skipped_ms: u64,
    /// How far the wall clock was set while the broker was stopping, and may have closed its journal.
    pub late_steps_ms: u64,
}

impl super::Model<'_> {
    /// The time by which messages expire.
    pub fn clock_ms(&self) -> u64 {
        self.now_ms.saturating_add_signed(self.clocks.queue_offset_ms)
    }

    pub fn wall_ms(&self) -> u64 {
        self.now_ms.saturating_add_signed(self.clocks.wall_offset_ms)
    }

    /// The time that `x-death` gives.
    pub fn timestamp_s(&self) -> u64 {
        (self.wall_ms() + self.clocks.skipped_ms) / 1000
    }

    /// A process starts, with nothing to go by but the wall clock.
    pub fn start_clocks(&mut self, offset_ms: u64) {
        let offset_ms = offset_ms as i64;
        self.clocks =
            Clocks { queue_offset_ms: offset_ms, wall_offset_ms: offset_ms, ..Clocks::default() };
    }

    pub fn set_wall_clock(&mut self, offset_ms: u64) {
        let old_ms = std::mem::replace(&mut self.clocks.wall_offset_ms, offset_ms as i64);
        if self.shutting_down {
            self.clocks.late_steps_ms += old_ms.abs_diff(offset_ms as i64);
        }
    }

    pub fn resume_clock(&mut self, clock_ms: u64) {
        self.clocks.queue_offset_ms = clock_ms as i64 - self.now_ms as i64;
    }
}
