//! Binding and unbinding.

use alloc::vec;
use alloc::vec::Vec;

use super::exchanges::Exchange;
use super::{Destination, ExchangeId, Vhosts};
use crate::exception::Result;
use crate::routing::Rule;

impl Vhosts {
    pub fn bind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) -> Result {
        if self.exchanges[source].router.bind(destination, rule)? {
            self.sources.insert(destination, source);
        }
        Ok(())
    }

    pub fn unbind(&mut self, source: ExchangeId, destination: Destination, rule: &Rule) {
        let exchange = &mut self.exchanges[source];
        if !exchange.router.unbind(destination, rule) {
            return;
        }
        if !exchange.router.leads_to(destination) {
            self.sources.remove(destination, source);
        }
        if is_abandoned(exchange) {
            self.remove_exchanges(vec![source]);
        }
    }

    /// Removes every binding to `destination`, and returns the exchanges that must go in turn.
    pub(super) fn unbind_all(&mut self, destination: Destination) -> Vec<ExchangeId> {
        let mut abandoned = Vec::new();
        while let Some(source) = self.sources.first(destination) {
            self.sources.remove(destination, source);
            let exchange = &mut self.exchanges[source];
            exchange.router.unbind_all(destination);
            if is_abandoned(exchange) {
                abandoned.push(source);
            }
        }
        abandoned
    }
}

/// Asked only after an unbind: an auto-delete exchange that never had a binding stays.
fn is_abandoned(exchange: &Exchange) -> bool {
    exchange.definition.auto_delete && exchange.router.is_empty()
}
