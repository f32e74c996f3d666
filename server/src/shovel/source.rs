//! The end that takes messages, and acknowledges them.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use leveret_core::client::Message;
use leveret_core::wire::{BasicGet, BasicQos, Method, QueueDeclare};

use super::reader::{QueueReader, SourceQueue};
use crate::client::{Connection, Incoming};

/// RabbitMQ's channel keeps acks for a quorum queue while 32 earlier ones await the disk, and drops
/// them if it closes first. No method waits for them, so the shovel leaves time for a sync.
const QUORUM_ACK_DELAY: Duration = Duration::from_secs(1);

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
    fn new(queue: usize, tag: u64, exchange: &[u8], routing_key: &[u8], message: Message) -> Self {
        Self {
            queue,
            tag,
            exchange: String::from_utf8_lossy(exchange).into(),
            routing_key: routing_key.into(),
            properties: message.properties.into(),
            body: message.body.into(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.properties.len() + self.body.len()
    }
}

pub(crate) struct Source {
    pub connection: Connection,
    readers: Vec<QueueReader>,
    /// The queue of each `basic.get` and `queue.declare` that awaits its answer.
    asked: VecDeque<usize>,
    /// Set when the broker cancels a consumer. The other queues' messages can still be acked.
    pub failure: Option<Error>,
}

impl Source {
    /// Starts to take so many messages of each queue, or with `None` all that ever come.
    pub fn start(
        mut connection: Connection,
        queues: Vec<(SourceQueue, Option<u64>)>,
        prefetch: u16,
    ) -> Result<Self> {
        let most = queues.iter().map(|(_, wanted)| wanted.unwrap_or(u64::MAX)).max().unwrap_or(0);
        let prefetch = u16::try_from(most).map_or(prefetch, |most| most.clamp(1, prefetch));
        connection.send(BasicQos { prefetch_count: prefetch, ..Default::default() });
        connection.expect("basic.qos-ok")?;
        let readers = (queues.into_iter().enumerate())
            .map(|(index, (queue, wanted))| {
                QueueReader::start(queue, index, wanted, prefetch, &mut connection)
            })
            .collect();
        Ok(Self { connection, readers, asked: VecDeque::new(), failure: None })
    }

    pub fn queue(&self, index: usize) -> &SourceQueue {
        &self.readers[index].queue
    }

    pub fn names(&self) -> Vec<String> {
        self.readers.iter().map(|it| it.queue.name.clone()).collect()
    }

    /// Whether no more deliveries or answers will come.
    pub fn is_over(&self) -> bool {
        self.asked.is_empty() && self.unfinished().is_none()
    }

    /// A queue from which more may come.
    pub fn unfinished(&self) -> Option<&str> {
        self.readers.iter().find(|it| !it.is_over()).map(|it| &*it.queue.name)
    }

    /// Each queue, with how many of its messages have arrived.
    pub fn moved(&self) -> Vec<(SourceQueue, u64)> {
        self.readers.iter().map(|it| (it.queue.clone(), it.moved)).collect()
    }

    /// Takes no more than is on its way already. Returns whether that leaves any of the backlog.
    pub fn stop(&mut self) -> bool {
        self.readers
            .iter_mut()
            .fold(false, |leaves_some, it| it.stop(&mut self.connection) | leaves_some)
    }

    /// Asks for more from the queues that have no consumer.
    pub fn send_gets(&mut self) {
        for (index, reader) in self.readers.iter_mut().enumerate() {
            for _ in 0..reader.begin_gets() {
                self.connection.send(BasicGet { queue: &reader.queue.name, ..Default::default() });
                self.asked.push_back(index);
            }
        }
    }

    /// Looks again at queues that were empty, and asks whether the others have become so.
    pub fn tick(&mut self) {
        for (index, reader) in self.readers.iter_mut().enumerate() {
            reader.tick();
            if reader.needs_probe() && !self.asked.contains(&index) {
                ask_depth(&mut self.connection, &reader.queue.name);
                self.asked.push_back(index);
            }
        }
    }

    pub(super) fn acknowledge(&mut self, delivery: &Delivery) {
        self.readers[delivery.queue].acknowledge(delivery.tag, &mut self.connection);
    }

    /// Reads once, and gives each whole message to `take`.
    pub(super) fn receive(&mut self, mut take: impl FnMut(Delivery)) -> Result<()> {
        let Self { connection, readers, asked, failure } = self;
        let count = readers.len();
        let index_of = |tag: &str| {
            let index = tag.parse().ok().filter(|&index: &usize| index < count);
            index.context("the broker named a consumer tag that was never used")
        };
        let answered = |asked: &mut VecDeque<usize>| {
            asked.pop_front().context("the broker answered a request that was never sent")
        };
        connection.read()?;
        while let Some(incoming) = connection.poll()? {
            match incoming {
                Incoming::Message(message) => {
                    let (index, tag, exchange, routing_key) = match message.method {
                        Method::BasicDeliver(it) => (
                            index_of(it.consumer_tag)?,
                            it.delivery_tag,
                            it.exchange,
                            it.routing_key,
                        ),
                        Method::BasicGetOk(it) => {
                            let index = answered(asked)?;
                            // The count may be stale, so only `basic.get-empty` ends the asking.
                            readers[index].note_get(it.message_count.max(1).into());
                            (index, it.delivery_tag, it.exchange, it.routing_key)
                        }
                        _ => return Err(incoming.unexpected()),
                    };
                    if readers[index].admits(tag, message.properties)? {
                        let mut delivery =
                            Delivery::new(index, tag, exchange, routing_key, message);
                        if let Some(revise) = &readers[index].queue.revise {
                            let revised = revise(exchange, routing_key, message.properties);
                            delivery.properties = revised.unwrap_or(delivery.properties);
                        }
                        take(delivery);
                    }
                    readers[index].note_delivery(connection);
                }
                Incoming::Method(Method::BasicGetEmpty(_)) => {
                    let index = answered(asked)?;
                    if readers[index].note_empty(connection) {
                        ask_depth(connection, &readers[index].queue.name);
                        asked.push_back(index);
                    }
                }
                Incoming::Method(Method::QueueDeclareOk(it)) => {
                    readers[answered(asked)?].note_depth(it.message_count.into(), connection);
                }
                Incoming::Method(Method::BasicConsumeOk(_)) => {}
                Incoming::Method(Method::BasicCancelOk(it)) => {
                    readers[index_of(it.consumer_tag)?].note_cancelled(connection);
                }
                Incoming::Method(Method::BasicCancel(it)) => {
                    let reader = &mut readers[index_of(it.consumer_tag)?];
                    reader.note_cancelled(connection);
                    let name = &reader.queue.name;
                    failure.get_or_insert(anyhow!(
                        "the broker cancelled the consumer of {name:?}; was the queue deleted?"
                    ));
                }
                other => return Err(other.unexpected()),
            }
        }
        Ok(())
    }

    /// Sends the last acks. The broker takes back every message that has none.
    pub fn close(mut self) -> Result<()> {
        self.readers.iter_mut().for_each(|it| it.send_withheld_acks(&mut self.connection));
        let may_keep_acks = |it: &QueueReader| it.queue.may_count_returns && it.moved > 0;
        if self.connection.is_rabbitmq && self.readers.iter().any(may_keep_acks) {
            self.connection.set_blocking()?;
            self.connection.flush()?;
            thread::sleep(QUORUM_ACK_DELAY);
        }
        self.connection.close()
    }
}

fn ask_depth(connection: &mut Connection, queue: &str) {
    connection.send(QueueDeclare { queue, passive: true, ..Default::default() });
}
