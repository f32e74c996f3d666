//! What a client asks for, and how it says so in the handshake.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use super::heartbeat::Heartbeats;
use crate::wire::{
    ConnectionOpen, ConnectionStartOk, ConnectionTune, ConnectionTuneOk, LongBytes, OwnedTable,
    Value,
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
}

/// The default is `guest` in the vhost `/`, with one channel and no heartbeats.
#[derive(Clone)]
pub struct Options {
    pub credentials: Credentials,
    /// At most 255 bytes.
    pub vhost: String,
    /// The name that the broker shows for this program.
    pub product: &'static str,
    pub capabilities: Vec<&'static str>,
    /// The highest channel number. The broker's limit holds if it is lower.
    pub channel_max: u16,
    /// The largest frame. The broker's limit holds if it is lower.
    pub frame_max_bytes: u32,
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
            capabilities: vec![
                "authentication_failure_close",
                "connection.blocked",
                "consumer_cancel_notify",
            ],
            channel_max: 1,
            frame_max_bytes: DEFAULT_FRAME_MAX_BYTES,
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
        self.frame_max_bytes.max(DEFAULT_FRAME_MAX_BYTES) as usize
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

    pub(super) fn write_start_ok(&self, out: &mut Vec<u8>) {
        let capabilities: OwnedTable =
            self.capabilities.iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = OwnedTable::new()
            .with("product", Value::text(self.product))
            .with("capabilities", Value::Table(capabilities.view()));
        ConnectionStartOk {
            client_properties: properties.view(),
            mechanism: self.credentials.mechanism,
            response: LongBytes(&self.credentials.response),
            locale: "en_US",
        }
        .write(out, 0);
    }

    pub(super) fn write_tune_ok_and_open(&self, agreed: ConnectionTune, out: &mut Vec<u8>) {
        let ConnectionTune { channel_max, frame_max, heartbeat } = agreed;
        ConnectionTuneOk { channel_max, frame_max, heartbeat }.write(out, 0);
        ConnectionOpen { vhost: &self.vhost, ..Default::default() }.write(out, 0);
    }
}
