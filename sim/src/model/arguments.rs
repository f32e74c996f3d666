//! Which arguments a declaration may have, and what those of a queue mean.

use std::collections::BTreeSet;

use leveret_core::wire::{OwnedTable, QueueDeclare, Table, Value};

use super::answer::{AmqpResult, require};
use super::code::*;
use super::deduplication::{self, Rules};
use super::values::{TEN_YEARS_MS, equal, integer};

pub(super) const HASHING: &str = "x-consistent-hash";
pub(super) const KINDS: [&str; 5] = ["direct", "fanout", "topic", "headers", HASHING];
pub(super) const DEDUPLICATING: &str = deduplication::FLAG;
pub(super) const QUEUE_TYPES: [&str; 3] = ["classic", "quorum", "stream"];
pub(super) const DELAYING: &str = "x-delayed-message";

const WRONG: &str = "an argument has a value that it may not";
const CLASH: &str = "the arguments do not go together";

#[derive(Clone, Copy)]
enum Allowed {
    Between(i64, i64),
    Words(&'static [&'static str]),
    Name,
    Flag,
    Age,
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
    ("x-queue-mode", Words(&["default", "lazy"])),
    ("x-queue-type", Words(&QUEUE_TYPES)),
];

/// Only a stream may have these. A redeclaration must repeat the first two.
const OF_STREAMS: &[(&str, Allowed)] = &[
    ("x-max-age", Age),
    ("x-stream-max-segment-size-bytes", Between(0, 3_000_000_000)),
    ("x-stream-filter-size-bytes", Between(16, 255)),
];

/// The starts of the arguments that no stream may have, and of those that only LavinMQ's may.
const NOT_OF_STREAMS: &[&str] = &[
    "x-dead-letter-",
    "x-delayed-retry-",
    "x-delivery-limit",
    "x-expires",
    "x-max-priority",
    "x-overflow",
    "x-single-active-consumer",
];
const NOT_OF_RABBITMQS_STREAMS: &[&str] = &[
    "x-max-in-memory-bytes",
    "x-max-in-memory-length",
    "x-max-length",
    "x-message-ttl",
    "x-queue-mode",
    "x-queue-version",
    "x-quorum-initial-group-size",
];
const OF_CONSUMERS: &[(&str, Allowed)] = &[
    ("x-consumer-timeout", DURATION),
    ("x-priority", Between(i64::MIN, i64::MAX)),
    ("x-stream-filter", Nothing),
    ("x-stream-match-unfiltered", Nothing),
    ("x-stream-offset", Nothing),
];
const OF_READERS: &[(&str, Allowed)] = &[("x-consumer-timeout", DURATION), ("x-priority", Nothing)];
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
    "tracing",
    "x-cache-persistence",
    "x-cache-size",
    "x-cache-ttl",
    "x-deduplication-header",
    "x-deduplication-property",
    "x-message-deduplication",
];

/// The milliseconds in an age such as `7D`.
pub fn age_ms(value: Value<'_>) -> Option<u64> {
    let text = value.as_str()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let day = 24 * 3600;
    let units = [("Y", 365 * day), ("M", 30 * day), ("D", day), ("h", 3600), ("m", 60), ("s", 1)];
    let (_, seconds) = units.into_iter().find(|it| it.0 == unit)?;
    let count: u64 = digits.parse().ok().filter(|&it| it > 0 && !digits.starts_with('+'))?;
    Some(count.saturating_mul(seconds * 1000).min(TEN_YEARS_MS as u64))
}

fn is_lacking_in_streams(key: &[u8]) -> bool {
    let starts = ["dead-letter-", "delayed-retry-"];
    let others = ["expires", "max-length", "message-ttl", "overflow"];
    starts.iter().any(|it| key.starts_with(it.as_bytes()))
        || [&others, QUORUM_KEYS, CLASSIC_KEYS].concat().iter().any(|it| it.as_bytes() == key)
}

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
        "streams" => return definition.iter().any(|it| is_lacking_in_streams(it.0)),
        _ => return false,
    };
    definition.get(ALL_TYPES) != Some(Value::Bool(true))
        && lacking.iter().chain(STREAM_KEYS).any(|key| definition.get(key).is_some())
}

