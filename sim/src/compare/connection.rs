//! An AMQP connection over a real socket, which sends bytes and receives whole methods.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use leveret_core::wire::*;

use super::Broker;

pub(super) const FRAME_MAX_BYTES: u32 = 131_072;
/// How long a broker may take to answer a request.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A method from the broker, with its content if it has any.
pub(super) struct Received {
    pub channel: u16,
    payload: Vec<u8>,
    /// The payload of the content header.
    pub header: Vec<u8>,
    pub body: Vec<u8>,
}

impl Received {
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.payload).expect("it was decoded when it came")
    }
}

pub(super) struct Connection {
    socket: TcpStream,
    unread: Vec<u8>,
    /// What is sent before the next read.
    pub out: Vec<u8>,
}

impl Connection {
    pub fn open(broker: &Broker, vhost: &str, has_capabilities: bool) -> Result<Self> {
        Self::handshake(broker, vhost, has_capabilities)
            .with_context(|| format!("cannot connect to {}", broker.address))
    }

    fn handshake(broker: &Broker, vhost: &str, has_capabilities: bool) -> Result<Self> {
        let socket = TcpStream::connect(&broker.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let mut this = Self { socket, unread: Vec::new(), out: PROTOCOL_HEADER.into() };
        this.expect("connection.start")?;
        let capabilities = OwnedTable::new()
            .with("authentication_failure_close", Value::Bool(true))
            .with("consumer_cancel_notify", Value::Bool(has_capabilities));
        let properties = OwnedTable::new().with("capabilities", Value::Table(capabilities.view()));
        let login = format!("\0{}\0{}", broker.user, broker.password);
        let (client_properties, response) = (properties.view(), LongBytes(login.as_bytes()));
        this.send(
            0,
            ConnectionStartOk { client_properties, mechanism: "PLAIN", response, locale: "en_US" },
        );
        let offer = this.expect("connection.tune")?;
        let Method::ConnectionTune(ConnectionTune { channel_max, .. }) = offer.method() else {
            unreachable!("it has that name");
        };
        this.send(0, ConnectionTuneOk { channel_max, frame_max: FRAME_MAX_BYTES, heartbeat: 0 });
        this.send(0, ConnectionOpen { vhost, ..Default::default() });
        this.expect("connection.open-ok")?;
        Ok(this)
    }

    pub fn send<'a>(&mut self, channel: u16, method: impl Into<Method<'a>>) {
        method.into().write(&mut self.out, channel);
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.socket.write_all(&std::mem::take(&mut self.out))?)
    }

    pub fn expect(&mut self, name: &str) -> Result<Received> {
        let received = self.receive()?;
        ensure!(received.method().name() == name, "{} came for {name}", received.method());
        Ok(received)
    }

    pub fn receive(&mut self) -> Result<Received> {
        self.flush()?;
        let (channel, payload) = self.frame(FrameKind::Method)?;
        let has_content = matches!(
            Method::decode(&payload)?,
            Method::BasicDeliver(_) | Method::BasicGetOk(_) | Method::BasicReturn(_)
        );
        let (mut header, mut body) = (Vec::new(), Vec::new());
        if has_content {
            header = self.frame(FrameKind::Header)?.1;
            let decoded = ContentHeader::decode(&header)?;
            Properties::decode(decoded.properties)?;
            while (body.len() as u64) < decoded.body_bytes {
                body.extend(self.frame(FrameKind::Body)?.1);
            }
        }
        Ok(Received { channel, payload, header, body })
    }

    fn frame(&mut self, kind: FrameKind) -> Result<(u16, Vec<u8>)> {
        loop {
            if let Some(frame) = Frame::parse(&self.unread, FRAME_MAX_BYTES as usize)? {
                ensure!(frame.kind == kind, "a {:?} frame came for a {kind:?} frame", frame.kind);
                let (found, size_bytes) =
                    ((frame.channel, frame.payload.into()), frame.size_bytes());
                self.unread.drain(..size_bytes);
                return Ok(found);
            }
            let mut buffer = [0; 4096];
            match self.socket.read(&mut buffer).context("no answer came")? {
                0 => bail!("the broker closed the socket"),
                count => self.unread.extend_from_slice(&buffer[..count]),
            }
        }
    }

    /// Once this returns, the broker has deleted the connection's exclusive queues.
    pub fn close(&mut self) -> Result<()> {
        self.send(0, ConnectionClose { code: 200, ..Default::default() });
        while !matches!(self.receive()?.method(), Method::ConnectionCloseOk(_)) {}
        Ok(())
    }
}
