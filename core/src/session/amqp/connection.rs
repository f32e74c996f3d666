//! One client's connection: its phases, its timers, its consumers and its end.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::mem;
use core::net::SocketAddr;

use super::channels::Channels;
use super::handshake::{self, Awaited, Step};
use super::heartbeat::Heartbeat;
use super::method_log::MethodLog;
use super::publish_wait::{PublishWait, send_shortage_notice, wants_shortage_notice};
use super::state::{ConnectionState, PendingFault};
use super::{delivery, revocation, token};
use crate::context::Context;
use crate::exception::{Exception, ReplyCode};
use crate::host::manage::LimitKind;
use crate::host::{CloseReason, Config, ConnectionId, Event, Shortage, TraceEvent};
use crate::ids::{ConsumerId, SessionId};
use crate::log::LogIndex;
use crate::marks::Mark;
use crate::memory::Meter;
use crate::queue::{AckMode, Delivery};
use crate::session::cleanup::Task;
use crate::session::consumers::{Consumer, Consumers, OutputLimit};
use crate::session::login::Login;
use crate::session::output::Output;
use crate::session::shared::Shared;
use crate::session::{Proof, activity};
use crate::wire::{self, MethodId};

const PAUSED_ACK_GRACE_MS: u64 = 1_000;
pub(super) const HAS_CHANNEL: &str = "a consumer ends with its channel";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake(Awaited),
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
pub(in crate::session) struct Connection {
    pub(super) state: ConnectionState,
    pub(super) channels: Channels,
    pub(super) publish_wait: PublishWait,
    pub(super) method_log: Option<Box<MethodLog>>,
    pub(super) phase: Phase,
    /// When the handshake or the close has taken too long.
    phase_deadline_ms: u64,
    /// How many closes have come while it was closing already.
    pub(super) late_closes: u8,
    /// Nothing more will be written to its socket.
    is_aborted: bool,
    /// How much input has been cut into frames.
    pub(super) parsed_bytes: u64,
    pub(super) sent_bytes: u64,
}

impl Connection {
    /// `reserved` counts its half-received messages and open transactions.
    pub fn new(
        session: SessionId,
        id: ConnectionId,
        peer: SocketAddr,
        reserved: Meter,
        cx: &Context,
    ) -> Self {
        Self {
            state: ConnectionState::new(
                session,
                id,
                Login::new(peer, cx.now.wall_ms),
                reserved,
                &cx.config,
            ),
            method_log: None,
            channels: Channels::default(),
            publish_wait: PublishWait::default(),
            phase: Phase::Handshake(Awaited::ProtocolHeader),
            phase_deadline_ms: cx.now.monotonic_ms.saturating_add(cx.config.handshake_timeout_ms),
            late_closes: 0,
            is_aborted: false,
            parsed_bytes: 0,
            sent_bytes: 0,
        }
    }

    pub fn handle_certificate(&mut self, user: &str) {
        if self.phase == Phase::Handshake(Awaited::ProtocolHeader) {
            Rc::make_mut(&mut self.state.login).certify(user);
        }
    }

    pub fn note_forwarded(&mut self) {
        Rc::make_mut(&mut self.state.login).is_remote = true;
    }

    pub fn handle_proof(&mut self, proof: Proof, shared: &mut Shared, cx: &mut Context) {
        if self.phase == Phase::Handshake(Awaited::PasswordCheck) {
            let step = handshake::handle_proof(proof, &mut self.state, cx);
            self.continue_handshake(step, shared, cx);
        } else if self.state.is_renewing() {
            let outcome = match &proof {
                Proof::Token(outcome) => outcome.as_ref().cloned().map_err(|cause| &**cause),
                Proof::Password { .. } => Err("it is no token"),
            };
            match token::renew(outcome, &mut self.state, cx.now) {
                Ok(()) => _ = self.renew_grant(shared, cx),
                Err(exception) => {
                    self.fail(exception, wire::ConnectionUpdateSecret::ID, shared, cx)
                }
            }
            shared.waiters.interrupt(self.state.session);
        }
    }

    pub fn choose_logging(&mut self, config: &Config) {
        let is_chosen = config.logged_connections.iter().any(|it| self.state.login.is_meant_by(it));
        if is_chosen != self.method_log.is_some() {
            self.method_log = is_chosen.then(|| MethodLog::new(self.state.output.len()).into());
        }
    }

    pub(super) fn continue_handshake(&mut self, step: Step, shared: &mut Shared, cx: &mut Context) {
        match step {
            Step::Refuse { reason: CloseReason::WrongProtocol, .. } => self.method_log = None,
            _ => self.choose_logging(&cx.config),
        }
        match step {
            Step::Await(next) => self.phase = Phase::Handshake(next),
            Step::Opened => self.phase = Phase::Open,
            Step::Refuse { reason, has_sent_close } => self.end(
                reason,
                if has_sent_close { Phase::Closing } else { Phase::Draining },
                shared,
                cx,
            ),
        }
    }

