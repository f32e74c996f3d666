//! Reading the batches of one journal or checkpoint, a window at a time.

use core::mem;
use core::ops::Range;

use bytes::Bytes;

use super::batch_correction::correct_batch;
use crate::host::{Damage, DiskRequest, FileName};
use crate::marks::Mark;
use crate::store::batch::{BATCH_HEADER_BYTES, BATCH_MARKER, BatchHeader, Location};
use crate::store::correction::Corrected;
use crate::store::failed_reads::FailedReads;
use crate::store::file_header::{HEADER_BYTES, Header, Salt, decode_header};

const WINDOW_BYTES: u64 = 1 << 20;
/// A longer gap is not read into memory to be corrected.
const MAX_CORRECTED_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub(super) enum Found {
    /// Nothing yet: carry out this read and give the result to [`Scan::fill`].
    NeedsRead(DiskRequest),
    Header(Header),
    Batch {
        offset: u64,
        /// Its header, then its records.
        bytes: Bytes,
    },
    /// A batch that had one wrong byte.
    Corrected {
        offset: u64,
        batch: Corrected,
    },
    /// No valid batch starts at this offset, but one does later, so this is no torn write.
    Gap(u64),
    /// The file holds no batch from this offset on. It may hold other bytes.
    End(u64),
}

/// Which damaged batches a scan tries to correct.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Correction {
    Off,
    /// The last may be a torn write.
    AllButLast,
    All,
}

#[derive(Debug)]
pub(super) struct Scan {
    pub location: Location,
    pub size_bytes: u64,
    correction: Correction,
    /// The file's bytes from `location.offset` on, as far as they have been read.
    window: Bytes,
    wanted_bytes: u64,
    /// Where the invalid bytes began, while the scan looks for the next valid batch.
    gap: Option<u64>,
    /// The end of a gap to whose start the scan has gone back, to correct it.
    correcting_until: Option<u64>,
    /// The last offset whose bytes were wrong, and so were read a second time.
    reread_offset: Option<u64>,
    /// The next read must bypass the page cache.
    must_reread: bool,
    /// The failures of the current read.
    failures: FailedReads,
    /// The range of the last read that failed permanently.
    unreadable: Range<u64>,
}

impl Scan {
    /// `salt` is used if both copies of the file's header are damaged.
    pub fn new(file: FileName, size_bytes: u64, salt: Salt, correction: Correction) -> Self {
        Self {
            location: Location { salt, file, offset: 0 },
            size_bytes,
            correction,
            window: Bytes::new(),
            wanted_bytes: 0,
            gap: None,
            correcting_until: None,
            reread_offset: None,
            must_reread: false,
            failures: FailedReads::default(),
            unreadable: 0..0,
        }
    }

    pub fn fill(&mut self, bytes: Bytes) {
        if (bytes.len() as u64) < self.wanted_bytes {
            self.size_bytes = self.location.offset + bytes.len() as u64;
        }
        (self.window, self.failures) = (bytes, FailedReads::default());
    }

    /// Takes a read that failed in part. Unless the error is permanent, returns how long to wait
    /// before [`next`](Self::next) asks again.
    pub fn fill_unreadable(&mut self, bytes: Bytes) -> Option<u64> {
        let is_known = self.unreadable.contains(&self.location.offset);
        let delay_ms =
            self.failures.note(&bytes).filter(|_| !is_known || self.failures.count() == 1);
        if delay_ms.is_some() {
            self.must_reread = true;
        } else {
            self.unreadable = self.location.offset..self.location.offset + self.wanted_bytes;
            self.fill(bytes);
        }
        delay_ms
    }

    /// Whether the disk may have failed to read bytes from `offset` on.
    pub fn is_unreadable_from(&self, offset: u64) -> bool {
        offset < self.unreadable.end
    }

    /// The damage that `found` shows, if the file is expected to go on.
    pub fn damage_in(&self, found: &Found) -> Option<Damage> {
        match *found {
            Found::Header(Header::Damaged(_)) => Some(self.damage(0, "the header is damaged")),
            Found::Corrected { offset, ref batch } => {
                Mark::BatchCorrected.hit();
                let cause = "one byte is wrong, and the checksum of its batch shows what it was";
                Some(Damage { file: self.location.file, offset: offset + batch.at as u64, cause })
            }
            Found::Gap(offset) => Some(self.damage(offset, "a batch fails its checksum")),
            Found::End(offset) => Some(self.damage(offset, "its last batch is damaged or missing")),
            Found::NeedsRead(_) | Found::Header(_) | Found::Batch { .. } => None,
        }
    }

