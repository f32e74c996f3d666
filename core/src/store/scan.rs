//! Reading the batches of one journal or checkpoint, a window at a time.

use core::mem;
use core::ops::Range;

use bytes::Bytes;

use super::failed_reads::FailedReads;
use super::format::{
    self, BATCH_HEADER_BYTES, BATCH_MARKER, BatchHeader, HEADER_BYTES, Header, Place, Salt,
};
use super::mend::Mended;
use crate::host::{Damage, DiskRequest, FileName};

const WINDOW_BYTES: u64 = 1 << 20;
/// A longer stretch of damage is not read as one batch.
const MAX_MENDED_BYTES: u64 = 64 << 20;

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
    /// A batch that had one wrong byte.
    Mended {
        offset: u64,
        batch: Mended,
    },
    /// The bytes from this offset are no batch, yet a later batch was written.
    Gap(u64),
    /// The file holds no batch from this offset on. It may hold other bytes.
    End(u64),
}

/// Which damaged batches a scan tries to mend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mending {
    None,
    /// The last may be a torn write.
    AllButLast,
    All,
}

#[derive(Debug)]
pub(super) struct Scan {
    pub place: Place,
    pub size_bytes: u64,
    mending: Mending,
    /// The file's bytes from `place.offset` on, as far as they have been read.
    window: Bytes,
    wanted_bytes: u64,
    /// Where the bytes that are no batch began, while the scan looks for the next one.
    gap: Option<u64>,
    /// The end of a gap to whose start the scan has gone back, to mend it.
    gap_end: Option<u64>,
    /// The last offset whose bytes were wrong, and so were asked for a second time.
    doubted: Option<u64>,
    /// The next read must come from the medium.
    must_reread: bool,
    /// Of the current read.
    failures: FailedReads,
    /// The last read that the disk failed for good.
    unreadable: Range<u64>,
}

impl Scan {
    /// `salt` serves if the file's header is too damaged to tell.
    pub fn new(file: FileName, size_bytes: u64, salt: Salt, mending: Mending) -> Self {
        Self {
            place: Place { salt, file, offset: 0 },
            size_bytes,
            mending,
            window: Bytes::new(),
            wanted_bytes: 0,
            gap: None,
            gap_end: None,
            doubted: None,
            must_reread: false,
            failures: FailedReads::default(),
            unreadable: 0..0,
        }
    }

    pub fn fill(&mut self, bytes: Bytes) {
        if (bytes.len() as u64) < self.wanted_bytes {
            self.size_bytes = self.place.offset + bytes.len() as u64;
        }
        (self.window, self.failures) = (bytes, FailedReads::default());
    }

    /// Takes a read that failed in part. Unless the error has lasted, returns how long to wait
    /// before [`next`](Self::next) asks again.
    pub fn fill_unreadable(&mut self, bytes: Bytes) -> Option<u64> {
        let is_known = self.unreadable.contains(&self.place.offset);
        let delay_ms =
            self.failures.note(&bytes).filter(|_| !is_known || self.failures.count() == 1);
        if delay_ms.is_some() {
            self.must_reread = true;
        } else {
            self.unreadable = self.place.offset..self.place.offset + self.wanted_bytes;
            self.fill(bytes);
        }
        delay_ms
    }

    /// Whether the disk may have failed to read bytes from `offset` on.
    pub fn is_unreadable_from(&self, offset: u64) -> bool {
        offset < self.unreadable.end
    }

    /// Damage at `offset`, which has `cause` unless the disk is to blame.
    pub fn damage(&self, offset: u64, cause: &'static str) -> Damage {
        let cause = if self.is_unreadable_from(offset) { "the disk cannot read it" } else { cause };
        Damage { file: self.place.file, offset, cause }
    }

    pub fn next(&mut self) -> Found {
        loop {
            let found = match self.gap_end {
                _ if self.place.offset == 0 => self.header(),
                Some(end) => Some(self.mend_gap(end)),
                None => self.batch(),
            };
            if let Some(found) = found {
                return found;
            }
        }
    }

