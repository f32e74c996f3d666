//! An MQTT client's end of a socket.

use leveret_sim_kit::{Detail, Verdict, require};

use crate::codec::{self, Packet};
use crate::context::Context;

const CHECKER: &str = "packets";

pub(super) struct Line {
    pub socket: usize,
    pub version: u8,
    max_packet_bytes: usize,
    input: Vec<u8>,
    output: Vec<u8>,
    has_connack: bool,
    pub is_closed: bool,
}

impl Line {
    /// A `max_packet_bytes` of 0 is no limit.
    pub fn new(socket: usize, version: u8, max_packet_bytes: u32) -> Self {
        let max_packet_bytes = (max_packet_bytes as usize).wrapping_sub(1).saturating_add(1);
        let (input, output, has_connack, is_closed) = Default::default();
        Self { socket, version, max_packet_bytes, input, output, has_connack, is_closed }
    }

    pub fn send(&mut self, packet: &[u8], cx: &mut Context) {
        let head = &packet[..packet.len().min(24)];
        cx.log(Detail::All, format_args!("connection {} sends {head:02x?}", self.socket));
        if packet != codec::PINGREQ {
            cx.active_ms = cx.now_ms();
        }
        self.output.extend_from_slice(packet);
    }

    /// Says whether there was anything.
    pub fn flush(&mut self, cx: &mut Context) -> bool {
        let has_output = !self.output.is_empty();
        if has_output {
            cx.send_to_broker(self.socket, &self.output);
            self.output.clear();
        }
        has_output
    }

    pub fn receive(&mut self, cx: &mut Context) -> Verdict<Option<Packet>> {
        loop {
            let (decoded, socket) = (codec::decode(&self.input, self.version), self.socket);
            require!(
                decoded.is_ok(),
                "A client gets valid MQTT",
                "on connection {socket} {decoded:?}"
            );
            if let Ok(Some((packet, size_bytes))) = decoded {
                self.input.drain(..size_bytes);
                return self.check(&packet, size_bytes, cx).map(|()| Some(packet));
            }
            let Some(piece) = cx.receive_from_broker(socket) else { return Ok(None) };
            self.is_closed |= piece.is_empty();
            cx.history.connections[socket].has_seen_close = self.is_closed;
            self.input.extend(piece);
        }
    }

    fn check(&mut self, packet: &Packet, size_bytes: usize, cx: &mut Context) -> Verdict {
        let socket = self.socket;
        if cx.detail == Detail::All {
            cx.log(
                Detail::All,
                format_args!("connection {socket} gets {:.260}", format!("{packet:?}")),
            );
        }
        require!(
            size_bytes <= self.max_packet_bytes,
            "No packet is larger than its client allows",
            "connection {socket} gets {size_bytes} bytes"
        );
        let last_code = &mut cx.history.connections[socket].last_code;
        let is_first = !std::mem::replace(&mut self.has_connack, true);
        require!(
            is_first == matches!(packet, Packet::Connack { .. }) && last_code.is_none(),
            "One CONNACK comes first, and nothing follows a refusal or a DISCONNECT",
            "connection {socket} gets {packet:?}"
        );
        if let Packet::Connack { code: code @ 1.., .. } | Packet::Disconnect { code } = *packet {
            *last_code = Some(code);
        }
        if !matches!(packet, Packet::Pingresp) {
            cx.active_ms = cx.now_ms();
        }
        Ok(())
    }
}
