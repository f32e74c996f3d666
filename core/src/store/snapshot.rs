//! The contents of a checkpoint, while the broker's state is added to it.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::batch::{Batch, Location};
use super::file_header::{HEADER_BYTES, Salt, encode_header};
use super::record::{Record, Var};
use crate::blob::Extent;
use crate::host::FileKind;

/// Batches are small, so that a repair loses little if one is damaged.
const BATCH_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) struct Snapshot {
    location: Location,
    batch: Batch,
    parts: Vec<Bytes>,
    /// The bytes that queues need of each extent. Queues may share one.
    live: BTreeMap<(u64, u64), u64>,
}

/// A finished [`Snapshot`], as the bytes of a checkpoint file.
pub(super) struct EncodedSnapshot {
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
            location: Location { salt, file, offset: HEADER_BYTES as u64 },
            batch: Batch::default(),
            parts: vec![encode_header(file, salt)],
            live: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, record: Record) {
        self.batch.push(record);
        if self.batch.len() >= BATCH_BYTES {
            self.finish_batch();
        }
    }

    /// Notes that a queue, durable or not, still needs `live_bytes` of an extent.
    pub fn keep(&mut self, extent: Extent, live_bytes: u64) {
        self.live.insert((extent.file, extent.offset), live_bytes);
    }

    fn finish_batch(&mut self) {
        let bytes = mem::take(&mut self.batch).finish(self.location, None).0.concat();
        self.location.offset += bytes.len() as u64;
        self.parts.push(bytes.into());
    }

    pub(super) fn finish(mut self) -> EncodedSnapshot {
        let number = self.location.file.number;
        self.batch.push(Record::Continue { journal: Var(number) });
        self.finish_batch();
        let mut live = BTreeMap::new();
        for ((file, _), live_bytes) in self.live {
            *live.entry(file).or_default() += live_bytes;
        }
        EncodedSnapshot { number, parts: self.parts, size_bytes: self.location.offset, live }
    }
}
