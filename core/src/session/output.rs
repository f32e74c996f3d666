//! The bytes that wait to be written to one socket.
//!
//! If the peer does not read and others need the memory, all but the first of them go to the disk, and
//! come back piece by piece as the peer reads.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use crate::blob::{Blob, Extent};
use crate::engine::Engine;
use crate::host::Config;
use crate::ids::SessionId;
use crate::store::FileHold;
use crate::trace::{Trace, TracedBytes};

/// Owned bytes take less memory than their place on disk would, up to this size.
const MIN_PAGED_BYTES: usize = 32;
/// All sessions together may keep this share of the memory limit at the front of their output.
const FRONT_SHARE_DIVISOR: usize = 16;

/// How much of its output each of so many sessions keeps in memory.
pub(super) fn front_bytes(sessions: usize, config: &Config) -> usize {
    let share_bytes = config.memory_limit_bytes / FRONT_SHARE_DIVISOR / sessions.max(1);
    share_bytes.min(2 * config.output_high_water_bytes).max(config.page_bytes / 4).max(64)
}

#[derive(Debug)]
enum Segment {
    Owned(Vec<u8>),
    /// Part of the record of a large message, which goes to the socket without a copy.
    Shared(Blob, Range<usize>),
    Stored(Box<Stored>),
}

#[derive(Debug)]
struct Stored {
    extent: Extent,
    /// `None` once a read has been asked for, and has taken it along.
    hold: Option<FileHold>,
    bytes: TracedBytes,
}

impl Segment {
    /// `None` if they are on disk.
    #[inline]
    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Owned(bytes) => Some(bytes),
            Self::Shared(blob, range) => Some(&blob.bytes()[range.clone()]),
            Self::Stored(_) => None,
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Owned(bytes) => bytes.len(),
            Self::Shared(_, range) => range.len(),
            Self::Stored(it) => it.extent.len as usize,
        }
    }

    /// The memory that no blob accounts for.
    #[inline]
    fn own_bytes(&self) -> usize {
        match self {
            Self::Owned(bytes) => bytes.capacity(),
            Self::Shared(..) => 0,
            Self::Stored(_) => size_of::<Stored>(),
        }
    }
}

/// Closed segments, then an open tail that frames are appended to. Empty output owns no memory.
#[derive(Debug, Default)]
pub(super) struct Output {
    segments: VecDeque<Segment>,
    /// How much of the first segment is written.
    offset: usize,
    /// The unwritten bytes in `segments`.
    segment_bytes: usize,
    /// The memory of the segments that no blob accounts for.
    owned_bytes: usize,
    /// How many of them are on disk.
    stored: usize,
    tail: Vec<u8>,
    /// The size of the last tail, which the next one probably reaches too.
    expected_bytes: usize,
    /// It has not been empty since it was last found to take much memory.
    pub is_suspect: bool,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.segment_bytes + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether its first bytes are in memory.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !self.is_empty() && !matches!(self.segments.front(), Some(Segment::Stored(_)))
    }

    pub fn memory_bytes(&self) -> usize {
        self.owned_bytes + self.tail.capacity() + self.segments.capacity() * size_of::<Segment>()
    }

    /// The buffer to append frames to.
    #[inline]
    pub fn frames(&mut self) -> &mut Vec<u8> {
        if self.tail.capacity() == 0 {
            self.tail.reserve_exact(mem::take(&mut self.expected_bytes).max(64));
        }
        &mut self.tail
    }

    /// Appends part of a large message without copying it.
    #[inline]
    pub fn push_shared(&mut self, blob: &Blob, range: Range<usize>) {
        self.close_tail();
        self.push(Segment::Shared(blob.clone(), range));
    }

    /// Up to the first that is on disk.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.offset;
        let closed = self.segments.iter().map_while(Segment::bytes);
        let tail = (self.stored == 0 && !self.tail.is_empty()).then_some(&*self.tail);
        closed.map(move |bytes| &bytes[mem::take(&mut skip)..]).chain(tail)
    }

    /// As [`slices`](Self::slices), with what the trace has kept of the bytes on disk.
    pub fn traced_slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.offset;
        let closed = self.segments.iter().map(move |segment| match segment {
            Segment::Stored(it) => it.bytes.get(),
            _ => &segment.bytes().unwrap_or_default()[mem::take(&mut skip)..],
        });
        closed.chain([&*self.tail])
    }

    /// Drops `count` written bytes from the front.
    pub fn advance(&mut self, count: usize) {
        assert!(count <= self.len(), "the host wrote more than there was");
        if count == self.len() {
            *self = Self { expected_bytes: self.tail.len(), ..Self::default() };
            return;
        }
        if count > self.segment_bytes {
            self.close_tail();
        }
        self.segment_bytes -= count;
        self.offset += count;
        while let Some(done) = self.segments.pop_front_if(|it| it.len() <= self.offset) {
            self.offset -= done.len();
            self.owned_bytes -= done.own_bytes();
        }
    }

    #[inline]
    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = mem::take(&mut self.tail);
            self.push(Segment::Owned(tail));
        }
    }

    #[inline]
    fn push(&mut self, segment: Segment) {
        self.segment_bytes += segment.len();
        self.owned_bytes += segment.own_bytes();
        self.segments.push_back(segment);
    }
}

