//! One connection of a run. It publishes, consumes, or does both.

use anyhow::{Result, bail};
use leveret_core::client::Message;
use leveret_core::wire::Method;

use super::checker::Checker;
use super::consumer::Consumer;
use super::producer::Producer;
use crate::client::{Connection, Incoming};

pub(super) struct Client {
    pub connection: Connection,
    pub producer: Option<Producer>,
    pub consumer: Option<Consumer>,
}

impl Client {
    pub fn receive(&mut self, checker: &mut Checker) -> Result<()> {
        let Self { connection, producer, consumer } = self;
        if !connection.is_readable() {
            return Ok(());
        }
        connection.read()?;
        while let Some(incoming) = connection.poll()? {
            match (incoming, &mut *producer, &mut *consumer) {
                (Incoming::Method(Method::BasicAck(ack)), Some(producer), _) => {
                    producer.confirm(ack, checker.schedule.as_mut())?;
                }
                (Incoming::Method(Method::BasicNack(nack)), Some(_), _) => {
                    bail!("the broker refused publish {} with basic.nack", nack.delivery_tag)
                }
                (
                    Incoming::Message(Message { method: Method::BasicDeliver(it), body, .. }),
                    _,
                    Some(consumer),
                ) => {
                    let subscription = consumer.record(it.consumer_tag, body, checker)?;
                    consumer.ack_and_take_similar(
                        subscription,
                        it.delivery_tag,
                        connection,
                        checker,
                    )?;
                }
                (Incoming::Method(method), _, Some(consumer)) => consumer.handle_method(method)?,
                (incoming, ..) => return Err(incoming.unexpected()),
            }
        }
        Ok(())
    }
}
