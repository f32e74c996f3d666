//! Messages as bytes: a version, two lengths, the message, and its data.

use bytes::{Buf, BufMut, Bytes};

use super::Message;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 13;
/// Most frames are no larger, apart from their data.
const USUAL_BYTES: usize = 96;
/// The largest message lists every file, in some 40 bytes each.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The data is at most a chunk or one batch of the journal, which the leader's memory bounds. Beyond
/// this much, room is made only as the bytes come.
const MAX_RESERVED_BYTES: usize = 1 << 30;

pub(super) fn encode(message: &Message, data: Vec<Bytes>) -> Vec<Bytes> {
    let mut head = Vec::with_capacity(USUAL_BYTES);
    head.resize(HEADER_BYTES, 0);
    let mut head = postcard::to_extend(message, head).expect("messages can be encoded");
    let (mut header, encoded) = head.split_at_mut(HEADER_BYTES);
    header.put_u8(VERSION);
    header.put_u32(encoded.len() as u32);
    header.put_u64(data.iter().map(|it| it.len() as u64).sum());
    [head.into()].into_iter().chain(data).collect()
}

#[derive(Debug, Default)]
pub(super) struct Decoder {
    buffer: Vec<u8>,
    /// The lengths of the message and of the whole, once the header has left the buffer.
    lengths: Option<(usize, usize)>,
}

impl Decoder {
    /// Takes from `bytes` up to the end of a frame. `None` means that it has taken all.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<(Message, Bytes)>, &'static str> {
        loop {
            let wanted = self.lengths.map_or(HEADER_BYTES, |(_, whole)| whole);
            let (taken, rest) = bytes.split_at(bytes.len().min(wanted - self.buffer.len()));
            self.buffer.extend_from_slice(taken);
            *bytes = rest;
            if self.buffer.len() < wanted {
                return Ok(None);
            } else if let Some((message_len, _)) = self.lengths.take() {
                let frame = Bytes::from(std::mem::take(&mut self.buffer));
                let message = postcard::from_bytes(&frame[..message_len]);
                return Ok(Some((
                    message.or(Err("a message is malformed"))?,
                    frame.slice(message_len..),
                )));
            }
            self.take_header()?;
        }
    }

    fn take_header(&mut self) -> Result<(), &'static str> {
        let mut header = &self.buffer[..];
        if header.get_u8() != VERSION {
            return Err("its release speaks another protocol");
        }
        let message_len = header.get_u32() as usize;
        let whole =
            usize::try_from(header.get_u64()).ok().and_then(|it| it.checked_add(message_len));
        let whole =
            whole.filter(|_| message_len <= MAX_MESSAGE_BYTES).ok_or("a message is too large")?;
        self.buffer = Vec::with_capacity(whole.min(MAX_RESERVED_BYTES));
        self.lengths = Some((message_len, whole));
        Ok(())
    }
}
