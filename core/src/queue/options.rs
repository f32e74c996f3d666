//! What a queue's arguments ask for, and what a new queue may ask for.

use alloc::boxed::Box;

use super::QueueDefinition;
use super::dead_letter::DeadLetters;
use super::delay::Schedule;
use super::lease::Lease;
use super::limit::LengthLimit;
use super::retry::Retry;
use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::exception::{Result, raise};
use crate::rules::Rules;

/// The arguments that a redeclaration must repeat, besides the type. Any other is kept and ignored.
pub(crate) const SIGNIFICANT_ARGUMENTS: &[&str] = &[
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-single-active-consumer",
    "x-delivery-limit",
    "x-delayed-retry-type",
    "x-delayed-retry-min",
    "x-delayed-retry-max",
    "x-delayed-retry-multiplier",
];

const STREAM_ARGUMENTS: &[&str] =
    &["x-max-age", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"];
const CLASSIC_ARGUMENTS: &[&str] = &["x-max-priority", "x-queue-mode", "x-queue-version"];

const QUORUM_DELIVERY_LIMIT: i64 = 20;
/// A quorum queue has two priorities, and this is the highest that counts as normal.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum QueueType {
    #[default]
    Classic,
    Quorum,
}

impl QueueType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }
}

/// The features of a queue, with their state. A queue without arguments has none of this.
#[derive(Debug, Default)]
pub(crate) struct Features {
    pub(super) kind: QueueType,
    /// A durable queue stores messages whatever their delivery mode.
    pub(super) stores_transient: bool,
    pub(super) message_ttl_ms: Option<u64>,
    pub(super) max_priority: u8,
    pub(super) single_active_consumer: bool,
    pub(super) consumer_timeout_ms: Option<u64>,
    /// How often a message may come back from consumers.
    pub(super) delivery_limit: Option<u64>,
    pub(super) has_default_delivery_limit: bool,
    pub(super) limit: Option<LengthLimit>,
    pub(super) lease: Option<Lease>,
    pub(super) retry: Option<Retry>,
    pub(super) dead_letters: Option<DeadLetters>,
    pub(super) schedule: Option<Schedule>,
}

impl Features {
    /// What the arguments mean. Stored queues come through here too, so it may never refuse what it
    /// once accepted. Stricter rules go into [`check_declaration`].
    pub fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Box<Self>>> {
        if arguments.table.is_empty() && rules == Rules::default() {
            return Ok(None);
        }
        let kind = parse_type(arguments)?;
        let default_limit = (kind == QueueType::Quorum && rules.tells_queue_types_apart())
            .then_some(QUORUM_DELIVERY_LIMIT);
        let delivery_limit = arguments.integer("x-delivery-limit", i64::MIN..=i64::MAX)?;
        Ok(Some(Box::new(Self {
            kind,
            stores_transient: kind == QueueType::Quorum || rules.stores_transient_messages(),
            has_default_delivery_limit: delivery_limit.is_none() && default_limit.is_some(),
            message_ttl_ms: arguments.duration_ms("x-message-ttl", 0)?,
            max_priority: arguments.integer("x-max-priority", 0..=255)?.unwrap_or(0) as u8,
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
            consumer_timeout_ms: arguments
                .count("x-consumer-timeout", 0)?
                .map(|ms| ms.min(MAX_DURATION_MS as u64)),
            delivery_limit: delivery_limit
                .or(default_limit)
                .and_then(|limit| limit.try_into().ok()),
            limit: LengthLimit::parse(arguments)?,
            lease: Lease::parse(arguments)?,
            retry: Retry::parse(arguments)?,
            dead_letters: DeadLetters::parse(arguments, rules)?,
            schedule: None,
        })))
    }

    /// The features of the hidden queue in which a delayed exchange's messages wait.
    pub fn of_delay_queue() -> Box<Self> {
        let (schedule, dead_letters) = (Some(Schedule::default()), Some(DeadLetters::default()));
        Box::new(Self { schedule, dead_letters, stores_transient: true, ..Self::default() })
    }

    pub fn kind(&self) -> QueueType {
        self.kind
    }

    /// The lane for a message of this priority. Lane 0 goes first.
    pub(super) fn lane(&self, priority: u8) -> u8 {
        match (self.kind, self.max_priority) {
            (QueueType::Quorum, 0) => (priority <= QUORUM_NORMAL_PRIORITY).into(),
            (_, max_priority) => max_priority.saturating_sub(priority),
        }
    }

    /// Whether redeliveries carry `x-delivery-count`.
    pub(super) fn shows_count(&self) -> bool {
        self.kind == QueueType::Quorum || self.delivery_limit.is_some() || self.retry.is_some()
    }
}

fn parse_type(arguments: Arguments) -> Result<QueueType> {
    const NAME: &str = "x-queue-type";
    if arguments.table.get(NAME).and_then(|value| value.as_str()) == Some("stream") {
        return Err(arguments.invalid(NAME, "'stream' is not implemented; use classic or quorum"));
    }
    let choices = [QueueType::Classic, QueueType::Quorum].map(|kind| (kind.name(), kind));
    Ok(arguments.choice(NAME, &choices)?.unwrap_or_default())
}

/// The rules that a request must meet, beyond having a meaning. What is stored is exempt.
pub(crate) fn check_declaration(
    definition: &QueueDefinition,
    arguments: Arguments,
    rules: Rules,
) -> Result {
    const KEY: &str = "x-dead-letter-routing-key";
    let kind = parse_type(arguments)?;
    let is_quorum = kind == QueueType::Quorum && rules.tells_queue_types_apart();
    let mut foreign =
        STREAM_ARGUMENTS.iter().chain(if is_quorum { CLASSIC_ARGUMENTS } else { &[] });
    if let Some(name) = foreign.find(|name| arguments.has(name)) {
        return Err(
            arguments.invalid(name, format_args!("a {} queue does not take it", kind.name()))
        );
    }
    let properties = [
        (definition.auto_delete, "auto-delete"),
        (definition.owner.is_some(), "exclusive-owner"),
        (!definition.durable, "non-durable"),
        (definition.name.starts_with("amq.gen-"), "server-named"),
    ];
    if let Some((_, property)) = properties.iter().find(|(is_set, _)| *is_set && is_quorum) {
        raise!(
            PreconditionFailed,
            "invalid property '{property}' for {} of type quorum",
            arguments.subject
        );
    }
    arguments.choice("x-queue-mode", &[("default", ()), ("lazy", ())])?;
    if arguments.short_string(KEY)?.is_some() && !arguments.has("x-dead-letter-exchange") {
        return Err(arguments.invalid(KEY, "it needs an x-dead-letter-exchange"));
    }
    Ok(())
}
