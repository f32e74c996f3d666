//! The best checkpoint that a check or a repair can put together.
//!
//! A checkpoint and its mirror hold the same bytes, so each batch is taken from whichever has it
//! intact. If some batch is in neither, an older checkpoint that is whole leads to the same state
//! through its journal.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::format::{BATCH_HEADER_BYTES, HEADER_BYTES, Header, Salt};
use super::scan::{Found, Mending, Scan};
use super::{Mended, Record, recovery};
use crate::host::FileKind::{Checkpoint, Draft, Journal, Mirror};
use crate::host::{Damage, DiskRequest, Failure, FileName};
use crate::wire::Reader;

/// The first format in which a checkpoint has a mirror.
const MIRRORED_VERSION: u32 = 2;

pub(super) type Sizes = BTreeMap<FileName, u64>;

/// The batches of one checkpoint that could be read, by offset.
#[derive(Debug, Default)]
pub(super) struct Pieces {
    pub number: u64,
    pub batches: BTreeMap<u64, Bytes>,
}

impl Pieces {
    fn is_whole(&self) -> bool {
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
    Wants(DiskRequest),
    Damaged(Damage),
    /// With whether a newer checkpoint was passed over.
    Done(Pieces, bool),
}

#[derive(Debug)]
pub(super) struct CheckpointSearch {
    pub scan: Option<Scan>,
    pub salt: Salt,
    /// The checkpoints that have not been tried, oldest first.
    untried: Vec<u64>,
    current: Pieces,
    /// The files of `current` that have not been read, last first.
    unread: Vec<FileName>,
    /// What the checkpoint's header says of its format, and whether its own file has had damage.
    version: Option<u32>,
    is_damaged: bool,
    /// The newest checkpoint, once it has turned out not to be whole.
    newest: Option<Pieces>,
}

impl CheckpointSearch {
    /// `None` if there is nothing to search.
    pub fn new(sizes: &Sizes, salt: Salt) -> Option<Self> {
        let numbers = |kind| sizes.keys().filter(move |it| it.kind == kind).map(|it| it.number);
        let mut found: BTreeSet<_> = numbers(Checkpoint).collect();
        // A mirror may be that of a draft, so alone it counts only if no checkpoint leads anywhere.
        if found.last().is_none_or(|&newest| !sizes.contains_key(&Journal.file(newest))) {
            found.extend(numbers(Mirror).filter(|&it| !sizes.contains_key(&Draft.file(it))));
        }
        let mut search = Self {
            scan: None,
            salt,
            untried: Vec::new(),
            current: Pieces::default(),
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
        self.current = Pieces { number, ..Pieces::default() };
        (self.version, self.is_damaged) = (None, false);
        // The journal's header gives the salt, should the checkpoint's be gone.
        self.unread = [Mirror, Checkpoint, Journal].map(|kind| kind.file(number)).into();
    }

    pub fn next(&mut self, sizes: &Sizes) -> Result<Progress, Failure> {
        loop {
            let progress = if self.scan.is_some() {
                self.read_on()?
            } else if let Some(file) = self.unread.pop() {
                self.open(file, sizes)
            } else {
                self.choose(sizes)
            };
            if let Some(progress) = progress {
                return Ok(progress);
            }
        }
    }

    fn open(&mut self, file: FileName, sizes: &Sizes) -> Option<Progress> {
        // Beside a checkpoint of format 1, a mirror is left over from an upgrade that was given up.
        if file.kind == Mirror && self.version.is_some_and(|it| it < MIRRORED_VERSION) {
            return None;
        }
        self.scan = sizes.get(&file).map(|&size| Scan::new(file, size, self.salt, Mending::All));
        self.is_damaged |= file.kind == Checkpoint && self.scan.is_none();
        let is_due = file.kind == Checkpoint || (file.kind == Mirror && self.version.is_some());
        (self.scan.is_none() && is_due).then(|| Progress::Damaged(recovery::missing(file)))
    }

    fn read_on(&mut self) -> Result<Option<Progress>, Failure> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        let (file, found) = (scan.place.file, scan.next());
        self.salt = scan.place.salt;
        let damage = recovery::damage_in(scan, &found);
        self.is_damaged |= file.kind == Checkpoint && damage.is_some();
        let is_last = match found {
            Found::Wants(request) => return Ok(Some(Progress::Wants(request))),
            Found::Header(Header::Newer(version)) => {
                return Err(Failure::NewerFormat { file, version });
            }
            _ if file.kind == Journal => {
                self.scan = None;
                return Ok(None);
            }
            Found::Header(header) => {
                self.version = self.version.or(header.identity().map(|it| it.version));
                false
            }
            Found::Batch { bytes, .. } | Found::Mended { batch: Mended { bytes, .. }, .. }
                if file.kind == Mirror && !self.is_damaged =>
            {
                ends_file(&bytes)
            }
            Found::Batch { offset, bytes } => {
                let is_last = ends_file(&bytes);
                self.current.batches.insert(offset, bytes);
                is_last
            }
            Found::Mended { offset, batch } => {
                ends_file(self.current.batches.entry(offset).or_insert(batch.bytes))
            }
            Found::Gap(_) => false,
            Found::End(_) => true,
        };
        self.scan.take_if(|_| is_last);
        Ok(damage.map(Progress::Damaged))
    }

    /// Settles on a checkpoint, or begins to read an older one.
    fn choose(&mut self, sizes: &Sizes) -> Option<Progress> {
        let current = mem::take(&mut self.current);
        if current.is_whole() {
            return Some(Progress::Done(current, self.newest.is_some()));
        }
        let is_all_lost = self.newest.get_or_insert(current).batches.is_empty();
        // Without its journal an older checkpoint is out of date, and only better than nothing.
        self.untried.retain(|&it| is_all_lost || sizes.contains_key(&Journal.file(it)));
        let Some(older) = self.untried.pop() else {
            return self.newest.take().map(|newest| Progress::Done(newest, false));
        };
        self.begin(older);
        None
    }
}
