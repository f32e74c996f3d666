//! The contents of a checkpoint, while they are gathered.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::format::{self, Batch, HEADER_BYTES, Place, Salt};
use super::record::{Record, Var};
use crate::blob::Extent;
use crate::host::FileKind;

/// Batches are small, so that damage to one costs a repair little.
const BATCH_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) struct Snapshot {
    place: Place,
    batch: Batch,
    parts: Vec<Bytes>,
    /// The bytes that queues need of each extent. Queues may share one.
    live: BTreeMap<(u64, u64), u64>,
}

/// A finished [`Snapshot`].
pub(super) struct Image {
    pub number: u64,
    pub parts: Vec<Bytes>,
    pub size_bytes: u64,
    /// The bytes that queues need of each file of pages.
    pub live: BTreeMap<u64, u64>,
}

impl Snapshot {
    pub(super) fn new(number: u64, salt: Salt) -> Self {
        let file = FileKind::Checkpoint.file(number);
        Self {
            place: Place { salt, file, offset: HEADER_BYTES as u64 },
            batch: Batch::default(),
            parts: vec![format::header(file, salt)],
            live: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, record: Record) {
        self.batch.push(record);
        if self.batch.len() >= BATCH_BYTES {
            self.cut();
        }
    }

    /// Notes that a queue, durable or not, still needs `live_bytes` of an extent.
    pub fn keep(&mut self, extent: Extent, live_bytes: u64) {
        self.live.insert((extent.file, extent.offset), live_bytes);
    }

    fn cut(&mut self) {
        let bytes = mem::take(&mut self.batch).seal(self.place, None).0.concat();
        self.place.offset += bytes.len() as u64;
        self.parts.push(bytes.into());
    }

    pub(super) fn finish(mut self) -> Image {
        let number = self.place.file.number;
        self.batch.push(Record::Continue { journal: Var(number) });
        self.cut();
        let mut live = BTreeMap::new();
        for ((file, _), live_bytes) in self.live {
            *live.entry(file).or_default() += live_bytes;
        }
        Image { number, parts: self.parts, size_bytes: self.place.offset, live }
    }
}
