//! The end that consumes, and knows when each queue's backlog is over.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use leveret_core::wire::{BasicAck, BasicCancel, BasicConsume, BasicQos, Method, QueueDeclare};

use super::Args;
use crate::client::{CHANNEL, Incoming, Link};

/// No broker takes a larger message, so a larger size is a fault and not a reason to allocate.
const MAX_BODY_BYTES: u64 = 2 << 30;

/// What it takes to acknowledge a delivery.
#[derive(Clone, Copy, Default)]
pub(super) struct Receipt {
    /// An index into the `--queue` flags, which is also the consumer tag.
    pub queue: usize,
    tag: u64,
}

#[derive(Default)]
pub(super) struct Delivery {
    pub receipt: Receipt,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

struct Queue {
    name: String,
    /// How many more messages make up the backlog that was there at the start.
    wanted: u64,
    is_consumed: bool,
    moved: u64,
}

impl Queue {
    /// Returns whether an answer is to come.
    fn cancel(&mut self, index: usize, out: &mut Vec<u8>) -> bool {
        if self.is_consumed {
            BasicCancel { consumer_tag: &index.to_string(), no_wait: false }.write(out, CHANNEL);
        }
        std::mem::take(&mut self.is_consumed)
    }
}

#[derive(Clone, Copy)]
enum Expecting {
    Method,
    Header,
    Body { body_bytes: u64 },
}

pub(super) struct Source {
    pub link: Link,
    queues: Vec<Queue>,
    /// How many `basic.cancel` are still to be answered.
    cancelling: usize,
    /// The queues whose depth has been asked for.
    probes: VecDeque<usize>,
    expecting: Expecting,
    delivery: Delivery,
    /// The messages in all the queues at the start.
    pub backlog: u64,
}

impl Source {
    pub fn new(mut link: Link, args: &Args) -> Result<Self> {
        let depths = link.depths(&args.queues)?;
        link.send(BasicQos { prefetch_count: args.prefetch, ..Default::default() });
        link.expect("basic.qos-ok")?;
        let mut queues = Vec::new();
        for (name, &depth) in args.queues.iter().zip(&depths) {
            let wanted = if args.follow { u64::MAX } else { depth };
            if wanted > 0 {
                let consumer_tag = &queues.len().to_string();
                link.send(BasicConsume { queue: name, consumer_tag, ..Default::default() });
            }
            queues.push(Queue { name: name.clone(), wanted, is_consumed: wanted > 0, moved: 0 });
        }
        Ok(Self {
            link,
            queues,
            cancelling: 0,
            probes: VecDeque::new(),
            expecting: Expecting::Method,
            delivery: Delivery::default(),
            backlog: depths.iter().sum(),
        })
    }

    /// Whether no more deliveries will come.
    pub fn is_over(&self) -> bool {
        self.cancelling == 0
            && matches!(self.expecting, Expecting::Method)
            && self.unfinished().is_none()
    }

    /// A queue that is still consumed from.
    pub fn unfinished(&self) -> Option<&str> {
        self.queues.iter().find(|queue| queue.is_consumed).map(|queue| &*queue.name)
    }

    pub fn moved(&self) -> impl Iterator<Item = u64> {
        self.queues.iter().map(|queue| queue.moved)
    }

    /// Asks which queues are empty: expiry or another consumer may have had part of a backlog.
    pub fn probe(&mut self) {
        if self.probes.is_empty() {
            for (index, it) in self.queues.iter().enumerate().filter(|(_, it)| it.is_consumed) {
                let queue = &it.name;
                self.link.send(QueueDeclare { queue, passive: true, ..Default::default() });
                self.probes.push_back(index);
            }
        }
    }

    pub fn acknowledge(&mut self, receipt: Receipt) {
        self.link.send(BasicAck { delivery_tag: receipt.tag, multiple: false });
        self.queues[receipt.queue].moved += 1;
    }

    /// Reads once, and gives each whole message to `forward`.
    pub fn receive(&mut self, mut forward: impl FnMut(&Delivery) -> Result<()>) -> Result<()> {
        self.link.receive(|incoming, _, out| {
            let count = self.queues.len();
            let index_of = |tag: &str| {
                let index = tag.parse().ok().filter(|&index: &usize| index < count);
                index.context("the broker named a consumer tag that was never used")
            };
            match (self.expecting, incoming) {
                (Expecting::Method, Incoming::Method(Method::BasicDeliver(deliver))) => {
                    let queue = index_of(deliver.consumer_tag)?;
                    self.delivery.receipt = Receipt { queue, tag: deliver.delivery_tag };
                    self.expecting = Expecting::Header;
                }
                (Expecting::Header, Incoming::Header(header)) => {
                    let body_bytes = header.body_bytes;
                    ensure!(body_bytes <= MAX_BODY_BYTES, "a message has {body_bytes} bytes");
                    header.properties.clone_into(&mut self.delivery.properties);
                    self.delivery.body.clear();
                    self.expecting = Expecting::Body { body_bytes };
                }
                (Expecting::Body { body_bytes }, Incoming::Body(part)) => {
                    self.delivery.body.extend_from_slice(part);
                    let fits = self.delivery.body.len() as u64 <= body_bytes;
                    ensure!(fits, "a body is longer than its header said");
                }
                (Expecting::Method, Incoming::Method(Method::QueueDeclareOk(ok))) => {
                    let index = self.probes.pop_front().context("an answer came unasked")?;
                    if ok.message_count == 0 {
                        self.cancelling += usize::from(self.queues[index].cancel(index, out));
                    }
                }
                (Expecting::Method, Incoming::Method(Method::BasicCancelOk(_)))
                    if self.cancelling > 0 =>
                {
                    self.cancelling -= 1;
                }
                (Expecting::Method, Incoming::Method(Method::BasicConsumeOk(_))) => {}
                (Expecting::Method, Incoming::Method(Method::BasicCancel(cancel))) => {
                    let name = &self.queues[index_of(cancel.consumer_tag)?].name;
                    bail!("the broker cancelled the consumer of {name:?}; was the queue deleted?");
                }
                (_, other) => return Err(other.unexpected()),
            }
            if let Expecting::Body { body_bytes } = self.expecting
                && self.delivery.body.len() as u64 == body_bytes
            {
                self.expecting = Expecting::Method;
                forward(&self.delivery)?;
                let index = self.delivery.receipt.queue;
                let queue = &mut self.queues[index];
                queue.wanted = queue.wanted.saturating_sub(1);
                if queue.wanted == 0 {
                    self.cancelling += usize::from(queue.cancel(index, out));
                }
            }
            Ok(())
        })
    }
}
