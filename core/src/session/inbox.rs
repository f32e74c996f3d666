//! Received bytes that cannot be acted on yet: part of a frame, or frames that are held back.

use alloc::vec::Vec;

/// Why a session stopped taking input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// What is left is less than a frame.
    NeedsBytes,
    /// The next frame must wait for the host.
    Stalled,
    /// The session must wait for a later input, which has time for it.
    NeedsTurn,
    /// Queues have work to do that the next frame could observe.
    Pump,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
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
