//! The end that publishes, and knows which messages have safely arrived.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Error, Result, anyhow};
use leveret_core::wire::{
    BasicPublish, ConfirmSelect, ExchangeDeclare, ExchangeDelete, Method, Properties, QueueBind,
    write_content,
};

use super::source::{Delivery, Receipt};
use crate::client::{CHANNEL, Incoming, Link};

pub(super) struct Target {
    pub link: Link,
    /// The destination of each source queue.
    queues: Vec<String>,
    /// For each queue that needs one, an exchange that leads there whatever the routing keys.
    funnels: BTreeMap<usize, String>,
    published: u64,
    unconfirmed: BTreeMap<u64, Receipt>,
    /// Queues whose confirms prove nothing. A return does not say which publish it is about, and a
    /// confirm follows it all the same.
    returned: BTreeSet<Vec<u8>>,
    /// Why a message did not arrive. The rest of those on their way are still worth waiting for.
    pub refusal: Option<Error>,
}

impl Target {
    pub fn new(mut link: Link, queues: Vec<String>) -> Result<Self> {
        link.depths(&queues).context("each queue must exist; import the definitions first")?;
        link.send(ConfirmSelect::default());
        link.expect("confirm.select-ok")?;
        Ok(Self {
            link,
            queues,
            funnels: BTreeMap::new(),
            published: 0,
            unconfirmed: BTreeMap::new(),
            returned: BTreeSet::new(),
            refusal: None,
        })
    }

    pub fn unconfirmed(&self) -> usize {
        self.unconfirmed.len()
    }

    pub fn publish(&mut self, delivery: &Delivery) -> Result<()> {
        let Delivery { receipt, properties, body } = delivery;
        let decoded = Properties::decode(properties).context("a message has bad properties")?;
        // The default exchange would send a copy to each queue that these headers name.
        let has_more_keys =
            decoded.headers.is_some_and(|it| it.get("CC").is_some() || it.get("BCC").is_some());
        let exchange = if has_more_keys { self.funnel(receipt.queue)? } else { String::new() };
        self.link.send(BasicPublish {
            exchange: exchange.as_bytes(),
            routing_key: self.queues[receipt.queue].as_bytes(),
            mandatory: true,
            ..Default::default()
        });
        write_content(&mut self.link.output, CHANNEL, properties, body, self.link.frame_max);
        self.published += 1;
        self.unconfirmed.insert(self.published, *receipt);
        Ok(())
    }

    fn funnel(&mut self, index: usize) -> Result<String> {
        if let Some(name) = self.funnels.get(&index) {
            return Ok(name.clone());
        }
        let name = format!("leveret.shovel.{:016x}", getrandom::u64()?);
        let (exchange, queue, no_wait) = (&*name, &*self.queues[index], true);
        let declare = ExchangeDeclare { exchange, kind: "fanout", no_wait, ..Default::default() };
        self.link.send(ExchangeDeclare { auto_delete: true, ..declare });
        self.link.send(QueueBind { queue, exchange, no_wait, ..Default::default() });
        self.funnels.insert(index, name.clone());
        Ok(name)
    }

    /// Reads once, and gives `arrived` each message that is now the target's to keep.
    pub fn receive(&mut self, mut arrived: impl FnMut(Receipt)) -> Result<()> {
        self.link.receive(|incoming, _, _| {
            let (tag, multiple, is_taken) = match incoming {
                Incoming::Method(Method::BasicAck(it)) => (it.delivery_tag, it.multiple, true),
                Incoming::Method(Method::BasicNack(it)) => (it.delivery_tag, it.multiple, false),
                Incoming::Method(Method::BasicReturn(it)) => {
                    let queue = String::from_utf8_lossy(it.routing_key);
                    self.refusal.get_or_insert_with(|| anyhow!("queue {queue:?} is gone"));
                    self.returned.insert(it.routing_key.to_vec());
                    return Ok(());
                }
                Incoming::Header(_) | Incoming::Body(_) if !self.returned.is_empty() => {
                    return Ok(());
                }
                other => return Err(other.unexpected()),
            };
            let tags = if multiple { 0 } else { tag }..=tag;
            for (_, receipt) in self.unconfirmed.extract_if(tags, |_, _| true) {
                let queue = &self.queues[receipt.queue];
                if !is_taken {
                    self.refusal.get_or_insert_with(|| {
                        anyhow!("queue {queue:?} refused a message, as it does when it is full")
                    });
                } else if !self.returned.contains(queue.as_bytes()) {
                    arrived(receipt);
                }
            }
            Ok(())
        })
    }

    pub fn close(mut self) -> Result<()> {
        for exchange in self.funnels.values() {
            self.link.send(ExchangeDelete { exchange, no_wait: true, ..Default::default() });
        }
        self.link.close()
    }
}
