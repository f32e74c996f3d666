//! What a wide seed has drawn: its size, its limits and its variations.

use std::fmt;

use leveret_core::{Config, StorageConfig};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

/// The vhost of the shape. The light client has `/` to itself.
pub(super) const VHOST: &str = "wide";
/// The most that the real host reads from a socket at once.
const READ_BYTES: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Clean,
    Kill,
    PowerCut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Filling,
    Full,
    Draining,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Restart {
    pub stop: Stop,
    pub stage: Stage,
    /// How far into the stage.
    pub percent: u64,
}

/// How the queues are emptied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Drain,
    Purge,
    Delete,
}

#[derive(Debug, Clone)]
pub(super) struct Plan {
    pub seed: u64,
    /// How many there are of what the shape is wide in.
    pub size: u32,
    /// The default sizes of pages, slices, reads, buffers and files are divided by this.
    pub scale: u32,
    pub limit_bytes: u64,
    pub slice_messages: u64,
    pub max_bindings: Option<usize>,
    pub is_persistent: bool,
    pub is_quorum: bool,
    pub restart: Option<Restart>,
    pub ending: Ending,
    pub prefetch: u16,
    pub start_ms: u64,
    pub disk_latency_ms: u64,
    /// Without this, only the ledger and liveness are judged.
    pub judges_bounds: bool,
}

pub(super) fn pick<T: Copy>(choices: &[T], rng: &mut ChaCha8Rng) -> T {
    *choices.choose(rng).expect("there is a choice")
}

impl Plan {
    /// Draws the variations.
    pub fn draw(seed: u64, size: u32, scale: u32, limit_bytes: u64, rng: &mut ChaCha8Rng) -> Self {
        let restart = Restart {
            stop: pick(&[Stop::Clean, Stop::Kill, Stop::PowerCut], rng),
            stage: pick(&[Stage::Filling, Stage::Full, Stage::Draining], rng),
            percent: rng.random_range(10..100),
        };
        let is_persistent = rng.random_ratio(3, 4);
        Self {
            seed,
            size,
            scale,
            limit_bytes,
            slice_messages: Config::default().slice_messages as u64 / u64::from(scale),
            max_bindings: None,
            is_persistent,
            // A quorum queue stores transient messages too, which the ledger does not expect.
            is_quorum: rng.random_ratio(1, 3) && is_persistent,
            restart: rng.random_ratio(3, 5).then_some(restart),
            ending: pick(
                &[Ending::Drain, Ending::Drain, Ending::Drain, Ending::Purge, Ending::Delete],
                rng,
            ),
            prefetch: pick(&[0, 500], rng),
            start_ms: pick(&[0, 0, (1 << 32) - 500, 5 << 32], rng),
            disk_latency_ms: pick(&[0, 1, 4], rng),
            judges_bounds: true,
        }
    }

    /// Makes sure of a restart, for a shape that is about one.
    pub fn require_restart(&mut self) {
        self.restart.get_or_insert(Restart { stop: Stop::Kill, stage: Stage::Full, percent: 50 });
    }

    fn scaled(&self, default: usize) -> usize {
        default / self.scale as usize
    }

    pub fn read_bytes(&self) -> usize {
        self.scaled(READ_BYTES)
    }

    pub fn config(&self) -> Config {
        let mut storage = StorageConfig::default();
        storage.journal_bytes /= u64::from(self.scale);
        storage.page_file_bytes /= u64::from(self.scale);
        storage.page_out_bytes = self.scaled(storage.page_out_bytes);
        let mut config = Config::default();
        config.storage = Some(storage);
        config.vhosts.push(VHOST.into());
        config.channel_max = u16::MAX;
        if let Some(max_bindings) = self.max_bindings.filter(|_| self.judges_bounds) {
            config.max_bindings = max_bindings;
        }
        config.memory_limit_bytes = self.limit_bytes as usize;
        config.page_bytes = self.scaled(config.page_bytes);
        config.slice_messages = self.slice_messages as usize;
        config.output_high_water_bytes = self.scaled(config.output_high_water_bytes);
        config.unread_replies_bytes = self.scaled(config.unread_replies_bytes);
        config
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scale, ending, prefetch, start_ms, disk_latency_ms, .. } = self;
        write!(
            f,
            "limit {} KiB, scale 1/{scale}, {}, {}, prefetch {prefetch}, ending {ending:?}, \
             disk latency {disk_latency_ms} ms, start at {start_ms} ms, ",
            self.limit_bytes >> 10,
            if self.is_persistent { "persistent" } else { "transient" },
            if self.is_quorum { "quorum" } else { "classic" },
        )?;
        match self.restart {
            Some(Restart { stop, stage, percent }) => {
                write!(f, "restart {stop:?} at {percent}% of {stage:?}")
            }
            None => f.write_str("no restart"),
        }
    }
}
