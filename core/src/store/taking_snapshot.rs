//! The store's side of a snapshot: from the switch of journals to the checkpoint's installation.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;

use super::snapshot::Snapshot;
use super::{Entry, EntryKind, Record, Store, StoredLists, Var};
use crate::host::StartMode;

impl Store {
    /// Whether a checkpoint waits for [`begin_snapshot`](Self::begin_snapshot).
    #[inline]
    pub fn wants_snapshot(&self) -> bool {
        self.checkpoints.awaits_snapshot() && !self.is_stopping()
    }

    /// A stop abandons it, and the journals then lead on from the checkpoint before.
    #[inline]
    pub fn is_taking_snapshot(&self) -> bool {
        self.snapshot.is_some() && !self.is_stopping()
    }

    /// From now on, everything must be added to the snapshot before it changes.
    pub fn begin_snapshot(&mut self, lists: &StoredLists) {
        let mut snapshot = self.checkpoints.begin_snapshot(&mut self.journal, &self.meter);
        self.page_files.note_snapshot_begun();
        for (file, bytes, is_durable) in lists.needed() {
            snapshot.keep(file, bytes);
            if is_durable {
                snapshot.push(Record::ListedBytes { file: Var(file), bytes: Var(bytes) });
            }
        }
        lists.records().for_each(|record| snapshot.push(record));
        if lists.discarded().next().is_none() {
            snapshot.unclaimed = lists.needed().collect();
        }
        self.snapshot = Some(Box::new(snapshot));
    }

    fn snapshot(&mut self) -> &mut Snapshot {
        self.snapshot.as_mut().expect("a snapshot has begun")
    }

    pub fn add_to_snapshot(&mut self, record: Record) {
        self.snapshot().push(record);
    }

    /// Notes that a queue, durable or not, still needs so many bytes of a file.
    pub fn keep_for_snapshot(&mut self, file: u64, bytes: u64) {
        self.snapshot().keep(file, bytes);
    }

    /// As [`keep_for_snapshot`](Self::keep_for_snapshot), for all that an entry names.
    pub fn keep_entry_for_snapshot(&mut self, entry: &Entry) {
        let snapshot = self.snapshot();
        entry.needed_extents().for_each(|(extent, bytes)| snapshot.keep(extent.file, bytes));
        if let EntryKind::List(_) = entry.kind {
            snapshot.unclaimed.clear();
        }
    }

    /// Encodes the snapshot, to which all has been added, as far as `budget` goes. At its end this
    /// starts writing the checkpoint, and returns the files of pages that should be emptied.
    pub fn finish_snapshot(
        &mut self,
        lists: &mut StoredLists,
        budget: &mut usize,
        now_ms: u64,
    ) -> Option<BTreeSet<u64>> {
        // No client has been served yet, and the entries of pages already say which messages an
        // earlier run may have delivered. So a crash from here loses no more than a clean stop.
        let is_like_a_stop = self.checkpoints.is_first() && self.config.mode == StartMode::Serve;
        let snapshot = self.snapshot();
        if !core::mem::replace(&mut snapshot.is_complete, true) {
            if is_like_a_stop {
                snapshot.push(Record::Stopped {});
            }
            snapshot.push(Record::Continue { journal: Var(snapshot.number()) });
        }
        let snapshot = *self.snapshot.take_if(|it| it.encode(budget))?;
        for &(file, bytes, is_durable) in &snapshot.unclaimed {
            lists.remove(file, bytes, is_durable);
        }
        self.page_files.send(&mut self.background);
        let cleanup = self.page_files.plan_cleanup(&snapshot.live, self.space.free_bytes() / 2);
        self.space.note_written(2 * snapshot.size_bytes());
        let wants_another = cleanup.wants_another_checkpoint || !snapshot.unclaimed.is_empty();
        self.checkpoints.install(snapshot, &cleanup, &mut self.background, &self.meter);
        if wants_another {
            self.note_change(now_ms);
        }
        Some(cleanup.to_compact)
    }
}
