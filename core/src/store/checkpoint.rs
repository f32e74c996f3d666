//! When to take a checkpoint, and the order of the steps that make it safe.
//!
//! 1. Create the next journal, and make it and its name durable.
//! 2. Switch journals. Take a snapshot of the broker as it is at that instant, in slices, and write
//!    its unwritten pages.
//! 3. Sync the pages, write and sync the snapshot as a draft and as its mirror, and make all names
//!    durable.
//! 4. Rename the draft, and make that durable. From here recovery starts at the new checkpoint.
//! 5. Delete the old checkpoint, make that durable, and delete what only it needed.
//!
//! The first checkpoint creates its draft before all that. So a journal with neither a draft nor a
//! checkpoint shows that a checkpoint is missing.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use super::background::{Background, Milestone};
use super::file_header::{Salt, encode_header};
use super::journal::{Journal, LogIndex};
use super::page_files::Cleanup;
use super::pipeline::Step;
use super::snapshot::Snapshot;
use crate::host::DiskRequest::{Create, Rename, Sync, SyncDirectory, Write};
use crate::host::{FileKind, FileName, StorageConfig};
use crate::marks::Mark;
use crate::memory::Meter;

/// A large checkpoint is taken less often: the journal may grow to this multiple of its size.
const JOURNAL_PER_CHECKPOINT: u64 = 4;
/// A journal under this share of the full size is not worth a checkpoint of its own.
const SMALL_JOURNAL_DIVISOR: u64 = 64;
/// A checkpoint waits a millisecond longer for each so many bytes of the last one.
const CHECKPOINT_BYTES_PER_MS: u64 = 1024;
/// A replay may have to hold this share of the memory limit.
const PAGED_SHARE_DIVISOR: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    /// The journal with this number is being created.
    CreatingJournal(u64),
    AwaitingSnapshot(u64),
    /// Holds the index of the old journal's last batch.
    TakingSnapshot(LogIndex),
    Installing(LogIndex),
    /// The old files are deleted once that batch is committed.
    Installed(LogIndex),
}

#[derive(Debug)]
pub(super) struct Checkpoints {
    stage: Stage,
    /// The files, other than pages, that the next checkpoint replaces.
    current: Vec<FileName>,
    /// The files to delete when the checkpoint under way is installed.
    obsolete: Vec<FileName>,
    /// All that a start would read, and what it will once that checkpoint is installed.
    recoverable: BTreeSet<FileName>,
    next_recoverable: BTreeSet<FileName>,
    last_size_bytes: u64,
    /// The durable pages that have left memory since the last snapshot. A replay would hold them.
    paged_bytes: u64,
    /// However large checkpoints are, one is due once that is so much.
    max_paged_bytes: u64,
    /// When a checkpoint is due although the journal is not full.
    due_ms: Option<u64>,
    is_first: bool,
    config: StorageConfig,
    salt: Salt,
}

impl Checkpoints {
    pub fn new(
        current: Vec<FileName>,
        pages: impl Iterator<Item = FileName>,
        is_first: bool,
        config: &StorageConfig,
        memory_limit_bytes: usize,
        salt: Salt,
    ) -> Self {
        let count = |kind| current.iter().filter(|file| file.kind == kind).count();
        // Several journals are merged at once, or many short runs would make a replay slow.
        let is_due = is_first || count(FileKind::Journal) > 1 || count(FileKind::Mirror) == 0;
        Self {
            stage: Stage::Idle,
            recoverable: current.iter().copied().chain(pages).collect(),
            next_recoverable: BTreeSet::new(),
            current,
            obsolete: Vec::new(),
            last_size_bytes: 0,
            paged_bytes: 0,
            max_paged_bytes: memory_limit_bytes as u64 / PAGED_SHARE_DIVISOR,
            due_ms: is_due.then_some(0),
            is_first,
            config: config.clone(),
            salt,
        }
    }

    pub fn reconfigure(&mut self, config: &StorageConfig, memory_limit_bytes: usize) {
        self.max_paged_bytes = memory_limit_bytes as u64 / PAGED_SHARE_DIVISOR;
        self.config = config.clone();
    }

    pub fn recoverable(&self) -> &BTreeSet<FileName> {
        &self.recoverable
    }

    /// Whether there is no journal to continue until a checkpoint is installed: the directory is
    /// new, under repair, or of an older format.
    pub fn is_first(&self) -> bool {
        self.is_first
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.due_ms.filter(|_| self.stage == Stage::Idle)
    }

    pub fn note_durable_page(&mut self, size_bytes: usize) {
        self.paged_bytes += size_bytes as u64;
    }

    /// Whether a restart would replay more than `times` the amount at which a checkpoint is taken.
    #[inline(always)]
    pub fn replay_exceeds(&self, times: u64, journal: &Journal) -> bool {
        let floor_bytes = self.last_size_bytes * JOURNAL_PER_CHECKPOINT;
        let journal_bytes = self.config.journal_bytes.max(floor_bytes);
        let paged_bytes =
            (self.config.page_out_bytes as u64).max(floor_bytes.min(self.max_paged_bytes));
        journal.file_bytes() > journal_bytes.saturating_mul(times)
            || self.paged_bytes > paged_bytes.saturating_mul(times)
    }

