//! Frames: a type, a channel, a length, the payload and an end marker.

use alloc::vec::Vec;

/// What a client sends before its first frame.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
pub const FRAME_END: u8 = 0xCE;
pub(crate) const FRAME_HEADER_BYTES: usize = 7;
/// The bytes of a frame that are not payload.
pub const FRAME_OVERHEAD_BYTES: usize = FRAME_HEADER_BYTES + 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

/// Why a byte stream cannot be cut into frames. Nothing after it can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("type {0}: unknown_frame")]
    UnknownKind(u8),
    #[error("frame_too_large: {size_bytes} bytes, and the limit is {limit_bytes}")]
    TooLarge { size_bytes: usize, limit_bytes: usize },
    #[error("invalid_frame_end_marker {0}")]
    BadEnd(u8),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`, or `None` if it has not all arrived.
    ///
    /// The kind and the length are checked as soon as the header has arrived.
    #[inline]
    pub fn parse(bytes: &'a [u8], max_payload_bytes: usize) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        let size_bytes = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if size_bytes > max_payload_bytes {
            return Err(FrameError::TooLarge { size_bytes, limit_bytes: max_payload_bytes });
        }
        match rest.get(size_bytes) {
            None => Ok(None),
            Some(&FRAME_END) => {
                let channel = u16::from_be_bytes([c0, c1]);
                Ok(Some(Self { kind, channel, payload: &rest[..size_bytes] }))
            }
            Some(&other) => Err(FrameError::BadEnd(other)),
        }
    }

    /// How many bytes `parse` must see to make progress on a frame that starts with `bytes`.
    pub(crate) fn bytes_wanted(bytes: &[u8]) -> usize {
        match bytes.first_chunk() {
            Some(&[_, _, _, s0, s1, s2, s3]) => {
                (u32::from_be_bytes([s0, s1, s2, s3]) as usize).saturating_add(FRAME_OVERHEAD_BYTES)
            }
            None => FRAME_HEADER_BYTES,
        }
    }

    /// The size of the whole frame on the wire.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

#[inline]
pub(crate) fn write_frame_header(out: &mut Vec<u8>, kind: FrameKind, channel: u16, size: usize) {
    let [c0, c1] = channel.to_be_bytes();
    let [s0, s1, s2, s3] = u32::try_from(size).expect("a frame is under 4 GiB").to_be_bytes();
    out.extend_from_slice(&[kind as u8, c0, c1, s0, s1, s2, s3]);
}

/// Appends one frame whose payload `write_payload` appends.
#[inline]
pub fn write_frame(
    out: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    write_payload: impl FnOnce(&mut Vec<u8>),
) {
    write_frame_header(out, kind, channel, 0);
    let start = out.len();
    write_payload(out);
    let size = u32::try_from(out.len() - start).expect("a frame is under 4 GiB");
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}

pub fn write_heartbeat(out: &mut Vec<u8>) {
    write_frame(out, FrameKind::Heartbeat, 0, |_| ());
}
