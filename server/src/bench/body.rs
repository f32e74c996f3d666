//! Bodies that can be checked without a copy: a stamp, then filler that follows from the stamp.
//!
//! | bytes | holds |
//! | --- | --- |
//! | 0..4 | the producer's rank among those of the queue |
//! | 4..12 | the sequence number, from 0 for each producer and queue |
//! | 12..16 | a hash of those two, the queue's index and the body's size |
//! | 16.. | a repeating pseudo-random pattern, from an offset that the hash picks |

use std::array;
use std::ops::Range;
use std::sync::LazyLock;

pub(super) const STAMP_BYTES: usize = 16;
/// Prime, so that no two frames of a body hold the same bytes at usual frame sizes.
const PERIOD_BYTES: usize = 4093;

/// Two periods, so that one whole period follows any offset.
static PATTERN: LazyLock<[u8; 2 * PERIOD_BYTES]> =
    LazyLock::new(|| array::from_fn(|at| mix(mix((at % PERIOD_BYTES) as u64)) as u8));

/// Which message a body belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub queue: u32,
    pub producer: u32,
    pub sequence: u64,
}

impl Stamp {
    /// Appends `part` of this message's body. Only the first part may be inside the stamp, and it
    /// must hold all of it.
    #[inline]
    pub fn write(self, size_bytes: usize, mut part: Range<usize>, out: &mut Vec<u8>) {
        let hash = self.hash(size_bytes);
        if part.start == 0 {
            let stamp = u128::from(hash) << 96 | u128::from(self.sequence) << 32;
            out.extend_from_slice(&(stamp | u128::from(self.producer)).to_le_bytes());
            part.start = STAMP_BYTES;
        }
        while !part.is_empty() {
            let rest = &pattern(hash, PERIOD_BYTES)[(part.start - STAMP_BYTES) % PERIOD_BYTES..];
            out.extend_from_slice(&rest[..rest.len().min(part.len())]);
            part.start += rest.len();
        }
    }

    /// The stamp of `body`, if every byte of it is as it was written for `queue`.
    #[inline]
    pub fn read(queue: u32, body: &[u8]) -> Option<Self> {
        let (&producer, rest) = body.split_first_chunk()?;
        let (&sequence, rest) = rest.split_first_chunk()?;
        let (&hash, filler) = rest.split_first_chunk()?;
        let (producer, sequence) = (u32::from_le_bytes(producer), u64::from_le_bytes(sequence));
        let (stamp, hash) = (Self { queue, producer, sequence }, u32::from_le_bytes(hash));
        let intact = hash == stamp.hash(body.len())
            && filler.chunks(PERIOD_BYTES).all(|part| part == pattern(hash, part.len()));
        intact.then_some(stamp)
    }

    #[inline]
    fn hash(self, size_bytes: usize) -> u32 {
        let source = u64::from(self.queue) << 32 | u64::from(self.producer);
        mix(mix(mix(size_bytes as u64) ^ source) ^ self.sequence) as u32
    }
}

#[inline]
fn pattern(hash: u32, len: usize) -> &'static [u8] {
    &PATTERN[hash as usize % PERIOD_BYTES..][..len]
}

/// A backlog outlives the process that wrote it, so this must not change from build to build.
#[inline]
fn mix(value: u64) -> u64 {
    let product = u128::from(value) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ product as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { queue: 3, producer: 2, sequence: 1 << 40 };

    fn body(stamp: Stamp, size_bytes: usize) -> Vec<u8> {
        let (mut body, cut) = (Vec::new(), size_bytes.min(1_000));
        stamp.write(size_bytes, 0..cut, &mut body);
        stamp.write(size_bytes, cut..size_bytes, &mut body);
        body
    }

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        for size_bytes in [STAMP_BYTES, 17, PERIOD_BYTES + 100] {
            let mut body = body(STAMP, size_bytes);
            for at in 0..size_bytes {
                assert_eq!(Stamp::read(STAMP.queue, &body), Some(STAMP));
                assert_eq!(Stamp::read(STAMP.queue, &body[..at]), None);
                body[at] ^= 1 << (at % 8);
                assert_eq!(Stamp::read(STAMP.queue, &body), None);
                body[at] ^= 1 << (at % 8);
            }
        }
    }

    #[test]
    fn a_body_is_valid_only_in_its_own_queue() {
        assert_eq!(Stamp::read(STAMP.queue + 1, &body(STAMP, 16)), None);
    }

    #[test]
    fn the_tail_of_another_message_is_noticed() {
        let mut spliced = body(Stamp { sequence: STAMP.sequence + 1, ..STAMP }, 100);
        spliced[..50].copy_from_slice(&body(STAMP, 100)[..50]);
        assert_eq!(Stamp::read(STAMP.queue, &spliced), None);
    }
}
