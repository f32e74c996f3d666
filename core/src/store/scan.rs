//! Reading the batches of one journal or checkpoint, a window at a time.

use bytes::Bytes;

use super::format::{
    self, BATCH_HEADER_BYTES, BATCH_MARKER, BatchHeader, HEADER_BYTES, Header, Place, Salt,
};
use crate::host::{DiskRequest, FileName};

const WINDOW_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) enum Found {
    /// Nothing yet: carry out this read and give the result to [`Scan::fill`].
    Wants(DiskRequest),
    Header(Header),
    Batch {
        offset: u64,
        /// Its header, then its records.
        bytes: Bytes,
    },
    /// The bytes from this offset are no batch, yet a later batch was written.
    Gap(u64),
    /// The file holds no batch from this offset on. It may hold other bytes.
    End(u64),
}

#[derive(Debug)]
pub(super) struct Scan {
    pub place: Place,
    pub size_bytes: u64,
    /// The file's bytes from `place.offset` on, as far as they have been read.
    window: Bytes,
    wanted_bytes: u64,
    /// Where the bytes that are no batch began, while the scan looks for the next one.
    gap: Option<u64>,
}

impl Scan {
    /// `salt` serves if the file's header is too damaged to tell.
    pub fn new(file: FileName, size_bytes: u64, salt: Salt) -> Self {
        let place = Place { salt, file, offset: 0 };
        Self { place, size_bytes, window: Bytes::new(), wanted_bytes: 0, gap: None }
    }

    pub fn fill(&mut self, bytes: Bytes) {
        if (bytes.len() as u64) < self.wanted_bytes {
            self.size_bytes = self.place.offset + bytes.len() as u64;
        }
        self.window = bytes;
    }

    pub fn next(&mut self) -> Found {
        if self.place.offset == 0 {
            return self.read(HEADER_BYTES as u64).unwrap_or_else(|| self.header());
        }
        loop {
            if self.rest_bytes() < BATCH_HEADER_BYTES as u64 {
                return Found::End(self.gap.unwrap_or(self.place.offset));
            }
            if let Some(read) = self.read(BATCH_HEADER_BYTES as u64) {
                return read;
            }
            let offset = self.place.offset;
            if let Some(header) = BatchHeader::decode(&self.window, self.place) {
                // Even a torn batch was begun only after all before it was synced.
                if let Some(gap) = self.gap.take() {
                    return Found::Gap(gap);
                }
                let size_bytes = header.len.saturating_add(BATCH_HEADER_BYTES as u64);
                if size_bytes <= self.rest_bytes() {
                    if let Some(read) = self.read(size_bytes) {
                        return read;
                    }
                    let bytes = self.window.slice(..size_bytes as usize);
                    if crc32fast::hash(&bytes[BATCH_HEADER_BYTES..]) == header.checksum {
                        self.advance(size_bytes as usize);
                        return Found::Batch { offset, bytes };
                    }
                }
            }
            self.gap.get_or_insert(offset);
            let later = &self.window[1..];
            let skip =
                later.iter().position(|&byte| byte == BATCH_MARKER[0]).unwrap_or(later.len());
            self.advance(1 + skip);
        }
    }

    fn header(&mut self) -> Found {
        let header = format::read_header(self.place.file, &self.window);
        if let Header::Intact(salt) | Header::Damaged(Some(salt)) = header {
            self.place.salt = salt;
        }
        self.advance(HEADER_BYTES);
        Found::Header(header)
    }

    fn rest_bytes(&self) -> u64 {
        self.size_bytes.saturating_sub(self.place.offset)
    }

    /// The read that brings the next `bytes` into the window, unless they are there.
    fn read(&mut self, bytes: u64) -> Option<Found> {
        if self.window.len() as u64 >= bytes.min(self.rest_bytes()) {
            return None;
        }
        self.window = Bytes::new();
        self.wanted_bytes = bytes.max(WINDOW_BYTES).min(self.rest_bytes());
        let (Place { file, offset, .. }, len) = (self.place, self.wanted_bytes as usize);
        Some(Found::Wants(DiskRequest::Read { file, offset, len }))
    }

    fn advance(&mut self, bytes: usize) {
        self.window = self.window.slice(bytes.min(self.window.len())..);
        self.place.offset += bytes as u64;
    }
}
