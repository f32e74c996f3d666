//! A connection: its frames, its handshake and its end.

use std::collections::BTreeMap;

use leveret_core::manage::LimitKind;
use leveret_core::wire::*;

use super::code::*;
use super::{
    ChannelId, Hazard, Model, NOT_PERMITTED, Owed, Peek, Refusal, Request, Ruling, Strike, reply,
    require,
};
use crate::recording::Conn;

const KNOWN_HEADERS: [&[u8; 8]; 2] = [PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09"];
const UNTUNED_FRAME_MAX_BYTES: usize = 8192;
/// How many closes are answered on a connection that is closing already.
const MAX_LATE_CLOSES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Header,
    StartOk,
    Password,
    TuneOk,
    Vhost,
    Open,
    /// The broker has raised an exception or answered a close, and waits for the client to go.
    Refused,
    /// Nothing more is read, and the socket closes when the output is written.
    Finished,
    Gone,
}

#[derive(Debug)]
pub(crate) struct Connection<'a> {
    pub phase: Phase,
    /// When the handshake began, or once it is over, when the closing did.
    pub since_ms: u64,
    /// When the broker last had bytes from the client, or began to listen again.
    pub heard_ms: u64,
    pub heartbeat_ms: u64,
    pub frame_max_bytes: usize,
    /// Whether the client has stopped reading, how often that has changed, and when it last did.
    pub stalled: bool,
    pub stalls: usize,
    pub stall_ms: u64,
    /// Whether the broker has stopped reading.
    pub paused: bool,
    /// When it last began to read again.
    pub resumed_ms: Option<u64>,
    /// An operator has done something that must close it.
    pub is_doomed: bool,
    pub strike: Option<Strike>,
    /// Its first bytes are not AMQP's.
    pub is_foreign: bool,
    pub has_hung_up: bool,
    pub wants_cancels: bool,
    pub wants_blocked: bool,
    /// When the broker last took a content frame.
    pub(super) content_ms: u64,
    pub(super) user: &'a [u8],
    pub(super) vhost: &'a str,
    pub channels: BTreeMap<u16, ChannelId>,
    pub(super) wants_login_refusal: bool,
    /// Whether its login names a user and has the right password.
    pub(super) is_genuine: bool,
    pub(super) mechanism: &'static str,
    pub(super) properties: Table<'a>,
    pub(super) opened_wall_ms: u64,
    pub(super) channel_max: u16,
    late_closes: usize,
    sent: &'a [u8],
    fed: usize,
    pub(super) taken: usize,
}

impl<'a> Connection<'a> {
    fn next_frame(&self) -> Result<Option<Frame<'a>>, FrameError> {
        Frame::parse(&self.sent[self.taken..self.fed], self.frame_max_bytes)
    }

    /// Whether the broker has a whole frame that it should act on.
    pub fn has_frame(&self) -> bool {
        (Phase::StartOk..Phase::Finished).contains(&self.phase) && self.next_frame() != Ok(None)
    }

    /// If the next frame is a content header: where it is, and the size of its message.
    pub fn next_content(&self) -> Option<(usize, usize)> {
        let frame = self.next_frame().ok()?.filter(|frame| frame.kind == FrameKind::Header)?;
        let body_bytes = ContentHeader::decode(frame.payload).ok()?.body_bytes as usize;
        Some((self.taken, frame.payload.len().saturating_add(body_bytes)))
    }

    pub fn is_at_get(&self) -> bool {
        matches!(self.next_frame(), Ok(Some(frame)) if MethodId::of_payload(frame.payload) == BasicGet::ID)
    }

    /// The input that the broker has been given and has not acted on.
    pub fn waiting_bytes(&self) -> usize {
        self.fed - self.taken
    }

    /// The most input that the broker may be holding.
    pub fn buffer_bytes(&self) -> usize {
        if self.fed > self.taken { self.fed } else { 0 }
    }

    pub(super) fn is_shovel(&self) -> bool {
        matches!(self.properties.get("capabilities"), Some(Value::Table(it))
            if it.get("leveret.shovel") == Some(Value::Bool(true)))
    }

    pub fn user_name(&self) -> String {
        String::from_utf8_lossy(self.user).into()
    }

    pub fn vhost(&self) -> &'a str {
        self.vhost
    }
}

