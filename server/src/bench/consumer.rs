//! Consuming: showing each body to the ledger, and acknowledging it.

use anyhow::{Context, Result, bail, ensure};
use leveret_core::wire::{BasicAck, BasicCancel, BasicConsume, BasicQos, Method};

use super::args::Args;
use super::envelope::Envelope;
use super::ledger::{Ledger, Subscription};
use super::share::Share;
use super::topology::Topology;
use crate::client::{CHANNEL, Incoming, Link};

pub(super) struct Consumer {
    /// A subscription's consumer tag is its index here.
    subscriptions: Vec<Subscription>,
    /// How many `basic.consume` and `basic.cancel` are still to be answered.
    pub unanswered: usize,
    expecting: Expecting,
    envelope: Envelope,
    /// The start of a body that spans frames.
    partial: Vec<u8>,
    acks: Option<Acks>,
}

#[derive(Clone, Copy)]
enum Expecting {
    Method,
    Header { subscription: usize, tag: u64 },
    Body { subscription: usize, tag: u64, body_bytes: u64 },
}

struct Acks {
    every: u32,
    owed: u32,
    last_tag: u64,
}

impl Acks {
    #[inline]
    fn owe(&mut self, tag: u64, out: &mut Vec<u8>) {
        self.owed += 1;
        self.last_tag = tag;
        if self.owed == self.every {
            self.pay(out);
        }
    }

    #[inline]
    fn pay(&mut self, out: &mut Vec<u8>) {
        if self.owed > 0 {
            BasicAck { delivery_tag: self.last_tag, multiple: self.owed > 1 }.write(out, CHANNEL);
            self.owed = 0;
        }
    }
}

impl Consumer {
    /// The subscriptions wait in the link's output, so nothing is delivered before the run starts.
    pub fn new(link: &mut Link, args: &Args, index: u32, topology: &Topology) -> Result<Self> {
        if let Some(prefetch_count) = args.prefetch {
            link.send(BasicQos { prefetch_count, ..Default::default() });
            link.expect("basic.qos-ok")?;
        }
        let mut subscriptions = Vec::new();
        for (queue, _) in (Share { clients: args.consumers, queues: args.queues }).of(index) {
            link.send(BasicConsume {
                queue: &topology.queues[queue as usize],
                consumer_tag: &subscriptions.len().to_string(),
                no_ack: args.prefetch.is_none(),
                ..Default::default()
            });
            subscriptions.push(Subscription::new(queue, queue % args.producer_share().queues));
        }
        Ok(Self {
            unanswered: subscriptions.len(),
            subscriptions,
            expecting: Expecting::Method,
            envelope: Envelope::default(),
            partial: Vec::new(),
            acks: args.prefetch.map(|_| Acks { every: args.ack_every, owed: 0, last_tag: 0 }),
        })
    }

    /// Sends the last ack and cancels. A late duplicate would come before the answers.
    pub fn cancel(&mut self, link: &mut Link) {
        if let Some(acks) = &mut self.acks {
            acks.pay(&mut link.output);
        }
        for index in 0..self.subscriptions.len() {
            link.send(BasicCancel { consumer_tag: &index.to_string(), no_wait: false });
            self.unanswered += 1;
        }
    }

    /// Takes one frame, and from `input` the whole deliveries behind it that are like the last.
    #[inline]
    pub fn take(
        &mut self,
        incoming: Incoming<'_>,
        input: &mut &[u8],
        out: &mut Vec<u8>,
        ledger: &mut Ledger,
    ) -> Result<()> {
        match (self.expecting, incoming) {
            (Expecting::Method, Incoming::Method(Method::BasicDeliver(deliver))) => {
                let index = deliver.consumer_tag.parse().ok();
                let subscription = index
                    .filter(|&index| index < self.subscriptions.len())
                    .context("the broker delivered to a consumer tag that was never used")?;
                self.envelope.begin(&deliver);
                self.expecting = Expecting::Header { subscription, tag: deliver.delivery_tag };
            }
            (Expecting::Header { subscription, tag }, Incoming::Header(header)) => {
                let body_bytes = header.body_bytes;
                self.envelope.finish(&header);
                ensure!(body_bytes > 0, "a message arrived without its body");
                self.expecting = Expecting::Body { subscription, tag, body_bytes };
            }
            (Expecting::Body { subscription, tag, body_bytes }, Incoming::Body(mut body)) => {
                if body.len() as u64 != body_bytes || !self.partial.is_empty() {
                    self.partial.extend_from_slice(body);
                    body = &self.partial;
                    if (body.len() as u64) < body_bytes {
                        return Ok(());
                    }
                }
                let subscription = &mut self.subscriptions[subscription];
                let mut delivery = Some((tag, body));
                while let Some((tag, body)) = delivery {
                    ledger.record(subscription, body)?;
                    if let Some(acks) = &mut self.acks {
                        acks.owe(tag, out);
                    }
                    delivery = self.envelope.open(input);
                }
                self.partial.clear();
                self.expecting = Expecting::Method;
            }
            (
                Expecting::Method,
                Incoming::Method(Method::BasicConsumeOk(_) | Method::BasicCancelOk(_)),
            ) if self.unanswered > 0 => self.unanswered -= 1,
            (_, Incoming::Method(Method::BasicCancel(_))) => {
                bail!("the broker cancelled a consumer, as it does when a queue is deleted")
            }
            (_, other) => return Err(other.unexpected()),
        }
        Ok(())
    }
}
