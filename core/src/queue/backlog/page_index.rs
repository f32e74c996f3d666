//! The index that is stored beside a packed page, and saving the intact messages of a damaged one.
//!
//! ```text
//! for each message: its length, LEB128 | one more than its deadline or 0, LEB128 | its checksum u32
//! ```

use alloc::vec::Vec;

use super::content::{Builder, Content, Deadline};
use crate::blob::Blob;
use crate::memory::Meter;
use crate::message::Message;
use crate::store::{BadRead, Corrected, Var};
use crate::wire::{DecodeError, Field, Reader};

/// The index of the `len` messages of a page. It is empty for a single message.
pub(super) fn build(content: &Content, len: usize) -> Vec<u8> {
    let mut index = Vec::new();
    if matches!(content, Content::Single(_)) {
        return index;
    }
    index.reserve(len * 8);
    // Making a hasher looks up the processor's features, and copying one does not.
    let fresh = crc32fast::Hasher::new();
    for at in 0..len {
        let record = content.get(at, len).map_or(&[][..], Message::record);
        let mut hasher = fresh.clone();
        hasher.update(record);
        Var(record.len() as u64).encode(&mut index);
        Var(content.deadline(at, len).wrapping_add(1)).encode(&mut index);
        hasher.finalize().encode(&mut index);
    }
    index
}

/// The intact messages among the `len` of a damaged packed page. The places of the others are empty,
/// and have the deadline `earliest`.
pub(super) fn salvage(read: &BadRead, len: usize, earliest: Deadline, meter: &Meter) -> Builder {
    let saved = match &read.index {
        Some(index) => by_index(&read.bytes, index, len, earliest).ok(),
        None => read.correct().and_then(|page| around_wrong_byte(page, len, earliest, meter)),
    };
    saved.unwrap_or_else(|| Builder::of_empty_places(len, earliest))
}

fn by_index(
    mut page: &[u8],
    index: &[u8],
    len: usize,
    earliest: Deadline,
) -> Result<Builder, DecodeError> {
    let (mut reader, mut builder) = (Reader::new(index), Builder::default());
    for _ in 0..len {
        let (Var(size_bytes), Var(deadline)) = (reader.read()?, reader.read()?);
        let checksum: u32 = reader.read()?;
        let record;
        (record, page) = page.split_at(size_bytes.min(page.len() as u64) as usize);
        let is_intact = record.len() as u64 == size_bytes && crc32fast::hash(record) == checksum;
        match is_intact {
            true => builder.push(record, deadline.wrapping_sub(1)),
            false => builder.push(&[], earliest),
        }
    }
    Ok(builder)
}

/// A page of format 1 has only its own checksum. The message with the wrong byte is not passed on,
/// and a malformed one shows that the damage is wider.
fn around_wrong_byte(
    Corrected { bytes, at }: Corrected,
    len: usize,
    earliest: Deadline,
    meter: &Meter,
) -> Option<Builder> {
    let content = Content::Packed(Blob::new(bytes, meter));
    let (mut builder, mut end) = (Builder::default(), 0);
    for index in 0..len {
        let message = content.get(index, len)?;
        (message.record().is_empty() || message.is_well_formed()).then_some(())?;
        let start = end;
        end += message.record().len();
        match (start..end).contains(&at) {
            true => builder.push(&[], earliest),
            false => builder.push(message.record(), content.deadline(index, len)),
        }
    }
    Some(builder)
}
