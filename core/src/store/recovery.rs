//! From a data directory to a [`Store`]: the newest checkpoint, then the journals that continue it.
//!
//! Nothing is written until all has been read, so a directory that is refused stays as it was.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use bytes::Bytes;

use super::checkpoint::Checkpoints;
use super::disk::{Disk, Pipeline, Step};
use super::format::{BATCH_HEADER_BYTES, HEADER_BYTES, Header, Place, Salt};
use super::page_files::PageFiles;
use super::scan::{Found, Scan};
use super::space::Space;
use super::{FileNumbers, Journal, Life, Milestone, Record, Store, damage};
use crate::blob::Extent;
use crate::host::FileKind::{Checkpoint, Journal as JournalFile, Pages};
use crate::host::{
    Action, Damage, DiskReply, DiskRequest, Event, Failure, FileName, RequestId, StartMode,
    StorageConfig,
};
use crate::marks::Mark;
use crate::memory::Meter;
use crate::wire::Reader;

/// What records are applied to.
pub(crate) trait Replay {
    /// Applies a record of `batch`, and says whether it made sense.
    fn apply(&mut self, record: Record, batch: &Bytes) -> bool;

    /// Notes that any message so far may have been delivered without a record of it.
    fn note_crash(&mut self);

    /// Notes that records are missing here.
    fn note_gap(&mut self);
}

#[derive(Debug)]
pub(crate) struct Recovery {
    config: StorageConfig,
    disk: Disk<()>,
    sizes: BTreeMap<FileName, u64>,
    scan: Option<Scan>,
    /// The checkpoint and the journals read so far.
    chain: Vec<FileName>,
    /// The files of pages that the checkpoint names.
    page_files: BTreeSet<u64>,
    /// The last batch of any journal, and where it lies.
    last_batch: Option<(FileName, u64, Bytes)>,
    /// Where the last journal ends.
    end: Option<Place>,
    salt: Salt,
    /// Whether the story so far ends with no broker at work.
    is_clean: bool,
    is_damaged: bool,
}

