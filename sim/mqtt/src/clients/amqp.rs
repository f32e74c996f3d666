//! The AMQP application. It publishes to `amq.topic` with confirms on one connection, and consumes on another,
//! so that a blocked publisher holds back no acks.

use std::collections::VecDeque;

use leveret_core::client::{self, Client, Event, Options};
use leveret_core::wire::*;
use leveret_sim_kit::{Verdict, require};

use super::RECONNECT_MS;
use crate::context::Context;
use crate::history::{Connection, History, Message, NEVER, Queue, Source};
use crate::network::{Owner, Wake};
use crate::scenario::Publish;
use crate::topics;

const CHECKER: &str = "amqp";
const CHANNEL: u16 = 1;
const EXCHANGE: &str = "amq.topic";
pub const QUEUE: &str = "q";

struct Link {
    socket: usize,
    client: Client,
    /// By delivery tag.
    published: Vec<usize>,
    confirmed: usize,
}

#[derive(Default)]
pub struct AmqpClient {
    publisher: Option<Link>,
    consumer: Option<Link>,
    steps: VecDeque<Publish>,
    wants_messages: bool,
    retry_ms: u64,
}

impl AmqpClient {
    pub fn publish(&mut self, step: &Publish, cx: &mut Context) {
        self.steps.push_back(step.clone());
        cx.scheduler.after(0, Wake::Client(Owner::Amqp));
    }

    pub fn consume(&mut self, filter: u32, cx: &mut Context) {
        let binding_key = topics::key(&topics::filter(filter));
        cx.history.queue.get_or_insert(Queue {
            binding_key,
            bound_ms: NEVER,
            receipts: Vec::new(),
        });
        self.wants_messages = true;
        cx.scheduler.after(0, Wake::Client(Owner::Amqp));
    }

    pub fn leave(&mut self, cx: &mut Context) {
        self.wants_messages = false;
        for link in [self.publisher.take(), self.consumer.take()].into_iter().flatten() {
            cx.hang_up(link.socket, false);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty()
            && self.publisher.as_ref().is_none_or(|it| it.confirmed == it.published.len())
            && self.wants_messages == self.consumer.is_some()
    }

    pub fn wake(&mut self, cx: &mut Context) -> Verdict {
        for link in [&mut self.publisher, &mut self.consumer] {
            if link.as_mut().map(|it| it.read(cx)).transpose()? == Some(false) {
                cx.hang_up(link.take().expect("it was read").socket, true);
            }
        }
        if cx.is_listening {
            if self.wants_messages && self.consumer.is_none() {
                self.consumer.insert(Link::open(cx)).consume(&cx.history);
            }
            while let Some(step) = self.steps.pop_front() {
                let link = self.publisher.get_or_insert_with(|| Link::open(cx));
                (0..step.count).for_each(|_| link.publish(&step, cx));
            }
        } else if !self.is_idle() && self.retry_ms <= cx.now_ms() {
            self.retry_ms = cx.now_ms() + RECONNECT_MS;
            cx.scheduler.at(self.retry_ms, Wake::Client(Owner::Amqp));
        }
        for Link { socket, client, .. } in self.publisher.iter_mut().chain(&mut self.consumer) {
            if let bytes @ [_, ..] = client.poll_transmit() {
                cx.send_to_broker(*socket, bytes);
                cx.active_ms = cx.now_ms();
                client.handle_written(bytes.len());
            }
        }
        Ok(())
    }
}

impl Link {
    fn open(cx: &mut Context) -> Self {
        let mut client = Client::pipelined(Options::default(), 0);
        client.open_channel().expect("its first channel is free");
        client.send(CHANNEL, ConfirmSelect::default());
        Self {
            socket: cx.open(Owner::Amqp, Connection::new(None)),
            client,
            published: Vec::new(),
            confirmed: 0,
        }
    }

    fn consume(&mut self, history: &History) {
        let Queue { binding_key, bound_ms, .. } = history.queue.as_ref().expect("it has a queue");
        if *bound_ms == NEVER {
            let (queue, routing_key) = (QUEUE, binding_key.as_bytes());
            self.client.send(CHANNEL, QueueDeclare { queue, durable: true, ..Default::default() });
            self.client.send(
                CHANNEL,
                QueueBind { queue, exchange: EXCHANGE, routing_key, ..Default::default() },
            );
        }
        self.client.send(CHANNEL, BasicQos { prefetch_count: 10, ..Default::default() });
        self.client.send(CHANNEL, BasicConsume { queue: QUEUE, ..Default::default() });
    }

