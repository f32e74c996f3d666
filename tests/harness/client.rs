//! A blocking AMQP client on one channel, which reads only when it is told to.

use std::io::{BufReader, Read, Write};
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

    /// Sends the credentials, and leaves the answer unread.
    pub fn log_in(&mut self, user: &str, password: &str) {
        self.unsent.extend(PROTOCOL_HEADER);
        assert_eq!(self.method().name(), "connection.start");
        let capabilities =
            OwnedTable::new().with("authentication_failure_close", Value::Bool(true));
        let properties = OwnedTable::new().with("capabilities", Value::Table(capabilities.view()));
        self.send(ConnectionStartOk {
            client_properties: properties.view(),
            mechanism: "PLAIN",
            response: LongBytes(format!("\0{user}\0{password}").as_bytes()),
            locale: "en_US",
        });
        self.flush();
    }

    pub fn tune_and_open(&mut self, heartbeat: u16) {
        assert_eq!(self.method().name(), "connection.tune");
        self.send(ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat });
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
        let routing_key = queue.as_bytes();
        self.send(BasicPublish { routing_key, mandatory: true, ..Default::default() });
        let properties = Properties::default().encode();
        write_content(&mut self.unsent, CHANNEL, &properties, body, FRAME_MAX as usize);
    }

    pub fn flush(&mut self) {
        self.reader.get_mut().write_all(&self.unsent).unwrap();
        self.unsent.clear();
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

    pub fn consume(&mut self, queue: &str, no_ack: bool) {
        self.call(BasicConsume { queue, no_ack, ..Default::default() });
    }

    /// Flushes, and reads one frame.
    pub fn frame(&mut self) -> Frame<'_> {
        self.flush();
        let mut header = [0; 7];
        self.reader.read_exact(&mut header).unwrap();
        let payload_bytes = u32::from_be_bytes(*header.last_chunk().unwrap()) as usize;
        self.frame.clear();
        self.frame.extend(header);
        self.frame.resize(payload_bytes + FRAME_OVERHEAD_BYTES, 0);
        self.reader.read_exact(&mut self.frame[header.len()..]).unwrap();
        Frame::parse(&self.frame, FRAME_MAX as usize).unwrap().unwrap()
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