impl<'a> Model<'a> {
    pub fn open(&mut self, conn: Conn) {
        self.present.push(conn);
        self.connections.push(Connection {
            phase: Phase::Header,
            since_ms: self.now_ms,
            heard_ms: self.now_ms,
            heartbeat_ms: 0,
            frame_max_bytes: UNTUNED_FRAME_MAX_BYTES,
            stalled: false,
            stalls: 0,
            stall_ms: 0,
            paused: false,
            resumed_ms: None,
            is_doomed: false,
            strike: None,
            is_foreign: false,
            has_hung_up: false,
            is_genuine: false,
            mechanism: "",
            properties: Table::default(),
            opened_wall_ms: self.wall_ms(),
            wants_cancels: false,
            wants_blocked: false,
            content_ms: 0,
            user: b"",
            vhost: "",
            channels: BTreeMap::new(),
            wants_login_refusal: false,
            channel_max: 0,
            late_closes: 0,
            sent: &self.recording.streams[conn].sent,
            fed: 0,
            taken: 0,
        });
    }

    pub fn stall(&mut self, conn: Conn, stalled: bool) {
        let connection = &mut self.connections[conn];
        connection.stalls += usize::from(connection.stalled != stalled);
        (connection.stalled, connection.stall_ms) = (stalled, self.now_ms);
    }

