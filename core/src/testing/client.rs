//! What a test can do to the broker as a client with one channel.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::{iter, mem};

use super::host::Host;
use crate::client::{Client, Event, Message};
use crate::wire::*;
use crate::{ConnectionId, Input};

const CHANNEL: u16 = 1;

pub(crate) fn persistent() -> Properties<'static> {
    Properties { delivery_mode: Some(Properties::PERSISTENT), ..Default::default() }
}

/// A message from `basic.deliver` or `basic.get-ok`.
#[derive(Debug)]
pub(crate) struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub body: String,
    properties: Vec<u8>,
}

impl Delivery {
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(&self.properties).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        self.properties().headers?.get(name)
    }

    fn new(tag: u64, redelivered: bool, message: Message<'_>) -> Self {
        let body = String::from_utf8(message.body.into()).expect("a test's bodies are text");
        Self { tag, redelivered, body, properties: message.properties.into() }
    }
}

/// The frame of a method that the broker sent.
pub(crate) struct Reply(Vec<u8>);

impl Reply {
    pub fn method(&self) -> Method<'_> {
        Method::decode(Frame::parse(&self.0, usize::MAX).unwrap().unwrap().payload).unwrap()
    }
}

/// What has arrived, and has not been looked at.
#[derive(Default)]
struct Inbox {
    replies: VecDeque<Reply>,
    deliveries: Vec<Delivery>,
    got: Option<Delivery>,
    /// For each publish that has been answered, whether with an ack.
    confirms: BTreeMap<u64, bool>,
}

impl Inbox {
    fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Message(message) => match message.method {
                Method::BasicDeliver(it) => {
                    self.deliveries.push(Delivery::new(it.delivery_tag, it.redelivered, message));
                }
                Method::BasicGetOk(it) => {
                    self.got = Some(Delivery::new(it.delivery_tag, it.redelivered, message));
                    self.add_reply(message.method);
                }
                other => self.add_reply(other),
            },
            Event::Method { method: Method::BasicAck(it), .. } => {
                self.confirm(it.delivery_tag, it.multiple, true);
            }
            Event::Method { method: Method::BasicNack(it), .. } => {
                self.confirm(it.delivery_tag, it.multiple, false);
            }
            Event::Method { method, .. } => self.add_reply(method),
            Event::Heartbeat => {}
        }
    }

    fn add_reply(&mut self, method: Method<'_>) {
        let mut frame = Vec::new();
        method.write(&mut frame, 0);
        self.replies.push_back(Reply(frame));
    }

    fn confirm(&mut self, last: u64, multiple: bool, is_ack: bool) {
        for tag in if multiple { 1 } else { last }..=last {
            self.confirms.entry(tag).or_insert(is_ack);
        }
    }
}

/// Dropping it leaves the connection open. After a restart it is of no further use.
pub(crate) struct TestClient {
    host: Rc<RefCell<Host>>,
    connection: ConnectionId,
    inbox: RefCell<Inbox>,
}

impl TestClient {
    pub(super) fn new(host: Rc<RefCell<Host>>) -> Self {
        let connection = host.borrow_mut().connect();
        let client = Self { host, connection, inbox: RefCell::default() };
        client.act(|it| it.open_channel().unwrap());
        for name in ["connection.start", "connection.tune", "connection.open-ok"] {
            client.expect(name);
        }
        client.expect("channel.open-ok");
        client
    }

    /// Uses the client, runs the broker, and sorts what arrives into the inbox.
    fn act<T>(&self, act: impl FnOnce(&mut Client) -> T) -> T {
        let mut host = self.host.borrow_mut();
        let result = act(host.clients.get_mut(&self.connection).expect("the connection is open"));
        host.run();
        let client = host.clients.get_mut(&self.connection).expect("the connection is open");
        while let Some(event) = client.poll_event().unwrap() {
            self.inbox.borrow_mut().add(event);
        }
        result
    }

    fn with_inbox<T>(&self, look: impl FnOnce(&mut Inbox) -> T) -> T {
        self.act(|_| ());
        look(&mut self.inbox.borrow_mut())
    }

