//! A queue as it was declared, and what a new one may ask for.

use alloc::boxed::Box;

use super::equivalence::{same_arguments, same_field};
use super::resource::Resource;
use crate::arguments::Arguments;
use crate::deduplication::Deduplication;
use crate::exception::{Result, raise};
use crate::host::ConnectionId;
use crate::queue::{QueueType, SIGNIFICANT_ARGUMENTS};
use crate::rules::Rules;
use crate::wire::{OwnedTable, Value};

/// The start of the names of the queues behind direct reply-to. Clients can only publish to them.
pub(crate) const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

/// RabbitMQ's mark on the queues and exchanges that a broker makes for itself. They are never federated.
pub(crate) const PURPOSE: &str = "x-internal-purpose";
pub(crate) const SESSION_PURPOSE: &str = "mqtt";

const SEGMENT_SIZE: &str = "x-stream-max-segment-size-bytes";
const FILTER_SIZE: &str = "x-stream-filter-size-bytes";
const STREAM_ARGUMENTS: &[&str] = &["x-max-age", SEGMENT_SIZE, FILTER_SIZE];
/// Those that are about messages which leave a queue, or about who gets each.
const NO_STREAM_ARGUMENTS: &[&str] = &[
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-expires",
    "x-overflow",
    "x-max-priority",
    "x-delivery-limit",
    "x-single-active-consumer",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-delayed-retry-multiplier",
];
const NO_RABBITMQ_STREAM_ARGUMENTS: &[&str] = &[
    "x-max-length",
    "x-message-ttl",
    "x-queue-mode",
    "x-queue-version",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
];
const CLASSIC_ARGUMENTS: &[&str] = &["x-max-priority", "x-queue-mode", "x-queue-version"];

#[derive(Debug, Clone, Default)]
pub(crate) struct QueueDefinition {
    pub name: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    /// The only connection that may use an exclusive queue.
    pub owner: Option<ConnectionId>,
    pub arguments: OwnedTable,
}

impl QueueDefinition {
    /// Whether it is that of a persistent MQTT session.
    pub fn is_of_session(&self) -> bool {
        self.arguments.view().get(PURPOSE) == Some(Value::text(SESSION_PURPOSE))
    }

    pub fn is_reply_queue(&self) -> bool {
        self.name.starts_with(REPLY_PREFIX)
    }

    /// The rules that a request must meet, beyond having a meaning. What is stored is exempt.
    pub(super) fn check(&self, subject: Resource, rules: Rules) -> Result {
        let arguments = Arguments { table: self.arguments.view(), subject: &subject };
        const KEY: &str = "x-dead-letter-routing-key";
        let queue_type = QueueType::parse(arguments)?;
        let is_quorum = queue_type == QueueType::Quorum && rules.tells_queue_types_apart();
        let (is_stream, type_name) = (queue_type == QueueType::Stream, queue_type.name());
        if is_stream {
            check_stream(arguments, rules)?;
        } else {
            arguments.refuse(STREAM_ARGUMENTS, format_args!("a {type_name} queue"))?;
            arguments.refuse(if is_quorum { CLASSIC_ARGUMENTS } else { &[] }, "a quorum queue")?;
        }
        Deduplication::parse(arguments, false)?;
        let properties = [
            (self.auto_delete, "auto-delete"),
            (self.owner.is_some(), "exclusive-owner"),
            (!self.durable, "non-durable"),
            (self.name.starts_with("amq.gen-"), "server-named"),
        ];
        if let Some((_, property)) =
            properties.iter().find(|(is_set, _)| *is_set && (is_quorum || is_stream))
        {
            raise!(
                PreconditionFailed,
                "invalid property '{property}' for {} of type {type_name}",
                arguments.subject
            );
        }
        arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
        if arguments.short_string(KEY)?.is_some() && !arguments.has("x-dead-letter-exchange") {
            return Err(arguments.invalid(KEY, "it needs an x-dead-letter-exchange"));
        }
        Ok(())
    }

    /// Whether a redeclaration says the same as `old`. Each comes with its type.
    pub(super) fn check_equivalent(
        &self,
        queue_type: QueueType,
        (old, old_type): (&Self, QueueType),
        it: Resource,
    ) -> Result {
        // An exclusive queue ends with its connection, so its durability means nothing.
        if old.owner.is_none() {
            same_field(it, "durable", self.durable, old.durable)?;
        }
        same_field(it, "auto_delete", self.auto_delete, old.auto_delete)?;
        same_field(it, "x-queue-type", queue_type.name(), old_type.name())?;
        let (new, old) = (self.arguments.view(), old.arguments.view());
        if queue_type == QueueType::Stream {
            same_arguments(it, &["x-max-age", SEGMENT_SIZE], new, old)?;
        }
        same_arguments(it, SIGNIFICANT_ARGUMENTS, new, old)
    }
}

fn check_stream(arguments: Arguments, rules: Rules) -> Result {
    arguments.refuse(NO_STREAM_ARGUMENTS, "a stream")?;
    if !rules.limits_streams_like_queues() {
        let taker = "a stream, which is limited by x-max-length-bytes and x-max-age,";
        arguments.refuse(NO_RABBITMQ_STREAM_ARGUMENTS, taker)?;
    }
    // These two mean nothing here, and have RabbitMQ's bounds so that a program can move back.
    arguments.integer(SEGMENT_SIZE, 0..=3_000_000_000)?;
    arguments.integer(FILTER_SIZE, 16..=255).map(drop)
}
