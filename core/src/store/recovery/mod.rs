//! From a data directory to a [`Store`](super::Store): the newest checkpoint, then the journals
//! that continue it.
//!
//! Nothing is written until all has been read, so a directory that is refused stays as it was.

mod batch_applier;
mod batch_correction;
mod checkpoint_search;
mod directory;
mod finish;
mod list_read;
mod scan;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use super::batch::Location;
use super::disk::Disk;
use super::file_header::{HEADER_BYTES, Header, Salt, VERSION};
use super::page_read::{PageRead, damage};
use crate::blob::Extent;
use crate::host::FileKind::{Checkpoint, Journal, Mirror};
use crate::host::{
    Action, CounterStarts, Damage, DiskReply, DiskRequest, Event, Failure, FileName, RequestId,
    StartMode, StorageConfig,
};
use crate::marks::Mark;
pub(crate) use batch_applier::{Applied, Replay};
use batch_applier::{BatchApplier, BatchEnd, StoredBatch};
use checkpoint_search::{CheckpointBatches, CheckpointSearch, Progress};
use directory::{Directory, missing};
use list_read::ListRead;
use scan::{Correction, Found, Scan};

#[derive(Debug)]
enum Stage {
    Listing,
    /// A check or a repair looks for the best checkpoint before it applies anything.
    Searching(Box<CheckpointSearch>),
    Scanning(Scan),
    Finished,
}

#[derive(Debug)]
pub(crate) struct Recovery {
    config: StorageConfig,
    starts: CounterStarts,
    disk: Disk<()>,
    directory: Directory,
    stage: Stage,
    applier: BatchApplier,
    /// Set while the scan waits for it.
    list_read: Option<ListRead>,
    /// The lists that were damaged. Their files are set aside once the store is open.
    damaged_lists: Vec<Extent>,
    /// When to repeat a read that has failed.
    retry_ms: Option<u64>,
    /// The checkpoint, its mirror, and the journals read so far.
    files_read: Vec<FileName>,
    /// The oldest format among `files_read`.
    version: u32,
    /// The last batch of any journal.
    last_batch: Option<StoredBatch>,
    /// Where the last journal ends.
    end: Option<Location>,
    salt: Salt,
}

impl Recovery {
    /// `salt` is used if the directory is new.
    pub fn new(config: StorageConfig, starts: CounterStarts, salt: Salt) -> Self {
        let mut disk = Disk::new(starts.disk_requests);
        disk.send((), DiskRequest::List);
        Self {
            applier: BatchApplier::new(config.mode),
            config,
            starts,
            disk,
            directory: Directory::default(),
            stage: Stage::Listing,
            list_read: None,
            damaged_lists: Vec::new(),
            retry_ms: None,
            files_read: Vec::new(),
            version: VERSION,
            last_batch: None,
            end: None,
            salt,
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.applier.events.pop_front().map(Action::Log).or_else(|| self.disk.actions.pop_front())
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Finished)
    }

    /// Whether no broker has stored anything here.
    pub fn is_new(&self) -> bool {
        self.files_read.is_empty() && !self.applier.has_gap()
    }

    /// Otherwise it is for a check or a repair.
    pub fn is_for_serving(&self) -> bool {
        self.config.mode == StartMode::Serve
    }

    /// The highest number that a file has.
    pub fn last_file_number(&self) -> u64 {
        self.directory.files().map(|file| file.number).max().unwrap_or(0)
    }

    /// Whether the last run stopped cleanly.
    pub fn is_clean(&self) -> bool {
        self.applier.is_clean()
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.retry_ms.or(self.disk.deadline_ms())
    }

    /// Call it at the start of each input.
    pub fn set_time(&mut self, now_ms: u64, is_tick: bool) {
        self.disk.set_time(now_ms);
        if is_tick {
            self.disk.check_delay();
        }
    }

    /// Repeats a read that has failed, if it is time.
    pub fn run(&mut self, now_ms: u64) {
        if self.retry_ms.take_if(|retry_ms| *retry_ms <= now_ms).is_none() {
            return;
        }
        let request = match &self.list_read {
            Some(read) => read.request(&self.directory),
            None => match self.current_scan().next() {
                Found::NeedsRead(request) => Some(request),
                _ => None,
            },
        };
        self.disk.send((), request.expect("a read that has failed is repeated"));
    }

