//! One connection: its phase, its input, and what it has agreed with the broker.

use std::collections::BTreeMap;

use leveret_core::manage::{Client, IncidentKind};
use leveret_core::wire::*;

use super::chaos::{Chaos, InjectedFault};
use super::token::TokenLogin;
use crate::model::engine::{Engine, Principal, User};
use crate::model::env::Env;
use crate::model::ids::ChannelId;
use crate::recording::{Conn, Streams};

const KNOWN_HEADERS: [&[u8; 8]; 2] = [PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09"];

/// The phases before `Open` are named after what the broker waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Header,
    StartOk,
    Password,
    TuneOk,
    Vhost,
    Open,
    /// The broker has raised an exception or answered a close, and waits for the client to go.
    Closing,
    /// Nothing more is read, and the socket closes when the output is written.
    Finished,
    Gone,
}

#[derive(Debug)]
pub(crate) struct Connection<'a> {
    pub id: Conn,
    pub streams: &'a Streams,
    pub phase: Phase,
    /// When the handshake began, or once it is over, when the closing did.
    pub since_ms: u64,
    pub opened_wall_ms: u64,
    pub channels: BTreeMap<u16, ChannelId>,

    // What the handshake has settled.
    pub user: &'a [u8],
    pub token: Option<TokenLogin<'a>>,
    pub vhost: &'a str,
    pub mechanism: &'static str,
    pub properties: Table<'a>,
    pub heartbeat_ms: u64,
    pub frame_max_bytes: usize,
    pub channel_max: u16,
    pub wants_cancels: bool,
    pub wants_blocked: bool,
    pub(super) has_valid_credentials: bool,

    /// When the broker last received bytes from the client, or began to read again.
    pub received_ms: u64,
    /// When the broker last took a content frame.
    pub(super) content_ms: u64,
    /// Whether the client has stopped reading, how often that has changed, and when it last did.
    pub stalled: bool,
    pub stalls: usize,
    pub stall_ms: u64,
    /// Whether the broker has stopped reading, and when it last began to read again.
    pub paused: bool,
    pub resumed_ms: Option<u64>,

    /// An operator has done something for which the broker must close it.
    pub must_close: bool,
    pub has_wrong_protocol: bool,
    pub has_hung_up: bool,
    /// How many closes have come while it was closing already.
    pub(super) late_closes: usize,
    pub(super) chaos: Chaos,
    /// How much of the client's bytes the broker has been given, and how much it has acted on.
    received: usize,
    taken: usize,
}

impl<'a> Connection<'a> {
    pub(super) fn new(id: Conn, env: &Env<'a>) -> Self {
        Self {
            id,
            streams: &env.recording.streams[id],
            phase: Phase::Header,
            since_ms: env.now_ms(),
            opened_wall_ms: env.clocks.wall_ms(),
            channels: BTreeMap::new(),
            user: b"",
            token: None,
            vhost: "",
            mechanism: "",
            properties: Table::default(),
            heartbeat_ms: 0,
            frame_max_bytes: env.config().login_frame_max_bytes as usize,
            channel_max: 0,
            wants_cancels: false,
            wants_blocked: false,
            has_valid_credentials: false,
            received_ms: env.now_ms(),
            content_ms: 0,
            stalled: false,
            stalls: 0,
            stall_ms: 0,
            paused: false,
            resumed_ms: None,
            must_close: false,
            has_wrong_protocol: false,
            has_hung_up: false,
            late_closes: 0,
            chaos: Chaos::default(),
            received: 0,
            taken: 0,
        }
    }

    pub(super) fn set_stalled(&mut self, stalled: bool, now_ms: u64) {
        self.stalls += usize::from(self.stalled != stalled);
        (self.stalled, self.stall_ms) = (stalled, now_ms);
    }

    pub(super) fn set_paused(&mut self, paused: bool, now_ms: u64) {
        (self.paused, self.received_ms) = (paused, now_ms);
        if !paused {
            self.resumed_ms = Some(now_ms);
        }
    }

    pub(super) fn receive(&mut self, end: usize, now_ms: u64) {
        (self.received, self.received_ms) = (end, now_ms);
    }

