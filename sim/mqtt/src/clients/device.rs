//! An MQTT client with one id, through all of its connections and sessions.

use std::collections::VecDeque;
use std::mem;

use leveret_sim_kit::{Verdict, require};

use super::RECONNECT_MS;
use super::incoming::Incoming;
use super::line::Line;
use super::outgoing::{NOT_AUTHORIZED, Outgoing};
use crate::codec::{self, FAILURE, PUBREL, Packet, V3_1, V3_1_1, V5};
use crate::context::Context;
use crate::history::{Change, Connection, Message, NEVER, Session, Source};
use crate::marks::Mark;
use crate::model::lifetime;
use crate::network::{Owner, Wake};
use crate::scenario::{Connect, Disconnect, Step, Subscribe, WrongConnect};
use crate::{topics, wrong};

const CHECKER: &str = "sessions";
/// Publishes have lower ids.
const FIRST_CHANGE_ID: usize = 1_000;
/// A CONNACK must fit.
const MIN_PACKET_BYTES: u32 = 40;

#[derive(Default)]
pub struct Device {
    client: u32,
    /// It has one while it wants a connection.
    spec: Option<Connect>,
    line: Option<Line>,
    /// Those that it only reads until the broker closes them.
    abandoned: Vec<Line>,
    is_answered: bool,
    session: usize,
    incoming: Incoming,
    outgoing: Outgoing,
    steps: VecDeque<Step>,
    /// The changes of subscriptions that await their answers.
    asked: VecDeque<usize>,
    /// It asks for a clean session until it is answered.
    must_clean: bool,
    /// An operator deletes its session at some time.
    is_deletable: bool,
    connect_ms: u64,
    read_ms: u64,
    sent_ms: u64,
    wake_ms: u64,
}

impl Device {
    pub fn new(client: u32, is_deletable: bool) -> Self {
        Self { client, is_deletable, ..Self::default() }
    }

    /// Whether it has done all of its steps, and has all of their answers.
    pub fn is_idle(&self) -> bool {
        let is_done = self.is_answered && self.asked.is_empty() && self.outgoing.is_idle();
        self.steps.is_empty() && self.abandoned.is_empty() && (is_done || self.spec.is_none())
    }

    pub fn take_step(&mut self, step: &Step, cx: &mut Context) {
        match step {
            Step::Connect(it) => {
                self.abandon(cx);
                (self.spec, self.connect_ms) = (Some(it.clone()), 0);
                self.must_clean |= it.clean;
            }
            Step::Drop(it) => {
                if let Some(line) = self.line.take() {
                    cx.hang_up(line.socket, it.reset || !self.is_answered);
                }
                (self.is_answered, self.connect_ms) = (false, cx.now_ms() + u64::from(it.ms));
            }
            Step::Mute(_) => {
                self.abandon(cx);
                self.spec = None;
            }
            Step::StopReading(it) if self.is_answered => {
                let socket = self.line.as_ref().expect("it is answered").socket;
                let (now_ms, connection) = (cx.now_ms(), &mut cx.history.connections[socket]);
                connection.has_stopped_reading = true;
                connection.note_busy(now_ms, it.ms);
                self.read_ms = now_ms + u64::from(it.ms);
            }
            Step::StopReading(_) => {}
            Step::WrongConnect(it) => self.send_stranger(it, cx),
            other => self.steps.push_back(other.clone()),
        }
        cx.scheduler.after(0, Wake::Client(Owner::Mqtt(self.client)));
    }

    /// The script is over. From now on it stays connected, and acks at once.
    pub fn heal(&mut self, cx: &mut Context) {
        self.steps.retain(|it| matches!(it, Step::Publish(_) | Step::Subscribe(_)));
        let last = cx.history.connections.iter().rfind(|it| it.is_of(self.client));
        let Some(spec) = self.spec.clone().or(last.map(|it| it.spec().clone())) else {
            return self.steps.clear();
        };
        if self.line.is_none() || spec.hold_ms > 0 {
            self.take_step(&Connect { clean: false, hold_ms: 0, ..spec }.into(), cx);
        }
    }

