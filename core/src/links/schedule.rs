//! Which links can go on, and what the others wait for.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::mem;

use slotmap::SecondaryMap;

use crate::engine::{Engine, PublishBlock};
use crate::host::Shortage;
use crate::ids::LinkId;
use crate::log::LogIndex;
use crate::time::{Alarm, Timers};

#[derive(Debug, Default)]
struct Entry {
    is_runnable: bool,
    alarm: Alarm,
}

/// A link says in each turn what it waits for. A turn that it did not need is harmless.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    entries: SecondaryMap<LinkId, Entry>,
    runnable: VecDeque<LinkId>,
    timers: Timers<LinkId>,
    commits: BTreeSet<(LogIndex, LinkId)>,
    /// Those that wait for memory or disk, with the size of their messages.
    publishers: BTreeMap<LinkId, usize>,
}

impl Schedule {
    pub fn add(&mut self, id: LinkId) {
        self.entries.insert(id, Entry::default());
    }

    pub fn remove(&mut self, id: LinkId) {
        let mut entry = self.entries.remove(id).expect("the link exists");
        self.timers.clear(id, &mut entry.alarm);
        self.publishers.remove(&id);
        if entry.is_runnable {
            self.runnable.retain(|&it| it != id);
        }
    }

    /// Some of them may be gone.
    pub fn wake(&mut self, ids: impl IntoIterator<Item = LinkId>) {
        for id in ids {
            if self.entries.get_mut(id).is_some_and(|it| !mem::replace(&mut it.is_runnable, true)) {
                self.runnable.push_back(id);
            }
        }
    }

    #[inline]
    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub fn pop_runnable(&mut self) -> Option<LinkId> {
        let id = self.runnable.pop_front()?;
        self.entries[id].is_runnable = false;
        self.publishers.remove(&id);
        Some(id)
    }

    pub fn wait_until(&mut self, id: LinkId, deadline_ms: u64) {
        self.timers.set_no_later_than(id, &mut self.entries[id].alarm, deadline_ms);
    }

    pub fn wake_due(&mut self, now_ms: u64) {
        while let Some(id) = self.timers.due(now_ms) {
            self.timers.clear(id, &mut self.entries[id].alarm);
            self.wake([id]);
        }
    }

    #[inline]
    pub fn deadline_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    pub fn timer_count(&self) -> usize {
        self.timers.len()
    }

    pub fn wait_for_commit(&mut self, id: LinkId, index: LogIndex) {
        self.commits.insert((index, id));
    }

    pub fn wake_committed(&mut self, committed: LogIndex) {
        while self.commits.first().is_some_and(|&(index, _)| index <= committed) {
            let id = self.commits.pop_first().map(|(_, id)| id);
            self.wake(id);
        }
    }

    pub fn wait_to_publish(&mut self, id: LinkId, size_bytes: usize) {
        self.publishers.insert(id, size_bytes);
    }

    #[inline]
    pub fn waits_for_memory(&self, engine: &Engine) -> bool {
        let mut sizes = self.publishers.values();
        sizes.any(|&size| engine.publish_block(size, true) == Some(PublishBlock::Memory))
    }

    /// Wakes those that there is room for now. Says whether there were any.
    #[inline]
    pub fn admit(&mut self, engine: &mut Engine) -> bool {
        if self.publishers.is_empty() {
            return false;
        }
        let blocks = self.publishers.values().filter_map(|&size| engine.publish_block(size, true));
        if blocks.filter_map(|it| it.shortage(true)).any(|it| it == Shortage::Disk) {
            engine.watch_disk_space();
        }
        let fits = |_: &LinkId, size: &mut usize| engine.publish_block(*size, true).is_none();
        let ids = Vec::from_iter(self.publishers.extract_if(.., fits).map(|(id, _)| id));
        self.wake(ids.iter().copied());
        !ids.is_empty()
    }
}
