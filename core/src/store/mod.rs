//! Storage: records and blobs in, disk requests out. `docs/storage.md` has the promises and the
//! formats.

mod checkpoint;
mod checkpoint_search;
mod disk;
mod failed_reads;
mod format;
mod journal;
mod mend;
mod page_files;
mod page_read;
mod record;
mod recovery;
mod scan;
mod snapshot;
mod space;
#[cfg(test)]
mod tests;
mod totals;

use alloc::string::ToString;
use alloc::vec::Vec;

use crate::blob::{Blob, Extent};
use crate::host::{
    Action, Damage, DiskReply, DiskRequest, Failure, FileKind, RequestId, StartMode, StorageConfig,
};
use crate::marks::Mark;
use crate::memory::Meter;
use checkpoint::Checkpoints;
use disk::{Disk, Pipeline, Step};
pub(crate) use failed_reads::FailedReads;
pub(crate) use format::Salt;
pub(crate) use journal::{Journal, LogIndex};
pub(crate) use mend::Mended;
use page_files::PageFiles;
pub(crate) use page_read::{BadRead, PageRead};
pub(crate) use record::{Record, StoredBinding, StoredEntry, StoredId, StoredPage, Var};
pub(crate) use recovery::{Recovery, Replay};
pub(crate) use snapshot::Snapshot;
use space::Space;

/// Everything but the journal goes through one pipeline, whose order makes a checkpoint safe.
type Bulk = Pipeline<Milestone>;

#[derive(Debug, Clone, Copy)]
enum Milestone {
    NamesSynced,
    PagesWritten(Extent),
    JournalCreated,
    Installed,
    Deleted,
}

#[derive(Debug, Clone, Copy)]
enum Asker {
    Journal,
    Bulk,
    Space,
    Read { extent: Extent, has_index: bool },
}

/// All kinds of file draw from one sequence.
#[derive(Debug)]
struct FileNumbers(u64);

impl FileNumbers {
    fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Life {
    /// Recovery is done, and pages may be read, but nothing is written.
    Inspecting,
    /// Waiting for a journal to write to.
    Founding,
    /// Waiting for the start to be on record. Without it, a crash would pass for the clean stop.
    Starting(LogIndex),
    Running,
    Stopping,
    /// Only checking, or not yet started: there is nothing to record.
    Leaving,
}

/// Why the disk cannot take another message now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DiskPressure {
    /// It is catching up.
    Behind,
    /// It may be full, and is being measured.
    Measuring,
    Full,
}

#[derive(Debug)]
pub(crate) struct Store {
    pub journal: Journal,
    page_files: PageFiles,
    checkpoints: Checkpoints,
    bulk: Bulk,
    /// Nothing is built on the files that recovery found until their names are durable.
    are_names_synced: bool,
    space: Space,
    disk: Disk<Asker>,
    numbers: FileNumbers,
    life: Life,
    config: StorageConfig,
    salt: Salt,
    meter: Meter,
    /// The part of the memory that reads have filled.
    loaded: Meter,
}

