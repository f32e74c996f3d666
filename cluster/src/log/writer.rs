//! Writing the log, with one sync for all that is waiting, and deleting its old segments.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use leveret_core::DiskRequest::{self, Create, Delete, Sync, SyncDirectory, Write};
use leveret_core::{FileKind, FileName};

use super::entries::Place;
use super::format::{Record, encode};
use super::{Entries, Entry, Identity, Vote};
use crate::context::Context;
use crate::disk::Job;
use crate::state::State;

/// After so long an idle log gets an empty batch, so that damage to the last cannot pass for a torn write.
const EMPTY_BATCH_DELAY_MS: u64 = 100;
/// Each entry takes memory, so their number is bounded as well as their size.
const SEGMENT_ENTRIES: u64 = 16_384;
const RETAINED_ENTRIES: u64 = 200_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Segment {
    pub number: u64,
    pub len: u64,
    pub entry_count: u64,
    /// The highest index of its entries.
    pub last_index: u64,
}

impl Segment {
    pub fn new(number: u64) -> Self {
        Self { number, len: 0, entry_count: 0, last_index: 0 }
    }

    pub fn count(&mut self, index: u64) {
        (self.entry_count, self.last_index) = (self.entry_count + 1, self.last_index.max(index));
    }
}

#[derive(Debug)]
pub(crate) struct Writer {
    identity: Identity,
    /// Never empty. The last is written to.
    segments: VecDeque<Segment>,
    /// The next batch, and whether it must be written even if it has no records.
    records: Vec<Record>,
    payloads: Vec<Bytes>,
    is_due: bool,
    vote: Vote,
    /// What the batches up to the one in flight say, for the start of the next segment.
    synced: State,
    last_index: u64,
    /// The index of `synced` in the batches that are durable.
    durable_synced_index: u64,
    /// The commit index in the batches up to the one in flight, and in those that are durable.
    started_commit: u64,
    stored_commit: u64,
    /// Batches are numbered from 1.
    batches_started: u64,
    batches_written: u64,
    empty_batch_ms: Option<u64>,
    /// What to do with the segments of an earlier log, once the first batch is durable.
    cleanup: Vec<DiskRequest>,
}

/// A log that is ready for use.
#[derive(Debug)]
pub(crate) struct Log {
    pub entries: Entries,
    pub writer: Writer,
    /// The state up to which the broker's files are synced.
    pub synced: State,
    /// A conversion to a single node was interrupted.
    pub is_converted: bool,
}

impl Log {
    /// A log with no entries, whose first segment has this number.
    pub fn create(
        identity: Identity,
        number: u64,
        state: State,
        cleanup: Vec<DiskRequest>,
    ) -> Self {
        let vote = Vote { term: state.term, vote: 0, commit: state.index };
        let mut entries = Entries::after(state.index, state.term);
        entries.start(vote, &state);
        let writer =
            Writer::new(identity, [Segment::new(number)].into(), vote, &state, state.index);
        Self {
            entries,
            writer: Writer { is_due: true, cleanup, ..writer },
            synced: state,
            is_converted: false,
        }
    }
}

impl Writer {
    pub(super) fn new(
        identity: Identity,
        segments: VecDeque<Segment>,
        vote: Vote,
        synced: &State,
        last_index: u64,
    ) -> Self {
        Self {
            identity,
            segments,
            records: Vec::new(),
            payloads: Vec::new(),
            is_due: false,
            vote,
            synced: synced.clone(),
            last_index,
            durable_synced_index: synced.index,
            started_commit: vote.commit,
            stored_commit: vote.commit,
            batches_started: 0,
            batches_written: 0,
            // The last process may have ended before it wrote one.
            empty_batch_ms: Some(0),
            cleanup: Vec::new(),
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn append(&mut self, index: u64, entry: &Entry) {
        self.push(Record::Entry { index, term: entry.term, change: entry.change.clone() });
        self.payloads.extend(entry.payload.iter().cloned());
    }

    pub fn note_synced(&mut self, state: State) {
        self.push(Record::Synced(state));
    }

    pub fn note_copied(&mut self, state: State) {
        self.push(Record::Copied(state));
    }

    pub fn note_converted(&mut self, state: State) {
        self.push(Record::Converted(state));
    }

    /// The segments, the oldest first.
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.segments.iter().map(|it| FileKind::Log.file(it.number))
    }

    fn push(&mut self, record: Record) {
        self.records.push(record);
        self.is_due = true;
    }

    /// Says whether it must be synced. A commit index alone goes with whatever batch is next.
    pub fn set_vote(&mut self, vote: Vote) -> bool {
        let is_promise = (vote.term, vote.vote) != (self.vote.term, self.vote.vote);
        (self.vote, self.is_due) = (vote, self.is_due || is_promise);
        is_promise
    }

    /// Has the commit index written without waiting for anything else, and returns its batch.
    pub fn note_commit(&mut self) -> u64 {
        self.is_due = true;
        self.last_batch()
    }

    /// The commit index that a restart would find.
    pub fn stored_commit(&self) -> u64 {
        self.stored_commit
    }

    /// Sees to it that the stored commit index reaches this entry, which is committed.
    pub fn store_commit(&mut self, index: u64) {
        self.is_due |= self.started_commit < index;
    }

    /// The batch with which all so far will be durable.
    pub fn last_batch(&self) -> u64 {
        self.batches_started + u64::from(self.is_due)
    }

    pub fn is_written(&self, batch: u64) -> bool {
        batch <= self.batches_written
    }

    pub fn has_waiting(&self) -> bool {
        self.is_due
    }

    /// Whether all is durable, and an empty batch after it too.
    pub fn is_idle(&self) -> bool {
        self.is_written(self.last_batch()) && self.empty_batch_ms.is_none()
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|it| it.len).sum()
    }