    #[inline]
    pub fn output(&self) -> &Output {
        &self.state.output
    }

    #[inline]
    pub fn output_mut(&mut self) -> &mut Output {
        &mut self.state.output
    }

    #[inline]
    pub fn is_cleaning_up(&self) -> bool {
        !self.state.cleanup.is_idle()
    }

    /// Goes on with the cleanup, and says whether it is done.
    pub(super) fn clean_up(&mut self, shared: &mut Shared, cx: &mut Context) -> bool {
        let state = &mut self.state;
        state.cleanup.run(
            state.id,
            &mut state.waiting,
            &mut shared.consumers,
            &mut cx.engine,
            &cx.trace,
        );
        if state.cleanup.is_idle() {
            state.send_cleanup_replies();
            shared.consumers.wake(&mut state.waiting, false, &mut cx.engine);
        }
        state.cleanup.is_idle()
    }

    pub fn note_traffic(&mut self, now_ms: u64) {
        self.state.heartbeat.note_received(now_ms);
    }

    pub fn note_hang_up(&mut self, cx: &Context) {
        self.state.committed_at_hang_up = cx.engine.log().committed();
        self.state.has_hung_up = true;
    }

    pub fn handle_written(&mut self, count: usize, consumers: &mut Consumers, cx: &mut Context) {
        let state = &mut self.state;
        if let Some(log) = &mut self.method_log {
            log.note_written(count, state, &mut cx.actions);
        }
        state.output.advance(count);
        self.sent_bytes += count as u64;
        state.delivery_bytes = state.delivery_bytes.min(state.output.len());
        state.heartbeat.note_sent(cx.now.monotonic_ms);
        if state.output.len() <= cx.config.output_high_water_bytes / 2 {
            state.woken = state.waiting.len();
            consumers.wake(&mut state.waiting, false, &mut cx.engine);
        }
    }

    #[inline]
    pub fn send_due_replies(&mut self, shared: &mut Shared, cx: &mut Context) {
        if matches!(self.state.fault, Some(PendingFault::HoldReplies { .. })) {
            return;
        }
        self.channels.send_due_replies(self.state.committed(&cx.engine), &mut self.state);
        let mut next = self.channels.next_reply_index();
        if self.state.uncommitted_acks.is_some() {
            next = next.into_iter().chain(self.follow_acks(&mut shared.consumers, cx)).min();
        }
        if let Some(index) = next.filter(|_| !self.state.has_hung_up) {
            shared.waiters.wait_for_commit(self.state.session, index);
        }
    }

    /// Gives a link the room of its committed acks. Returns the index that the next ones wait for.
    fn follow_acks(&mut self, consumers: &mut Consumers, cx: &mut Context) -> Option<LogIndex> {
        let acks = self.state.uncommitted_acks.as_mut().filter(|_| self.phase == Phase::Open)?;
        if self.state.cleanup.is_idle() {
            acks.commit(&mut cx.engine);
        }
        if acks.release(cx.engine.log().committed()) {
            for channel in self.channels.iter_mut() {
                for &id in channel.consumers.values() {
                    // It may wait for other room as well, and says so again if it still does.
                    channel.waiting.remove(id, &consumers[id]);
                    self.state.waiting.remove(id, &consumers[id]);
                    consumers.wake_from_any_wait(id, &mut cx.engine);
                }
            }
        }
        acks.next_index()
    }

    pub fn wants_blocked_notice(&self) -> bool {
        wants_shortage_notice(&self.state)
    }

    pub fn send_blocked(&mut self, shortage: Shortage) {
        send_shortage_notice(shortage, &mut self.state);
    }

    pub fn send_unblocked(&mut self) {
        if self.phase == Phase::Open {
            self.publish_wait.send_unblocked(&mut self.state);
        }
    }

    pub fn owes_confirms(&self) -> bool {
        self.channels.iter().any(|it| it.published > 0 && it.owes_replies())
    }
}

