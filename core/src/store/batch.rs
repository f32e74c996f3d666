//! Batches: the checksummed runs of records in journals and checkpoints.
//!
//! ```text
//! marker 4 | length u64 | records' checksum u32 | own checksum u32 | records
//! ```

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::file_header::{Salt, magic};
use super::record::Record;
use crate::blob::Blob;
use crate::host::FileName;
use crate::message::Message;
use crate::wire::{Field, LongBytes, Reader};

pub(super) const BATCH_MARKER: [u8; 4] = *b"\xF0LVB";
pub(super) const BATCH_HEADER_BYTES: usize = 20;
/// A longer batch also stores its checksum after each block of this size. A wrong byte in it can
/// then be corrected as reliably as in a short batch.
pub(super) const BLOCK_BYTES: usize = 16 * 1024;

/// Where a batch lies. Its checksum covers this, so it is valid nowhere else.
#[derive(Debug, Clone, Copy)]
pub(super) struct Location {
    pub salt: Salt,
    pub file: FileName,
    pub offset: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct BatchHeader {
    pub len: u64,
    pub checksum: u32,
}

impl BatchHeader {
    pub fn encode(self, location: Location) -> [u8; BATCH_HEADER_BYTES] {
        let mut bytes = [0; BATCH_HEADER_BYTES];
        bytes[..4].copy_from_slice(&BATCH_MARKER);
        bytes[4..12].copy_from_slice(&self.len.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.checksum.to_be_bytes());
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(magic(location.file.kind));
        for number in [location.salt.0, location.file.number, location.offset] {
            hasher.update(&number.to_be_bytes());
        }
        hasher.update(&bytes[..16]);
        bytes[16..].copy_from_slice(&hasher.finalize().to_be_bytes());
        bytes
    }

    /// The header at the start of `bytes`, if one was written for `location`.
    pub fn decode(bytes: &[u8], location: Location) -> Option<Self> {
        let mut reader = Reader::new(bytes.strip_prefix(&BATCH_MARKER)?);
        let header = Self { len: reader.read().ok()?, checksum: reader.read().ok()? };
        bytes.starts_with(&header.encode(location)).then_some(header)
    }
}

/// Hashes `pieces`, which have about `size_bytes` in all. Returns the hasher, and the checksums that
/// it had after each full block.
pub(super) fn hash_by_block<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    size_bytes: usize,
) -> (crc32fast::Hasher, Vec<u8>) {
    let mut checksums = Vec::with_capacity(size_bytes / BLOCK_BYTES * size_of::<u32>());
    let (mut hasher, mut room_bytes) = (crc32fast::Hasher::new(), BLOCK_BYTES);
    for mut part in pieces {
        while let Some(end_of_block) = part.split_off(..room_bytes) {
            hasher.update(end_of_block);
            hasher.clone().finalize().encode(&mut checksums);
            room_bytes = BLOCK_BYTES;
        }
        hasher.update(part);
        room_bytes -= part.len();
    }
    (hasher, checksums)
}

/// A batch that is being filled. Recovery applies all of its records or none.
#[derive(Debug, Default)]
pub(super) struct Batch {
    /// The bytes before `tail`. A large message is a part of its own, so that it is not copied.
    parts: Vec<Bytes>,
    parts_bytes: usize,
    tail: Vec<u8>,
    /// The large messages among `parts`, and their size. Their memory is counted elsewhere.
    blobs: Vec<Blob>,
    blob_bytes: usize,
}

impl Batch {
    #[inline]
    pub fn len(&self) -> usize {
        self.parts_bytes + self.tail.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.parts_bytes - self.blob_bytes + self.tail.capacity()
    }

    #[inline]
    pub fn push(&mut self, record: Record) {
        record.encode(&mut self.tail);
    }

    #[inline]
    pub fn push_message(&mut self, message: Message, is_shared: bool) {
        Record::encode_message_prefix(message, is_shared, &mut self.tail);
        let Some(blob) = message.shared() else {
            return self.tail.extend_from_slice(message.record());
        };
        self.parts_bytes += self.tail.len() + blob.bytes().len();
        self.blob_bytes += blob.bytes().len();
        self.parts
            .extend([mem::take(&mut self.tail).into_boxed_slice().into(), blob.bytes().clone()]);
        self.blobs.push(blob.clone());
    }

    pub fn shrink_to_fit(&mut self) {
        self.tail.shrink_to_fit();
    }

    /// Adds the records of another batch, without copying them.
    pub fn append(&mut self, other: Self) {
        self.parts_bytes += self.tail.len() + other.parts_bytes;
        self.parts.push(mem::replace(&mut self.tail, other.tail).into_boxed_slice().into());
        self.parts.extend(other.parts);
        self.blobs.extend(other.blobs);
        self.blob_bytes += other.blob_bytes;
    }

    /// The bytes to write at `location`, with `first` before the other records, and the blobs that they
    /// borrow from.
    pub fn finish(mut self, location: Location, first: Option<Record>) -> (Vec<Bytes>, Vec<Blob>) {
        let mut head = Vec::with_capacity(2 * BATCH_HEADER_BYTES);
        head.resize(BATCH_HEADER_BYTES, 0);
        first.iter().for_each(|record| record.encode(&mut head));
        let (header, first) = head.split_at_mut(BATCH_HEADER_BYTES);
        let parts = self.parts.iter().map(|part| &part[..]);
        let pieces = [&*first].into_iter().chain(parts).chain([&self.tail[..]]);
        let (mut hasher, checksums) = hash_by_block(pieces, self.len());
        if !checksums.is_empty() {
            let start = self.tail.len();
            Record::BlockChecksums { checksums: LongBytes(&checksums) }.encode(&mut self.tail);
            hasher.update(&self.tail[start..]);
        }
        let (len, checksum) = ((first.len() + self.len()) as u64, hasher.finalize());
        header.copy_from_slice(&BatchHeader { len, checksum }.encode(location));
        self.parts.insert(0, head.into());
        self.parts.push(self.tail.into());
        self.parts.retain(|part| !part.is_empty());
        (self.parts, self.blobs)
    }
}
