//! Finding messages in a queue, and moving or deleting those that are found.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::discards::Discard;
use super::stream::StreamPlace;

/// Names one message for as long as it stays in its queue, across restarts too.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MessageId {
    pub position: u64,
    /// A queue that is declared anew uses the same positions again, so the content counts too.
    pub checksum: u32,
}

/// Where messages wait.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Queue(String),
    DelayedExchange(String),
}

/// A message matches if it meets every condition that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageFilter {
    /// Occurs in the body, the routing key, or the value of a property or a header.
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
    /// Occurs in the body.
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Of the ASCII letters in `text` and `body`.
    pub ignore_case: bool,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    /// Names such as `message_id`, each with its whole value as text.
    pub properties: Vec<(String, String)>,
    /// Each with its whole value as text, or `None` for any value.
    pub headers: Vec<(String, Option<String>)>,
    /// The `queue` of its [`Death`].
    pub died_in: Option<String>,
    /// The `reason` of its [`Death`].
    pub died_of: Option<String>,
    /// Unless it is empty, one of these.
    pub states: Vec<MessageState>,
}

impl MessageFilter {
    pub const MAX_TEXT_BYTES: usize = 4096;
    /// Of `properties` and `headers` together.
    pub const MAX_CONDITIONS: usize = 32;
}

/// Ranges of positions in a queue, in order.
pub type Spans = Vec<Range<u64>>;

/// Which of a queue's messages a request is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Selection {
    pub filter: MessageFilter,
    /// Only these.
    pub ids: Option<Vec<MessageId>>,
    /// From an earlier answer's [`Progress`]. `None` is all that the queue holds now.
    pub within: Option<Spans>,
    /// From the same answer. With another than the queue has now, the request is refused.
    pub epoch: Option<u64>,
}

impl Selection {
    /// Of `ids`, and of `within`.
    pub const MAX_LEN: usize = 10_000;
}

/// One request looks at a limited number of messages, so the caller can show progress or give up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Progress {
    /// What the request set out to look at. As `within`, it leaves out messages that came later.
    pub all: Spans,
    /// What it has not come to: the `within` of the next request. Empty at the end.
    pub rest: Spans,
    /// Those positions keep their meaning while this stays the same. A restart or a queue that is declared
    /// anew gives them to other messages.
    pub epoch: u64,
    /// How many messages it has looked at.
    pub seen: u64,
    /// How many the queue had when it began.
    pub total: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MessageState {
    #[default]
    Ready,
    /// Its time is up. It counts as ready until those ahead of it have left, and is never delivered.
    Expired,
    /// With a consumer, or on its way to a dead-letter exchange.
    Unacked,
    BackOff,
    /// An at-least-once dead letter that no queue has taken.
    Held,
    /// In a delayed exchange.
    Delayed,
}

impl MessageState {
    pub const ALL: [Self; 6] =
        [Self::Ready, Self::Expired, Self::Unacked, Self::BackOff, Self::Held, Self::Delayed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Expired => "expired",
            Self::Unacked => "unacked",
            Self::BackOff => "back_off",
            Self::Held => "held",
            Self::Delayed => "delayed",
        }
    }
}

/// Where and why a dead letter last died. A message that is back where it once died has none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Death {
    pub queue: String,
    /// As in `x-death`, which a publisher may have written.
    pub reason: String,
}

impl From<(&str, &str)> for Death {
    fn from((queue, reason): (&str, &str)) -> Self {
        Self { queue: queue.into(), reason: reason.into() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MessageReport {
    pub id: MessageId,
    pub state: MessageState,
    pub death: Option<Death>,
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// For [`Properties::decode`](crate::wire::Properties::decode).
    pub properties: Vec<u8>,
    /// Cut to the size that was asked for.
    pub body: Vec<u8>,
    pub body_bytes: usize,
    pub redelivered: bool,
    /// How many more could be shown or got after it. It is 0 in a search.
    pub remaining: u64,
    /// For a delayed message, how long until it is released.
    pub due_in_ms: Option<u64>,
    /// For a held dead letter, why it died.
    pub held_as: Option<Discard>,
    pub stream: Option<StreamPlace>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SearchReport {
    /// In the order of their positions, which is that of delivery.
    pub messages: Vec<MessageReport>,
    /// All matches, in order. The request ends before it would have more groups than [`Self::MAX_GROUPS`].
    pub groups: Vec<MatchGroup>,
    pub progress: Progress,
}

impl SearchReport {
    pub const MAX_GROUPS: usize = 1_000;
}

/// The matches that have one state and one cause of death.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MatchGroup {
    pub death: Option<Death>,
    pub state: MessageState,
    pub count: u64,
    pub body_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveTarget {
    /// Another queue of the same vhost.
    Queue(String),
    /// For each dead letter, the queue in which it last died.
    Origin,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RemovalReport {
    /// How many were moved or deleted.
    pub count: u64,
    /// How many each queue has taken, by name.
    pub targets: Vec<(String, u64)>,
    /// The chosen messages that were passed over, in order.
    pub skipped: Vec<(Obstacle, u64)>,
    /// Why it has ended early, if going on is of no use for now.
    pub stopped_by: Option<Obstacle>,
    pub progress: Progress,
}

/// Why a message was not moved or deleted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// No message has this id any more.
    Gone,
    Unacked,
    /// It can be deleted, and not moved.
    Expired,
    /// It has no other queue to go back to.
    NotDead,
    TargetFull(String),
    TargetMissing(String),
    SourceDeleted,
    DiskFull,
}
