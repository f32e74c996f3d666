//! The end that takes messages, and acknowledges them.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use leveret_core::wire::{BasicGet, BasicQos, Method, QueueDeclare};

use super::feed::{Feed, SourceQueue};
use crate::client::{Incoming, Link};

/// No broker takes a larger message, so a larger size is a fault and not a reason to allocate.
const MAX_BODY_BYTES: u64 = 2 << 30;
/// RabbitMQ's channel keeps acks for a quorum queue while 32 earlier ones await the disk, and drops
/// them if it closes first. No method waits for them, so the shovel leaves time for a sync.
const QUORUM_ACK_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Delivery {
    /// An index into the source's queues, which is also the consumer tag.
    pub queue: usize,
    pub tag: u64,
    pub exchange: String,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Delivery {
    pub fn size_bytes(&self) -> usize {
        self.properties.len() + self.body.len()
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
    feeds: Vec<Feed>,
    /// The queue of each `basic.get` and `queue.declare` that awaits its answer.
    asked: VecDeque<usize>,
    expecting: Expecting,
    delivery: Delivery,
    /// Set when the broker cancels a consumer. The other queues' messages can still be acked.
    pub failure: Option<Error>,
}

impl Source {
    /// Starts to take so many messages of each queue, or with `None` all that ever come.
    pub fn start(
        mut link: Link,
        queues: Vec<(SourceQueue, Option<u64>)>,
        prefetch: u16,
    ) -> Result<Self> {
        let most = queues.iter().map(|(_, wanted)| wanted.unwrap_or(u64::MAX)).max().unwrap_or(0);
        let prefetch = u16::try_from(most).map_or(prefetch, |most| most.clamp(1, prefetch));
        link.send(BasicQos { prefetch_count: prefetch, ..Default::default() });
        link.expect("basic.qos-ok")?;
        let feeds = (queues.into_iter().enumerate())
            .map(|(index, (queue, wanted))| Feed::start(queue, index, wanted, prefetch, &mut link))
            .collect();
        Ok(Self {
            link,
            feeds,
            asked: VecDeque::new(),
            expecting: Expecting::Method,
            delivery: Delivery::default(),
            failure: None,
        })
    }

    pub fn queue(&self, index: usize) -> &SourceQueue {
        &self.feeds[index].queue
    }

    pub fn names(&self) -> Vec<String> {
        self.feeds.iter().map(|it| it.queue.name.clone()).collect()
    }

    /// Whether no more deliveries or answers will come.
    pub fn is_over(&self) -> bool {
        matches!(self.expecting, Expecting::Method)
            && self.asked.is_empty()
            && self.unfinished().is_none()
    }

    /// A queue from which more may come.
    pub fn unfinished(&self) -> Option<&str> {
        self.feeds.iter().find(|it| !it.is_over()).map(|it| &*it.queue.name)
    }

    pub fn moved(&self) -> Vec<u64> {
        self.feeds.iter().map(|it| it.moved).collect()
    }

    /// Takes no more than is on its way already. Returns whether that leaves any of the backlog.
    pub fn stop(&mut self) -> bool {
        let out = &mut self.link.output;
        self.feeds.iter_mut().fold(false, |leaves_some, it| it.stop(out) | leaves_some)
    }

    /// Asks for more from the queues that have no consumer.
    pub fn send_gets(&mut self) {
        for (index, feed) in self.feeds.iter_mut().enumerate() {
            for _ in 0..feed.begin_gets() {
                self.link.send(BasicGet { queue: &feed.queue.name, ..Default::default() });
                self.asked.push_back(index);
            }
        }
    }

    /// Looks again at queues that were empty, and asks whether the others have become so.
    pub fn tick(&mut self) {
        for (index, feed) in self.feeds.iter_mut().enumerate() {
            feed.tick();
            if feed.needs_probe() && !self.asked.contains(&index) {
                let queue = &feed.queue.name;
                self.link.send(QueueDeclare { queue, passive: true, ..Default::default() });
                self.asked.push_back(index);
            }
        }
    }

    pub fn acknowledge(&mut self, delivery: &Delivery) {
        self.feeds[delivery.queue].acknowledge(delivery.tag, &mut self.link.output);
    }

    /// Reads once, and gives each whole message to `take`.
    pub fn receive(&mut self, mut take: impl FnMut(Delivery)) -> Result<()> {
        self.link.receive(|incoming, _, out| {
            let count = self.feeds.len();
            let index_of = |tag: &str| {
                let index = tag.parse().ok().filter(|&index: &usize| index < count);
                index.context("the broker named a consumer tag that was never used")
            };
            let mut answered = || self.asked.pop_front().context("an answer came unasked");
            let begin = |queue, tag, exchange: &[u8], routing_key: &[u8]| {
                let (exchange, routing_key) =
                    (String::from_utf8_lossy(exchange).into(), routing_key.into());
                let delivery = Delivery { queue, tag, exchange, routing_key, ..Default::default() };
                (delivery, Expecting::Header)
            };
            match (self.expecting, incoming) {
                (Expecting::Method, Incoming::Method(method)) => match method {
                    Method::BasicDeliver(it) => {
                        (self.delivery, self.expecting) = begin(
                            index_of(it.consumer_tag)?,
                            it.delivery_tag,
                            it.exchange,
                            it.routing_key,
                        );
                    }
                    Method::BasicGetOk(it) => {
                        let index = answered()?;
                        // The count may be stale, so only `basic.get-empty` ends the asking.
                        self.feeds[index].note_get(it.message_count.max(1).into());
                        (self.delivery, self.expecting) =
                            begin(index, it.delivery_tag, it.exchange, it.routing_key);
                    }
                    Method::BasicGetEmpty(_) => {
                        let feed = &mut self.feeds[answered()?];
                        feed.note_get(0);
                        feed.note_depth(0, out);
                    }
                    Method::QueueDeclareOk(it) => {
                        self.feeds[answered()?].note_depth(it.message_count.into(), out);
                    }
                    Method::BasicConsumeOk(_) => {}
                    Method::BasicCancelOk(it) => {
                        self.feeds[index_of(it.consumer_tag)?].note_cancelled(out);
                    }
                    Method::BasicCancel(it) => {
                        let feed = &mut self.feeds[index_of(it.consumer_tag)?];
                        feed.note_cancelled(out);
                        let name = &feed.queue.name;
                        self.failure.get_or_insert(anyhow!(
                            "the broker cancelled the consumer of {name:?}; was the queue deleted?"
                        ));
                    }
                    other => return Err(Incoming::Method(other).unexpected()),
                },
                (Expecting::Header, Incoming::Header(header)) => {
                    let body_bytes = header.body_bytes;
                    ensure!(body_bytes <= MAX_BODY_BYTES, "a message has {body_bytes} bytes");
                    self.delivery.properties = header.properties.into();
                    self.expecting = Expecting::Body { body_bytes };
                }
                (Expecting::Body { body_bytes }, Incoming::Body(part)) => {
                    self.delivery.body.extend_from_slice(part);
                    let fits = self.delivery.body.len() as u64 <= body_bytes;
                    ensure!(fits, "a body is longer than its header said");
                }
                (_, other) => return Err(other.unexpected()),
            }
            if let Expecting::Body { body_bytes } = self.expecting
                && self.delivery.body.len() as u64 == body_bytes
            {
                self.expecting = Expecting::Method;
                self.feeds[self.delivery.queue].note_delivery(out);
                take(std::mem::take(&mut self.delivery));
            }
            Ok(())
        })
    }

    /// Sends the last acks. The broker takes back every message that has none.
    pub fn close(mut self) -> Result<()> {
        self.feeds.iter_mut().for_each(|it| it.send_withheld_acks(&mut self.link.output));
        let may_keep_acks = |it: &Feed| it.queue.may_count_returns && it.moved > 0;
        if self.link.is_rabbitmq && self.feeds.iter().any(may_keep_acks) {
            self.link.block()?;
            self.link.flush()?;
            thread::sleep(QUORUM_ACK_DELAY);
        }
        self.link.close()
    }
}