impl Store {
    pub fn is_running(&self) -> bool {
        self.life == Life::Running
    }

    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_running() && self.config.mode == StartMode::Serve
    }

    /// Whether pages are being verified, after which [`end_inspection`](Self::end_inspection)
    /// must follow.
    pub fn is_inspecting(&self) -> bool {
        self.life == Life::Inspecting
    }

    pub fn end_inspection(&mut self) {
        self.life =
            if self.config.mode == StartMode::Check { Life::Leaving } else { Life::Founding };
    }

    /// Records a clean stop. Nothing may change afterwards.
    pub fn stop(&mut self) {
        self.life = match self.life {
            Life::Starting(_) | Life::Running => {
                self.journal.append(Record::Stopped {});
                Life::Stopping
            }
            Life::Stopping => Life::Stopping,
            _ => Life::Leaving,
        };
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.life, Life::Stopping | Life::Leaving)
    }

    pub fn has_stopped(&self) -> bool {
        self.disk.is_idle()
            && (self.life == Life::Leaving
                || (self.life == Life::Stopping && self.journal.is_at_rest()))
    }

    /// A full disk keeps the stop from being recorded, and waiting might take for ever.
    pub fn failure_to_stop(&self) -> Option<Failure> {
        (self.life == Life::Stopping && self.journal.pipeline.is_stuck()).then(|| Failure::Disk {
            request: "record a clean stop".to_string(),
            cause: "no space left on the device".to_string(),
        })
    }

    /// Whether a message of `size_bytes` must wait. What is in memory may still need the disk.
    #[inline]
    pub fn pressure(&self, size_bytes: usize) -> Option<DiskPressure> {
        let needed_bytes = (self.meter.used_bytes() + 2 * size_bytes) as u64;

        if self.is_stuck() {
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

    /// Whether a write has met a full disk, and has not got through since.
    #[inline]
    pub fn is_stuck(&self) -> bool {
        self.journal.pipeline.is_stuck() || self.bulk.is_stuck()
    }

    /// Whether so much waits for the disk that no more should be added.
    #[inline]
    pub fn is_behind(&self) -> bool {
        let backlog_bytes = self.journal.unwritten_bytes() + self.page_files.unwritten_bytes() / 2;
        backlog_bytes > self.config.page_out_bytes || (self.is_running() && self.replay_exceeds(2))
    }

    pub fn free_bytes(&self) -> u64 {
        self.space.free_bytes()
    }

    /// Keeps an eye on free space, for a publisher who waits for it.
    pub fn watch_space(&mut self) {
        self.space.watch();
    }

    /// The memory that writes under way will free, at most.
    pub fn unwritten_bytes(&self) -> usize {
        self.page_files.unwritten_bytes()
    }

    /// Whether anything that was read is still in memory.
    pub fn has_loaded(&self) -> bool {
        self.loaded.used_bytes() > 0
    }

    /// Whether `extent` is sound as far as is known, and its file is here to stay.
    pub fn keeps(&self, extent: Extent) -> bool {
        self.page_files.keeps(extent)
    }

    /// Gives `blob` a place on disk, with its `index` unless that is empty. It may be dropped at
    /// once: reads find it while it is written.
    pub fn write(&mut self, blob: &Blob, index: Vec<u8>, is_durable: bool) -> Extent {
        if let Some(extent) = blob.written().filter(|&extent| self.keeps(extent)) {
            Mark::BlobWrittenOnce.hit();
            return extent;
        }
        let extent = self.page_files.append(blob, index, &mut self.numbers, &mut self.bulk);
        self.space.note_written(extent.stored_bytes());
        self.checkpoints.paged_bytes += if is_durable { extent.len.into() } else { 0 };
        extent
    }

    /// The page at `extent`, if that takes no request to the disk. Otherwise
    /// [`handle_reply`](Self::handle_reply) brings it. `is_retry` follows a read that went wrong.
    pub fn read(&mut self, extent: Extent, is_retry: bool) -> Option<PageRead> {
        if let Some(blob) = self.page_files.unwritten(extent) {
            Mark::ReadBeforeWritten.hit();
            return Some(PageRead::Sound(blob.clone()));
        }
        let has_index = is_retry || self.is_inspecting();
        let span = if has_index { extent } else { Extent { index_len: 0, ..extent } }.span();
        let end = span.end.min(self.page_files.size_bytes(extent.file));
        if end <= span.start {
            return Some(PageRead::of(extent, Default::default(), has_index, false, &self.loaded));
        }
        let (file, offset) = (FileKind::Pages.file(extent.file), span.start);
        let len = (end - offset) as usize;
        let request = match is_retry {
            true => DiskRequest::Reread { file, offset, len },
            false => DiskRequest::Read { file, offset, len },
        };
        self.disk.ask(Asker::Read { extent, has_index }, request);
        None
    }

    /// Notes lasting damage, and has its file kept for a person to look at. A repair's host keeps
    /// all files anyway.
    pub fn set_aside(&mut self, extent: Extent) {
        self.page_files.note_damage(extent);
        // A file that no queue needs any more may be gone.
        if self.config.mode == StartMode::Serve && self.page_files.size_bytes(extent.file) > 0 {
            self.bulk.push(Step::new([DiskRequest::SetAside(FileKind::Pages.file(extent.file))]));
            // Until then a restart would go back to the damaged page, and count its losses again.
            self.checkpoints.hurry();
        }
    }

    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
    ) -> Result<Option<(Extent, PageRead)>, Failure> {
        let (asker, request) = self.disk.answered(id, &reply)?;
        let is_unreadable = matches!(reply, DiskReply::Unreadable(_));
        match (asker, reply) {
            (Asker::Journal, reply) => {
                if let Some(ticket) = self.journal.pipeline.handle_reply(&request, &reply, now_ms) {
                    self.journal.set_synced(ticket);
                }
            }
            (Asker::Bulk, reply) => match self.bulk.handle_reply(&request, &reply, now_ms) {
                Some(Milestone::PagesWritten(last)) => self.page_files.written_up_to(last),
                Some(Milestone::NamesSynced) => self.are_names_synced = true,
                Some(Milestone::Deleted) => self.space.note_freed(),
                Some(milestone) => self.checkpoints.reached(milestone),
                None => {}
            },
            (Asker::Space, DiskReply::FreeBytes(bytes)) => self.space.set_measured(bytes),
            (
                Asker::Read { extent, has_index },
                DiskReply::Data(bytes) | DiskReply::Unreadable(bytes),
            ) => {
                let read = PageRead::of(extent, bytes, has_index, is_unreadable, &self.loaded);
                return Ok(Some((extent, read)));
            }
            (asker, reply) => panic!("the host answered {asker:?} with {reply:?}"),
        }
        Ok(None)
    }

    /// Starts whatever is due. Call it at the end of each input, when no change is half made.
    pub fn run(&mut self, now_ms: u64) {
        if matches!(self.life, Life::Inspecting | Life::Leaving) {
            return;
        }
        let is_stopping = self.life == Life::Stopping;
        if !self.are_names_synced {
            return self.bulk.run(&mut self.disk, Asker::Bulk, now_ms);
        }
        self.advance_checkpoint(now_ms, !is_stopping);
        match self.life {
            Life::Founding if !self.checkpoints.is_first => {
                self.journal.append(Record::Started {});
                self.life = Life::Starting(self.journal.ticket());
            }
            Life::Starting(ticket) if ticket <= self.journal.synced() && self.space.is_known() => {
                self.life = Life::Running;
                if self.config.mode == StartMode::Serve {
                    self.disk.actions.push_back(Action::Ready);
                }
            }
            _ => {}
        }
        let is_large = self.journal.unwritten_bytes() > self.config.page_out_bytes / 8;
        // Until the first checkpoint is installed, recovery could not find a journal.
        if !self.checkpoints.is_first {
            self.journal.flush(now_ms, self.config.flush_delay_ms, is_large || is_stopping);
        }
        self.journal.pipeline.run(&mut self.disk, Asker::Journal, now_ms);
        if is_stopping {
            return;
        }
        self.page_files.send(&mut self.bulk);
        self.bulk.run(&mut self.disk, Asker::Bulk, now_ms);
        self.space.note_written(self.journal.take_written_bytes());
        if self.space.start_measuring(now_ms, self.config.free_limit_bytes) {
            self.disk.ask(Asker::Space, DiskRequest::MeasureSpace);
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.disk.actions.pop_front()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let others =
            [self.bulk.deadline_ms(), self.checkpoints.deadline_ms(), self.space.deadline_ms()];
        match self.life {
            Life::Inspecting | Life::Leaving => None,
            _ if !self.are_names_synced => self.bulk.deadline_ms(),
            Life::Stopping => self.journal.deadline_ms(),
            _ => others.into_iter().chain([self.journal.deadline_ms()]).flatten().min(),
        }
    }
}

pub(crate) fn damage(extent: Extent, cause: &'static str) -> Damage {
    Damage { file: FileKind::Pages.file(extent.file), offset: extent.offset, cause }
}
