//! What a queue does to its messages, and how a change of policy would alter that.

use alloc::string::String;
use alloc::vec::Vec;

use super::definition::PolicyReport;

/// The settings in force, from a queue's arguments and policies together.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct QueueTerms {
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    /// Of ready messages, or of all that a stream keeps.
    pub max_length: Option<u64>,
    pub max_length_bytes: Option<u64>,
    /// Of a stream.
    pub max_age_ms: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<Vec<u8>>,
    pub dead_letter_routing_key: Option<Vec<u8>>,
    /// A dead letter that no queue takes is held, and not dropped.
    pub at_least_once: bool,
}

/// What a queue at its length limit does with a new message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishAndDeadLetter,
}

impl Overflow {
    pub fn name(self) -> &'static str {
        match self {
            Self::DropHead => "drop-head",
            Self::RejectPublish => "reject-publish",
            Self::RejectPublishAndDeadLetter => "reject-publish-dlx",
        }
    }
}

/// For a queue or an exchange to which the policy applies now, or would apply but for another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicyEffect {
    pub name: String,
    pub before: PolicyReport,
    pub after: PolicyReport,
    /// The policy that applies now, and would give way.
    pub displaces: Option<Rival>,
    /// The policy that would apply in its place, although it matches.
    pub outranked_by: Option<Rival>,
    /// `None` for an exchange.
    pub queue: Option<QueueEffect>,
}

/// At equal priorities, the policy whose name sorts first applies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rival {
    pub name: String,
    pub priority: i64,
}

/// Messages that wait keep the deadlines that they have, whatever becomes of the TTL. A new or changed
/// `expires` counts from the change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueEffect {
    pub before: QueueTerms,
    pub after: QueueTerms,
    pub is_stream: bool,
    pub consumers: usize,
    pub ready_messages: u64,
    /// Ready or not.
    pub all_messages: u64,
    /// How many would be dropped or dead-lettered at once, to get within the length limit. A stream's
    /// `max-age` is not counted.
    pub over_limit: u64,
    /// A limit in bytes decides that, so it is reckoned from the mean size.
    pub is_estimate: bool,
    /// It would be at a length limit that refuses publishes, and is not now.
    pub begins_to_refuse: bool,
    /// Its dead-letter exchange would be one that does not exist.
    pub lacks_dead_letter_exchange: bool,
}
