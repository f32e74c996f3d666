//! A client connection with one channel. It blocks during set-up, and not under load.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_core::wire::{
    ChannelCloseOk, ChannelFlowOk, ChannelOpen, ConnectionClose, ConnectionOpen, ConnectionStartOk,
    ConnectionTuneOk, ContentHeader, Frame, FrameKind, LongBytes, Method, OwnedTable,
    PROTOCOL_HEADER, QueueDeclare, Value,
};
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::heartbeat::Heartbeat;
use super::stream::Stream;
use super::url::Url;

pub(crate) const CHANNEL: u16 = 1;
const FRAME_MAX_RANGE: (u32, u32) = (4096, 128 << 10);
/// Room for a large read behind the start of the largest frame.
const INPUT_BYTES: usize = 512 << 10;
/// So few requests and replies fit in any socket's buffers, so neither side waits for the other.
const PIPELINED_CALLS: usize = 128;

/// A frame that the link does not deal with by itself.
pub(crate) enum Incoming<'a> {
    Method(Method<'a>),
    Header(ContentHeader<'a>),
    Body(&'a [u8]),
}

impl Incoming<'_> {
    #[cold]
    pub fn unexpected(&self) -> anyhow::Error {
        match self {
            Self::Method(method) => anyhow!("the broker sent an unexpected {}", method.name()),
            _ => anyhow!("the broker sent content that no method announced"),
        }
    }
}

/// The broker has closed the channel or the connection.
#[derive(Debug, thiserror::Error)]
#[error("the broker said {code} {text:?}")]
pub(crate) struct Refusal {
    pub code: u16,
    pub text: String,
    /// Only the channel is closed, so [`Link::reopen`] can go on.
    pub is_channel_only: bool,
}

pub(crate) struct Link {
    stream: Stream,
    input: Box<[u8]>,
    input_len: usize,
    /// Frames to send. `flush` empties it once all are written.
    pub output: Vec<u8>,
    written: usize,
    /// Whether the socket may have bytes, or room. Only `WouldBlock` clears these.
    pub readable: bool,
    writable: bool,
    pub frame_max: usize,
    /// Why the broker has asked not to be published to, if it has.
    pub blocked: Option<String>,
    pub is_rabbitmq: bool,
    /// Whether the broker has the capability that [`Remote`](super::Remote) asked for.
    pub has_extension: bool,
    heartbeat: Option<Heartbeat>,
}

impl Link {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            input: vec![0; INPUT_BYTES].into(),
            input_len: 0,
            output: Vec::new(),
            written: 0,
            readable: true,
            writable: true,
            frame_max: FRAME_MAX_RANGE.1 as usize,
            blocked: None,
            is_rabbitmq: false,
            has_extension: false,
            heartbeat: None,
        }
    }

    pub(super) fn log_in(
        &mut self,
        url: &Url,
        product: &str,
        extension: Option<&str>,
    ) -> Result<()> {
        self.output.extend(PROTOCOL_HEADER);
        (self.is_rabbitmq, self.has_extension) = self.reply(|method| {
            let Method::ConnectionStart(start) = method else { return None };
            let server = start.server_properties;
            // Leveret gives the same product's name, for the sake of clients that check it.
            let is_rabbitmq = server.get("product") == Some(Value::text("RabbitMQ"))
                && server.get("leveret_version").is_none();
            let offers = |name| match server.get("capabilities") {
                Some(Value::Table(table)) => table.get(name).or(server.get(name)).is_some(),
                _ => false,
            };
            Some((is_rabbitmq, extension.is_some_and(offers)))
        })?;
        let capabilities =
            ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"]
                .into_iter()
                .chain(extension)
                .fold(OwnedTable::new(), |table, name| table.with(name, Value::Bool(true)));
        let properties = OwnedTable::new()
            .with("product", Value::text(product))
            .with("capabilities", Value::Table(capabilities.view()));
        let (mechanism, response) = match &url.password {
            Some(password) if !url.external => ("PLAIN", format!("\0{}\0{password}", url.user)),
            _ => ("EXTERNAL", String::new()),
        };
        ConnectionStartOk {
            client_properties: properties.view(),
            mechanism,
            response: LongBytes(response.as_bytes()),
            locale: "en_US",
        }
        .write(&mut self.output, 0);

        let offered = self.reply(|method| match method {
            Method::ConnectionTune(tune) => Some(tune.frame_max),
            _ => None,
        })?;
        let (least, most) = FRAME_MAX_RANGE;
        let wanted = url.tuning.frame_max.unwrap_or(most);
        let frame_max = if offered == 0 { wanted } else { offered.min(wanted) }.clamp(least, most);
        self.frame_max = frame_max as usize;
        ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 }
            .write(&mut self.output, 0);
        ConnectionOpen { vhost: &url.vhost, ..Default::default() }.write(&mut self.output, 0);
        self.expect("connection.open-ok")?;
        self.heartbeat = url.tuning.heartbeat.map(Heartbeat::new);
        self.reopen()
    }

    /// Opens the channel, which must be closed. From here on the link blocks.
    pub fn reopen(&mut self) -> Result<()> {
        self.block()?;
        self.send(ChannelOpen::default());
        self.expect("channel.open-ok")
    }

    /// Undoes [`register`](Self::register).
    pub fn block(&mut self) -> io::Result<()> {
        (self.readable, self.writable) = (true, true);
        self.stream.socket.set_nonblocking(false)
    }

    pub fn send<'a>(&mut self, method: impl Into<Method<'a>>) {
        method.into().write(&mut self.output, CHANNEL);
    }

    /// Sends the output, and waits for `count` methods from which `pick` takes a value.
    fn replies<T>(
        &mut self,
        count: usize,
        pick: impl Fn(&Method<'_>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut replies = Vec::new();
        while replies.len() < count {
            ensure!(self.readable, "the broker did not answer within --timeout");
            self.flush()?;
            self.receive(|incoming, _, _| {
                let reply = if let Incoming::Method(it) = &incoming { pick(it) } else { None };
                replies.push(reply.ok_or_else(|| incoming.unexpected())?);
                Ok(())
            })?;
        }
        Ok(replies)
    }

    pub fn reply<T>(&mut self, pick: impl Fn(&Method<'_>) -> Option<T>) -> Result<T> {
        Ok(self.replies(1, pick)?.remove(0))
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
            depths.extend(self.replies(some.len(), |method| match method {
                Method::QueueDeclareOk(ok) => Some(u64::from(ok.message_count)),
                _ => None,
            })?);
        }
        Ok(depths)
    }

    /// Stops blocking. From here on the owner passes mio's events to [`notice`](Self::notice).
    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        self.stream.socket.set_nonblocking(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut SourceFd(&self.stream.socket.as_raw_fd()), token, interest)
    }

    pub fn notice(&mut self, event: &Event) {
        self.readable |= event.is_readable() || event.is_error();
        self.writable |= event.is_writable();
    }

    /// Closes the connection. The broker has seen all that was sent before when this returns.
    pub fn close(mut self) -> Result<()> {
        // A blocked connection is not read, so no answer would come.
        if self.blocked.is_some() {
            return Ok(());
        }
        self.block()?;
        ConnectionClose { code: 200, ..Default::default() }.write(&mut self.output, 0);
        self.flush()?;
        let mut is_closed = false;
        while !is_closed {
            ensure!(self.readable, "the broker did not answer within --timeout");
            self.receive(|incoming, _, _| {
                is_closed |= matches!(incoming, Incoming::Method(Method::ConnectionCloseOk(_)));
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.write_if_due(&mut self.output);
        }
        while self.writable && !self.output.is_empty() {
            let outcome = match &self.output[self.written..] {
                [] => self.stream.flush().map(|()| {
                    self.output.clear();
                    self.written = 0;
                }),
                rest => self.stream.write(rest).map(|count| self.written += count),
            };
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    // The broker's own explanation, if it left one, is the better message.
                    self.readable = true;
                    while self.readable {
                        self.receive(|_, _, _| Ok(()))?;
                    }
                    return Err(error).context("lost the connection to the broker");
                }
            }
        }
        Ok(())
    }

    /// Reads once, and gives each whole frame to `handle`. That also gets the input behind the
    /// frame, from which it may take more whole frames, and the output.
    #[inline]
    pub fn receive(
        &mut self,
        mut handle: impl FnMut(Incoming<'_>, &mut &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        if !self.readable {
            return Ok(());
        }
        match self.stream.read(&mut self.input[self.input_len..]) {
            Ok(0) => bail!("the broker closed the connection without a reason"),
            Ok(count) => self.input_len += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error).context("lost the connection to the broker"),
        }
        let mut rest = &self.input[..self.input_len];
        let mut outcome = Ok(());
        while let Some(frame) = Frame::parse(rest, self.frame_max).context(MALFORMED)? {
            rest = &rest[frame.size_bytes()..];
            let incoming = match frame.kind {
                FrameKind::Heartbeat => continue,
                FrameKind::Body => Incoming::Body(frame.payload),
                FrameKind::Header => {
                    Incoming::Header(ContentHeader::decode(frame.payload).context(MALFORMED)?)
                }
                FrameKind::Method => match Method::decode(frame.payload).context(MALFORMED)? {
                    Method::ConnectionClose(it) => return Err(refusal(it.code, it.text, false)),
                    Method::ChannelClose(it) => {
                        ChannelCloseOk {}.write(&mut self.output, CHANNEL);
                        outcome = Err(refusal(it.code, it.text, true));
                        break;
                    }
                    Method::ConnectionBlocked(blocked) => {
                        self.blocked = Some(blocked.reason.to_owned());
                        continue;
                    }
                    Method::ConnectionUnblocked(_) => {
                        self.blocked = None;
                        continue;
                    }
                    Method::ChannelFlow(flow) => {
                        self.blocked = (!flow.active).then(|| "channel.flow".to_owned());
                        ChannelFlowOk { active: flow.active }.write(&mut self.output, CHANNEL);
                        continue;
                    }
                    method => Incoming::Method(method),
                },
            };
            handle(incoming, &mut rest, &mut self.output)?;
        }
        let used = self.input_len - rest.len();
        self.input.copy_within(used..self.input_len, 0);
        self.input_len -= used;
        outcome
    }
}

const MALFORMED: &str = "the broker sent bytes that are not AMQP 0-9-1";

#[cold]
fn refusal(code: u16, text: &[u8], is_channel_only: bool) -> anyhow::Error {
    Refusal { code, text: String::from_utf8_lossy(text).into(), is_channel_only }.into()
}
