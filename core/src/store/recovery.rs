//! From a data directory to a [`Store`]: the newest checkpoint, then the journals that continue it.
//!
//! Nothing is written until all has been read, so a directory that is refused stays as it was.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::checkpoint::Checkpoints;
use super::checkpoint_search::{CheckpointSearch, Pieces, Progress, Sizes};
use super::disk::{Disk, Pipeline, Step};
use super::format::{BATCH_HEADER_BYTES, HEADER_BYTES, Header, Place, Salt, VERSION};
use super::page_files::PageFiles;
use super::scan::{Found, Mending, Scan};
use super::space::Space;
use super::totals::Totals;
use super::{FileNumbers, Journal, Life, Milestone, Record, Store, damage};
use crate::blob::Extent;
use crate::host::FileKind::{Checkpoint, Draft, Journal as JournalFile, Mirror, Pages};
use crate::host::{
    Action, Damage, DiskReply, DiskRequest, Event, Failure, FileName, RequestId, StartMode,
    StorageConfig,
};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::wire::Reader;

const MAX_FILE_NUMBER: u64 = 1 << 62;

/// What records are applied to.
pub(crate) trait Replay {
    /// Applies a record of `batch`, and says whether it made sense.
    fn apply(&mut self, record: Record, batch: &Bytes) -> bool;

    /// Notes that any message so far may have been delivered without a record of it.
    fn note_crash(&mut self);

    /// Notes that records are missing here.
    fn note_gap(&mut self);

    /// Notes that the message which has just been applied must not be delivered.
    fn note_damaged_message(&mut self);
}

#[derive(Debug)]
pub(crate) struct Recovery {
    config: StorageConfig,
    disk: Disk<()>,
    sizes: Sizes,
    /// A check or a repair does this before it applies anything.
    search: Option<CheckpointSearch>,
    scan: Option<Scan>,
    /// When to try again with a read that the disk has failed.
    retry_ms: Option<u64>,
    /// The checkpoint and the journals read so far.
    chain: Vec<FileName>,
    /// The oldest format among them.
    version: u32,
    /// The files of pages that the checkpoint names, and those of them that are missing or short.
    page_files: BTreeSet<u64>,
    short_files: BTreeSet<u64>,
    /// The last batch of any journal, and where it lies.
    last_batch: Option<(FileName, u64, Bytes)>,
    /// Where the last journal ends.
    end: Option<Place>,
    salt: Salt,
    /// Whether the last broker so far stopped cleanly.
    is_clean: bool,
    /// Whether records are missing.
    has_gap: bool,
    /// Of the file that is being read, and whether it has a gap that they do not include yet.
    totals: Totals,
    has_uncounted_gap: bool,
}

pub(super) fn missing(file: FileName) -> Damage {
    Damage { file, offset: 0, cause: "the file is missing" }
}

/// What is wrong with what a scan has found, given that its file should go on.
pub(super) fn damage_in(scan: &Scan, found: &Found) -> Option<Damage> {
    match *found {
        Found::Header(Header::Damaged(_)) => Some(scan.damage(0, "the header is damaged")),
        Found::Mended { offset, ref batch } => {
            Mark::BatchMended.hit();
            let cause = "one byte is wrong, and the checksum of its batch shows what it was";
            Some(Damage { file: scan.place.file, offset: offset + batch.at as u64, cause })
        }
        Found::Gap(offset) => Some(scan.damage(offset, "a batch fails its checksum")),
        Found::End(offset) => Some(scan.damage(offset, "its last batch is damaged or missing")),
        Found::Wants(_) | Found::Header(_) | Found::Batch { .. } => None,
    }
}

