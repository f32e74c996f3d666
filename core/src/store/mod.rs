//! Storage: records and blobs in, disk requests out. `docs/storage.md` has the promises and the
//! formats.

mod background;
mod backups;
mod batch;
mod checkpoint;
mod correction;
mod disk;
mod entry;
mod failed_reads;
mod file_header;
mod journal;
mod page_files;
mod page_read;
mod pipeline;
mod record;
mod recovery;
mod snapshot;
mod space;
mod stored_lists;
mod taking_snapshot;
#[cfg(test)]
mod tests;
mod totals;

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use crate::blob::{Blob, Extent};
use crate::host::manage::BackupFile;
use crate::host::{
    Action, DiskReply, DiskRequest, Failure, FileKind, RequestId, StartMode, StorageConfig,
};
use crate::marks::Mark;
use crate::memory::Meter;
use background::{Background, Milestone};
use backups::Backups;
use checkpoint::Checkpoints;
pub(crate) use correction::Corrected;
use disk::Disk;
pub(crate) use entry::{
    Changes, Entry, EntryKind, FileRanges, LANE_SHIFT, ListDetails, MAX_SERIAL, NEVER, PageDetails,
};
pub(crate) use failed_reads::PageFailures;
pub(crate) use file_header::Salt;
pub(crate) use journal::{HeldRecords, Journal, LogIndex};
pub(crate) use page_files::FileHold;
use page_files::{PageFiles, Stream};
pub(crate) use page_read::{BadRead, PageRead, damage};
use pipeline::Step;
pub(crate) use record::{Record, StoredBinding, StoredEntry, StoredId, StoredKey, StoredPage, Var};
pub(crate) use recovery::{Applied, Recovery, Replay};
use snapshot::Snapshot;
use space::FreeSpace;
pub(crate) use stored_lists::{DiscardedList, StoredLists};

/// The part of the store that sent a disk request, and gets the reply.
#[derive(Debug, Clone, Copy)]
enum Sender {
    Journal,
    Background,
    FreeSpace,
    PageRead { extent: Extent, has_index: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// A check or a repair is reading every page. Nothing is written.
    Inspecting,
    /// There may be no journal to write to yet.
    AwaitingJournal,
    /// The batch with [`Record::Started`] is not committed yet. Clients must wait for it, or a
    /// crash would be mistaken for the clean stop before it.
    Starting(LogIndex),
    Running,
    /// [`Record::Stopped`] is being written.
    Stopping,
    /// A check has ended, or the broker stops before it has started. Nothing is written.
    StoppingWithoutRecord,
}

/// Why the disk cannot take another message now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiskPressure {
    /// Too many writes are waiting.
    Behind,
    /// It may be full, and is being measured.
    Measuring,
    Full,
    /// It has left a request unanswered for too long.
    Slow,
}

/// Why a page is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteFor {
    /// To free memory.
    Memory,
    /// To free memory that a replay would need again.
    DurableMemory,
    Snapshot,
}

/// What recovery prepares for [`Store::new`].
struct Parts {
    journal: Journal,
    page_files: PageFiles,
    checkpoints: Checkpoints,
    background: Background,
    disk: Disk<Sender>,
}

#[derive(Debug)]
pub(crate) struct Store {
    pub journal: Journal,
    page_files: PageFiles,
    checkpoints: Checkpoints,
    backups: Backups,
    /// That of the checkpoint under way, until it is complete.
    snapshot: Option<Box<Snapshot>>,
    background: Background,
    /// Nothing is built on the files that recovery found until their names are durable.
    are_names_synced: bool,
    space: FreeSpace,
    disk: Disk<Sender>,
    state: State,
    config: StorageConfig,
    meter: Meter,
    /// The memory of the pages that were read from the disk.
    read_meter: Meter,
}

