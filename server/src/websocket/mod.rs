//! WebSocket's frames (RFC 6455) around a stream of bytes, with no I/O.
//!
//! AMQP and MQTT have their own framing, so the bounds of messages mean nothing here, and no message
//! is ever put together. The HTTP server does the handshake.

mod decoder;
mod encoder;

use std::io::{self, IoSlice};
use std::net::SocketAddr;

use tracing::warn;
use tungstenite::protocol::frame::coding::CloseCode;

use self::decoder::{Decoder, End};
use self::encoder::Encoder;

/// The server's end of one connection.
pub(crate) struct WebSocket {
    peer: SocketAddr,
    decoder: Decoder,
    encoder: Encoder,
}

impl WebSocket {
    pub fn new(peer: SocketAddr) -> Self {
        Self { peer, decoder: Decoder::default(), encoder: Encoder::default() }
    }

    /// Takes the next bytes from the peer, moves their payload to the front, and returns its length.
    pub fn decode(&mut self, bytes: &mut [u8]) -> usize {
        let count = self.decoder.decode(bytes);
        if let Some(ping) = self.decoder.take_ping() {
            self.encoder.answer_ping(ping);
        }
        count
    }

    /// Whether the peer has sent a close frame, or one that is not allowed. Nothing after that counts.
    pub fn has_ended(&self) -> bool {
        self.decoder.end().is_some()
    }

    /// Calls `send` once, and returns how many bytes of `payload` that took. The next call must go on
    /// with the rest.
    pub fn write(
        &mut self,
        payload: &[IoSlice],
        send: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.encoder.write(payload, send)
    }

    pub fn needs_flush(&self) -> bool {
        self.encoder.needs_flush()
    }

    /// Sends the control frames that are due.
    pub fn flush(&mut self, send: impl FnMut(&[IoSlice]) -> io::Result<usize>) -> io::Result<()> {
        self.encoder.flush(send)
    }

    /// Ends the output with a close frame, which waits for a flush.
    pub fn close(&mut self) {
        match self.decoder.end() {
            _ if self.encoder.is_closed() => {}
            None => self.encoder.close(CloseCode::Normal, ""),
            Some(End::Closed(code)) => self.encoder.close(code, ""),
            Some(End::Failed(code, cause)) => {
                warn!("connection {} failed in WebSocket: {cause}", self.peer);
                self.encoder.close(code, cause);
            }
        }
    }
}

#[cfg(test)]
mod tests;
