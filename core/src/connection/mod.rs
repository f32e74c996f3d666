//! One client's connection, from its first byte to its last.

mod ack_timeout;
mod basic;
mod channel;
mod confirm;
mod consumer;
mod context;
mod diagnosis;
mod exchange;
mod faults;
mod frames;
mod gate;
mod handshake;
mod heartbeat;
mod inbox;
mod incidents;
mod link;
mod login;
mod output;
mod publish;
mod queue;
mod reply_to;
mod reports;
mod revocation;
mod sasl;
mod table;
mod tx;
mod unacked;
mod waits;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddr;

use crate::exception::{Exception, ReplyCode};
use crate::host::manage::LimitKind;
use crate::host::{Action, CloseReason, ConnectionId, Event, TraceEvent};
use crate::marks::Mark;
use crate::memory::Charge;
use crate::time::Alarm;
use crate::wire::{self, ConnectionClose, MethodId};
use channel::Channel;
pub(crate) use context::Context;
pub(crate) use exchange::not_default;
use faults::Strike;
pub(crate) use frames::Stop;
use heartbeat::Heartbeat;
use inbox::Inbox;
use link::Link;
use login::Login;
pub(crate) use table::Connections;

const PAUSED_ACK_GRACE_MS: u64 = 1_000;

slotmap::new_key_type! { pub(crate) struct ConnectionKey; }

#[derive(Debug, Clone, Copy)]
enum Phase {
    AwaitHeader,
    AwaitStartOk,
    AwaitPassword,
    AwaitTuneOk,
    AwaitOpen,
    Open,
    /// The broker has sent `connection.close`, or answered the client's. The client is left to close
    /// the socket, since some take an early end of the stream for an error.
    Closing,
    /// Input is discarded, and the socket closes once the output is written.
    Draining,
    /// The socket closes now.
    Dead,
}

impl Phase {
    fn has_ended(self) -> bool {
        matches!(self, Self::Closing | Self::Draining | Self::Dead)
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    link: Link,
    phase: Phase,
    /// When the handshake or the close has taken too long.
    phase_deadline_ms: u64,
    /// How many closes have come while it was closing already.
    late_closes: u8,
    channels: BTreeMap<u16, Box<Channel>>,
    /// The channels that owe confirms or a held reply.
    owing: Vec<u16>,
    heartbeat: Heartbeat,
    pub inbox: Inbox,
    /// How much input has been cut into frames.
    parsed_bytes: u64,
    sent_bytes: u64,
    /// Whether the next frame must wait for something other than more bytes.
    pub stalled: bool,
    /// The peer has gone, so its last frames cannot wait for it to read its replies.
    pub hung_up: bool,
    /// It is stalled at the gate for publishers, and has been sent `connection.blocked`.
    waits_for_room: bool,
    is_told_blocked: bool,
    leeway: gate::Leeway,
    host: HostView,
    alarm: Alarm,
    buffers: Charge,
}

/// What the host has been told about a connection.
#[derive(Debug, Default)]
struct HostView {
    writing: bool,
    paused: bool,
}

impl Connection {
    fn new(key: ConnectionKey, id: ConnectionId, peer: SocketAddr, cx: &Context) -> Self {
        Self {
            link: Link::new(key, id, Login::new(peer, cx.now.wall_ms), cx.reserved.part()),
            phase: Phase::AwaitHeader,
            phase_deadline_ms: cx.now.monotonic_ms.saturating_add(cx.config.handshake_timeout_ms),
            late_closes: 0,
            channels: BTreeMap::new(),
            owing: Vec::new(),
            heartbeat: Heartbeat::default(),
            inbox: Inbox::default(),
            parsed_bytes: 0,
            sent_bytes: 0,
            stalled: false,
            hung_up: false,
            waits_for_room: false,
            is_told_blocked: false,
            leeway: gate::Leeway::default(),
            host: HostView::default(),
            alarm: Alarm::default(),
            buffers: cx.meter.charge(0),
        }
    }

    pub fn output(&self) -> impl Iterator<Item = &[u8]> {
        self.link.output.slices()
    }

    fn witness_unwritten(&self, cx: &mut Context) {
        cx.witnesses.tell(&mut cx.actions, || {
            TraceEvent::Unwritten(self.link.id, self.output().collect::<Vec<_>>().concat())
        });
    }

    pub fn note_traffic(&mut self, cx: &Context) {
        self.heartbeat.heard(cx.now.monotonic_ms);
    }

    pub fn handle_written(&mut self, count: usize, cx: &mut Context) {
        let link = &mut self.link;
        link.output.advance(count);
        self.sent_bytes += count as u64;
        link.delivery_bytes = link.delivery_bytes.min(link.output.len());
        self.host.writing &= !link.output.is_empty();
        self.heartbeat.spoke(cx.now.monotonic_ms);
        if link.output.len() <= cx.config.output_high_water_bytes / 2 {
            link.woken = link.waiting.len();
            link.waiting.wake_all(cx);
        }
    }

    fn handle_timer(&mut self, cx: &mut Context) {
        let now_ms = cx.now.monotonic_ms;
        if self.host.paused {
            // The broker is not listening, so silence proves nothing.
            self.heartbeat.heard(now_ms);
        }
        if !matches!(self.phase, Phase::Open) && now_ms >= self.phase_deadline_ms {
            if self.phase.has_ended() { Mark::CloseTimedOut } else { Mark::HandshakeTimedOut }
                .hit();
            self.end(CloseReason::HandshakeTimeout, Phase::Dead, cx);
        } else if self.heartbeat.peer_is_silent(now_ms) {
            Mark::HeartbeatsMissed.hit();
            self.end(CloseReason::MissedHeartbeats, Phase::Dead, cx);
        } else if self.heartbeat.must_speak(now_ms) {
            self.heartbeat.spoke(now_ms);
            if self.link.output.is_empty() {
                wire::write_heartbeat(self.link.output.frames());
            }
        }
    }

