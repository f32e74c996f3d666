//! The exchanges through which messages reach one queue at the target, with their own routing keys.

use std::collections::BTreeSet;

use anyhow::Result;
use leveret_core::wire::{ExchangeDeclare, ExchangeDelete, Properties, QueueBind};

use super::delayed;
use super::source::Delivery;
use crate::client::Connection;

/// How the names of the temporary exchanges start. `label` has no dot.
pub(crate) fn prefix_for(label: &str) -> String {
    format!("leveret.shovel.{label}")
}

pub(super) struct TargetExchanges {
    queue: String,
    /// Set if the queue stands for a delayed exchange, which then gets all messages.
    delayed_exchange: Option<String>,
    prefix: String,
    /// Leveret shows consumers what follows the prefix as a message's exchange.
    keeps_exchanges: bool,
    /// The default exchange, once used, and the temporary ones.
    open: BTreeSet<String>,
}

impl TargetExchanges {
    pub fn new(queue: &str, label: &str, connection: &Connection) -> Result<Self> {
        Ok(Self {
            queue: queue.into(),
            delayed_exchange: delayed::exchange_of(queue).map(String::from),
            prefix: format!("{}{:016x}", prefix_for(label), getrandom::u64()?),
            keeps_exchanges: connection.has_extension,
            open: BTreeSet::new(),
        })
    }

    /// The exchange to publish a message to.
    pub fn choose(&self, delivery: &Delivery, properties: &Properties) -> String {
        if let Some(exchange) = &self.delayed_exchange {
            return exchange.clone();
        }
        // The default exchange would send a copy to each queue that these headers name.
        let has_more_keys =
            properties.headers.is_some_and(|it| it.get("CC").is_some() || it.get("BCC").is_some());
        let original = &delivery.exchange;
        let keeps_original =
            self.keeps_exchanges && self.prefix.len() + original.len() < u8::MAX.into();
        let suits_default = !has_more_keys && delivery.routing_key == self.queue.as_bytes();
        if suits_default && (original.is_empty() || !keeps_original) {
            String::new()
        } else if keeps_original {
            format!("{}.{original}", self.prefix)
        } else {
            self.prefix.clone()
        }
    }

    /// RabbitMQ's delayed exchange returns every mandatory message, though it keeps it.
    pub fn may_be_mandatory(&self) -> bool {
        self.delayed_exchange.is_none()
    }

    pub fn is_open(&self, exchange: &str) -> bool {
        self.delayed_exchange.is_some() || self.open.contains(exchange)
    }

    /// Waits for no answer. A refusal closes the channel before the message that follows.
    pub fn open(&mut self, exchange: &str, connection: &mut Connection) {
        let (queue, no_wait) = (&*self.queue, true);
        if !self.is_open(exchange) && self.open.insert(exchange.into()) && !exchange.is_empty() {
            connection.send(ExchangeDeclare {
                exchange,
                kind: "fanout",
                no_wait,
                ..Default::default()
            });
            connection.send(QueueBind { queue, exchange, no_wait, ..Default::default() });
        }
    }

    pub fn include(&self, exchange: &[u8], routing_key: &[u8]) -> bool {
        match exchange {
            [] => routing_key == self.queue.as_bytes(),
            _ => exchange.starts_with(self.prefix.as_bytes()),
        }
    }

    pub fn delete(&self, connection: &mut Connection) {
        for exchange in self.open.iter().filter(|it| !it.is_empty()) {
            connection.send(ExchangeDelete { exchange, no_wait: true, ..Default::default() });
        }
    }
}
