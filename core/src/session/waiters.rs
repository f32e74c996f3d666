//! The sessions that wait for the engine, other than publishers at the gate.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;

use slotmap::SecondaryMap;

use crate::engine::Wait;
use crate::ids::SessionId;
use crate::log::LogIndex;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    /// By the index that the session's next reply waits for.
    replies: WaitIndex<LogIndex>,
    /// By what the session's next frame waits for.
    frames: WaitIndex<Wait>,
    /// Those that have work left for a later input, in the order of their turns. Some may be gone.
    turns: VecDeque<SessionId>,
    has_turn: SecondaryMap<SessionId, ()>,
    /// Those whose wait has ended, or on which the broker has closed something.
    woken: Vec<SessionId>,
}

impl Waiters {
    #[inline]
    pub fn wait_for_commit(&mut self, id: SessionId, index: LogIndex) {
        self.replies.insert(id, index);
    }

    pub fn wait(&mut self, id: SessionId, wait: Wait) {
        self.frames.insert(id, wait);
    }

    pub fn remove(&mut self, id: SessionId) {
        self.replies.remove(id);
        self.frames.remove(id);
    }

    #[inline]
    pub fn wants_tick(&self) -> bool {
        !self.turns.is_empty() || self.frames.first(Wait::Tick, Wait::Tick).is_some()
    }

    pub fn wait_for_turn(&mut self, id: SessionId) {
        if self.has_turn.insert(id, ()).is_none() {
            self.turns.push_back(id);
        }
    }

    /// The sessions that wait for a turn.
    pub fn turns(&self) -> impl ExactSizeIterator<Item = SessionId> {
        self.turns.iter().copied()
    }

    pub fn pop_turn(&mut self) -> Option<SessionId> {
        self.turns.pop_front().inspect(|&id| _ = self.has_turn.remove(id))
    }

    /// The sessions that wait for a commit.
    pub fn awaiting_commit(&self) -> impl Iterator<Item = SessionId> {
        self.replies.keys.keys()
    }

    #[inline]
    pub fn note_commit(&mut self, committed: LogIndex) {
        self.replies.drain_into(&mut self.woken, LogIndex::default(), committed);
    }

    #[inline]
    pub fn end_wait(&mut self, wait: Wait) {
        self.frames.drain_into(&mut self.woken, wait, wait);
    }

    pub fn interrupt(&mut self, id: SessionId) {
        self.woken.push(id);
    }

    pub fn take_woken(&mut self) -> Vec<SessionId> {
        mem::take(&mut self.woken)
    }
}

/// Sessions in the order of what they wait for. Each waits for one thing.
#[derive(Debug)]
struct WaitIndex<K> {
    /// No entry has `None`. It only marks where the entries of a key begin.
    ordered: BTreeSet<(K, Option<SessionId>)>,
    keys: SecondaryMap<SessionId, K>,
}

impl<K> Default for WaitIndex<K> {
    fn default() -> Self {
        Self { ordered: BTreeSet::new(), keys: SecondaryMap::new() }
    }
}

impl<K: Ord + Copy> WaitIndex<K> {
    #[inline]
    fn insert(&mut self, id: SessionId, key: K) {
        if self.keys.get(id) != Some(&key) {
            self.remove(id);
            self.keys.insert(id, key);
            self.ordered.insert((key, Some(id)));
        }
    }

    fn remove(&mut self, id: SessionId) {
        if let Some(key) = self.keys.remove(id) {
            self.ordered.remove(&(key, Some(id)));
        }
    }

    #[inline]
    fn first(&self, from: K, to: K) -> Option<SessionId> {
        self.ordered.range((from, None)..).next().filter(|(key, _)| *key <= to)?.1
    }

    #[inline]
    fn drain_into(&mut self, ids: &mut Vec<SessionId>, from: K, to: K) {
        while !self.ordered.is_empty()
            && let Some(id) = self.first(from, to)
        {
            self.remove(id);
            ids.push(id);
        }
    }
}
