//! Answers to "why is my message not moving?"

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::definition::BindingSpec;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnosis {
    /// For programs: `empty`, `flowing`, `no_consumers`, `prefetch_full`, `consumer_not_reading`,
    /// `single_active_consumer`, `back_off`, `unacked` or `memory`.
    pub code: &'static str,
    /// For people.
    pub sentence: String,
    pub oldest_unacked: Option<Holder>,
}

/// A channel, as an operator would recognise it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Client {
    pub peer: SocketAddr,
    pub user: String,
    /// The `connection_name` that the client gave itself, or empty.
    pub name: String,
    pub channel: u16,
}

/// Who has a message and has not acknowledged it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub client: Client,
    /// `None` after `basic.get`, or if the consumer was cancelled.
    pub consumer_tag: Option<String>,
    pub age_ms: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RouteReport {
    /// The bindings that match, from every exchange that the message reaches.
    pub bindings: Vec<BindingSpec>,
    /// Each exchange that had no match, with the alternate exchange that it used instead.
    pub alternates: Vec<(String, String)>,
    /// A delayed exchange that would hold the message first.
    pub delayed_in: Option<String>,
    pub queues: Vec<String>,
}

/// Something that went wrong for a client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Incident {
    /// When it last happened, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// How many times in a row.
    pub count: u64,
    pub vhost: String,
    pub client: Client,
    pub kind: IncidentKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IncidentKind {
    Unroutable { exchange: Vec<u8>, routing_key: Vec<u8>, returned: bool },
    ChannelError { code: u16, text: String },
}
