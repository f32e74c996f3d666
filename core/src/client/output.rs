//! The bytes for the broker, and the frames of a publish.

use alloc::vec::Vec;
use core::ops::Range;

use crate::wire::{
    BasicPublish, ContentHeader, FRAME_OVERHEAD_BYTES, FrameKind, write_content, write_frame,
};

/// Written bytes are dropped from an output that never runs empty once there are this many.
const MAX_WRITTEN_BYTES: usize = 1 << 20;

/// A `basic.publish` and its content header, encoded once for many bodies of one size.
pub struct PreparedPublish {
    channel: u16,
    frames: Vec<u8>,
    body_bytes: usize,
}

impl PreparedPublish {
    pub fn new(channel: u16, method: BasicPublish, properties: &[u8], body_bytes: usize) -> Self {
        let mut frames = Vec::new();
        method.write(&mut frames, channel);
        ContentHeader::basic(body_bytes as u64, properties).write(&mut frames, channel);
        Self { channel, frames, body_bytes }
    }

    /// The size of one message on the wire, if its body fits one frame.
    pub fn size_bytes(&self) -> usize {
        self.frames.len() + FRAME_OVERHEAD_BYTES + self.body_bytes
    }
}

#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    written: usize,
}

impl Output {
    /// Where to append whole frames.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[inline]
    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn shrink(&mut self, spare_bytes: usize) {
        if self.bytes.capacity() > 4 * self.unwritten().len() + spare_bytes {
            *self = Self { bytes: self.unwritten().to_vec(), written: 0 };
        }
    }

    pub fn mark_written(&mut self, count: usize) {
        self.written += count;
        let left = self.unwritten().len();
        if left == 0 || self.written >= left.max(MAX_WRITTEN_BYTES) {
            self.bytes.drain(..self.written);
            self.written = 0;
        }
    }

    pub fn publish(
        &mut self,
        channel: u16,
        method: BasicPublish,
        properties: &[u8],
        body: &[u8],
        frame_max: usize,
    ) {
        method.write(&mut self.bytes, channel);
        write_content(&mut self.bytes, channel, properties, body, frame_max);
    }

    #[inline]
    pub fn publish_prepared(
        &mut self,
        publish: &PreparedPublish,
        frame_max: usize,
        mut write_body: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) {
        self.bytes.extend_from_slice(&publish.frames);
        let mut start = 0;
        while start < publish.body_bytes {
            let part = start..publish.body_bytes.min(start + frame_max - FRAME_OVERHEAD_BYTES);
            start = part.end;
            write_frame(&mut self.bytes, FrameKind::Body, publish.channel, |out| {
                write_body(part, out);
            });
        }
    }
}
