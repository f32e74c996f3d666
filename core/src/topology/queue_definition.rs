//! A queue as it was declared, and what a new one may ask for.

use alloc::boxed::Box;

use super::equivalence::{same_arguments, same_field};
use super::resource::Resource;
use crate::arguments::Arguments;
use crate::exception::{Result, raise};
use crate::host::ConnectionId;
use crate::queue::{QueueType, SIGNIFICANT_ARGUMENTS};
use crate::rules::Rules;
use crate::wire::OwnedTable;

/// The start of the names of the queues behind direct reply-to. Clients can only publish to them.
pub(crate) const REPLY_PREFIX: &str = "amq.rabbitmq.reply-to.";

const STREAM_ARGUMENTS: &[&str] =
    &["x-max-age", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"];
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
    pub fn is_reply_queue(&self) -> bool {
        self.name.starts_with(REPLY_PREFIX)
    }

    /// The rules that a request must meet, beyond having a meaning. What is stored is exempt.
    pub(super) fn check(&self, subject: Resource, rules: Rules) -> Result {
        let arguments = Arguments { table: self.arguments.view(), subject: &subject };
        const KEY: &str = "x-dead-letter-routing-key";
        let queue_type = QueueType::parse(arguments)?;
        let is_quorum = queue_type == QueueType::Quorum && rules.tells_queue_types_apart();
        let mut foreign =
            STREAM_ARGUMENTS.iter().chain(if is_quorum { CLASSIC_ARGUMENTS } else { &[] });
        if let Some(name) = foreign.find(|name| arguments.has(name)) {
            return Err(arguments
                .invalid(name, format_args!("a {} queue does not take it", queue_type.name())));
        }
        let properties = [
            (self.auto_delete, "auto-delete"),
            (self.owner.is_some(), "exclusive-owner"),
            (!self.durable, "non-durable"),
            (self.name.starts_with("amq.gen-"), "server-named"),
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
        same_arguments(it, SIGNIFICANT_ARGUMENTS, self.arguments.view(), old.arguments.view())
    }
}
