//! Binding and unbinding.

use alloc::vec;
use alloc::vec::Vec;

use super::records::journal;
use super::{Destination, ExchangeId, Vhosts};
use crate::exception::Result;
use crate::routing::Rule;
use crate::store::Record;

impl Vhosts {
    /// Says whether the binding is new.
    pub fn bind(
        &mut self,
        source: ExchangeId,
        destination: Destination,
        rule: &Rule,
    ) -> Result<bool> {
        let name = match destination {
            Destination::Queue(id) => self.queue(id).definition.name.clone(),
            Destination::Exchange(id) => self.exchanges[id].definition.name.clone(),
        };
        if !self.exchanges[source].router.has(destination, rule) {
            self.check_room("bindings", self.binding_count, self.max.bindings)?;
        }
        let is_new = self.exchanges[source].router.bind(destination, &name, rule)?;
        if is_new {
            self.binding_count += 1;
            self.sources.insert(destination, source);
            journal!(
                self,
                self.stored_binding(source, destination, rule)
                    .map(|binding| Record::Bind { binding })
            );
        }
        Ok(is_new)
    }

    pub fn unbind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) {
        let exchange = &mut self.exchanges[source];
        if !exchange.router.unbind(destination, rule) {
            return;
        }
        self.binding_count -= 1;
        if !exchange.router.leads_to(destination) {
            self.sources.remove(destination, source);
        }
        journal!(
            self,
            self.stored_binding(source, destination, rule)
                .map(|binding| Record::Unbind { binding })
        );
        if self.is_abandoned(source) {
            self.remove_exchanges(vec![source]);
        }
    }

    /// Removes every binding to `destination`, and returns the exchanges that must go in turn.
    pub(super) fn unbind_all(&mut self, destination: Destination) -> Vec<ExchangeId> {
        let mut abandoned = Vec::new();
        while let Some(source) = self.sources.first(destination) {
            self.sources.remove(destination, source);
            self.binding_count -= self.exchanges[source].router.unbind_all(destination);
            if self.is_abandoned(source) {
                abandoned.push(source);
            }
        }
        abandoned
    }

    /// Asked only after an unbind: an auto-delete exchange that never had a binding stays.
    fn is_abandoned(&self, id: ExchangeId) -> bool {
        let exchange = &self.exchanges[id];
        exchange.definition.auto_delete && exchange.router.is_empty() && !self.is_replaying
    }
}
