//! When to take a checkpoint, and the order of the steps that make it safe.
//!
//! 1. Create the next journal, and make it and its name durable.
//! 2. At one instant: snapshot the broker, write its unwritten pages, and switch journals.
//! 3. Sync the pages, write and sync the snapshot as a draft and as its mirror, and make all names
//!    durable.
//! 4. Rename the draft, and make that durable. From here recovery starts at the new checkpoint.
//! 5. Delete what only the old checkpoint needed.
//!
//! The first checkpoint creates its draft before all that. So a journal with neither a draft nor a
//! checkpoint shows that a checkpoint is missing.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use super::disk::Step;
use super::format;
use super::{LogIndex, Milestone, Record, Snapshot, Store};
use crate::host::DiskRequest::{Create, Delete, Rename, Sync, SyncDirectory, Write};
use crate::host::{FileKind, FileName, StartMode};
use crate::marks::Mark;

/// A large checkpoint is taken less often: the journal may grow to this multiple of its size.
const JOURNAL_PER_CHECKPOINT: u64 = 4;
/// A journal under this share of the full size is not worth a checkpoint of its own.
const SMALL_JOURNAL_DIVISOR: u64 = 64;
/// A checkpoint waits a millisecond longer for each so many bytes of the last one.
const CHECKPOINT_BYTES_PER_MS: u64 = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Idle,
    Preparing(u64),
    AwaitSnapshot(u64),
    Installing(LogIndex),
    /// The old journal may go once its last batch, with this ticket, is out of the way.
    Installed(LogIndex),
}

#[derive(Debug, Default)]
pub(super) struct Checkpoints {
    stage: Stage,
    /// The files, but for pages, that the next checkpoint replaces.
    chain: Vec<FileName>,
    obsolete: Vec<FileName>,
    last_size_bytes: u64,
    /// The durable pages written since the last snapshot. A replay would hold them in memory.
    pub paged_bytes: u64,
    /// When a checkpoint is due although the journal is not full.
    due_ms: Option<u64>,
    /// There is no journal to continue: the directory is new, under repair, or of an older format.
    pub is_first: bool,
}

impl Checkpoints {
    pub fn new(chain: Vec<FileName>, is_first: bool) -> Self {
        let count = |kind| chain.iter().filter(|file| file.kind == kind).count();
        // Restarts that never fill a journal must not add up to one that is slow to replay.
        let is_due = is_first || count(FileKind::Journal) > 1 || count(FileKind::Mirror) == 0;
        let due_ms = is_due.then_some(0);
        Self { chain, is_first, due_ms, ..Self::default() }
    }

    /// Makes the next one due now.
    pub fn hurry(&mut self) {
        self.due_ms = Some(0);
    }

    pub fn is_idle(&self) -> bool {
        self.stage == Stage::Idle
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.due_ms.filter(|_| self.is_idle())
    }

    pub fn reached(&mut self, milestone: Milestone) {
        self.stage = match (self.stage, milestone) {
            (Stage::Preparing(number), Milestone::JournalCreated) => Stage::AwaitSnapshot(number),
            (Stage::Installing(ticket), Milestone::Installed) => Stage::Installed(ticket),
            unexpected => unreachable!("{unexpected:?}"),
        };
    }
}

impl Store {
    /// Whether there is `times` as much to replay as calls for a checkpoint.
    #[inline]
    pub(super) fn replay_exceeds(&self, times: u64) -> bool {
        let floor_bytes = self.checkpoints.last_size_bytes * JOURNAL_PER_CHECKPOINT;
        let limit = |bytes: u64| bytes.max(floor_bytes).saturating_mul(times);
        self.journal.file_bytes() > limit(self.config.journal_bytes)
            || self.checkpoints.paged_bytes > limit(self.config.page_out_bytes as u64)
    }

    /// Notes that queues have changed, so that a checkpoint may find space to give back.
    pub fn note_change(&mut self, now_ms: u64) {
        let small_bytes = self.config.journal_bytes / SMALL_JOURNAL_DIVISOR;
        if !self.page_files.is_empty() || self.journal.file_bytes() > small_bytes {
            self.plan_checkpoint(now_ms);
        }
    }

    fn plan_checkpoint(&mut self, now_ms: u64) {
        let extra_ms = self.checkpoints.last_size_bytes / CHECKPOINT_BYTES_PER_MS;
        self.checkpoints.due_ms.get_or_insert(now_ms + self.config.checkpoint_delay_ms + extra_ms);
    }

