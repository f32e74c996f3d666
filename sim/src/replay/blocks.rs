//! A recording's blocks, read one at a time.

use std::io::{self, Read};

use leveret_core::recording::{
    BLOCK_HEAD_BYTES, BlockHead, Entry, Format, Header, PREAMBLE_BYTES, Unreadable,
};

/// Why a file cannot be replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("at offset {offset}: {cause}")]
    Unreadable { offset: u64, cause: Unreadable },
    #[error("it ends before its first block does")]
    Empty,
    #[error(
        "it is a flight recording that starts at a checkpoint, so it cannot be replayed exactly; \
         `leveret-sim extract` turns it into a scenario"
    )]
    StartsAtCheckpoint,
}

pub(crate) struct Blocks<R> {
    file: R,
    format: Format,
    /// Where the latest block starts.
    offset: u64,
    read_bytes: u64,
}

impl<R: Read> Blocks<R> {
    pub fn open(mut file: R) -> Result<Self, ReplayError> {
        let mut preamble = Vec::new();
        let read_bytes =
            file.by_ref().take(PREAMBLE_BYTES as u64).read_to_end(&mut preamble)? as u64;
        let format = Format::of_preamble(&preamble)
            .map_err(|cause| ReplayError::Unreadable { offset: 0, cause })?;
        Ok(Self { file, format, offset: 0, read_bytes })
    }

    /// The next payload, in the current format. A block that the end of the file cuts short does
    /// not count as damage, and is left out.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, ReplayError> {
        self.offset = self.read_bytes;
        let Some(head) = self.read(BLOCK_HEAD_BYTES as u64)? else { return Ok(None) };
        let head = BlockHead(head.try_into().expect("that many were read"));
        let len = head.payload_bytes().map_err(|it| self.error_here(it))?;
        let Some(payload) = self.read(len.into())? else { return Ok(None) };
        head.check(&payload).map_err(|it| self.error_here(it))?;
        let is_header = self.offset == PREAMBLE_BYTES as u64;
        self.format.upgrade(payload, is_header).map(Some).map_err(|it| self.error_here(it))
    }

    pub fn error_here(&self, cause: Unreadable) -> ReplayError {
        ReplayError::Unreadable { offset: self.offset, cause }
    }

    fn read(&mut self, len: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        self.read_bytes += self.file.by_ref().take(len).read_to_end(&mut bytes)? as u64;
        Ok(Some(bytes).filter(|bytes| bytes.len() as u64 == len))
    }
}

/// A recording's entries, a block at a time.
pub(crate) struct Entries<R> {
    blocks: Blocks<R>,
    payload: Vec<u8>,
}

impl<R: Read> Entries<R> {
    pub fn open(file: R) -> Result<(Header, Self), ReplayError> {
        let mut blocks = Blocks::open(file)?;
        let payload = blocks.next()?.ok_or(ReplayError::Empty)?;
        let header = Header::parse(&payload).map_err(|it| blocks.error_here(it))?;
        Ok((header, Self { blocks, payload }))
    }

    pub fn next_block(&mut self) -> Result<Option<Vec<Entry<'_>>>, ReplayError> {
        let Some(payload) = self.blocks.next()? else { return Ok(None) };
        self.payload = payload;
        Entry::parse_all(&self.payload).map(Some).map_err(|it| self.blocks.error_here(it))
    }
}
