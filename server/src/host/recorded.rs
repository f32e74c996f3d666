//! The core, with all that goes in and comes out passing a recorder if there is one.

use std::{io, thread};

use leveret_core::recording::{Ending, Recorder};
use leveret_core::{Action, Broker, Config, ConnectionId, Input, Now};
use tracing::info;

use super::recording_file::{RecordingFile, RecordingOptions};

/// A turn that brings more than this is written in several blocks.
const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct RecordedBroker {
    broker: Broker,
    /// Gone once the recording has ended.
    recorder: Option<Recorder>,
    /// Kept even then, since dropping it waits for the disk.
    recording: Option<RecordingFile>,
    has_failed: bool,
}

impl RecordedBroker {
    pub fn new(
        config: Config,
        seed: [u8; 32],
        recording: Option<&RecordingOptions>,
    ) -> io::Result<Self> {
        let mut recording = recording.map(RecordingFile::create).transpose()?;
        let recorder = recording.as_mut().map(|recording| {
            let (recorder, header) = Recorder::new(&config, seed);
            recording.append(header);
            recorder
        });
        Ok(Self { broker: Broker::new(config, seed), recorder, recording, has_failed: false })
    }

    /// The actions of the last input must have been drained.
    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.write_beyond(BLOCK_BYTES);
        if let Some(recorder) = &mut self.recorder {
            recorder.note_input(&self.broker, now, &input);
        }
        self.broker.handle(now, input);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.broker.poll_action()?;
        if let Some(recorder) = &mut self.recorder {
            recorder.note_action(&action);
            self.has_failed |= matches!(action, Action::Failed(_));
        }
        Some(action)
    }

    pub fn output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.broker.output(connection)
    }

    pub fn deadline(&self) -> Option<u64> {
        self.broker.deadline()
    }

    /// Hands the turn's inputs to the writer.
    pub fn end_turn(&mut self) {
        self.write_beyond(0);
    }

    fn write_beyond(&mut self, bytes: usize) {
        if let (Some(recorder), Some(recording)) = (&mut self.recorder, &mut self.recording)
            && recorder.pending_bytes() > bytes
        {
            recording.append(recorder.take(recording.spare()));
            self.recorder.take_if(|_| recording.has_ended());
        }
    }
}

impl Drop for RecordedBroker {
    fn drop(&mut self) {
        let (Some(mut recorder), Some(recording)) = (self.recorder.take(), &mut self.recording)
        else {
            return;
        };
        if thread::panicking() {
            recording.append(recorder.into_rest());
            return recording.end(Ending::Panic);
        }
        recording.append(recorder.take(Vec::new()));
        if !recording.has_ended() {
            info!("the recording is complete, with digest {:016x}", recorder.digest());
        }
        // Without an ending it is kept as the recording of a crash.
        if !self.has_failed {
            recording.end(Ending::Stopped);
        }
    }
}
