//! Applying the records of batches to the broker, and reporting those that are lost.

use alloc::collections::{BTreeSet, VecDeque};
use core::mem;

use bytes::Bytes;

use super::directory::Directory;
use crate::blob::Extent;
use crate::host::{Damage, Event, Failure, FileKind, FileName, StartMode};
use crate::marks::Mark;
use crate::store::batch::BATCH_HEADER_BYTES;
use crate::store::entry::Entry;
use crate::store::file_header::HEADER_BYTES;
use crate::store::page_read::{PageRead, damage};
use crate::store::record::{Record, Var};
use crate::store::totals::Totals;
use crate::wire::Reader;

/// What came of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Applied {
    Yes,
    /// It contradicts the records before it.
    No,
    /// It is about a message in the stored list at this extent, and must be applied again.
    NeedsList(Extent),
}

/// How far a batch has been applied.
#[derive(Debug, Clone, Copy)]
pub(super) enum BatchEnd {
    Done,
    /// It ends its file, and names this journal as the next.
    Continue(u64),
    NeedsList(Extent),
}

/// What records are applied to.
pub(crate) trait Replay {
    /// Applies a record of `batch`.
    fn apply(&mut self, record: Record, batch: &Bytes) -> Applied;

    /// Takes what was read of the list that a record needs. Says whether messages are lost.
    fn take_list(&mut self, read: &PageRead) -> bool;

    /// Notes that any message so far may have been delivered without a record of it.
    fn note_crash(&mut self);

    /// Notes that records are missing here.
    fn note_gap(&mut self);

    /// Notes that the message which has just been applied must not be delivered.
    fn note_damaged_message(&mut self);
}

/// A batch that passes its checksum.
#[derive(Debug, Clone)]
pub(super) struct StoredBatch {
    pub file: FileName,
    pub offset: u64,
    /// Its header, then its records.
    pub bytes: Bytes,
    /// The index of the byte that had to be corrected, if one had.
    pub corrected_at: Option<usize>,
    /// The index of the first record that has not been applied.
    pub start: usize,
}

impl StoredBatch {
    pub fn new(file: FileName, offset: u64, bytes: Bytes) -> Self {
        Self { file, offset, bytes, corrected_at: None, start: BATCH_HEADER_BYTES }
    }
}

/// Passes records on to a [`Replay`], and itself handles those that are about the store.
#[derive(Debug)]
pub(super) struct BatchApplier {
    mode: StartMode,
    /// For the log. The host has not been given these yet.
    pub events: VecDeque<Event>,
    /// The files of pages that records refer to.
    page_files: BTreeSet<u64>,
    /// Those of `page_files` that have been reported as missing or too short.
    short_files: BTreeSet<u64>,
    /// Whether the last run so far stopped cleanly.
    has_stopped: bool,
    /// Whether any records are missing.
    has_gap: bool,
    /// The records that have been read from the current file.
    totals: Totals,
    /// The current file has a gap, and no [`Record::Totals`] has followed it yet.
    has_uncounted_gap: bool,
}

impl BatchApplier {
    pub fn new(mode: StartMode) -> Self {
        Self {
            mode,
            events: VecDeque::new(),
            page_files: BTreeSet::new(),
            short_files: BTreeSet::new(),
            has_stopped: true,
            has_gap: false,
            totals: Totals::default(),
            has_uncounted_gap: false,
        }
    }

    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// Whether the last run stopped cleanly, and no record is missing.
    pub fn is_clean(&self) -> bool {
        self.has_stopped && !self.has_gap
    }

