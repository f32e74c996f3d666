//! The bytes from the broker, and cutting them into frames.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use crate::wire::{FRAME_HEADER_BYTES, Frame, FrameError};

/// The buffer for reads: room for a large one behind the start of a frame of the usual limit.
const READ_BUFFER_BYTES: usize = 512 << 10;

#[derive(Default)]
pub(super) struct Input {
    buffer: Vec<u8>,
    /// What has arrived and has not been taken.
    unread: Range<usize>,
}

/// A frame, all of its bytes, and the place of its payload in the [`Input`].
pub(super) type TakenFrame<'a> = (Frame<'a>, &'a [u8], Range<usize>);

impl Input {
    /// `may_move` is false while someone holds a place in the input.
    pub fn append(&mut self, bytes: &[u8], may_move: bool) {
        if may_move {
            self.move_to_front();
        }
        self.buffer.truncate(self.unread.end);
        self.buffer.extend_from_slice(bytes);
        self.unread.end = self.buffer.len();
    }

    /// The free end of the buffer, which is never empty.
    pub fn room(&mut self, may_move: bool) -> &mut [u8] {
        if may_move {
            self.move_to_front();
        }
        let end = self.unread.end;
        if self.buffer.len() - end < READ_BUFFER_BYTES / 2 {
            // Unlike `resize`, this touches no page, so a quiet connection takes little memory.
            let mut larger = vec![0; READ_BUFFER_BYTES.max(2 * end)];
            larger[..end].copy_from_slice(&self.buffer[..end]);
            self.buffer = larger;
        }
        &mut self.buffer[end..]
    }

    pub fn extend_by(&mut self, count: usize) {
        self.unread.end += count;
        assert!(self.unread.end <= self.buffer.len(), "a read fits its buffer");
    }

    #[inline]
    pub fn get(&self, place: Range<usize>) -> &[u8] {
        &self.buffer[place]
    }

    #[inline]
    pub fn take_frame(&mut self, limit_bytes: usize) -> Result<Option<TakenFrame<'_>>, FrameError> {
        let unread = &self.buffer[self.unread.clone()];
        let Some(frame) = Frame::parse(unread, limit_bytes)? else { return Ok(None) };
        let start = self.unread.start + FRAME_HEADER_BYTES;
        self.unread.start += frame.size_bytes();
        Ok(Some((frame, &unread[..frame.size_bytes()], start..start + frame.payload.len())))
    }

    /// Takes as many bytes as `parse` says that it has used, if it finds something.
    #[inline]
    pub fn take_with<'a, T>(
        &'a mut self,
        parse: impl FnOnce(&'a [u8]) -> Option<(T, usize)>,
    ) -> Option<T> {
        let (found, used_bytes) = parse(&self.buffer[self.unread.clone()])?;
        self.unread.start += used_bytes;
        Some(found)
    }

    pub fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    pub fn shrink(&mut self, spare_bytes: usize) {
        if self.buffer.capacity() > 2 * self.unread.len() + spare_bytes {
            self.buffer = self.buffer[self.unread.clone()].to_vec();
            self.unread = 0..self.buffer.len();
        }
    }

    fn move_to_front(&mut self) {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
    }
}