impl Recovery {
    /// `salt` is used if the directory is new.
    pub fn new(config: StorageConfig, salt: Salt) -> Self {
        let mut disk = Disk::new();
        disk.ask((), DiskRequest::List);
        Self {
            config,
            disk,
            sizes: Sizes::new(),
            search: None,
            scan: None,
            retry_ms: None,
            chain: Vec::new(),
            version: VERSION,
            page_files: BTreeSet::new(),
            short_files: BTreeSet::new(),
            last_batch: None,
            end: None,
            salt,
            is_clean: true,
            has_gap: false,
            totals: Totals::default(),
            has_uncounted_gap: false,
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.disk.actions.pop_front()
    }

    pub fn is_done(&self) -> bool {
        self.disk.is_idle() && self.retry_ms.is_none()
    }

    /// Whether no broker has stored anything here.
    pub fn is_new(&self) -> bool {
        self.chain.is_empty() && !self.has_gap
    }

    /// Whether the last broker stopped cleanly.
    pub fn is_clean(&self) -> bool {
        self.is_clean && !self.has_gap
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.retry_ms
    }

    /// Asks again for a read that has failed, if it is time.
    pub fn run(&mut self, now_ms: u64) {
        if self.retry_ms.take_if(|retry_ms| *retry_ms <= now_ms).is_some() {
            let Found::Wants(request) = self.reading().next() else {
                unreachable!("a scan asks again for what it was not given");
            };
            self.disk.ask((), request);
        }
    }

    /// The scan that has asked for a read.
    fn reading(&mut self) -> &mut Scan {
        let scan = self.search.as_mut().map_or(&mut self.scan, |search| &mut search.scan);
        scan.as_mut().expect("a file is being read")
    }

    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        now_ms: u64,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        match (self.disk.answered(id, &reply)?.1, reply) {
            (DiskRequest::List, DiskReply::Files(files)) => self.begin(files, target)?,
            (_, DiskReply::Data(bytes)) => self.reading().fill(bytes),
            (_, DiskReply::Unreadable(bytes)) => {
                self.retry_ms = self.reading().fill_unreadable(bytes).map(|ms| now_ms + ms);
            }
            (_, reply) => panic!("the host answered recovery with {reply:?}"),
        }
        while self.is_done() && (self.search_on(target)? || self.scan_on(target)?) {}
        if self.is_done() && !self.is_clean() {
            target.note_crash();
        }
        Ok(())
    }

    fn begin(
        &mut self,
        files: Vec<(FileName, u64)>,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        self.sizes = files.into_iter().collect();
        // New files get higher numbers, and the host lists none past the range of a name. Not even
        // a repair may trade the old files for such.
        if let Some(&file) = self.sizes.keys().find(|file| file.number >= MAX_FILE_NUMBER) {
            let cause = "its number is too high for a broker's file, so move it away";
            return Err(Failure::Corrupt(Damage { file, offset: 0, cause }));
        }
        if self.config.mode != StartMode::Serve
            && let Some(search) = CheckpointSearch::new(&self.sizes, self.salt)
        {
            self.search = Some(search);
        } else if let Some(&newest) = self.sizes.keys().rfind(|file| file.kind == Checkpoint) {
            self.open(newest);
        } else if let Some(orphan) = self.file_that_needs_a_checkpoint() {
            let cause = "no checkpoint says what it holds";
            let damage = match orphan.kind {
                Pages => Damage { file: orphan, offset: 0, cause },
                _ => missing(Checkpoint.file(orphan.number)),
            };
            self.lose(damage, target)?;
            if let Some(journal) = self.used_journal_after(0) {
                self.open(journal);
            }
        }
        Ok(())
    }

    /// Until its first checkpoint is installed, a directory holds only drafts, each with an unused
    /// journal and a mirror at most.
    fn file_that_needs_a_checkpoint(&self) -> Option<FileName> {
        let has_draft = |file: &FileName| self.sizes.contains_key(&Draft.file(file.number));
        let mut files = self.sizes.keys().copied();
        self.used_journal_after(0).or_else(|| files.find(|it| it.kind == Pages || !has_draft(it)))
    }

    /// A journal that holds more than its header. None is written to before the one that leads
    /// to it is complete.
    fn used_journal_after(&self, number: u64) -> Option<FileName> {
        let mut later = self.sizes.range(JournalFile.file(number + 1)..=JournalFile.file(u64::MAX));
        later.find(|&(_, &size_bytes)| size_bytes > HEADER_BYTES as u64).map(|(&file, _)| file)
    }

