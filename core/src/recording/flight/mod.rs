//! A flight recorder: the latest inputs within a fixed size, and a checkpoint from before them.
//!
//! It takes a checkpoint as soon as the broker serves, and another whenever about a quarter of its
//! size has filled. A recording never has a hole. Where one would arise, the recorder *pauses* and
//! keeps what it has, until a new checkpoint replaces that.

mod chunks;
mod filter;
mod saved;
mod scan;
#[cfg(test)]
mod tests;
mod window;

use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use bytes::Bytes;
use serde::Serialize;

pub use self::saved::{Saved, Span};
use self::scan::Scan;
pub use self::scan::checkpoint;
use self::window::Window;
use super::encoding::{InputEntry, encode, encoded_bytes};
use super::passwords::Passwords;
use super::shortened::{self, Shortened};
use super::{Ending, Header, PREAMBLE_BYTES};
use crate::host::checkpoint::Part;
use crate::{Action, Broker, Config, ConnectionId, Input, Now, RequestId};

/// About a millisecond of work.
const SLICE_BYTES: usize = 256 * 1024;
/// After a checkpoint, the next waits a millisecond for each so many bytes of it. That keeps
/// checkpoints to a few percent of the broker's time.
const CHECKPOINT_BYTES_PER_MS: usize = 8 * 1024;
/// How long to wait after a checkpoint that did not fit, on top of that.
const RETRY_MS: u64 = 10_000;
/// A checkpoint is one block, whose length has 32 bits.
const MAX_PART_BYTES: usize = 1 << 30;

/// Why a flight recorder has paused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Pause {
    #[error("a checkpoint of the topology and the connections needs over a quarter of its size")]
    LargeCheckpoint,
    #[error("a single input needs over a quarter of its size")]
    LargeInput,
    #[error("traffic has filled it sooner than it can afford another checkpoint")]
    Full,
}

/// Why there is nothing to save.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NoRecording {
    /// [`FlightRecorder::advance`] ends this.
    #[error("it is taking a checkpoint")]
    NotYet,
    #[error("{0}")]
    Paused(Pause),
}

/// A host shows it every input and action, and calls [`advance`](Self::advance) between inputs.
#[derive(Debug)]
pub struct FlightRecorder {
    header: Bytes,
    window: Window,
    /// A quarter of the size: the most for a checkpoint or an input.
    part_bytes: usize,
    slice_bytes: usize,
    passwords: Passwords,
    /// The bodies in the latest input, and that input without them. Kept for their capacity.
    cuts: Vec<Range<usize>>,
    pieces: Vec<u8>,
    scan: Option<Scan>,
    next_checkpoint_ms: u64,
    /// A request that was left out. No checkpoint has all its effects before it is answered.
    awaited: Option<RequestId>,
    pause: Option<Pause>,
    untold_pause: Option<Pause>,
    /// The time of the latest input.
    now: Option<Now>,
    /// The latest input if it was left out, in case it causes a panic.
    skipped: Option<Input<'static>>,
}

impl FlightRecorder {
    /// Neither what it holds nor a file that it gives is ever larger than `size_bytes`, of which
    /// the configuration must be a small part.
    pub fn new(config: &Config, seed: [u8; 32], size_bytes: usize) -> Self {
        let header = Header::payload(config, seed);
        Self {
            window: Window::new(size_bytes.saturating_sub(PREAMBLE_BYTES + header.len())),
            header: header.into(),
            part_bytes: MAX_PART_BYTES.min(size_bytes / 4),
            slice_bytes: SLICE_BYTES,
            passwords: Passwords::new(config),
            cuts: Vec::new(),
            pieces: Vec::new(),
            scan: None,
            next_checkpoint_ms: 0,
            awaited: None,
            pause: None,
            untold_pause: None,
            now: None,
            skipped: None,
        }
    }

    /// Takes checkpoints in slices of this size, so that a test needs no large broker.
    pub fn with_slices_of(self, slice_bytes: usize) -> Self {
        Self { slice_bytes, ..self }
    }