    /// Closes the channels with an overdue ack. Says whether there were any.
    fn handle_ack_timer(&mut self, cx: &mut Context) -> bool {
        let now_ms = cx.now.monotonic_ms;
        if self.link.ack_check_ms.is_none_or(|check_ms| check_ms > now_ms) {
            return false;
        }
        if self.host.paused {
            // The acks may well be among what the broker is not reading.
            self.link.ack_check_ms = Some(now_ms + PAUSED_ACK_GRACE_MS);
            return false;
        }
        let overdue = |channel: &Channel| {
            Some((channel.number, channel.unacked.timeouts.overdue(channel.number, now_ms)?))
        };
        let overdue: Vec<_> =
            self.channels.values().filter_map(|channel| overdue(channel)).collect();
        let has_closed = !overdue.is_empty();
        for (number, exception) in overdue {
            Mark::AckTimedOut.hit();
            self.raise(number, exception, MethodId::default(), cx);
        }
        self.link.ack_check_ms =
            self.channels.values().filter_map(|it| it.unacked.timeouts.deadline_ms()).min();
        has_closed
    }

    fn deadline_ms(&self) -> Option<u64> {
        let phase = (!matches!(self.phase, Phase::Open)).then_some(self.phase_deadline_ms);
        let strike = self.link.strike.and_then(Strike::deadline_ms);
        [phase, self.heartbeat.deadline_ms(), self.link.ack_check_ms, strike]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn shut_down(&mut self, cx: &mut Context) {
        self.force_close("broker forced connection closure with reason 'shutdown'", cx);
    }

    fn force_close(&mut self, reason: &str, cx: &mut Context) {
        let exception = ReplyCode::ConnectionForced.because(reason);
        match self.phase {
            Phase::AwaitHeader => self.end(CloseReason::Exception(exception.text), Phase::Dead, cx),
            _ => self.fail(exception, MethodId::default(), cx),
        }
    }

    /// Raises a connection exception, unless the connection is closing already.
    fn fail(&mut self, exception: Exception, cause: MethodId, cx: &mut Context) {
        if !self.phase.has_ended() {
            self.send_due_replies(cx);
            self.send_close(&exception, cause);
            self.end(CloseReason::Exception(exception.text), Phase::Closing, cx);
        }
    }

    fn send_close(&mut self, exception: &Exception, MethodId { class, method }: MethodId) {
        let (code, text) = (exception.code as u16, exception.short_text());
        self.link.send(0, ConnectionClose { code, text, class, method });
    }

    /// Moves to a closing phase. The first such move releases all that the connection holds, and
    /// its reason is the one that is logged.
    fn end(&mut self, reason: CloseReason, next: Phase, cx: &mut Context) {
        match mem::replace(&mut self.phase, next) {
            phase if phase.has_ended() => return,
            Phase::Open => {
                cx.census.remove(LimitKind::VhostConnections, &self.link.login, 1);
                cx.census.remove(LimitKind::UserConnections, &self.link.login, 1);
                cx.census.remove(LimitKind::UserChannels, &self.link.login, self.channels.len());
            }
            _ => {}
        }
        self.link.strike = None;
        self.phase_deadline_ms = cx.now.monotonic_ms.saturating_add(cx.config.close_timeout_ms);
        self.heartbeat = Heartbeat::default();
        self.owing.clear();
        cx.gate.leave(self.link.key);
        cx.awaiting_disk.remove(&self.link.key);
        self.waits_for_room = false;
        for mut channel in mem::take(&mut self.channels).into_values() {
            channel.release(&mut self.link, cx);
        }
        cx.vhosts.delete_queues_of(self.link.id);
        cx.log(Event::ConnectionClosed {
            connection: self.link.id,
            peer: self.link.login.peer,
            reason,
        });
    }

    /// Sends the confirms and replies whose syncs are done.
    fn send_due_replies(&mut self, cx: &mut Context) {
        if matches!(self.link.strike, Some(Strike::HoldReplies { .. })) {
            return;
        }
        let synced = cx.vhosts.synced();
        self.owing.retain(|number| {
            self.channels.get_mut(number).is_some_and(|channel| {
                channel.send_due_replies(synced, &mut self.link);
                channel.owes_replies()
            })
        });
        if !self.owing.is_empty() {
            cx.awaiting_disk.insert(self.link.key);
        }
    }

    fn is_finished(&self) -> bool {
        match self.phase {
            Phase::Draining => self.link.output.is_empty(),
            phase => matches!(phase, Phase::Dead),
        }
    }

    /// Tells the host what has changed since it was last told.
    fn report(&mut self, cx: &mut Context) {
        self.send_due_replies(cx);
        self.buffers.set(self.link.output.memory_bytes() + self.inbox.memory_bytes());
        let id = self.link.id;
        if !self.link.output.is_empty() && !mem::replace(&mut self.host.writing, true) {
            cx.actions.push_back(Action::Write(id));
        }
        let pause = self.stalled && !self.inbox.is_empty();
        if mem::replace(&mut self.host.paused, pause) != pause {
            self.heartbeat.heard(cx.now.monotonic_ms);
            let action = if pause { Action::PauseReading(id) } else { Action::ResumeReading(id) };
            cx.actions.push_back(action);
        }
    }
}
