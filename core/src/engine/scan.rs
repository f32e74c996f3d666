//! Going through all queues for the pages that must be moved or verified.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;
use core::ops::RangeInclusive;

use super::queues::Queues;
use crate::blob::Extent;
use crate::ids::QueueId;
use crate::log::Log;
use crate::queue::{PageKey, Scanned};

/// A check remembers this many shared pages as read, and then starts afresh.
const MAX_REMEMBERED: usize = 1 << 18;

/// What a scan wants next.
#[derive(Debug, Clone, Copy)]
pub(super) enum ScanStep {
    Read(QueueId, PageKey, Extent),
    /// A read that only verifies the mirror of a list.
    Verify(Extent),
    /// It has moved on.
    Nothing,
    /// It waits for a stored list, or has ended.
    Rest,
}

#[derive(Debug, Default)]
pub(super) struct Scan {
    /// The last is the current one.
    queues: Vec<QueueId>,
    position: u64,
    /// The files to empty, now and in the next pass.
    files: BTreeSet<u64>,
    next_files: BTreeSet<u64>,
    /// It verifies all files.
    is_check: bool,
    /// The shared pages that the check has found intact.
    intact: BTreeSet<Extent>,
}

impl Scan {
    pub fn of_everything(queues: &Queues) -> Self {
        Self { queues: queues.ids().collect(), is_check: true, ..Self::default() }
    }

    pub fn add_files(&mut self, files: BTreeSet<u64>) {
        self.next_files.extend(files);
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.queues.is_empty() && self.next_files.is_empty()
    }

    pub fn note_intact(&mut self, extent: Extent) {
        if self.is_check && !self.is_idle() {
            if self.intact.len() == MAX_REMEMBERED {
                self.intact.clear();
            }
            self.intact.insert(extent);
        }
    }

    pub fn step(&mut self, queues: &mut Queues, log: &mut Log) -> ScanStep {
        if self.queues.is_empty() {
            let files = mem::take(&mut self.next_files);
            *self = Self { queues: queues.ids().collect(), files, ..Self::default() };
        }
        let Some(&id) = self.queues.last() else { return ScanStep::Rest };
        let is_due =
            |files: RangeInclusive<u64>| self.is_check || self.files.range(files).next().is_some();
        let scanned = queues.change_unscheduled(id, log, |queue, env| {
            match queue.scan(&mut self.position, is_due, env) {
                Scanned::Page { key, extent, is_shared: true } if self.intact.contains(&extent) => {
                    queue.skip_scan_of(key);
                    Scanned::Passed
                }
                scanned => scanned,
            }
        });
        match scanned.unwrap_or(Scanned::End) {
            Scanned::Page { key, extent, .. } => ScanStep::Read(id, key, extent),
            Scanned::Reading(Some(mirror)) if self.is_check => ScanStep::Verify(mirror),
            Scanned::Reading(_) => ScanStep::Rest,
            Scanned::Passed => ScanStep::Nothing,
            Scanned::End => {
                self.queues.pop();
                self.position = 0;
                if self.queues.is_empty() {
                    *self = Self { next_files: mem::take(&mut self.next_files), ..Self::default() };
                }
                ScanStep::Nothing
            }
        }
    }
}