    /// Damage at `offset`. A read error there replaces `cause`.
    fn damage(&self, offset: u64, cause: &'static str) -> Damage {
        let cause = if self.is_unreadable_from(offset) { "the disk cannot read it" } else { cause };
        Damage { file: self.location.file, offset, cause }
    }

    pub fn next(&mut self) -> Found {
        loop {
            let found = match self.correcting_until {
                _ if self.location.offset == 0 => self.header(),
                Some(end) => Some(self.correct_gap(end)),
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
        let header = decode_header(self.location.file, &self.window);
        if matches!(header, Header::Damaged(_)) && self.reread_once() {
            return None;
        }
        if let Some(fields) = header.fields() {
            self.location.salt = fields.salt;
        }
        self.advance(HEADER_BYTES);
        Some(Found::Header(header))
    }

    /// Looks for a batch at the current offset, and moves on if there is none.
    fn batch(&mut self) -> Option<Found> {
        let offset = self.location.offset;
        if self.rest_bytes() < BATCH_HEADER_BYTES as u64 {
            let Some(gap) = self.gap.take() else { return Some(Found::End(offset)) };
            let goes_back =
                self.correction == Correction::All && self.go_back(gap..self.size_bytes);
            return (!goes_back).then_some(Found::End(gap));
        }
        if let Some(read) = self.read(BATCH_HEADER_BYTES as u64) {
            return Some(read);
        }
        if let Some(header) = BatchHeader::decode(&self.window, self.location) {
            // Even a torn batch was begun only after all before it was synced.
            if let Some(gap) = self.gap.take() {
                let goes_back = self.correction != Correction::Off && self.go_back(gap..offset);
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
        if self.gap.is_none() && self.reread_once() {
            return None;
        }
        self.gap.get_or_insert(offset);
        let later = &self.window[1..];
        let skip = later.iter().position(|&byte| byte == BATCH_MARKER[0]).unwrap_or(later.len());
        self.advance(1 + skip);
        None
    }

    /// Schedules a second read at the current offset. Returns `false` if there has been one.
    fn reread_once(&mut self) -> bool {
        let is_first =
            self.reread_offset.replace(self.location.offset) != Some(self.location.offset);
        if is_first {
            (self.window, self.must_reread) = (Bytes::new(), true);
        }
        is_first
    }

    /// Goes back to the start of a gap to correct it. Returns `false` if the gap is too long.
    fn go_back(&mut self, gap: Range<u64>) -> bool {
        let may_correct = gap.end.saturating_sub(gap.start) <= MAX_CORRECTED_BYTES;
        if may_correct {
            (self.location.offset, self.correcting_until) = (gap.start, Some(gap.end));
            self.window = Bytes::new();
        }
        may_correct
    }

    fn correct_gap(&mut self, end: u64) -> Found {
        let (offset, size_bytes) = (self.location.offset, end.saturating_sub(self.location.offset));
        if let Some(read) = self.read(size_bytes) {
            return read;
        }
        let bytes = self.window.get(..size_bytes as usize);
        let corrected = bytes.and_then(|bytes| correct_batch(bytes, self.location));
        self.correcting_until = None;
        self.advance(size_bytes as usize);
        match corrected {
            Some(batch) => Found::Corrected { offset, batch },
            None if end >= self.size_bytes => Found::End(offset),
            None => Found::Gap(offset),
        }
    }

    fn rest_bytes(&self) -> u64 {
        self.size_bytes.saturating_sub(self.location.offset)
    }

    /// The read that brings the next `bytes` into the window, unless they are there.
    fn read(&mut self, bytes: u64) -> Option<Found> {
        if self.window.len() as u64 >= bytes.min(self.rest_bytes()) {
            return None;
        }
        self.window = Bytes::new();
        self.wanted_bytes = bytes.max(WINDOW_BYTES).min(self.rest_bytes());
        let (Location { file, offset, .. }, len) = (self.location, self.wanted_bytes as usize);
        Some(Found::NeedsRead(match mem::take(&mut self.must_reread) {
            true => DiskRequest::Reread { file, offset, len },
            false => DiskRequest::Read { file, offset, len },
        }))
    }

    fn advance(&mut self, bytes: usize) {
        self.window = self.window.slice(bytes.min(self.window.len())..);
        self.location.offset += bytes as u64;
    }
}
