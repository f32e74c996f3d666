//! The parts of a machine that outlive its processes.

use leveret_core::Now;
use leveret_sim_kit::disk::Disk;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::settings::Settings;
use crate::set::name;

const WALL_CLOCK_START_MS: u64 = 1_700_000_000_000;

pub(super) struct Hardware {
    pub index: usize,
    pub name: String,
    pub disk: Disk,
    /// What the two clocks read at the true time 0.
    pub clocks: Now,
    /// The feature level of the release that is installed.
    pub level: u32,
    /// Since the disk was new, something on it has been damaged or a request has failed.
    pub was_damaged: bool,
    /// Its node has begun to copy files, for which it deletes its own, and has not caught up since.
    pub is_copying: bool,
    pub rng: ChaCha8Rng,
}

impl Hardware {
    pub fn new(index: usize, level: u32, settings: &Settings) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(u64::from(settings.luck) << 8 | index as u64);
        let monotonic_ms = rng.random_range(0..1 << 33);
        Self {
            index,
            name: name(index),
            disk: Disk::new(settings.disk_ms, rng.random()),
            clocks: Now { monotonic_ms, wall_ms: WALL_CLOCK_START_MS },
            level,
            was_damaged: false,
            is_copying: false,
            rng,
        }
    }

    pub fn now(&self, true_ms: u64) -> Now {
        let Now { monotonic_ms, wall_ms } = self.clocks;
        Now { monotonic_ms: monotonic_ms + true_ms, wall_ms: wall_ms + true_ms }
    }

    pub fn true_ms(&self, monotonic_ms: u64) -> u64 {
        monotonic_ms.saturating_sub(self.clocks.monotonic_ms)
    }
}
