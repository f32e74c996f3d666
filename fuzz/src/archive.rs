//! A data directory as one run of bytes, and the recomputing of its checksums.
//!
//! Files and batches are found by their markers, not by their lengths, so that a fuzzer may insert
//! and remove bytes anywhere. Each file is `\n==> NAME\n` and then its contents.

use leveret_core::{FileKind, FileName};

use crate::disk::Directory;

const FILE_MARKER: &[u8] = b"\n==> ";

// These restate `core/src/store/file_header.rs` and `batch.rs`. Making the seeds fails if the two drift apart.
const HEADER_COPY_BYTES: usize = 32;
const HEADER_BYTES: usize = 2 * HEADER_COPY_BYTES;
const BATCH_MARKER: &[u8] = b"\xF0LVB";
const BATCH_HEADER_BYTES: usize = 20;
const EXTENT_BYTES: usize = 24;

pub fn pack(directory: &Directory) -> Vec<u8> {
    let entry = |(file, bytes): (&FileName, &Vec<u8>)| {
        [FILE_MARKER, format!("{file}\n").as_bytes(), bytes].concat()
    };
    directory.iter().flat_map(entry).collect()
}

/// Leaves out a file whose name is not one of the core's, as a host does.
pub fn unpack(archive: &[u8]) -> Directory {
    let entry = |(start, end): (usize, usize)| {
        let rest = archive.get(start + FILE_MARKER.len()..end)?;
        let (name, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')?);
        Some((FileName::parse(str::from_utf8(name).ok()?)?, rest[1..].to_vec()))
    };
    sections(archive, FILE_MARKER).into_iter().filter_map(entry).collect()
}

/// From each `marker` to the next, or to the end.
fn sections(bytes: &[u8], marker: &[u8]) -> Vec<(usize, usize)> {
    let starts: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(marker)).collect();
    let ends = starts.iter().copied().skip(1).chain([bytes.len()]);
    starts.iter().copied().zip(ends).collect()
}

pub fn number(file: FileName) -> u64 {
    let name = file.to_string();
    name.split('.').next().and_then(|it| it.parse().ok()).expect("a name starts with a number")
}

/// Makes every length and checksum agree with the bytes, so that the core accepts them.
pub fn fix_checksums(directory: &mut Directory) {
    let pages = directory.iter().filter(|(file, _)| file.kind() == FileKind::Pages);
    let pages: Vec<_> = pages.map(|(&file, bytes)| (number(file), bytes.clone())).collect();
    for (&file, bytes) in directory.iter_mut().filter(|(_, bytes)| bytes.len() >= HEADER_BYTES) {
        bytes[12..20].copy_from_slice(&number(file).to_be_bytes());
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..HEADER_COPY_BYTES].copy_from_slice(&checksum.to_be_bytes());
        bytes.copy_within(..HEADER_COPY_BYTES, HEADER_COPY_BYTES);
        if file.kind() != FileKind::Pages {
            let (magic_and_salt, number) = ([&bytes[..8], &bytes[20..28]].concat(), number(file));
            for (start, end) in sections(bytes, BATCH_MARKER) {
                let place =
                    [&magic_and_salt[..], &number.to_be_bytes(), &(start as u64).to_be_bytes()];
                fix_batch_checksums(&mut bytes[start..end], &place.concat(), &pages);
            }
        }
    }
}

fn fix_batch_checksums(batch: &mut [u8], place: &[u8], pages: &[(u64, Vec<u8>)]) {
    let Some((header, records)) = batch.split_at_mut_checked(BATCH_HEADER_BYTES) else { return };
    for start in 0..records.len().saturating_sub(EXTENT_BYTES - 1) {
        let (location, checksum) = records[start..][..EXTENT_BYTES].split_at_mut(EXTENT_BYTES - 4);
        if let Some(page) = page_at(location, pages) {
            checksum.copy_from_slice(&crc32fast::hash(page).to_be_bytes());
        }
    }
    header[4..12].copy_from_slice(&(records.len() as u64).to_be_bytes());
    header[12..16].copy_from_slice(&crc32fast::hash(records).to_be_bytes());
    let checksum = crc32fast::hash(&[place, &header[..16]].concat());
    header[16..].copy_from_slice(&checksum.to_be_bytes());
}

/// The bytes that `location` names, if it reads as a file, an offset and a length. Twenty bytes
/// hardly ever do by chance, which saves parsing the records around them.
fn page_at<'a>(location: &[u8], pages: &'a [(u64, Vec<u8>)]) -> Option<&'a [u8]> {
    let (file, rest) = location.split_first_chunk()?;
    let (_, bytes) = pages.iter().find(|(number, _)| *number == u64::from_be_bytes(*file))?;
    let (offset, len) = rest.split_first_chunk()?;
    let rest = bytes.get(usize::try_from(u64::from_be_bytes(*offset)).ok()?..)?;
    rest.get(..u32::from_be_bytes(*len.first_chunk()?) as usize)
}
