//! Declaring, finding and deleting exchanges.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use super::equivalence::{same_arguments, same_field};
use super::records::journal;
use super::{Destination, ExchangeId, VhostId, Vhosts};
use crate::exception::{Result, raise};
use crate::hash;
use crate::marks::Mark;
use crate::routing::{ExchangeKind, Router};
use crate::store::Record;
use crate::wire::OwnedTable;

const BUILT_IN: [(&str, ExchangeKind); 5] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.match", ExchangeKind::Headers),
    ("amq.headers", ExchangeKind::Headers),
];

/// The arguments that a redeclaration must repeat. Any other is kept and ignored.
const SIGNIFICANT_ARGUMENTS: &[&str] = &["alternate-exchange"];

/// An exchange as it was declared.
#[derive(Debug, Clone)]
pub(crate) struct ExchangeDefinition {
    pub name: Box<str>,
    pub kind: ExchangeKind,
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
}

impl Vhosts {
    pub(super) fn add_built_in_exchanges(&mut self, vhost: VhostId) {
        for (name, kind) in BUILT_IN {
            let definition = ExchangeDefinition {
                name: name.into(),
                kind,
                durable: true,
                auto_delete: false,
                internal: false,
                arguments: OwnedTable::new(),
            };
            self.add_exchange(vhost, definition);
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

    pub fn declare_exchange(&mut self, vhost: VhostId, new: ExchangeDefinition) -> Result {
        let Some(id) = self.find_exchange(vhost, new.name.as_bytes()) else {
            if new.name.starts_with("amq.") {
                raise!(
                    AccessRefused,
                    "exchange name '{}' contains reserved prefix 'amq.*'",
                    new.name
                );
            }
            let id = self.add_exchange(vhost, new);
            journal!(self, self.exchange_record(id));
            return Ok(());
        };
        let old = &self.exchanges[id].definition;
        let it = self.resource(vhost, "exchange", &old.name);
        same_field(it, "type", new.kind.name(), old.kind.name())?;
        same_field(it, "durable", new.durable, old.durable)?;
        same_field(it, "auto_delete", new.auto_delete, old.auto_delete)?;
        same_field(it, "internal", new.internal, old.internal)?;
        same_arguments(it, SIGNIFICANT_ARGUMENTS, new.arguments.view(), old.arguments.view())
    }

    fn add_exchange(&mut self, vhost: VhostId, definition: ExchangeDefinition) -> ExchangeId {
        let name = definition.name.as_bytes().into();
        let router = Router::new(definition.kind, &self.seed);
        let id = self.exchanges.insert(Exchange { vhost, definition, router });
        self.vhosts[vhost].exchanges.insert(name, id);
        id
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
