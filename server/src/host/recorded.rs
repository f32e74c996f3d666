//! The core, with all that goes in and comes out passing the recorders that are on.

use std::{io, thread};

use leveret_core::recording::{Ending, Recorder};
use leveret_core::{Action, Broker, Config, ConnectionId, Input, Now};
use tracing::info;

use super::flight::Flight;
use super::recording_file::{RecordingFile, RecordingOptions};

/// A turn that brings more than this is written in several blocks.
const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct RecordedBroker {
    broker: Broker,
    /// Gone once the recording has ended.
    recorder: Option<Recorder>,
    /// Kept even then, since dropping it waits for the disk.
    recording: Option<RecordingFile>,
    flight: Option<Flight>,
    has_failed: bool,
}

impl RecordedBroker {
    pub fn new(
        config: Config,
        seed: [u8; 32],
        recording: Option<&RecordingOptions>,
        flight: Option<Flight>,
    ) -> io::Result<Self> {
        let mut recording = recording.map(RecordingFile::create).transpose()?;
        let recorder = recording.as_mut().map(|recording| {
            let (recorder, header) = Recorder::new(&config, seed);
            recording.append(header);
            recorder
        });
        let broker = Broker::new(config, seed);
        Ok(Self { broker, recorder, recording, flight, has_failed: false })
    }

    pub fn flight(&self) -> Option<&Flight> {
        self.flight.as_ref()
    }

    /// The actions of the last input must have been drained.
    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        self.write_beyond(BLOCK_BYTES);
        if let Some(recorder) = &mut self.recorder {
            recorder.note_input(&self.broker, now, &input);
        }
        if let Some(flight) = &mut self.flight {
            flight.recorder.note_input(&self.broker, now, &input);
        }
        self.broker.handle(now, input);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.broker.poll_action()?;
        if let Some(recorder) = &mut self.recorder {
            recorder.note_action(&action);
            self.has_failed |= matches!(action, Action::Failed(_));
        }
        if let Some(flight) = &mut self.flight {
            flight.recorder.note_action(&action);
        }
        Some(action)
    }

    pub fn output(&self, connection: ConnectionId) -> impl Iterator<Item = &[u8]> {
        self.broker.output(connection)
    }

    pub fn deadline(&self) -> Option<u64> {
        self.broker.deadline()
    }

    /// Hands the turn's inputs to the writer, and gives the flight recorder its share of the turn.
    pub fn end_turn(&mut self) {
        self.write_beyond(0);
        if let Some(flight) = &mut self.flight {
            flight.end_turn(&self.broker);
        }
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
        if let Some(flight) = self.flight.take().filter(|_| thread::panicking()) {
            flight.write_after_panic();
        }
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::panic::catch_unwind;
    use std::path::Path;

    use leveret_core::StorageConfig;

    use super::super::flight::FlightOptions;
    use super::*;

    /// Makes a core panic by a host's mistake, at an input that holds `port`.
    fn panic_in(directory: &Path, config: Config, port: u16) {
        let poll = mio::Poll::new().unwrap();
        let waker = mio::Waker::new(poll.registry(), mio::Token(0)).unwrap().into();
        let options = FlightOptions { size_bytes: 1 << 20, directory: directory.into() };
        let flight = Flight::new(&options, &config, [0; 32], waker).unwrap();
        let outcome = catch_unwind(std::panic::AssertUnwindSafe(|| {
            let mut broker = RecordedBroker::new(config, [0; 32], None, Some(flight)).unwrap();
            for port in [1, port] {
                let (connection, peer) = (ConnectionId(1), ([127, 0, 0, 1], port).into());
                broker.handle(Now::default(), Input::Opened { connection, peer });
            }
        }));
        assert!(outcome.is_err());
    }

    #[test]
    fn series_of_panics_keeps_the_first_three_and_the_last() {
        let directory = tempfile::tempdir().unwrap();
        (7001..=7006).for_each(|port| panic_in(directory.path(), Config::default(), port));
        for (number, port) in [(1, 7001), (2, 7002), (3, 7003), (4, 7006)] {
            let path = directory.path().join(format!("leveret-panic-{number}.rec"));
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
            let file = fs::read(path).unwrap();
            assert!(file.ends_with(&Ending::Panic.payload()));
            assert!(String::from_utf8_lossy(&file).contains(&format!("127.0.0.1:{port}")));
            let replay = leveret_sim::replay(&file[..], false).unwrap();
            assert!(replay.outcome.violation.unwrap().to_string().contains("twice"));
        }
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 4);
    }

    #[test]
    fn panic_leaves_the_free_space_that_the_broker_needs() {
        let (directory, mut config) = (tempfile::tempdir().unwrap(), Config::default());
        config.storage.insert(StorageConfig::default()).free_limit_bytes = u64::MAX / 2;
        panic_in(directory.path(), config, 7001);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    }
}
