//! The framing of files: a header, and for journals and checkpoints, checksummed batches.
//!
//! ```text
//! header  magic 8 | version u32 | file number u64 | salt u64 | checksum u32      (written twice)
//! batch   marker 4 | length u64 | records' checksum u32 | own checksum u32 | records
//! ```

use alloc::vec::Vec;
use core::mem;

use bytes::Bytes;

use super::mend::{Mended, guesses, mend};
use super::record::Record;
use crate::blob::Blob;
use crate::host::{FileKind, FileName};
use crate::message::Message;
use crate::wire::{Field, LongBytes, Reader};

/// The format that is written. Every one from 1 up to it is read.
pub(super) const VERSION: u32 = 2;
const HEADER_COPY_BYTES: usize = 32;
pub(super) const HEADER_BYTES: usize = 2 * HEADER_COPY_BYTES;
pub(super) const BATCH_MARKER: [u8; 4] = *b"\xF0LVB";
pub(super) const BATCH_HEADER_BYTES: usize = 20;
/// Wider damage to a batch passes for one wrong byte at most once in a thousand times. This allows
/// for any byte of a block, or any bit of 512 KiB.
const MAX_GUESSES: usize = 1 << 22;
/// A longer batch notes its checksum at these intervals, so that it too can be mended at those odds.
const BLOCK_BYTES: usize = 16 * 1024;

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
    fn encode(self, place: Place) -> [u8; BATCH_HEADER_BYTES] {
        let mut bytes = [0; BATCH_HEADER_BYTES];
        bytes[..4].copy_from_slice(&BATCH_MARKER);
        bytes[4..12].copy_from_slice(&self.len.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.checksum.to_be_bytes());
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(magic(place.file.kind));
        for number in [place.salt.0, place.file.number, place.offset] {
            hasher.update(&number.to_be_bytes());
        }
        hasher.update(&bytes[..16]);
        bytes[16..].copy_from_slice(&hasher.finalize().to_be_bytes());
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
        let records = (sound.len == len).then(|| mend_records(records, sound.checksum))??;
        let bytes = [header, &records.bytes].concat().into();
        return Some(Mended { bytes, at: BATCH_HEADER_BYTES + records.at });
    }
    let due = BatchHeader { len, checksum: crc32fast::hash(records) }.encode(place);
    let mut wrong = (0..BATCH_HEADER_BYTES).filter(|&at| header[at] != due[at]);
    let at = wrong.next().filter(|_| wrong.next().is_none())?;
    Some(Mended { bytes: [&due[..], records].concat().into(), at })
}

fn mend_records(records: &[u8], checksum: u32) -> Option<Mended> {
    let has_block_checksums = |mended: &Mended| match split_last_record(&mended.bytes) {
        Some((before, Record::BlockChecksums { checksums })) => {
            checksums.0 == hash_by_block([before], before.len()).1
        }
        _ => false,
    };
    let mut all = guesses(records, checksum).into_iter().map(|guess| guess.apply(records));
    all.find(has_block_checksums).or_else(|| {
        let mended = mend(records, checksum, MAX_GUESSES)?;
        // If it has block checksums, they have just shown the guess to be wrong.
        let is_refuted =
            matches!(split_last_record(&mended.bytes)?.1, Record::BlockChecksums { .. });
        (!is_refuted).then_some(mended)
    })
}

/// The last record and the bytes before it, if all records are well formed.
fn split_last_record(records: &[u8]) -> Option<(&[u8], Record<'_>)> {
    let mut reader = Reader::new(records);
    loop {
        let before = &records[..records.len() - reader.rest().len()];
        let record = reader.read().ok()?;
        if reader.is_empty() {
            return Some((before, record));
        }
    }
}

/// A hasher that has been given `parts`, of about `size_bytes`, and its checksum after each full block.
fn hash_by_block<'a>(
    parts: impl IntoIterator<Item = &'a [u8]>,
    size_bytes: usize,
) -> (crc32fast::Hasher, Vec<u8>) {
    let mut checksums = Vec::with_capacity(size_bytes / BLOCK_BYTES * size_of::<u32>());
    let (mut hasher, mut room_bytes) = (crc32fast::Hasher::new(), BLOCK_BYTES);
    for mut part in parts {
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

    /// The bytes to write at `place`, with `first` before the other records, and the blobs that they
    /// borrow from.
    pub fn seal(mut self, place: Place, first: Option<Record>) -> (Vec<Bytes>, Vec<Blob>) {
        let mut head = Vec::with_capacity(2 * BATCH_HEADER_BYTES);
        head.resize(BATCH_HEADER_BYTES, 0);
        first.iter().for_each(|record| record.encode(&mut head));
        let (header, first) = head.split_at_mut(BATCH_HEADER_BYTES);
        let closed = self.closed.iter().map(|part| &part[..]);
        let parts = [&*first].into_iter().chain(closed).chain([&self.open[..]]);
        let (mut hasher, checksums) = hash_by_block(parts, self.len());
        if !checksums.is_empty() {
            let start = self.open.len();
            Record::BlockChecksums { checksums: LongBytes(&checksums) }.encode(&mut self.open);
            hasher.update(&self.open[start..]);
        }
        let (len, checksum) = ((first.len() + self.len()) as u64, hasher.finalize());
        header.copy_from_slice(&BatchHeader { len, checksum }.encode(place));
        self.closed.insert(0, head.into());
        self.closed.push(self.open.into());
        self.closed.retain(|part| !part.is_empty());
        (self.closed, self.blobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place =
        Place { salt: Salt(7), file: FileName { kind: FileKind::Journal, number: 1 }, offset: 64 };

    fn sealed(size_bytes: usize) -> Vec<u8> {
        let mut batch = Batch::default();
        batch.push(Record::Message { shared: false, record: LongBytes(&[9].repeat(size_bytes)) });
        batch.seal(PLACE, None).0.concat()
    }

    #[test]
    fn one_wrong_byte_is_mended_in_a_batch_of_any_size() {
        for sound in [100, BLOCK_BYTES - 7, BLOCK_BYTES - 6, 600_000].map(sealed) {
            for at in [0, 11, 13, 19, 20, 23, sound.len() / 2, sound.len() - 1] {
                let mut bytes = sound.clone();
                bytes[at] ^= 0xA7;
                let mended = mend_batch(&bytes, PLACE).unwrap();
                assert!(mended.at == at && mended.bytes == sound, "{at} of {}", sound.len());
            }
        }
    }

    #[test]
    fn wider_damage_that_has_the_checksum_of_one_wrong_bit_is_not_mended() {
        let sound = sealed(3 * BLOCK_BYTES);
        let mut bytes = sound.clone();
        bytes[100] ^= 1;
        // The generator polynomial, as an error, changes no checksum. Moved across the end of a
        // block, it is still seen there.
        let across = BATCH_HEADER_BYTES + 2 * BLOCK_BYTES - 2;
        (across..).zip([0x41, 0x06, 0x71, 0xDB, 0x01]).for_each(|(at, bits)| bytes[at] ^= bits);
        let records = |bytes: &[u8]| bytes[BATCH_HEADER_BYTES..].to_vec();
        let fooled = mend(&records(&bytes), crc32fast::hash(&records(&sound)), MAX_GUESSES);
        assert!(fooled.is_some() && mend_batch(&bytes, PLACE).is_none());
    }
}
