//! Everything that the broker draws from its seed.

use alloc::string::String;

use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha12Rng;

#[derive(Debug)]
pub(crate) struct Random(ChaCha12Rng);

impl Random {
    pub fn new(seed: [u8; 32]) -> Self {
        Self(ChaCha12Rng::from_seed(seed))
    }

    pub fn number(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn bytes(&mut self) -> [u8; 16] {
        self.0.random()
    }

    /// `prefix` and 22 random letters and digits.
    pub fn unique_name(&mut self, prefix: &str) -> String {
        let letters = (&mut self.0).sample_iter(rand::distr::Alphanumeric).map(char::from);
        prefix.chars().chain(letters.take(22)).collect()
    }
}
