//! Error correction: finding the one wrong byte that explains a checksum mismatch.
//!
//! CRC-32 is linear, so the difference between the expected and the actual checksum depends only on
//! the error. Wider damage can give the same difference as a one-byte error, with a probability of
//! the number of candidate errors over 2^32. So each caller limits the number of candidates.

use alloc::vec::Vec;

use bytes::Bytes;

const POLYNOMIAL: u32 = 0xEDB8_8320;

/// Bytes that pass their checksum again.
#[derive(Debug)]
pub(crate) struct Corrected {
    pub bytes: Bytes,
    /// The index of the byte that was wrong.
    pub at: usize,
}

/// An error that would explain a checksum mismatch: these bits of the byte at this index.
#[derive(Debug, Clone, Copy)]
pub(super) struct Candidate {
    at: usize,
    bits: u8,
}

impl Candidate {
    pub fn apply(self, bytes: &[u8]) -> Corrected {
        let mut bytes = bytes.to_vec();
        bytes[self.at] ^= self.bits;
        Corrected { bytes: bytes.into(), at: self.at }
    }
}

/// Every change of one byte that gives `bytes` this checksum.
pub(super) fn candidates(bytes: &[u8], checksum: u32) -> Vec<Candidate> {
    // Run the checksum's register backwards. Where it holds a single byte, that byte is an error
    // which explains the difference.
    let mut register = crc32fast::hash(bytes) ^ checksum;
    let mut candidates = Vec::new();
    for at in (0..bytes.len()).rev() {
        for _ in 0..8 {
            let carry = register >> 31;
            register = ((register ^ (carry * POLYNOMIAL)) << 1) | carry;
        }
        if let Ok(bits @ 1..) = u8::try_from(register) {
            candidates.push(Candidate { at, bits });
        }
    }
    candidates
}

/// Corrects the one bit that is wrong or, failing that, the one byte. Each is tried only if it has
/// at most `max_candidates` possibilities.
pub(super) fn correct_one_byte(
    bytes: &[u8],
    checksum: u32,
    max_candidates: usize,
) -> Option<Corrected> {
    let is_within_limit = |per_byte: usize| bytes.len() <= max_candidates / per_byte;
    let is_one_bit = |candidate: &Candidate| candidate.bits.is_power_of_two();
    let mut candidates = is_within_limit(8).then(|| candidates(bytes, checksum))?;
    if !is_within_limit(255) || candidates.iter().any(is_one_bit) {
        candidates.retain(is_one_bit);
    }
    let [candidate] = candidates[..] else { return None };
    Some(candidate.apply(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Vec<u8>, u32) {
        let bytes: Vec<u8> = (0..300_u32).map(|it| (it * it % 251) as u8).collect();
        let checksum = crc32fast::hash(&bytes);
        (bytes, checksum)
    }

    #[test]
    fn any_wrong_byte_is_found() {
        let (original, checksum) = sample();
        for (at, error) in
            (0..original.len()).flat_map(|at| [1, 0x80, 0x5A, 0xFF].map(|it| (at, it)))
        {
            let mut bytes = original.clone();
            bytes[at] ^= error;
            let corrected = correct_one_byte(&bytes, checksum, usize::MAX).unwrap();
            assert_eq!((corrected.at, &corrected.bytes[..]), (at, &original[..]));
        }
    }

    #[test]
    fn wider_damage_is_left_alone() {
        let (original, checksum) = sample();
        for at in 0..original.len() - 2 {
            let mut bytes = original.clone();
            (bytes[at], bytes[at + 2]) = (!bytes[at], bytes[at + 2] ^ 4);
            assert!(correct_one_byte(&bytes, checksum, usize::MAX).is_none(), "{at}");
        }
    }

    #[test]
    fn few_candidates_find_a_bit_but_not_a_byte() {
        let (original, checksum) = sample();
        let is_found = |error: u8, max_candidates| {
            let mut bytes = original.clone();
            bytes[7] ^= error;
            correct_one_byte(&bytes, checksum, max_candidates).is_some()
        };
        assert_eq!([is_found(4, 2400), is_found(5, 2400), is_found(4, 2399)], [true, false, false]);
    }
}
