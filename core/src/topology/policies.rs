//! Policies: arguments that operators lay over the queues and exchanges whose names match.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::policy_keys::{
    self, ALL_QUEUE_TYPES, ALTERNATE_EXCHANGE, Effect, OVERFLOW, TRACING, is_aimed_at,
};
use crate::access::Pattern;
use crate::arguments::{Arguments, MAX_DURATION_MS, parse_age_ms};
use crate::deduplication::Deduplication;
use crate::host::manage::{PolicyReport, PolicySpec};
use crate::queue::{Features, QueueType};
use crate::rules::Rules;
use crate::wire::{OwnedTable, Table, Value};

const MAX_POLICIES_PER_VHOST: usize = 10_000;
const TARGETS: [&str; 6] =
    ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Target {
    Exchange,
    Queue(QueueType),
}

#[derive(Debug)]
pub(crate) struct Policy {
    spec: PolicySpec,
    pub pattern: Pattern,
}

/// The rules that a request must meet. What is stored is exempt.
pub(crate) fn check_policy(spec: &PolicySpec) -> Result<(), String> {
    if !TARGETS.contains(&&*spec.apply_to) {
        return Err(format!(
            "apply-to must be one of {}, not '{}'",
            TARGETS.join(", "),
            spec.apply_to
        ));
    }
    let (table, subject) = (spec.definition.view(), &format!("policy '{}'", spec.name));
    if let Some(sentence) = policy_keys::unknown_keys(table).next() {
        return Err(sentence);
    }
    let (keys, arguments) = (Arguments { table, subject }, overlay(Table::default(), table, &[]));
    let arguments = Arguments { table: arguments.view(), subject };
    keys.short_string(ALTERNATE_EXCHANGE)
        .and_then(|_| keys.flag(ALL_QUEUE_TYPES))
        .and_then(|_| keys.flag(TRACING))
        .and_then(|_| keys.age_ms("max-age"))
        .and_then(|_| Deduplication::parse(arguments, true))
        .and_then(|_| Features::parse(arguments, Rules::default()))
        .map(drop)
        .map_err(|it| it.cause().to_string())
}

impl Policy {
    pub fn new(spec: &PolicySpec) -> Result<Self, String> {
        Ok(Self { pattern: Pattern::of_policy(spec)?, spec: spec.clone() })
    }

    /// A queue skips a policy that has a key which its type lacks, so that the next one applies.
    pub(super) fn applies_to(&self, target: Target, name: &str, rules: Rules) -> bool {
        let (apply_to, definition) = (&*self.spec.apply_to, self.spec.definition.view());
        let fits = || match target {
            Target::Exchange => matches!(apply_to, "all" | "exchanges"),
            Target::Queue(kind @ QueueType::Stream) => {
                is_aimed_at(apply_to, kind)
                    && !(rules.tells_queue_types_apart()
                        && policy_keys::is_foreign(definition, kind))
            }
            Target::Queue(_) if !rules.tells_queue_types_apart() => {
                is_aimed_at(apply_to, QueueType::Classic)
                    || is_aimed_at(apply_to, QueueType::Quorum)
            }
            Target::Queue(kind) => {
                is_aimed_at(apply_to, kind)
                    && (policy_keys::is_for_all_types(definition)
                        || !policy_keys::is_foreign(definition, kind))
            }
        };
        self.pattern.matches(name.as_bytes()) && fits()
    }

    /// Refuses a name for which the pattern takes too many steps to tell whether it matches.
    pub fn try_match(&self, is_queue: bool, name: &str) -> Result<(), String> {
        let Self { spec, pattern } = self;
        if spec.apply_to != "all" && is_queue == (spec.apply_to == "exchanges") {
            return Ok(());
        }
        let refuse =
            |cause| format!("{cause}: that of policy '{}', for the name '{name}'", spec.name);
        pattern.try_matches(name.as_bytes()).map(drop).map_err(refuse)
    }

    pub fn has_pattern_of(&self, other: &Self) -> bool {
        (&self.spec.pattern, self.spec.syntax) == (&other.spec.pattern, other.spec.syntax)
    }

    pub(super) fn is_tracing(&self) -> bool {
        policy_keys::is_tracing(self.spec.definition.view())
    }

    fn has_key_of(&self, spec: &PolicySpec) -> bool {
        (&self.spec.name, self.spec.is_operator) == (&spec.name, spec.is_operator)
    }

    fn rank(&self) -> (Reverse<i64>, &str) {
        (Reverse(self.spec.priority), &self.spec.name)
    }
}

/// One vhost's policies, the strongest first.
#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "an insertion moves those behind it")]
pub(super) struct Policies(Vec<Box<Policy>>);

