//! What has become of messages, where tracing is on.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use super::diagnosis::Client;
use super::discards::Discard;

/// The exchange of each vhost that gets a copy of every traced publish and delivery.
pub const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LifeReport {
    /// Oldest first. If there are more than [`Self::MAX_STEPS`], the latest.
    pub steps: Vec<LifeStep>,
    /// Whether earlier steps were left out for that limit.
    pub is_cut: bool,
    /// Nothing is known of the time before this, by the wall clock: the broker started then, or has
    /// forgotten earlier steps to make room.
    pub since_ms: u64,
    /// Whether the vhost is traced now, or has a policy that traces.
    pub is_tracing: bool,
}

impl LifeReport {
    pub const MAX_STEPS: usize = 1_000;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LifeStep {
    /// By the wall clock.
    pub at_ms: u64,
    pub message_id: Option<Vec<u8>>,
    pub correlation_id: Option<Vec<u8>>,
    pub place: Place,
    /// In the queue. It tells messages with the same id apart.
    pub position: Option<u64>,
    pub event: LifeEvent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    Exchange(String),
    Queue(String),
    /// Where the messages of this exchange wait.
    DelayedExchange(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LifeEvent {
    /// In a transaction it enters its queues only at the commit, if there is one.
    Published {
        by: Box<Party>,
        route: Box<Routing>,
        in_transaction: bool,
    },
    Enqueued,
    /// There is no `consumer_tag` for a get, and it is empty if its client is hidden. With `no_ack` the
    /// message has left the queue.
    Delivered {
        to: Box<Party>,
        consumer_tag: Option<Box<str>>,
        redelivered: bool,
        no_ack: bool,
    },
    Acked,
    /// By a nack or a reject, without requeue.
    Rejected,
    /// By a nack or a reject, or else `is_abandoned`: its channel closed or recovered.
    Requeued {
        is_abandoned: bool,
    },
    DeadLettered {
        reason: Discard,
        route: Box<Routing>,
    },
    /// No queue has taken it as an at-least-once dead letter. Only the first try is noted.
    Held {
        cause: Discard,
    },
    /// Its delay is over.
    Released {
        route: Box<Routing>,
    },
    /// By an operator, to this queue.
    Moved {
        by: Box<Party>,
        to: Box<str>,
    },
    /// By an operator who chose it.
    Deleted {
        by: Box<Party>,
    },
    /// By a stream's retention.
    Trimmed,
    Dropped {
        reason: Discard,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Party {
    Client(Client),
    /// The user of a management request, or `None` for the host.
    Operator(Option<String>),
    /// Someone whose connections the asker may not see.
    Hidden,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Routing {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// The first [`Self::MAX_QUEUES`] by name. A delayed exchange that holds the message is among them.
    pub queues: Vec<String>,
    /// None means that it was unroutable.
    pub queue_count: usize,
}

impl Routing {
    pub const MAX_QUEUES: usize = 32;
}
