//! The random choices of a seed.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.0.random_range(0..limit)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    /// From half of one of the `choices` up to it.
    pub fn about(&mut self, choices: &[u32]) -> u32 {
        let most = self.pick(choices);
        most - self.below(most / 2 + 1)
    }
}
