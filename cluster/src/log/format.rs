//! The bytes of the log's files, its *segments*. `docs/cluster.md` has the layout.
//!
//! A batch is written only after the one before it is synced. So a bad batch with a good one behind it is
//! damage, and not a torn write.

use bytes::{Buf, BufMut, Bytes};
use leveret_core::FileName;
use serde::{Deserialize, Serialize};

use crate::membership::NodeId;
use crate::state::{Change, State};

pub(super) const VERSION: u32 = 1;
const MARKER: [u8; 4] = *b"\xF0LVR";
const HEADER_BYTES: usize = 28;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub cluster: u64,
    pub node: NodeId,
    pub name: String,
}

/// Raft's hard state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub term: u64,
    pub vote: NodeId,
    pub commit: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Record {
    /// Starts a segment, with all that the segments before it say apart from their entries.
    Start { identity: Identity, synced: State, last_index: u64 },
    /// It supersedes any entries from `index` on.
    Entry { index: u64, term: u64, change: Change },
    /// The broker's files are synced up to this state.
    Synced(State),
    /// As `Synced`, for files that were copied. No earlier entry counts any more.
    Copied(State),
    /// Ends every batch.
    Vote(Vote),
    /// As `Synced`, but with entries that may not be committed. The log is no member's any more.
    Converted(State),
}

impl Record {
    pub fn payload_bytes(&self) -> u64 {
        if let Self::Entry { change, .. } = self { change.payload_bytes() } else { 0 }
    }
}

/// It covers the batch's place, so that a message's body cannot pose as a batch.
fn header_checksum(file: FileName, offset: u64, fields: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file.number().to_be_bytes());
    hasher.update(&offset.to_be_bytes());
    hasher.update(fields);
    hasher.finalize()
}

/// All of a batch but the payloads of its entries, which follow it end to end.
pub(super) fn encode(file: FileName, offset: u64, records: &[Record]) -> Bytes {
    let mut bytes =
        postcard::to_extend(records, vec![0; HEADER_BYTES]).expect("records can be encoded");
    let (header, encoded) = bytes.split_at_mut(HEADER_BYTES);
    let (fields, checksum) = header.split_at_mut(HEADER_BYTES - 4);
    let mut rest = &mut *fields;
    rest.put_slice(&MARKER);
    rest.put_u32(VERSION);
    rest.put_u32(encoded.len() as u32);
    rest.put_u64(records.iter().map(Record::payload_bytes).sum());
    rest.put_u32(crc32fast::hash(encoded));
    checksum.copy_from_slice(&header_checksum(file, offset, fields).to_be_bytes());
    bytes.into()
}

struct Header {
    version: u32,
    records_len: usize,
    payloads_len: u64,
    checksum: u32,
}

fn header_at(file: FileName, bytes: &[u8], offset: usize) -> Option<Header> {
    let header = bytes.get(offset..offset + HEADER_BYTES)?;
    let mut rest = header.strip_prefix(&MARKER)?;
    let (version, records_len) = (rest.get_u32(), rest.get_u32() as usize);
    let (payloads_len, checksum) = (rest.get_u64(), rest.get_u32());
    (rest.get_u32() == header_checksum(file, offset as u64, &header[..HEADER_BYTES - 4]))
        .then_some(Header { version, records_len, payloads_len, checksum })
}

/// What follows the last intact batch of a segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Clean,
    Torn,
    Damaged,
    NewerFormat(u32),
}

#[derive(Debug)]
pub(super) struct Decoded {
    /// Each with the offset of its payload.
    pub records: Vec<(Record, u64)>,
    /// Where the last intact batch starts and ends.
    pub last_batch: std::ops::Range<usize>,
    pub end: End,
}

pub(super) fn decode(file: FileName, bytes: &Bytes) -> Decoded {
    let (mut records, mut last_batch) = (Vec::new(), 0..0);
    let end = loop {
        let offset = last_batch.end;
        let header = header_at(file, bytes, offset);
        if let Some(Header { version, .. }) = header.as_ref().filter(|it| it.version > VERSION) {
            break End::NewerFormat(*version);
        } else if let Some((batch, end)) = header.and_then(|it| batch_at(bytes, offset, &it)) {
            records.extend(batch);
            last_batch = offset..end;
        } else if offset == bytes.len() {
            break End::Clean;
        } else if (offset + 1..bytes.len()).any(|later| header_at(file, bytes, later).is_some()) {
            break End::Damaged;
        } else {
            break End::Torn;
        }
    };
    Decoded { records, last_batch, end }
}

fn batch_at(bytes: &Bytes, offset: usize, header: &Header) -> Option<(Vec<(Record, u64)>, usize)> {
    let start = offset + HEADER_BYTES + header.records_len;
    let end =
        start.checked_add(header.payloads_len.try_into().ok()?).filter(|&it| it <= bytes.len())?;
    let encoded = &bytes[offset + HEADER_BYTES..start];
    if crc32fast::hash(encoded) != header.checksum {
        return None;
    }
    let mut payloads = bytes.slice(start..end);
    let place = |record: Record| {
        let offset = (end - payloads.len()) as u64;
        if let Record::Entry { change, .. } = &record {
            change.take_payload(&mut payloads)?;
        }
        Some((record, offset))
    };
    let records: Vec<Record> = postcard::from_bytes(encoded).ok()?;
    Some((records.into_iter().map(place).collect::<Option<_>>()?, end))
}