    /// Whether a crash may have cut the last write to `file` short.
    fn may_be_torn(&self, file: FileName) -> bool {
        file.kind == JournalFile && self.used_journal_after(file.number).is_none()
    }

    fn open(&mut self, file: FileName) {
        let mending = match self.config.mode {
            StartMode::Serve => Mending::None,
            _ if self.may_be_torn(file) => Mending::AllButLast,
            _ => Mending::All,
        };
        self.enter(file);
        self.scan = Some(Scan::new(file, self.sizes[&file], self.salt, mending));
    }

    fn enter(&mut self, file: FileName) {
        self.chain.push(file);
        (self.totals, self.has_uncounted_gap) = Default::default();
        if file.kind == Checkpoint {
            let mirror = Mirror.file(file.number);
            self.chain.extend(self.sizes.contains_key(&mirror).then_some(mirror));
            // A running broker takes checkpoints. One that does not says so.
            self.is_clean = false;
        }
    }

    /// Takes the next step of the search for a checkpoint, and says whether there is one.
    fn search_on(&mut self, target: &mut impl Replay) -> Result<bool, Failure> {
        let Some(search) = &mut self.search else { return Ok(false) };
        match search.next(&self.sizes)? {
            Progress::Wants(request) => self.disk.ask((), request),
            Progress::Damaged(damage) => self.report(damage)?,
            Progress::Done(pieces, is_older) => {
                (self.salt, self.search) = (search.salt, None);
                if is_older {
                    self.log(Event::OlderCheckpointUsed { file: Checkpoint.file(pieces.number) });
                }
                self.apply_pieces(pieces, target)?;
            }
        }
        Ok(true)
    }

    fn apply_pieces(&mut self, pieces: Pieces, target: &mut impl Replay) -> Result<(), Failure> {
        let (file, mut end) = (Checkpoint.file(pieces.number), HEADER_BYTES as u64);
        self.enter(file);
        for (offset, batch) in pieces.batches {
            if offset != end {
                self.note_gap(file, end, target);
            }
            end = offset + batch.len() as u64;
            if self.apply(file, offset, &batch, None, target)? {
                return Ok(());
            }
        }
        self.note_gap(file, end, target);
        self.go_on(file, file.number, target)
    }

    /// Takes the next step in the file that is being read, and says whether there is one.
    fn scan_on(&mut self, target: &mut impl Replay) -> Result<bool, Failure> {
        let Some(scan) = &mut self.scan else { return Ok(false) };
        let (file, found) = (scan.place.file, scan.next());
        self.salt = scan.place.salt;
        let damage = damage_in(scan, &found);
        match (found, damage) {
            (Found::Wants(request), _) => self.disk.ask((), request),
            (Found::Header(Header::Newer(version)), _) => {
                return Err(Failure::NewerFormat { file, version });
            }
            (Found::Header(Header::Intact(it)), _) => self.version = self.version.min(it.version),
            (Found::Batch { offset, bytes }, _) => {
                self.apply(file, offset, &bytes, None, target)?;
                self.last_batch = (file.kind == JournalFile).then_some((file, offset, bytes));
            }
            (Found::Mended { offset, batch }, Some(damage)) => {
                self.report(damage)?;
                self.apply(file, offset, &batch.bytes, Some(batch.at), target)?;
            }
            (Found::Gap(_), Some(damage)) => self.lose(damage, target)?,
            (Found::End(_), Some(damage)) => self.end_file(damage, target)?,
            (_, damage) => damage.map_or(Ok(()), |damage| self.report(damage))?,
        }
        Ok(true)
    }