    /// A CONNECT that is still on its way is withdrawn, or it could take over from a later one.
    fn abandon(&mut self, cx: &mut Context) {
        let Some(mut line) = self.line.take() else { return };
        if mem::take(&mut self.is_answered) {
            line.flush(cx);
            cx.history.connections[line.socket].left_ms = cx.now_ms();
            self.abandoned.push(line);
            cx.scheduler.after(0, Wake::Client(Owner::Mqtt(self.client)));
        } else {
            cx.hang_up(line.socket, true);
        }
    }

    fn send_stranger(&mut self, step: &WrongConnect, cx: &mut Context) {
        if cx.is_listening {
            let version = step.version as u8;
            let (bytes, codes, must_answer) =
                wrong::connect(step.nth, version, &topics::client_id(self.client));
            let connection =
                Connection { wrong: Some((codes, must_answer)), ..Connection::new(None) };
            let mut line = Line::new(cx.open(Owner::Mqtt(self.client), connection), version, 0);
            line.send(&bytes, cx);
            line.flush(cx);
            self.abandoned.push(line);
        }
    }

    pub fn wake(&mut self, cx: &mut Context) -> Verdict {
        let now_ms = cx.now_ms();
        for line in &mut self.abandoned {
            while line.receive(cx)?.is_some() {}
        }
        self.abandoned.retain(|it| !it.is_closed);
        if self.line.is_none() && self.spec.is_some() && self.connect_ms <= now_ms {
            self.connect(cx);
        }
        while let Some(line) = self.line.as_mut().filter(|_| self.read_ms <= now_ms) {
            match line.receive(cx)? {
                Some(packet) => self.handle(packet, cx)?,
                None if line.is_closed => {
                    (self.line, self.is_answered) = (None, false);
                    self.connect_ms = now_ms + RECONNECT_MS;
                }
                None => break,
            }
        }
        let act_ms = self.is_answered.then(|| self.act(cx)).flatten();
        let connect_ms = (self.line.is_none() && self.spec.is_some()).then_some(self.connect_ms);
        let read_ms = Some(self.read_ms).filter(|&ms| ms > now_ms);
        if let Some(due_ms) = [act_ms, connect_ms, read_ms].into_iter().flatten().min()
            && (self.wake_ms <= now_ms || due_ms < self.wake_ms)
        {
            self.wake_ms = due_ms;
            cx.scheduler.at(due_ms, Wake::Client(Owner::Mqtt(self.client)));
        }
        Ok(())
    }

    /// What its next CONNECT says.
    fn next_spec(&self, cx: &Context) -> Connect {
        let mut it = self.spec.clone().expect("it wants a connection");
        it.clean = self.must_clean || (it.clean && it.version < V5.into());
        if !it.clean && !self.outgoing.suits(it.version as u8, cx) {
            it.version = V5.into();
        }
        // MQTT 3.1 does not say whether a session is there, so a client must know.
        let mut earlier = cx.history.connections.iter().filter(|old| old.is_of(self.client));
        let may_lapse = self.is_deletable || earlier.any(|old| old.spec().version == V5.into());
        if it.version == V3_1.into() && !it.clean && may_lapse {
            it.version = V3_1_1.into();
        }
        if it.version < V5.into() {
            it.expiry_s = if it.clean { 0 } else { u32::MAX };
            (it.receive_max, it.packet_bytes, it.will_delay_s, it.refuses) = (0, 0, 0, false);
        } else if it.packet_bytes > 0 {
            it.packet_bytes = it.packet_bytes.max(MIN_PACKET_BYTES);
        }
        it
    }

    fn connect(&mut self, cx: &mut Context) {
        self.connect_ms = cx.now_ms() + RECONNECT_MS;
        if !cx.is_listening {
            return;
        }
        let (spec, number) = (self.next_spec(cx), cx.history.messages.len());
        let will = spec.will.then(|| Message {
            source: Source::Will(self.client),
            topic: topics::topic(spec.will_topic),
            qos: spec.will_qos as u8,
            retain: spec.will_retain,
            bytes: 8,
            expiry_s: 0,
            has_properties: spec.version == V5.into() && number % 2 == 0,
            connection: cx.sockets.len(),
            is_resent: false,
            is_refused: false,
            sent_ms: NEVER,
            acked_ms: NEVER,
        });
        let mut packet = codec::Connect {
            client_id: &topics::client_id(self.client),
            password: "guest",
            is_clean: spec.clean,
            keep_alive_s: spec.keep_alive_s as u16,
            properties: codec::unless_zero(&[
                (codec::SESSION_EXPIRY, spec.expiry_s),
                (codec::RECEIVE_MAXIMUM, spec.receive_max),
                (codec::MAXIMUM_PACKET_SIZE, spec.packet_bytes),
            ]),
            will: will.as_ref().map(|it| it.to_packet(number)),
        };
        if let Some(it) = &mut packet.will {
            it.properties.extend(codec::unless_zero(&[(codec::WILL_DELAY, spec.will_delay_s)]));
        }
        let connection =
            Connection { will: spec.will.then_some(number), ..Connection::new(Some(spec.clone())) };
        cx.history.messages.extend(will);
        let socket = cx.open(Owner::Mqtt(self.client), connection);
        let line = self.line.insert(Line::new(socket, spec.version as u8, spec.packet_bytes));
        line.send(&packet.encode(line.version), cx);
        line.flush(cx);
        (self.read_ms, self.sent_ms) = (0, cx.now_ms());
    }

