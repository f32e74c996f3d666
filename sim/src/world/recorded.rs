//! The core, with the recorders that `--record` and `--flight-recorder` would put beside it, and
//! its own monotonic clock.

use std::ops::Deref;

use leveret_core::recording::flight::{self, FlightRecorder};
use leveret_core::recording::{self, BlockHead, Checkpoint, Ending, Recorder};
use leveret_core::{Action, Broker, Config, Input, Now};

use super::heap::Heap;
use crate::scenario::Settings;

/// Small, so that a run has many blocks.
const BLOCK_BYTES: usize = 4096;

pub(super) struct Core {
    broker: Broker,
    /// The recorder and its file, if the scenario asks for them.
    recorder: Option<(Recorder, Vec<u8>)>,
    heap: Heap,
    /// What its monotonic clock shows at its first input, and the world's time then.
    start_ms: u64,
    started_at_ms: Option<u64>,
    flight: Option<Box<Flight>>,
}

/// Small enough to roll within a run, with slices that leave inputs inside a checkpoint.
struct Flight {
    recorder: FlightRecorder,
    size_bytes: usize,
    slice_bytes: usize,
}

fn append_block(file: &mut Vec<u8>, payload: &[u8]) {
    file.extend(BlockHead::of(payload).0);
    file.extend(payload);
}

impl Core {
    pub fn new(config: Config, seed: [u8; 32], settings: &Settings) -> Self {
        let recorder = settings.record.then(|| {
            let ((recorder, header), mut file) =
                (Recorder::new(&config, seed), recording::preamble());
            append_block(&mut file, &header);
            (recorder, file)
        });
        let counts_heap = settings.count_heap || settings.repeat;
        // A checkpoint shares the core's settings, and may free them where that is not counted.
        let flight = (settings.record && !counts_heap).then(|| {
            let (size_bytes, slice_bytes) = (16_384 << (seed[0] % 5), 1 << (seed[1] % 14));
            let recorder =
                FlightRecorder::new(&config, seed, size_bytes).with_slices_of(slice_bytes);
            Box::new(Flight { recorder, size_bytes, slice_bytes })
        });
        let mut heap = Heap::new(counts_heap);
        let broker = heap.count(|| Broker::traced(config.clone(), seed));
        // Unless a start is set, its clock is the world's.
        let (start_ms, started_at_ms) =
            (settings.start_clock_ms, (settings.start_clock_ms == 0).then_some(0));
        Self { broker, recorder, flight, heap, start_ms, started_at_ms }
    }

    pub fn heap_bytes(&self) -> Option<u64> {
        self.heap.bytes()
    }

    /// In the world's time.
    pub fn deadline(&self) -> Option<u64> {
        let since_start_ms = self.broker.deadline()?.saturating_sub(self.start_ms);
        Some(since_start_ms.saturating_add(self.started_at_ms.unwrap_or(0)))
    }

    pub fn handle(&mut self, now: Now, input: Input<'_>) {
        let since_start_ms = now.monotonic_ms - *self.started_at_ms.get_or_insert(now.monotonic_ms);
        let now = Now { monotonic_ms: self.start_ms + since_start_ms, ..now };
        if let Some((recorder, file)) = &mut self.recorder {
            if recorder.pending_bytes() >= BLOCK_BYTES {
                append_block(file, &recorder.take(Vec::new()));
            }
            recorder.note_input(&self.broker, now, &input);
        }
        if let Some(flight) = &mut self.flight {
            flight.recorder.advance(&self.broker);
            flight.recorder.note_input(&self.broker, now, &input);
        }
        self.heap.hand_in(input, |input| self.broker.handle(now, input));
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        let action = self.heap.take_out(|| self.broker.poll_action())?;
        self.recorder.iter_mut().for_each(|(recorder, _)| recorder.note_action(&action));
        self.flight.iter_mut().for_each(|flight| flight.recorder.note_action(&action));
        Some(action)
    }

    /// A checkpoint of this moment, if the broker is recorded.
    pub fn checkpoint(&self, now: Now) -> Option<Box<Checkpoint>> {
        Some(flight::checkpoint(&self.broker, now, self.flight.as_ref()?.slice_bytes))
    }

    /// Ends the flight recorder, and gives its file, if it holds one, and its size.
    pub fn take_flight_file(&mut self) -> Option<(Vec<u8>, usize)> {
        let Flight { mut recorder, size_bytes, .. } = *self.flight.take()?;
        while recorder.is_busy() {
            recorder.advance(&self.broker);
        }
        Some((recorder.save().ok()?.into_pieces().collect::<Vec<_>>().concat(), size_bytes))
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
