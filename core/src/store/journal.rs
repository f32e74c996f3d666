//! The journal: one log for all vhosts, with one sync for everything that is waiting.
//!
//! A batch is written only after the one before it is synced. So a valid batch proves that all
//! before it was once whole, which is how recovery tells corruption from a torn tail. To give the
//! last batch that proof too, an idle journal appends an empty one.

use core::mem;

use super::batch::{Batch, Location};
use super::file_header::HEADER_BYTES;
use super::pipeline::{Pipeline, Step};
use super::record::{Record, Var};
use super::totals::Totals;
use crate::host::{DiskRequest, FileKind, FileName};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::message::Message;

/// How long the journal is idle before it appends an empty batch.
const EMPTY_BATCH_DELAY_MS: u64 = 100;

/// The index of a batch of the journal. A reply waits until the batch with its change is committed,
/// which is when that is synced. The default precedes all batches, and so is always committed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogIndex(u64);

/// Records that are kept out of the journal until they are complete, and then enter one batch.
#[derive(Debug)]
pub(crate) struct HeldRecords {
    batch: Batch,
    totals: Totals,
    charge: Charge,
    awaited_index: LogIndex,
    topology_index: LogIndex,
    has_topology_change: bool,
}

impl HeldRecords {
    pub fn new(meter: &Meter) -> Self {
        Self {
            batch: Batch::default(),
            totals: Totals::default(),
            charge: meter.charge(0),
            awaited_index: LogIndex::default(),
            topology_index: LogIndex::default(),
            has_topology_change: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Journal {
    /// The batch to which records are appended.
    open_batch: Batch,
    open_index: LogIndex,
    /// Where `open_batch` will be written.
    location: Location,
    /// The records of the current file, with those of `open_batch`.
    totals: Totals,
    totals_before_open_batch: Totals,
    /// The memory of `open_batch`.
    charge: Charge,
    committed_index: LogIndex,
    /// The last batch for whose commit a reply waits.
    awaited_index: LogIndex,
    /// The last batch with a change of topology.
    topology_index: LogIndex,
    /// Topology has changed since [`take_topology_change`](Self::take_topology_change).
    has_topology_change: bool,
    /// When to write `open_batch`, even if it is empty.
    flush_ms: Option<u64>,
    /// The last batch that was written has records.
    needs_empty_batch: bool,
    /// What has been written since [`take_written_bytes`](Self::take_written_bytes).
    written_bytes: u64,
    pub(super) pipeline: Pipeline<LogIndex>,
    meter: Meter,
}

impl Journal {
    pub(super) fn new(location: Location, last_index: u64, totals: Totals, meter: &Meter) -> Self {
        Self {
            open_batch: Batch::default(),
            open_index: LogIndex(last_index + 1),
            location,
            totals,
            totals_before_open_batch: totals,
            charge: meter.charge(0),
            committed_index: LogIndex(last_index),
            awaited_index: LogIndex(0),
            topology_index: LogIndex(0),
            has_topology_change: false,
            flush_ms: None,
            needs_empty_batch: false,
            written_bytes: 0,
            pipeline: Pipeline::new(),
            meter: meter.clone(),
        }
    }

    #[inline]
    pub fn append(&mut self, record: Record) {
        self.totals.count(&record);
        self.open_batch.push(record);
        self.charge.set(self.open_batch.memory_bytes());
    }

    #[inline]
    pub fn append_message(&mut self, message: Message, is_shared: bool) {
        self.open_batch.push_message(message, is_shared);
    }

    /// Appends a change that every later reply about topology must wait for.
    pub fn append_topology(&mut self, record: Record) {
        self.append(record);
        (self.topology_index, self.has_topology_change) = (self.request_commit(), true);
    }

    /// Has records go to `held` until the next call, which must come within the same input.
    pub fn swap(&mut self, held: &mut HeldRecords) {
        mem::swap(&mut self.open_batch, &mut held.batch);
        mem::swap(&mut self.totals, &mut held.totals);
        mem::swap(&mut self.charge, &mut held.charge);
        mem::swap(&mut self.awaited_index, &mut held.awaited_index);
        mem::swap(&mut self.topology_index, &mut held.topology_index);
        mem::swap(&mut self.has_topology_change, &mut held.has_topology_change);
    }

    pub fn append_held(&mut self, held: HeldRecords) {
        self.open_batch.append(held.batch);
        self.totals.add(held.totals);
        self.charge.set(self.open_batch.memory_bytes());
        if held.has_topology_change {
            (self.topology_index, self.has_topology_change) = (self.request_commit(), true);
        }
    }

    pub(super) fn take_topology_change(&mut self) -> bool {
        mem::take(&mut self.has_topology_change)
    }

    /// The index whose commit covers all that has been appended. A reply will wait for it, so the
    /// batch is now written without the usual delay.
    #[inline]
    pub fn request_commit(&mut self) -> LogIndex {
        let last = LogIndex(self.open_index.0 - u64::from(self.open_batch.len() == 0));
        self.awaited_index = self.awaited_index.max(last);
        self.awaited_index
    }

    /// The file number and offset of the next batch.
    pub fn end(&self) -> (u64, u64) {
        (self.location.file.number, self.location.offset)
    }

    /// The file and offset at which the last committed batch ends, once the broker has started.
    pub(super) fn committed_end(&self) -> (FileName, u64) {
        match self.pipeline.first_request() {
            Some(&DiskRequest::Write { file, offset, .. }) => (file, offset),
            _ => (self.location.file, self.location.offset),
        }
    }

    /// The index whose commit covers every change of topology so far.
    pub fn topology_index(&self) -> LogIndex {
        self.topology_index
    }

    /// The index of the last batch that is committed.
    #[inline]
    pub fn committed(&self) -> LogIndex {
        self.committed_index
    }

    pub(super) fn set_committed(&mut self, index: LogIndex) {
        self.committed_index = index;
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.open_batch.len()
    }

    /// The size that the current file has reached or is about to.
    #[inline]
    pub(super) fn file_bytes(&self) -> u64 {
        self.location.offset + self.open_batch.len() as u64
    }

    pub(super) fn take_written_bytes(&mut self) -> u64 {
        mem::take(&mut self.written_bytes)
    }

    /// Whether all that was appended is committed, and an empty batch after it too.
    pub(super) fn is_idle(&self) -> bool {
        self.open_batch.len() == 0 && !self.needs_empty_batch && self.pipeline.is_idle()
    }

    pub(super) fn deadline_ms(&self) -> Option<u64> {
        if self.pipeline.is_idle() { self.flush_ms } else { self.pipeline.deadline_ms() }
    }

    /// Writes the open batch if the last one is committed, and this one is due or `is_urgent`.
    pub(super) fn flush(&mut self, now_ms: u64, delay_ms: u64, is_urgent: bool) {
        let is_empty = self.open_batch.len() == 0;
        if is_empty && !self.needs_empty_batch {
            return;
        }
        let by_ms = now_ms + if is_empty { EMPTY_BATCH_DELAY_MS } else { delay_ms };
        let flush_ms = *self.flush_ms.insert(self.flush_ms.map_or(by_ms, |ms| ms.min(by_ms)));
        let is_awaited = self.awaited_index == self.open_index;
        if self.pipeline.is_idle() && (is_urgent || is_awaited || flush_ms <= now_ms) {
            if is_empty {
                Mark::JournalSealed.hit();
            }
            self.write_batch();
        }
    }

    /// Ends the current file and continues in the journal `number`. Returns the index of the old
    /// file's last batch.
    pub(super) fn switch_file(&mut self, number: u64) -> LogIndex {
        self.append(Record::Continue { journal: Var(number) });
        let last = self.open_index;
        self.write_batch();
        self.start_file(number);
        last
    }

    /// Starts the journal `number` when there is no file to continue. The open batch is discarded,
    /// because the checkpoint holds its changes. Its index goes to the first batch of the new file,
    /// which is written after the checkpoint.
    pub(super) fn start_first_file(&mut self, number: u64) {
        self.open_batch = Batch::default();
        self.charge.set(0);
        self.start_file(number);
    }

    fn start_file(&mut self, number: u64) {
        (self.location.file, self.location.offset) =
            (FileKind::Journal.file(number), HEADER_BYTES as u64);
        (self.totals, self.totals_before_open_batch) = Default::default();
    }

    fn write_batch(&mut self) {
        let batch = mem::take(&mut self.open_batch);
        let Location { file, offset, .. } = self.location;
        (self.needs_empty_batch, self.flush_ms) = (batch.len() > 0, None);
        let totals = mem::replace(&mut self.totals_before_open_batch, self.totals);
        let _charge = Some(mem::replace(&mut self.charge, self.meter.charge(0)));
        let (parts, _blobs) = batch.finish(self.location, Some(totals.record()));
        let size_bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let step = Step::new([DiskRequest::Write { file, offset, parts }, DiskRequest::Sync(file)]);
        self.pipeline.push(Step { _blobs, _charge, ..step.reaching(self.open_index) });
        self.location.offset += size_bytes;
        self.written_bytes += size_bytes;
        self.open_index.0 += 1;
    }
}