    /// Call this before `broker` handles the input, which may be the one that makes it panic.
    pub fn note_input(&mut self, broker: &Broker, now: Now, input: &Input) {
        (self.now, self.skipped) = (Some(now), None);
        self.begin_checkpoint_if_due(broker, now);
        if let Some(scan) = &mut self.scan
            && let Input::Received { connection, .. }
            | Input::Written { connection, .. }
            | Input::Lost { connection } = *input
        {
            let mut out = Vec::new();
            scan.write_connection(broker, connection, &mut out);
            self.extend_checkpoint(&out, now);
        }
        self.cuts.clear();
        let blanked = self.passwords.note_input(input, |body| self.cuts.push(body));
        match *input {
            Input::Received { connection, bytes } => {
                self.record_bytes(now, connection, blanked.as_deref().unwrap_or(bytes));
            }
            _ => self.record(broker, now, input),
        }
    }

    pub fn note_action(&mut self, action: &Action) {
        self.passwords.note_action(action);
        if let Action::Answer { id, .. } = action {
            self.awaited.take_if(|awaited| awaited == id);
        }
    }

    /// Whether [`advance`](Self::advance) has more to do, so that the host should not sleep.
    pub fn is_busy(&self) -> bool {
        self.scan.is_some()
    }

    /// Takes one slice of a checkpoint, if one is due. The broker's actions must be drained.
    pub fn advance(&mut self, broker: &Broker) {
        match self.now {
            Some(now) if self.is_busy() => self.take_slice(broker, now, Vec::new()),
            Some(now) => self.begin_checkpoint_if_due(broker, now),
            None => {}
        }
    }

    /// The reason for a pause that has begun since the last call.
    pub fn poll_pause(&mut self) -> Option<Pause> {
        self.untold_pause.take()
    }

    /// The recording as it is now. That copies next to nothing.
    pub fn save(&self) -> Result<Saved, NoRecording> {
        if self.window.awaits_checkpoint() {
            return Err(NoRecording::NotYet);
        }
        self.end_with(Ending::Saved)
    }

    /// The recording of a broker that has panicked.
    pub fn into_last(mut self) -> Result<Saved, NoRecording> {
        if let (Some(now), Some(input)) = (self.now, self.skipped.take()) {
            self.add(now, &input);
        }
        self.end_with(Ending::Panic)
    }

    fn end_with(&self, ending: Ending) -> Result<Saved, NoRecording> {
        let nothing = self.pause.map_or(NoRecording::NotYet, NoRecording::Paused);
        let (blocks, mut span) = self.window.blocks().ok_or(nothing)?;
        span.is_current &= self.pause.is_none();
        if let Some(now) = self.now.filter(|_| span.is_current) {
            span.to = now;
        }
        let ending = if span.is_current { ending } else { Ending::SizeLimit };
        Ok(Saved::new(self.header.clone(), blocks, ending, span))
    }

    /// Only an exact replay has a use for whole bodies.
    fn record_bytes(&mut self, now: Now, connection: ConnectionId, bytes: &[u8]) {
        let mut pieces = mem::take(&mut self.pieces);
        let cuts = if self.window.starts_with_broker() { &[] } else { &self.cuts[..] };
        match shortened::cut(bytes, cuts, &mut pieces) {
            Some(cut_bytes) => {
                let entry = Shortened::Shortened { now, connection, pieces: &pieces };
                self.add_entry(now, &entry, cut_bytes);
            }
            None => self.add(now, &Input::Received { connection, bytes }),
        }
        self.pieces = pieces;
    }

    fn record(&mut self, broker: &Broker, now: Now, input: &Input) {
        let is_for_replay = filter::is_only_for_replay(input);
        let safe = filter::without_parameters(input);
        if self.window.starts_with_broker() {
            // Before the first checkpoint, the start is all that there is.
            let has_checkpoint = self.window.newest_bytes().is_some();
            let is_too_large =
                || encoded_bytes(&InputEntry::Input { now, input }, self.part_bytes).is_none();
            if safe.is_none() && !(has_checkpoint && is_for_replay && is_too_large()) {
                self.add(now, input);
                // A recovery that overflows it is replaced by a checkpoint, which is no loss.
                self.untold_pause.take_if(|_| !broker.engine().log().is_serving());
                return;
            }
            self.window.drop_broker_start();
        }
        match safe.or_else(|| filter::without_data(input)) {
            Some(input) if is_for_replay => self.skipped = Some(input),
            Some(input) => self.add(now, &input),
            None => self.add(now, input),
        }
    }