impl Policies {
    pub fn check_room(&self) -> Result<(), String> {
        match self.0.len() < MAX_POLICIES_PER_VHOST {
            true => Ok(()),
            false => Err(format!("a vhost may have at most {MAX_POLICIES_PER_VHOST} policies")),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Policy> {
        self.0.iter().map(|it| &**it)
    }

    pub fn insert(&mut self, policy: Policy) {
        self.0.insert(self.0.partition_point(|it| it.rank() < policy.rank()), Box::new(policy));
    }

    pub fn remove(&mut self, spec: &PolicySpec) -> Option<Box<Policy>> {
        self.0.extract_if(.., |it| it.has_key_of(spec)).next()
    }

    /// What would apply if `new` took the place of the policy that has the name in `spec`.
    pub fn applied_after<'a>(
        &'a self,
        (spec, new): (&PolicySpec, Option<&'a Policy>),
        target: Target,
        name: &str,
        rules: Rules,
    ) -> Applied<'a> {
        let fits = |it: &&Policy| {
            it.spec.is_operator == spec.is_operator && it.applies_to(target, name, rules)
        };
        let other = self.iter().filter(|it| !it.has_key_of(spec)).find(fits);
        let strongest = other.into_iter().chain(new.filter(fits)).min_by_key(|it| it.rank());
        let (strongest, now) = (strongest.map(|it| &it.spec), self.applied(target, name, rules));
        match spec.is_operator {
            true => Applied { operator: strongest, ..now },
            false => Applied { own: strongest, ..now },
        }
    }

    pub fn applied(&self, target: Target, name: &str, rules: Rules) -> Applied<'_> {
        let [own, operator] = [false, true].map(|is_operator| {
            self.0
                .iter()
                .find(|it| it.spec.is_operator == is_operator && it.applies_to(target, name, rules))
                .map(|it| &it.spec)
        });
        Applied { own, operator }
    }
}

/// At most one policy and one operator policy apply.
#[derive(Debug, Clone, Copy)]
pub(super) struct Applied<'a> {
    own: Option<&'a PolicySpec>,
    operator: Option<&'a PolicySpec>,
}

impl<'a> Applied<'a> {
    pub fn of_kind(self, is_operator: bool) -> Option<&'a PolicySpec> {
        if is_operator { self.operator } else { self.own }
    }

    /// The operator's first.
    fn definitions(self) -> [Table<'a>; 2] {
        [self.operator, self.own].map(|it| it.map(|it| it.definition.view()).unwrap_or_default())
    }

    pub fn definition(self) -> OwnedTable {
        let [strong, weak] = self.definitions();
        let strongest = strong.iter().map(|(key, value)| {
            let is_limit =
                matches!(policy_keys::effect(key), Effect::Limit | Effect::Time | Effect::Age);
            (key, weak.get(key).filter(|_| is_limit).map_or(value, |other| lower(value, other)))
        });
        weak.iter().filter(|(key, _)| strong.get(key).is_none()).chain(strongest).collect()
    }

    /// Their keys that beat the arguments of a queue.
    pub fn deciding_keys(self, kind: QueueType, rules: Rules) -> &'static [&'static str] {
        match kind {
            QueueType::Stream if rules.limits_streams_like_queues() => &[],
            QueueType::Stream => &["max-age", "max-length-bytes"],
            _ if self.decides_overflow(kind, rules) => &[OVERFLOW],
            _ => &[],
        }
    }

    fn decides_overflow(self, kind: QueueType, rules: Rules) -> bool {
        let source = self.definitions().into_iter().find(|it| it.get(OVERFLOW).is_some());
        rules.policy_decides_overflow()
            || (kind == QueueType::Quorum
                && source.is_some_and(|it| !policy_keys::is_for_all_types(it)))
    }

    pub fn report(self) -> PolicyReport {
        PolicyReport {
            policy: self.own.map(|it| it.name.clone()),
            operator_policy: self.operator.map(|it| it.name.clone()),
            effective_definition: self.definition(),
        }
    }
}

/// A negative limit is none.
fn lower<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    core::cmp::min_by_key(a, b, |it| {
        it.as_integer().map(i64::cast_unsigned).or_else(|| parse_age_ms(it.as_str()?))
    })
}

/// Arguments under a policy's definition, whose `deciding` keys beat them.
pub(super) fn overlay(arguments: Table, definition: Table, deciding: &[&str]) -> OwnedTable {
    let mut merged = arguments.to_owned();
    for (key, _) in definition.iter() {
        let effect = policy_keys::effect(key);
        let name =
            format!("{}{}", if effect == Effect::Named { "" } else { "x-" }, key.escape_ascii());
        let mut value = definition.get(key).expect("it is there");
        // RabbitMQ limits the times in arguments, and not those in policies.
        if effect == Effect::Time && value.as_integer() > Some(MAX_DURATION_MS) {
            value = Value::I64(MAX_DURATION_MS);
        }
        let value = match (effect, arguments.get(&name)) {
            (Effect::Other, _) => continue,
            _ if deciding.iter().any(|it| it.as_bytes() == key) => value,
            (Effect::Limit | Effect::Time | Effect::Age, Some(own)) => lower(own, value),
            (Effect::Argument | Effect::Named, Some(own)) => own,
            _ => value,
        };
        merged = merged.view().replacing(&name, Some(value));
    }
    merged
}