/// Its timers.
impl Connection {
    pub fn deadline_ms(&self) -> Option<u64> {
        let phase = (self.phase != Phase::Open).then_some(self.phase_deadline_ms);
        let fault = self.state.fault.and_then(PendingFault::deadline_ms);
        let probe = self.publish_wait.probe_ms(&self.state);
        let token = self.state.token.as_ref().and_then(|it| it.deadline_ms);
        [phase, probe, token, self.state.heartbeat.deadline_ms(), self.state.ack_check_ms, fault]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn handle_timer(&mut self, is_paused: bool, shared: &mut Shared, cx: &mut Context) -> bool {
        let probe_ms = self.publish_wait.probe_ms(&self.state);
        let (now_ms, heartbeat) = (cx.now.monotonic_ms, &mut self.state.heartbeat);
        if is_paused {
            // The broker is not reading, so silence proves nothing.
            heartbeat.note_received(now_ms);
        }
        if self.phase != Phase::Open && now_ms >= self.phase_deadline_ms {
            if self.phase.has_ended() { Mark::CloseTimedOut } else { Mark::HandshakeTimedOut }
                .hit();
            self.end(CloseReason::HandshakeTimeout, Phase::Dead, shared, cx);
        } else if heartbeat.peer_is_silent(now_ms) {
            Mark::HeartbeatsMissed.hit();
            self.end(CloseReason::MissedHeartbeats, Phase::Dead, shared, cx);
        } else if self
            .state
            .token
            .as_ref()
            .and_then(|it| it.deadline_ms)
            .is_some_and(|ms| ms <= now_ms)
        {
            Mark::TokenExpired.hit();
            self.close(ReplyCode::ConnectionForced.because("token expired"), shared, cx);
            return true;
        } else if heartbeat.must_send(now_ms) || probe_ms.is_some_and(|ms| ms <= now_ms) {
            heartbeat.note_sent(now_ms);
            if self.state.output.is_empty() {
                wire::write_heartbeat(self.state.output.frames());
            }
        }
        self.close_overdue_channels(is_paused, shared, cx) || self.state.fault.is_some()
    }

    /// Closes the channels with an overdue ack. Says whether there were any.
    fn close_overdue_channels(
        &mut self,
        is_paused: bool,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> bool {
        let now_ms = cx.now.monotonic_ms;
        if self.state.ack_check_ms.is_none_or(|check_ms| check_ms > now_ms) {
            return false;
        } else if is_paused {
            // The acks may well be among what the broker is not reading.
            self.state.ack_check_ms = Some(now_ms + PAUSED_ACK_GRACE_MS);
            return false;
        }
        let overdue = self.channels.overdue_acks(now_ms);
        let has_closed = !overdue.is_empty();
        for (number, exception) in overdue {
            Mark::AckTimedOut.hit();
            self.raise(number, exception, MethodId::default(), shared, cx);
        }
        self.state.ack_check_ms = self.channels.ack_deadline_ms();
        has_closed
    }
}

/// Its consumers.
impl Connection {
    #[inline]
    pub fn has_room(
        &mut self,
        id: ConsumerId,
        is_ranked: bool,
        consumers: &mut Consumers,
        output_limit: OutputLimit,
    ) -> bool {
        if self.is_cleaning_up() || self.state.has_hung_up {
            self.state.waiting.add(id, &consumers[id]);
            return false;
        }
        let channel = self.channels.get_mut(consumers[id].channel).expect(HAS_CHANNEL);
        delivery::has_room(id, is_ranked, channel, &mut self.state, consumers, output_limit)
    }

    pub fn wake_more(&mut self, consumers: &mut Consumers, cx: &mut Context) {
        consumers.wake(&mut self.state.waiting, true, &mut cx.engine);
    }

    pub fn wake_channel(&mut self, number: u16, consumers: &mut Consumers, cx: &mut Context) {
        if let Some(channel) = self.channels.get_mut(number) {
            consumers.wake_within(channel.prefetch, &mut channel.waiting, true, &mut cx.engine);
        }
    }

    #[inline]
    pub fn deliver(
        &mut self,
        id: ConsumerId,
        consumer: &mut Consumer,
        delivery: Delivery,
        now_ms: u64,
    ) -> AckMode {
        let channel = self.channels.get_mut(consumer.channel).expect(HAS_CHANNEL);
        delivery::deliver(id, consumer, delivery, channel, &mut self.state, now_ms)
    }

    pub fn cancel_consumer(&mut self, id: ConsumerId, consumers: &mut Consumers, cx: &mut Context) {
        // One that its channel has given up is ended by the cleanup.
        let channel = self.channels.get_mut(consumers[id].channel);
        if let Some(channel) = channel.filter(|it| it.consumers.contains_key(&consumers[id].tag)) {
            channel.cancel_and_notify(id, &mut self.state, consumers, &mut cx.engine);
        }
    }

    pub fn follows_stored_permissions(&self) -> bool {
        self.phase == Phase::Open && self.state.token.is_none()
    }

    pub fn renew_grant(&mut self, shared: &mut Shared, cx: &mut Context) -> bool {
        let Self { channels, state, .. } = self;
        let to_close =
            revocation::renew_grant(channels, state, &mut shared.consumers, &mut cx.engine);
        let has_closed = !to_close.is_empty();
        for (number, exception) in to_close {
            self.raise(number, exception, MethodId::default(), shared, cx);
        }
        has_closed
    }
}

/// Its end.
impl Connection {
    pub fn unfinished_since_ms(&self) -> Option<u64> {
        (self.state.reserved.used_bytes() > 0).then_some(self.state.reserved_ms)
    }

    /// Closes the channel or the connection, whichever the exception calls for.
    #[cold]
    pub(super) fn raise(
        &mut self,
        number: u16,
        exception: Exception,
        cause: MethodId,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        match self.channels.get_mut(number) {
            Some(channel) if exception.spares_connection() => {
                channel.fail(&exception, cause, &mut self.state, &mut shared.consumers, cx);
                // A link reports its own failures, and expects a 404 for what it then declares.
                if self.state.capabilities.link && self.state.id >= ConnectionId::FIRST_LOCAL {
                    return;
                }
                let login = &self.state.login;
                cx.engine.incidents().note_error(&login.vhost, login.sender(number), &exception);
                let (connection, peer) = (self.state.id, self.state.login.peer);
                let Exception { text, at_memory_limit, .. } = exception;
                cx.actions.log(Event::ChannelClosed {
                    connection,
                    peer,
                    channel: number,
                    text,
                    at_memory_limit,
                });
            }
            _ => self.fail(exception, cause, shared, cx),
        }
    }

    pub fn close(&mut self, reason: Exception, shared: &mut Shared, cx: &mut Context) {
        match self.phase {
            Phase::Handshake(Awaited::ProtocolHeader) => {
                self.end(CloseReason::Exception(reason.text), Phase::Dead, shared, cx)
            }
            _ => self.fail(reason, MethodId::default(), shared, cx),
        }
    }

    /// Raises a connection exception, unless the connection is closing already.
    pub(super) fn fail(
        &mut self,
        exception: Exception,
        cause: MethodId,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        if !self.phase.has_ended() {
            self.send_due_replies(shared, cx);
            self.state.send_close(&exception, cause);
            self.end(CloseReason::Exception(exception.text), Phase::Closing, shared, cx);
        }
    }

    pub fn cut(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.abort(CloseReason::Chaos, shared, cx);
    }

    pub fn handle_lost(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.abort(CloseReason::Lost, shared, cx);
    }

    /// A frame cannot be left half sent, so the peer cannot be told.
    pub fn handle_damaged_output(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.abort(CloseReason::DamagedOutput, shared, cx);
    }

    /// Ends it with its output unwritten.
    fn abort(&mut self, reason: CloseReason, shared: &mut Shared, cx: &mut Context) {
        if mem::replace(&mut self.is_aborted, true) {
            return;
        }
        self.state.send_cleanup_replies();
        let unwritten = || self.state.output.traced_slices().flatten().copied().collect();
        cx.trace.emit(|| TraceEvent::Unwritten(self.state.id, unwritten()));
        self.end(reason, Phase::Dead, shared, cx);
    }

    /// Moves to a closing phase. The first such move releases all that the connection holds, and
    /// its reason is the one that is logged.
    pub(super) fn end(
        &mut self,
        reason: CloseReason,
        next: Phase,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        let (state, was_open) = (&mut self.state, self.phase == Phase::Open);
        match mem::replace(&mut self.phase, next) {
            phase if phase.has_ended() => return,
            Phase::Open => {
                shared.counts.remove(LimitKind::VhostConnections, &state.login, 1);
                shared.counts.remove(LimitKind::UserConnections, &state.login, 1);
                shared.counts.remove(LimitKind::UserChannels, &state.login, self.channels.len());
            }
            _ => {}
        }
        (state.fault, state.token, state.heartbeat) = (None, None, Heartbeat::default());
        self.phase_deadline_ms = cx.now.monotonic_ms.saturating_add(cx.config.close_timeout_ms);
        shared.gate.leave(state.session);
        shared.waiters.remove(state.session);
        self.publish_wait.is_waiting = false;
        let max = cx.config.slice_messages;
        let queues =
            cx.engine.topology().exclusive_queues(state.id).take(max.saturating_add(1)).count();
        let held: u64 =
            self.channels.iter_mut().map(|it| it.roll_back(&shared.consumers, cx)).sum();
        let in_slices = held + queues as u64 > max as u64 || !state.cleanup.is_idle();
        for mut channel in mem::take(&mut self.channels).into_each() {
            channel.release(in_slices, state, &mut shared.consumers, &mut cx.engine);
            activity::note_channel("channel.closed", &state.login, channel.number, &mut cx.engine);
        }
        match in_slices {
            true => state.cleanup.tasks.push_back(Task::DeleteExclusiveQueues),
            false => while cx.engine.edit().delete_exclusive_queue(state.id, false) {},
        }
        if was_open {
            activity::note_connection("connection.closed", &state.login, &mut cx.engine);
        }
        cx.actions.log(Event::ConnectionClosed {
            connection: state.id,
            peer: state.login.peer,
            reason,
        });
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Dead || (self.phase == Phase::Draining && self.state.output.is_empty())
    }
}
