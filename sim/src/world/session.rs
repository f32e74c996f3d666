//! A client's side of one connection: the handshake, the channels and the closing.

use std::collections::BTreeMap;

use leveret_core::wire::*;

use super::channel::{Channel, Context, Names};
use crate::scenario::op::{Connect, Greeting};
use crate::scenario::{Op, PASSWORD, Step, WRONG_PASSWORD};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshake,
    Open,
    Closing,
    Ended,
}

#[derive(Debug)]
pub(super) struct Session {
    options: Connect,
    phase: Phase,
    /// What this side agrees to, unless `options` says otherwise.
    tuning: ConnectionTuneOk,
    channels: BTreeMap<u16, Channel>,
    /// How much of the broker's output has been read.
    read: usize,
}

impl Session {
    /// `offer` is what the broker is going to propose, which an eager client does not wait for.
    pub fn new(options: Connect, offer: (u16, u32), out: &mut Vec<u8>) -> Self {
        let tuning = ConnectionTuneOk {
            channel_max: options.channel_max.unwrap_or(offer.0),
            frame_max: options.frame_max.unwrap_or(offer.1),
            heartbeat: options.heartbeat,
        };
        let phase = if options.eager { Phase::Open } else { Phase::Handshake };
        let session = Self { options, phase, tuning, channels: BTreeMap::new(), read: 0 };
        out.extend_from_slice(match session.options.greeting {
            Greeting::Current => PROTOCOL_HEADER,
            Greeting::Older => b"AMQP\x01\x01\x00\x09",
            Greeting::Http => b"GET / HTTP/1.1\r\n",
        });
        if session.options.eager {
            session.log_in(out);
            session.tune(out);
        }
        session
    }

    pub fn is_in_handshake(&self) -> bool {
        self.phase == Phase::Handshake
    }

    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    pub fn end(&mut self) {
        self.phase = Phase::Ended;
    }

    pub fn heartbeat_ms(&self) -> u64 {
        u64::from(self.options.heartbeat) * 1000
    }

    fn log_in(&self, out: &mut Vec<u8>) {
        let user = self.options.user.as_deref().unwrap_or("guest");
        let password = if self.options.wrong_password { WRONG_PASSWORD } else { PASSWORD };
        let (mechanism, response) = if self.options.amqplain {
            let table = OwnedTable::new()
                .with("LOGIN", Value::text(user))
                .with("PASSWORD", Value::String(password));
            ("AMQPLAIN", table.view().as_bytes().to_vec())
        } else {
            ("PLAIN", [b"\0", user.as_bytes(), b"\0", password].concat())
        };
        let capabilities: OwnedTable =
            ["consumer_cancel_notify", "authentication_failure_close", "connection.blocked"]
                .map(|name| (name, Value::Bool(!self.options.no_capabilities)))
                .into_iter()
                .chain(self.options.shovel.then_some(("leveret.shovel", Value::Bool(true))))
                .collect();
        let mut properties =
            OwnedTable::new().with("capabilities", Value::Table(capabilities.view()));
        if let Some(name) = &self.options.name {
            properties.push("connection_name", Value::text(name));
        }
        let (mechanism, response) = match &self.options.mechanism {
            Some(other) => (&**other, Vec::new()),
            None if self.options.garbled => (mechanism, b"?".into()),
            None => (mechanism, response),
        };
        let (client_properties, response) = (properties.view(), LongBytes(&response));
        ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" }.write(out, 0);
    }

    fn tune(&self, out: &mut Vec<u8>) {
        self.tuning.write(out, 0);
        let vhost = self.options.vhost.as_deref().unwrap_or("/");
        ConnectionOpen { vhost, ..Default::default() }.write(out, 0);
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.is_open() {
            ConnectionClose { code: 200, ..Default::default() }.write(out, 0);
            self.phase = Phase::Closing;
        }
    }

    /// Takes a step, or returns false if it must wait for an answer from the broker.
    pub fn perform(&mut self, step: &Step, names: &mut Names, out: &mut Vec<u8>) -> bool {
        match &step.op {
            _ if !self.is_open() => return false,
            Op::Close(_) => self.close(out),
            Op::Raw(raw) => out.extend_from_slice(&raw.bytes),
            Op::UpdateSecret(_) => {
                ConnectionUpdateSecret { secret: LongBytes(PASSWORD), reason: b"" }.write(out, 0);
            }
            op => {
                let number = step.channel;
                let frame_max = self.tuning.frame_max.max(4096) as usize;
                let channel = self.channels.entry(number).or_insert_with(|| {
                    ChannelOpen::default().write(out, number);
                    Channel::default()
                });
                return channel.perform(op, frame_max, &mut Context { number, names, out });
            }
        }
        true
    }

    /// Reads on in `output`, which is all that has arrived so far, and answers it.
    pub fn receive(&mut self, output: &[u8], names: &mut Names, out: &mut Vec<u8>) {
        // What cannot be read is left for the checkers to report.
        while let Some(unread) = output.get(self.read..).filter(|_| !self.has_ended())
            && let Ok(Some(frame)) = Frame::parse(unread, usize::MAX)
        {
            self.read += frame.size_bytes();
            if frame.kind == FrameKind::Method
                && let Ok(method) = Method::decode(frame.payload)
            {
                self.handle(method, &mut Context { number: frame.channel, names, out });
            } else if frame.kind == FrameKind::Header {
                names.learn_header(frame.payload);
            }
        }
    }

    fn handle(&mut self, method: Method<'_>, context: &mut Context<'_>) {
        match (self.phase, method) {
            (Phase::Handshake, Method::ConnectionStart(_)) => self.log_in(context.out),
            (Phase::Handshake, Method::ConnectionTune(_)) => self.tune(context.out),
            (Phase::Handshake, Method::ConnectionOpenOk(_)) => self.phase = Phase::Open,
            (_, Method::ConnectionCloseOk(_)) => self.end(),
            (_, Method::ConnectionClose(_)) => {
                ConnectionCloseOk {}.write(context.out, 0);
                if !self.is_in_handshake() {
                    self.end();
                }
            }
            (Phase::Open, _) => {
                if let Some(channel) = self.channels.get_mut(&context.number)
                    && !channel.hear(method, context)
                {
                    self.channels.remove(&context.number);
                }
            }
            _ => {}
        }
    }
}