    fn publish(&mut self, step: &Publish, cx: &mut Context) {
        let (key, number) = (topics::key(&topics::topic(step.topic)), cx.history.messages.len());
        let message = Message {
            source: Source::Amqp(self.socket),
            topic: key.replace('.', "/"),
            qos: step.qos.min(1) as u8,
            retain: false,
            bytes: step.bytes.max(1) as usize,
            expiry_s: step.expiry_s,
            has_properties: step.properties,
            connection: self.socket,
            is_resent: false,
            is_refused: false,
            sent_ms: cx.now_ms(),
            acked_ms: NEVER,
        };
        let headers = OwnedTable::new().with("k", Value::text("1"));
        let expiration = (step.expiry_s * 1000).to_string();
        let properties = Properties {
            delivery_mode: Some(1 + message.qos),
            content_type: step.properties.then_some(b"text"),
            headers: step.properties.then(|| headers.view()),
            expiration: (step.expiry_s > 0).then_some(expiration.as_bytes()),
            ..Properties::default()
        };
        let (exchange, routing_key) = (EXCHANGE.as_bytes(), key.as_bytes());
        let method = BasicPublish { exchange, routing_key, ..Default::default() };
        self.client.publish(CHANNEL, method, &properties.encode(), &message.payload(number));
        self.published.push(number);
        cx.history.messages.push(message);
    }

    /// Says whether it is still open.
    fn read(&mut self, cx: &mut Context) -> Verdict<bool> {
        let (now_ms, mut is_open) = (cx.now_ms(), true);
        while let Some(piece) = cx.receive_from_broker(self.socket) {
            is_open &= !piece.is_empty();
            self.client.handle_input(&piece);
        }
        loop {
            let event = self.client.poll_event();
            require!(event.is_ok(), "An AMQP client gets valid frames", "one gets {event:?}");
            match event.ok().flatten() {
                None => return Ok(is_open),
                Some(Event::Message(client::Message {
                    method: Method::BasicDeliver(it),
                    body,
                    ..
                })) => {
                    note_delivery(it, body, cx)?;
                    let delivery_tag = it.delivery_tag;
                    self.client.send(CHANNEL, BasicAck { delivery_tag, multiple: false });
                }
                Some(Event::Method { method: Method::BasicAck(it), .. }) => {
                    let last = it.delivery_tag as usize;
                    for &number in &self.published[if it.multiple { 0 } else { last - 1 }..last] {
                        let acked_ms = &mut cx.history.messages[number].acked_ms;
                        self.confirmed += usize::from(*acked_ms == NEVER);
                        *acked_ms = now_ms.min(*acked_ms);
                    }
                    cx.active_ms = now_ms;
                }
                Some(Event::Method { method: Method::QueueBindOk(_), .. }) => {
                    cx.history.queue.iter_mut().for_each(|it| it.bound_ms = now_ms);
                }
                Some(Event::Method { method: Method::ConnectionClose(_), .. }) => is_open = false,
                Some(Event::Method { method, .. }) => require!(
                    !matches!(
                        method,
                        Method::ChannelClose(_) | Method::BasicCancel(_) | Method::BasicNack(_)
                    ),
                    "Nothing harms an AMQP client",
                    "one gets {method}"
                ),
                Some(_) => {}
            }
        }
    }
}

fn note_delivery(method: BasicDeliver, body: &[u8], cx: &mut Context) -> Verdict {
    let (now_ms, number) = (cx.now_ms(), cx.history.identify(body));
    let queue = cx.history.queue.as_mut().expect("the message is from it");
    let is_right = |topic: &str| {
        topics::key(topic).as_bytes() == method.routing_key
            && topics::key_matches(&queue.binding_key, topic)
    };
    require!(
        number.map_or(body.is_empty(), |it| is_right(&cx.history.messages[it].topic)),
        "A queue gets what its binding matches, under the key of its topic",
        "it gets message {number:?} as {method:?}"
    );
    queue.receipts.extend(number.map(|it| (it, now_ms, method.redelivered)));
    Ok(())
}
