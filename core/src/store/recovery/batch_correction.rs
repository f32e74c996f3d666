//! Correcting a batch in which one byte is wrong.

use crate::store::batch::{BATCH_HEADER_BYTES, BatchHeader, Location, hash_by_block};
use crate::store::correction::{Corrected, candidates, correct_one_byte};
use crate::store::record::Record;
use crate::wire::Reader;

/// With this limit, wider damage is mistaken for one wrong byte at most once in a thousand times.
/// It covers any byte of a block, or any bit of 512 KiB.
const MAX_CANDIDATES: usize = 1 << 22;

/// The batch that `bytes` were written as, if just one of them is wrong.
pub(super) fn correct_batch(bytes: &[u8], location: Location) -> Option<Corrected> {
    let (header, records) = bytes.split_at_checked(BATCH_HEADER_BYTES)?;
    let len = records.len() as u64;
    if let Some(intact) = BatchHeader::decode(header, location) {
        let records = (intact.len == len).then(|| correct_records(records, intact.checksum))??;
        let bytes = [header, &records.bytes].concat().into();
        return Some(Corrected { bytes, at: BATCH_HEADER_BYTES + records.at });
    }
    let expected = BatchHeader { len, checksum: crc32fast::hash(records) }.encode(location);
    let mut wrong = (0..BATCH_HEADER_BYTES).filter(|&at| header[at] != expected[at]);
    let at = wrong.next().filter(|_| wrong.next().is_none())?;
    Some(Corrected { bytes: [&expected[..], records].concat().into(), at })
}

fn correct_records(records: &[u8], checksum: u32) -> Option<Corrected> {
    let has_block_checksums = |corrected: &Corrected| match split_last_record(&corrected.bytes) {
        Some((before, Record::BlockChecksums { checksums })) => {
            checksums.0 == hash_by_block([before], before.len()).1
        }
        _ => false,
    };
    let mut all =
        candidates(records, checksum).into_iter().map(|candidate| candidate.apply(records));
    all.find(has_block_checksums).or_else(|| {
        let corrected = correct_one_byte(records, checksum, MAX_CANDIDATES)?;
        // If it has block checksums, they have just shown the correction to be wrong.
        let is_wrong =
            matches!(split_last_record(&corrected.bytes)?.1, Record::BlockChecksums { .. });
        (!is_wrong).then_some(corrected)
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

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;
    use crate::host::{FileKind, FileName};
    use crate::store::batch::{BLOCK_BYTES, Batch};
    use crate::store::file_header::Salt;
    use crate::wire::LongBytes;

    const LOCATION: Location = Location {
        salt: Salt(7),
        file: FileName { kind: FileKind::Journal, number: 1 },
        offset: 64,
    };

    fn batch_of(size_bytes: usize) -> Vec<u8> {
        let mut batch = Batch::default();
        batch.push(Record::Message { shared: false, record: LongBytes(&[9].repeat(size_bytes)) });
        batch.finish(LOCATION, None).0.concat()
    }

    #[test]
    fn one_wrong_byte_is_corrected_in_a_batch_of_any_size() {
        for original in [100, BLOCK_BYTES - 7, BLOCK_BYTES - 6, 600_000].map(batch_of) {
            for at in [0, 11, 13, 19, 20, 23, original.len() / 2, original.len() - 1] {
                let mut bytes = original.clone();
                bytes[at] ^= 0xA7;
                let corrected = correct_batch(&bytes, LOCATION).unwrap();
                assert!(
                    corrected.at == at && corrected.bytes == original,
                    "{at} of {}",
                    original.len()
                );
            }
        }
    }

    #[test]
    fn wider_damage_that_has_the_checksum_of_one_wrong_bit_is_not_corrected() {
        let original = batch_of(3 * BLOCK_BYTES);
        let mut bytes = original.clone();
        bytes[100] ^= 1;
        // The generator polynomial, as an error, changes no checksum. Moved across the end of a
        // block, it is still seen there.
        let across = BATCH_HEADER_BYTES + 2 * BLOCK_BYTES - 2;
        (across..).zip([0x41, 0x06, 0x71, 0xDB, 0x01]).for_each(|(at, bits)| bytes[at] ^= bits);
        let records = |bytes: &[u8]| bytes[BATCH_HEADER_BYTES..].to_vec();
        let miscorrected = correct_one_byte(
            &records(&bytes),
            crc32fast::hash(&records(&original)),
            MAX_CANDIDATES,
        );
        assert!(miscorrected.is_some() && correct_batch(&bytes, LOCATION).is_none());
    }
}
