//! Declaring, finding and deleting exchanges.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::equivalence::{same_arguments, same_field};
use super::policy_keys::ALTERNATE_EXCHANGE;
use super::records::journal;
use super::{Destination, ExchangeId, QueueId, VhostId, Vhosts};
use crate::arguments::Arguments;
use crate::exception::{Result, raise};
use crate::hash;
use crate::marks::Mark;
use crate::queue::{Features, Queue, QueueDefinition};
use crate::routing::{ExchangeKind, Router};
use crate::rules::Rules;
use crate::store::{Record, StoredId};
use crate::wire::{OwnedTable, Value};

const BUILT_IN: [(&str, ExchangeKind); 5] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.match", ExchangeKind::Headers),
    ("amq.headers", ExchangeKind::Headers),
];

/// The arguments that a redeclaration must repeat. Any other is kept and ignored.
const SIGNIFICANT_ARGUMENTS: &[&str] = &[ALTERNATE_EXCHANGE, "x-delayed-type"];

const DELAYED_TYPE: &str = "x-delayed-message";

pub(crate) fn is_exchange_type(name: &str) -> bool {
    name == DELAYED_TYPE || ExchangeKind::named(name).is_some()
}

/// An exchange as it was declared.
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

#[derive(Debug)]
pub(super) struct Exchange {
    pub vhost: VhostId,
    pub definition: ExchangeDefinition,
    pub router: Router<Destination>,
    /// Where a message goes that no binding matches.
    pub alternate: Option<Box<[u8]>>,
    /// Where messages with a delay wait, in an exchange of the delayed type.
    pub delay_queue: Option<QueueId>,
    /// How many messages have reached it.
    pub published: u64,
}

impl ExchangeDefinition {
    /// Whether it makes `any` the `x-match` of its bindings.
    pub(super) fn matches_any(&self, rules: Rules) -> bool {
        rules.reads_more_exchange_arguments()
            && self.arguments.view().get("x-match") == Some(Value::text("any"))
    }

    pub(super) fn is_delayed(&self) -> bool {
        *self.kind == *DELAYED_TYPE
    }
}

impl Vhosts {
    pub(super) fn add_built_in_exchanges(&mut self, vhost: VhostId) {
        for (name, kind) in BUILT_IN {
            let definition = ExchangeDefinition {
                name: name.into(),
                kind: kind.name().into(),
                durable: true,
                auto_delete: false,
                internal: false,
                arguments: OwnedTable::new(),
            };
            let exchange =
                self.build_exchange(vhost, definition).expect("a built-in exchange is valid");
            self.add_exchange(exchange);
        }
    }

    #[inline]
    pub fn find_exchange(&self, vhost: VhostId, name: &[u8]) -> Option<ExchangeId> {
        self.vhosts[vhost].exchanges.get(name).copied()
    }

    #[inline]
    pub fn exchange_named(&self, vhost: VhostId, name: &[u8]) -> Result<ExchangeId> {
        let Some(id) = self.find_exchange(vhost, name) else {
            let name = String::from_utf8_lossy(name);
            raise!(NotFound, "no {}", self.resource(vhost, "exchange", &name));
        };
        Ok(id)
    }

    /// Whether topic permissions apply to the exchange of this name.
    pub fn is_topic(&self, vhost: VhostId, name: &[u8]) -> bool {
        self.find_exchange(vhost, name).is_some_and(|id| self.exchanges[id].router.is_topic())
    }

    /// Reads the type and the arguments. Stored exchanges come through here too, so it may never
    /// refuse what it once accepted.
    pub(super) fn build_exchange(
        &self,
        vhost: VhostId,
        definition: ExchangeDefinition,
    ) -> Result<Exchange> {
        let subject = &self.resource(vhost, "exchange", &definition.name);
        let arguments = Arguments { table: definition.arguments.view(), subject };
        let kind = if definition.is_delayed() {
            let kinds = ExchangeKind::ALL.map(|kind| (kind.name(), kind));
            let missing = || arguments.invalid("x-delayed-type", "a delayed exchange needs it");
            arguments.choice("x-delayed-type", &kinds)?.ok_or_else(missing)?
        } else if let Some(kind) = ExchangeKind::named(&definition.kind) {
            kind
        } else {
            raise!(PreconditionFailed, "unknown exchange type '{}'", definition.kind);
        };
        let mut router = Router::new(kind, arguments, &self.seed)?;
        router.match_any_by_default(definition.matches_any(self.rules(vhost)), &self.seed);
        router.trim_topic_keys(self.rules(vhost).trims_topic_keys());
        let alternate = self.alternate_of(vhost, &definition);

        Ok(Exchange { vhost, definition, router, alternate, delay_queue: None, published: 0 })
    }

