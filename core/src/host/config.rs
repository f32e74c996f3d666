//! The settings and limits of a broker.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// How a broker behaves. Start from [`Config::default`] and change fields.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The vhosts that exist from the start.
    pub vhosts: Vec<String>,
    /// Users who may log in only from a loopback address.
    pub loopback_users: Vec<String>,
    /// The RabbitMQ version that the handshake reports. Some clients choose behaviour by it.
    pub reported_version: String,
    /// The highest channel number offered to clients.
    pub channel_max: u16,
    /// The largest frame offered to clients; at least 4096.
    pub frame_max_bytes: u32,
    /// The heartbeat interval proposed to clients, who have the last word.
    pub heartbeat_s: u16,
    /// The largest message body; at most 1 GiB.
    pub max_message_bytes: usize,
    /// The most consumers on one channel.
    pub max_consumers_per_channel: usize,
    /// How long a client has from connecting to opening a vhost.
    pub handshake_timeout_ms: u64,
    /// How long a closing connection has to answer and to read its last bytes.
    pub close_timeout_ms: u64,
    /// A connection with this much unwritten output gets no more deliveries.
    pub output_high_water_bytes: usize,
    /// A connection with this much unwritten output besides deliveries is not read from.
    pub unread_replies_bytes: usize,
    /// A queue starts a new page of messages once the last holds this much. A message of half
    /// this size is shared between queues instead of copied.
    pub page_bytes: usize,
    /// How many messages the core moves for one input before it lets other clients in.
    pub slice_messages: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vhosts: vec!["/".into()],
            loopback_users: vec!["guest".into()],
            reported_version: "4.2.5".into(),
            channel_max: 2047,
            frame_max_bytes: 128 * KIB as u32,
            heartbeat_s: 60,
            max_message_bytes: 128 * MIB,
            max_consumers_per_channel: 65_536,
            handshake_timeout_ms: 10_000,
            close_timeout_ms: 5_000,
            output_high_water_bytes: 256 * KIB,
            unread_replies_bytes: 8 * MIB,
            page_bytes: 64 * KIB,
            slice_messages: 16_384,
        }
    }
}
