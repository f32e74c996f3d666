//! The framing of files: a header, and for journals and checkpoints, checksummed batches.
//!
//! ```text
//! header  magic 8 | version u32 | file number u64 | salt u64 | checksum u32      (written twice)
//! batch   marker 4 | length u64 | records' checksum u32 | own checksum u32 | records
//! ```

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::record::Record;
use crate::blob::Blob;
use crate::host::{FileKind, FileName};
use crate::message::Message;
use crate::wire::{Field, Reader};

pub(super) const VERSION: u32 = 1;
const HEADER_COPY_BYTES: usize = 32;
pub(super) const HEADER_BYTES: usize = 2 * HEADER_COPY_BYTES;
pub(super) const BATCH_MARKER: [u8; 4] = *b"\xF0LVB";
pub(super) const BATCH_HEADER_BYTES: usize = 20;

/// A secret of one data directory. It keeps the body of a message from posing as a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Salt(pub u64);

fn magic(kind: FileKind) -> &'static [u8; 8] {
    match kind {
        FileKind::Journal => b"LEVERETJ",
        FileKind::Pages => b"LEVERETP",
        FileKind::Checkpoint | FileKind::Draft => b"LEVERETC",
    }
}

pub(super) fn header(file: FileName, salt: Salt) -> Bytes {
    let mut copy = magic(file.kind).to_vec();
    VERSION.encode(&mut copy);
    file.number.encode(&mut copy);
    salt.0.encode(&mut copy);
    crc32fast::hash(&copy).encode(&mut copy);
    copy.repeat(2).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    Intact(Salt),
    /// With the salt, if one of the two copies is intact.
    Damaged(Option<Salt>),
    Newer(u32),
}

pub(super) fn read_header(file: FileName, bytes: &[u8]) -> Header {
    let Some(bytes) = bytes.get(..HEADER_BYTES) else { return Header::Damaged(None) };
    let (first, second) = bytes.split_at(HEADER_COPY_BYTES);
    let salt_of = |copy: &[u8]| {
        let salt = Salt(Reader::new(&copy[20..]).read().ok()?);
        header(file, salt).starts_with(copy).then_some(salt)
    };
    let version = Reader::new(&first[8..]).read().unwrap_or(0);
    // Damage can put any number where one copy has its version.
    let is_agreed = first.starts_with(magic(file.kind)) && first[..12] == second[..12];
    match (salt_of(first), salt_of(second)) {
        (Some(salt), Some(_)) => Header::Intact(salt),
        (None, None) if is_agreed && version > VERSION => Header::Newer(version),
        (first, second) => Header::Damaged(first.or(second)),
    }
}

/// Where a batch lies. Its checksum covers this, so it is valid nowhere else.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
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
    fn encode(self, place: Place) -> Vec<u8> {
        let mut bytes = BATCH_MARKER.to_vec();
        self.len.encode(&mut bytes);
        self.checksum.encode(&mut bytes);
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(magic(place.file.kind));
        for number in [place.salt.0, place.file.number, place.offset] {
            hasher.update(&number.to_be_bytes());
        }
        hasher.update(&bytes);
        hasher.finalize().encode(&mut bytes);
        bytes
    }

    /// The header at the start of `bytes`, if one was written for `place`.
    pub fn decode(bytes: &[u8], place: Place) -> Option<Self> {
        let mut reader = Reader::new(bytes.strip_prefix(&BATCH_MARKER)?);
        let header = Self { len: reader.read().ok()?, checksum: reader.read().ok()? };
        bytes.starts_with(&header.encode(place)).then_some(header)
    }
}

/// Records that will apply whole or not at all.
#[derive(Debug, Default)]
pub(super) struct Batch {
    closed: Vec<Bytes>,
    closed_bytes: usize,
    open: Vec<u8>,
    /// The large messages among `closed`, and their size. They count as memory on their own.
    blobs: Vec<Blob>,
    blob_bytes: usize,
}

impl Batch {
    #[inline]
    pub fn len(&self) -> usize {
        self.closed_bytes + self.open.len()
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.closed_bytes - self.blob_bytes + self.open.capacity()
    }

    #[inline]
    pub fn push(&mut self, record: Record) {
        record.encode(&mut self.open);
    }

    #[inline]
    pub fn push_message(&mut self, message: Message) {
        Record::encode_message_prefix(message, &mut self.open);
        let Some(blob) = message.shared() else {
            return self.open.extend_from_slice(message.record());
        };
        self.closed_bytes += self.open.len() + blob.bytes().len();
        self.blob_bytes += blob.bytes().len();
        self.closed
            .extend([mem::take(&mut self.open).into_boxed_slice().into(), blob.bytes().clone()]);
        self.blobs.push(blob.clone());
    }

    /// The bytes to write at `place`, and the blobs that they borrow from.
    pub fn seal(mut self, place: Place) -> (Vec<Bytes>, Vec<Blob>) {
        let len = self.len() as u64;
        self.closed.push(self.open.into());
        let mut hasher = crc32fast::Hasher::new();
        self.closed.iter().for_each(|part| hasher.update(part));
        self.closed
            .insert(0, BatchHeader { len, checksum: hasher.finalize() }.encode(place).into());
        self.closed.retain(|part| !part.is_empty());
        (self.closed, self.blobs)
    }
}
