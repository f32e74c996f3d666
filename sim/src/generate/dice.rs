//! The generator's only source of choices.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Turns bytes into choices. Once the bytes run out, every choice is the first or plainest.
pub(super) struct Dice<'a> {
    bytes: &'a [u8],
}

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    pub fn is_spent(&self) -> bool {
        self.bytes.is_empty()
    }

    /// A number under `bound`, which is at most 65,536. A small choice takes one byte, so that
    /// a fuzzer changes one choice by changing one byte.
    pub fn below(&mut self, bound: usize) -> usize {
        let mut byte = || self.bytes.split_off_first().copied().map_or(0, usize::from);
        if bound <= 128 { (byte() * bound) >> 8 } else { ((byte() << 8 | byte()) * bound) >> 16 }
    }

    /// Turns a few bytes into many.
    pub fn stretch(&mut self, length: usize) -> Vec<u8> {
        let (seed, mut bytes) = (self.below(1 << 16) << 16 | self.below(1 << 16), vec![0; length]);
        ChaCha8Rng::seed_from_u64(seed as u64).fill_bytes(&mut bytes);
        bytes
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.below(n) == n - 1
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// One of `items`, one time in `n`.
    pub fn maybe<T: Clone>(&mut self, n: usize, items: &[T]) -> Option<T> {
        self.one_in(n).then(|| self.pick(items))
    }

    /// An index into `weights`, which are not all zero.
    pub fn weighted(&mut self, weights: &[usize]) -> usize {
        let mut left = self.below(weights.iter().sum());
        let chosen = weights
            .iter()
            .position(|&weight| left.checked_sub(weight).inspect(|&rest| left = rest).is_none());
        chosen.expect("a draw is under the sum of the weights")
    }

    /// How often something optional happens in one scenario: never, seldom or often.
    pub fn rate(&mut self) -> Rate {
        Rate(self.pick(&[None, None, Some(12), Some(4), Some(2)]))
    }

    /// Like `rate`, for what keeps a scenario from going deep if it is frequent.
    pub fn low_rate(&mut self) -> Rate {
        Rate(self.pick(&[None, None, Some(40), Some(12)]))
    }

    /// Like `rate`, for what needs to be frequent to meet others of its kind.
    pub fn high_rate(&mut self) -> Rate {
        Rate(self.pick(&[None, None, Some(3), Some(2), Some(1)]))
    }

    /// Like `high_rate`, for what changes a scenario so much that most should do without.
    pub fn rare_but_high_rate(&mut self) -> Rate {
        Rate(self.maybe(3, &[2, 2, 1]))
    }

    pub fn at(&mut self, rate: Rate) -> bool {
        rate.0.is_some_and(|n| self.one_in(n))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rate(Option<usize>);

impl Rate {
    pub const ALWAYS: Self = Self(Some(1));
    pub const OFTEN: Self = Self(Some(3));
    pub const SELDOM: Self = Self(Some(8));

    pub fn is_ever(self) -> bool {
        self.0.is_some()
    }
}
