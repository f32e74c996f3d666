//! Which arguments a declaration may have, and what those of a queue mean.

use std::collections::BTreeSet;

use leveret_core::wire::{OwnedTable, QueueDeclare, Table, Value};

use super::answer::{AmqpResult, require};
use super::code::*;
use super::values::{equal, integer};

pub(super) const HASHING: &str = "x-consistent-hash";
pub(super) const KINDS: [&str; 5] = ["direct", "fanout", "topic", "headers", HASHING];
pub(super) const DELAYING: &str = "x-delayed-message";
pub(crate) const TEN_YEARS_MS: i64 = 10 * 365 * 24 * 3600 * 1000;

const WRONG: &str = "an argument has a value that it may not";
const CLASH: &str = "the arguments do not go together";

#[derive(Clone, Copy)]
enum Allowed {
    Between(i64, i64),
    Words(&'static [&'static str]),
    Name,
    Flag,
    Nothing,
}

use Allowed::*;

const DURATION: Allowed = Between(0, TEN_YEARS_MS);
const POSITIVE_DURATION: Allowed = Between(1, TEN_YEARS_MS);

/// The queue arguments that a redeclaration must repeat.
const DEFINING: &[(&str, Allowed)] = &[
    ("x-dead-letter-exchange", Name),
    ("x-dead-letter-routing-key", Name),
    ("x-dead-letter-strategy", Words(&["at-most-once", "at-least-once"])),
    ("x-delayed-retry-max", POSITIVE_DURATION),
    ("x-delayed-retry-min", POSITIVE_DURATION),
    ("x-delayed-retry-multiplier", Between(1, i64::MAX)),
    ("x-delayed-retry-type", Words(&["all", "failed", "returned", "disabled"])),
    ("x-delivery-limit", Between(i64::MIN, i64::MAX)),
    ("x-expires", POSITIVE_DURATION),
    ("x-max-length", Between(0, i64::MAX)),
    ("x-max-length-bytes", Between(0, i64::MAX)),
    ("x-max-priority", Between(0, 255)),
    ("x-message-ttl", DURATION),
    ("x-overflow", Words(&["drop-head", "reject-publish", "reject-publish-dlx"])),
    ("x-single-active-consumer", Flag),
];
const INCIDENTAL: &[(&str, Allowed)] = &[
    ("x-consumer-timeout", Between(0, i64::MAX)),
    ("x-max-age", Nothing),
    ("x-queue-mode", Words(&["default", "lazy"])),
    ("x-queue-type", Words(&["classic", "quorum"])),
    ("x-stream-filter-size-bytes", Nothing),
    ("x-stream-max-segment-size-bytes", Nothing),
];
const OF_CONSUMERS: &[(&str, Allowed)] = &[
    ("x-consumer-timeout", DURATION),
    ("x-priority", Between(i64::MIN, i64::MAX)),
    ("x-stream-offset", Nothing),
];
const OF_EXCHANGES: &[(&str, Allowed)] = &[("alternate-exchange", Name)];
const OF_DELAYING: &[(&str, Allowed)] = &[("x-delayed-type", Words(&KINDS))];
const OF_HASHING: &[(&str, Allowed)] = &[
    ("hash-header", Name),
    ("hash-property", Words(&["message_id", "correlation_id", "timestamp"])),
];

/// A policy with this key is for both types of queue alike.
const ALL_TYPES: &str = "all-queue-types";
/// The keys of policies that quorum queues have and classic ones lack, the reverse, and those that
/// only streams have.
const QUORUM_KEYS: &[&str] = &[
    "dead-letter-strategy",
    "delivery-limit",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "target-group-size",
];
const CLASSIC_KEYS: &[&str] = &[
    "ha-mode",
    "ha-params",
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-mode",
    "queue-master-locator",
    "queue-mode",
];
const STREAM_KEYS: &[&str] = &["initial-cluster-size", "max-age", "stream-max-segment-size-bytes"];
/// The other keys that stand for none of the defining arguments.
const OTHER_KEYS: &[&str] = &[
    ALL_TYPES,
    "alternate-exchange",
    "consumer-disconnected-timeout",
    "consumer-timeout",
    "delayed-message",
    "federation-upstream",
    "federation-upstream-pattern",
    "federation-upstream-set",
    "ha-sync-batch-size",
    "member-placement-tag",
    "queue-leader-locator",
    "queue-version",
    "routing-key",
    "shards-per-node",
    "stream-filter-size-bytes",
    "x-cache-persistence",
    "x-cache-size",
    "x-cache-ttl",
    "x-message-deduplication",
];

