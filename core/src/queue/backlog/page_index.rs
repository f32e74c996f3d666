//! The index that is stored beside a packed page, and saving the intact messages of a damaged one.
//!
//! ```text
//! for each message: its length, LEB128 | one more than its deadline or 0, LEB128 | its checksum u32
//! ```

use alloc::vec::Vec;

use super::packing::{Builder, Deadline, Packed};
use crate::blob::Blob;
use crate::memory::Meter;
use crate::message::Message;
use crate::store::{BadRead, Corrected, Var};
use crate::wire::{DecodeError, Field, Reader};

/// The index of the `len` messages of a packed page.
pub(super) fn build(page: &Blob, len: usize) -> Vec<u8> {
    let page = Packed::of(page, len).expect("content is checked when it is read");
    let mut index = Vec::with_capacity(len * 8);
    // Making a hasher looks up the processor's features, and copying one does not.
    let fresh = crc32fast::Hasher::new();
    for at in 0..len {
        let record = page.record(at).unwrap_or_default();
        let mut hasher = fresh.clone();
        hasher.update(record);
        Var(record.len() as u64).encode(&mut index);
        Var(page.deadline(at).wrapping_add(1)).encode(&mut index);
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
    let blob = Blob::new(bytes, meter);
    let page = Packed::of(&blob, len)?;
    let (mut builder, mut end) = (Builder::default(), 0);
    for index in 0..len {
        let message = Message::new(page.record(index)?);
        (message.record().is_empty() || message.is_well_formed()).then_some(())?;
        let start = end;
        end += message.record().len();
        match (start..end).contains(&at) {
            true => builder.push(&[], earliest),
            false => builder.push(message.record(), page.deadline(index)),
        }
    }
    Some(builder)
}