    pub(super) fn advance_checkpoint(&mut self, now_ms: u64, may_start: bool) {
        // Only a checkpoint is stored twice, and damage must not undo a revoked login.
        if self.journal.take_topology_change() {
            self.plan_checkpoint(now_ms);
        }
        if let Stage::Installed(ticket) = self.checkpoints.stage
            && ticket <= self.journal.synced()
        {
            let obsolete = mem::take(&mut self.checkpoints.obsolete);
            self.delete(obsolete);
            (self.checkpoints.stage, self.checkpoints.is_first) = (Stage::Idle, false);
        }
        let is_due = self.checkpoints.due_ms.is_some_and(|due_ms| due_ms <= now_ms);
        if may_start && self.checkpoints.is_idle() && (is_due || self.replay_exceeds(1)) {
            let number = self.numbers.next();
            let file = FileKind::Journal.file(number);
            let parts = [format::header(file, self.salt)].into();
            if self.checkpoints.is_first {
                self.bulk.push(Step::new([Create(FileKind::Draft.file(number))]));
                self.bulk.push(Step::new([SyncDirectory]));
            }
            self.bulk.push(Step::new([Create(file)]));
            self.bulk.push(Step::new([Write { file, offset: 0, parts }, Sync(file)]));
            self.bulk.push(Step::new([SyncDirectory]).reaching(Milestone::JournalCreated));
            self.checkpoints.stage = Stage::Preparing(number);
        }
    }

    pub(super) fn delete(&mut self, files: Vec<FileName>) {
        if !files.is_empty() {
            let requests: Vec<_> = files.into_iter().map(Delete).collect();
            self.bulk.push(Step::new(requests).reaching(Milestone::Deleted));
        }
    }

    /// An empty snapshot, when it is time for one. Fill it and [`install`](Self::install) it
    /// before anything else changes.
    pub fn start_snapshot(&self) -> Option<Snapshot> {
        match self.checkpoints.stage {
            Stage::AwaitSnapshot(number) if !self.is_stopping() => {
                Some(Snapshot::new(number, self.salt))
            }
            _ => None,
        }
    }

    /// Starts writing a checkpoint. Returns the files of pages that should be emptied.
    pub fn install(&mut self, mut snapshot: Snapshot, now_ms: u64) -> BTreeSet<u64> {
        // No client has been served yet, and the pages say what an earlier crash has left in doubt.
        if self.checkpoints.is_first && self.config.mode == StartMode::Serve {
            snapshot.push(Record::Stopped {});
        }
        self.journal.take_topology_change();
        let image = snapshot.finish();
        let (number, parts) = (image.number, image.parts);
        let mut last_batch = LogIndex::default();
        if self.checkpoints.is_first {
            self.journal.found_in(number);
        } else {
            Mark::CheckpointTaken.hit();
            last_batch = self.journal.continue_in(number);
        }

        self.page_files.send(&mut self.bulk);
        let verdict = self.page_files.judge(&image.live, self.space.free_bytes() / 2);
        for file in verdict.to_sync {
            self.bulk.push(Step::new([Sync(file)]));
        }
        let (file, installed) = (FileKind::Draft.file(number), FileKind::Checkpoint.file(number));
        let _charge = Some(self.meter.charge(image.size_bytes as usize));
        let mirror = FileKind::Mirror.file(number);
        let write = |file| [Write { file, offset: 0, parts: parts.clone() }, Sync(file)];
        // The first checkpoint's draft exists already.
        let new = [mirror].into_iter().chain((!self.checkpoints.is_first).then_some(file));
        self.bulk.push(Step::new(new.map(Create).collect::<Vec<_>>()));
        self.bulk.push(Step { _charge, ..Step::new([write(file), write(mirror)].concat()) });
        self.bulk.push(Step::new([SyncDirectory]));
        self.bulk.push(Step::new([Rename { from: file, to: installed }]));
        self.bulk.push(Step::new([SyncDirectory]).reaching(Milestone::Installed));
        self.space.note_written(2 * image.size_bytes);

        let chain = [installed, mirror, FileKind::Journal.file(number)].into();
        let checkpoints = &mut self.checkpoints;
        checkpoints.obsolete = mem::replace(&mut checkpoints.chain, chain);
        checkpoints.obsolete.extend(verdict.to_delete);
        checkpoints.stage = Stage::Installing(last_batch);
        (checkpoints.last_size_bytes, checkpoints.paged_bytes) = (image.size_bytes, 0);
        checkpoints.due_ms = None;
        if verdict.is_untidy {
            self.note_change(now_ms);
        }
        verdict.to_compact
    }
}