    fn handle(&mut self, packet: Packet, cx: &mut Context) -> Verdict {
        let line = self.line.as_mut().expect("the packet came on it");
        let (now_ms, socket) = (cx.now_ms(), line.socket);
        let hold_ms = cx.history.connections[socket].spec().hold_ms;
        if !matches!(packet, Packet::Pingresp) {
            cx.history.connections[socket].note_busy(now_ms, hold_ms);
        }
        match packet {
            Packet::Connack { code: 1.., .. } | Packet::Disconnect { .. } => {}
            Packet::Connack { has_session, properties, .. } => {
                let receive_max = codec::numbers(&properties, codec::RECEIVE_MAXIMUM).next();
                self.take_session(has_session, receive_max, cx)?;
            }
            Packet::Publish(it) => self.incoming.handle_publish(it, (self.session, socket), cx)?,
            Packet::Ack { kind: PUBREL, id, .. } => {
                self.incoming.handle_release(id, now_ms + u64::from(hold_ms));
                cx.mark(Mark::Released);
            }
            Packet::Ack { kind, id, code } => {
                self.outgoing.handle_ack((kind, id, code), line, cx)?
            }
            Packet::Pingresp => self.outgoing.handle_pingresp(line, cx)?,
            Packet::Codes { id, codes } => {
                let at = self.asked.pop_front().filter(|at| at + FIRST_CHANGE_ID == id.into());
                let change = at.map(|at| &mut cx.history.sessions[self.session].changes[at]);
                let is_right = change.is_some_and(|it| {
                    it.answered_ms = now_ms;
                    match it.step.unsubscribe {
                        true if line.version == V5 => matches!(*codes, [0 | 0x11]),
                        true => codes.is_empty(),
                        false if it.step.forbidden && line.version == V5 => {
                            codes == [NOT_AUTHORIZED]
                        }
                        false if it.step.forbidden => codes == [FAILURE],
                        false => codes == [it.step.qos as u8],
                    }
                });
                require!(
                    is_right,
                    "Each change of a subscription is answered in order, and granted unless it is forbidden",
                    "connection {socket} gets {codes:?} for packet {id}"
                );
                cx.mark(Mark::Subscribed);
            }
        }
        Ok(())
    }

    fn take_session(&mut self, flag: bool, receive_max: Option<u32>, cx: &mut Context) -> Verdict {
        let line = self.line.as_mut().expect("the CONNACK came on it");
        let socket = line.socket;
        let lifetime::Presence { expected, may_be_another } =
            lifetime::presence(socket, &cx.history);
        let has_session = if line.version == V3_1 { expected == Some(true) } else { flag };
        require!(
            expected.is_none_or(|it| it == has_session),
            "A session is present until it is cleaned or has expired, and no longer",
            "connection {socket} is told {has_session}"
        );
        if has_session && may_be_another {
            self.must_clean = true;
            self.abandon(cx);
            return Ok(());
        }
        let (now_ms, connection) = (cx.now_ms(), &mut cx.history.connections[socket]);
        (connection.answered_ms, connection.has_session) = (now_ms, has_session);
        (self.is_answered, self.must_clean) = (true, false);
        if has_session {
            cx.mark(Mark::Resumed);
        } else {
            let is_clean = connection.spec().clean;
            let old = cx.history.sessions.get(self.session).filter(|it| it.client == self.client);
            let last = old.and_then(|it| it.connections.last());
            if !is_clean && last.is_some_and(|&it| cx.history.connections[it].spec().expiry_s > 0) {
                cx.mark(Mark::SessionExpired);
            }
            (self.incoming, self.outgoing) = Default::default();
            self.session = cx.history.sessions.len();
            cx.history.sessions.push(Session { client: self.client, ..Session::default() });
        }
        cx.history.sessions[self.session].connections.push(socket);
        self.asked.clear();
        self.incoming.resume();
        self.outgoing.resume(receive_max, line, cx);
        Ok(())
    }

