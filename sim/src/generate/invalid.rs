//! Arguments that the broker should refuse.

use super::Dice;
use super::plan::text;
use crate::model::TEN_YEARS_MS;
use crate::scenario::{Table, Value};

pub(super) const OF_EXCHANGES: &[&str] = &[
    "alternate-exchange",
    "x-delayed-type",
    "hash-header",
    "hash-property",
    "x-cache-size",
    "x-cache-ttl",
    "x-message-deduplication",
];

pub(super) const OF_QUEUES: &[&str] = &[
    "x-cache-persistence",
    "x-cache-size",
    "x-cache-ttl",
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-deduplication-header",
    "x-deduplication-property",
    "x-delayed-retry-max",
    "x-delayed-retry-min",
    "x-delayed-retry-multiplier",
    "x-delayed-retry-type",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-deduplication",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-single-active-consumer",
    "x-stream-filter-size-bytes",
    "x-stream-max-segment-size-bytes",
];

/// Sets one of `names` to a value that is likely to be invalid, or to differ from the last.
pub(super) fn put_argument(dice: &mut Dice<'_>, args: &mut Table, names: &[&str]) {
    let numbers =
        [-2, -1, 0, 1, 255, 256, 65_534, 65_535, TEN_YEARS_MS, TEN_YEARS_MS + 1].map(Value::Int);
    let others = [
        text("stream"),
        text("quorum"),
        text("all"),
        text("2h"),
        Value::Bool(true),
        Value::Narrow("i8", 5),
        Value::Narrow("f64", 5),
    ];
    args.put(dice.pick(names), dice.pick(&[&numbers[..], &others].concat()));
}
