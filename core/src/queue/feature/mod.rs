//! What a queue's arguments ask for. Each feature is a type in a file of its own, with its state and
//! its logic.

pub(super) mod dead_letter;
pub(super) mod expiry;
pub(super) mod held;
pub(super) mod lease;
pub(super) mod limit;
pub(super) mod retention;
pub(super) mod retry;

use alloc::boxed::Box;

use super::queue_type::QueueType;
use crate::arguments::{Arguments, MAX_DURATION_MS};
use crate::deduplication::{DEDUPLICATION, Deduplication};
use crate::exception::Result;
use crate::host::manage::QueueTerms;
use crate::rules::Rules;
use dead_letter::DeadLetters;
use lease::Lease;
use limit::LengthLimit;
use retention::Retention;
use retry::Retry;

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
    DEDUPLICATION,
];

const QUORUM_DELIVERY_LIMIT: i64 = 20;
/// A quorum queue has two priorities, and this is the highest that counts as normal.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

/// The features of a queue, with their state. A queue without arguments has none of this.
#[derive(Debug, Default)]
pub(crate) struct Features {
    pub queue_type: QueueType,
    /// A durable queue stores messages whatever their delivery mode.
    pub(super) stores_transient: bool,
    pub(super) message_ttl_ms: Option<u64>,
    pub(super) zero_ttl_waits: bool,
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
    pub(super) retention: Option<Retention>,
    pub(super) deduplication: Option<Box<Deduplication>>,
}

impl Features {
    /// What the arguments mean. Stored queues come through here too, so it may never refuse what it
    /// once accepted. Stricter rules go into `QueueDefinition::check`.
    pub fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Box<Self>>> {
        if arguments.table.is_empty() && rules == Rules::default() {
            return Ok(None);
        }
        let queue_type = QueueType::parse(arguments)?;
        // Its arguments were once kept and ignored, whatever they were.
        let deduplication = Deduplication::parse(arguments, false).unwrap_or(None);
        let common = Self {
            queue_type,
            // Otherwise a key could outlive its message, and the publisher's retry would be lost too.
            stores_transient: queue_type != QueueType::Classic
                || rules.stores_transient_messages()
                || deduplication.is_some(),
            consumer_timeout_ms: arguments
                .count("x-consumer-timeout", 0)?
                .map(|ms| ms.min(MAX_DURATION_MS as u64)),
            deduplication,
            ..Self::default()
        };
        if queue_type == QueueType::Stream {
            return Ok(Some(Box::new(Self { retention: Retention::parse(arguments)?, ..common })));
        }
        let default_limit = (queue_type == QueueType::Quorum && rules.tells_queue_types_apart())
            .then_some(QUORUM_DELIVERY_LIMIT);
        let delivery_limit = arguments.integer("x-delivery-limit", i64::MIN..=i64::MAX)?;
        Ok(Some(Box::new(Self {
            has_default_delivery_limit: delivery_limit.is_none() && default_limit.is_some(),
            message_ttl_ms: arguments.duration_ms("x-message-ttl", 0)?,
            zero_ttl_waits: rules.zero_ttl_waits_for_consumers(),
            max_priority: arguments.integer("x-max-priority", 0..=255)?.unwrap_or(0) as u8,
            single_active_consumer: arguments.flag("x-single-active-consumer")?,
            delivery_limit: delivery_limit
                .or(default_limit)
                .and_then(|limit| limit.try_into().ok()),
            limit: LengthLimit::parse(arguments, rules)?,
            lease: Lease::parse(arguments)?,
            retry: Retry::parse(arguments)?,
            dead_letters: DeadLetters::parse(arguments, rules)?,
            ..common
        })))
    }

    pub fn queue_type_of(features: &Option<Box<Self>>) -> QueueType {
        features.as_ref().map(|it| it.queue_type).unwrap_or_default()
    }

    pub fn terms(&self) -> QueueTerms {
        let max = self.limit.as_ref().map(|it| it.max).or(self.retention.map(|it| it.max));
        let limit = |it: Option<u64>| it.filter(|&max| max < u64::MAX);
        let dead_letters = self.dead_letters.as_ref();
        QueueTerms {
            message_ttl_ms: self.message_ttl_ms,
            expires_ms: self.lease.as_ref().map(|it| it.duration_ms),
            max_length: limit(max.map(|it| it.count)),
            max_length_bytes: limit(max.map(|it| it.bytes)),
            max_age_ms: self.retention.and_then(|it| it.max_age_ms),
            overflow: self.limit.as_ref().map(|it| it.overflow).unwrap_or_default(),
            dead_letter_exchange: dead_letters
                .and_then(|it| it.exchange.as_deref())
                .map(Into::into),
            dead_letter_routing_key: (dead_letters.and_then(|it| it.routing_key.as_deref()))
                .map(Into::into),
            at_least_once: dead_letters.is_some_and(|it| it.at_least_once),
        }
    }

    /// The lane for a message of this priority. Lane 0 goes first.
    pub(super) fn lane(&self, priority: u8) -> u16 {
        let rank = match (self.queue_type, self.max_priority) {
            (QueueType::Quorum, 0) => (priority <= QUORUM_NORMAL_PRIORITY).into(),
            (_, max_priority) => max_priority.saturating_sub(priority),
        };
        // The rank is the top byte of a position, as it has been stored since format 1.
        u16::from(rank) << 4
    }

    /// Whether redeliveries carry `x-delivery-count`.
    pub(super) fn shows_count(&self) -> bool {
        self.queue_type == QueueType::Quorum
            || self.delivery_limit.is_some()
            || self.retry.is_some()
    }
}
