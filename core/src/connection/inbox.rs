//! Received bytes that cannot be acted on yet: part of a frame, or frames that are held back.

use alloc::vec::Vec;

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    buffer: Vec<u8>,
    start: usize,
}

impl Inbox {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.buffer.len() {
            *self = Self::default();
        }
    }
}