    /// The index up to which the broker's files must be synced before any segment can be deleted.
    pub fn oldest_segment_end(&self) -> Option<u64> {
        (self.segments.len() > 1).then(|| self.segments[0].last_index)
    }

    /// Starts the next batch, if it is time.
    pub fn write(&mut self, entries: &mut Entries, cx: &mut Context) {
        let is_due = self.is_due || self.empty_batch_ms.is_some_and(|ms| ms <= cx.now_ms);
        if !is_due || !self.is_written(self.batches_started) {
            return;
        }
        let mut segment = self.segments.pop_back().expect("there is a segment");
        let is_full =
            segment.len >= cx.config.segment_bytes || segment.entry_count >= SEGMENT_ENTRIES;
        // An empty batch proves something only in the same file.
        if is_full && self.is_due {
            self.segments.push_back(segment);
            segment = Segment::new(segment.number + 1);
        }
        let (file, offset) = (FileKind::Log.file(segment.number), segment.len);
        let mut records = mem::take(&mut self.records);
        if offset == 0 {
            let (identity, synced) = (self.identity.clone(), self.synced.clone());
            records.insert(0, Record::Start { identity, synced, last_index: self.last_index });
        }
        records.push(Record::Vote(self.vote));
        let head = encode(file, offset, &records);
        segment.len += head.len() as u64;
        records.into_iter().for_each(|record| self.account(record, &mut segment, entries));
        self.segments.push_back(segment);

        let parts = [head].into_iter().chain(self.payloads.drain(..)).collect();
        let write = [Write { file, offset, parts }, Sync(file)];
        match offset {
            0 => cx.start(
                Job::WriteLog,
                [Create(file)].into_iter().chain(write).chain([SyncDirectory]),
            ),
            _ => cx.start(Job::WriteLog, write),
        }
        self.empty_batch_ms =
            mem::take(&mut self.is_due).then_some(cx.now_ms + EMPTY_BATCH_DELAY_MS);
        self.batches_started += 1;
    }

    fn account(&mut self, record: Record, segment: &mut Segment, entries: &mut Entries) {
        match record {
            Record::Entry { index, term, change } => {
                entries.set_place(
                    index,
                    term,
                    Place { segment: segment.number, offset: segment.len },
                );
                segment.len += change.payload_bytes();
                segment.count(index);
                self.last_index = index;
            }
            Record::Synced(state) | Record::Converted(state) => self.synced = state,
            Record::Copied(state) => (self.last_index, self.synced) = (state.index, state),
            Record::Vote(vote) => self.started_commit = vote.commit,
            Record::Start { .. } => {}
        }
    }

    pub fn handle_written(&mut self, cx: &mut Context) {
        (self.batches_written, self.durable_synced_index) =
            (self.batches_started, self.synced.index);
        self.stored_commit = self.started_commit;
        if !self.cleanup.is_empty() {
            cx.start(Job::DeleteLog, mem::take(&mut self.cleanup));
        }
    }

    /// Deletes the oldest segment if this node does not need it, and either no peer does, all having
    /// `shared_index`, or more than `retained_bytes` would remain. Says whether it did.
    pub fn trim(
        &mut self,
        shared_index: u64,
        retained_bytes: u64,
        entries: &mut Entries,
        cx: &mut Context,
    ) -> bool {
        // The segment after it must be durable, since that repeats what is needed of its records.
        let has_successor = self.segments.len() > 2 || self.is_written(self.batches_started);
        let Some(end) = self.oldest_segment_end().filter(|_| has_successor) else { return false };
        let synced = self.durable_synced_index;
        let is_unneeded = end <= synced
            && (end <= shared_index
                || entries.bytes_between(end, synced) >= retained_bytes
                || synced - end >= RETAINED_ENTRIES);
        if is_unneeded {
            let segment = self.segments.pop_front().expect("there are two");
            entries.compact(end);
            cx.start(Job::DeleteLog, [Delete(FileKind::Log.file(segment.number))]);
        }
        is_unneeded
    }
}
