//! Policies: arguments that operators lay over the queues and exchanges whose names match.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cmp::Reverse;

use crate::access::Pattern;
use crate::arguments::Arguments;
use crate::host::manage::{PolicyReport, PolicySpec};
use crate::queue::{Features, QueueType};
use crate::wire::{OwnedTable, Table, Value};

const MAX_POLICIES_PER_VHOST: usize = 10_000;
const TARGETS: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

/// The keys that stand for a queue argument, which is the key with `x-` before it. Of two limits
/// the lower holds. For the others, an argument beats a policy.
const LIMITS: [&str; 5] =
    ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"];
const OTHERS: [&str; 9] = [
    "overflow",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "dead-letter-strategy",
    "consumer-timeout",
    "delayed-retry-type",
    "delayed-retry-min",
    "delayed-retry-max",
    "delayed-retry-multiplier",
];
pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

#[derive(Debug, Clone, Copy)]
pub(super) enum Target {
    Exchange,
    Queue(QueueType),
}

#[derive(Debug, Clone)]
pub(super) struct Policy {
    spec: PolicySpec,
    pub pattern: Pattern,
}

/// The rules that a request must meet. What is stored is exempt.
pub(super) fn check(spec: &PolicySpec) -> Result<(), String> {
    if !TARGETS.contains(&&*spec.apply_to) {
        return Err(format!(
            "apply-to must be one of {}, not '{}'",
            TARGETS.join(", "),
            spec.apply_to
        ));
    }
    let (table, subject) = (spec.definition.view(), &format!("policy '{}'", spec.name));
    let arguments = overlay(Table::default(), table);
    Arguments { table, subject }
        .short_string(ALTERNATE_EXCHANGE)
        .and_then(|_| Features::parse(Arguments { table: arguments.view(), subject }))
        .map(drop)
        .map_err(|it| it.cause().to_string())
}

impl Policy {
    pub fn new(spec: &PolicySpec) -> Result<Self, String> {
        Ok(Self { pattern: Pattern::of_policy(spec)?, spec: spec.clone() })
    }

    fn applies_to(&self, target: Target, name: &str) -> bool {
        let is_of_kind = matches!(
            (&*self.spec.apply_to, target),
            ("all", _)
                | ("exchanges", Target::Exchange)
                | ("queues", Target::Queue(_))
                | ("classic_queues", Target::Queue(QueueType::Classic))
                | ("quorum_queues", Target::Queue(QueueType::Quorum))
        );
        is_of_kind && self.pattern.matches(name.as_bytes())
    }

    fn rank(&self) -> (Reverse<i64>, &str) {
        (Reverse(self.spec.priority), &self.spec.name)
    }
}

/// One vhost's policies, the strongest first.
#[derive(Debug, Clone, Default)]
pub(super) struct Policies(Vec<Policy>);

impl Policies {
    pub fn check_room(&self) -> Result<(), String> {
        match self.0.len() < MAX_POLICIES_PER_VHOST {
            true => Ok(()),
            false => Err(format!("a vhost may have at most {MAX_POLICIES_PER_VHOST} policies")),
        }
    }

    pub fn patterns(&self) -> impl Iterator<Item = (&PolicySpec, &Pattern)> {
        self.0.iter().map(|it| (&it.spec, &it.pattern))
    }

    pub fn insert(&mut self, policy: Policy) {
        self.0.insert(self.0.partition_point(|it| it.rank() < policy.rank()), policy);
    }

    pub fn remove(&mut self, spec: &PolicySpec) -> Option<Policy> {
        self.0
            .extract_if(.., |it| {
                (&it.spec.name, it.spec.is_operator) == (&spec.name, spec.is_operator)
            })
            .next()
    }

    /// At most one policy and one operator policy apply.
    pub fn applied(&self, target: Target, name: &str) -> PolicyReport {
        let [own, operator] = [false, true].map(|is_operator| {
            self.0
                .iter()
                .find(|it| it.spec.is_operator == is_operator && it.applies_to(target, name))
                .map(|it| &it.spec)
        });
        let [weak, strong] =
            [own, operator].map(|it| it.map(|it| it.definition.view()).unwrap_or_default());
        let strongest = strong.iter().map(|(key, value)| {
            let is_limit = LIMITS.iter().any(|it| it.as_bytes() == key);
            (key, weak.get(key).filter(|_| is_limit).map_or(value, |other| lower(value, other)))
        });
        let rest = weak.iter().filter(|(key, _)| strong.get(key).is_none());
        PolicyReport {
            policy: own.map(|it| it.name.clone()),
            operator_policy: operator.map(|it| it.name.clone()),
            effective_definition: rest.chain(strongest).collect(),
        }
    }
}

/// A negative limit is none.
fn lower<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    core::cmp::min_by_key(a, b, |it| it.as_integer().map(i64::cast_unsigned))
}

/// A queue's arguments under a policy's definition.
pub(super) fn overlay(arguments: Table, definition: Table) -> OwnedTable {
    let mut merged = arguments.to_owned();
    for key in LIMITS.iter().chain(&OTHERS) {
        let Some(value) = definition.get(key) else { continue };
        let name = format!("x-{key}");
        match arguments.get(&name) {
            None => merged.push(name, value),
            Some(own) if LIMITS.contains(key) => {
                merged = merged.view().replacing(&name, Some(lower(own, value)))
            }
            Some(_) => {}
        }
    }
    merged
}
