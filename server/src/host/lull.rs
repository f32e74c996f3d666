//! Noticing that heavy traffic has ended, which is when memory can go back to the system.

/// Traffic is heavy while this much passes within each [`LULL_MS`].
const HEAVY_BYTES: usize = 1 << 20;
const LULL_MS: u64 = 1_000;

/// A broker that is idle has no deadline here, and one with light traffic one for each MiB.
#[derive(Default)]
pub(super) struct Lull {
    bytes: usize,
    due_ms: Option<u64>,
}

impl Lull {
    pub fn note_traffic(&mut self, bytes: usize, now_ms: u64) {
        self.bytes += bytes;
        if self.bytes >= HEAVY_BYTES {
            *self = Self { bytes: 0, due_ms: Some(now_ms + LULL_MS) };
        }
    }

    pub fn deadline(&self) -> Option<u64> {
        self.due_ms
    }

    /// Says so once for each lull.
    pub fn has_begun(&mut self, now_ms: u64) -> bool {
        self.due_ms.take_if(|due_ms| *due_ms <= now_ms).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lull_begins_once_and_only_after_heavy_traffic() {
        let mut lull = Lull::default();
        lull.note_traffic(HEAVY_BYTES - 1, 0);
        assert_eq!(lull.deadline(), None);
        lull.note_traffic(1, 10);
        lull.note_traffic(HEAVY_BYTES, 900);
        lull.note_traffic(1, 1_800);
        assert_eq!([1_899, 1_900, 9_000].map(|ms| lull.has_begun(ms)), [false, true, false]);
    }
}
