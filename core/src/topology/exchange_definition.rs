//! An exchange as it was declared.

use alloc::boxed::Box;

use super::equivalence::{same_arguments, same_field};
use super::policy_keys::ALTERNATE_EXCHANGE;
use super::resource::Resource;
use crate::arguments::Arguments;
use crate::deduplication::DEDUPLICATION;
use crate::exception::{Result, raise};
use crate::host::manage::{EVENT_EXCHANGE, TRACE_EXCHANGE};
use crate::routing::{ExchangeKind, UPSTREAM_TYPE};
use crate::rules::Rules;
use crate::wire::{OwnedTable, Value};

const BUILT_IN: [(&str, ExchangeKind); 6] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.match", ExchangeKind::Headers),
    ("amq.headers", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

/// The arguments that a redeclaration must repeat. Any other is kept and ignored.
const SIGNIFICANT_ARGUMENTS: &[&str] = &[ALTERNATE_EXCHANGE, "x-delayed-type", DEDUPLICATION];

const DELAYED_TYPE: &str = "x-delayed-message";

pub(crate) fn is_exchange_type(name: &str) -> bool {
    [DELAYED_TYPE, DEDUPLICATION, UPSTREAM_TYPE].contains(&name)
        || ExchangeKind::named(name).is_some()
}

/// The default exchange takes publishes and nothing else.
pub(crate) fn not_default(name: &str) -> Result<&str> {
    if name.is_empty() {
        raise!(AccessRefused, "operation not permitted on the default exchange");
    }
    Ok(name)
}

#[derive(Debug, Clone)]
pub(crate) struct ExchangeDefinition {
    pub name: Box<str>,
    /// The name of its type.
    pub kind: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: OwnedTable,
}

impl ExchangeDefinition {
    /// The exchanges that every vhost has, besides the default one.
    pub(super) fn built_in() -> [Self; BUILT_IN.len()] {
        BUILT_IN.map(|(name, kind)| Self {
            name: name.into(),
            kind: kind.name().into(),
            durable: true,
            auto_delete: false,
            internal: name == TRACE_EXCHANGE,
            arguments: OwnedTable::new(),
        })
    }

    pub fn for_events() -> Self {
        Self {
            name: EVENT_EXCHANGE.into(),
            kind: ExchangeKind::Topic.name().into(),
            durable: true,
            auto_delete: false,
            internal: true,
            arguments: OwnedTable::new(),
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.name.starts_with("amq.")
    }

    pub fn is_delayed(&self) -> bool {
        *self.kind == *DELAYED_TYPE
    }

    /// It routes as a fanout.
    pub(super) fn is_of_deduplicating_type(&self) -> bool {
        *self.kind == *DEDUPLICATION
    }

    /// Whether it makes `any` the `x-match` of its bindings.
    pub(super) fn matches_any(&self, rules: Rules) -> bool {
        rules.reads_more_exchange_arguments()
            && self.arguments.view().get("x-match") == Some(Value::text("any"))
    }

    /// How it routes. `arguments` are its own.
    pub(super) fn routing_kind(&self, arguments: Arguments) -> Result<ExchangeKind> {
        if self.is_delayed() {
            let kinds = ExchangeKind::ALL.map(|kind| (kind.name(), kind));
            let missing = || arguments.invalid("x-delayed-type", "a delayed exchange needs it");
            return arguments.choice("x-delayed-type", &kinds)?.ok_or_else(missing);
        } else if self.is_of_deduplicating_type() {
            return Ok(ExchangeKind::Fanout);
        } else if *self.kind == *UPSTREAM_TYPE {
            return Ok(ExchangeKind::Upstream);
        }
        let Some(kind) = ExchangeKind::named(&self.kind) else {
            raise!(PreconditionFailed, "unknown exchange type '{}'", self.kind);
        };
        Ok(kind)
    }

    /// Whether a redeclaration says the same as `old`.
    pub(super) fn check_equivalent(&self, old: &Self, it: Resource) -> Result {
        same_field(it, "type", &self.kind, &old.kind)?;
        same_field(it, "durable", self.durable, old.durable)?;
        same_field(it, "auto_delete", self.auto_delete, old.auto_delete)?;
        same_field(it, "internal", self.internal, old.internal)?;
        same_arguments(it, SIGNIFICANT_ARGUMENTS, self.arguments.view(), old.arguments.view())
    }
}
