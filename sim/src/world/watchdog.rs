//! Ends a run in which the broker would go on for ever.

use leveret_core::{DiskRequest, FileKind, FileName};

use crate::recording::Recording;
use crate::violation::{NEVER_IDLE, Verdict, broken};

/// How long ticks in a row may find work left over and yet make no progress: for this many ticks,
/// and beyond that until their slices add up to this many messages.
const MAX_IDLE_TICKS: usize = 20;
const MAX_IDLE_MESSAGES: usize = 200_000;
/// The most disk requests without any request or output.
const MAX_REQUESTS_WITHOUT_OUTPUT: usize = 20_000;
const MAX_EVENTS: usize = 4_000_000;
/// A long scenario may take this many more for each step.
const EVENTS_PER_STEP: usize = 30;
const MAX_OUTPUT_BYTES: usize = 1 << 30;

#[derive(Debug, Default)]
pub(super) struct Watchdog {
    idle_ticks: usize,
    requests_without_output: usize,
    output_bytes: usize,
    /// The newest file of pages, now and at the last request or output.
    newest_file: Option<FileName>,
    newest_used_file: Option<FileName>,
}

impl Watchdog {
    pub fn note_tick(&mut self) {
        self.idle_ticks += 1;
    }

    /// A queue has done something, or the core has no work left over.
    pub fn note_progress(&mut self) {
        self.idle_ticks = 0;
    }

    /// A client or an operator has asked for something, which may need the disk.
    pub fn note_request(&mut self) {
        (self.idle_ticks, self.requests_without_output) = (0, 0);
        self.newest_used_file = self.newest_file;
    }

    pub fn note_output(&mut self, bytes: usize) {
        self.note_request();
        self.output_bytes += bytes;
    }

    /// Compaction makes progress for as long as it deletes files that clients have left behind.
    pub fn note_asked(&mut self, request: &DiskRequest) {
        match *request {
            DiskRequest::Create(file) if file.kind() == FileKind::Pages => {
                self.newest_file = Some(file);
            }
            DiskRequest::Delete(file)
                if file.kind() == FileKind::Pages && Some(file) <= self.newest_used_file =>
            {
                self.requests_without_output = 0;
            }
            _ => {}
        }
    }

    pub fn note_disk_request(&mut self) -> Verdict {
        self.requests_without_output += 1;
        if self.requests_without_output > MAX_REQUESTS_WITHOUT_OUTPUT {
            broken!("liveness", "An idle broker leaves the disk alone", "it goes on and on");
        }
        Ok(())
    }

    pub fn check(&self, recording: &Recording) -> Verdict {
        let idle_messages = self.idle_ticks * recording.config.slice_messages;
        if self.idle_ticks > MAX_IDLE_TICKS && idle_messages > MAX_IDLE_MESSAGES {
            broken!(
                "liveness",
                "The broker does not spin",
                "it asks for tick after tick to no effect"
            );
        }
        let max_events = MAX_EVENTS + EVENTS_PER_STEP * recording.steps.len();
        if recording.events.len() > max_events || self.output_bytes > MAX_OUTPUT_BYTES {
            broken!(
                "liveness",
                NEVER_IDLE,
                "the run went past {max_events} events or {MAX_OUTPUT_BYTES} bytes of output"
            );
        }
        Ok(())
    }
}
