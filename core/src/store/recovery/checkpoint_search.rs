//! Finding the most complete checkpoint, for a check or a repair.
//!
//! A checkpoint and its mirror hold the same bytes, so each batch is taken from whichever has it
//! intact. If some batch is in neither, an older checkpoint that is whole leads to the same state
//! through its journal.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::directory::{Directory, missing};
use super::scan::{Correction, Found, Scan};
use crate::host::FileKind::{Checkpoint, Draft, Journal, Mirror};
use crate::host::{Damage, DiskRequest, Failure, FileName};
use crate::store::batch::BATCH_HEADER_BYTES;
use crate::store::correction::Corrected;
use crate::store::file_header::{HEADER_BYTES, Header, Salt};
use crate::store::record::Record;
use crate::wire::Reader;

/// The first format in which a checkpoint has a mirror.
const MIRRORED_VERSION: u32 = 2;

/// The batches of one checkpoint that could be read, by offset.
#[derive(Debug, Default)]
pub(super) struct CheckpointBatches {
    pub number: u64,
    pub batches: BTreeMap<u64, Bytes>,
}

impl CheckpointBatches {
    fn is_complete(&self) -> bool {
        let mut end = HEADER_BYTES as u64;
        for (&offset, batch) in &self.batches {
            if offset != mem::replace(&mut end, offset + batch.len() as u64) {
                return false;
            }
        }
        self.batches.values().next_back().is_some_and(|batch| ends_file(batch))
    }
}

fn ends_file(batch: &[u8]) -> bool {
    let mut reader = Reader::new(&batch[BATCH_HEADER_BYTES..]);
    core::iter::from_fn(|| reader.read().ok()).any(|it| matches!(it, Record::Continue { .. }))
}

#[derive(Debug)]
pub(super) enum Progress {
    /// Carry out this read and give the result to [`CheckpointSearch::scan`].
    NeedsRead(DiskRequest),
    Damaged(Damage),
    Done {
        checkpoint: CheckpointBatches,
        /// A newer checkpoint exists, but is incomplete.
        is_older: bool,
    },
}

#[derive(Debug)]
pub(super) struct CheckpointSearch {
    pub scan: Option<Scan>,
    pub salt: Salt,
    /// The checkpoints that have not been tried, oldest first.
    untried: Vec<u64>,
    current: CheckpointBatches,
    /// The files of `current` that have not been read, last first.
    unread: Vec<FileName>,
    /// The format of `current`, once an intact header has been read.
    version: Option<u32>,
    /// The checkpoint file of `current` has damage, so the mirror's batches are needed.
    is_damaged: bool,
    /// The newest checkpoint, once it has turned out not to be whole.
    newest: Option<CheckpointBatches>,
}

impl CheckpointSearch {
    /// `None` if there is nothing to search.
    pub fn new(directory: &Directory, salt: Salt) -> Option<Self> {
        let numbers =
            |kind| directory.files().filter(move |it| it.kind == kind).map(|it| it.number);
        let mut found: BTreeSet<_> = numbers(Checkpoint).collect();
        // A mirror without a checkpoint may belong to a draft. So it is a candidate only if the
        // newest checkpoint, or its journal, is missing.
        if found.last().is_none_or(|&newest| !directory.contains(Journal.file(newest))) {
            found.extend(numbers(Mirror).filter(|&it| !directory.contains(Draft.file(it))));
        }
        let mut search = Self {
            scan: None,
            salt,
            untried: Vec::new(),
            current: CheckpointBatches::default(),
            unread: Vec::new(),
            version: None,
            is_damaged: false,
            newest: None,
        };
        search.begin(found.pop_last()?);
        search.untried.extend(found);
        Some(search)
    }

    fn begin(&mut self, number: u64) {
        self.current = CheckpointBatches { number, ..CheckpointBatches::default() };
        (self.version, self.is_damaged) = (None, false);
        // The journal's header is read first, for the salt, in case the others are damaged.
        self.unread = [Mirror, Checkpoint, Journal].map(|kind| kind.file(number)).into();
    }

    pub fn next(&mut self, directory: &Directory) -> Result<Progress, Failure> {
        loop {
            let progress = if self.scan.is_some() {
                self.continue_scan()?
            } else if let Some(file) = self.unread.pop() {
                self.open(file, directory)
            } else {
                self.choose(directory)
            };
            if let Some(progress) = progress {
                return Ok(progress);
            }
        }
    }

    fn open(&mut self, file: FileName, directory: &Directory) -> Option<Progress> {
        // Beside a checkpoint of format 1, a mirror is left over from an interrupted upgrade.
        if file.kind == Mirror && self.version.is_some_and(|it| it < MIRRORED_VERSION) {
            return None;
        }
        self.scan = directory
            .size_bytes(file)
            .map(|size| Scan::new(file, size, self.salt, Correction::All));
        self.is_damaged |= file.kind == Checkpoint && self.scan.is_none();
        let is_expected =
            file.kind == Checkpoint || (file.kind == Mirror && self.version.is_some());
        (self.scan.is_none() && is_expected).then(|| Progress::Damaged(missing(file)))
    }

    fn continue_scan(&mut self) -> Result<Option<Progress>, Failure> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let (file, found) = (scan.location.file, scan.next());
        self.salt = scan.location.salt;
        let damage = scan.damage_in(&found);
        self.is_damaged |= file.kind == Checkpoint && damage.is_some();
        let is_last = match found {
            Found::NeedsRead(request) => return Ok(Some(Progress::NeedsRead(request))),
            Found::Header(Header::Newer(version)) => {
                return Err(Failure::NewerFormat { file, version });
            }
            _ if file.kind == Journal => {
                self.scan = None;
                return Ok(None);
            }
            Found::Header(header) => {
                self.version = self.version.or(header.fields().map(|it| it.version));
                false
            }
            Found::Batch { bytes, .. }
            | Found::Corrected { batch: Corrected { bytes, .. }, .. }
                if file.kind == Mirror && !self.is_damaged =>
            {
                ends_file(&bytes)
            }
            Found::Batch { offset, bytes } => {
                let is_last = ends_file(&bytes);
                self.current.batches.insert(offset, bytes);
                is_last
            }
            Found::Corrected { offset, batch } => {
                ends_file(self.current.batches.entry(offset).or_insert(batch.bytes))
            }
            Found::Gap(_) => false,
            Found::End(_) => true,
        };
        self.scan.take_if(|_| is_last);
        Ok(damage.map(Progress::Damaged))
    }

    /// Chooses a checkpoint, or begins to read an older one.
    fn choose(&mut self, directory: &Directory) -> Option<Progress> {
        let current = mem::take(&mut self.current);
        if current.is_complete() {
            return Some(Progress::Done { checkpoint: current, is_older: self.newest.is_some() });
        }
        let is_all_lost = self.newest.get_or_insert(current).batches.is_empty();
        // Without its journal an older checkpoint is out of date, so it is a last resort.
        self.untried.retain(|&it| is_all_lost || directory.contains(Journal.file(it)));
        let Some(older) = self.untried.pop() else {
            return self
                .newest
                .take()
                .map(|checkpoint| Progress::Done { checkpoint, is_older: false });
        };
        self.begin(older);
        None
    }
}
