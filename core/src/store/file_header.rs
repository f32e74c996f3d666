//! The header with which every file starts. It is written twice, so that damage leaves a copy.
//!
//! ```text
//! magic 8 | version u32 | file number u64 | salt u64 | checksum u32
//! ```

use alloc::vec::Vec;

use bytes::Bytes;

use crate::host::{FileKind, FileName};
use crate::wire::{Field, Reader};

/// The format that is written. Every one from 1 up to it is read.
pub(super) const VERSION: u32 = 3;
const HEADER_COPY_BYTES: usize = 32;
pub(super) const HEADER_BYTES: usize = 2 * HEADER_COPY_BYTES;

/// A random number of one data directory. The checksums of batches include it, so that recovery
/// cannot mistake the body of a message for a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Salt(pub u64);

pub(super) fn magic(kind: FileKind) -> &'static [u8; 8] {
    match kind {
        FileKind::Journal => b"LEVERETJ",
        FileKind::Pages => b"LEVERETP",
        FileKind::Log | FileKind::Copy => unreachable!("recovery refuses a member's directory"),
        FileKind::Checkpoint | FileKind::Draft | FileKind::Mirror => b"LEVERETC",
    }
}

/// What a file's header says beyond the file's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct HeaderFields {
    pub version: u32,
    pub salt: Salt,
}

fn header_copy(file: FileName, HeaderFields { version, salt }: HeaderFields) -> Vec<u8> {
    let mut copy = magic(file.kind).to_vec();
    version.encode(&mut copy);
    file.number.encode(&mut copy);
    salt.0.encode(&mut copy);
    crc32fast::hash(&copy).encode(&mut copy);
    copy
}

pub(super) fn encode_header(file: FileName, salt: Salt) -> Bytes {
    header_copy(file, HeaderFields { version: VERSION, salt }).repeat(2).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Header {
    Intact(HeaderFields),
    /// Holds the fields of the other copy, if that is intact.
    Damaged(Option<HeaderFields>),
    /// The file has this version of the format, which is newer than [`VERSION`].
    Newer(u32),
}

impl Header {
    pub fn fields(self) -> Option<HeaderFields> {
        match self {
            Self::Intact(fields) => Some(fields),
            Self::Damaged(fields) => fields,
            Self::Newer(_) => None,
        }
    }
}

pub(super) fn decode_header(file: FileName, bytes: &[u8]) -> Header {
    let Some(bytes) = bytes.get(..HEADER_BYTES) else { return Header::Damaged(None) };
    let (first, second) = bytes.split_at(HEADER_COPY_BYTES);
    let version_of = |copy: &[u8]| Reader::new(&copy[8..]).read().unwrap_or(0);
    let fields_of = |copy: &[u8]| {
        let salt = Salt(Reader::new(&copy[20..]).read().ok()?);
        let it = HeaderFields { version: version_of(copy), salt };
        ((1..=VERSION).contains(&it.version) && header_copy(file, it) == copy).then_some(it)
    };
    // Damage can change the version in one copy, so a newer one counts only if both agree.
    let do_copies_agree = first.starts_with(magic(file.kind)) && first[..12] == second[..12];
    match (fields_of(first), fields_of(second)) {
        (Some(fields), Some(_)) => Header::Intact(fields),
        (None, None) if do_copies_agree && version_of(first) > VERSION => {
            Header::Newer(version_of(first))
        }
        (first, second) => Header::Damaged(first.or(second)),
    }
}
