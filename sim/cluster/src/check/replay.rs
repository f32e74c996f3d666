//! A node's recording replays. A second node is fed the recording as it grows.

use leveret_cluster::Config;
use leveret_cluster::recording::{Recorder, Replay};
use leveret_sim_kit::{Verdict, require};

const CHECKER: &str = "replay";

pub(crate) struct Shadow {
    pub recorder: Recorder,
    replay: Replay,
}

impl Shadow {
    pub fn new(config: &Config, seed: [u8; 32]) -> Self {
        let (recorder, first_block) = Recorder::new(config, seed);
        Self { recorder, replay: Replay::new(&first_block).expect("a new recording opens") }
    }

    pub fn catch_up(&mut self) -> Verdict {
        let outcome = self.recorder.take().map_or(Ok(()), |it| self.replay.run(&it, |_, _| {}));
        require!(outcome.is_ok(), "A node's recording replays", "it ends with {outcome:?}");
        Ok(())
    }
}