pub fn is_policy_key(key: &[u8]) -> bool {
    let is_argument = |name: &str| {
        !matches!(name, "x-max-priority" | "x-single-active-consumer")
            && name.as_bytes()[2..] == *key
    };
    let mut listed = [QUORUM_KEYS, CLASSIC_KEYS, STREAM_KEYS, OTHER_KEYS].into_iter().flatten();
    listed.any(|it| it.as_bytes() == key) || DEFINING.iter().any(|it| is_argument(it.0))
}

/// Whether a policy that is aimed at this type of queue has a key that the type lacks.
pub fn is_skipped(definition: Table<'_>, target: &str) -> bool {
    let lacking = match target {
        "classic_queues" => QUORUM_KEYS,
        "quorum_queues" => CLASSIC_KEYS,
        _ => return false,
    };
    definition.get(ALL_TYPES) != Some(Value::Bool(true))
        && lacking.iter().chain(STREAM_KEYS).any(|key| definition.get(key).is_some())
}

/// Valid arguments, together with the policies that apply.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Arguments<'a> {
    own: Table<'a>,
    /// The definitions of the operator policy and of the policy that apply.
    policies: [Table<'a>; 2],
    /// The policies' retry settings contradict the arguments, so they are ignored.
    has_retry_clash: bool,
    /// The declaration names no type, and the vhost's default is quorum.
    is_quorum_by_default: bool,
    /// The vhost follows LavinMQ's rules.
    pub is_lavinmq: bool,
}

impl<'a> Arguments<'a> {
    fn of(own: Table<'a>) -> Self {
        Self { own, ..Self::default() }
    }

