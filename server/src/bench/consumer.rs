//! Consuming: checking each body, and acknowledging it.

use anyhow::{Context, Result, bail, ensure};
use leveret_core::wire::{
    BasicAck, BasicCancel, BasicConsume, BasicQos, Method, OwnedTable, Value,
};

use super::args::Args;
use super::assignment::Assignment;
use super::checker::{Checker, Subscription};
use super::topology::Topology;
use crate::client::{CHANNEL, Connection, Incoming};

pub(super) struct Consumer {
    /// A subscription's consumer tag is its index here.
    subscriptions: Vec<Subscription>,
    /// How many `basic.consume` and `basic.cancel` are still to be answered.
    pub unanswered: usize,
    acks: Option<Acks>,
}

/// Acknowledges deliveries in groups.
struct Acks {
    every: u32,
    unacked: u32,
    last_tag: u64,
}

impl Acks {
    #[inline]
    fn add(&mut self, tag: u64, connection: &mut Connection) {
        self.unacked += 1;
        self.last_tag = tag;
        if self.unacked == self.every {
            self.send(connection);
        }
    }

    #[inline]
    fn send(&mut self, connection: &mut Connection) {
        if self.unacked > 0 {
            connection.send(BasicAck { delivery_tag: self.last_tag, multiple: self.unacked > 1 });
            self.unacked = 0;
        }
    }
}

impl Consumer {
    /// The subscriptions wait in the connection's output, so nothing is delivered before the run starts.
    pub fn new(
        connection: &mut Connection,
        args: &Args,
        index: u32,
        topology: &Topology,
    ) -> Result<Self> {
        if let Some(prefetch_count) = args.prefetch {
            connection.send(BasicQos { prefetch_count, ..Default::default() });
            connection.expect("basic.qos-ok")?;
        }
        let (mut subscriptions, mut arguments) = (Vec::new(), OwnedTable::new());
        if args.is_stream() {
            arguments.push("x-stream-offset", Value::I64(args.from.cast_signed()));
        }
        for (queue, _) in (Assignment { clients: args.consumers, queues: args.queues }).of(index) {
            connection.send(BasicConsume {
                queue: &topology.queues[queue as usize],
                consumer_tag: &subscriptions.len().to_string(),
                no_ack: args.prefetch.is_none(),
                arguments: arguments.view(),
                ..Default::default()
            });
            let source = if args.is_stream() { index } else { queue };
            subscriptions
                .push(Subscription::new(source, queue % args.producer_assignment().queues));
        }
        Ok(Self {
            unanswered: subscriptions.len(),
            subscriptions,
            acks: args.prefetch.map(|_| Acks { every: args.ack_every, unacked: 0, last_tag: 0 }),
        })
    }

    /// Sends the last ack and cancels. A late duplicate would come before the answers.
    pub fn cancel(&mut self, connection: &mut Connection) {
        if let Some(acks) = &mut self.acks {
            acks.send(connection);
        }
        for index in 0..self.subscriptions.len() {
            connection.send(BasicCancel { consumer_tag: &index.to_string(), no_wait: false });
            self.unanswered += 1;
        }
    }

    /// Checks a delivery, and returns the index of its subscription.
    #[inline]
    pub fn record(
        &mut self,
        consumer_tag: &str,
        body: &[u8],
        checker: &mut Checker,
    ) -> Result<usize> {
        let index = consumer_tag.parse().ok().filter(|&index| index < self.subscriptions.len());
        let index = index.context("the broker delivered to a consumer tag that was never used")?;
        ensure!(!body.is_empty(), "a message arrived without its body");
        checker.record(&mut self.subscriptions[index], body)?;
        Ok(index)
    }

    /// Acknowledges a delivery. Then checks and acknowledges those behind it that differ only in
    /// their tags and bodies, as nearly all do.
    #[inline]
    pub fn ack_and_take_similar(
        &mut self,
        subscription: usize,
        mut tag: u64,
        connection: &mut Connection,
        checker: &mut Checker,
    ) -> Result<()> {
        let subscription = &mut self.subscriptions[subscription];
        loop {
            if let Some(acks) = &mut self.acks {
                acks.add(tag, connection);
            }
            let Some((next_tag, body)) = connection.client().poll_similar_delivery(CHANNEL) else {
                return Ok(());
            };
            checker.record(subscription, body)?;
            tag = next_tag;
        }
    }

    pub fn handle_method(&mut self, method: Method<'_>) -> Result<()> {
        match method {
            Method::BasicConsumeOk(_) | Method::BasicCancelOk(_) if self.unanswered > 0 => {
                self.unanswered -= 1;
                Ok(())
            }
            Method::BasicCancel(_) => {
                bail!("the broker cancelled a consumer, as it does when a queue is deleted")
            }
            _ => Err(Incoming::Method(method).unexpected()),
        }
    }
}
