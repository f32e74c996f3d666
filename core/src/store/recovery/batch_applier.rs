//! Applying the records of batches to the broker, and reporting those that are lost.

use alloc::collections::{BTreeSet, VecDeque};
use core::mem;

use bytes::Bytes;

use super::directory::Directory;
use crate::blob::Extent;
use crate::host::{Damage, Event, Failure, FileKind, FileName, StartMode};
use crate::marks::Mark;
use crate::store::batch::BATCH_HEADER_BYTES;
use crate::store::page_read::damage;
use crate::store::record::Record;
use crate::store::totals::Totals;
use crate::wire::Reader;

/// What records are applied to.
pub(crate) trait Replay {
    /// Applies a record of `batch`. Returns `false` if it contradicts the records before it.
    fn apply(&mut self, record: Record, batch: &Bytes) -> bool;

    /// Notes that any message so far may have been delivered without a record of it.
    fn note_crash(&mut self);

    /// Notes that records are missing here.
    fn note_gap(&mut self);

    /// Notes that the message which has just been applied must not be delivered.
    fn note_damaged_message(&mut self);
}

/// A batch that passes its checksum.
#[derive(Debug)]
pub(super) struct StoredBatch {
    pub file: FileName,
    pub offset: u64,
    /// Its header, then its records.
    pub bytes: Bytes,
    /// The index of the byte that had to be corrected, if one had.
    pub corrected_at: Option<usize>,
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

    /// Returns the number of the next journal, if the batch ends its file.
    pub fn apply(
        &mut self,
        batch: &StoredBatch,
        directory: &Directory,
        target: &mut impl Replay,
    ) -> Result<Option<u64>, Failure> {
        let StoredBatch { file, offset, ref bytes, corrected_at } = *batch;
        let invalid = Damage { file, offset, cause: "a record contradicts those before it" };
        let mut reader = Reader::new(&bytes[BATCH_HEADER_BYTES..]);
        while !reader.is_empty() {
            let Ok(record) = reader.read::<Record>() else {
                return self.report_loss(invalid, target).map(|()| None);
            };
            self.totals.count(&record);
            if let Some(page) = record.page() {
                self.check_page_file(page.extent, directory)?;
            }
            match record {
                Record::Continue { journal } => return Ok(Some(journal.0)),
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
                // After a gap, a record may refer to something that was lost in it.
                record if !target.apply(record, bytes) && !self.has_gap => {
                    self.report_loss(invalid.clone(), target)?;
                }
                Record::Message { record, .. } => {
                    let end = bytes.len() - reader.rest().len();
                    if corrected_at.is_some_and(|at| (end - record.0.len()..end).contains(&at)) {
                        target.note_damaged_message();
                    }
                }
                _ => {}
            }
        }
        Ok(None)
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