    pub fn with_policies(self, policies: [Table<'a>; 2], is_lavinmq: bool) -> Self {
        let it = Self { policies, is_lavinmq, has_retry_clash: false, ..self };
        Self { has_retry_clash: !it.retry_fits(), ..it }
    }

    /// The value in effect. Of several limits the lowest holds, where -1 is none. For anything
    /// else, an argument beats an operator policy, which beats a policy.
    fn get(self, name: &str) -> Option<Value<'a>> {
        let key = name.strip_prefix("x-").unwrap_or(name);
        let counts = !(self.has_retry_clash && key.starts_with("delayed-retry-"));
        let by_policy = self.policies.into_iter().filter(|_| counts).filter_map(|it| it.get(key));
        let mut values = self.own.get(name).into_iter().chain(by_policy);
        match key {
            "message-ttl" | "expires" | "max-length" | "max-length-bytes" | "delivery-limit" => {
                values.min_by_key(|it| integer(*it).map(i64::cast_unsigned))
            }
            "overflow" => {
                let policy = self.policies.into_iter().find(|it| it.get(key).is_some());
                let wins = |it: &Table<'_>| {
                    self.is_lavinmq
                        || self.is_quorum() && it.get(ALL_TYPES) != Some(Value::Bool(true))
                };
                policy.filter(wins).map_or(values.next(), |it| it.get(key))
            }
            _ => values.next(),
        }
    }

    pub fn of_policy(definition: Table<'a>) -> AmqpResult<Self> {
        require(
            definition.iter().all(|it| is_policy_key(it.0)),
            PRECONDITION_FAILED,
            "a key is unknown",
        )?;
        let is_time = |name| matches!(name, "x-expires" | "x-message-ttl");
        let rules = DEFINING.iter().map(|&(name, allowed)| match allowed {
            Between(min, _) if is_time(name) => (name, Between(min, i64::MAX)),
            _ => (name, allowed),
        });
        let it = Self { policies: [definition; 2], ..Self::default() };
        let others = [(ALL_TYPES, Flag), ("x-consumer-timeout", Between(0, i64::MAX))];
        it.check(&Vec::from_iter(rules.chain(others)))?.check(OF_EXCHANGES)?;
        require(it.retry_fits(), PRECONDITION_FAILED, CLASH).map(|()| it)
    }

    fn retry_fits(self) -> bool {
        let others = ["x-delayed-retry-type", "x-delayed-retry-max", "x-delayed-retry-multiplier"];
        match self.number("x-delayed-retry-min") {
            _ if self.text("x-delayed-retry-type") == Some("disabled") => true,
            Some(min) => self.number("x-delayed-retry-max").is_none_or(|max| min <= max),
            None => !others.iter().any(|name| self.has(name)),
        }
    }

    fn check(self, rules: &[(&str, Allowed)]) -> AmqpResult<Self> {
        let is_allowed = |&(name, allowed): &(&str, Allowed)| match (self.get(name), allowed) {
            (None, _) | (Some(Value::Bool(_)), Flag) => true,
            (Some(Value::String(text)), Name) => text.len() < 256,
            (Some(it), Words(words)) => it.as_str().is_some_and(|word| words.contains(&word)),
            (Some(it), Between(min, max)) => integer(it).is_some_and(|n| min <= n && n <= max),
            _ => false,
        };
        require(rules.iter().all(is_allowed), PRECONDITION_FAILED, WRONG).map(|()| self)
    }

    pub fn of_queue(
        declare: QueueDeclare<'a>,
        prefers_quorum: bool,
        is_lavinmq: bool,
    ) -> AmqpResult<Self> {
        let is_permanent = declare.durable && !declare.exclusive && !declare.auto_delete;
        let mut it = Self::of(declare.arguments).check(DEFINING)?.check(INCIDENTAL)?;
        it.is_quorum_by_default =
            prefers_quorum && is_permanent && !declare.queue.is_empty() && !it.has("x-queue-type");
        let has_any = |names: &[&str]| names.iter().any(|name| it.has(name));
        let may_be_quorum = is_permanent
            && !declare.queue.is_empty()
            && !has_any(&["x-max-priority", "x-queue-mode", "x-queue-version"]);
        let fits = it.retry_fits()
            && (may_be_quorum || !it.is_quorum() || is_lavinmq)
            && (it.has("x-dead-letter-exchange") || !it.has("x-dead-letter-routing-key"));
        require(fits, PRECONDITION_FAILED, CLASH).map(|()| it)
    }

    pub fn of_consumer(table: Table<'a>) -> AmqpResult<Self> {
        Self::of(table).check(OF_CONSUMERS)
    }

    /// Also returns the type by which the exchange routes.
    pub fn of_exchange(mut kind: &'a str, table: Table<'a>) -> AmqpResult<(Self, &'a str)> {
        let it = Self::of(table).check(OF_EXCHANGES)?;
        if kind == DELAYING {
            kind = it.check(OF_DELAYING)?.text("x-delayed-type").unwrap_or_default();
        }
        require(KINDS.contains(&kind), PRECONDITION_FAILED, "the type is unknown")?;
        if kind == HASHING {
            let has_both = it.check(OF_HASHING)?.has("hash-header") && it.has("hash-property");
            require(!has_both, PRECONDITION_FAILED, CLASH)?;
        }
        Ok((it, kind))
    }

    fn agree_on(self, other: Self, name: &str) -> bool {
        match (self.own.get(name), other.own.get(name)) {
            (Some(a), Some(b)) => equal(a, b),
            (a, b) => a == b,
        }
    }

    pub fn define_same_queue(self, other: Self) -> bool {
        self.is_quorum() == other.is_quorum()
            && DEFINING.iter().all(|(name, _)| self.agree_on(other, name))
    }

    pub fn define_same_exchange(self, other: Self) -> bool {
        self.agree_on(other, "alternate-exchange") && self.agree_on(other, "x-delayed-type")
    }

    pub fn is_empty(self) -> bool {
        !self.is_lavinmq && self.own.is_empty() && !self.has_policy()
    }

    pub fn has_policy(self) -> bool {
        self.policies.iter().any(|it| !it.is_empty())
    }

    pub fn has(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.get(name)?.as_str()
    }

    pub fn integer(self, name: &str) -> Option<i64> {
        integer(self.get(name)?)
    }

    /// A negative integer counts as absent.
    pub fn number(self, name: &str) -> Option<u64> {
        self.integer(name)?.try_into().ok()
    }

    pub fn is_quorum(self) -> bool {
        self.is_quorum_by_default || self.text("x-queue-type") == Some("quorum")
    }

    /// The values of a policy's `apply-to` that cover such a queue.
    pub fn policy_targets(self) -> [&'static str; 2] {
        ["queues", if self.is_quorum() { "quorum_queues" } else { "classic_queues" }]
    }

    /// The arguments of the declaration, as management shows them.
    pub fn declared(self) -> OwnedTable {
        let default =
            self.is_quorum_by_default.then(|| (&b"x-queue-type"[..], Value::text("quorum")));
        self.own.iter().chain(default).collect()
    }

    /// What an operator policy and a policy say together.
    pub fn merge(policies: [Table<'a>; 2]) -> OwnedTable {
        let it = Self { policies, ..Self::default() };
        let keys =
            policies.iter().flat_map(|it| it.iter()).filter_map(|it| str::from_utf8(it.0).ok());
        BTreeSet::from_iter(keys).into_iter().filter_map(|key| Some((key, it.get(key)?))).collect()
    }

    /// A duration, capped at ten years, since a policy may give more than an argument may.
    pub fn time_ms(self, name: &str) -> Option<u64> {
        self.number(name).map(|ms| ms.min(TEN_YEARS_MS as u64))
    }

    /// Whether the queue's discarded messages may be dead-lettered.
    pub fn may_dead_letter(self) -> bool {
        self.is_lavinmq || self.has("x-dead-letter-exchange")
    }

    pub fn alternate(self) -> Option<&'a str> {
        let alias = self.own.get("x-alternate-exchange").filter(|_| self.is_lavinmq);
        self.own
            .get("alternate-exchange")
            .or(alias)
            .and_then(|it| it.as_str())
            .or(self.text("alternate-exchange"))
    }

    /// The `x-match` of an exchange's bindings that name none.
    pub fn default_match(self) -> &'static str {
        if self.is_lavinmq && self.text("x-match") == Some("any") { "any" } else { "all" }
    }

    pub fn is_single_active(self) -> bool {
        self.get("x-single-active-consumer") == Some(Value::Bool(true))
    }

    pub fn overflow(self) -> &'a str {
        let is_known = |it: &&str| !(self.is_lavinmq && *it == "reject-publish-dlx");
        self.text("x-overflow").filter(is_known).unwrap_or("drop-head")
    }

    pub fn is_too_much(self, messages: usize, body_bytes: usize) -> bool {
        self.number("x-max-length").is_some_and(|max| messages as u64 > max)
            || self.number("x-max-length-bytes").is_some_and(|max| body_bytes as u64 > max)
    }

    /// Of two messages, that with the higher level is delivered first.
    pub fn level(self, priority: u8) -> u64 {
        match self.is_quorum() && self.number("x-max-priority").unwrap_or(0) == 0 {
            true => (priority >= 5).into(),
            false => self.number("x-max-priority").unwrap_or(0).min(priority.into()),
        }
    }

    pub fn delivery_limit(self) -> Option<u64> {
        match self.has("x-delivery-limit") {
            true => self.number("x-delivery-limit"),
            false => (self.is_quorum() && !self.is_lavinmq).then_some(20),
        }
    }

    pub fn retries(self) -> bool {
        self.has("x-delayed-retry-min") && self.text("x-delayed-retry-type") != Some("disabled")
    }

    pub fn shows_delivery_count(self) -> bool {
        self.is_quorum() || self.delivery_limit().is_some() || self.retries()
    }

    /// The back-off after a message's `nth` requeue, if that counts as `retry_type`.
    pub fn back_off_ms(self, retry_type: &str, nth: u64) -> Option<u64> {
        let kind = self.text("x-delayed-retry-type");
        if !self.retries() || kind.is_some_and(|kind| kind != "all" && kind != retry_type) {
            return None;
        }
        let (min, max) = (self.number("x-delayed-retry-min")?, self.number("x-delayed-retry-max"));
        let grown = match self.number("x-delayed-retry-multiplier") {
            Some(factor) => (1..nth).fold(min, |ms, _| ms.saturating_mul(factor)),
            None if kind.is_some() && max.is_none() => min,
            None => min * nth,
        };
        Some(grown.min(max.unwrap_or(TEN_YEARS_MS as u64)))
    }
}
