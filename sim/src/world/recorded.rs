//! The core, with the recorder that `leveret --record` would put beside it.

use std::ops::Deref;

use leveret_core::recording::{self, BlockHead, Ending, Recorder};
use leveret_core::{Action, Broker, Config, Input, Now};

/// Small, so that a run has many blocks.
const BLOCK_BYTES: usize = 4096;

pub(super) struct Core {
    broker: Broker,
    /// The recorder and its file, if the scenario asks for them.
    recorder: Option<(Recorder, Vec<u8>)>,
}

fn append_block(file: &mut Vec<u8>, payload: &[u8]) {
    file.extend(BlockHead::of(payload).0);
    file.extend(payload);
}

impl Core {
    pub fn new(config: Config, seed: [u8; 32], is_recorded: bool) -> Self {
        let recorder = is_recorded.then(|| {
            let ((recorder, header), mut file) =
                (Recorder::new(&config, seed), recording::preamble());
            append_block(&mut file, &header);
            (recorder, file)
        });
        Self { broker: Broker::traced(config, seed), recorder }
    }

    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        if let Some((recorder, file)) = &mut self.recorder {
            if recorder.pending_bytes() >= BLOCK_BYTES {
                append_block(file, &recorder.take(Vec::new()));
            }
            recorder.note_input(&self.broker, now, &input);
        }
        self.broker.handle(now, input);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.broker.poll_action()?;
        self.recorder.iter_mut().for_each(|(recorder, _)| recorder.note_action(&action));
        Some(action)
    }

    /// Ends the recording, and gives its file.
    pub fn take_file(&mut self) -> Option<Vec<u8>> {
        let (mut recorder, mut file) = self.recorder.take()?;
        append_block(&mut file, &recorder.take(Vec::new()));
        append_block(&mut file, &Ending::Stopped.payload());
        Some(file)
    }
}

impl Deref for Core {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}
