//! Which files the lists on disk still need.
//!
//! A checkpoint sees only the entries that are in memory. So the bytes that stored lists name are
//! counted for each file as a list is written, and counted off as it is read back. A list that is
//! purged or deleted is read too, in the background, for that alone.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::entry::{Entry, EntryKind};
use super::record::{Record, Var};
use crate::blob::Extent;
use crate::ids::QueueId;

/// A list that no queue has any more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DiscardedList {
    pub extent: Extent,
    pub mirror: Extent,
    pub is_durable: bool,
}

#[derive(Debug, Default)]
pub(crate) struct StoredLists {
    /// By file, and by whether the lists belong to queues that survive a restart. The discarded
    /// lists themselves count too.
    needed_bytes: BTreeMap<(u64, bool), u64>,
    discarded: Vec<DiscardedList>,
    /// The lists in files up to this one are in no count. A repair reads them all and counts afresh,
    /// since damage may have destroyed the old counts.
    last_uncounted_file: u64,
    /// The lists that have lost transient messages in a restart, each by its queue and position. They
    /// count those messages' pages until they are read.
    pub overcounted: Vec<(QueueId, u64)>,
}

impl StoredLists {
    pub fn ignore_files_up_to(&mut self, last: u64) {
        self.last_uncounted_file = last;
    }

    pub fn note_written(&mut self, entries: &[u8], is_durable: bool) {
        for (entry, _) in Entry::all_in(entries) {
            entry.needed_extents().for_each(|(it, bytes)| self.add(it.file, bytes, is_durable));
        }
    }

    /// Notes that the `entries` which lay at `extent` are in memory again.
    pub fn note_read(&mut self, extent: Extent, entries: &[u8], is_durable: bool) {
        if extent.file <= self.last_uncounted_file {
            return;
        }
        for (entry, _) in Entry::all_in(entries) {
            entry.needed_extents().for_each(|(it, bytes)| self.remove(it.file, bytes, is_durable));
        }
    }

    /// Notes `entries` of a queue as they were before a restart.
    pub fn note_recovered(&mut self, queue: QueueId, entries: &[u8]) {
        let has_lost = |it: &Entry| {
            it.level() > 0
                && [it.ready, it.back_off, it.held].iter().any(|it| it.all != it.persistent)
        };
        let lists = Entry::all_in(entries).map(|(entry, _)| entry).filter(has_lost);
        self.overcounted.extend(lists.map(|it| (queue, it.first)));
    }

    /// Gives up an entry that is in memory. Only that of a list leaves anything to do.
    pub fn discard(&mut self, entry: &Entry, is_durable: bool) {
        if let EntryKind::List(list) = entry.kind
            && entry.extent.file > self.last_uncounted_file
        {
            entry.needed_extents().for_each(|(it, bytes)| self.add(it.file, bytes, is_durable));
            let (extent, mirror) = (entry.extent, list.mirror);
            self.discarded.push(DiscardedList { extent, mirror, is_durable });
        }
    }

    /// The newest first, which keeps their number down.
    pub fn discarded(&self) -> impl Iterator<Item = DiscardedList> {
        self.discarded.iter().rev().copied()
    }

    /// Forgets a discarded list, given its `entries`. They are empty if it cannot be read.
    pub fn release(&mut self, list: DiscardedList, entries: &[u8]) {
        let Some(index) = self.discarded.iter().rposition(|it| *it == list) else { return };
        self.discarded.remove(index);
        self.discarded.shrink_to(2 * self.discarded.len());
        for copy in [list.extent, list.mirror] {
            self.remove(copy.file, copy.stored_bytes(), list.is_durable);
        }
        self.note_read(list.extent, entries, list.is_durable);
        Entry::all_in(entries).for_each(|(entry, _)| self.discard(&entry, list.is_durable));
    }

    /// Each file that lists need, with how many bytes of it, and whether they are durable.
    pub fn needed(&self) -> impl Iterator<Item = (u64, u64, bool)> {
        self.needed_bytes.iter().map(|(&(file, is_durable), &bytes)| (file, bytes, is_durable))
    }

    /// The discarded lists, for a checkpoint.
    pub(super) fn records(&self) -> impl Iterator<Item = Record<'static>> {
        self.discarded.iter().filter(|it| it.is_durable).map(|it| Record::DiscardedList {
            extent: it.extent,
            mirror_file: Var(it.mirror.file),
            mirror_offset: Var(it.mirror.offset),
        })
    }

    pub fn replay_needed(&mut self, file: u64, bytes: u64) {
        if file > self.last_uncounted_file {
            self.add(file, bytes, true);
        }
    }

    pub fn replay_discarded(&mut self, extent: Extent, mirror: Extent) {
        if extent.file > self.last_uncounted_file {
            self.discarded.push(DiscardedList { extent, mirror, is_durable: true });
        }
    }

    fn add(&mut self, file: u64, bytes: u64, is_durable: bool) {
        let needed_bytes = self.needed_bytes.entry((file, is_durable)).or_default();
        *needed_bytes = needed_bytes.saturating_add(bytes);
    }

    pub(super) fn remove(&mut self, file: u64, bytes: u64, is_durable: bool) {
        let before = self.needed_bytes.remove(&(file, is_durable)).unwrap_or(0);
        if before > bytes {
            self.needed_bytes.insert((file, is_durable), before - bytes);
        }
    }
}