    /// Returns whether the protocol header has just become complete.
    pub(super) fn take_protocol_header(&mut self) -> bool {
        let is_complete = self.phase == Phase::Header && self.received >= PROTOCOL_HEADER.len();
        if is_complete {
            (self.phase, self.taken) = (Phase::StartOk, PROTOCOL_HEADER.len());
            self.has_wrong_protocol =
                !KNOWN_HEADERS.iter().any(|it| self.streams.sent.starts_with(*it));
        }
        is_complete
    }

    fn next_frame(&self) -> Result<Option<Frame<'a>>, FrameError> {
        Frame::parse(&self.streams.sent[self.taken..self.received], self.frame_max_bytes)
    }

    /// Whether the broker has a whole frame, or bytes that are none, to act on.
    pub fn has_frame(&self) -> bool {
        (Phase::StartOk..Phase::Finished).contains(&self.phase) && self.next_frame() != Ok(None)
    }

    /// `None` if the bytes are no frame. The caller has checked [`has_frame`](Self::has_frame).
    pub(super) fn take_frame(&mut self) -> Option<Frame<'a>> {
        let frame = self.next_frame().ok()?.expect("the judge has checked that a frame is there");
        self.taken += frame.size_bytes();
        Some(frame)
    }

    /// If the next frame is a content header: where it is, and the size of its message.
    pub fn next_content(&self) -> Option<(usize, usize)> {
        let frame = self.next_frame().ok()?.filter(|frame| frame.kind == FrameKind::Header)?;
        let body_bytes = ContentHeader::decode(frame.payload).ok()?.body_bytes as usize;
        Some((self.taken, frame.payload.len().saturating_add(body_bytes)))
    }

    /// Whether the next frame is a `basic.get`.
    pub fn is_at_get(&self) -> bool {
        matches!(self.next_frame(), Ok(Some(frame)) if MethodId::of_payload(frame.payload) == BasicGet::ID)
    }

    /// The input that the broker has acted on.
    pub fn taken_bytes(&self) -> usize {
        self.taken
    }

    /// The input that the broker has been given and has not acted on.
    pub fn waiting_bytes(&self) -> usize {
        self.received - self.taken
    }

    /// The most input that the broker may be holding.
    pub fn buffer_bytes(&self) -> usize {
        if self.received > self.taken { self.received } else { 0 }
    }

    /// The last fault that chaos has injected into it.
    pub fn fault(&self) -> Option<InjectedFault> {
        self.chaos.last_fault()
    }

    pub(super) fn has_capability(&self, name: &str) -> bool {
        matches!(self.properties.get("capabilities"), Some(Value::Table(it))
            if it.get(name) == Some(Value::Bool(true)))
    }

    pub(super) fn is_shovel(&self) -> bool {
        self.has_capability("leveret.shovel")
    }

    pub(super) fn principal(&self) -> Principal<'a> {
        let user = self.token.map_or(User::Named(self.user), |it| User::Bearer(it.token));
        Principal { user, vhost: self.vhost }
    }

    pub fn has_expired_token(&self, now_ms: u64) -> bool {
        self.token.is_some_and(|it| it.deadline_ms <= now_ms)
    }

    /// The next frame, if it is a method.
    pub fn next_method(&self) -> Option<(u16, Method<'a>)> {
        let frame = self.next_frame().ok()?.filter(|frame| frame.kind == FrameKind::Method)?;
        Some((frame.channel, Method::decode(frame.payload).ok()?))
    }

    pub fn user_name(&self) -> String {
        String::from_utf8_lossy(self.user).into()
    }

    pub fn client(&self, channel: u16) -> Client {
        let name = self.properties.get("connection_name").and_then(|it| it.as_str()).unwrap_or("");
        Client { peer: self.streams.peer, user: self.user_name(), name: name.into(), channel }
    }

    pub(super) fn note_incident(
        &self,
        channel: u16,
        (kind, headers): (IncidentKind, Option<Table<'_>>),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let client = Some(self.client(channel));
        engine.stats.incidents.note(self.vhost, (kind, 1), client, headers, &env.clocks);
    }
}