    /// Notes that bytes have reached the broker. The protocol header is answered at once.
    pub fn feed(&mut self, conn: Conn, end: usize) -> Option<Request<'a>> {
        let connection = &mut self.connections[conn];
        (connection.fed, connection.heard_ms) = (end, self.now_ms);
        (connection.phase == Phase::Header && end >= PROTOCOL_HEADER.len()).then(|| {
            let connection = &mut self.connections[conn];
            (connection.phase, connection.taken) = (Phase::StartOk, PROTOCOL_HEADER.len());
            if !KNOWN_HEADERS.iter().any(|it| connection.sent.starts_with(*it)) {
                connection.is_foreign = true;
                self.end(conn, Phase::Finished);
                return self.rule(conn, 0, "another protocol", Ok(Owed::Nothing));
            }
            self.rule(conn, 0, "the protocol header", reply("connection.start"))
        })
    }

    /// Closes a connection for a shutdown or an operator.
    pub fn force_close(&mut self, conn: Conn) -> Request<'a> {
        self.rule(conn, 0, "a forced close", Err(Refusal(CONNECTION_FORCED, "it is told to")))
    }

    /// Closes a connection for sitting on memory that others wait for.
    pub fn evict(&mut self, conn: Conn) -> Request<'a> {
        self.rule(conn, 0, "the memory limit", Err(Refusal(RESOURCE_ERROR, "it hoards memory")))
    }

    /// Closes a channel if it has a consumer that its user may no longer have, or a delivery that
    /// has waited too long for its ack.
    pub fn close_unasked(&mut self, conn: Conn, channel: u16) -> Option<Request<'a>> {
        let &id = self.connections[conn].channels.get(&channel)?;
        if !self.forbidden_consumers(id).is_empty() {
            let refusal = Refusal(ACCESS_REFUSED, NOT_PERMITTED);
            return Some(self.rule(conn, channel, "a change of permissions", Err(refusal)));
        }
        let refusal = Refusal(PRECONDITION_FAILED, "a delivery waits too long for its ack");
        (self.ack_deadline_ms(id)? <= self.now_ms)
            .then(|| self.rule(conn, channel, "a late ack", Err(refusal)))
    }

    /// Notes that the broker is about to take all that a lost connection has sent.
    pub fn hang_up(&mut self, conn: Conn) {
        self.connections[conn].has_hung_up = true;
        let Connection { fed, taken, paused, .. } = self.connections[conn];
        let is_blocked = paused && self.connections[conn].next_content().is_some();
        self.hazards.note(Hazard::BlockedConnectionDies, is_blocked);
        self.last_words_bytes += 2 * (fed - taken) * self.all_queues().count();
    }

    /// Applies the connection's next frame, which [`Connection::has_frame`] says is there.
    pub fn take_frame(&mut self, conn: Conn, peek: Peek<'_, 'a>) -> Request<'a> {
        let connection = &mut self.connections[conn];
        let phase = connection.phase;
        let Ok(Some(frame)) = connection.next_frame() else {
            let ruling = require(phase == Phase::Refused, FRAME_ERROR, "the bytes are no frame");
            let request = self.rule(conn, 0, "a bad frame", ruling.map(|()| Owed::Nothing));
            self.end(conn, Phase::Finished);
            return request;
        };
        connection.taken += frame.size_bytes();
        let method = (frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload));
        let decoded = method.and_then(Result::ok);
        let ruling = match (phase, frame.kind, frame.channel) {
            (Phase::Refused, FrameKind::Method, 0) => self.hear_last_word(conn, frame),
            (Phase::Refused, ..) | (_, FrameKind::Heartbeat, 0) => Ok(Owed::Nothing),
            (_, FrameKind::Method, 0) => readable(decoded).and_then(|it| self.converse(conn, it)),
            (Phase::Open, FrameKind::Method | FrameKind::Header | FrameKind::Body, 1..) => {
                match self.connections[conn].channels.get(&frame.channel) {
                    Some(&channel) => self.use_channel(channel, frame, decoded, peek),
                    None => self.open_channel(conn, frame, decoded),
                }
            }
            _ => Err(Refusal(UNEXPECTED_FRAME, "such a frame cannot come on that channel now")),
        };
        let (name, blame) = match (decoded, frame.kind) {
            (Some(method), _) => (method.name(), method.id()),
            (None, FrameKind::Header | FrameKind::Body) => ("content", BasicPublish::ID),
            (None, _) => ("a frame", MethodId::default()),
        };
        // For a frame out of place, RabbitMQ blames now one method and now another.
        let clear =
            matches!(ruling, Err(Refusal(..500 | NOT_IMPLEMENTED, _))) && phase != Phase::StartOk;
        Request { blame: clear.then_some(blame), ..self.rule(conn, frame.channel, name, ruling) }
    }

    /// Carries out any exception in `ruling`.
    pub(super) fn rule(
        &mut self,
        conn: Conn,
        channel: u16,
        name: &'static str,
        ruling: Ruling<Owed<'a>>,
    ) -> Request<'a> {
        let owed =
            ruling.unwrap_or_else(|refusal| match self.connections[conn].channels.get(&channel) {
                Some(&id) if (400..500).contains(&refusal.0) => {
                    self.channels[id].refused_with = refusal.0;
                    self.close_channel(id);
                    Owed::Exception { channel, refusal }
                }
                _ => {
                    self.end(conn, Phase::Refused);
                    Owed::Exception { channel: 0, refusal }
                }
            });
        Request { conn, channel, name, blame: None, owed }
    }

    /// Moves on to a closing phase. The first such move releases all that the connection holds.
    pub fn end(&mut self, conn: Conn, phase: Phase) {
        self.present.retain(|&other| other != conn || phase != Phase::Gone);
        let connection = &mut self.connections[conn];
        if std::mem::replace(&mut connection.phase, phase) > Phase::Open {
            return;
        }
        connection.since_ms = self.now_ms;
        for channel in std::mem::take(&mut connection.channels).into_values() {
            self.close_channel(channel);
        }
        for id in 0..self.queues.len() {
            if self.queues[id].owner == Some(conn) {
                let client = |conn: Conn| self.recording.streams[conn].client;
                let has_heir =
                    self.present.iter().any(|&it| it > conn && client(it) == client(conn));
                self.hazards.note(Hazard::ConnectionNamesake, has_heir && !self.queues[id].deleted);
                self.remove_queue(id);
            }
        }
    }

    fn hear_last_word(&mut self, conn: Conn, frame: Frame<'a>) -> Ruling<Owed<'a>> {
        let id = MethodId::of_payload(frame.payload);
        self.connections[conn].late_closes += usize::from(id == ConnectionClose::ID);
        if id == ConnectionCloseOk::ID || self.connections[conn].late_closes == MAX_LATE_CLOSES {
            self.end(conn, Phase::Finished);
        }
        if id == ConnectionClose::ID { reply("connection.close-ok") } else { Ok(Owed::Nothing) }
    }

    fn converse(&mut self, conn: Conn, method: Method<'a>) -> Ruling<Owed<'a>> {
        let (connection, config) = (&mut self.connections[conn], &self.recording.config);
        match (connection.phase, method) {
            (_, Method::ConnectionClose(_)) => {
                self.end(conn, Phase::Refused);
                reply("connection.close-ok")
            }
            (Phase::StartOk, Method::ConnectionStartOk(start)) => self.log_in(conn, start),
            (Phase::TuneOk, Method::ConnectionTuneOk(tune)) => {
                let frame_max =
                    if tune.frame_max == 0 { config.frame_max_bytes } else { tune.frame_max };
                let agreed = (4096..=config.frame_max_bytes).contains(&frame_max)
                    && tune.channel_max <= config.channel_max;
                require(agreed, NOT_ALLOWED, "the tuning is outside the offer")?;
                connection.channel_max =
                    if tune.channel_max == 0 { config.channel_max } else { tune.channel_max };
                connection.frame_max_bytes = frame_max as usize;
                connection.heartbeat_ms = u64::from(tune.heartbeat) * 1000;
                (connection.phase, connection.heard_ms) = (Phase::Vhost, self.now_ms);
                Ok(Owed::Nothing)
            }
            (Phase::Vhost, Method::ConnectionOpen(open)) => {
                require(
                    self.vhosts.contains_key(open.vhost),
                    NOT_ALLOWED,
                    "there is no such vhost",
                )?;
                require(
                    self.access.admits(connection.user, open.vhost),
                    NOT_ALLOWED,
                    NOT_PERMITTED,
                )?;
                let user = connection.user;
                let count = || self.open_connections().filter(|it| it.vhost == open.vhost).count();
                self.access.limit(LimitKind::VhostConnections, open.vhost.as_bytes(), count)?;
                let count = || self.open_connections().filter(|it| it.user == user).count();
                self.access.limit(LimitKind::UserConnections, user, count)?;
                self.ledger.totals.connections_opened += 1;
                let connection = &mut self.connections[conn];
                (connection.phase, connection.vhost) = (Phase::Open, open.vhost);
                reply("connection.open-ok")
            }
            (Phase::Open, Method::ConnectionUpdateSecret(_)) => {
                reply("connection.update-secret-ok")
            }
            (Phase::Open, _) => Err(Refusal(CHANNEL_ERROR, "it does not belong on channel 0")),
            _ => Err(Refusal(COMMAND_INVALID, "the handshake has no place for it")),
        }
    }

    fn open_channel(
        &mut self,
        conn: Conn,
        frame: Frame<'a>,
        method: Option<Method<'a>>,
    ) -> Ruling<Owed<'a>> {
        let connection = &self.connections[conn];
        require(frame.kind == FrameKind::Method, UNEXPECTED_FRAME, "no publish is under way")?;
        match readable(method)? {
            Method::ChannelOpen(_) => {
                let has_room = connection.channels.len() < connection.channel_max.into();
                require(has_room, NOT_ALLOWED, "it has all the channels that were agreed")?;
                let own = || self.open_connections().filter(|it| it.user == connection.user);
                let count = || own().map(|it| it.channels.len()).sum();
                self.access.limit(LimitKind::UserChannels, connection.user, count)?;
                self.ledger.totals.channels_opened += 1;
                self.connections[conn].channels.insert(frame.channel, self.channels.len());
                self.channels.push(super::Channel::new(conn, frame.channel));
                reply("channel.open-ok")
            }
            Method::ChannelCloseOk(_) => Ok(Owed::Nothing),
            _ => Err(Refusal(CHANNEL_ERROR, "the channel is not open")),
        }
    }
}

pub(super) fn readable(method: Option<Method<'_>>) -> Ruling<Method<'_>> {
    method.ok_or(Refusal(FRAME_ERROR, "the method cannot be decoded"))
}
