//! The journal: one log for all vhosts, with one sync for everything that is waiting.
//!
//! A batch is written only after the one before it is synced. So a valid batch proves that all
//! before it was once whole, which is how recovery tells corruption from a torn tail.

use core::mem;

use super::disk::{Pipeline, Step};
use super::format::{Batch, HEADER_BYTES, Place};
use super::record::{Record, Var};
use super::totals::Totals;
use crate::host::{DiskRequest, FileKind};
use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::message::Message;

/// How long the journal is idle before an empty batch vouches for the last real one.
const SEAL_DELAY_MS: u64 = 100;

/// A claim on one batch, which is good once that batch is synced. The default is always good.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LogIndex(u64);

#[derive(Debug)]
pub(crate) struct Journal {
    /// Where the next batch goes.
    place: Place,
    filling: Batch,
    /// Of the current file, with `filling` and without it.
    totals: Totals,
    cut_totals: Totals,
    charge: Charge,
    /// The ticket of `filling`.
    ticket: LogIndex,
    synced: LogIndex,
    /// The last ticket that a client waits for.
    awaited: LogIndex,
    /// The last ticket with a change of topology.
    topology: LogIndex,
    /// Topology has changed since [`take_topology_change`](Self::take_topology_change).
    has_topology_change: bool,
    /// When to write `filling`, or a seal if it is empty.
    flush_ms: Option<u64>,
    is_sealed: bool,
    /// What has been written since [`take_written_bytes`](Self::take_written_bytes).
    written_bytes: u64,
    pub(super) pipeline: Pipeline<LogIndex>,
    meter: Meter,
}

impl Journal {
    pub(super) fn new(place: Place, totals: Totals, meter: &Meter) -> Self {
        Self {
            place,
            filling: Batch::default(),
            totals,
            cut_totals: totals,
            charge: meter.charge(0),
            ticket: LogIndex(1),
            synced: LogIndex(0),
            awaited: LogIndex(0),
            topology: LogIndex(0),
            has_topology_change: false,
            flush_ms: None,
            is_sealed: true,
            written_bytes: 0,
            pipeline: Pipeline::new(),
            meter: meter.clone(),
        }
    }

    #[inline]
    pub fn append(&mut self, record: Record) {
        self.totals.count(&record);
        self.filling.push(record);
        self.charge.set(self.filling.memory_bytes());
    }

    #[inline]
    pub fn append_message(&mut self, message: Message) {
        self.filling.push_message(message);
    }

    /// Appends a change that every later reply about topology must wait for.
    pub fn append_topology(&mut self, record: Record) {
        self.append(record);
        (self.topology, self.has_topology_change) = (self.ticket(), true);
    }

    pub(super) fn take_topology_change(&mut self) -> bool {
        mem::take(&mut self.has_topology_change)
    }

    /// A ticket for all that has been appended, which is now written without delay.
    #[inline]
    pub fn ticket(&mut self) -> LogIndex {
        let last = if self.filling.len() > 0 { self.ticket } else { LogIndex(self.ticket.0 - 1) };
        self.awaited = self.awaited.max(last);
        self.awaited
    }

    /// The file number and offset of the next batch.
    pub fn end(&self) -> (u64, u64) {
        (self.place.file.number, self.place.offset)
    }

    pub fn topology_ticket(&self) -> LogIndex {
        self.topology
    }

    #[inline]
    pub fn synced(&self) -> LogIndex {
        self.synced
    }

    pub(super) fn set_synced(&mut self, ticket: LogIndex) {
        self.synced = ticket;
    }

    #[inline]
    pub fn unwritten_bytes(&self) -> usize {
        self.filling.len()
    }

    /// The size that the current file has reached or is about to.
    #[inline]
    pub(super) fn file_bytes(&self) -> u64 {
        self.place.offset + self.filling.len() as u64
    }

    pub(super) fn take_written_bytes(&mut self) -> u64 {
        mem::take(&mut self.written_bytes)
    }

    /// Whether all that was appended is synced and sealed.
    pub(super) fn is_at_rest(&self) -> bool {
        self.filling.len() == 0 && self.is_sealed && self.pipeline.is_idle()
    }

    pub(super) fn deadline_ms(&self) -> Option<u64> {
        if self.pipeline.is_idle() { self.flush_ms } else { self.pipeline.deadline_ms() }
    }

    /// Cuts the next batch if it is due and the last one is synced. `hurry` makes it due.
    pub(super) fn flush(&mut self, now_ms: u64, delay_ms: u64, hurry: bool) {
        let is_empty = self.filling.len() == 0;
        if is_empty && self.is_sealed {
            return;
        }
        let by_ms = now_ms + if is_empty { SEAL_DELAY_MS } else { delay_ms };
        let flush_ms = *self.flush_ms.insert(self.flush_ms.map_or(by_ms, |ms| ms.min(by_ms)));
        if self.pipeline.is_idle() && (hurry || self.awaited == self.ticket || flush_ms <= now_ms) {
            if is_empty {
                Mark::JournalSealed.hit();
            }
            self.cut();
        }
    }

    /// Ends the current file, and returns the ticket of its last batch.
    pub(super) fn continue_in(&mut self, number: u64) -> LogIndex {
        self.append(Record::Continue { journal: Var(number) });
        let last = self.ticket;
        self.cut();
        self.start_in(number);
        last
    }

    /// Begins the first journal. Its checkpoint holds all that has been appended so far, and the
    /// tickets for that become good with the first batch, which follows the checkpoint.
    pub(super) fn found_in(&mut self, number: u64) {
        self.filling = Batch::default();
        self.charge.set(0);
        self.start_in(number);
    }

    fn start_in(&mut self, number: u64) {
        (self.place.file, self.place.offset) =
            (FileKind::Journal.file(number), HEADER_BYTES as u64);
        (self.totals, self.cut_totals) = Default::default();
    }

    fn cut(&mut self) {
        let batch = mem::take(&mut self.filling);
        let Place { file, offset, .. } = self.place;
        (self.is_sealed, self.flush_ms) = (batch.len() == 0, None);
        let totals = mem::replace(&mut self.cut_totals, self.totals);
        let _charge = Some(mem::replace(&mut self.charge, self.meter.charge(0)));
        let (parts, _blobs) = batch.seal(self.place, Some(totals.record()));
        let size_bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        let step = Step::new([DiskRequest::Write { file, offset, parts }, DiskRequest::Sync(file)]);
        self.pipeline.push(Step { _blobs, _charge, ..step.reaching(self.ticket) });
        self.place.offset += size_bytes;
        self.written_bytes += size_bytes;
        self.ticket.0 += 1;
    }
}