    pub fn send<'a>(&self, method: impl Into<Method<'a>>) {
        self.act(|client| client.send(CHANNEL, method));
    }

    /// The next method that is no delivery and no confirm.
    pub fn reply(&self) -> Option<Reply> {
        self.with_inbox(|inbox| inbox.replies.pop_front())
    }

    #[track_caller]
    pub fn expect(&self, name: &str) -> Reply {
        let reply = self.reply().unwrap_or_else(|| panic!("{name} has not come"));
        assert_eq!(reply.method().name(), name, "{}", reply.method());
        reply
    }

    /// Sends a method, and returns its `-ok`.
    #[track_caller]
    pub fn call<'a>(&self, method: impl Into<Method<'a>>) -> Reply {
        let method = method.into();
        self.send(method);
        self.expect(&format!("{}-ok", method.name()))
    }

    /// Declares a durable queue.
    #[track_caller]
    pub fn declare(&self, queue: &str, arguments: &[(&str, Value<'_>)]) {
        let table: OwnedTable = arguments.iter().copied().collect();
        let arguments = table.view();
        self.call(QueueDeclare { queue, durable: true, arguments, ..Default::default() });
    }

    /// How many messages are ready in a queue.
    #[track_caller]
    pub fn depth(&self, queue: &str) -> u32 {
        match self.call(QueueDeclare { queue, passive: true, ..Default::default() }).method() {
            Method::QueueDeclareOk(ok) => ok.message_count,
            _ => unreachable!(),
        }
    }

    /// Publishes a persistent message to a queue for each of `bodies`.
    pub fn publish(&self, queue: &str, bodies: impl IntoIterator<Item = impl AsRef<str>>) {
        for body in bodies {
            self.publish_with("", queue, persistent(), body.as_ref());
        }
    }

    pub fn publish_with(&self, exchange: &str, key: &str, properties: Properties<'_>, body: &str) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        let method = BasicPublish { exchange, routing_key, ..Default::default() };
        self.act(|client| client.publish(CHANNEL, method, &properties.encode(), body.as_bytes()));
    }

    /// For each publish that has been answered so far, in order, whether with an ack.
    pub fn confirms(&self) -> Vec<bool> {
        self.with_inbox(|inbox| inbox.confirms.values().copied().collect())
    }

    /// Gets a message, and leaves it unacked.
    #[track_caller]
    pub fn get(&self, queue: &str) -> Option<Delivery> {
        self.send(BasicGet { queue, ..Default::default() });
        let got = self.with_inbox(|inbox| inbox.got.take());
        self.expect(if got.is_some() { "basic.get-ok" } else { "basic.get-empty" });
        got
    }

    /// Gets and acks all that is ready in a queue, and returns the bodies.
    pub fn drain(&self, queue: &str) -> Vec<String> {
        iter::from_fn(|| self.get(queue)).inspect(|it| self.ack(it)).map(|it| it.body).collect()
    }

    /// Subscribes with acks. The consumer's tag is the queue's name.
    #[track_caller]
    pub fn consume(&self, queue: &str, prefetch_count: u16) {
        self.call(BasicQos { prefetch_count, ..Default::default() });
        self.call(BasicConsume { queue, consumer_tag: queue, ..Default::default() });
    }

    /// What has been delivered since the last call.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.with_inbox(|inbox| mem::take(&mut inbox.deliveries))
    }

    /// The bodies of [`deliveries`](Self::deliveries).
    pub fn delivered(&self) -> Vec<String> {
        self.deliveries().into_iter().map(|it| it.body).collect()
    }

    pub fn ack(&self, delivery: &Delivery) {
        self.send(BasicAck { delivery_tag: delivery.tag, multiple: false });
    }

    pub fn reject(&self, delivery: &Delivery) {
        self.send(BasicReject { delivery_tag: delivery.tag, requeue: false });
    }

    pub fn requeue(&self, delivery: &Delivery) {
        self.send(BasicReject { delivery_tag: delivery.tag, requeue: true });
    }

    /// The reason that the broker gave in `connection.blocked`.
    pub fn blocked(&self) -> Option<String> {
        self.act(|_| ());
        self.act(|client| client.blocked().map(String::from))
    }

    pub fn close_channel(&self) {
        self.act(|client| client.close_channel(CHANNEL));
        self.expect("channel.close-ok");
    }

    /// Hangs up without a close.
    pub fn disconnect(self) {
        let mut host = self.host.borrow_mut();
        host.clients.remove(&self.connection);
        host.handle(Input::Lost { connection: self.connection });
        host.run();
    }
}
