//! Bodies that follow from a message's number, so that none has to be kept for comparison.

use std::sync::LazyLock;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A prime, so that pages or frames that change places change the body.
const NOISE_BYTES: usize = 65_521;
const NUMBER_BYTES: usize = size_of::<u32>();

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; NOISE_BYTES];
    ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut noise);
    noise
});

/// Replaces `body` with that of this message: its number, and then noise.
pub(super) fn write(number: u32, size_bytes: usize, body: &mut Vec<u8>) {
    assert!(size_bytes >= NUMBER_BYTES, "a body has room for its number");
    body.clear();
    body.extend(number.to_be_bytes());
    let mut noise = &NOISE[number as usize * 251 % NOISE_BYTES..];
    while body.len() < size_bytes {
        body.extend_from_slice(&noise[..noise.len().min(size_bytes - body.len())]);
        noise = &NOISE;
    }
}

pub(super) fn number(body: &[u8]) -> Option<u32> {
    body.first_chunk().copied().map(u32::from_be_bytes)
}