impl Recovery {
    /// `salt` is used if the directory is new.
    pub fn new(config: StorageConfig, salt: Salt) -> Self {
        let mut disk = Disk::new();
        disk.ask((), DiskRequest::List);
        Self {
            config,
            disk,
            sizes: BTreeMap::new(),
            scan: None,
            chain: Vec::new(),
            page_files: BTreeSet::new(),
            last_batch: None,
            end: None,
            salt,
            is_clean: true,
            is_damaged: false,
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.disk.actions.pop_front()
    }

    pub fn is_done(&self) -> bool {
        self.disk.is_idle()
    }

    pub fn is_new(&self) -> bool {
        self.chain.is_empty()
    }

    /// Whether the last broker stopped cleanly.
    pub fn is_clean(&self) -> bool {
        self.is_clean && !self.is_damaged
    }

    pub fn handle_reply(
        &mut self,
        id: RequestId,
        reply: DiskReply,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        self.disk.answered(id, &reply)?;
        match (reply, &mut self.scan) {
            (DiskReply::Files(files), None) => self.begin(files, target)?,
            (DiskReply::Data(bytes), Some(scan)) => scan.fill(bytes),
            (reply, _) => panic!("the host answered recovery with {reply:?}"),
        }
        while let Some(scan) = &mut self.scan {
            let (file, found) = (scan.place.file, scan.next());
            self.salt = scan.place.salt;
            match found {
                Found::Wants(request) => {
                    self.disk.ask((), request);
                    return Ok(());
                }
                Found::Header(Header::Intact(_)) => {}
                Found::Header(Header::Newer(version)) => {
                    return Err(Failure::NewerFormat { file, version });
                }
                Found::Header(Header::Damaged(_)) => {
                    self.damaged(
                        Damage { file, offset: 0, cause: "the header is damaged" },
                        target,
                    )?;
                }
                Found::Gap(offset) => {
                    self.damaged(
                        Damage { file, offset, cause: "a batch fails its checksum" },
                        target,
                    )?;
                }
                Found::Batch { offset, bytes } => {
                    self.apply(file, offset, &bytes.slice(BATCH_HEADER_BYTES..), target)?;
                    self.last_batch = (file.kind == JournalFile).then_some((file, offset, bytes));
                }
                Found::End(offset) => self.end_file(offset, target)?,
            }
        }
        if !self.is_clean() {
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
        if let Some(&file) = self.sizes.keys().find(|file| file.number >= 1 << 62) {
            let cause = "its number is too high for a broker's file, so move it away";
            return Err(Failure::Corrupt(Damage { file, offset: 0, cause }));
        }
        if let Some(&newest) = self.sizes.keys().rfind(|file| file.kind == Checkpoint) {
            self.open(newest);
        } else if let Some(journal) = self.used_journal_after(0) {
            let file = Checkpoint.file(journal.number);
            self.damaged(Damage { file, offset: 0, cause: "the file is missing" }, target)?;
            self.open(journal);
        } else if let Some(pages) = self.sizes.keys().find(|file| file.kind == Pages) {
            let cause = "no checkpoint says what it holds";
            self.damaged(Damage { file: *pages, offset: 0, cause }, target)?;
        }
        Ok(())
    }

    /// A journal that holds more than its header. None is written to before the one that leads
    /// to it is complete.
    fn used_journal_after(&self, number: u64) -> Option<FileName> {
        let mut later = self.sizes.range(JournalFile.file(number + 1)..=JournalFile.file(u64::MAX));
        later.find(|&(_, &size_bytes)| size_bytes > HEADER_BYTES as u64).map(|(&file, _)| file)
    }

    fn open(&mut self, file: FileName) {
        self.chain.push(file);
        self.scan = Some(Scan::new(file, self.sizes[&file], self.salt));
    }

    fn apply(
        &mut self,
        file: FileName,
        offset: u64,
        batch: &Bytes,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        let nonsense = Damage { file, offset, cause: "a record contradicts those before it" };
        let mut reader = Reader::new(batch);
        while !reader.is_empty() {
            let Ok(record) = reader.read() else { return self.damaged(nonsense, target) };
            match record {
                Record::Continue { journal } => return self.go_on(file, journal.0, target),
                Record::Started {} => {
                    if !self.is_clean {
                        target.note_crash();
                    }
                    self.is_clean = false;
                }
                Record::Stopped {} => self.is_clean = true,
                Record::Page { page } if !self.holds(page.extent) => {
                    self.damaged(damage(page.extent, "the file is missing or cut short"), target)?;
                }
                // After damage, records about what it swallowed are to be expected.
                record if !target.apply(record, batch) && !self.is_damaged => {
                    self.damaged(nonsense.clone(), target)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn holds(&mut self, extent: Extent) -> bool {
        self.page_files.insert(extent.file);
        let size_bytes = self.sizes.get(&Pages.file(extent.file)).copied().unwrap_or(0);
        extent.offset.saturating_add(extent.len.into()) <= size_bytes
    }

    fn go_on(
        &mut self,
        from: FileName,
        number: u64,
        target: &mut impl Replay,
    ) -> Result<(), Failure> {
        // A running broker takes checkpoints, so one says nothing about how that broker ended.
        // Only the checkpoint that founds a directory is followed by a start.
        if from.kind == Checkpoint {
            self.is_clean = false;
        }
        let file = JournalFile.file(number);
        if self.sizes.contains_key(&file) && !self.chain.contains(&file) {
            self.open(file);
            return Ok(());
        }
        self.damaged(Damage { file, offset: 0, cause: "the file is missing" }, target)?;
        self.skip_to_journal_after(from);
        Ok(())
    }

    fn end_file(&mut self, offset: u64, target: &mut impl Replay) -> Result<(), Failure> {
        let Scan { place, size_bytes, .. } = self.scan.take().expect("a file is being read");
        let file = place.file;
        if file.kind == Checkpoint || self.used_journal_after(file.number).is_some() {
            self.damaged(
                Damage { file, offset, cause: "its last batch is damaged or missing" },
                target,
            )?;
            self.skip_to_journal_after(file);
            return Ok(());
        }
        if offset < size_bytes {
            Mark::TornTail.hit();
            self.log(Event::TornTail { file, offset });
        }
        self.end = Some(Place { offset, ..place });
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
    fn damaged(&mut self, damage: Damage, target: &mut impl Replay) -> Result<(), Failure> {
        if self.config.mode == StartMode::Serve {
            Mark::CorruptionRefused.hit();
            return Err(Failure::Corrupt(damage));
        }
        self.is_damaged = true;
        target.note_gap();
        self.log(Event::Corruption(damage));
        Ok(())
    }

    fn log(&mut self, event: Event) {
        self.disk.actions.push_back(Action::Log(event));
    }

    pub fn finish(self, meter: &Meter) -> Store {
        let Self { config, disk, sizes, chain, page_files, last_batch, end, salt, .. } = self;
        let is_serving = config.mode == StartMode::Serve;
        let is_needed = |file: &FileName| match file.kind {
            Pages => page_files.contains(&file.number),
            _ => chain.contains(file),
        };
        let leftovers = sizes.keys().copied().filter(|file| !is_needed(file)).collect();
        let page_sizes = sizes.iter().filter(|(file, _)| file.kind == Pages && is_needed(file));
        let page_sizes = page_sizes.map(|(file, &size_bytes)| (file.number, size_bytes));

        let mut journal = Journal::new(
            end.unwrap_or(Place { salt, file: JournalFile.file(0), offset: 0 }),
            meter,
        );
        // The last batch may be in the page cache alone, and must be durable before anything is
        // built on it. If its sync failed, the kernel has marked it clean, so it is written again.
        if let Some((file, offset, bytes)) = last_batch.filter(|_| is_serving) {
            let write = DiskRequest::Write { file, offset, parts: [bytes].into() };
            journal.pipeline.push(Step::new([write, DiskRequest::Sync(file)]));
        }
        // A torn tail goes before anything is written over it. Two torn writes could otherwise add
        // up to the batch that this recovery has done without.
        if let Some(Place { file, offset, .. }) =
            end.filter(|end| is_serving && end.offset < sizes[&end.file])
        {
            let truncate = DiskRequest::Truncate { file, len: offset };
            journal.pipeline.push(Step::new([truncate, DiskRequest::Sync(file)]));
        }
        let mut bulk = Pipeline::new();
        // After a kill, the name of the checkpoint that was read may not be durable yet.
        bulk.push(Step::new([DiskRequest::SyncDirectory]).reaching(Milestone::NamesSynced));

        let mut store = Store {
            journal,
            page_files: PageFiles::new(page_sizes, config.page_file_bytes, salt),
            numbers: FileNumbers(sizes.keys().map(|file| file.number).max().unwrap_or(0)),
            checkpoints: Checkpoints::new(chain, end.is_none() || !is_serving),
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
