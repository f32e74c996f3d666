//! The flight recorder on the event loop: its log, and the threads that ask it for a recording.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use leveret_core::recording::flight::{FlightRecorder, NoRecording, Saved};
use leveret_core::{Broker, Config};
use mio::Waker;
use tracing::{error, info, warn};

use super::panic_files::PanicFiles;

/// An overloaded recorder pauses again and again.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub(crate) struct FlightOptions {
    pub size_bytes: usize,
    /// Where a panic leaves the recording.
    pub directory: PathBuf,
}

type Reply = Box<dyn FnOnce(Result<Saved, NoRecording>) + Send>;

/// Asks for the recording, from any thread.
#[derive(Clone)]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only the API asks"))]
pub(crate) struct FlightControl {
    requests: mpsc::Sender<Reply>,
    waker: Arc<Waker>,
}

#[cfg(feature = "http")]
impl FlightControl {
    /// Returns at once. `then` is called on the loop's thread, or dropped if the broker stops.
    pub fn save(&self, then: impl FnOnce(Result<Saved, NoRecording>) + Send + 'static) {
        if self.requests.send(Box::new(then)).is_ok() {
            self.waker.wake().expect("the loop's waker is open for as long as a control is");
        }
    }
}

pub(super) struct Flight {
    pub recorder: FlightRecorder,
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only the API asks"))]
    pub control: FlightControl,
    requests: mpsc::Receiver<Reply>,
    /// A request that waits for the end of a checkpoint.
    waiting: Option<Reply>,
    panic_files: PanicFiles,
    warned_at: Option<Instant>,
}

impl Flight {
    pub fn new(
        FlightOptions { size_bytes, directory }: &FlightOptions,
        config: &Config,
        seed: [u8; 32],
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let reserve_bytes = config.storage.as_ref().map_or(0, |it| it.free_limit_bytes);
        let panic_files = PanicFiles::new(directory, reserve_bytes)?;
        info!(
            "the flight recorder keeps up to {size_bytes} bytes of the latest input, message \
             bodies included; a panic leaves them in {:?}",
            panic_files.directory()
        );
        let (sender, requests) = mpsc::channel();
        Ok(Self {
            recorder: FlightRecorder::new(config, seed, *size_bytes),
            control: FlightControl { requests: sender, waker },
            requests,
            waiting: None,
            panic_files,
            warned_at: None,
        })
    }

    /// Takes a slice of any checkpoint, and answers those who ask for the recording.
    pub fn end_turn(&mut self, broker: &Broker) {
        self.recorder.advance(broker);
        if let Some(reason) = self.recorder.poll_pause()
            && self.warned_at.is_none_or(|it| it.elapsed() >= WARNING_INTERVAL)
        {
            self.warned_at = Some(Instant::now());
            warn!(
                "the flight recorder pauses until its next checkpoint, because {reason}; \
                 raise --flight-recorder"
            );
        }
        while let Some(reply) = self.waiting.take().or_else(|| self.requests.try_recv().ok()) {
            match self.recorder.save() {
                Err(NoRecording::NotYet) => return self.waiting = Some(reply),
                outcome => reply(outcome),
            }
        }
    }

    pub fn write_after_panic(self) {
        let saved = match self.recorder.into_last() {
            Ok(saved) => saved,
            Err(reason) => return error!("the flight recorder holds nothing, because {reason}"),
        };
        let span = saved.span;
        let lack = if span.is_current { "" } else { ", and had paused before the panic" };
        match self.panic_files.write(saved) {
            Ok(path) => error!(
                "the flight recording of this panic is in {path:?}; it covers {} ms{lack}",
                span.duration_ms()
            ),
            Err(error) => error!(
                "cannot leave the flight recording of this panic in {:?}: {error}",
                self.panic_files.directory()
            ),
        }
    }
}
