//! No message is let in while the broker has reason to know that the disk is at its limit, or
//! while checkpoints are so far behind that a restart would be slow.

use leveret_core::{DiskRequest, FileKind, FileName};

use super::{Checker, Seen};
use crate::model::Model;
use crate::recording::What;
use crate::violation::{Verdict, broken};

/// A journal may grow to this many times the last checkpoint before another is due.
const JOURNAL_PER_CHECKPOINT: u64 = 4;

#[derive(Default)]
pub(super) struct Headroom {
    /// The last measurement, less what has gone to the journal since the next rest.
    free_bytes: u64,
    /// Nothing that the broker asked for before that measurement is still to be written.
    has_rested: bool,
    has_failed_write: bool,
    /// The journal that the running broker has made last, and how much is written to it.
    journal: Option<(FileName, u64)>,
    largest_checkpoint_bytes: u64,
}

impl Checker<'_> for Headroom {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let Some(storage) = &model.recording.config.storage else { return Ok(()) };
        match *seen {
            Seen::Event(&What::Measured(bytes)) => {
                (self.free_bytes, self.has_rested) = (bytes, false)
            }
            Seen::Rest(_) => self.has_rested |= !self.has_failed_write,
            Seen::Event(What::Died(_)) => (self.journal, self.has_rested) = (None, false),
            Seen::Event(What::Disk(done)) => self.follow(&done.request, done.error.is_some()),
            Seen::Admitted { conn, .. } if model.connections[conn].has_hung_up => {}
            Seen::Admitted { conn, size_bytes }
                if self.free_bytes < storage.free_limit_bytes + size_bytes as u64 =>
            {
                broken!(
                    "headroom",
                    "Publishers wait rather than use the last of the disk",
                    "{} sent {size_bytes} bytes with {} free",
                    model.recording.label(conn, 0),
                    self.free_bytes
                );
            }
            Seen::Admitted { .. } => {
                let limit = storage
                    .journal_bytes
                    .max(JOURNAL_PER_CHECKPOINT * self.largest_checkpoint_bytes);
                if let Some((file, bytes)) = self.journal.filter(|it| it.1 > 2 * limit) {
                    let promise = "Publishers wait while a journal is twice its limit";
                    broken!("headroom", promise, "{file} has {bytes} bytes, against {limit}");
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Headroom {
    fn follow(&mut self, request: &DiskRequest, has_failed: bool) {
        match request {
            &DiskRequest::Create(file) if file.kind() == FileKind::Journal => {
                self.journal = Some((file, 0))
            }
            DiskRequest::Write { file, offset, parts } => {
                let end = offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
                if file.kind() == FileKind::Draft {
                    self.largest_checkpoint_bytes = self.largest_checkpoint_bytes.max(end);
                } else if let Some(journal) = self.journal.as_mut().filter(|it| it.0 == *file) {
                    if self.has_rested {
                        self.free_bytes = self
                            .free_bytes
                            .saturating_sub(end.saturating_sub(journal.1.max(*offset)));
                    }
                    journal.1 = end;
                    self.has_failed_write = has_failed;
                }
            }
            _ => {}
        }
    }
}
