//! Reading a backup, and verifying every byte of it.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};

use anyhow::Result;
use leveret_core::FileName;

use super::*;
use crate::links::KEY_FILE;

const MAX_DESCRIPTION_BYTES: u64 = 64 * 1024;

/// `Display` is a sentence about "it".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error(
        "it is not a backup of Leveret's; if it is compressed, decompress it into standard input"
    )]
    Foreign,
    #[error("it has format {0}, which is newer than this release can read")]
    Newer(u32),
    #[error("it is cut short {0}")]
    Cut(String),
    #[error("it is damaged {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(io::Error),
}

/// Gives `take` each file of the data directory, in pieces, of which even an empty file has one. What it has
/// taken is sound only if this succeeds.
pub(crate) fn read(
    source: impl Read,
    mut take: impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<Description> {
    let mut archive = Archive { source, place: "at its start".into(), checksums: String::new() };
    let description = archive.description()?;
    let mut seen = BTreeSet::new();
    loop {
        let (name, len) = archive.header()?;
        if name == CHECKSUMS {
            archive.end(len)?;
            return Ok(description);
        }
        let file = file_name(&name).filter(|it| seen.insert(it.clone()));
        let file = file.ok_or_else(|| archive.damaged())?;
        take(&file, &[])?;
        archive.contents(&name, len, |bytes| take(&file, bytes))?;
    }
}

/// `None` if no data directory has a file for this entry.
fn file_name(entry: &str) -> Option<String> {
    (entry == KEY_FILE).then(|| entry.into()).or(FileName::parse(entry).map(|it| it.to_string()))
}

struct Archive<R> {
    source: R,
    /// Where the reading is, for an error.
    place: String,
    /// Those of the entries so far.
    checksums: String,
}

impl<R: Read> Archive<R> {
    fn damaged(&self) -> Unreadable {
        Unreadable::Damaged(self.place.clone())
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), Unreadable> {
        self.source.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Unreadable::Cut(self.place.clone()),
            _ => Unreadable::Io(error),
        })
    }

    fn expect(&mut self, bytes: &[u8]) -> Result<(), Unreadable> {
        let mut found = vec![0; bytes.len()];
        self.fill(&mut found)?;
        if found == bytes { Ok(()) } else { Err(self.damaged()) }
    }

    /// The name and the length of the next entry.
    fn header(&mut self) -> Result<(String, u64), Unreadable> {
        let mut block = [0; BLOCK_BYTES];
        self.fill(&mut block)?;
        parse_header(&block).ok_or_else(|| self.damaged())
    }

    fn contents(
        &mut self,
        name: &str,
        len: u64,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.place = format!("in {name}");
        let (mut checksum, mut left) = (crc32fast::Hasher::new(), len);
        let mut buffer = vec![0; len.min(CHUNK_BYTES as u64) as usize];
        while left > 0 {
            let chunk = &mut buffer[..left.min(CHUNK_BYTES as u64) as usize];
            self.fill(chunk)?;
            checksum.update(chunk);
            left -= chunk.len() as u64;
            take(chunk)?;
        }
        self.expect(padding(len))?;
        self.checksums += &checksum_line(name, checksum.finalize());
        self.place = format!("after {name}");
        Ok(())
    }

    fn description(&mut self) -> Result<Description> {
        let mut block = Vec::new();
        self.source
            .by_ref()
            .take(BLOCK_BYTES as u64)
            .read_to_end(&mut block)
            .map_err(Unreadable::Io)?;
        if !block.iter().zip(DESCRIPTION.as_bytes()).all(|(found, wanted)| found == wanted) {
            return Err(Unreadable::Foreign.into());
        }
        let block = block.try_into().map_err(|_| Unreadable::Cut(self.place.clone()))?;
        let entry = parse_header(&block).filter(|(_, len)| *len <= MAX_DESCRIPTION_BYTES);
        let ((name, len), mut json) = (entry.ok_or_else(|| self.damaged())?, Vec::new());
        self.contents(&name, len, |bytes| {
            json.extend_from_slice(bytes);
            Ok(())
        })?;
        match serde_json::from_slice(&json) {
            Ok(Description { format, .. }) if format > FORMAT => {
                Err(Unreadable::Newer(format).into())
            }
            Ok(description) => Ok(description),
            Err(_) => Err(Unreadable::Damaged(format!("in {name}")).into()),
        }
    }

    /// Compares the checksums, which take `len` bytes, and reads to the end.
    fn end(mut self, len: u64) -> Result<(), Unreadable> {
        let expected = std::mem::take(&mut self.checksums);
        self.place = "in its checksums".into();
        if len != expected.len() as u64 {
            return Err(self.damaged());
        }
        for line in expected.split_inclusive('\n') {
            self.expect(line.as_bytes()).map_err(|error| {
                match (error, line.trim_end().split_once(' ')) {
                    (Unreadable::Damaged(_), Some((_, name))) => {
                        Unreadable::Damaged(format!("in {name}"))
                    }
                    (error, _) => error,
                }
            })?;
        }
        self.place = "at its end".into();
        self.expect(&[padding(len), &END].concat())?;
        match self.fill(&mut [0]) {
            Err(Unreadable::Cut(_)) => Ok(()),
            more => more.and(Err(self.damaged())),
        }
    }
}

/// `None` unless the block is just what would have been written for that entry.
fn parse_header(block: &[u8; BLOCK_BYTES]) -> Option<(String, u64)> {
    let found = tar::Header::from_byte_slice(block);
    let name = String::from_utf8(found.path_bytes().into()).ok()?;
    let is_known = [DESCRIPTION, CHECKSUMS].contains(&&*name) || file_name(&name).is_some();
    let len = found.entry_size().ok().filter(|_| is_known)?;
    (header(&name, len, found.mtime().ok()?).as_bytes() == block).then_some((name, len))
}
