//! The end that publishes, and knows which messages have safely arrived.

use std::collections::BTreeMap;
use std::mem;

use anyhow::{Context, Error, Result, anyhow};
use leveret_core::client::Message;
use leveret_core::wire::{BasicPublish, ConfirmSelect, Method, Properties, QueueDeclare};

use super::accepted::AcceptedSoFar;
use super::capacity::Capacity;
use super::exchanges::TargetExchanges;
use super::source::Delivery;
use crate::client::{CHANNEL, Connection, Incoming, Refusal};

struct Destination {
    queue: String,
    capacity: Option<Capacity>,
    exchanges: TargetExchanges,
    /// Its confirms prove nothing any more. A return does not say which publish it is about, and a
    /// confirm follows it all the same.
    is_gone: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Channel {
    Open,
    Closed,
    /// The connection is lost, or does not answer.
    Lost,
}

/// A passive declare that asks for a destination's depth.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DepthCheck {
    Asked(usize),
    /// Nothing has been published since the answer.
    Answered(usize),
}

pub(crate) struct Target {
    pub connection: Connection,
    channel: Channel,
    destinations: Vec<Destination>,
    /// For each source queue, an index into `destinations`.
    routes: Vec<usize>,
    accepted: AcceptedSoFar,
    /// No exchange will be refused, so a new one need not wait for the confirms before it.
    has_all_rights: bool,
    depth_check: Option<DepthCheck>,
    published: u64,
    unconfirmed: BTreeMap<u64, Delivery>,
    /// What was published and has not arrived, as far as is known.
    pub(super) refused: Vec<Delivery>,
    /// Why nothing more is published. Those on their way may still be worth waiting for.
    pub failure: Option<Error>,
}

impl Target {
    /// A Leveret, and a user who may do anything there. `label` marks the temporary exchanges.
    pub fn with_all_rights(connection: Connection, queues: &[String], label: &str) -> Result<Self> {
        Ok(Self { has_all_rights: true, ..Self::new(connection, queues, label, |_, _| Ok(None))? })
    }

    /// `queues` has the destination of each source queue.
    pub(super) fn new(
        mut connection: Connection,
        queues: &[String],
        label: &str,
        mut capacity_of: impl FnMut(&mut Connection, &str) -> Result<Option<Capacity>>,
    ) -> Result<Self> {
        let (mut destinations, mut routes) = (Vec::<Destination>::new(), Vec::new());
        for queue in queues {
            let known = destinations.iter().position(|it| it.queue == *queue);
            routes.push(known.unwrap_or(destinations.len()));
            if known.is_none() {
                let (capacity, queue) = (capacity_of(&mut connection, queue)?, queue.clone());
                let exchanges = TargetExchanges::new(&queue, label, &connection)?;
                destinations.push(Destination { queue, capacity, exchanges, is_gone: false });
            }
        }
        connection.send(ConfirmSelect::default());
        connection.expect("confirm.select-ok")?;
        Ok(Self {
            connection,
            channel: Channel::Open,
            destinations,
            routes,
            accepted: AcceptedSoFar::default(),
            has_all_rights: false,
            depth_check: None,
            published: 0,
            unconfirmed: BTreeMap::new(),
            refused: Vec::new(),
            failure: None,
        })
    }

    pub fn has_unanswered_requests(&self) -> bool {
        !self.unconfirmed.is_empty() || matches!(self.depth_check, Some(DepthCheck::Asked(_)))
    }

    pub fn is_open(&self) -> bool {
        self.channel == Channel::Open
    }

    /// Whether the broker closed the channel over the first of [`refused`](Self::refused).
    pub fn has_closed_channel(&self) -> bool {
        self.channel == Channel::Closed
    }

    /// Publishes a message, or gives it back if it must wait.
    pub(super) fn offer(&mut self, delivery: Delivery) -> Option<Delivery> {
        if self.failure.is_some() || matches!(self.depth_check, Some(DepthCheck::Asked(_))) {
            return Some(delivery);
        }
        // The target refuses bad properties, and its refusal is handled like any other.
        let decoded = Properties::decode(&delivery.properties).ok();
        let properties = decoded.unwrap_or_default();
        let (index, body_bytes) = (self.routes[delivery.queue], delivery.body.len() as u64);
        let destination = &mut self.destinations[index];
        let exchange = destination.exchanges.choose(&delivery, &properties);
        let is_usual = (self.has_all_rights || destination.exchanges.is_open(&exchange))
            && decoded.is_some()
            && self.accepted.covers(&delivery, &properties);
        let lacks_capacity =
            destination.capacity.as_ref().filter(|capacity| !capacity.fits(body_bytes));
        if (!is_usual || lacks_capacity.is_some()) && !self.unconfirmed.is_empty() {
            return Some(delivery);
        } else if let Some(capacity) = lacks_capacity {
            if self.depth_check == Some(DepthCheck::Answered(index)) {
                self.failure =
                    Some(anyhow!("queue {:?} {}", destination.queue, capacity.explain()));
            } else {
                self.ask_depth(index);
            }
            return Some(delivery);
        }

        if let Some(capacity) = &mut destination.capacity {
            capacity.take(body_bytes, properties.expiration.is_some());
        }
        self.accepted.add(&delivery, &properties);
        destination.exchanges.open(&exchange, &mut self.connection);
        let method = BasicPublish {
            exchange: exchange.as_bytes(),
            routing_key: &delivery.routing_key,
            mandatory: destination.exchanges.may_be_mandatory(),
            ..Default::default()
        };
        self.connection.client().publish(CHANNEL, method, &delivery.properties, &delivery.body);
        (self.published, self.depth_check) = (self.published + 1, None);
        self.unconfirmed.insert(self.published, delivery);
        None
    }

