//! Reading a file in chunks, for its checksum.

use crc32fast::Hasher;
use leveret_core::{DiskReply, DiskRequest, FileName};

#[derive(Debug, Clone)]
pub(crate) struct Checksum {
    file: FileName,
    len: u64,
    offset: u64,
    chunk_bytes: u64,
    hasher: Hasher,
}

impl Checksum {
    /// Of the first `len` bytes.
    pub fn new(file: FileName, len: u64, chunk_bytes: u64) -> Self {
        Self { file, len, offset: 0, chunk_bytes, hasher: Hasher::new() }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn next_len(&self) -> u64 {
        self.chunk_bytes.min(self.len - self.offset)
    }

    pub fn read(&self) -> DiskRequest {
        DiskRequest::Read { file: self.file, offset: self.offset, len: self.next_len() as usize }
    }

    /// As `read`, but past the kernel's cache.
    pub fn reread(&self) -> DiskRequest {
        DiskRequest::Reread { file: self.file, offset: self.offset, len: self.next_len() as usize }
    }

    /// Says whether the reply has the next chunk.
    #[must_use]
    pub fn add_reply(&mut self, reply: &DiskReply) -> bool {
        matches!(reply, DiskReply::Data(bytes) if self.add(bytes))
    }

    #[must_use]
    pub fn add(&mut self, bytes: &[u8]) -> bool {
        let is_whole = bytes.len() as u64 == self.next_len();
        if is_whole {
            self.hasher.update(bytes);
            self.offset += bytes.len() as u64;
        }
        is_whole
    }

    /// `None` until all has been read.
    pub fn value(&self) -> Option<u32> {
        (self.offset == self.len).then(|| self.hasher.clone().finalize())
    }
}