    /// Whether deleting `journal` would free enough space to be worth a checkpoint.
    pub fn is_worth_replacing(&self, journal: &Journal) -> bool {
        journal.file_bytes() > self.config.journal_bytes / SMALL_JOURNAL_DIVISOR
    }

    pub fn schedule_soon(&mut self, now_ms: u64) {
        let extra_ms = self.last_size_bytes / CHECKPOINT_BYTES_PER_MS;
        self.due_ms.get_or_insert(now_ms + self.config.checkpoint_delay_ms + extra_ms);
    }

    pub fn schedule_now(&mut self) {
        self.due_ms = Some(0);
    }

    /// Step 1, if a checkpoint is due.
    pub fn start_if_due(&mut self, journal: &Journal, background: &mut Background, now_ms: u64) {
        let is_due = self.due_ms.is_some_and(|due_ms| due_ms <= now_ms);
        if self.stage == Stage::Idle && (is_due || self.replay_exceeds(1, journal)) {
            let number = background.next_file_number();
            let file = FileKind::Journal.file(number);
            let parts = [encode_header(file, self.salt)].into();
            if self.is_first {
                background.push(Step::new([Create(FileKind::Draft.file(number))]));
                background.push(Step::new([SyncDirectory]));
            }
            background.push(Step::new([Create(file)]));
            background.push(Step::new([Write { file, offset: 0, parts }, Sync(file)]));
            background.push(Step::new([SyncDirectory]).reaching(Milestone::JournalCreated));
            self.stage = Stage::CreatingJournal(number);
        }
    }

    pub fn handle_milestone(&mut self, milestone: Milestone) {
        self.stage = match (self.stage, milestone) {
            (Stage::CreatingJournal(number), Milestone::JournalCreated) => {
                Stage::AwaitingSnapshot(number)
            }
            (Stage::Installing(index), Milestone::CheckpointInstalled) => Stage::Installed(index),
            unexpected => unreachable!("{unexpected:?}"),
        };
    }

    pub fn awaits_snapshot(&self) -> bool {
        matches!(self.stage, Stage::AwaitingSnapshot(_))
    }

    /// Switches journals, and returns the empty snapshot of this instant.
    pub fn begin_snapshot(&mut self, journal: &mut Journal, meter: &Meter) -> Snapshot {
        let Stage::AwaitingSnapshot(number) = self.stage else { unreachable!("step 1 is done") };
        journal.take_topology_change();
        self.recoverable.insert(FileKind::Journal.file(number));
        self.stage = Stage::TakingSnapshot(if self.is_first {
            journal.start_first_file(number);
            LogIndex::default()
        } else {
            Mark::CheckpointTaken.hit();
            journal.switch_file(number)
        });
        (self.paged_bytes, self.due_ms) = (0, None);
        Snapshot::new(number, self.salt, meter)
    }

    /// Starts steps 3 and 4. All pages must have been sent to `background`.
    pub fn install(
        &mut self,
        snapshot: Snapshot,
        cleanup: &Cleanup,
        background: &mut Background,
        meter: &Meter,
    ) {
        let Stage::TakingSnapshot(index) = self.stage else { unreachable!("step 2 has begun") };
        self.stage = Stage::Installing(index);
        let (number, size_bytes, parts) =
            (snapshot.number(), snapshot.size_bytes(), snapshot.parts);
        for &file in &cleanup.to_sync {
            background.push(Step::new([Sync(file)]));
        }
        let [draft, mirror, installed] =
            [FileKind::Draft, FileKind::Mirror, FileKind::Checkpoint].map(|it| it.file(number));
        let _charge = Some(meter.charge(size_bytes as usize));
        let write = |file| [Write { file, offset: 0, parts: parts.clone() }, Sync(file)];
        // The first checkpoint's draft exists already.
        let new = [mirror].into_iter().chain((!self.is_first).then_some(draft));
        background.push(Step::new(new.map(Create).collect::<Vec<_>>()));
        background.push(Step { _charge, ..Step::new([write(draft), write(mirror)].concat()) });
        background.push(Step::new([SyncDirectory]));
        background.push(Step::new([Rename { from: draft, to: installed }]));
        background.push(Step::new([SyncDirectory]).reaching(Milestone::CheckpointInstalled));

        let current = [installed, mirror, FileKind::Journal.file(number)].into();
        self.obsolete = mem::replace(&mut self.current, current);
        self.next_recoverable = self.current.iter().chain(&cleanup.needed).copied().collect();
        self.obsolete.extend(&cleanup.to_delete);
        self.last_size_bytes = size_bytes;
    }

    /// Returns the files of step 5, if the checkpoint is installed and the old journal is no longer
    /// being written.
    pub fn finish_if_installed(&mut self, journal: &Journal) -> Option<Vec<FileName>> {
        matches!(self.stage, Stage::Installed(last) if last <= journal.committed()).then(|| {
            (self.stage, self.is_first) = (Stage::Idle, false);
            self.recoverable = mem::take(&mut self.next_recoverable);
            mem::take(&mut self.obsolete)
        })
    }
}