    /// The scan that has asked for a read.
    fn current_scan(&mut self) -> &mut Scan {
        match &mut self.stage {
            Stage::Searching(search) => search.scan.as_mut().expect("a file is being read"),
            Stage::Scanning(scan) => scan,
            Stage::Listing | Stage::Finished => unreachable!("a file is being read"),
        }
    }

    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let is_unreadable = matches!(reply, DiskReply::Unreadable(_));
        match (self.disk.complete(id, &reply)?.1, reply) {
            (DiskRequest::List, DiskReply::Files(files)) => {
                self.directory = Directory::new(files)?;
                self.open_first_file(target)?;
            }
            (_, DiskReply::Data(bytes) | DiskReply::Unreadable(bytes))
                if self.list_read.is_some() =>
            {
                let list = self.list_read.as_mut().expect("a list is being read");
                let read = list.verify(bytes, is_unreadable);
                self.retry_ms = list.retry_delay_ms(&read).map(|ms| now_ms + ms);
                if self.retry_ms.is_none() {
                    self.finish_list_read(&read, target)?;
                }
            }
            (_, DiskReply::Data(bytes)) => self.current_scan().fill(bytes),
            (_, DiskReply::Unreadable(bytes)) => {
                self.retry_ms = self.current_scan().fill_unreadable(bytes).map(|ms| now_ms + ms);
            }
            (_, reply) => panic!("the host answered recovery with {reply:?}"),
        }
        while self.disk.is_idle() && self.retry_ms.is_none() {
            if let Some(list) = &self.list_read {
                match list.request(&self.directory) {
                    Some(request) => self.disk.send((), request),
                    None => {
                        self.finish_list_read(&list.verify(Default::default(), false), target)?
                    }
                }
                continue;
            }
            match &mut self.stage {
                Stage::Searching(search) => {
                    let progress = search.next(&self.directory)?;
                    self.salt = search.salt;
                    self.handle_search(progress, target)?;
                }
                Stage::Scanning(scan) => {
                    let found = scan.next();
                    let (location, damage) = (scan.location, scan.damage_in(&found));
                    self.salt = location.salt;
                    self.handle_scan(location.file, found, damage, target)?;
                }
                Stage::Listing | Stage::Finished => break,
            }
        }
        if self.is_done() && !self.is_clean() {
            target.note_crash();
        }
        Ok(())
    }

    fn open_first_file(&mut self, target: &mut impl Replay) -> Result<(), Failure> {
        if self.config.mode != StartMode::Serve
            && let Some(search) = CheckpointSearch::new(&self.directory, self.salt)
        {
            self.stage = Stage::Searching(search.into());
        } else if let Some(newest) = self.directory.newest_checkpoint() {
            self.open(newest);
        } else if let Some(damage) = self.directory.lost_checkpoint() {
            self.applier.report_loss(damage, target)?;
            self.open_journal_after(0);
        } else {
            self.stage = Stage::Finished;
        }
        Ok(())
    }

    fn open(&mut self, file: FileName) {
        let correction = match self.config.mode {
            StartMode::Serve => Correction::Off,
            _ if self.directory.may_be_torn(file) => Correction::AllButLast,
            _ => Correction::All,
        };
        self.start_file(file);
        let size_bytes = self.directory.size_bytes(file).expect("only a listed file is opened");
        self.stage = Stage::Scanning(Scan::new(file, size_bytes, self.salt, correction));
    }

    fn start_file(&mut self, file: FileName) {
        self.files_read.push(file);
        let mirror = Mirror.file(file.number);
        if file.kind == Checkpoint && self.directory.contains(mirror) {
            self.files_read.push(mirror);
        }
        self.applier.start_file(file.kind);
    }

    fn handle_search(
        &mut self,
        progress: Progress,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        match progress {
            Progress::NeedsRead(request) => self.disk.send((), request),
            Progress::Damaged(damage) => self.applier.report(damage)?,
            Progress::Done { checkpoint, is_older } => {
                if is_older {
                    let file = Checkpoint.file(checkpoint.number);
                    self.applier.events.push_back(Event::OlderCheckpointUsed { file });
                }
                self.apply_checkpoint(checkpoint, target)?;
            }
        }
        Ok(())
    }

    fn apply_checkpoint(
        &mut self,
        checkpoint: CheckpointBatches,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let (file, mut end) = (Checkpoint.file(checkpoint.number), HEADER_BYTES as u64);
        self.start_file(file);
        for (offset, bytes) in checkpoint.batches {
            if offset != end {
                self.applier.note_gap(file, end, target);
            }
            end = offset + bytes.len() as u64;
            let mut batch = StoredBatch::new(file, offset, bytes);
            match self.applier.apply(&mut batch, &self.directory, target)? {
                BatchEnd::Continue(journal) => return self.continue_in(journal, file, target),
                // No broker writes a checkpoint that refers into its own stored lists.
                BatchEnd::NeedsList(_) => self.applier.note_gap(file, offset, target),
                BatchEnd::Done => {}
            }
        }
        self.applier.note_gap(file, end, target);
        self.continue_in(file.number, file, target)
    }

    fn handle_scan(
        &mut self,
        file: FileName,
        found: Found,
        damage: Option<Damage>,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        match (found, damage) {
            (Found::NeedsRead(request), _) => self.disk.send((), request),
            (Found::Header(Header::Newer(version)), _) => {
                return Err(Failure::NewerFormat { file, version });
            }
            (Found::Header(Header::Intact(it)), _) => self.version = self.version.min(it.version),
            (Found::Batch { offset, bytes }, _) => {
                let batch = StoredBatch::new(file, offset, bytes);
                self.last_batch = (file.kind == Journal).then(|| batch.clone());
                self.apply(batch, target)?;
            }
            (Found::Corrected { offset, batch }, Some(damage)) => {
                self.applier.report(damage)?;
                let (bytes, corrected_at) = (batch.bytes, Some(batch.at));
                self.apply(
                    StoredBatch { corrected_at, ..StoredBatch::new(file, offset, bytes) },
                    target,
                )?;
            }
            (Found::Gap(_), Some(damage)) => self.applier.report_loss(damage, target)?,
            (Found::End(_), Some(damage)) => self.end_file(damage, target)?,
            (_, damage) => damage.map_or(Ok(()), |damage| self.applier.report(damage))?,
        }
        Ok(())
    }

    fn apply(&mut self, mut batch: StoredBatch, target: &mut impl Replay) -> Result<(), Failure> {
        match self.applier.apply(&mut batch, &self.directory, target)? {
            BatchEnd::Continue(journal) => return self.continue_in(journal, batch.file, target),
            BatchEnd::NeedsList(extent) => {
                Mark::ListReadInReplay.hit();
                self.list_read = Some(ListRead::new(batch, extent));
            }
            BatchEnd::Done => {}
        }
        Ok(())
    }

    /// Damage to one copy of a list costs nothing, so the start goes on with the other.
    fn finish_list_read(
        &mut self,
        read: &PageRead,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let ListRead { batch, extent, .. } = self.list_read.take().expect("a list is being read");
        self.damaged_lists.extend(matches!(read, PageRead::Bad(_)).then_some(extent));
        match (target.take_list(read), read) {
            (true, _) => {
                self.applier.report_loss(damage(extent, "no copy of a list is intact"), target)?
            }
            (false, PageRead::Bad(bad)) => {
                self.applier.events.push_back(Event::Corruption(damage(extent, bad.cause)))
            }
            (false, PageRead::Intact(_)) => {}
        }
        self.apply(batch, target)
    }

    /// Opens the journal that the file `from` names as its successor.
    fn continue_in(
        &mut self,
        journal: u64,
        from: FileName,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let file = Journal.file(journal);
        if self.directory.contains(file) && !self.files_read.contains(&file) {
            self.open(file);
        } else {
            self.applier.report_loss(missing(file), target)?;
            self.skip_rest_of(from);
        }
        Ok(())
    }

    /// Handles the end of a file that names no successor. That is normal for the last journal,
    /// and `damage` for any other file.
    fn end_file(&mut self, damage: Damage, target: &mut impl Replay) -> Result<(), Failure> {
        let Stage::Scanning(scan) = mem::replace(&mut self.stage, Stage::Finished) else {
            unreachable!("a file is being read");
        };
        let Damage { file, offset, .. } = damage;
        if !self.directory.may_be_torn(file) || scan.is_unreadable_from(offset) {
            self.applier.report_loss(damage, target)?;
            self.skip_rest_of(file);
        } else if offset < scan.size_bytes {
            Mark::TornTail.hit();
            self.applier.events.push_back(Event::TornTail { file, offset });
        }
        self.end = Some(Location { offset, ..scan.location });
        Ok(())
    }

    /// Continues with the first journal that has not been read, after damage to `file`.
    fn skip_rest_of(&mut self, file: FileName) {
        let journals = self.files_read.iter().filter(|it| it.kind == Journal);
        let last_read = journals.map(|it| it.number).max();
        self.open_journal_after(last_read.unwrap_or(file.number.saturating_sub(1)));
    }

    fn open_journal_after(&mut self, number: u64) {
        match self.directory.used_journal_after(number) {
            Some(journal) => self.open(journal),
            None => self.stage = Stage::Finished,
        }
    }
}
