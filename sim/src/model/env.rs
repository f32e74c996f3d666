//! What every part of the model reads, and only the judge changes.

use leveret_core::manage::Fault;
use leveret_core::{Chooser, Config};

use super::clocks::Clocks;
use super::hazards::Hazards;
use crate::recording::{Choice, Recording};

/// A fault that the broker's log says it has injected.
#[derive(Debug, Clone)]
pub(crate) struct LoggedFault {
    pub fault: Fault,
    pub queue: String,
    /// The number of the queue's publish or ack, or 0 for a fault on request.
    pub nth: u64,
}

/// What the core is about to decide for the current event, where several outcomes are legal.
#[derive(Debug, Default)]
pub(crate) struct Hints {
    pub choices: Vec<Choice>,
    pub fault: Option<LoggedFault>,
    /// The core refuses the current frame because of the memory limit.
    pub is_at_memory_limit: bool,
    /// The current frame is a commit that goes on in slices.
    pub is_commit_sliced: bool,
}

impl Hints {
    /// The name that the core has picked for `chooser`. See [`Choice`].
    pub fn choice(&self, chooser: &Chooser) -> Option<&str> {
        self.choices.iter().find(|it| it.chooser == *chooser).map(|it| &*it.name)
    }
}

#[derive(Debug)]
pub(crate) struct Env<'a> {
    pub recording: &'a Recording,
    /// With the settings that have changed since the process started.
    pub config: &'a Config,
    pub clocks: Clocks,
    /// The index of the current event in the history.
    pub event: usize,
    pub hints: Hints,
    pub hazards: Hazards,
    pub is_shutting_down: bool,
}

impl<'a> Env<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let (clocks, hints, hazards) = Default::default();
        Self {
            recording,
            config: &recording.config,
            clocks,
            event: 0,
            hints,
            hazards,
            is_shutting_down: false,
        }
    }

    pub fn config(&self) -> &'a Config {
        self.config
    }

    pub fn has_storage(&self) -> bool {
        self.config().storage.is_some()
    }

    /// The monotonic time.
    pub fn now_ms(&self) -> u64 {
        self.clocks.now_ms
    }

    /// The time on the queues' clock, by which messages expire.
    pub fn clock_ms(&self) -> u64 {
        self.clocks.queue_ms()
    }

    /// Whether the memory limit is lower than the default, which no scenario can reach.
    pub fn has_reachable_memory_limit(&self) -> bool {
        self.config().memory_limit_bytes < Config::default().memory_limit_bytes
    }

    /// Whether publishers can run into a limit of memory or disk, and have to wait.
    pub fn may_block(&self) -> bool {
        self.has_storage() || self.has_reachable_memory_limit()
    }

    /// Whether dead letters may have to wait for memory, which happens only without a disk.
    pub fn may_hold_dead_letters(&self) -> bool {
        !self.has_storage() && self.has_reachable_memory_limit()
    }
}
