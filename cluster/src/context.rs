//! What every part of a node needs.

use std::collections::VecDeque;

use leveret_core::DiskRequest;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::disk::{Disk, Job};
use crate::{Action, Config, Event, Run};

#[derive(Debug)]
pub(crate) struct Context {
    pub config: Config,
    pub now_ms: u64,
    pub disk: Disk,
    /// The latest measurement of this node's free space.
    pub free_bytes: Option<u64>,
    pub actions: VecDeque<Action>,
    pub random: ChaCha8Rng,
    runs: u64,
}

impl Context {
    pub fn new(config: Config, seed: [u8; 32]) -> Self {
        Self {
            config,
            now_ms: 0,
            disk: Disk::default(),
            free_bytes: None,
            actions: VecDeque::new(),
            random: ChaCha8Rng::from_seed(seed),
            runs: 0,
        }
    }

    pub fn start(&mut self, job: Job, requests: impl IntoIterator<Item = DiskRequest>) {
        self.disk.start(job, requests.into_iter().collect(), self.now_ms);
    }

    /// Whether the log should be kept as short as it can be.
    pub fn is_short_of_space(&self) -> bool {
        self.free_bytes.is_some_and(|it| it < 2 * self.config.sync_bytes)
    }

    pub fn next_run(&mut self) -> Run {
        self.runs += 1;
        Run(self.runs)
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn log(&mut self, event: Event) {
        self.act(Action::Log(event));
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.disk.poll_action().or_else(|| self.actions.pop_front())
    }
}
