//! What management requests show. Counts are exact at the moment of asking; counters run from the
//! broker's start, and the host derives rates from them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::definition::{ExchangeSpec, PolicyReport, QueueSpec};
use super::discards::Discards;
use super::preview::QueueTerms;
use super::stream::{StreamProgress, StreamReport};
use super::{ConnectionId, Shortage};
use crate::wire::OwnedTable;

/// What has happened to messages in one queue, or in all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    pub enqueued: u64,
    /// To consumers that acknowledge, and to those that do not.
    pub delivered: u64,
    pub delivered_no_ack: u64,
    /// By `basic.get`.
    pub got: u64,
    pub got_no_ack: u64,
    pub redelivered: u64,
    pub acked: u64,
    /// Rejected, expired, or over a limit; dead-lettered if the queue has such a route.
    pub discarded: u64,
}

/// Counts of connections, channels and publishes, for the whole broker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub connections_opened: u64,
    pub channels_opened: u64,
    pub published: u64,
    /// Those published in confirm mode.
    pub confirmed: u64,
    pub unroutable_returned: u64,
    pub unroutable_dropped: u64,
    /// How long publishers have been blocked, in all.
    pub blocked_ms: u64,
}

/// How often queues were declared, created and deleted. Reply addresses do not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueChurn {
    /// Declarations that were not passive and succeeded, of new queues and of old ones.
    pub declared: u64,
    pub created: u64,
    pub deleted: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Overview {
    /// Each vhost that the actor may see.
    pub vhosts: Vec<VhostReport>,
    pub totals: Totals,
    /// Zero unless the actor may see all vhosts.
    pub queue_churn: QueueChurn,
    /// Of all vhosts, deleted queues included. Zero unless the actor may see them all.
    pub traffic: Traffic,
    /// Likewise, with those of delayed exchanges.
    pub discards: Discards,
    pub memory_bytes: usize,
    pub memory_limit_bytes: usize,
    /// `None` without storage.
    pub disk_free_bytes: Option<u64>,
    pub disk_free_limit_bytes: Option<u64>,
    /// What is at its limit, whether or not a publisher is waiting for it.
    pub shortage: Option<Shortage>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VhostReport {
    pub name: String,
    pub connections: usize,
    pub channels: usize,
    /// Open channels that have published.
    pub publishers: usize,
    /// Publishes on open channels that wait for their confirm.
    pub unconfirmed_messages: u64,
    pub exchanges: usize,
    pub queues: usize,
    pub consumers: usize,
    pub ready_messages: u64,
    pub unacked_messages: u64,
    pub delayed_messages: u64,
    /// Of the queues that exist now.
    pub traffic: Traffic,
    /// Likewise, with those of delayed exchanges.
    pub discards: Discards,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExchangeReport {
    pub spec: ExchangeSpec,
    pub policies: PolicyReport,
    /// Messages that reached it. Not counted for the default exchange.
    pub published: u64,
    pub delayed_messages: u64,
    /// Of delayed messages, and duplicates.
    pub discards: Discards,
    /// How many keys it has, if it deduplicates. Some may have expired.
    pub deduplication_keys: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueueReport {
    pub spec: QueueSpec,
    /// It differs from that of any earlier queue since the broker started, whatever their names.
    pub instance: u64,
    /// `classic`, `quorum` or `stream`.
    pub kind: &'static str,
    pub is_paused: bool,
    pub stream: Option<StreamReport>,
    /// How many keys it has, if it deduplicates. Some may have expired.
    pub deduplication_keys: Option<usize>,
    /// The connection of an exclusive queue.
    pub owner: Option<ConnectionId>,
    pub policies: PolicyReport,
    pub terms: QueueTerms,
    /// It is at its length limit, so a new message of the mean size is refused or pushes the oldest out.
    pub is_full: bool,
    pub delivery_limit: Option<u64>,
    pub consumers: usize,
    pub ready_messages: u64,
    pub ready_bytes: u64,
    /// Those in back-off and held dead letters are among them.
    pub unacked_messages: u64,
    pub back_off_messages: u64,
    /// At-least-once dead letters that no queue has taken yet.
    pub held_messages: u64,
    pub traffic: Traffic,
    pub discards: Discards,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConnectionReport {
    /// With this the host can add the local address, and what TLS is in use.
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub user: String,
    pub vhost: String,
    /// Such as `AMQP 0-9-1` or `MQTT 3.1.1`. An MQTT client has its `client_id` among its properties, one
    /// channel, and its keep-alive as its heartbeat.
    pub protocol: &'static str,
    pub mechanism: &'static str,
    pub client_properties: OwnedTable,
    /// Milliseconds since the Unix epoch.
    pub connected_at_ms: u64,
    pub is_blocked: bool,
    pub channel_max: u16,
    pub frame_max_bytes: usize,
    pub heartbeat_s: u16,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub unsent_bytes: usize,
    pub channels: Vec<ChannelReport>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChannelReport {
    pub number: u16,
    pub confirms: bool,
    pub transactional: bool,
    pub consumers: usize,
    pub consumer_prefetch: u16,
    pub shared_prefetch: u16,
    pub unacked_messages: u64,
    pub unconfirmed_messages: u64,
    pub published: u64,
    pub delivered: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerReport {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub user: String,
    pub channel: u16,
    pub vhost: String,
    pub queue: String,
    pub tag: String,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    /// False while it waits to become the single active consumer.
    pub is_active: bool,
    pub prefetch: u16,
    pub unacked_messages: u64,
    pub timeout_ms: Option<u64>,
    /// Set if it reads a stream, and has found where to begin.
    pub stream: Option<StreamProgress>,
    /// Empty if they took more than [`MAX_ARGUMENT_BYTES`](Self::MAX_ARGUMENT_BYTES).
    pub arguments: OwnedTable,
}

impl ConsumerReport {
    /// Larger arguments have their effect, and are not kept to be shown.
    pub const MAX_ARGUMENT_BYTES: usize = 1024;
}

/// A delivery that waits for its ack.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnackedReport {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub channel: u16,
    pub delivery_tag: u64,
    /// `None` after `basic.get`, or if the consumer was cancelled.
    pub consumer_tag: Option<String>,
    pub age_ms: u64,
}

impl core::ops::AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.enqueued += other.enqueued;
        self.delivered += other.delivered;
        self.delivered_no_ack += other.delivered_no_ack;
        self.got += other.got;
        self.got_no_ack += other.got_no_ack;
        self.redelivered += other.redelivered;
        self.acked += other.acked;
        self.discarded += other.discarded;
    }
}