impl Store {
    fn new(parts: Parts, config: StorageConfig, meter: &Meter) -> Self {
        let Parts { journal, page_files, checkpoints, background, disk } = parts;
        let is_serving = config.mode == StartMode::Serve;
        Self {
            journal,
            page_files,
            checkpoints,
            backups: Backups::default(),
            snapshot: None,
            background,
            are_names_synced: false,
            space: FreeSpace::new(),
            disk,
            state: if is_serving { State::AwaitingJournal } else { State::Inspecting },
            config,
            meter: meter.clone(),
            read_meter: meter.part(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_running() && self.config.mode == StartMode::Serve
    }

    /// Whether pages are being verified, after which [`end_inspection`](Self::end_inspection)
    /// must follow.
    pub fn is_inspecting(&self) -> bool {
        self.state == State::Inspecting
    }

    pub fn end_inspection(&mut self) {
        self.state = match self.config.mode {
            StartMode::Check => State::StoppingWithoutRecord,
            _ => State::AwaitingJournal,
        };
    }

    /// Records a clean stop. Nothing may change afterwards.
    pub fn stop(&mut self) {
        self.state = match self.state {
            State::Starting(_) | State::Running => {
                self.journal.append(Record::Stopped {});
                State::Stopping
            }
            State::Stopping => State::Stopping,
            _ => State::StoppingWithoutRecord,
        };
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.state, State::Stopping | State::StoppingWithoutRecord)
    }

    pub fn has_stopped(&self) -> bool {
        self.disk.is_idle()
            && (self.state == State::StoppingWithoutRecord
                || (self.state == State::Stopping && self.journal.is_idle()))
    }

    /// The failure to report if a full disk prevents a clean stop. Space might never be freed, so
    /// the broker does not wait for it.
    pub fn failure_to_stop(&self) -> Option<Failure> {
        (self.state == State::Stopping && self.journal.pipeline.waits_for_space()).then(|| {
            Failure::Disk {
                request: "record a clean stop".to_string(),
                cause: "no space left on the device".to_string(),
            }
        })
    }

    /// Whether a message of `size_bytes` must wait. Space is reserved for all that is in memory.
    #[inline(always)]
    pub fn pressure(&self, size_bytes: usize) -> Option<DiskPressure> {
        let needed_bytes = (self.meter.used_bytes() + 2 * size_bytes) as u64;

        if self.is_slow() {
            Some(DiskPressure::Slow)
        } else if self.is_stuck() {
            Some(DiskPressure::Full)
        } else if self.space.free_bytes()
            < self.config.free_limit_bytes.saturating_add(needed_bytes)
        {
            Some(if self.space.is_measuring() {
                DiskPressure::Measuring
            } else {
                DiskPressure::Full
            })
        } else if self.is_behind() {
            Some(DiskPressure::Behind)
        } else {
            None
        }
    }

    /// Whether a request has gone unanswered for too long.
    #[inline]
    pub fn is_slow(&self) -> bool {
        self.disk.is_slow()
    }

    /// Call it at the start of each input.
    #[inline]
    pub fn set_time(&mut self, now_ms: u64, is_tick: bool) {
        self.disk.set_time(now_ms);
        if is_tick {
            self.disk.check_delay();
        }
    }

    /// Whether a write found the disk full, and has not succeeded since.
    #[inline]
    pub fn is_stuck(&self) -> bool {
        self.journal.pipeline.waits_for_space() || self.background.pipeline.waits_for_space()
    }

    /// Whether so much waits for the disk that no more should be added.
    #[inline]
    pub fn is_behind(&self) -> bool {
        let backlog_bytes = self.journal.unwritten_bytes() + self.page_files.backlog_bytes() / 2;
        backlog_bytes > self.config.page_out_bytes
            || (self.is_running() && self.checkpoints.replay_exceeds(2, &self.journal))
    }

    pub fn free_bytes(&self) -> u64 {
        self.space.free_bytes()
    }

    /// Asks for another measurement of free space, for a publisher who waits for it.
    pub fn watch_space(&mut self) {
        self.space.watch();
    }

    /// The memory that writes under way will free, at most.
    pub fn unwritten_bytes(&self) -> usize {
        self.page_files.unwritten_bytes()
    }

    /// The memory of what was read and is still there.
    pub fn loaded_bytes(&self) -> usize {
        self.read_meter.used_bytes()
    }

    /// Whether `extent` has no known damage, and its file is not being compacted or deleted.
    pub fn keeps(&self, extent: Extent) -> bool {
        self.page_files.may_reference(extent)
    }

    /// Says whether one more page may refer to an extent that is written already.
    pub fn reuse(&mut self, extent: Extent, purpose: WriteFor) -> bool {
        let is_kept = self.keeps(extent);
        if is_kept && purpose != WriteFor::Snapshot {
            self.page_files.note_newer_reference(extent);
        }
        is_kept
    }

    /// Starts writing `blob`, with its `index` unless that is empty. The caller may drop the blob at
    /// once, because reads are served from memory until it is written.
    pub fn write(&mut self, blob: &Blob, index: Vec<u8>, purpose: WriteFor) -> Extent {
        if let Some(extent) = blob.written().filter(|&extent| self.reuse(extent, purpose)) {
            Mark::BlobWrittenOnce.hit();
            return extent;
        }
        self.append(Stream::Main, blob, index, purpose)
    }

    /// Writes a list twice, in different files, since many messages would be lost with it.
    pub fn write_list(&mut self, entries: &[u8]) -> [Extent; 2] {
        let blob = Blob::from_vec(entries.into(), &self.meter);
        [Stream::Main, Stream::Mirror]
            .map(|it| self.append(it, &blob, Vec::new(), WriteFor::Memory))
    }

    fn append(&mut self, stream: Stream, blob: &Blob, index: Vec<u8>, purpose: WriteFor) -> Extent {
        let extent = self.page_files.append(stream, blob, index, &mut self.background);
        self.space.note_written(extent.stored_bytes());
        if purpose != WriteFor::Snapshot {
            self.page_files.note_newer_reference(extent);
        }
        if purpose == WriteFor::DurableMemory {
            self.note_durable_page(extent.len as usize);
        }
        extent
    }

    /// Notes that memory has been freed which a replay would need.
    pub fn note_durable_page(&mut self, size_bytes: usize) {
        self.checkpoints.note_durable_page(size_bytes);
    }

    pub fn hold(&mut self, extent: Extent) -> FileHold {
        self.page_files.hold(extent.file)
    }

    /// The page at `extent`, if that takes no request to the disk. Otherwise
    /// [`handle_reply`](Self::handle_reply) returns it. Set `is_retry` after a read that failed.
    pub fn read(&mut self, extent: Extent, is_retry: bool) -> Option<PageRead> {
        if let Some((blob, start)) = self.page_files.unwritten(extent) {
            Mark::ReadBeforeWritten.hit();
            let (bytes, len) = (blob.bytes(), extent.len as usize);
            let part = || Blob::new(bytes.slice(start..start + len), &self.meter);
            return Some(PageRead::Intact(if bytes.len() == len { blob.clone() } else { part() }));
        }
        let has_index = is_retry || self.is_inspecting();
        let span = if has_index { extent } else { Extent { index_len: 0, ..extent } }.span();
        let end = span.end.min(self.page_files.size_bytes(extent.file));
        if end <= span.start {
            return Some(PageRead::verify(
                extent,
                Default::default(),
                has_index,
                false,
                &self.read_meter,
            ));
        }
        let (file, offset) = (FileKind::Pages.file(extent.file), span.start);
        let len = (end - offset) as usize;
        let request = match is_retry {
            true => DiskRequest::Reread { file, offset, len },
            false => DiskRequest::Read { file, offset, len },
        };
        self.disk.send(Sender::PageRead { extent, has_index }, request);
        None
    }

    /// Notes permanent damage, and asks the host to keep the file for an operator. In a repair the
    /// host keeps all files anyway. Says whether the damage is news.
    pub fn set_aside(&mut self, extent: Extent) -> bool {
        let is_news = self.page_files.note_damage(extent);
        // A file that no queue needs any more may be gone.
        if self.config.mode == StartMode::Serve && self.page_files.size_bytes(extent.file) > 0 {
            self.background
                .push(Step::new([DiskRequest::SetAside(FileKind::Pages.file(extent.file))]));
            // Until the next checkpoint, a restart would read the page and count its losses again.
            self.checkpoints.schedule_now();
        }
        is_news
    }

    /// Notes that messages have come or gone, and not just pages.
    #[inline]
    pub fn note_use(&mut self) {
        self.page_files.note_use();
    }

    /// Notes that queues have changed, so that a checkpoint may be able to free space.
    pub fn note_change(&mut self, now_ms: u64) {
        if !self.page_files.is_empty() || self.checkpoints.is_worth_replacing(&self.journal) {
            self.checkpoints.schedule_soon(now_ms);
        }
    }

    pub fn reconfigure(&mut self, config: &StorageConfig, memory_limit_bytes: usize) {
        self.checkpoints.reconfigure(config, memory_limit_bytes);
        self.config = config.clone();
        self.space.watch();
    }

    pub fn backup_count(&self) -> usize {
        self.backups.len()
    }

    pub fn has_backup(&self, id: u64) -> bool {
        self.backups.contains(id)
    }

    /// `None` if a checkpoint must be taken first, which is under way then.
    pub fn begin_backup(&mut self, id: u64) -> Option<Vec<BackupFile>> {
        self.backups.begin(id, self.checkpoints.recoverable(), self.journal.committed_end())
    }

    pub fn end_backup(&mut self, id: u64) {
        self.background.delete(self.backups.end(id));
    }

    /// Returns the page that was read, if the reply is to a [`read`](Self::read).
    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<Option<(Extent, PageRead)>, Failure> {
        let (sender, request) = self.disk.complete(id, &reply)?;
        let is_unreadable = matches!(reply, DiskReply::Unreadable(_));
        match (sender, reply) {
            (Sender::Journal, reply) => {
                if let Some(index) = self.journal.pipeline.handle_reply(&request, &reply, now_ms) {
                    self.journal.set_committed(index);
                }
            }
            (Sender::Background, reply) => {
                match self.background.pipeline.handle_reply(&request, &reply, now_ms) {
                    Some(Milestone::PagesWritten { first, last }) => {
                        self.page_files.note_written(first..=last)
                    }
                    Some(Milestone::NamesSynced) => self.are_names_synced = true,
                    Some(Milestone::FilesDeleted) => self.space.note_freed(),
                    Some(milestone) => self.checkpoints.handle_milestone(milestone),
                    None => {}
                }
            }
            (Sender::FreeSpace, DiskReply::FreeBytes(bytes)) => self.space.set_measured(bytes),
            (
                Sender::PageRead { extent, has_index },
                DiskReply::Data(bytes) | DiskReply::Unreadable(bytes),
            ) => {
                let read =
                    PageRead::verify(extent, bytes, has_index, is_unreadable, &self.read_meter);
                return Ok(Some((extent, read)));
            }
            (sender, reply) => panic!("the host answered {sender:?} with {reply:?}"),
        }
        Ok(None)
    }

    /// Starts whatever is due. Call it at the end of each input, when no change is half made.
    pub fn run(&mut self, now_ms: u64) {
        if matches!(self.state, State::Inspecting | State::StoppingWithoutRecord) {
            return;
        }
        let is_stopping = self.state == State::Stopping;
        if !self.are_names_synced {
            return self.background.pipeline.run(&mut self.disk, Sender::Background, now_ms);
        }
        // Only a checkpoint has a mirror, and damage to the journal must not undo a revoked login.
        if self.journal.take_topology_change() {
            self.checkpoints.schedule_soon(now_ms);
        }
        if self.page_files.take_ended_holds() {
            self.note_change(now_ms);
        }
        if let Some(obsolete) = self.checkpoints.finish_if_installed(&self.journal) {
            self.background.delete(self.backups.spare(obsolete));
        }
        if !is_stopping {
            self.checkpoints.start_if_due(&self.journal, &mut self.background, now_ms);
        }
        match self.state {
            State::AwaitingJournal if !self.checkpoints.is_first() => {
                self.journal.append(Record::Started {});
                self.state = State::Starting(self.journal.request_commit());
            }
            State::Starting(index)
                if index <= self.journal.committed() && self.space.is_known() =>
            {
                self.state = State::Running;
                if self.config.mode == StartMode::Serve {
                    self.disk.actions.push_back(Action::Ready);
                }
            }
            _ => {}
        }
        let is_large = self.journal.unwritten_bytes() > self.config.page_out_bytes / 8;
        // Until the first checkpoint is installed, recovery could not find a journal.
        if !self.checkpoints.is_first() {
            self.journal.flush(now_ms, self.config.flush_delay_ms, is_large || is_stopping);
        }
        self.journal.pipeline.run(&mut self.disk, Sender::Journal, now_ms);
        if is_stopping {
            return;
        }
        self.page_files.send(&mut self.background);
        self.background.pipeline.run(&mut self.disk, Sender::Background, now_ms);
        self.space.note_written(self.journal.take_written_bytes());
        if self.space.start_measuring(now_ms, self.config.free_limit_bytes) {
            self.disk.send(Sender::FreeSpace, DiskRequest::MeasureSpace);
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.disk.poll_action()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let others = [
            self.background.pipeline.deadline_ms(),
            self.checkpoints.deadline_ms(),
            self.space.deadline_ms(),
        ];
        let own_ms = match self.state {
            State::Inspecting | State::StoppingWithoutRecord => None,
            _ if !self.are_names_synced => self.background.pipeline.deadline_ms(),
            State::Stopping => self.journal.deadline_ms(),
            _ => others.into_iter().chain([self.journal.deadline_ms()]).flatten().min(),
        };
        own_ms.into_iter().chain(self.disk.deadline_ms()).min()
    }
}
