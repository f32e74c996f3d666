//! The settings and limits of a broker.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::counters::CounterStarts;
use super::definition::{PasswordHash, Setting, UserSpec};
use super::fault::ChaosConfig;

/// Four bytes of salt, and the SHA-256 of those and `guest`.
const GUEST_HASH: [u8; 36] = [
    108, 118, 114, 116, 36, 242, 40, 60, 236, 1, 193, 234, 27, 90, 220, 154, 11, 134, 188, 208, 17,
    115, 139, 19, 230, 136, 253, 70, 243, 52, 172, 200, 196, 64, 0, 53,
];

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// How a broker behaves. Start from [`Config::default`] and change fields. A value beyond its
/// stated bound counts as that bound.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(default)]
pub struct Config {
    /// The vhosts that a new broker starts with. A data directory remembers its own.
    pub vhosts: Vec<String>,
    /// The users that a new broker starts with, who may do anything in those vhosts. The default
    /// is the administrator `guest`, with the password `guest`.
    #[doc(hidden)]
    pub users: Vec<UserSpec>,
    /// Other settings that a new broker starts with.
    #[doc(hidden)]
    pub settings: Vec<Setting>,
    /// Users who may log in only from a loopback address.
    pub loopback_users: Vec<String>,
    /// Whom an MQTT client without a user name or a certificate counts as. Without one it is refused.
    pub mqtt_anonymous_user: Option<String>,
    /// The RabbitMQ version that the handshake reports. Some clients choose behaviour by it.
    pub reported_version: String,
    /// The highest channel number offered to clients.
    pub channel_max: u16,
    /// The largest frame offered to clients; at least 4096.
    pub frame_max_bytes: u32,
    /// The largest frame before that is agreed, which is all that a stranger can make the broker hold.
    /// It bounds a password or a token; at least 4096.
    pub login_frame_max_bytes: u32,
    /// The heartbeat interval proposed to clients. The value that a client answers with is used.
    pub heartbeat_s: u16,
    /// The largest message body; at most 1 GiB.
    pub max_message_bytes: usize,
    /// The most consumers on one channel.
    pub max_consumers_per_channel: usize,
    /// The most queues, in all vhosts together.
    pub max_queues: usize,
    /// The most exchanges, in all vhosts together.
    pub max_exchanges: usize,
    /// The most bindings, in all vhosts together.
    pub max_bindings: usize,
    /// How long a client has from connecting to opening a vhost.
    pub handshake_timeout_ms: u64,
    /// How long a closing connection has to answer and to read its last bytes.
    pub close_timeout_ms: u64,
    /// A connection with this much unwritten output gets no more deliveries.
    #[doc(hidden)]
    pub output_high_water_bytes: usize,
    /// A connection with this much unwritten output besides deliveries is not read from.
    #[doc(hidden)]
    pub unread_replies_bytes: usize,
    /// A queue starts a new page of messages once the last holds this much. A message of half
    /// this size is shared between queues instead of copied.
    #[doc(hidden)]
    pub page_bytes: usize,
    /// How many messages the core moves for one input before it lets other clients in.
    #[doc(hidden)]
    pub slice_messages: usize,
    /// The memory for messages and buffers. Beyond it publishers wait. No message or open
    /// transaction may take more than half.
    pub memory_limit_bytes: usize,
    /// How long a client may hold half-sent messages or open transactions while others wait
    /// for the memory that they take.
    pub reservation_timeout_ms: u64,
    /// A channel is closed when a delivery stays unacknowledged for this long, unless its queue
    /// or consumer has a timeout of its own.
    pub consumer_timeout_ms: Option<u64>,
    /// How many incidents of each kind are kept for each vhost, so that a flood of one hides no other.
    #[doc(hidden)]
    pub max_incidents: usize,
    /// The most consumer tags for which one stream keeps an offset; at least 1.
    pub max_stream_offsets: usize,
    /// The vhost in which changes are published to the exchange `amq.rabbitmq.event`, if any.
    pub event_vhost: Option<String>,
    /// The connections whose methods are logged, each by its address, with or without the port, its
    /// user or its name. `*` is all of them.
    pub logged_connections: Vec<String>,
    /// How to use the disk, or `None` to keep everything in memory.
    pub storage: Option<StorageConfig>,
    /// Whether shovels and federation run. The host must then answer their actions.
    #[doc(hidden)]
    pub runs_links: bool,
    /// Whether management requests may move the clock, reset the broker and inject faults.
    #[doc(hidden)]
    pub test_controls: bool,
    #[doc(hidden)]
    pub chaos: Option<ChaosConfig>,
    #[doc(hidden)]
    #[serde(skip_serializing_if = "CounterStarts::are_all_zero")]
    pub counter_starts: CounterStarts,
}

impl Config {
    pub(crate) fn clamped(self) -> Self {
        Self {
            frame_max_bytes: self.frame_max_bytes.max(4096),
            login_frame_max_bytes: self.login_frame_max_bytes.max(4096),
            max_message_bytes: self.max_message_bytes.min(1024 * MIB),
            max_incidents: self.max_incidents.max(1),
            max_stream_offsets: self.max_stream_offsets.max(1),
            page_bytes: self.page_bytes.max(1),
            slice_messages: self.slice_messages.max(1),
            counter_starts: self.counter_starts.clamped(),
            ..self
        }
    }