    /// Sends what is due, and returns when more will be.
    fn act(&mut self, cx: &mut Context) -> Option<u64> {
        let reply_ms = self.incoming.reply(self.session, self.line.as_mut()?, cx);
        while self.outgoing.has_room()
            && self.line.is_some()
            && let Some(step) = self.steps.pop_front()
        {
            self.send_step(step, cx);
        }
        let line = self.line.as_mut()?;
        let keep_alive_ms =
            u64::from(cx.history.connections[line.socket].spec().keep_alive_s) * 1000;
        self.outgoing.ping(
            keep_alive_ms > 0 && self.sent_ms + keep_alive_ms <= cx.now_ms(),
            line,
            cx,
        );
        if line.flush(cx) {
            self.sent_ms = cx.now_ms();
        }
        reply_ms
            .into_iter()
            .chain((keep_alive_ms > 0).then_some(self.sent_ms + keep_alive_ms))
            .min()
    }

    fn send_step(&mut self, step: Step, cx: &mut Context) {
        let line = self.line.as_mut().expect("it is connected");
        let (version, socket) = (line.version, line.socket);
        match step {
            Step::Publish(mut it) => {
                self.outgoing.publish(&it, line, cx);
                it.count -= 1;
                if it.count > 0 {
                    self.steps.push_front(it.into());
                }
            }
            Step::Subscribe(it) => self.subscribe(it, cx),
            Step::WrongPacket(it) => {
                let (bytes, codes) = wrong::packet(it.nth, version);
                line.send(&bytes, cx);
                cx.history.connections[socket].wrong = Some((codes, version == V5));
                self.abandon(cx);
                self.connect_ms = cx.now_ms() + RECONNECT_MS;
            }
            Step::Disconnect(it) => {
                let (is_v5, connection) = (version == V5, &mut cx.history.connections[socket]);
                let sets_expiry = it.sets_expiry && is_v5 && connection.spec().expiry_s > 0;
                let it = Disconnect { keeps_will: it.keeps_will && is_v5, sets_expiry, ..it };
                let code = if it.keeps_will { 4 } else { 0 };
                let packet = codec::disconnect(version, code, sets_expiry.then_some(it.expiry_s));
                (connection.disconnect, self.spec) = (Some(it), None);
                line.send(&packet, cx);
                self.abandon(cx);
            }
            other => unreachable!("{other} is not for a client"),
        }
    }

    fn subscribe(&mut self, mut step: Subscribe, cx: &mut Context) {
        let line = self.line.as_mut().expect("it is connected");
        if line.version < V5 {
            (step.no_local, step.retain_as_published, step.retain_handling, step.id) =
                (false, false, 0, 0);
        }
        step.no_local &= step.group == 0;
        let filter = if step.forbidden {
            topics::FORBIDDEN_FILTER.into()
        } else {
            topics::filter(step.filter)
        };
        let asked_ms = cx.now_ms();
        let text = if step.group > 0 {
            format!("$share/g{}/{filter}", step.group)
        } else {
            filter.clone()
        };
        let changes = &mut cx.history.sessions[self.session].changes;
        let id = (FIRST_CHANGE_ID + changes.len()) as u16;
        let flags = u32::from(step.no_local) << 2 | u32::from(step.retain_as_published) << 3;
        let options = (step.qos | flags | step.retain_handling << 4) as u8;
        let packet = match step.unsubscribe {
            true => codec::unsubscribe(line.version, id, &text),
            false => codec::subscribe(line.version, id, &text, options, step.id),
        };
        self.asked.push_back(changes.len());
        changes.push(Change {
            step,
            filter,
            connection: line.socket,
            asked_ms,
            answered_ms: NEVER,
        });
        line.send(&packet, cx);
    }
}
