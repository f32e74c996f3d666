//! What a client asks for, and how it says so in the handshake.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::heartbeat::Heartbeats;
use crate::wire::{
    ConnectionOpen, ConnectionStartOk, ConnectionTune, ConnectionTuneOk, LongBytes, OwnedTable,
    PROTOCOL_HEADER, Table, Value,
};

/// The protocol allows no lower limit on frames.
const MIN_FRAME_MAX_BYTES: u32 = 4096;
const DEFAULT_FRAME_MAX_BYTES: u32 = 128 << 10;

/// A SASL mechanism and its one response. Not `Debug`, because it holds a password.
#[derive(Clone)]
pub struct Credentials {
    pub mechanism: &'static str,
    pub response: Vec<u8>,
}

impl Credentials {
    pub fn plain(user: &str, password: &str) -> Self {
        Self { mechanism: "PLAIN", response: format!("\0{user}\0{password}").into() }
    }

    /// The client's TLS certificate names the user.
    pub fn external() -> Self {
        Self { mechanism: "EXTERNAL", response: Vec::new() }
    }

    fn write_start_ok(&self, client_properties: Table, out: &mut Vec<u8>) {
        let (mechanism, response) = (self.mechanism, LongBytes(&self.response));
        ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" }.write(out, 0);
    }
}

/// The first bytes of a connection, up to and with the login. Whoever has the password sends them, and
/// [`Client::greeted`](super::Client::greeted) goes on from there.
pub fn greeting(client_properties: Table, credentials: &Credentials) -> Vec<u8> {
    let mut bytes = PROTOCOL_HEADER.to_vec();
    credentials.write_start_ok(client_properties, &mut bytes);
    bytes
}

/// The default is `guest` in the vhost `/`, with one channel and no heartbeats.
#[derive(Clone)]
pub struct Options {
    pub credentials: Credentials,
    /// At most 255 bytes.
    pub vhost: String,
    /// The name that the broker shows for this program.
    pub product: &'static str,
    /// And for this connection, unless it is empty.
    pub connection_name: String,
    pub capabilities: Vec<&'static str>,
    /// The highest channel number. The broker's limit holds if it is lower.
    pub channel_max: u16,
    /// The largest frame. The broker's limit holds if it is lower.
    pub frame_max_bytes: u32,
    /// How much larger a frame from the broker may be. Its own headers can make a message's properties so.
    pub extra_frame_bytes: usize,
    pub heartbeats: Heartbeats,
    /// The largest body to accept. Each channel keeps a buffer for its largest so far.
    pub max_body_bytes: u64,
    /// Whether heartbeats, `connection.blocked`, `connection.unblocked` and `channel.flow` become
    /// events. The client acts on them either way.
    pub reports_notices: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            credentials: Credentials::plain("guest", "guest"),
            vhost: "/".into(),
            product: "leveret",
            connection_name: String::new(),
            capabilities: vec![
                "authentication_failure_close",
                "connection.blocked",
                "consumer_cancel_notify",
            ],
            channel_max: 1,
            frame_max_bytes: DEFAULT_FRAME_MAX_BYTES,
            extra_frame_bytes: 0,
            heartbeats: Heartbeats::Off,
            // No broker takes a larger message.
            max_body_bytes: 2 << 30,
            reports_notices: false,
        }
    }
}

impl Options {
    /// The largest payload to accept. A broker's first frames come before it knows the limit.
    #[inline]
    pub(super) fn frame_limit(&self) -> usize {
        self.frame_max_bytes.max(DEFAULT_FRAME_MAX_BYTES) as usize + self.extra_frame_bytes
    }

    /// A zero in the broker's `offer` means that it has no limit.
    pub(super) fn negotiate(&self, offer: ConnectionTune) -> ConnectionTune {
        let channel_max = if offer.channel_max == 0 { u16::MAX } else { offer.channel_max };
        let frame_max = if offer.frame_max == 0 { u32::MAX } else { offer.frame_max };
        ConnectionTune {
            channel_max: channel_max.min(self.channel_max).max(1),
            frame_max: frame_max.min(self.frame_max_bytes).max(MIN_FRAME_MAX_BYTES),
            heartbeat: match self.heartbeats {
                Heartbeats::Both { timeout_s } => timeout_s,
                Heartbeats::Off | Heartbeats::SendOnly { .. } => 0,
            },
        }
    }

    pub fn client_properties(&self) -> OwnedTable {
        let capabilities: OwnedTable =
            self.capabilities.iter().map(|name| (name, Value::Bool(true))).collect();
        let mut properties = OwnedTable::new()
            .with("product", Value::text(self.product))
            .with("capabilities", Value::Table(capabilities.view()));
        if !self.connection_name.is_empty() {
            properties.push("connection_name", Value::text(&self.connection_name));
        }
        properties
    }

    pub(super) fn write_start_ok(&self, out: &mut Vec<u8>) {
        self.credentials.write_start_ok(self.client_properties().view(), out);
    }

    pub(super) fn write_tune_ok_and_open(&self, agreed: ConnectionTune, out: &mut Vec<u8>) {
        let ConnectionTune { channel_max, frame_max, heartbeat } = agreed;
        ConnectionTuneOk { channel_max, frame_max, heartbeat }.write(out, 0);
        ConnectionOpen { vhost: &self.vhost, ..Default::default() }.write(out, 0);
    }
}