    fn header(&mut self) -> Option<Found> {
        if let Some(read) = self.read(HEADER_BYTES as u64) {
            return Some(read);
        }
        let header = format::read_header(self.place.file, &self.window);
        if matches!(header, Header::Damaged(_)) && self.doubt() {
            return None;
        }
        if let Some(identity) = header.identity() {
            self.place.salt = identity.salt;
        }
        self.advance(HEADER_BYTES);
        Some(Found::Header(header))
    }

    /// Looks for a batch at the current offset, and moves on if there is none.
    fn batch(&mut self) -> Option<Found> {
        let offset = self.place.offset;
        if self.rest_bytes() < BATCH_HEADER_BYTES as u64 {
            let Some(gap) = self.gap.take() else { return Some(Found::End(offset)) };
            let goes_back = self.mending == Mending::All && self.go_back(gap..self.size_bytes);
            return (!goes_back).then_some(Found::End(gap));
        }
        if let Some(read) = self.read(BATCH_HEADER_BYTES as u64) {
            return Some(read);
        }
        if let Some(header) = BatchHeader::decode(&self.window, self.place) {
            // Even a torn batch was begun only after all before it was synced.
            if let Some(gap) = self.gap.take() {
                let goes_back = self.mending != Mending::None && self.go_back(gap..offset);
                return (!goes_back).then_some(Found::Gap(gap));
            }
            let size_bytes = header.len.saturating_add(BATCH_HEADER_BYTES as u64);
            if size_bytes <= self.rest_bytes() {
                if let Some(read) = self.read(size_bytes) {
                    return Some(read);
                }
                let bytes = self.window.slice(..size_bytes as usize);
                if crc32fast::hash(&bytes[BATCH_HEADER_BYTES..]) == header.checksum {
                    self.advance(size_bytes as usize);
                    return Some(Found::Batch { offset, bytes });
                }
            }
        }
        if self.gap.is_none() && self.doubt() {
            return None;
        }
        self.gap.get_or_insert(offset);
        let later = &self.window[1..];
        let skip = later.iter().position(|&byte| byte == BATCH_MARKER[0]).unwrap_or(later.len());
        self.advance(1 + skip);
        None
    }

    /// Has the bytes at the current offset read again, and says so, unless they have been.
    fn doubt(&mut self) -> bool {
        let is_first = self.doubted.replace(self.place.offset) != Some(self.place.offset);
        if is_first {
            (self.window, self.must_reread) = (Bytes::new(), true);
        }
        is_first
    }

    /// Returns to the start of a gap, and says so, if that could be a batch to mend.
    fn go_back(&mut self, gap: Range<u64>) -> bool {
        let may_mend = gap.end.saturating_sub(gap.start) <= MAX_MENDED_BYTES;
        if may_mend {
            (self.place.offset, self.gap_end) = (gap.start, Some(gap.end));
            self.window = Bytes::new();
        }
        may_mend
    }

    fn mend_gap(&mut self, end: u64) -> Found {
        let (offset, size_bytes) = (self.place.offset, end.saturating_sub(self.place.offset));
        if let Some(read) = self.read(size_bytes) {
            return read;
        }
        let bytes = self.window.get(..size_bytes as usize);
        let mended = bytes.and_then(|bytes| format::mend_batch(bytes, self.place));
        self.gap_end = None;
        self.advance(size_bytes as usize);
        match mended {
            Some(batch) => Found::Mended { offset, batch },
            None if end >= self.size_bytes => Found::End(offset),
            None => Found::Gap(offset),
        }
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
        Some(Found::Wants(match mem::take(&mut self.must_reread) {
            true => DiskRequest::Reread { file, offset, len },
            false => DiskRequest::Read { file, offset, len },
        }))
    }

    fn advance(&mut self, bytes: usize) {
        self.window = self.window.slice(bytes.min(self.window.len())..);
        self.place.offset += bytes as u64;
    }
}
