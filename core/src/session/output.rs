//! The bytes that wait to be written to one socket.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use crate::blob::Blob;

#[derive(Debug)]
enum Segment {
    Owned(Vec<u8>),
    /// Part of the record of a large message, which goes to the socket without a copy.
    Shared(Blob, Range<usize>),
}

impl Segment {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Shared(blob, range) => &blob.bytes()[range.clone()],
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
    /// The capacity of the owned segments.
    owned_bytes: usize,
    tail: Vec<u8>,
    /// The size of the last tail, which the next one probably reaches too.
    expected_bytes: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.segment_bytes + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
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
        self.segment_bytes += range.len();
        self.segments.push_back(Segment::Shared(blob.clone(), range));
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut skip = self.offset;
        let closed = self.segments.iter().map(move |it| &it.bytes()[mem::take(&mut skip)..]);
        closed.chain((!self.tail.is_empty()).then_some(&*self.tail))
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
        while let Some(done) = self.segments.pop_front_if(|it| it.bytes().len() <= self.offset) {
            self.offset -= done.bytes().len();
            if let Segment::Owned(bytes) = done {
                self.owned_bytes -= bytes.capacity();
            }
        }
    }

    fn close_tail(&mut self) {
        self.segment_bytes += self.tail.len();
        self.owned_bytes += self.tail.capacity();
        self.segments.push_back(Segment::Owned(mem::take(&mut self.tail)));
    }
}
