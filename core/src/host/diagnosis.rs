//! Answers to "why is my message not moving?"

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use super::definition::BindingSpec;
use super::discards::Discard;
use super::preview::Overflow;
use crate::wire::OwnedTable;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnosis {
    /// For programs: `empty`, `flowing`, `no_consumers`, `prefetch_full`, `consumer_not_reading`,
    /// `single_active_consumer`, `back_off`, `dead_letters_held`, `unacked`, `memory`, `paused`, `full`,
    /// `consumer_blocked`, `consumer_slow`, `consumer_not_acking`, `link_down`, or for a stream `caught_up`.
    pub code: &'static str,
    /// For people.
    pub sentence: String,
    pub oldest_unacked: Option<Holder>,
}

/// A channel, with the details by which an operator can identify its client.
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
    /// Those among them that are at their length limit.
    pub full_queues: Vec<(String, Overflow)>,
    /// The first exchange is internal, so a client's publish to it would be refused.
    pub is_internal: bool,
}

/// What a queue did with a published message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Taken,
    /// The queue was full, so its oldest message goes unless a consumer takes one at once.
    TakenOverLimit,
    /// The name is that of a delayed exchange.
    Delayed,
    /// The queue was full. With `reject-publish-dlx` it dead-letters the message.
    Refused,
    Duplicate,
}

impl Arrival {
    /// Names the queues that have refused a message, and those that a retry would give it twice.
    pub fn explain_refusal(queues: &[(String, Self)]) -> String {
        const MAX_NAMED: usize = 10;
        let list = |is_wanted: fn(Self) -> bool| {
            let mut wanted = queues.iter().filter(|it| is_wanted(it.1));
            let mut names: Vec<_> =
                wanted.by_ref().take(MAX_NAMED).map(|it| format!("'{}'", it.0)).collect();
            names.extend(Some(wanted.count()).filter(|&it| it > 0).map(|it| format!("{it} more")));
            names.join(", ")
        };
        let refused = list(|it| it == Self::Refused);
        let taken = list(|it| !matches!(it, Self::Refused | Self::Duplicate));
        let taken = if taken.is_empty() { "no queue" } else { &taken };
        format!("a queue is full and refused the message: {refused}; {taken} took it")
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IncidentReport {
    /// Newest first.
    pub incidents: Vec<Incident>,
    /// The list is complete from this time on, by the wall clock: the broker started then, or has
    /// forgotten an older incident of these vhosts to make room.
    pub since_ms: u64,
}

/// Something that went wrong for a client, or a loss of messages that nobody asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Incident {
    /// When it last happened, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// When it first happened.
    pub first_at_ms: u64,
    /// How many times, or how many messages.
    pub count: u64,
    pub vhost: String,
    /// `None` if no AMQP client had a part in it. Repeats by the same user, from the same host and
    /// under the same connection name count together, and this is the latest.
    pub client: Option<Client>,
    pub kind: IncidentKind,
    /// Of the latest unroutable message. `None` if they take more than [`Self::MAX_HEADER_BYTES`], or
    /// if the asker is not its client's user and may not read from its exchange with its key. Only that
    /// user sees `BCC`.
    pub headers: Option<OwnedTable>,
}

impl Incident {
    pub const MAX_HEADER_BYTES: usize = 2048;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IncidentKind {
    Unroutable {
        exchange: Vec<u8>,
        routing_key: Vec<u8>,
        returned: bool,
    },
    ChannelError {
        code: u16,
        text: String,
    },
    /// A management request published a message that matched no queue.
    UnroutableRequest {
        exchange: Vec<u8>,
        routing_key: Vec<u8>,
    },
    /// `route` is the exchange and the key by which a dead letter or a delayed message was sent.
    Dropped {
        queue: String,
        is_delayed_exchange: bool,
        reason: Discard,
        route: Option<(Vec<u8>, Vec<u8>)>,
    },
}

impl IncidentKind {
    /// The exchange and the key of a message that matched no queue.
    pub fn unroutable(&self) -> Option<(&[u8], &[u8])> {
        match self {
            Self::Unroutable { exchange, routing_key, .. }
            | Self::UnroutableRequest { exchange, routing_key } => Some((exchange, routing_key)),
            Self::ChannelError { .. } | Self::Dropped { .. } => None,
        }
    }
}
