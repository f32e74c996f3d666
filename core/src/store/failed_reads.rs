//! Retrying a failed read, to tell a permanent error from a transient one.

use super::page_read::BadRead;

/// The waits before the second read and each later one.
const DELAYS_MS: [u64; 4] = [0, 200, 800, 2_000];
/// Retries continue up to this many reads, as long as each returns other bytes than the last.
const MAX_READS: usize = 8;

/// Consecutive failed reads of the same range.
#[derive(Debug, Default)]
pub(crate) struct FailedReads {
    count: usize,
    last_checksum: u32,
}

impl FailedReads {
    pub fn count(&self) -> usize {
        self.count
    }

    /// Notes a failed read that returned `bytes`. Returns how long to wait before the next, or
    /// `None` if the error is permanent.
    pub fn note(&mut self, bytes: &[u8]) -> Option<u64> {
        let checksum = crc32fast::hash(bytes);
        // A transient error on top of a permanent one must not decide how much is lost.
        let has_changed = core::mem::replace(&mut self.last_checksum, checksum) != checksum;
        self.count += 1;
        let planned_ms = DELAYS_MS.get(self.count - 1).copied();
        planned_ms.or((has_changed && self.count < MAX_READS).then_some(0))
    }
}

/// How the reads of one page or list have gone wrong so far.
#[derive(Debug, Default)]
pub(crate) struct PageFailures {
    unreadable: FailedReads,
    has_had_wrong_bytes: bool,
}

impl PageFailures {
    /// Returns how long to wait before the next read, or `None` if the damage is permanent.
    pub fn note(&mut self, read: &BadRead) -> Option<u64> {
        if read.is_unreadable {
            self.unreadable.note(&read.bytes)
        } else {
            (!core::mem::replace(&mut self.has_had_wrong_bytes, true)).then_some(0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the reads, each of one byte, is the last.
    fn last_of(reads: &[u8]) -> Option<usize> {
        let mut failed = FailedReads::default();
        reads.iter().position(|&byte| failed.note(&[byte]).is_none())
    }

    #[test]
    fn error_is_permanent_once_two_late_reads_agree() {
        assert_eq!(last_of(b"aaaaaaaaa"), Some(4));
        assert_eq!(last_of(b"aaaa0aaaa"), Some(6));
        assert_eq!(last_of(b"abcdefghi"), Some(7));
    }
}