    fn add(&mut self, now: Now, input: &Input) {
        if !self.add_entry(now, &InputEntry::Input { now, input }, 0)
            && let Input::Manage { id, .. } = *input
        {
            self.awaited = Some(id);
        }
    }

    /// Returns `false` if no room would be enough.
    fn add_entry(&mut self, now: Now, entry: &impl Serialize, cut_bytes: usize) -> bool {
        let Some(entry_bytes) = encoded_bytes(entry, self.part_bytes) else {
            self.pause_for(Pause::LargeInput);
            return false;
        };
        if self.pause.is_none() && !self.window.add_input(now, entry, entry_bytes, cut_bytes) {
            self.pause_for(Pause::Full);
        }
        true
    }

    fn pause_for(&mut self, reason: Pause) {
        if self.pause.is_none() || reason == Pause::LargeCheckpoint {
            (self.pause, self.untold_pause) = (Some(reason), Some(reason));
        }
    }

    fn begin_checkpoint_if_due(&mut self, broker: &Broker, now: Now) {
        // A segment is a quarter of the size, and up to three eighths if its checkpoint is large.
        let is_full = |(checkpoint_bytes, input_bytes): (usize, usize)| {
            let most_bytes = self.part_bytes + self.part_bytes / 2;
            checkpoint_bytes + input_bytes
                >= (2 * checkpoint_bytes).clamp(self.part_bytes, most_bytes)
        };
        let newest = self.window.newest_bytes();
        if self.pause.is_none() && newest.is_some_and(|it| !is_full(it)) {
            return;
        } else if self.scan.is_some() || now.monotonic_ms < self.next_checkpoint_ms {
            if self.pause.is_none() {
                // Whole bodies would use up the room before a checkpoint is allowed.
                self.window.drop_broker_start();
            }
            return;
        } else if self.awaited.is_some() || !broker.engine().log().is_serving() {
            return;
        }
        let mut settings = broker.engine().settings().iter();
        if newest.is_none() && settings.any(|(_, it)| filter::may_hold_password(it)) {
            // The recovery has read that parameter from the disk.
            self.window.drop_broker_start();
        }
        self.window.begin_checkpoint(now, mem::take(&mut self.pause).is_some());
        let mut out = Vec::new();
        self.scan = Some(Scan::begin(broker, now, &mut out));
        self.take_slice(broker, now, out);
    }

    fn take_slice(&mut self, broker: &Broker, now: Now, mut out: Vec<u8>) {
        let scan = self.scan.as_mut().expect("a checkpoint is under way");
        let is_complete = scan.write_slice(broker, out.len() + self.slice_bytes, &mut out);
        if is_complete {
            encode(&Part::Complete(now.monotonic_ms), &mut out);
        }
        if self.extend_checkpoint(&out, now) && is_complete {
            self.end_scan(now.monotonic_ms);
            self.window.complete_checkpoint();
        }
    }

    /// Says whether the checkpoint still fits. If not, it is given up.
    fn extend_checkpoint(&mut self, bytes: &[u8], now: Now) -> bool {
        let is_too_large = self.checkpoint_bytes() + bytes.len() > self.part_bytes;
        if !is_too_large && self.window.extend_checkpoint(bytes) {
            return true;
        }
        self.end_scan(now.monotonic_ms + if is_too_large { RETRY_MS } else { 0 });
        self.window.abandon_checkpoint();
        self.pause_for(if is_too_large { Pause::LargeCheckpoint } else { Pause::Full });
        false
    }

    fn checkpoint_bytes(&self) -> usize {
        self.window.newest_bytes().expect("a checkpoint is under way").0
    }

    fn end_scan(&mut self, from_ms: u64) {
        self.scan = None;
        self.next_checkpoint_ms =
            from_ms + (self.checkpoint_bytes() / CHECKPOINT_BYTES_PER_MS) as u64;
    }
}
