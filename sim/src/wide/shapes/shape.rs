//! A kind of wide workload, and the range of plans that seeds draw for it.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::violation::Verdict;
use crate::wide::plan::{Plan, pick};
use crate::wide::world::World;

/// A workload that is large in one dimension.
#[derive(Debug)]
pub struct Shape {
    pub name: &'static str,
    /// What its size counts.
    pub unit: &'static str,
    pub(in crate::wide) play: fn(&mut World) -> Verdict,
    /// The largest size at the default configuration. Seeds draw from half of it up.
    size: u32,
    /// Whether the size is divided by the scale, as the limit is.
    is_size_scaled: bool,
    scales: &'static [u32],
    limit_mib: u64,
    adjust: fn(&mut Plan),
}

impl Shape {
    pub(super) const fn new(
        name: &'static str,
        size: u32,
        unit: &'static str,
        scales: &'static [u32],
        play: fn(&mut World) -> Verdict,
    ) -> Self {
        Self { name, unit, play, size, is_size_scaled: true, scales, limit_mib: 32, adjust: |_| () }
    }

    pub(super) const fn same_size_at_all_scales(self) -> Self {
        Self { is_size_scaled: false, ..self }
    }

    pub(super) const fn limit_mib(self, limit_mib: u64) -> Self {
        Self { limit_mib, ..self }
    }

    /// `adjust` overrides the variations that the shape cannot leave to chance.
    pub(super) const fn adjusted(self, adjust: fn(&mut Plan)) -> Self {
        Self { adjust, ..self }
    }

    /// A given `size` changes nothing else that the seed draws.
    pub(in crate::wide) fn plan(&self, seed: u64, size: Option<u32>) -> Plan {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let scale = pick(self.scales, rng);
        let largest = if self.is_size_scaled { self.size / scale } else { self.size };
        let drawn = rng.random_range(largest.div_ceil(2)..=largest);
        let limit_bytes = (self.limit_mib << 20) / u64::from(scale) * pick(&[4, 4, 5, 6], rng) / 4;
        let mut plan = Plan::draw(seed, size.unwrap_or(drawn), scale, limit_bytes, rng);
        (self.adjust)(&mut plan);
        plan
    }
}
