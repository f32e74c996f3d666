//! A broker's recording replays, and holds no password. A second broker is fed the recording as it grows, and a
//! flight recorder runs beside them.

use leveret_core::recording::flight::FlightRecorder;
use leveret_core::recording::{Digest, Entry, Header, Recorder};
use leveret_core::{Action, Broker, Config, Input, Now};
use leveret_sim_kit::{Verdict, require};

use crate::definitions::SEAL;

const CHECKER: &str = "replay";
const BLOCK_BYTES: usize = 16 << 10;
/// Small enough that a run takes several checkpoints.
const FLIGHT_BYTES: usize = 128 << 10;

pub(crate) struct Shadow {
    recorder: Recorder,
    flight: FlightRecorder,
    broker: Broker,
    digest: Digest,
    /// It has started with an empty disk. A recovery may read a deleted link, with its sealed password.
    is_first: bool,
}

impl Shadow {
    pub fn new(config: &Config, seed: [u8; 32], is_first: bool) -> Self {
        let (recorder, header) = Recorder::new(config, seed);
        let header = Header::parse(&header).expect("a new recording opens");
        let (flight, broker) = (
            FlightRecorder::new(config, seed, FLIGHT_BYTES),
            Broker::new(header.config, header.seed),
        );
        Self { recorder, flight, broker, digest: Digest::default(), is_first }
    }

    pub fn note_input(&mut self, broker: &Broker, now: Now, input: &Input) {
        self.recorder.note_input(broker, now, input);
        self.flight.note_input(broker, now, input);
    }

    pub fn note_action(&mut self, action: &Action) {
        self.recorder.note_action(action);
        self.flight.note_action(action);
    }

    /// The actions of `broker` must be drained.
    pub fn catch_up(&mut self, broker: &Broker) -> Verdict {
        self.flight.advance(broker);
        if self.recorder.pending_bytes() < BLOCK_BYTES { Ok(()) } else { self.replay() }
    }

    pub fn finish(mut self) -> Verdict {
        let file = self
            .flight
            .save()
            .map(|it| Vec::from_iter(it.into_pieces()).concat())
            .unwrap_or_default();
        require!(
            !self.is_first || !file.windows(SEAL.len()).any(|it| it == SEAL.as_bytes()),
            "A flight recording has no password, sealed or not",
            "one has"
        );
        self.replay()
    }

    fn replay(&mut self) -> Verdict {
        let payload = self.recorder.take(Vec::new());
        for entry in Entry::parse_all(&payload).expect("a new recording can be read") {
            let is_same = match entry {
                Entry::Input { now, input } => self.handle(now, input),
                Entry::Digest(digest) => digest == self.digest.value(),
                _ => true,
            };
            require!(is_same, "A broker's recording replays", "the replay puts out something else");
        }
        Ok(())
    }

    fn handle(&mut self, now: Now, input: Input) -> bool {
        let is_possible = self.digest.note_input(&self.broker, &input);
        if is_possible {
            self.broker.handle(now, input);
            std::iter::from_fn(|| self.broker.poll_action())
                .for_each(|it| self.digest.note_action(&it));
        }
        is_possible
    }
}
