//! Bytes in chunks of one size, which are used again and again, and which a save shares.

use alloc::vec::Vec;
use core::convert::Infallible;
use core::mem;

use bytes::{Bytes, BytesMut};

use crate::recording::shortened::BLOCK_BYTES;

/// Hands out a fixed number of chunks. Each is allocated when it is first needed.
#[derive(Debug)]
pub(super) struct Pool {
    chunk_bytes: usize,
    free_chunks: usize,
    spares: Vec<BytesMut>,
}

impl Pool {
    pub fn new(chunk_bytes: usize, chunks: usize) -> Self {
        Self { chunk_bytes, free_chunks: chunks, spares: Vec::new() }
    }

    pub fn has_room(&self, buffer: &Buffer, more_bytes: usize) -> bool {
        more_bytes <= buffer.room_bytes() + self.free_chunks * self.chunk_bytes
    }

    fn take(&mut self) -> BytesMut {
        self.free_chunks = self.free_chunks.checked_sub(1).expect("room has been made");
        self.spares.pop().unwrap_or_else(|| BytesMut::with_capacity(self.chunk_bytes))
    }

    /// A chunk that a save still shares is left to it.
    pub fn give_back(&mut self, Buffer { full, last, .. }: Buffer) {
        let last = (last.capacity() > 0).then_some(Ok(last));
        for chunk in full.into_iter().map(Bytes::try_into_mut).chain(last) {
            self.free_chunks += 1;
            if let Ok(mut chunk) = chunk {
                chunk.clear();
                self.spares.push(chunk);
            }
        }
    }
}

/// The payloads of a series of blocks, end to end.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    full: Vec<Bytes>,
    last: BytesMut,
    /// Of whole entries. A panic may leave a part of another behind them.
    len: usize,
    block_ends: Vec<usize>,
    /// The size of the last block for a reader, who holds one block at a time.
    block_bytes: usize,
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.len
    }

    fn room_bytes(&self) -> usize {
        self.last.capacity() - self.last.len()
    }

    /// Adds what `write` writes. The pool must have room for it.
    pub fn append(&mut self, pool: &mut Pool, write: impl FnOnce(&mut Writer)) {
        write(&mut Writer { buffer: self, pool });
        self.len = self.full.len() * pool.chunk_bytes + self.last.len();
    }

    /// Counts an entry that a reader expands to `bytes`, and ends the block if it is long enough.
    pub fn end_entry(&mut self, bytes: usize) {
        self.block_bytes += bytes;
        if self.block_bytes >= BLOCK_BYTES {
            self.block_bytes = 0;
            self.block_ends.push(self.len);
        }
    }

    /// Only the last chunk is copied.
    pub fn share(&self) -> Blocks {
        let chunks = self.full.iter().cloned().chain([Bytes::copy_from_slice(&self.last)]);
        let mut ends = self.block_ends.clone();
        ends.extend((self.len > *ends.last().unwrap_or(&0)).then_some(self.len));
        Blocks { chunks: chunks.collect(), ends }
    }
}

/// What a [`Buffer`] held at one moment.
#[derive(Debug)]
pub(super) struct Blocks {
    chunks: Vec<Bytes>,
    ends: Vec<usize>,
}

impl Blocks {
    pub fn one(payload: Bytes) -> Self {
        Self { ends: [payload.len()].into(), chunks: [payload].into() }
    }

    /// Lengthens the last block, if there is one.
    pub fn extend_last(&mut self, bytes: &'static [u8]) {
        if let Some(end) = self.ends.last_mut() {
            *end += bytes.len();
            self.chunks.push(Bytes::from_static(bytes));
        }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn payload_bytes(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The pieces of each payload.
    pub fn into_payloads(self) -> impl Iterator<Item = Vec<Bytes>> {
        let (mut chunks, mut chunk, mut offset) = (self.chunks.into_iter(), Bytes::new(), 0);
        self.ends.into_iter().map(move |end| {
            let mut pieces = Vec::new();
            while offset < end {
                if chunk.is_empty() {
                    chunk = chunks.next().expect("the chunks hold every block");
                }
                let count = chunk.len().min(end - offset);
                pieces.push(chunk.split_to(count));
                offset += count;
            }
            pieces
        })
    }
}

pub(super) struct Writer<'a> {
    buffer: &'a mut Buffer,
    pool: &'a mut Pool,
}

impl Writer<'_> {
    #[inline]
    pub fn write(&mut self, mut bytes: &[u8]) {
        while bytes.len() > self.buffer.room_bytes() {
            let (fitting, rest) = bytes.split_at(self.buffer.room_bytes());
            self.buffer.last.extend_from_slice(fitting);
            let full = mem::replace(&mut self.buffer.last, self.pool.take());
            self.buffer.full.extend((!full.is_empty()).then(|| full.freeze()));
            bytes = rest;
        }
        self.buffer.last.extend_from_slice(bytes);
    }
}

impl minicbor::encode::Write for Writer<'_> {
    type Error = Infallible;

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        self.write(bytes);
        Ok(())
    }
}