    pub fn page_files(&self) -> &BTreeSet<u64> {
        &self.page_files
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn start_file(&mut self, kind: FileKind) {
        (self.totals, self.has_uncounted_gap) = Default::default();
        // A checkpoint is taken by a running broker, unless it ends with `Record::Stopped`.
        self.has_stopped &= kind != FileKind::Checkpoint;
    }

    pub fn apply(
        &mut self,
        batch: &mut StoredBatch,
        directory: &Directory,
        target: &mut impl Replay,
    ) -> Result<BatchEnd, Failure> {
        let StoredBatch { file, offset, ref bytes, corrected_at, ref mut start } = *batch;
        let invalid = Damage { file, offset, cause: "a record contradicts those before it" };
        let mut reader = Reader::new(&bytes[*start..]);
        while !reader.is_empty() {
            *start = bytes.len() - reader.rest().len();
            let Ok(record) = reader.read::<Record>() else {
                return self.report_loss(invalid, target).map(|()| BatchEnd::Done);
            };
            self.totals.count(&record);
            self.check_page_files(record, directory)?;
            match record {
                Record::Continue { journal } => return Ok(BatchEnd::Continue(journal.0)),
                Record::Started {} => {
                    let was_stopped = mem::take(&mut self.has_stopped);
                    if !was_stopped {
                        target.note_crash();
                    }
                }
                Record::Stopped {} => self.has_stopped = true,
                Record::BlockChecksums { .. } => {}
                Record::Totals { messages, settings } => {
                    self.count_lost_records(Totals { messages: messages.0, settings: settings.0 });
                }
                record => match (target.apply(record, bytes), record) {
                    (Applied::NeedsList(extent), _) => return Ok(BatchEnd::NeedsList(extent)),
                    // After a gap, a record may refer to something that was lost in it.
                    (Applied::No, _) if !self.has_gap => {
                        self.report_loss(invalid.clone(), target)?
                    }
                    (_, Record::Message { record, .. }) => {
                        let end = bytes.len() - reader.rest().len();
                        if corrected_at.is_some_and(|at| (end - record.0.len()..end).contains(&at))
                        {
                            target.note_damaged_message();
                        }
                    }
                    _ => {}
                },
            }
        }
        Ok(BatchEnd::Done)
    }

    /// Compares what has been read with what had been `written` at this point.
    fn count_lost_records(&mut self, written: Totals) {
        let read = mem::replace(&mut self.totals, written);
        if mem::take(&mut self.has_uncounted_gap) {
            self.events.push_back(Event::LostRecordsCounted {
                messages: written.messages.saturating_sub(read.messages),
                settings: written.settings.saturating_sub(read.settings),
            });
        }
    }

    fn check_page_files(&mut self, record: Record, directory: &Directory) -> Result<(), Failure> {
        match record {
            Record::Entries { entries, .. } => Entry::all_in(entries.0)
                .flat_map(|(entry, _)| entry.needed_extents())
                .try_for_each(|(extent, _)| self.check_page_file(extent, directory)),
            Record::ListedBytes { file: Var(file), .. } => {
                let header =
                    Extent { file, offset: 0, len: HEADER_BYTES as u32, checksum: 0, index_len: 0 };
                self.check_page_file(header, directory)
            }
            _ => record.page().map_or(Ok(()), |page| self.check_page_file(page.extent, directory)),
        }
    }

    /// A repair applies a page even if its file is too short. Reading the page then counts the loss.
    fn check_page_file(&mut self, extent: Extent, directory: &Directory) -> Result<(), Failure> {
        self.page_files.insert(extent.file);
        let size_bytes = directory.size_bytes(FileKind::Pages.file(extent.file)).unwrap_or(0);
        if extent.span().end > size_bytes && self.short_files.insert(extent.file) {
            self.report(damage(extent, "the file is missing or cut short"))?;
        }
        Ok(())
    }

    /// A normal start fails on any damage. A check or a repair logs it and continues.
    pub fn report(&mut self, damage: Damage) -> Result<(), Failure> {
        if self.mode == StartMode::Serve {
            Mark::CorruptionRefused.hit();
            return Err(Failure::Corrupt(damage));
        }
        self.events.push_back(Event::Corruption(damage));
        Ok(())
    }

    /// Reports damage in which records were lost.
    pub fn report_loss(&mut self, damage: Damage, target: &mut impl Replay) -> Result<(), Failure> {
        let Damage { file, offset, .. } = damage;
        self.report(damage)?;
        self.note_gap(file, offset, target);
        Ok(())
    }

    pub fn note_gap(&mut self, file: FileName, offset: u64, target: &mut impl Replay) {
        (self.has_gap, self.has_uncounted_gap) = (true, true);
        target.note_gap();
        self.events.push_back(Event::RecordsLost { file, offset });
    }
}
