//! The entries of the log, as Raft sees them. Only the latest have their payloads in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::Vote;
use crate::state::{Change, State};

/// What an entry counts for besides its payload.
const ENTRY_BYTES: u64 = 32;

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub term: u64,
    pub change: Change,
    pub payload: Vec<Bytes>,
    /// When it came. `None` if that was before this process started.
    pub arrived_ms: Option<u64>,
}

impl Entry {
    pub fn for_raft(&self, index: u64) -> eraftpb::Entry {
        let entry_type = match self.change {
            Change::Members(_) => EntryType::EntryConfChange,
            _ => EntryType::EntryNormal,
        };
        eraftpb::Entry { index, term: self.term, entry_type, ..Default::default() }
    }
}

/// Where an entry's payload is on disk.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    pub segment: u64,
    pub offset: u64,
}

#[derive(Debug)]
struct Slot {
    entry: Entry,
    place: Place,
    /// The size of all entries up to this one.
    total_bytes: u64,
}

/// The entry before the first.
#[derive(Debug, Clone, Copy, Default)]
struct Previous {
    index: u64,
    term: u64,
    total_bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    previous: Previous,
    slots: VecDeque<Slot>,
    /// Payloads up to this index are only on disk.
    evicted_index: u64,
    vote_at_start: Vote,
    /// The index, term and members of the state that this node would send to a peer.
    snapshot: (u64, u64, ConfState),
}

impl Entries {
    /// Empty, and going on from the entry with this index and term.
    pub(super) fn after(index: u64, term: u64) -> Self {
        let previous = Previous { index, term, total_bytes: 0 };
        Self { previous, evicted_index: index, ..Self::default() }
    }

    pub(super) fn set_previous_term(&mut self, term: u64) {
        self.previous.term = term;
    }

    pub(super) fn start(&mut self, vote: Vote, synced: &State) {
        (self.vote_at_start, self.evicted_index) = (vote, self.last_index());
        self.set_snapshot(synced);
    }

    pub fn reset(&mut self, state: &State) {
        *self = Self::after(state.index, state.term);
        self.set_snapshot(state);
    }

    pub fn set_snapshot(&mut self, state: &State) {
        self.snapshot = (state.index, state.term, state.membership.conf_state());
    }

    pub fn first_index(&self) -> u64 {
        self.previous.index + 1
    }

    pub fn last_index(&self) -> u64 {
        self.previous.index + self.slots.len() as u64
    }

    fn position(&self, index: u64) -> Option<usize> {
        Some(index.checked_sub(self.first_index())? as usize).filter(|&it| it < self.slots.len())
    }

    fn slot(&self, index: u64) -> &Slot {
        &self.slots[self.position(index).expect("the log has that entry")]
    }

    pub fn get(&self, index: u64) -> &Entry {
        &self.slot(index).entry
    }

    pub(super) fn place(&self, index: u64) -> Place {
        self.slot(index).place
    }

    pub fn term_at(&self, index: u64) -> Option<u64> {
        let before_first = (index == self.previous.index).then_some(self.previous.term);
        before_first.or_else(|| Some(self.slots[self.position(index)?].entry.term))
    }

    fn total_bytes(&self, index: u64) -> u64 {
        match index <= self.previous.index {
            true => self.previous.total_bytes,
            false => self.slot(index).total_bytes,
        }
    }

    /// The size of the entries that follow `after`, up to and with `last`.
    pub fn bytes_between(&self, after: u64, last: u64) -> u64 {
        self.total_bytes(last).saturating_sub(self.total_bytes(after))
    }

    /// Drops any entries from `index` on.
    pub fn put(&mut self, index: u64, entry: Entry) {
        assert!((self.first_index()..=self.last_index() + 1).contains(&index));
        self.slots.truncate((index - self.first_index()) as usize);
        self.evicted_index = self.evicted_index.min(index - 1);
        let total_bytes = self.total_bytes(index - 1) + ENTRY_BYTES + entry.change.payload_bytes();
        self.slots.push_back(Slot { entry, place: Place::default(), total_bytes });
    }

    /// Does nothing if the entry has been superseded.
    pub(super) fn set_place(&mut self, index: u64, term: u64, place: Place) {
        if let Some(position) = self.position(index).filter(|&it| self.slots[it].entry.term == term)
        {
            self.slots[position].place = place;
        }
    }

    pub(super) fn evicted_index(&self) -> u64 {
        self.evicted_index
    }

    pub fn cached_bytes(&self) -> u64 {
        self.bytes_between(self.evicted_index, self.last_index())
    }

    /// Frees the payloads up to `unneeded`, and more while they exceed `limit_bytes`, as far as they are written.
    pub fn evict(&mut self, unneeded: u64, written: u64, limit_bytes: u64) {
        while self.evicted_index < written
            && (self.evicted_index < unneeded || self.cached_bytes() > limit_bytes)
        {
            self.evicted_index += 1;
            let position = self.position(self.evicted_index).expect("it is written");
            self.slots[position].entry.payload = Vec::new();
        }
    }

    /// Forgets the entries up to `index`.
    pub(super) fn compact(&mut self, index: u64) {
        if let Some(position) = self.position(index) {
            let Slot { entry: Entry { term, .. }, total_bytes, .. } = self.slots[position];
            self.previous = Previous { index, term, total_bytes };
            self.slots.drain(..=position);
            self.slots.shrink_to(2 * self.slots.len());
            self.evicted_index = self.evicted_index.max(index);
        }
    }
}

impl raft::Storage for Entries {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let Vote { term, vote, commit } = self.vote_at_start;
        let commit = commit.max(self.snapshot.0);
        let hard_state = HardState { term, vote, commit, ..Default::default() };
        Ok(RaftState::new(hard_state, self.snapshot.2.clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low < self.first_index() {
            return Err(StorageError::Compacted.into());
        }
        let count = max_size.into().map_or(u64::MAX, |max_size| (max_size / ENTRY_BYTES).max(1));
        Ok((low..high.min(low.saturating_add(count))).map(|it| self.get(it).for_raft(it)).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let is_old = index < self.first_index();
        let error = if is_old { StorageError::Compacted } else { StorageError::Unavailable };
        self.term_at(index).ok_or(error.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first_index())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last_index())
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        let (index, term, members) = self.snapshot.clone();
        // A peer refuses a snapshot that does not list it.
        if !members.voters.contains(&to) && !members.learners.contains(&to) {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (index, term);
        metadata.set_conf_state(members);
        Ok(snapshot)
    }
}
