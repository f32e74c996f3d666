//! The frames that carry a message: a content header, then the body.

use alloc::vec::Vec;

use super::field::{DecodeError, Field, Reader};
use super::frame::{FRAME_END, FRAME_OVERHEAD_BYTES, FrameKind, write_frame_header};
use super::properties::Properties;

/// The class, a weight that is not used, and the size of the body.
const FIXED_BYTES: usize = 12;

/// The payload of a content header frame, with the properties still encoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_bytes: u64,
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The only class that carries content.
    pub const BASIC_CLASS: u16 = 60;

    pub fn basic(body_bytes: u64, properties: &'a [u8]) -> Self {
        Self { class: Self::BASIC_CLASS, body_bytes, properties }
    }

    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let class = reader.read()?;
        let _weight: u16 = reader.read()?;
        Ok(Self { class, body_bytes: reader.read()?, properties: reader.rest() })
    }

    #[inline]
    pub(crate) fn payload_bytes(&self) -> usize {
        FIXED_BYTES + self.properties.len()
    }

    /// Appends the whole frame.
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>, channel: u16) {
        self.write_start(out, channel, self.properties.len());
        out.extend_from_slice(self.properties);
        out.push(FRAME_END);
    }

    /// As [`write`](Self::write), with one more header, which replaces any of its name. The properties
    /// must be well formed.
    #[inline]
    pub(crate) fn write_with_number(
        &self,
        out: &mut Vec<u8>,
        channel: u16,
        name: &str,
        number: i64,
    ) {
        let (flags, before, headers, after) = Properties::split_at_headers(self.properties)
            .expect("properties are checked at publish");
        let others = headers.get(name).map(|_| headers.replacing(name, None));
        let headers = others.as_ref().map_or(headers, |it| it.view()).as_bytes();
        let table_bytes = headers.len() + 1 + name.len() + 1 + size_of::<i64>();
        self.write_start(out, channel, 2 + before.len() + 4 + table_bytes + after.len());
        (flags | Properties::HAS_HEADERS).encode(out);
        out.extend_from_slice(before);
        (table_bytes as u32).encode(out);
        out.extend_from_slice(headers);
        name.encode(out);
        out.push(b'l');
        number.encode(out);
        out.extend_from_slice(after);
        out.push(FRAME_END);
    }

    #[inline(always)]
    fn write_start(&self, out: &mut Vec<u8>, channel: u16, properties_bytes: usize) {
        write_frame_header(out, FrameKind::Header, channel, FIXED_BYTES + properties_bytes);
        let mut fixed = [0; FIXED_BYTES];
        fixed[..2].copy_from_slice(&self.class.to_be_bytes());
        fixed[4..].copy_from_slice(&self.body_bytes.to_be_bytes());
        out.extend_from_slice(&fixed);
    }
}

/// Appends a content header with encoded `properties`, and `body` in frames of `frame_max` bytes.
#[inline(always)]
pub fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    properties: &[u8],
    body: &[u8],
    frame_max: usize,
) {
    ContentHeader::basic(body.len() as u64, properties).write(out, channel);
    write_body(out, channel, body, frame_max);
}

#[inline(always)]
pub(crate) fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: usize) {
    for part in body.chunks(frame_max - FRAME_OVERHEAD_BYTES) {
        write_frame_header(out, FrameKind::Body, channel, part.len());
        out.extend_from_slice(part);
        out.push(FRAME_END);
    }
}