/// Paging. `front_bytes` is how much stays in memory, or is read ahead.
impl Output {
    /// The memory that paging out would free if nothing stayed. A large message counts whole.
    pub fn pageable_bytes(&self) -> usize {
        let mut last = None;
        let each = self.segments.iter().map(|segment| match segment {
            Segment::Owned(bytes) if bytes.len() > MIN_PAGED_BYTES => bytes.len(),
            Segment::Shared(blob, _) => {
                let start = Some(blob.bytes().as_ptr());
                if mem::replace(&mut last, start) == start { 0 } else { blob.bytes().len() }
            }
            _ => 0,
        });
        each.sum::<usize>() + self.tail.len()
    }

    pub fn page_out(&mut self, front_bytes: usize, engine: &mut Engine, trace: &Trace) {
        self.close_tail();
        let (segments, mut skip) = (mem::take(&mut self.segments), self.offset);
        *self = Self { stored: self.stored, ..Self::default() };
        for segment in segments {
            let (blob, mut rest) = match segment {
                Segment::Shared(blob, range) => (blob, range),
                Segment::Owned(bytes) if bytes.len() > MIN_PAGED_BYTES || skip > 0 => {
                    let len = bytes.len();
                    (Blob::from_vec(bytes, &engine.memory().meter), 0..len)
                }
                small => {
                    self.push(small);
                    continue;
                }
            };
            rest.start += mem::take(&mut skip);
            let front_len = rest.len().min(front_bytes.saturating_sub(self.segment_bytes));
            if front_len > 0 {
                self.push(Segment::Owned(blob.bytes()[rest.start..][..front_len].into()));
                rest.start += front_len;
            }
            if !rest.is_empty() {
                self.push_stored(&blob, rest, front_bytes.div_ceil(2), engine, trace);
            }
        }
    }

    /// Each piece has a checksum of its own, so that it can be read alone.
    fn push_stored(
        &mut self,
        blob: &Blob,
        range: Range<usize>,
        piece_bytes: usize,
        engine: &mut Engine,
        trace: &Trace,
    ) {
        let (whole, hold) = engine.page_out_output(blob);
        let mut offset = whole.offset + range.start as u64;
        for piece in blob.bytes()[range].chunks(piece_bytes) {
            let (len, checksum) = (piece.len() as u32, crc32fast::hash(piece));
            let extent = Extent { offset, len, checksum, index_len: 0, ..whole };
            let stored = Stored { extent, hold: Some(hold.clone()), bytes: trace.keep(piece) };
            self.push(Segment::Stored(Box::new(stored)));
            self.stored += 1;
            offset += u64::from(len);
        }
    }

    #[inline]
    pub fn has_stored(&self) -> bool {
        self.stored > 0
    }

    /// Asks for the pieces on disk that the peer will need next.
    pub fn read_ahead(&mut self, front_bytes: usize, id: SessionId, engine: &mut Engine) {
        let mut before_bytes = 0;
        for segment in &mut self.segments {
            if before_bytes >= front_bytes + self.offset {
                break;
            }
            before_bytes += segment.len();
            if let Segment::Stored(it) = segment
                && let Some(hold) = it.hold.take()
            {
                engine.want_output(id, it.extent, hold);
            }
        }
    }

    /// Takes a piece that has been read. It is copied, so that it keeps no larger buffer in memory.
    pub fn load(&mut self, extent: Extent, bytes: &[u8]) {
        let is_it = |it: &&mut Segment| matches!(it, Segment::Stored(it) if it.extent == extent && it.hold.is_none());
        if let Some(segment) = self.segments.iter_mut().find(is_it) {
            self.owned_bytes -= mem::replace(segment, Segment::Owned(bytes.into())).own_bytes();
            self.owned_bytes += segment.own_bytes();
            self.stored -= 1;
        }
    }
}
