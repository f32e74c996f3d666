//! The framing of files: a header, and for journals and checkpoints, checksummed batches.
//!
//! ```text
//! header  magic 8 | version u32 | file number u64 | salt u64 | checksum u32      (written twice)
//! batch   marker 4 | length u64 | records' checksum u32 | own checksum u32 | records
//! ```

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::mend::{Mended, mend};
use super::record::Record;
use crate::blob::Blob;
use crate::host::{FileKind, FileName};
use crate::message::Message;
use crate::wire::{Field, Reader};

/// The format that is written. Every one from 1 up to it is read.
pub(super) const VERSION: u32 = 2;
const HEADER_COPY_BYTES: usize = 32;
pub(super) const HEADER_BYTES: usize = 2 * HEADER_COPY_BYTES;
pub(super) const BATCH_MARKER: [u8; 4] = *b"\xF0LVB";
pub(super) const BATCH_HEADER_BYTES: usize = 20;
/// Wider damage to a batch passes for one wrong byte at most once in a thousand times. This allows
/// for any byte of 16 KiB, or any bit of 512 KiB.
const MAX_GUESSES: usize = 1 << 22;

/// A secret of one data directory. It keeps the body of a message from posing as a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Salt(pub u64);

fn magic(kind: FileKind) -> &'static [u8; 8] {
    match kind {
        FileKind::Journal => b"LEVERETJ",
        FileKind::Pages => b"LEVERETP",
        FileKind::Checkpoint | FileKind::Draft | FileKind::Mirror => b"LEVERETC",
    }
}

/// What a file's header says beyond the file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity {
    pub version: u32,
    pub salt: Salt,
}

fn header_copy(file: FileName, Identity { version, salt }: Identity) -> Vec<u8> {
    let mut copy = magic(file.kind).to_vec();
    version.encode(&mut copy);
    file.number.encode(&mut copy);
    salt.0.encode(&mut copy);
    crc32fast::hash(&copy).encode(&mut copy);
    copy
}

pub(super) fn header(file: FileName, salt: Salt) -> Bytes {
    header_copy(file, Identity { version: VERSION, salt }).repeat(2).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    Intact(Identity),
    /// With what it says, if one of the two copies is intact.
    Damaged(Option<Identity>),
    Newer(u32),
}

impl Header {
    pub fn identity(self) -> Option<Identity> {
        match self {
            Self::Intact(identity) => Some(identity),
            Self::Damaged(identity) => identity,
            Self::Newer(_) => None,
        }
    }
}

pub(super) fn read_header(file: FileName, bytes: &[u8]) -> Header {
    let Some(bytes) = bytes.get(..HEADER_BYTES) else { return Header::Damaged(None) };
    let (first, second) = bytes.split_at(HEADER_COPY_BYTES);
    let version_of = |copy: &[u8]| Reader::new(&copy[8..]).read().unwrap_or(0);
    let identity_of = |copy: &[u8]| {
        let salt = Salt(Reader::new(&copy[20..]).read().ok()?);
        let it = Identity { version: version_of(copy), salt };
        ((1..=VERSION).contains(&it.version) && header_copy(file, it) == copy).then_some(it)
    };
    // Damage can put any number where one copy has its version.
    let is_agreed = first.starts_with(magic(file.kind)) && first[..12] == second[..12];
    match (identity_of(first), identity_of(second)) {
        (Some(identity), Some(_)) => Header::Intact(identity),
        (None, None) if is_agreed && version_of(first) > VERSION => {
            Header::Newer(version_of(first))
        }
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

/// The batch that `bytes` were written as, if just one of them is wrong.
pub(super) fn mend_batch(bytes: &[u8], place: Place) -> Option<Mended> {
    let (header, records) = bytes.split_at_checked(BATCH_HEADER_BYTES)?;
    let len = records.len() as u64;
    if let Some(sound) = BatchHeader::decode(header, place) {
        let records = (sound.len == len).then(|| mend(records, sound.checksum, MAX_GUESSES))??;
        let mut reader = Reader::new(&records.bytes);
        while !reader.is_empty() {
            reader.read::<Record>().ok()?;
        }
        let bytes = [header, &records.bytes].concat().into();
        return Some(Mended { bytes, at: BATCH_HEADER_BYTES + records.at });
    }
    let due = BatchHeader { len, checksum: crc32fast::hash(records) }.encode(place);
    let mut wrong = (0..BATCH_HEADER_BYTES).filter(|&at| header[at] != due[at]);
    let at = wrong.next().filter(|_| wrong.next().is_none())?;
    Some(Mended { bytes: [&due, records].concat().into(), at })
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
