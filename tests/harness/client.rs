//! A blocking AMQP client on one channel, which reads only when it is told to.

use std::io::Read;
use std::mem;
use std::net::{SocketAddr, TcpStream};

use leveret::SocketClient;
use leveret_core::client::{self, Credentials, Event, Options};
use leveret_core::wire::*;

use super::TIMEOUT;

const CHANNEL: u16 = 1;

pub fn login(user: &str, password: &str, vhost: &str) -> Options {
    let credentials = Credentials::plain(user, password);
    Options { credentials, vhost: vhost.into(), ..Options::default() }
}

pub struct Client {
    socket: SocketClient,
    /// The encoded properties of the last message.
    pub properties: Vec<u8>,
    body: Vec<u8>,
}

impl Client {
    /// Connects, and sends nothing.
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        let mut socket = SocketClient::new(stream, Options::default());
        // Discard the protocol header, since some tests send other bytes or none.
        socket.client.handle_written(PROTOCOL_HEADER.len());
        Self { socket, properties: Vec::new(), body: Vec::new() }
    }

    /// Connects, logs in as guest without heartbeats, and opens a channel.
    pub fn open(address: SocketAddr) -> Self {
        Self::open_with(address, Options::default())
    }

    pub fn open_with(address: SocketAddr, options: Options) -> Self {
        Self::connect(address).opened(options)
    }

    pub fn opened(mut self, options: Options) -> Self {
        self.start_handshake(options);
        assert_eq!(self.method().name(), "connection.tune");
        assert_eq!(self.method().name(), "connection.open-ok");
        self.call(ChannelOpen::default());
        self
    }

    /// Connects, and leaves the answer to `connection.open` unread. The password must be right.
    pub fn ask_for_vhost(address: SocketAddr, options: Options) -> Self {
        let mut client = Self::connect(address);
        client.start_handshake(options);
        assert_eq!(client.method().name(), "connection.tune");
        client
    }

    /// As [`open`](Self::open), with confirms on and a durable queue declared.
    pub fn confirming(address: SocketAddr, queue: &str) -> Self {
        let mut client = Self::open(address);
        client.call(QueueDeclare { queue, durable: true, ..Default::default() });
        client.call(ConfirmSelect::default());
        client
    }

    /// Sends the credentials, and leaves the answer unread.
    pub fn log_in(&mut self, user: &str, password: &str) {
        self.start_handshake(login(user, password, "/"));
    }

    fn start_handshake(&mut self, options: Options) {
        self.socket.client = client::Client::new(Options { reports_notices: true, ..options }, 0);
        assert_eq!(self.method().name(), "connection.start");
        self.flush();
    }

    pub fn stream(&self) -> &TcpStream {
        self.socket.socket()
    }

    /// How the broker's log names this connection.
    pub fn name(&self) -> String {
        format!("connection {}", self.stream().local_addr().unwrap())
    }

    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        self.socket.client.send(CHANNEL, method);
    }

    /// Publishes to a queue, as mandatory.
    pub fn publish(&mut self, queue: &str, body: &[u8]) {
        self.publish_with("", queue, body, Properties::default());
    }

    pub fn publish_persistent(&mut self, queue: &str, body: &[u8]) {
        self.publish_with(
            "",
            queue,
            body,
            Properties { delivery_mode: Some(2), ..Default::default() },
        );
    }

    pub fn publish_with(
        &mut self,
        exchange: &str,
        key: impl AsRef<[u8]>,
        body: &[u8],
        properties: Properties,
    ) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_ref());
        let method = BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() };
        self.socket.client.publish(CHANNEL, method, &properties.encode(), body);
    }

    /// Reads confirms up to that of the channel's `count`th message.
    pub fn await_confirms(&mut self, count: u64) {
        while self.confirm().unwrap() < count {}
    }

    /// The tag of the next confirm, or the error that ended the connection.
    pub fn confirm(&mut self) -> anyhow::Result<u64> {
        self.socket.flush()?;
        match self.socket.wait_for_event()? {
            Event::Method { method: Method::BasicAck(ack), .. } => Ok(ack.delivery_tag),
            other => panic!("expected a confirm, got {other:?}"),
        }
    }

    pub fn flush(&mut self) {
        self.socket.flush().unwrap();
        assert!(self.socket.is_flushed(), "the broker has stopped reading");
    }

    /// Sends a method and returns its `-ok`.
    pub fn call<'a>(&mut self, method: impl Into<Method<'a>>) -> Method<'_> {
        let method = method.into();
        self.send(method);
        let reply = self.method();
        assert_eq!(reply.name(), format!("{}-ok", method.name()), "{reply:?}");
        reply
    }

    /// Declares a queue, and returns how many messages are ready in it.
    pub fn declare(&mut self, queue: &str) -> u32 {
        match self.call(QueueDeclare { queue, ..Default::default() }) {
            Method::QueueDeclareOk(reply) => reply.message_count,
            _ => unreachable!(),
        }
    }

    /// How many messages are ready in a queue that must exist.
    pub fn depth(&mut self, queue: &str) -> u64 {
        match self.call(QueueDeclare { queue, passive: true, ..Default::default() }) {
            Method::QueueDeclareOk(reply) => reply.message_count.into(),
            _ => unreachable!(),
        }
    }

    /// Consumes all that is ready in a queue.
    pub fn drain(&mut self, queue: &str) -> Vec<Vec<u8>> {
        let depth = self.depth(queue);
        self.call(BasicConsume {
            queue,
            consumer_tag: "drain",
            no_ack: true,
            ..Default::default()
        });
        let bodies = (0..depth).map(|_| self.message("basic.deliver")).collect();
        self.call(BasicCancel { consumer_tag: "drain", no_wait: false });
        bodies
    }

    pub fn consume(&mut self, queue: &str, no_ack: bool) {
        self.call(BasicConsume { queue, no_ack, ..Default::default() });
    }

    /// Flushes, and waits for what comes next.
    pub fn event(&mut self) -> Event<'_> {
        self.flush();
        let event = self.socket.wait_for_event().unwrap();
        if let Event::Message(message) = event {
            (self.properties, self.body) = (message.properties.into(), message.body.into());
        }
        event
    }

    pub fn method(&mut self) -> Method<'_> {
        match self.event() {
            Event::Method { method, .. } => method,
            Event::Message(message) => message.method,
            Event::Heartbeat => panic!("expected a method, got a heartbeat"),
        }
    }

    /// Reads a method of this name with its content, and returns the body.
    pub fn message(&mut self, name: &str) -> Vec<u8> {
        assert_eq!(self.method().name(), name);
        self.content()
    }

    /// The body of the last message.
    pub fn content(&mut self) -> Vec<u8> {
        mem::take(&mut self.body)
    }

    /// Reads a `connection.close` or `channel.close`, and returns its code.
    pub fn close_code(&mut self) -> u16 {
        match self.method() {
            Method::ConnectionClose(close) => close.code,
            Method::ChannelClose(close) => close.code,
            other => panic!("expected a close, got {other:?}"),
        }
    }

    /// Flushes, and reads until the broker ends the stream. A reset fails the test.
    pub fn rest(&mut self) -> Vec<u8> {
        self.flush();
        let mut rest = Vec::new();
        assert_eq!(self.socket.client.poll_event(), Ok(None));
        self.stream().read_to_end(&mut rest).unwrap();
        rest
    }
}
