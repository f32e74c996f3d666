//! A blocking AMQP client on one channel, which reads only when it is told to.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use leveret_core::wire::*;

use super::PATIENCE;

const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 * 1024;

pub struct Client {
    reader: BufReader<TcpStream>,
    /// Frames that go out with the next `flush`.
    unsent: Vec<u8>,
    /// The last frame read.
    frame: Vec<u8>,
}

impl Client {
    /// Connects, and sends nothing.
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { reader: BufReader::new(stream), unsent: Vec::new(), frame: Vec::new() }
    }

    /// Connects, logs in as guest without heartbeats, and opens a channel.
    pub fn open(address: SocketAddr) -> Self {
        let mut client = Self::connect(address);
        client.log_in("guest", "guest");
        client.tune_and_open(0);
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
        self.unsent.extend(PROTOCOL_HEADER);
        assert_eq!(self.method().name(), "connection.start");
        let capabilities = OwnedTable::new()
            .with("authentication_failure_close", Value::Bool(true))
            .with("connection.blocked", Value::Bool(true));
        let properties = OwnedTable::new().with("capabilities", Value::Table(capabilities.view()));
        self.send(ConnectionStartOk {
            client_properties: properties.view(),
            mechanism: "PLAIN",
            response: LongBytes(format!("\0{user}\0{password}").as_bytes()),
            locale: "en_US",
        });
        self.flush();
    }

    pub fn tune(&mut self, heartbeat: u16) {
        assert_eq!(self.method().name(), "connection.tune");
        self.send(ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat });
    }

    pub fn tune_and_open(&mut self, heartbeat: u16) {
        self.tune(heartbeat);
        self.call(ConnectionOpen { vhost: "/", ..Default::default() });
        self.call(ChannelOpen::default());
    }

    pub fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    /// How the broker's log names this connection.
    pub fn name(&self) -> String {
        format!("connection {}", self.stream().local_addr().unwrap())
    }

    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        let method = method.into();
        let is_connection_class = method.id().class == ConnectionOpen::ID.class;
        method.write(&mut self.unsent, if is_connection_class { 0 } else { CHANNEL });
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

    pub fn publish_with(&mut self, exchange: &str, key: &str, body: &[u8], properties: Properties) {
        let (exchange, routing_key) = (exchange.as_bytes(), key.as_bytes());
        self.send(BasicPublish { exchange, routing_key, mandatory: true, ..Default::default() });
        write_content(&mut self.unsent, CHANNEL, &properties.encode(), body, FRAME_MAX as usize);
    }

    /// Reads confirms up to that of the channel's `count`th message.
    pub fn await_confirms(&mut self, count: u64) {
        while self.confirm().unwrap() < count {}
    }

    /// The tag of the next confirm, or the error that ended the connection.
    pub fn confirm(&mut self) -> io::Result<u64> {
        match Method::decode(self.try_frame()?.payload).unwrap() {
            Method::BasicAck(ack) => Ok(ack.delivery_tag),
            other => panic!("expected a confirm, got {other:?}"),
        }
    }

    pub fn flush(&mut self) {
        self.try_flush().unwrap();
    }

    fn try_flush(&mut self) -> io::Result<()> {
        self.reader.get_mut().write_all(&std::mem::take(&mut self.unsent))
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

    /// Flushes, and reads one frame.
    pub fn frame(&mut self) -> Frame<'_> {
        self.try_frame().unwrap()
    }

    fn try_frame(&mut self) -> io::Result<Frame<'_>> {
        self.try_flush()?;
        let mut header = [0; 7];
        self.reader.read_exact(&mut header)?;
        let payload_bytes = u32::from_be_bytes(*header.last_chunk().unwrap()) as usize;
        self.frame.clear();
        self.frame.extend(header);
        self.frame.resize(payload_bytes + FRAME_OVERHEAD_BYTES, 0);
        self.reader.read_exact(&mut self.frame[header.len()..])?;
        Ok(Frame::parse(&self.frame, FRAME_MAX as usize).unwrap().unwrap())
    }

    fn payload(&mut self, kind: FrameKind) -> &[u8] {
        let frame = self.frame();
        assert_eq!(frame.kind, kind);
        frame.payload
    }

    pub fn method(&mut self) -> Method<'_> {
        Method::decode(self.payload(FrameKind::Method)).unwrap()
    }

    /// Reads a method of this name with its content, and returns the body.
    pub fn message(&mut self, name: &str) -> Vec<u8> {
        assert_eq!(self.method().name(), name);
        self.content()
    }

    /// Reads the content that follows a method, and returns the body.
    pub fn content(&mut self) -> Vec<u8> {
        let size = ContentHeader::decode(self.payload(FrameKind::Header)).unwrap().body_bytes;
        let mut body = Vec::new();
        while (body.len() as u64) < size {
            body.extend(self.payload(FrameKind::Body));
        }
        body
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
        self.reader.read_to_end(&mut rest).unwrap();
        rest
    }
}
