//! An estimate of free disk space: the last measurement, less what was written since.

const MEASURE_INTERVAL_MS: u64 = 1_000;

#[derive(Debug, Default)]
pub(super) struct FreeSpace {
    measured_bytes: u64,
    /// What was written since the last measurement was requested.
    written_bytes: u64,
    /// What was written before a pending request, and is not in `measured_bytes` yet.
    earlier_bytes: u64,
    is_measuring: bool,
    is_known: bool,
    next_ms: u64,
    /// A publisher waits for space, or the free space may have changed.
    needs_measuring: bool,
}

impl FreeSpace {
    pub fn new() -> Self {
        Self { needs_measuring: true, ..Self::default() }
    }

    #[inline]
    pub fn free_bytes(&self) -> u64 {
        self.measured_bytes.saturating_sub(self.written_bytes + self.earlier_bytes)
    }

    /// Whether there has been a measurement. Until then the disk looks full.
    pub fn is_known(&self) -> bool {
        self.is_known
    }

    /// Whether a measurement is under way that may well raise the estimate.
    pub fn is_measuring(&self) -> bool {
        self.is_measuring
    }

    pub fn note_written(&mut self, bytes: u64) {
        self.written_bytes += bytes;
        self.needs_measuring |= bytes > 0;
    }

    /// Asks for another measurement, for a publisher who waits for space.
    pub fn watch(&mut self) {
        self.needs_measuring = true;
    }

    /// Asks for a measurement at once, because files are gone.
    pub fn note_freed(&mut self) {
        (self.needs_measuring, self.next_ms) = (true, 0);
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        (self.needs_measuring && !self.is_measuring).then_some(self.next_ms)
    }

    /// Whether to measure now. A measurement is due early once a quarter of the space above
    /// `limit_bytes` has been used.
    pub fn start_measuring(&mut self, now_ms: u64, limit_bytes: u64) -> bool {
        let is_stale = self.written_bytes > self.measured_bytes.saturating_sub(limit_bytes) / 4;
        if !self.deadline_ms().is_some_and(|next_ms| next_ms <= now_ms || is_stale) {
            return false;
        }
        self.earlier_bytes = core::mem::take(&mut self.written_bytes);
        (self.is_measuring, self.needs_measuring) = (true, false);
        self.next_ms = now_ms + MEASURE_INTERVAL_MS;
        true
    }

    pub fn set_measured(&mut self, free_bytes: u64) {
        (self.measured_bytes, self.earlier_bytes, self.is_measuring) = (free_bytes, 0, false);
        self.is_known = true;
    }
}
