//! Publishers wait while checkpoints are so far behind that a restart would be slow.

use leveret_core::{DiskRequest, FileKind, FileName};

use super::{Checker, Seen, entry};
use crate::model::Model;
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

/// A journal may grow to this many times the last checkpoint before another is due.
const JOURNAL_PER_CHECKPOINT: u64 = 4;
/// Beyond the limit, each publisher may still add this fraction of `page_out_bytes`.
const LIGHT_PUBLISHER_DIVISOR: usize = 512;

#[derive(Default)]
pub(super) struct Checkpoints {
    /// The journal that the running broker has created last.
    journal: Option<Journal>,
}

struct Journal {
    file: FileName,
    bytes: u64,
    /// The size of the checkpoint that it follows, which may reach the disk after it.
    checkpoint_bytes: Option<u64>,
    /// That of the checkpoint before, which the broker goes by until its snapshot is complete.
    earlier_checkpoint_bytes: u64,
    /// Who published how much, and the journal's size then. They are judged once the checkpoint's
    /// size is known.
    admitted: Vec<(Conn, usize, u64)>,
    /// What each connection has published since the journal grew too long.
    excess_bytes: Vec<usize>,
}

impl Checker<'_> for Checkpoints {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match (seen, &mut self.journal) {
            (Seen::Event(What::Died(_)), journal) => *journal = None,
            (Seen::Event(What::Disk(done)), _) => self.follow(&done.request),
            (&Seen::Admitted { conn, size_bytes }, Some(journal))
                if !model.connection(conn).has_hung_up =>
            {
                journal.admitted.push((conn, size_bytes, journal.bytes));
            }
            _ => return Ok(()),
        }
        self.journal.as_mut().map_or(Ok(()), |journal| journal.judge(model))
    }
}

impl Journal {
    fn judge(&mut self, model: &Model<'_>) -> Verdict {
        let (Some(storage), Some(checkpoint_bytes)) =
            (&model.config().storage, self.checkpoint_bytes)
        else {
            return Ok(());
        };
        let checkpoint_bytes = checkpoint_bytes.max(self.earlier_checkpoint_bytes);
        let limit = storage.journal_bytes.max(JOURNAL_PER_CHECKPOINT * checkpoint_bytes);
        for (conn, size_bytes, bytes) in self.admitted.drain(..).filter(|it| it.2 > 2 * limit) {
            let excess_bytes = entry(&mut self.excess_bytes, conn);
            *excess_bytes += size_bytes;
            if *excess_bytes > storage.page_out_bytes / LIGHT_PUBLISHER_DIVISOR {
                let promise = "Publishers wait while a journal is twice its limit";
                broken!("checkpoints", promise, "{} had {bytes} bytes, against {limit}", self.file);
            }
        }
        Ok(())
    }
}

impl Checkpoints {
    fn follow(&mut self, request: &DiskRequest) {
        match (request, &mut self.journal) {
            (&DiskRequest::Create(file), journal) if file.kind() == FileKind::Journal => {
                *journal = Some(Journal {
                    file,
                    bytes: 0,
                    checkpoint_bytes: None,
                    earlier_checkpoint_bytes: (journal.as_ref())
                        .and_then(|it| it.checkpoint_bytes)
                        .unwrap_or(0),
                    admitted: Vec::new(),
                    excess_bytes: Vec::new(),
                });
            }
            (DiskRequest::Write { file, offset, parts }, Some(journal)) => {
                let end = offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
                if file.kind() == FileKind::Draft {
                    journal.checkpoint_bytes = Some(end);
                } else if *file == journal.file {
                    journal.bytes = end;
                }
            }
            _ => {}
        }
    }
}