    pub fn declare_exchange(&mut self, vhost: VhostId, definition: ExchangeDefinition) -> Result {
        let exchange = self.build_exchange(vhost, definition)?;
        let new = &exchange.definition;
        let subject = &self.resource(vhost, "exchange", &new.name);
        Arguments { table: new.arguments.view(), subject }.short_string(ALTERNATE_EXCHANGE)?;
        let Some(id) = self.find_exchange(vhost, new.name.as_bytes()) else {
            if new.name.starts_with("amq.") {
                raise!(
                    AccessRefused,
                    "exchange name '{}' contains reserved prefix 'amq.*'",
                    new.name
                );
            }
            self.check_name_steps(vhost, false, &new.name)?;
            self.check_room("exchanges", self.exchanges.len(), self.max.exchanges)?;
            let id = self.add_exchange(exchange);
            journal!(self, self.exchange_record(id));
            self.ensure_delay_queue(id);
            return Ok(());
        };
        let old = &self.exchanges[id].definition;
        let it = self.resource(vhost, "exchange", &old.name);
        same_field(it, "type", &new.kind, &old.kind)?;
        same_field(it, "durable", new.durable, old.durable)?;
        same_field(it, "auto_delete", new.auto_delete, old.auto_delete)?;
        same_field(it, "internal", new.internal, old.internal)?;
        same_arguments(it, SIGNIFICANT_ARGUMENTS, new.arguments.view(), old.arguments.view())
    }

    pub(super) fn add_exchange(&mut self, exchange: Exchange) -> ExchangeId {
        let (vhost, name) = (exchange.vhost, exchange.definition.name.as_bytes().into());
        let id = self.exchanges.insert(exchange);
        self.vhosts[vhost].exchanges.insert(name, id);
        id
    }

    pub(super) fn ensure_delay_queue(&mut self, id: ExchangeId) {
        let Exchange { definition, delay_queue, .. } = &self.exchanges[id];
        if definition.is_delayed() && delay_queue.is_none() {
            let stored_id = self.new_stored_id(definition.durable);
            let queue = self.add_delay_queue(id, stored_id);
            journal!(self, self.queue_record(queue));
        }
    }

    pub(super) fn add_delay_queue(
        &mut self,
        id: ExchangeId,
        stored_id: Option<StoredId>,
    ) -> QueueId {
        let Exchange { vhost, definition, .. } = &self.exchanges[id];
        let definition = QueueDefinition {
            name: definition.name.clone(),
            durable: definition.durable,
            auto_delete: false,
            owner: None,
            arguments: OwnedTable::new(),
        };
        let queue = self
            .add_queue(*vhost, Queue::new(definition, Some(Features::of_delay_queue()), stored_id));
        *self.exchanges[id].delay_queue.insert(queue)
    }

    pub fn delete_exchange(&mut self, vhost: VhostId, name: &str, if_unused: bool) -> Result {
        let resource = self.resource(vhost, "exchange", name);
        if name.starts_with("amq.") {
            raise!(AccessRefused, "deletion of system {resource} not allowed");
        }
        let Some(id) = self.find_exchange(vhost, name.as_bytes()) else { return Ok(()) };
        if if_unused && !self.exchanges[id].router.is_empty() {
            raise!(PreconditionFailed, "{resource} in use");
        }
        self.remove_exchanges(vec![id]);
        Ok(())
    }

    /// Removes exchanges, and then each auto-delete exchange that this leaves without a binding.
    pub(super) fn remove_exchanges(&mut self, mut doomed: Vec<ExchangeId>) {
        while let Some(id) = doomed.pop() {
            let exchange = self.exchanges.remove(id).expect("an exchange is doomed once");
            if exchange.definition.durable {
                let (vhost, name) =
                    (&*self.vhosts[exchange.vhost].name, &*exchange.definition.name);
                self.env.record_topology(Record::DeleteExchange { vhost, name });
            }
            let names = &mut self.vhosts[exchange.vhost].exchanges;
            names.remove(exchange.definition.name.as_bytes());
            hash::shrink(names);
            if let Some(queue) = exchange.delay_queue.filter(|_| !self.is_replaying) {
                self.remove_queue(queue);
            }
            self.binding_count -= exchange.router.bindings().count();
            for destination in exchange.router.destinations() {
                self.sources.remove(destination, id);
            }
            for abandoned in self.unbind_all(Destination::Exchange(id)) {
                Mark::AutoDeleteCascade.hit();
                doomed.push(abandoned);
            }
        }
    }
}
