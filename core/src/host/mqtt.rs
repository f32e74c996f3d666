//! MQTT sessions, as management shows them.

use alloc::string::String;
use alloc::vec::Vec;

use super::ConnectionId;

/// What one vhost has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MqttCounts {
    pub vhost: String,
    pub connections: usize,
    /// Persistent sessions without a connection.
    pub offline_sessions: usize,
    pub retained_messages: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MqttSessionReport {
    pub vhost: String,
    pub client_id: String,
    /// Who connected last.
    pub user: String,
    pub connection: Option<ConnectionId>,
    /// For how long it outlasts its connection. `None` is for ever.
    pub expiry_s: Option<u32>,
    /// While it has no connection.
    pub expires_in_ms: Option<u64>,
    /// It has one from its first subscription on.
    pub queue: Option<String>,
    /// Each filter with its QoS.
    pub subscriptions: Vec<(String, u8)>,
    pub ready_messages: u64,
    pub unacked_messages: u64,
    /// The topic of its will.
    pub will: Option<String>,
}
