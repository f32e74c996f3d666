//! A command's connection, with one channel. It blocks during set-up, and not under load.

use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Error, Result, anyhow};
use leveret_core::client::{Client, Event, Message};
use leveret_core::wire::{Method, QueueDeclare, Table, Value};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::socket::SocketClient;

pub(crate) const CHANNEL: u16 = 1;
/// So few requests and replies fit in any socket's buffers, so neither side waits for the other.
const PIPELINED_CALLS: usize = 128;

/// What the broker sends, apart from a close.
pub(crate) enum Incoming<'a> {
    Method(Method<'a>),
    Message(Message<'a>),
}

impl<'a> Incoming<'a> {
    #[inline]
    fn new(event: Event<'a>) -> Result<Self> {
        match event {
            Event::Message(message) => Ok(Self::Message(message)),
            Event::Method { method, .. } => match method {
                Method::ConnectionClose(it) => Err(refusal(it.code, it.text, false)),
                Method::ChannelClose(it) => Err(refusal(it.code, it.text, true)),
                _ => Ok(Self::Method(method)),
            },
            Event::Heartbeat => unreachable!("a command does not ask for notices"),
        }
    }

    #[cold]
    pub fn unexpected(&self) -> Error {
        let (Self::Method(method) | Self::Message(Message { method, .. })) = self;
        anyhow!("the broker sent an unexpected {}", method.name())
    }
}

/// The broker has closed the channel or the connection.
#[derive(Debug, thiserror::Error)]
#[error("the broker said {code} {text:?}")]
pub(crate) struct Refusal {
    pub code: u16,
    pub text: String,
    /// Only the channel is closed, so [`Connection::open_channel`] can go on.
    pub is_channel_only: bool,
}

#[cold]
fn refusal(code: u16, text: &[u8], is_channel_only: bool) -> Error {
    Refusal { code, text: String::from_utf8_lossy(text).into(), is_channel_only }.into()
}

pub(crate) struct Connection {
    socket: SocketClient,
    pub is_rabbitmq: bool,
    pub cluster_name: Option<String>,
    /// Whether the broker has the capability that [`Remote`](super::Remote) asked for.
    pub has_extension: bool,
}

impl Connection {
    /// Waits for the handshake, and opens the channel.
    pub(super) fn open(socket: SocketClient, extension: Option<&str>) -> Result<Self> {
        let mut this =
            Self { socket, is_rabbitmq: false, cluster_name: None, has_extension: false };
        (this.is_rabbitmq, this.cluster_name, this.has_extension) = this.reply(|method| {
            let Method::ConnectionStart(start) = method else { return None };
            let server = start.server_properties;
            let cluster_name = server.get("cluster_name").and_then(|it| it.as_str());
            let has_extension = extension.is_some_and(|name| offers(server, name));
            Some((is_rabbitmq(server), cluster_name.map(String::from), has_extension))
        })?;
        this.expect("connection.tune")?;
        this.expect("connection.open-ok")?;
        this.open_channel()?;
        Ok(this)
    }

    /// The channel must be closed. From here on the connection blocks.
    pub fn open_channel(&mut self) -> Result<()> {
        self.set_blocking()?;
        self.client().open_channel()?;
        self.expect("channel.open-ok")
    }

    #[inline]
    pub fn client(&mut self) -> &mut Client {
        &mut self.socket.client
    }

    /// Why the broker has asked not to be published to, if it has.
    #[inline]
    pub fn blocked(&self) -> Option<&str> {
        self.socket.client.blocked()
    }

    #[inline]
    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        self.client().send(CHANNEL, method);
    }

    /// Sends the output, and waits for a method from which `pick` takes a value.
    pub fn reply<T>(&mut self, pick: impl Fn(&Method<'_>) -> Option<T>) -> Result<T> {
        self.flush()?;
        let incoming = Incoming::new(self.socket.wait_for_event()?)?;
        let reply = if let Incoming::Method(it) = &incoming { pick(it) } else { None };
        reply.ok_or_else(|| incoming.unexpected())
    }

    pub fn expect(&mut self, name: &str) -> Result<()> {
        self.reply(|method| (method.name() == name).then_some(()))
    }

    /// How many messages are ready in each of `queues`, which must exist.
    pub fn depths(&mut self, queues: &[String]) -> Result<Vec<u64>> {
        let mut depths = Vec::new();
        for some in queues.chunks(PIPELINED_CALLS) {
            for queue in some {
                self.send(QueueDeclare { queue, passive: true, ..Default::default() });
            }
            for _ in some {
                depths.push(self.reply(|method| match method {
                    Method::QueueDeclareOk(ok) => Some(u64::from(ok.message_count)),
                    _ => None,
                })?);
            }
        }
        Ok(depths)
    }

    /// Stops blocking. From here on the owner passes mio's events to `note_readiness`.
    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        let socket = self.socket.socket();
        socket.set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&socket.as_raw_fd()), token, interest)
    }

    /// Undoes [`register`](Self::register).
    pub fn set_blocking(&mut self) -> io::Result<()> {
        (self.socket.readable, self.socket.writable) = (true, true);
        self.socket.socket().set_nonblocking(false)
    }

    pub fn note_readiness(&mut self, event: &mio::event::Event) {
        self.socket.readable |= event.is_readable() || event.is_error();
        self.socket.writable |= event.is_writable();
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.socket.readable
    }

    #[inline]
    pub fn is_flushed(&self) -> bool {
        self.socket.is_flushed()
    }

    pub fn flush(&mut self) -> Result<()> {
        let Err(error) = self.socket.flush() else { return Ok(()) };
        // The broker's own explanation, if it left one, is the better message.
        self.socket.readable = true;
        while self.is_readable() {
            self.read()?;
            while self.poll()?.is_some() {}
        }
        Err(error)
    }

    /// Reads once. Call [`poll`](Self::poll) next, until it has no more.
    pub fn read(&mut self) -> Result<()> {
        self.socket.read()
    }

    /// The next of what has been read. A close by the broker is a [`Refusal`].
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Incoming<'_>>> {
        self.client().poll_event()?.map(Incoming::new).transpose()
    }

    /// Closes the connection. The broker has seen all that was sent before when this returns.
    pub fn close(mut self) -> Result<()> {
        // A blocked connection is not read, so no answer would come.
        if self.blocked().is_some() {
            return Ok(());
        }
        self.set_blocking()?;
        self.client().close();
        self.flush()?;
        loop {
            let incoming = Incoming::new(self.socket.wait_for_event()?)?;
            if let Incoming::Method(Method::ConnectionCloseOk(_)) = incoming {
                return Ok(());
            }
        }
    }
}

/// Leveret gives the same product's name, for the sake of clients that check it.
fn is_rabbitmq(server: Table<'_>) -> bool {
    server.get("product") == Some(Value::text("RabbitMQ"))
        && server.get("leveret_version").is_none()
}

fn offers(server: Table<'_>, capability: &str) -> bool {
    match server.get("capabilities") {
        Some(Value::Table(table)) => table.get(capability).or(server.get(capability)).is_some(),
        _ => false,
    }
}
