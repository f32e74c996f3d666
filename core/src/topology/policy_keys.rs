//! The keys of policies: which exist, what each does here, and which types of queue lack it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use self::Effect::{Age, Argument, Limit, Named, Other, Time};
use crate::host::manage::PolicySpec;
use crate::queue::QueueType::{self, Classic, Quorum, Stream};
use crate::wire::{Table, Value};

pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
pub(super) const OVERFLOW: &str = "overflow";
/// When true, a policy works alike on classic and quorum queues: neither skips it, and an argument beats
/// its `overflow`.
pub(super) const ALL_QUEUE_TYPES: &str = "all-queue-types";
/// When true, the messages of its queues and exchanges are traced.
pub(super) const TRACING: &str = "tracing";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// It stands for the queue argument with `x-` before its name, unless the queue has that.
    Argument,
    /// Likewise, but the lower of two values holds.
    Limit,
    /// A limit in milliseconds.
    Time,
    /// A limit such as `7D`.
    Age,
    /// It stands for the argument of the same name, unless the queue or the exchange has that.
    Named,
    /// It is no queue argument. Most of these mean nothing here.
    Other,
}

/// Every key that RabbitMQ 3 or 4, its plugins, LavinMQ or this broker knows, with the types of
/// queue that lack it in RabbitMQ.
const KEYS: &[(&str, Effect, &[QueueType])] = &[
    ("message-ttl", Time, &[Stream]),
    ("expires", Time, &[Stream]),
    ("max-length", Limit, &[Stream]),
    ("max-length-bytes", Limit, &[]),
    ("delivery-limit", Limit, &[Classic, Stream]),
    (OVERFLOW, Argument, &[Stream]),
    ("dead-letter-exchange", Argument, &[Stream]),
    ("dead-letter-routing-key", Argument, &[Stream]),
    ("dead-letter-strategy", Argument, &[Classic, Stream]),
    ("consumer-timeout", Argument, &[]),
    ("delayed-retry-type", Argument, &[Stream]),
    ("delayed-retry-min", Argument, &[Stream]),
    ("delayed-retry-max", Argument, &[Stream]),
    ("delayed-retry-multiplier", Argument, &[Stream]),
    (ALTERNATE_EXCHANGE, Other, &[]),
    (ALL_QUEUE_TYPES, Other, &[]),
    (TRACING, Other, &[]),
    ("max-in-memory-length", Other, &[Classic, Stream]),
    ("max-in-memory-bytes", Other, &[Classic, Stream]),
    ("target-group-size", Other, &[Classic, Stream]),
    ("queue-mode", Other, &[Quorum, Stream]),
    ("queue-master-locator", Other, &[Quorum, Stream]),
    ("ha-mode", Other, &[Quorum, Stream]),
    ("ha-params", Other, &[Quorum, Stream]),
    ("ha-sync-mode", Other, &[Quorum, Stream]),
    ("ha-promote-on-shutdown", Other, &[Quorum, Stream]),
    ("ha-promote-on-failure", Other, &[Quorum, Stream]),
    ("max-age", Age, &[Classic, Quorum]),
    ("stream-max-segment-size-bytes", Other, &[Classic, Quorum]),
    ("initial-cluster-size", Other, &[Classic, Quorum]),
    ("ha-sync-batch-size", Other, &[]),
    ("queue-version", Other, &[]),
    ("queue-leader-locator", Other, &[]),
    ("member-placement-tag", Other, &[]),
    ("consumer-disconnected-timeout", Other, &[]),
    ("stream-filter-size-bytes", Other, &[]),
    ("federation-upstream", Other, &[]),
    ("federation-upstream-set", Other, &[]),
    ("federation-upstream-pattern", Other, &[]),
    ("shards-per-node", Other, &[]),
    ("routing-key", Other, &[]),
    ("delayed-message", Other, &[]),
    ("x-message-deduplication", Named, &[]),
    ("x-cache-size", Named, &[]),
    ("x-cache-ttl", Named, &[]),
    ("x-deduplication-header", Named, &[]),
    ("x-deduplication-property", Named, &[]),
    ("x-cache-persistence", Other, &[]),
];

fn find(key: &[u8]) -> Option<&'static (&'static str, Effect, &'static [QueueType])> {
    KEYS.iter().find(|it| it.0.as_bytes() == key)
}

pub(super) fn effect(key: &[u8]) -> Effect {
    find(key).map_or(Other, |it| it.1)
}

/// Whether a policy's `apply-to` covers queues of this type.
pub(super) fn is_aimed_at(apply_to: &str, kind: QueueType) -> bool {
    matches!(
        (apply_to, kind),
        ("all" | "queues", _)
            | ("classic_queues", QueueType::Classic)
            | ("quorum_queues", QueueType::Quorum)
            | ("streams", QueueType::Stream)
    )
}

/// Whether queues of this type lack one of the keys.
pub(super) fn is_foreign(definition: Table, kind: QueueType) -> bool {
    definition.iter().any(|(key, _)| find(key).is_some_and(|it| it.2.contains(&kind)))
}

pub(super) fn is_for_all_types(definition: Table) -> bool {
    definition.get(ALL_QUEUE_TYPES) == Some(Value::Bool(true))
}

pub(super) fn is_tracing(definition: Table) -> bool {
    definition.get(TRACING) == Some(Value::Bool(true))
}

/// A sentence for each key that no broker knows.
pub(super) fn unknown_keys(definition: Table<'_>) -> impl Iterator<Item = String> {
    definition.iter().filter(|(key, _)| find(key).is_none()).map(|(key, _)| {
        let key = String::from_utf8_lossy(key);
        let typed = key.to_lowercase().replace('_', "-");
        let distance = |known: &&str| {
            strsim::damerau_levenshtein(
                typed.trim_start_matches("x-"),
                known.trim_start_matches("x-"),
            )
        };
        let nearest = KEYS.iter().map(|it| it.0).min_by_key(distance).unwrap_or_default();
        format!("'{}' is not a policy key; the nearest is '{nearest}'", key.escape_debug())
    })
}

/// For an import, which goes on without them. Says what it has removed.
pub fn remove_unknown_policy_keys(spec: &mut PolicySpec) -> Vec<String> {
    let definition = spec.definition.view();
    let removed: Vec<_> = unknown_keys(definition).collect();
    if !removed.is_empty() {
        spec.definition = definition.iter().filter(|(key, _)| find(key).is_some()).collect();
    }
    removed
}

/// Keeps the effect of a policy that was stored or exported when the type of a queue made no
/// difference to it. Says whether that took a change.
pub fn keep_for_all_types(spec: &mut PolicySpec) -> bool {
    let definition = spec.definition.view();
    let differs = |kind: QueueType| {
        is_aimed_at(&spec.apply_to, kind)
            && (is_foreign(definition, kind)
                || (kind == Quorum && definition.get(OVERFLOW).is_some()))
    };
    let needs_key = differs(Classic) || differs(Quorum);
    if needs_key {
        spec.definition = definition.replacing(ALL_QUEUE_TYPES, Some(Value::Bool(true)));
    }
    needs_key
}
