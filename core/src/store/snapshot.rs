//! The contents of a checkpoint, while the broker's state is added to it.
//!
//! That takes many inputs, and whatever is about to change is added first. So records come in any
//! order, and are sorted into sections that a replay can read from the first to the last.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec;
use alloc::vec::Vec;

use bytes::Bytes;

use super::batch::{Batch, Location};
use super::file_header::{HEADER_BYTES, Salt, encode_header};
use super::record::Record;
use crate::host::FileKind;
use crate::memory::{Charge, Meter};
use crate::steps;

/// Batches are small, so that a repair loses little if one is damaged.
const BATCH_BYTES: usize = 4096;
/// What encoding a batch counts for in a budget.
const BATCH_COST: usize = 16;
const SECTIONS: usize = 6;

/// Each record comes after those that it refers to.
fn section_of(record: &Record) -> usize {
    match record {
        Record::Clock { .. } | Record::NextQueueId { .. } | Record::Setting { .. } => 0,
        Record::Exchange { .. } => 1,
        Record::Queue { .. } | Record::DelayQueue { .. } => 2,
        Record::Bind { .. } => 3,
        Record::Stopped {} | Record::Continue { .. } => 5,
        _ => 4,
    }
}

#[derive(Debug)]
pub(super) struct Snapshot {
    location: Location,
    /// The batches that are not encoded yet.
    sections: [VecDeque<Batch>; SECTIONS],
    /// The bytes of the checkpoint's file so far.
    pub parts: Vec<Bytes>,
    /// The bytes that queues need of each file of pages.
    pub live: BTreeMap<u64, u64>,
    /// What [`StoredLists`](super::StoredLists) counted at the start, until a list is seen. With no
    /// list left, such counts are of lists that were lost to damage.
    pub unclaimed: Vec<(u64, u64, bool)>,
    pub is_complete: bool,
    memory_bytes: usize,
    charge: Charge,
}

impl Snapshot {
    pub fn new(number: u64, salt: Salt, meter: &Meter) -> Self {
        let file = FileKind::Checkpoint.file(number);
        Self {
            location: Location { salt, file, offset: HEADER_BYTES as u64 },
            sections: Default::default(),
            parts: vec![encode_header(file, salt)],
            live: BTreeMap::new(),
            unclaimed: Vec::new(),
            is_complete: false,
            memory_bytes: 0,
            charge: meter.charge(0),
        }
    }

    pub fn number(&self) -> u64 {
        self.location.file.number
    }

    /// Of what is encoded.
    pub fn size_bytes(&self) -> u64 {
        self.location.offset
    }

    pub fn push(&mut self, record: Record) {
        let section = &mut self.sections[section_of(&record)];
        if section.is_empty() {
            section.push_back(Batch::default());
        }
        let batch = section.back_mut().expect("there is a batch");
        let before_bytes = batch.len();
        batch.push(record);
        self.memory_bytes += batch.len() - before_bytes;
        self.charge.set(self.memory_bytes);
        if batch.len() >= BATCH_BYTES {
            batch.shrink_to_fit();
            section.push_back(Batch::default());
        }
    }

    /// Notes that a queue, durable or not, still needs so many bytes of a file.
    pub fn keep(&mut self, file: u64, bytes: u64) {
        let live_bytes = self.live.entry(file).or_default();
        *live_bytes = live_bytes.saturating_add(bytes);
    }

    /// Encodes batches as far as `budget` goes, once no more records come. Says whether that is all.
    pub fn encode(&mut self, budget: &mut usize) -> bool {
        while *budget > 0 {
            let Some(mut batch) = self.pop_batch() else { return true };
            while batch.len() < BATCH_BYTES
                && let Some(next) = self.pop_batch()
            {
                batch.append(next);
            }
            let bytes = batch.finish(self.location, None).0.concat();
            self.location.offset += bytes.len() as u64;
            self.parts.push(bytes.into());
            steps::count(1);
            *budget = budget.saturating_sub(BATCH_COST);
        }
        self.sections.iter().all(VecDeque::is_empty)
    }

    fn pop_batch(&mut self) -> Option<Batch> {
        self.sections.iter_mut().find_map(VecDeque::pop_front)
    }
}
