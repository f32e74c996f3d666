//! The server's frames. Each write becomes one binary message, whose payload stays with the caller.

use std::io::{self, ErrorKind, IoSlice};

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

#[derive(Default)]
pub(super) struct Encoder {
    /// Headers and control frames, which go before any more payload.
    unsent: Vec<u8>,
    /// What the last header has announced, and the caller has still to write.
    left_bytes: usize,
    /// It waits here while a frame is under way, so a peer that pings and never reads costs no memory.
    pong: Option<Vec<u8>>,
    is_closed: bool,
}

impl Encoder {
    pub fn answer_ping(&mut self, payload: Vec<u8>) {
        self.pong = (!self.is_closed).then_some(payload);
    }

    pub fn write(
        &mut self,
        payload: &[IoSlice],
        send: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if self.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        } else if self.left_bytes == 0 {
            self.add_pong();
            self.left_bytes = payload.iter().map(|it| it.len()).sum();
            self.add_header(OpCode::Data(Data::Binary), self.left_bytes);
        }
        let mut slices = Vec::with_capacity(1 + payload.len());
        slices.push(IoSlice::new(&self.unsent));
        let mut room_bytes = self.left_bytes;
        for bytes in payload {
            let count = bytes.len().min(room_bytes);
            slices.push(IoSlice::new(&bytes[..count]));
            room_bytes -= count;
        }
        let sent_bytes = send(&slices)?;
        let count = sent_bytes.saturating_sub(self.unsent.len());
        self.unsent.drain(..sent_bytes - count);
        self.left_bytes -= count;
        Ok(count)
    }

    pub fn needs_flush(&self) -> bool {
        self.left_bytes == 0 && (!self.unsent.is_empty() || self.pong.is_some())
    }

    pub fn flush(
        &mut self,
        mut send: impl FnMut(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<()> {
        while self.needs_flush() {
            if self.unsent.is_empty() {
                self.add_pong();
            }
            match send(&[IoSlice::new(&self.unsent)])? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => drop(self.unsent.drain(..count)),
            }
        }
        Ok(())
    }

    /// In the middle of a frame there is no place for a close frame, and the output only ends.
    pub fn close(&mut self, code: CloseCode, reason: &str) {
        self.is_closed = true;
        if self.left_bytes == 0 {
            self.add_pong();
            let payload = [&u16::from(code).to_be_bytes(), reason.as_bytes()].concat();
            self.add_control(Control::Close, &payload);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    fn add_pong(&mut self) {
        if let Some(payload) = self.pong.take() {
            self.add_control(Control::Pong, &payload);
        }
    }

    fn add_control(&mut self, control: Control, payload: &[u8]) {
        self.add_header(OpCode::Control(control), payload.len());
        self.unsent.extend_from_slice(payload);
    }

    fn add_header(&mut self, opcode: OpCode, length: usize) {
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        header.format(length as u64, &mut self.unsent).expect("a vector takes all");
    }
}