/// How much is traced. Only a vhost's flag and an operator policy feed the firehose.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tracing {
    #[default]
    Off,
    Steps,
    StepsAndCopies,
}

/// Valid arguments, together with the policies that apply.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Arguments<'a> {
    own: Table<'a>,
    /// The definitions of the operator policy and of the policy that apply.
    policies: [Table<'a>; 2],
    /// The policies' retry settings contradict the arguments, so they are ignored.
    has_retry_clash: bool,
    /// The vhost's default type, if the declaration names none and that is not classic.
    default_type: Option<&'static str>,
    /// The arguments of deduplication count without its flag: in a policy, or by an exchange's type.
    implies_deduplication: bool,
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
        let key = name.strip_prefix("x-").filter(|_| !OTHER_KEYS.contains(&name)).unwrap_or(name);
        let counts = !(self.has_retry_clash && key.starts_with("delayed-retry-"));
        let counts = counts
            && !(self.is_stream() && key != "max-length" && is_lacking_in_streams(key.as_bytes()));
        let by_policy = self.policies.into_iter().filter(|_| counts).filter_map(|it| it.get(key));
        let is_overruled = matches!(key, "max-age" | "max-length-bytes")
            && !self.is_lavinmq
            && by_policy.clone().count() > 0
            && self.is_stream();
        let mut values = self.own.get(name).filter(|_| !is_overruled).into_iter().chain(by_policy);
        match key {
            "max-age" => values.min_by_key(|it| age_ms(*it)),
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
        let it = Self { policies: [definition; 2], implies_deduplication: true, ..Self::default() };
        let others = [
            (ALL_TYPES, Flag),
            ("tracing", Flag),
            ("x-max-age", Age),
            ("x-consumer-timeout", Between(0, i64::MAX)),
        ];
        it.check(&Vec::from_iter(rules.chain(others)))?
            .check(OF_EXCHANGES)?
            .check_deduplication()?;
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
            (Some(it), Age) => age_ms(it).is_some(),
            (Some(it), Words(words)) => it.as_str().is_some_and(|word| words.contains(&word)),
            (Some(it), Between(min, max)) => integer(it).is_some_and(|n| min <= n && n <= max),
            _ => false,
        };
        require(rules.iter().all(is_allowed), PRECONDITION_FAILED, WRONG).map(|()| self)
    }

    pub fn of_queue(
        declare: QueueDeclare<'a>,
        default_type: Option<&str>,
        is_lavinmq: bool,
    ) -> AmqpResult<Self> {
        let is_permanent = declare.durable && !declare.exclusive && !declare.auto_delete;
        let mut it = Self::of(declare.arguments).check(DEFINING)?.check(INCIDENTAL)?;
        it.default_type = (QUEUE_TYPES[1..].iter().copied()).find(|&kind| {
            Some(kind) == default_type
                && is_permanent
                && !declare.queue.is_empty()
                && !it.has("x-queue-type")
        });
        it.check(OF_STREAMS)?.check_deduplication()?;
        let has_any = |names: &[&str]| names.iter().any(|name| it.has(name));
        let may_be_quorum = is_permanent
            && !declare.queue.is_empty()
            && !has_any(&["x-max-priority", "x-queue-mode", "x-queue-version"]);
        let is_foreign =
            |(name, _): (&[u8], _)| NOT_OF_STREAMS.iter().any(|it| name.starts_with(it.as_bytes()));
        let may_be_stream = is_permanent
            && !declare.queue.is_empty()
            && !it.own.iter().any(is_foreign)
            && (is_lavinmq || !has_any(NOT_OF_RABBITMQS_STREAMS));
        let fits = it.retry_fits()
            && if it.is_stream() {
                may_be_stream
            } else {
                !OF_STREAMS.iter().any(|(name, _)| it.has(name))
            }
            && (may_be_quorum || !it.is_quorum() || is_lavinmq)
            && (it.has("x-dead-letter-exchange") || !it.has("x-dead-letter-routing-key"));
        require(fits, PRECONDITION_FAILED, CLASH).map(|()| it)
    }

    fn check_deduplication(self) -> AmqpResult<Self> {
        let is_valid = !self.check(&[(deduplication::FLAG, Flag)])?.deduplicates()
            || self.deduplication_rules().is_some();
        require(is_valid, PRECONDITION_FAILED, WRONG).map(|()| self)
    }

    fn deduplication_rules(self) -> Option<Rules<'a>> {
        // A policy may have this key, which is then not read.
        Rules::of(
            |name| if name == "x-cache-persistence" { self.own.get(name) } else { self.get(name) },
        )
    }

    fn deduplicates(self) -> bool {
        self.implies_deduplication || self.get(deduplication::FLAG) == Some(Value::Bool(true))
    }

    /// Arguments and policies that are invalid together turn it off.
    pub fn deduplication(self) -> Option<Rules<'a>> {
        self.deduplicates().then(|| self.deduplication_rules())?
    }

    pub fn of_consumer(table: Table<'a>, is_reader: bool) -> AmqpResult<Self> {
        Self::of(table).check(if is_reader { OF_READERS } else { OF_CONSUMERS })
    }

    /// Also returns the type by which the exchange routes.
    pub fn of_exchange(mut kind: &'a str, table: Table<'a>) -> AmqpResult<(Self, &'a str)> {
        let it = Self { implies_deduplication: kind == DEDUPLICATING, ..Self::of(table) };
        it.check(OF_EXCHANGES)?.check_deduplication()?;
        if kind == DEDUPLICATING {
            kind = "fanout";
        } else if kind == DELAYING {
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
        self.queue_type() == other.queue_type()
            && self.agree_on(other, deduplication::FLAG)
            && DEFINING.iter().chain(&OF_STREAMS[..2]).all(|(name, _)| self.agree_on(other, name))
    }

    pub fn define_same_exchange(self, other: Self) -> bool {
        ["alternate-exchange", "x-delayed-type", deduplication::FLAG]
            .iter()
            .all(|name| self.agree_on(other, name))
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

    pub fn queue_type(self) -> &'static str {
        let named = self.own.get("x-queue-type").and_then(|it| it.as_str());
        let known = QUEUE_TYPES.into_iter().find(|&it| Some(it) == named);
        self.default_type.or(known).unwrap_or("classic")
    }

    pub fn is_quorum(self) -> bool {
        self.queue_type() == "quorum"
    }

    pub fn is_stream(self) -> bool {
        self.queue_type() == "stream"
    }

    pub fn max_age_ms(self) -> Option<u64> {
        age_ms(self.get("x-max-age")?)
    }

    /// The values of a policy's `apply-to` that cover such a queue.
    pub fn policy_targets(self) -> [&'static str; 2] {
        match self.queue_type() {
            "stream" => ["queues", "streams"],
            "quorum" => ["queues", "quorum_queues"],
            _ => ["queues", "classic_queues"],
        }
    }

    /// The arguments of the declaration, as management shows them.
    pub fn declared(self) -> OwnedTable {
        let default = self.default_type.map(|kind| (&b"x-queue-type"[..], Value::text(kind)));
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

    /// Only policies can ask for it.
    pub fn tracing(self) -> Tracing {
        match self.policies.map(|it| it.get("tracing")) {
            [Some(Value::Bool(true)), _] => Tracing::StepsAndCopies,
            [None, Some(Value::Bool(true))] => Tracing::Steps,
            _ => Tracing::Off,
        }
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