    /// Applies a batch, in which the byte at index `mended` was wrong. Says whether it ends its file.
    fn apply(
        &mut self,
        file: FileName,
        offset: u64,
        batch: &Bytes,
        mended: Option<usize>,
        target: &mut impl Replay,
    ) -> Result<bool, Failure> {
        let nonsense = Damage { file, offset, cause: "a record contradicts those before it" };
        let mut reader = Reader::new(&batch[BATCH_HEADER_BYTES..]);
        while !reader.is_empty() {
            let Ok(record) = reader.read::<Record>() else {
                return self.lose(nonsense, target).map(|()| false);
            };
            self.totals.count(&record);
            if let Some(page) = record.page() {
                self.require(page.extent)?;
            }
            match record {
                Record::Continue { journal } => {
                    return self.go_on(file, journal.0, target).map(|()| true);
                }
                Record::Started {} => {
                    if !self.is_clean {
                        target.note_crash();
                    }
                    self.is_clean = false;
                }
                Record::Stopped {} => self.is_clean = true,
                Record::BlockChecksums { .. } => {}
                Record::Totals { messages, settings } => {
                    self.count_gap(Totals { messages: messages.0, settings: settings.0 });
                }
                // After a gap, records about what it swallowed are to be expected.
                record if !target.apply(record, batch) && !self.has_gap => {
                    self.lose(nonsense.clone(), target)?;
                }
                Record::Message { record, .. } => {
                    let end = batch.len() - reader.rest().len();
                    if mended.is_some_and(|at| (end - record.0.len()..end).contains(&at)) {
                        target.note_damaged_message();
                    }
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// Compares what has been read with what had been `written` at this point.
    fn count_gap(&mut self, written: Totals) {
        let read = mem::replace(&mut self.totals, written);
        if mem::take(&mut self.has_uncounted_gap) {
            self.log(Event::LostRecordsCounted {
                messages: written.messages.saturating_sub(read.messages),
                settings: written.settings.saturating_sub(read.settings),
            });
        }
    }

    /// A page that its file does not hold is applied all the same, so that reading it counts the loss.
    fn require(&mut self, extent: Extent) -> Result<(), Failure> {
        self.page_files.insert(extent.file);
        let size_bytes = self.sizes.get(&Pages.file(extent.file)).copied().unwrap_or(0);
        if extent.span().end > size_bytes && self.short_files.insert(extent.file) {
            self.report(damage(extent, "the file is missing or cut short"))?;
        }
        Ok(())
    }

    fn go_on(
        &mut self,
        from: FileName,
        number: u64,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let file = JournalFile.file(number);
        if self.sizes.contains_key(&file) && !self.chain.contains(&file) {
            self.open(file);
            return Ok(());
        }
        self.lose(missing(file), target)?;
        self.skip_to_journal_after(from);
        Ok(())
    }

    /// Ends a file that names no next one. `damage` is what that means unless a crash explains it.
    fn end_file(&mut self, damage: Damage, target: &mut impl Replay) -> Result<(), Failure> {
        let scan = self.scan.take().expect("a file is being read");
        let Damage { file, offset, .. } = damage;
        if !self.may_be_torn(file) || scan.is_unreadable_from(offset) {
            self.lose(damage, target)?;
            self.skip_to_journal_after(file);
        } else if offset < scan.size_bytes {
            Mark::TornTail.hit();
            self.log(Event::TornTail { file, offset });
        }
        self.end = Some(Place { offset, ..scan.place });
        Ok(())
    }

    fn skip_to_journal_after(&mut self, file: FileName) {
        self.scan = None;
        let read = self.chain.iter().filter(|it| it.kind == JournalFile).map(|it| it.number).max();
        if let Some(next) = self.used_journal_after(read.unwrap_or(file.number.saturating_sub(1))) {
            self.open(next);
        }
    }

    /// Refuses the directory, or when it is being inspected, reports the damage and goes on.
    fn report(&mut self, damage: Damage) -> Result<(), Failure> {
        if self.config.mode == StartMode::Serve {
            Mark::CorruptionRefused.hit();
            return Err(Failure::Corrupt(damage));
        }
        self.log(Event::Corruption(damage));
        Ok(())
    }

    /// Reports damage that has cost records.
    fn lose(&mut self, damage: Damage, target: &mut impl Replay) -> Result<(), Failure> {
        let Damage { file, offset, .. } = damage;
        self.report(damage)?;
        self.note_gap(file, offset, target);
        Ok(())
    }

    fn note_gap(&mut self, file: FileName, offset: u64, target: &mut impl Replay) {
        (self.has_gap, self.has_uncounted_gap) = (true, true);
        target.note_gap();
        self.log(Event::RecordsLost { file, offset });
    }

    fn log(&mut self, event: Event) {
        self.disk.actions.push_back(Action::Log(event));
    }

    pub fn finish(mut self, meter: &Meter) -> Store {
        let is_serving = self.config.mode == StartMode::Serve;
        let resumes = is_serving && !self.is_new();
        // An upgrade writes to no old file, so until its checkpoint is installed nothing has changed.
        let goes_on = resumes && self.version == VERSION;
        if resumes && !goes_on {
            self.log(Event::Upgrading { from: self.version, to: VERSION });
        }
        let Self { config, disk, sizes, mut chain, page_files, last_batch, end, salt, .. } = self;
        chain.retain(|file| sizes.contains_key(file));
        let is_needed = |file: &FileName| match file.kind {
            Pages => page_files.contains(&file.number),
            _ => chain.contains(file),
        };
        let mut leftovers: Vec<_> = sizes.keys().copied().filter(|file| !is_needed(file)).collect();
        let page_sizes = sizes.iter().filter(|(file, _)| file.kind == Pages && is_needed(file));
        let page_sizes = page_sizes.map(|(file, &size_bytes)| (file.number, size_bytes));
        // A new file must not get the number of a missing one.
        let missing = page_files.range(..MAX_FILE_NUMBER / 2).copied();
        let last_number = sizes.keys().map(|file| file.number).chain(missing).max().unwrap_or(0);
        let page_files = PageFiles::new(page_sizes, config.page_file_bytes, salt);
        // If this start is interrupted, the next must find what this one found.
        if !resumes {
            chain.append(&mut leftovers);
        }

        let mut journal = Journal::new(
            end.unwrap_or(Place { salt, file: JournalFile.file(0), offset: 0 }),
            self.totals,
            meter,
        );
        // The last batch may be in the page cache alone, and must be durable before anything is
        // built on it. If its sync failed, the kernel has marked it clean, so it is written again.
        if let Some((file, offset, bytes)) = last_batch.filter(|_| goes_on) {
            let write = DiskRequest::Write { file, offset, parts: [bytes].into() };
            journal.pipeline.push(Step::new([write, DiskRequest::Sync(file)]));
        }
        // A torn tail goes before anything is written over it. Two torn writes could otherwise add
        // up to the batch that this recovery has done without.
        if let Some(Place { file, offset, .. }) =
            end.filter(|end| goes_on && end.offset < sizes[&end.file])
        {
            let truncate = DiskRequest::Truncate { file, len: offset };
            journal.pipeline.push(Step::new([truncate, DiskRequest::Sync(file)]));
        }
        let mut bulk = Pipeline::new();
        // The mirror of a checkpoint that was given up must be gone before the journal goes on, or a
        // repair could take it for the newest state.
        let is_given_up =
            |file: &mut FileName| file.kind == Mirror && file.number > chain[0].number;
        let given_up: Vec<_> =
            leftovers.extract_if(.., is_given_up).map(DiskRequest::Delete).collect();
        if !given_up.is_empty() {
            bulk.push(Step::new(given_up));
        }
        // After a kill, the name of the checkpoint that was read may not be durable yet.
        bulk.push(Step::new([DiskRequest::SyncDirectory]).reaching(Milestone::NamesSynced));

        let mut store = Store {
            journal,
            page_files,
            numbers: FileNumbers(last_number),
            checkpoints: Checkpoints::new(chain, !goes_on),
            bulk,
            are_names_synced: false,
            space: Space::new(),
            disk: disk.hand_over(),
            life: if is_serving { Life::Founding } else { Life::Inspecting },
            config,
            salt,
            loaded: meter.part(),
            meter: meter.clone(),
        };
        store.delete(leftovers);
        store
    }
}
