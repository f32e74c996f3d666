//! One connection of a run. It publishes, consumes, or does both.

use anyhow::{Result, bail};
use leveret_core::wire::Method;

use super::consumer::Consumer;
use super::ledger::Ledger;
use super::producer::Producer;
use crate::client::{Incoming, Link};

pub(super) struct Client {
    pub link: Link,
    pub producer: Option<Producer>,
    pub consumer: Option<Consumer>,
}

impl Client {
    pub fn receive(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Self { link, producer, consumer } = self;
        link.receive(|incoming, input, out| match (incoming, &mut *producer, &mut *consumer) {
            (Incoming::Method(Method::BasicAck(ack)), Some(producer), _) => {
                producer.confirm(ack, ledger.schedule.as_mut())
            }
            (Incoming::Method(Method::BasicNack(nack)), Some(_), _) => {
                bail!("the broker refused publish {} with basic.nack", nack.delivery_tag)
            }
            (incoming, _, Some(consumer)) => consumer.take(incoming, input, out, ledger),
            (incoming, ..) => Err(incoming.unexpected()),
        })
    }
}
