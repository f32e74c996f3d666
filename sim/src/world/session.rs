//! A client's side of one connection: the handshake, the channels and the closing.

use std::collections::BTreeMap;

use leveret_core::wire::*;

use super::channel::{Channel, Context, Names};
use crate::scenario::op::{CAPABILITIES, Connect, Greeting, SHOVEL_CAPABILITY, Settled};
use crate::scenario::{Op, Step, secret};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshake,
    Open,
    Closing,
    Ended,
}

#[derive(Debug)]
pub(crate) struct Session {
    options: Connect,
    phase: Phase,
    /// What this side agrees to, unless `options` says otherwise.
    tuning: ConnectionTuneOk,
    frame_max_bytes: usize,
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
        let is_eager = options.eager || options.manual;
        let parts =
            options.handshake.filter(|_| options.manual).unwrap_or(if is_eager { 4 } else { 1 });
        let phase = if is_eager { Phase::Open } else { Phase::Handshake };
        let frame_max = if tuning.frame_max == 0 { offer.1 } else { tuning.frame_max };
        let (frame_max_bytes, channels) = (frame_max.max(4096) as usize, BTreeMap::new());
        let session = Self { options, phase, tuning, frame_max_bytes, channels, read: 0 };
        let handshake = [Self::greet, Self::log_in, Self::tune, Self::open];
        handshake.iter().take(parts.into()).for_each(|part| part(&session, out));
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
        if self.options.manual { 0 } else { u64::from(self.options.heartbeat) * 1000 }
    }

    fn greet(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(match self.options.greeting {
            Greeting::Current => PROTOCOL_HEADER,
            Greeting::Older => b"AMQP\x01\x01\x00\x09",
            Greeting::Http => b"GET / HTTP/1.1\r\n",
        });
    }

    fn user(&self) -> &str {
        self.options.user.as_deref().unwrap_or("guest")
    }

    fn log_in(&self, out: &mut Vec<u8>) {
        let (user, Connect { token, scopes, wrong_password, .. }) = (self.user(), &self.options);
        let password = &secret::write(user, *token, scopes, *wrong_password)[..];
        let (mechanism, response) = if self.options.amqplain {
            let table = OwnedTable::new()
                .with("LOGIN", Value::text(user))
                .with("PASSWORD", Value::String(password));
            ("AMQPLAIN", table.view().as_bytes().to_vec())
        } else {
            ("PLAIN", [b"\0", user.as_bytes(), b"\0", password].concat())
        };
        let Connect { no_capabilities, lacks, shovel, .. } = &self.options;
        let has = |name| !no_capabilities && !lacks.iter().any(|it| it == name);
        let capabilities: OwnedTable = (CAPABILITIES.into_iter())
            .map(|name| (name, Value::Bool(has(name))))
            .chain(shovel.then_some((SHOVEL_CAPABILITY, Value::Bool(true))))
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
    }

    fn open(&self, out: &mut Vec<u8>) {
        let vhost = self.options.vhost.as_deref().unwrap_or("/");
        ConnectionOpen { vhost, ..Default::default() }.write(out, 0);
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        if self.is_open() {
            goodbye().write(out, 0);
            self.phase = Phase::Closing;
        }
    }

    /// Takes a step, or returns false if it must wait for an answer from the broker.
    pub fn perform(&mut self, step: &Step, names: &mut Names, out: &mut Vec<u8>) -> bool {
        match &step.op {
            _ if !self.is_open() => return false,
            Op::Close(_) if self.options.manual => goodbye().write(out, 0),
            Op::Close(_) => self.close(out),
            Op::CloseOk(_) if self.options.manual => ConnectionCloseOk {}.write(out, 0),
            Op::CloseOk(_) => {}
            Op::Heartbeat(_) => write_heartbeat(out),
            Op::Raw(raw) => out.extend_from_slice(&raw.bytes),
            Op::UpdateSecret(it) => {
                let cause = it.cause.as_ref().filter(|_| it.wrong_password);
                let user = cause.or(it.user.as_ref()).map_or(self.user(), String::as_str);
                let secret = secret::write(user, it.token, &it.scopes, it.wrong_password);
                ConnectionUpdateSecret { secret: LongBytes(&secret), reason: b"" }.write(out, 0);
            }
            op => {
                let number = step.channel;
                let is_manual = self.options.manual;
                let frame_max = match op {
                    Op::Publish(it) if is_manual && it.chunk.is_some() => usize::MAX,
                    _ => self.frame_max_bytes,
                };
                let channel = self.channels.entry(number).or_insert_with(|| {
                    if !is_manual {
                        ChannelOpen::default().write(out, number);
                    }
                    Channel::new(is_manual)
                });
                return channel.perform(op, frame_max, &mut Context { number, names, out });
            }
        }
        true
    }

    pub fn name_delivery(&self, step: &Step) -> Option<Settled> {
        self.channels.get(&step.channel)?.name_delivery(&step.op)
    }

    pub fn channel_with(&self, settlement: &Op) -> Option<u16> {
        self.channels.iter().find(|it| it.1.name_delivery(settlement).is_some()).map(|it| *it.0)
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
                let message_id = names.learn_header(frame.payload);
                self.channels.entry(frame.channel).and_modify(|it| it.hear_header(message_id));
            }
        }
    }

    fn handle(&mut self, method: Method<'_>, context: &mut Context<'_>) {
        match (self.phase, method) {
            (Phase::Open, _) if self.options.manual && context.number == 0 => {}
            (Phase::Handshake, Method::ConnectionStart(_)) => self.log_in(context.out),
            (Phase::Handshake, Method::ConnectionTune(_)) => {
                self.tune(context.out);
                self.open(context.out);
            }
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

fn goodbye() -> ConnectionClose<'static> {
    ConnectionClose { code: 200, ..Default::default() }
}