    fn ask_depth(&mut self, index: usize) {
        let queue = &self.destinations[index].queue;
        self.connection.send(QueueDeclare { queue, passive: true, ..Default::default() });
        self.depth_check = Some(DepthCheck::Asked(index));
    }

    /// Reads once, and gives `arrived` each message that is now the target's to keep.
    pub(super) fn receive(&mut self, mut arrived: impl FnMut(Delivery)) -> Result<()> {
        self.connection.read()?;
        while let Some(incoming) = self.connection.poll()? {
            let (tag, multiple, is_taken) = match (incoming, self.depth_check) {
                (Incoming::Method(Method::BasicAck(it)), _) => (it.delivery_tag, it.multiple, true),
                (Incoming::Method(Method::BasicNack(it)), _) => {
                    (it.delivery_tag, it.multiple, false)
                }
                (Incoming::Method(Method::QueueDeclareOk(it)), Some(DepthCheck::Asked(index))) => {
                    self.depth_check = Some(DepthCheck::Answered(index));
                    let depth_check =
                        self.destinations[index].check_depth(it.message_count, it.consumer_count);
                    self.failure = self.failure.take().or(depth_check.err());
                    continue;
                }
                (Incoming::Message(Message { method: Method::BasicReturn(it), .. }), _) => {
                    let mut all = self.destinations.iter_mut();
                    let found = all.find(|one| one.exchanges.include(it.exchange, it.routing_key));
                    let destination = found
                        .context("the broker returned a message that the shovel never published")?;
                    destination.is_gone = true;
                    let queue = &destination.queue;
                    self.failure
                        .get_or_insert(anyhow!("queue {queue:?} is gone; declare it again"));
                    continue;
                }
                (other, _) => return Err(other.unexpected()),
            };
            let tags = if multiple { 0 } else { tag }..=tag;
            for (_, delivery) in self.unconfirmed.extract_if(tags, |_, _| true) {
                let Destination { queue, is_gone, .. } =
                    &self.destinations[self.routes[delivery.queue]];
                if is_taken && !is_gone {
                    arrived(delivery);
                    continue;
                }
                self.refused.push(delivery);
                self.failure.get_or_insert_with(|| {
                    anyhow!(
                        "queue {queue:?} refused a message, as it does when it is full; consume \
                         from it, or raise its limit"
                    )
                });
            }
        }
        Ok(())
    }

    /// Notes that no more confirms will come.
    pub fn give_up(&mut self, error: Error) {
        let refusal = error.downcast_ref::<Refusal>().filter(|it| it.is_channel_only);
        self.channel = if refusal.is_some() { Channel::Closed } else { Channel::Lost };
        let first = self.unconfirmed.values().next();
        let error = match (refusal, first) {
            (Some(refusal), Some(first)) => {
                let queue = &self.destinations[self.routes[first.queue]].queue;
                anyhow!("queue {queue:?} cannot take a message: {refusal}; {}", advice(refusal))
            }
            (None, Some(_)) => {
                let count = self.unconfirmed.len();
                anyhow!("{error:#}; up to {count} unconfirmed messages may be in both brokers")
            }
            (_, None) => error,
        };
        self.failure.get_or_insert(error);
        self.refused.splice(..0, mem::take(&mut self.unconfirmed).into_values());
        self.depth_check = None;
    }

    /// Deletes the exchanges, and if all have arrived, checks that the last pushed none out.
    pub fn close(mut self, has_all_arrived: bool) -> Result<()> {
        match self.channel {
            _ if self.connection.blocked().is_some() => return Ok(()),
            Channel::Lost => return Ok(()),
            Channel::Closed => self.connection.open_channel()?,
            Channel::Open => self.connection.set_blocking()?,
        }
        self.destinations.iter().for_each(|it| it.exchanges.delete(&mut self.connection));
        let mut outcome = Ok(());
        for destination in self.destinations.iter_mut().filter(|_| has_all_arrived) {
            if destination.capacity.as_ref().is_some_and(Capacity::is_unchecked) {
                let queue = &destination.queue;
                self.connection.send(QueueDeclare { queue, passive: true, ..Default::default() });
                let (depth, consumers) = self.connection.reply(|method| match method {
                    Method::QueueDeclareOk(it) => Some((it.message_count, it.consumer_count)),
                    _ => None,
                })?;
                outcome = outcome.and(destination.check_depth(depth, consumers));
            }
        }
        outcome.and(self.connection.close())
    }
}

impl Destination {
    fn check_depth(&mut self, depth: u32, consumers: u32) -> Result<()> {
        let outcome =
            self.capacity.as_mut().map_or(Ok(()), |it| it.check_depth(depth.into(), consumers));
        outcome.map_err(|why| anyhow!("queue {:?} {why}", self.queue))
    }
}

fn advice(refusal: &Refusal) -> &'static str {
    if refusal.text.contains("user_id") {
        "give the shovel's user there the tag \"impersonator\""
    } else if refusal.code == 403 {
        "let the shovel's user write to the queue and to amq.default, and configure, write and read \
         the exchanges leveret.shovel.*"
    } else if refusal.text.contains("size") {
        "raise that broker's max_message_size"
    } else {
        "fix that, or take the message from the front of its queue"
    }
}
