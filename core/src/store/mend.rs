//! Finding one wrong byte from the checksum that it fails.
//!
//! CRC-32 is linear, so the difference between the expected and the actual checksum depends only on
//! the error. Wider damage has the difference of some one-byte error by chance, as often as there are
//! such errors among 2^32. So each caller limits how many are considered.

use alloc::vec::Vec;

use bytes::Bytes;

const POLYNOMIAL: u32 = 0xEDB8_8320;

/// Bytes that pass their checksum again.
#[derive(Debug)]
pub(crate) struct Mended {
    pub bytes: Bytes,
    /// The index of the byte that was wrong.
    pub at: usize,
}

/// A byte that, wrong in these bits, would explain a checksum.
#[derive(Debug, Clone, Copy)]
pub(super) struct Guess {
    at: usize,
    bits: u8,
}

impl Guess {
    pub fn apply(self, bytes: &[u8]) -> Mended {
        let mut bytes = bytes.to_vec();
        bytes[self.at] ^= self.bits;
        Mended { bytes: bytes.into(), at: self.at }
    }
}

/// Every change of one byte that gives `bytes` this checksum.
pub(super) fn guesses(bytes: &[u8], checksum: u32) -> Vec<Guess> {
    // Run the checksum's register backwards. Where it holds a single byte, that byte is an error
    // which explains the difference.
    let mut register = crc32fast::hash(bytes) ^ checksum;
    let mut guesses = Vec::new();
    for at in (0..bytes.len()).rev() {
        for _ in 0..8 {
            let carry = register >> 31;
            register = ((register ^ (carry * POLYNOMIAL)) << 1) | carry;
        }
        if let Ok(bits @ 1..) = u8::try_from(register) {
            guesses.push(Guess { at, bits });
        }
    }
    guesses
}

/// Corrects the one bit that is wrong or, failing that, the one byte. Each is tried only if it has
/// at most `max_guesses` possibilities.
pub(super) fn mend(bytes: &[u8], checksum: u32, max_guesses: usize) -> Option<Mended> {
    let may_guess = |per_byte: usize| bytes.len() <= max_guesses / per_byte;
    let is_one_bit = |guess: &Guess| guess.bits.is_power_of_two();
    let mut guesses = may_guess(8).then(|| guesses(bytes, checksum))?;
    if !may_guess(255) || guesses.iter().any(is_one_bit) {
        guesses.retain(is_one_bit);
    }
    let [guess] = guesses[..] else { return None };
    Some(guess.apply(bytes))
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
        let (sound, checksum) = sample();
        for (at, error) in (0..sound.len()).flat_map(|at| [1, 0x80, 0x5A, 0xFF].map(|it| (at, it)))
        {
            let mut bytes = sound.clone();
            bytes[at] ^= error;
            let mended = mend(&bytes, checksum, usize::MAX).unwrap();
            assert_eq!((mended.at, &mended.bytes[..]), (at, &sound[..]));
        }
    }

    #[test]
    fn wider_damage_is_left_alone() {
        let (sound, checksum) = sample();
        for at in 0..sound.len() - 2 {
            let mut bytes = sound.clone();
            (bytes[at], bytes[at + 2]) = (!bytes[at], bytes[at + 2] ^ 4);
            assert!(mend(&bytes, checksum, usize::MAX).is_none(), "{at}");
        }
    }

    #[test]
    fn few_guesses_find_a_bit_but_not_a_byte() {
        let (sound, checksum) = sample();
        let is_found = |error: u8, max_guesses| {
            let mut bytes = sound.clone();
            bytes[7] ^= error;
            mend(&bytes, checksum, max_guesses).is_some()
        };
        assert_eq!([is_found(4, 2400), is_found(5, 2400), is_found(4, 2399)], [true, false, false]);
    }
}
