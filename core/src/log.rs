//! The log of changes. The engine appends records, and a reply that promises a change waits until
//! the index of that change is *committed*.
//!
//! Today an index is committed when its batch of the journal is synced. Nothing above this module
//! depends on that.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use crate::ids::QueueId;
use crate::message::Message;
pub(crate) use crate::store::LogIndex;
use crate::store::{HeldRecords, Record, Store, StoredLists};

#[derive(Debug)]
enum State {
    /// Records are dropped, and every index is committed.
    NoDisk,
    /// Records are being read back, and must not be written again.
    Replaying,
    Open(Box<Store>),
}

#[derive(Debug)]
pub(crate) struct Log {
    state: State,
    /// A replay keeps these counts too, before there is a store.
    pub lists: StoredLists,
    is_diverted: bool,
    /// The streams that wait for an index to be committed, in its order.
    watchers: VecDeque<(LogIndex, QueueId)>,
}

impl Log {
    pub fn without_disk() -> Self {
        Self {
            state: State::NoDisk,
            lists: StoredLists::default(),
            is_diverted: false,
            watchers: VecDeque::new(),
        }
    }

    pub fn replaying() -> Self {
        Self { state: State::Replaying, ..Self::without_disk() }
    }

    /// Ends the replay.
    pub fn open(&mut self, store: Store) {
        self.state = State::Open(Box::new(store));
    }

    pub fn has_disk(&self) -> bool {
        !matches!(self.state, State::NoDisk)
    }

    pub fn is_replaying(&self) -> bool {
        matches!(self.state, State::Replaying)
    }

    /// Whether changes are accepted. They are not during recovery, or once the stop is recorded.
    #[inline]
    pub fn is_serving(&self) -> bool {
        match &self.state {
            State::NoDisk => true,
            State::Replaying => false,
            State::Open(store) => store.is_serving(),
        }
    }

    /// The files, while the log is open.
    #[inline]
    pub fn store(&self) -> Option<&Store> {
        if let State::Open(store) = &self.state { Some(store) } else { None }
    }

    #[inline]
    pub fn store_mut(&mut self) -> Option<&mut Store> {
        if let State::Open(store) = &mut self.state { Some(store) } else { None }
    }

    pub fn store_and_lists(&mut self) -> Option<(&mut Store, &mut StoredLists)> {
        if let State::Open(store) = &mut self.state { Some((store, &mut self.lists)) } else { None }
    }

    /// Has records go to `held` until the next call, which must come within the same input.
    pub fn divert(&mut self, held: &mut HeldRecords) {
        self.store_mut().into_iter().for_each(|store| store.journal.swap(held));
        self.is_diverted = !self.is_diverted;
    }

    /// Whether records are being held back, so that their index is not known.
    #[inline]
    pub fn is_diverted(&self) -> bool {
        self.is_diverted
    }

    /// Appends records that have been held back, all to one batch.
    pub fn append_held(&mut self, held: HeldRecords) {
        if let Some(store) = self.store_mut() {
            store.journal.append_held(held);
        }
    }

    #[inline]
    pub fn append(&mut self, record: Record) {
        if let Some(store) = self.store_mut() {
            store.journal.append(record);
        }
    }

    /// Appends a change that every later reply about topology must wait for.
    pub fn append_topology(&mut self, record: Record) {
        if let Some(store) = self.store_mut() {
            store.journal.append_topology(record);
        }
    }

    /// Appends a message, which the `Enqueue` records after it refer to.
    #[inline]
    pub fn append_message(&mut self, message: Message, is_shared: bool) {
        if let Some(store) = self.store_mut() {
            store.journal.append_message(message, is_shared);
        }
    }

    /// Asks for all that has been appended to be committed without delay, and returns its index.
    #[inline]
    pub fn commit(&mut self) -> LogIndex {
        self.store_mut().map(|store| store.journal.request_commit()).unwrap_or_default()
    }

    /// The index of the last change of topology. A client that finds a queue declared already must
    /// wait for it, just as the client that declared the queue.
    pub fn topology_index(&self) -> LogIndex {
        self.store().map(|store| store.journal.topology_index()).unwrap_or_default()
    }

    /// Every change up to this index survives a crash.
    #[inline]
    pub fn committed(&self) -> LogIndex {
        self.store().map(|store| store.journal.committed()).unwrap_or_default()
    }

    /// Has [`pop_watcher`](Self::pop_watcher) give a queue once `index` is committed.
    pub fn watch(&mut self, index: LogIndex, queue: QueueId) {
        self.watchers.push_back((index, queue));
    }

    #[inline]
    pub fn pop_watcher(&mut self) -> Option<QueueId> {
        let committed = self.committed();
        let (_, queue) = self.watchers.pop_front_if(|(index, _)| *index <= committed)?;
        if self.watchers.is_empty() {
            self.watchers.shrink_to(4);
        }
        Some(queue)
    }

    /// Whether the disk has left a request unanswered for too long.
    #[inline]
    pub fn is_slow(&self) -> bool {
        self.store().is_some_and(Store::is_slow)
    }

    /// Whether so much waits for the disk that no more should be added.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.store().is_some_and(Store::is_behind)
    }
}
