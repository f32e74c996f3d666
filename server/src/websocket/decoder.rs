//! From a client's frames to their payload, in place. Only a header or a control frame is ever kept.

use std::io::Cursor;
use std::mem;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;

/// Why there is no more input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Closed(CloseCode),
    Failed(CloseCode, &'static str),
}

/// The frame whose payload is arriving.
struct Frame {
    opcode: OpCode,
    /// Rotated so that it begins at the next byte.
    mask: [u8; 4],
    left_bytes: u64,
}

#[derive(Default)]
pub(super) struct Decoder {
    header: [u8; MAX_HEADER_BYTES],
    /// How much of a header has come.
    header_bytes: usize,
    frame: Option<Frame>,
    /// The payload so far, if the frame is a control frame.
    control: Vec<u8>,
    awaits_continuation: bool,
    /// The latest. Earlier ones need no answer.
    ping: Option<Vec<u8>>,
    end: Option<End>,
}

impl Decoder {
    /// Moves the payload of data frames to the front of `bytes`, and returns its length.
    pub fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let (mut start, mut filled) = (0, 0);
        while start < bytes.len() && self.end.is_none() {
            if let Some(frame) = &mut self.frame {
                let end = start + frame.unmask(&mut bytes[start..]);
                if let OpCode::Data(_) = frame.opcode {
                    bytes.copy_within(start..end, filled);
                    filled += end - start;
                } else {
                    self.control.extend_from_slice(&bytes[start..end]);
                }
                start = end;
            } else {
                match self.read_header(&bytes[start..]) {
                    Ok(count) => start += count,
                    Err(end) => self.end = Some(end),
                }
            }
            match self.frame.take_if(|it| it.left_bytes == 0).map(|it| it.opcode) {
                Some(OpCode::Control(Control::Ping)) => {
                    self.ping = Some(mem::take(&mut self.control));
                }
                Some(OpCode::Control(Control::Close)) => self.end = Some(read_close(&self.control)),
                Some(_) => self.control.clear(),
                None => {}
            }
        }
        filled
    }

    pub fn take_ping(&mut self) -> Option<Vec<u8>> {
        self.ping.take()
    }

    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// Returns how many bytes it took.
    fn read_header(&mut self, bytes: &[u8]) -> Result<usize, End> {
        let before = self.header_bytes;
        let count = bytes.len().min(MAX_HEADER_BYTES - before);
        self.header[before..before + count].copy_from_slice(&bytes[..count]);
        let mut cursor = Cursor::new(&self.header[..before + count]);
        let parsed = FrameHeader::parse(&mut cursor);
        let Some((header, length)) =
            parsed.map_err(|_| invalid("a frame has an unknown opcode"))?
        else {
            self.header_bytes += count;
            return Ok(count);
        };
        let count = cursor.position() as usize - before;
        self.header_bytes = 0;
        self.frame = Some(self.begin(&header, length)?);
        Ok(count)
    }

    fn begin(&mut self, header: &FrameHeader, length: u64) -> Result<Frame, End> {
        let mask = header.mask.ok_or(invalid("a client's frame must be masked"))?;
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(invalid("a frame has a reserved bit set, but no extension is in use"));
        } else if i64::try_from(length).is_err() {
            return Err(invalid("a frame's length must fit in 63 bits"));
        }
        match (header.opcode, self.awaits_continuation) {
            (OpCode::Control(_), _) if !header.is_final || length > MAX_CONTROL_BYTES => {
                return Err(invalid("a control frame must be whole, and at most 125 bytes long"));
            }
            (OpCode::Control(_), _) => {}
            (OpCode::Data(Data::Binary), false) | (OpCode::Data(Data::Continue), true) => {
                self.awaits_continuation = !header.is_final;
            }
            (OpCode::Data(Data::Text), _) => {
                return Err(End::Failed(CloseCode::Unsupported, "messages must be binary"));
            }
            (OpCode::Data(_), false) => return Err(invalid("a fragment continues no message")),
            (OpCode::Data(_), true) => return Err(invalid("a message begins within another")),
        }
        Ok(Frame { opcode: header.opcode, mask, left_bytes: length })
    }
}

impl Frame {
    /// Unmasks as much of `bytes` as belongs to this frame, and returns how much that is.
    fn unmask(&mut self, bytes: &mut [u8]) -> usize {
        let count = self.left_bytes.min(bytes.len() as u64) as usize;
        let (words, rest) = bytes[..count].as_chunks_mut::<4>();
        let mask = u32::from_ne_bytes(self.mask);
        words.iter_mut().for_each(|word| *word = (u32::from_ne_bytes(*word) ^ mask).to_ne_bytes());
        rest.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(rest.len());
        self.left_bytes -= count as u64;
        count
    }
}

fn read_close(payload: &[u8]) -> End {
    let Some((code, reason)) = payload.split_first_chunk() else {
        let cut = invalid("a close frame has half a status code");
        return if payload.is_empty() { End::Closed(CloseCode::Normal) } else { cut };
    };
    let code = CloseCode::from(u16::from_be_bytes(*code));
    if !code.is_allowed() {
        invalid("a close frame has a status code that may not be sent")
    } else if str::from_utf8(reason).is_err() {
        End::Failed(CloseCode::Invalid, "a close frame's reason must be UTF-8")
    } else {
        End::Closed(code)
    }
}

fn invalid(cause: &'static str) -> End {
    End::Failed(CloseCode::Protocol, cause)
}