    #[doc(hidden)]
    pub fn live_settings(&self) -> LiveSettings {
        let storage = self.storage.clone().unwrap_or_default();
        LiveSettings {
            heartbeat_s: self.heartbeat_s,
            max_message_bytes: self.max_message_bytes,
            memory_limit_bytes: self.memory_limit_bytes,
            consumer_timeout_ms: self.consumer_timeout_ms,
            logged_connections: self.logged_connections.clone(),
            free_limit_bytes: storage.free_limit_bytes,
            page_out_bytes: storage.page_out_bytes,
        }
    }

    #[doc(hidden)]
    pub fn with_live_settings(&self, live: LiveSettings) -> Self {
        let LiveSettings { free_limit_bytes, page_out_bytes, .. } = live;
        let storage = self.storage.clone();
        let config = Self {
            heartbeat_s: live.heartbeat_s,
            max_message_bytes: live.max_message_bytes,
            memory_limit_bytes: live.memory_limit_bytes,
            consumer_timeout_ms: live.consumer_timeout_ms,
            logged_connections: live.logged_connections,
            storage: storage.map(|it| StorageConfig { free_limit_bytes, page_out_bytes, ..it }),
            ..self.clone()
        };
        config.clamped()
    }
}

/// The fields of [`Config`] and [`StorageConfig`] that can change while the broker runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveSettings {
    pub heartbeat_s: u16,
    pub max_message_bytes: usize,
    pub memory_limit_bytes: usize,
    pub consumer_timeout_ms: Option<u64>,
    pub logged_connections: Vec<String>,
    pub free_limit_bytes: u64,
    pub page_out_bytes: usize,
}

/// What a broker does with its data directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StartMode {
    /// Recover, refusing any corruption, and serve clients.
    Serve,
    /// Read everything, change nothing, log each damage, and stop.
    Check,
    /// As `Check`, but then store all that is intact and drop the rest. The host should copy
    /// each file that [`Event::Corruption`](crate::Event::Corruption) names before it goes on.
    Repair,
}

/// How a broker uses its data directory. Start from [`StorageConfig::default`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[serde(default)]
pub struct StorageConfig {
    /// What to do at the start.
    pub mode: StartMode,
    /// Publishers are blocked rather than let free space fall below this.
    pub free_limit_bytes: u64,
    /// A journal of this size is replaced by a checkpoint, which bounds the time of a restart.
    #[doc(hidden)]
    pub journal_bytes: u64,
    /// The size at which a file of pages is closed.
    #[doc(hidden)]
    pub page_file_bytes: u64,
    /// How much memory may grow before the middles of queues go to disk.
    #[doc(hidden)]
    pub page_out_bytes: usize,
    /// How long a change that no client waits for, such as an ack, may stay unwritten.
    #[doc(hidden)]
    pub flush_delay_ms: u64,
    /// How soon after a change a checkpoint frees disk space.
    #[doc(hidden)]
    pub checkpoint_delay_ms: u64,
}

impl Default for StorageConfig {
    fn default() -> Self {
        Self {
            mode: StartMode::Serve,
            free_limit_bytes: 64 * MIB as u64,
            journal_bytes: 64 * MIB as u64,
            page_file_bytes: 64 * MIB as u64,
            page_out_bytes: 8 * MIB,
            flush_delay_ms: 25,
            checkpoint_delay_ms: 5_000,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vhosts: vec!["/".into()],
            users: vec![UserSpec {
                name: "guest".into(),
                password: Some(PasswordHash {
                    algorithm: "rabbit_password_hashing_sha256".into(),
                    bytes: GUEST_HASH.to_vec().into(),
                }),
                tags: vec!["administrator".into()],
            }],
            settings: Vec::new(),
            loopback_users: vec!["guest".into()],
            mqtt_anonymous_user: None,
            reported_version: "4.2.5".into(),
            channel_max: 2047,
            frame_max_bytes: 128 * KIB as u32,
            login_frame_max_bytes: 8 * KIB as u32,
            heartbeat_s: 60,
            max_message_bytes: 128 * MIB,
            max_consumers_per_channel: 65_536,
            max_queues: 1_000_000,
            max_exchanges: 1_000_000,
            max_bindings: 10_000_000,
            handshake_timeout_ms: 10_000,
            close_timeout_ms: 5_000,
            output_high_water_bytes: 256 * KIB,
            unread_replies_bytes: 8 * MIB,
            page_bytes: 64 * KIB,
            slice_messages: 4_096,
            memory_limit_bytes: 1024 * MIB,
            reservation_timeout_ms: 60_000,
            consumer_timeout_ms: None,
            max_incidents: 100,
            max_stream_offsets: 10_000,
            event_vhost: None,
            logged_connections: Vec::new(),
            storage: None,
            runs_links: false,
            test_controls: false,
            chaos: None,
            counter_starts: CounterStarts::default(),
        }
    }
}
