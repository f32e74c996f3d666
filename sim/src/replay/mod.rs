//! Drives a new core with the inputs that a real broker recorded, and compares what comes out.

mod blocks;
mod observer;
#[cfg(test)]
mod tests;

use std::io::Read;

use leveret_core::recording::{Digest, Ending, Entry, Header};
use leveret_core::{Broker, Input, Now};

pub use self::blocks::ReplayError;
pub(crate) use self::blocks::{Blocks, Entries};
use self::observer::Observer;
use crate::Outcome;
use crate::panics::catch_panic;
use crate::recording::Recording;
use crate::violation::{Verdict, broken};

/// What came of a replay.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replay {
    /// The build that made the recording.
    pub build: String,
    /// Its violation is a panic, or a difference from what the recorded broker put out.
    pub outcome: Outcome,
    /// As the broker computed it, which is not [`Outcome::digest`].
    pub digest: u64,
    /// Whether the output was compared with the recorded broker's. A flight recording cannot be.
    pub is_compared: bool,
    /// The recorded broker's time at the last input.
    pub duration_ms: u64,
    /// `None` if the file just stops, as it does after `kill -9`, or if a violation came first.
    pub ending: Option<Ending>,
}

/// Replays a file of `leveret --record`. Only with `keep_trace` can the outcome show its trace and
/// page, and then all traffic is held in memory.
pub fn replay(file: impl Read, keep_trace: bool) -> Result<Replay, ReplayError> {
    let (Header { build, seed, config }, mut blocks) = Entries::open(file)?;
    let mut player = Player {
        broker: if keep_trace { Broker::traced } else { Broker::new }(config.clone(), seed),
        digest: Digest::default(),
        observer: keep_trace.then(|| Observer::new(config)),
        inputs: 0,
        agreed_inputs: 0,
        now: Now::default(),
        ending: None,
    };
    let mut verdict = catch_panic(|| {
        player.drain();
        Ok(())
    });
    while verdict.is_ok()
        && let Some(entries) = blocks.next_block()?
    {
        if entries.iter().any(|it| matches!(it, Entry::Checkpoint(_))) {
            return Err(ReplayError::StartsAtCheckpoint);
        }
        verdict = catch_panic(|| entries.into_iter().try_for_each(|entry| player.play(entry)));
    }

    let recording = player.observer.map_or_else(Recording::default, Observer::into_recording);
    let violation = verdict.err().map(|mut violation| {
        violation.event = recording.events.len();
        *violation
    });
    Ok(Replay {
        build,
        outcome: Outcome::new(Recording { inputs: player.inputs, ..recording }, violation),
        digest: player.digest.value(),
        is_compared: player.agreed_inputs > 0,
        duration_ms: player.now.monotonic_ms,
        ending: player.ending,
    })
}

struct Player {
    broker: Broker,
    digest: Digest,
    observer: Option<Observer>,
    inputs: u64,
    /// How many inputs there had been when the digests last agreed.
    agreed_inputs: u64,
    now: Now,
    ending: Option<Ending>,
}

impl Player {
    fn play(&mut self, entry: Entry) -> Verdict {
        match entry {
            Entry::Input { now, input } => return self.handle(now, input),
            Entry::Digest(it) if it == self.digest.value() => self.agreed_inputs = self.inputs,
            Entry::Digest(_) => return self.diverge(),
            Entry::End(ending) => self.ending = Some(ending),
            Entry::Checkpoint(_) => unreachable!("a file with one is refused"),
        }
        Ok(())
    }

    fn handle(&mut self, now: Now, input: Input) -> Verdict {
        (self.now, self.inputs) = (now, self.inputs + 1);
        if !self.digest.note_input(&self.broker, &input) {
            return self.diverge();
        }
        if let Some(observer) = &mut self.observer {
            observer.note_input(now, &input);
        }
        self.broker.handle(now, input);
        self.drain();
        Ok(())
    }

    fn drain(&mut self) {
        while let Some(action) = self.broker.poll_action() {
            self.digest.note_action(&action);
            if let Some(observer) = &mut self.observer {
                observer.note_action(action);
            }
        }
        if let Some(observer) = &mut self.observer {
            observer.note_output(&self.broker);
        }
    }

    fn diverge(&self) -> Verdict {
        broken!(
            "replay",
            "The core puts out what the recorded one did",
            "it differed between inputs {} and {}",
            self.agreed_inputs,
            self.inputs
        );
    }
}
