//! Cutting a connection's input into frames, and sending each where it belongs.
//!
//! The connection stalls at a frame that cannot be handled yet, so frames always take effect in the
//! order in which they were sent.

use super::class::{ChannelContext, ChannelStatus};
use super::connection::{Connection, Phase};
use super::decode::decode;
use super::handshake::{self, Awaited};
use super::state::PendingFault;
use super::{method_log, token};
use crate::context::Context;
use crate::engine::Wait;
use crate::exception::{ReplyCode, Result, raise};
use crate::host::manage::LimitKind;
use crate::host::{CloseReason, Event, TraceEvent};
use crate::marks::Mark;
use crate::session::activity;
use crate::session::inbox::Stop;
use crate::session::shared::Shared;
use crate::wire::*;

/// Methods that come in floods, and whose effect does not depend on when queues deliver.
const STREAMING: [MethodId; 2] = [BasicPublish::ID, BasicAck::ID];

/// Each is answered, so without a limit a client that does not read could fill memory.
const MAX_LATE_CLOSES: u8 = 8;

impl Connection {
    pub fn bytes_wanted(&self, partial: &[u8]) -> usize {
        match self.phase {
            Phase::Handshake(Awaited::ProtocolHeader) => PROTOCOL_HEADER.len(),
            _ => Frame::bytes_wanted(partial),
        }
    }

    pub fn handle_input(
        &mut self,
        input: &mut &[u8],
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Stop {
        let mut is_first = true;
        // Of a connection's own frames only a commit makes the engine busy, and then no other follows.
        let is_busy = cx.engine.is_busy() || shared.requests_wait;
        loop {
            if self.is_cleaning_up() && !self.clean_up(shared, cx) {
                return Stop::NeedsTurn;
            }
            if self.state.commit.is_some() && !self.answer_commit(shared, cx) {
                return Stop::NeedsTurn;
            }
            if let Some(fault) = self.state.fault
                && self.apply_fault(fault, shared, cx)
            {
                return Stop::Stalled;
            }
            match self.phase {
                // Federation goes by the name in the greeting, which is among what is being recovered.
                Phase::Handshake(Awaited::ProtocolHeader)
                    if cx.config.runs_links
                        && !cx.engine.log().is_serving()
                        && !input.is_empty() =>
                {
                    shared.waiters.wait(self.state.session, Wait::Recovery);
                    return Stop::Stalled;
                }
                Phase::Handshake(Awaited::ProtocolHeader) => {
                    let Some((header, rest)) = input.split_first_chunk() else {
                        return Stop::NeedsBytes;
                    };
                    (*input, self.parsed_bytes) = (rest, header.len() as u64);
                    let step = handshake::greet(header, &mut self.state, cx);
                    self.continue_handshake(step, shared, cx);
                    continue;
                }
                Phase::Handshake(Awaited::PasswordCheck) => return Stop::Stalled,
                Phase::Draining | Phase::Dead => {
                    *input = &[];
                    return Stop::NeedsBytes;
                }
                Phase::Open
                    if self.state.reply_bytes() > cx.config.unread_replies_bytes
                        && !self.state.has_hung_up =>
                {
                    Mark::RepliesUnread.hit();
                    shared.gate.leave(self.state.session);
                    return Stop::Stalled;
                }
                Phase::Open if self.state.is_renewing() && !self.state.has_hung_up => {
                    return Stop::Stalled;
                }
                _ => {}
            }
            // Several clients count only the payload against frame_max, and RabbitMQ lets them.
            let frame = match Frame::parse(input, self.state.frame_max_bytes) {
                Ok(Some(frame)) => frame,
                Ok(None) => return Stop::NeedsBytes,
                Err(error) => {
                    cx.trace.emit(|| TraceEvent::Frame(self.state.id));
                    self.fail(
                        ReplyCode::FrameError.because(error),
                        MethodId::default(),
                        shared,
                        cx,
                    );
                    self.phase = Phase::Draining;
                    continue;
                }
            };
            if (cx.engine.budget.sessions == 0 || is_busy)
                && let Some(stop) = self.wait_for_turn(frame, shared, cx)
            {
                return stop;
            }
            if self.state.has_hung_up
                && frame.kind == FrameKind::Header
                && cx.engine.is_beyond_limits()
            {
                let (connection, peer) = (self.state.id, self.state.login.peer);
                let bytes = core::mem::take(input).len();
                cx.actions.log(Event::InputDropped { connection, peer, bytes });
                return Stop::NeedsBytes;
            }
            if cx.engine.has_urgent_work() && !is_first {
                return Stop::Pump;
            }
            let method =
                (frame.kind == FrameKind::Method).then(|| MethodId::of_payload(frame.payload));
            if method.is_some_and(|it| !STREAMING.contains(&it)) {
                if cx.engine.has_work() && !is_first {
                    return Stop::Pump;
                }
                self.send_due_replies(shared, cx);
                let Self { channels, state, .. } = self;
                if !cx.engine.returns.is_empty()
                    && let Some(channel) = channels.get_mut(frame.channel)
                    && (ChannelContext { channel, state, shared, cx }).must_wait_for_returns(frame)
                {
                    return Stop::NeedsTurn;
                }
            }
            if self.must_wait(frame, shared, cx) {
                return Stop::Stalled;
            }
            let before_bytes = input.len();
            if self.method_log.is_some() {
                method_log::log(frame, false, &self.state, &mut cx.actions);
            } else if let Some(method) = method.filter(|it| STREAMING.contains(it) && !is_busy) {
                self.take_burst(frame.channel, method, input, shared, cx);
            }
            if input.len() == before_bytes {
                self.take_frame(frame, shared, cx);
                *input = &input[frame.size_bytes()..];
            }
            self.parsed_bytes += (before_bytes - input.len()) as u64;
            is_first = false;
        }
    }

    /// Takes as many publishes or acks off `input` as need no waiting, which may be none.
    #[inline]
    fn take_burst(
        &mut self,
        number: u16,
        method: MethodId,
        input: &mut &[u8],
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        let Self { channels, state, .. } = self;
        let Some(channel) = channels.get_mut(number) else { return };
        let (was_owing, published) = (channel.owes_replies(), channel.published);
        let outcome = ChannelContext { channel, state, shared, cx }.take_burst(method, input);
        if channel.published > published {
            self.publish_wait.note_room();
        }
        if !was_owing && channel.owes_replies() {
            channels.note_owing(number);
        }
        if let Err(exception) = outcome {
            self.raise(number, exception, method, shared, cx);
        }
    }

    fn take_frame(&mut self, frame: Frame, shared: &mut Shared, cx: &mut Context) {
        cx.trace.emit(|| TraceEvent::Frame(self.state.id));
        let mut cause = MethodId::default();
        if let Err(exception) = self.handle_frame(frame, &mut cause, shared, cx) {
            self.raise(frame.channel, exception, cause, shared, cx);
        }
    }

    /// Answers the commit that went on in slices, and says so, if it is finished.
    #[cold]
    fn answer_commit(&mut self, shared: &mut Shared, cx: &mut Context) -> bool {
        let Self { channels, state, .. } = self;
        let Some((_, number)) = state.commit.take_if(|(id, _)| cx.engine.is_finished(*id)) else {
            return false;
        };
        let channel = channels.get_mut(number).expect("a commit is forgotten with its channel");
        ChannelContext { channel, state, shared, cx }.answer_commit();
        if channel.owes_replies() {
            channels.note_owing(number);
        }
        true
    }

    /// Why `frame` cannot be handled in this input, if its budget is spent or other work is in the way.
    #[cold]
    fn wait_for_turn(
        &mut self,
        frame: Frame,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Option<Stop> {
        let Self { channels, state, .. } = self;
        let must_wait = cx.engine.budget.sessions == 0
            || (cx.engine.is_busy() || shared.requests_wait)
                && channels.get_mut(frame.channel).is_some_and(|channel| {
                    ChannelContext { channel, state, shared, cx }.prepare_or_wait(frame)
                });
        // A publisher must stay at the gate or leave it, or it would be admitted again and again.
        must_wait.then(|| match self.publish_wait.is_waiting && self.must_wait(frame, shared, cx) {
            true => Stop::Stalled,
            false => Stop::NeedsTurn,
        })
    }

    /// Whether `frame` must wait. If so, the connection is put where the wait will be ended.
    #[inline(always)]
    fn must_wait(&mut self, frame: Frame, shared: &mut Shared, cx: &mut Context) -> bool {
        let Self { channels, state, publish_wait, .. } = self;
        let method = match frame.kind {
            FrameKind::Method => MethodId::of_payload(frame.payload),
            FrameKind::Header => {
                return publish_wait.must_wait(frame, channels, state, &mut shared.gate, cx);
            }
            FrameKind::Body | FrameKind::Heartbeat => return false,
        };
        if self.phase == Phase::Open
            && channels.would_overtake_reply(frame.channel, method)
            && !state.has_hung_up
        {
            self.send_due_replies(shared, cx);
            if self.channels.would_overtake_reply(frame.channel, method) {
                Mark::MethodHeldForSync.hit();
                return true;
            }
        }
        let Self { channels, state, .. } = self;
        let wait = match self.phase {
            Phase::Handshake(Awaited::StartOk) if !cx.engine.log().is_serving() => {
                Some(Wait::Recovery)
            }
            Phase::Open if method == BasicGet::ID => {
                match (Method::decode(frame.payload), channels.get_mut(frame.channel)) {
                    (Ok(Method::BasicGet(get)), Some(channel)) if channel.takes_methods() => {
                        ChannelContext { channel, state, shared, cx }.wait_for_get(get)
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        wait.inspect(|&wait| shared.waiters.wait(state.session, wait)).is_some()
    }

    /// Carries a deliberate fault as far as it can go now. Says whether frames must still wait.
    #[cold]
    fn apply_fault(&mut self, fault: PendingFault, shared: &mut Shared, cx: &mut Context) -> bool {
        match fault {
            PendingFault::Cut => self.cut(shared, cx),
            PendingFault::CutAfterReplies => {
                self.send_due_replies(shared, cx);
                if self.channels.owe_replies() && !self.state.has_hung_up {
                    return true;
                }
                self.end(CloseReason::Chaos, Phase::Draining, shared, cx);
            }
            _ if fault.deadline_ms() > Some(cx.now.monotonic_ms) && !self.state.has_hung_up => {
                return true;
            }
            PendingFault::Block { .. } if self.state.capabilities.connection_blocked => {
                self.state.send(0, ConnectionUnblocked {})
            }
            PendingFault::Block { .. } | PendingFault::HoldReplies { .. } => {}
        }
        self.state.fault = None;
        false
    }

    /// Handles one frame, setting `cause` to the method that an exception should blame.
    #[inline]
    fn handle_frame(
        &mut self,
        frame: Frame,
        cause: &mut MethodId,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        match (self.phase, frame.kind, frame.channel) {
            (Phase::Closing, kind, channel) => {
                if (kind, channel) == (FrameKind::Method, 0) {
                    self.handle_while_closing(MethodId::of_payload(frame.payload));
                }
                Ok(())
            }
            (_, FrameKind::Heartbeat, 0) => Ok(()),
            (_, FrameKind::Method, 0) => {
                self.handle_connection_method(decode(frame.payload, cause)?, shared, cx)
            }
            (Phase::Open, FrameKind::Method | FrameKind::Header | FrameKind::Body, 1..) => {
                self.handle_channel_frame(frame, cause, shared, cx)
            }
            (_, kind, channel) => {
                raise!(UnexpectedFrame, "type {} on channel {channel}", kind as u8)
            }
        }
    }

    /// Handles a method on channel 0.
    fn handle_connection_method(
        &mut self,
        method: Method,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        match (self.phase, method) {
            (_, Method::ConnectionClose(_)) => {
                self.end(CloseReason::Requested, Phase::Closing, shared, cx);
                self.state.send_after_cleanup(0, ConnectionCloseOk {});
            }
            (Phase::Handshake(awaited), _) => {
                let step = handshake::handle_method(
                    awaited,
                    method,
                    &mut self.state,
                    &mut shared.counts,
                    cx,
                )?;
                self.continue_handshake(step, shared, cx);
            }
            (_, Method::ConnectionUpdateSecret(it)) => {
                token::update_secret(it.secret.0, &mut self.state, cx)?
            }
            _ => raise!(ChannelError, "unexpected method in connection state running"),
        }
        Ok(())
    }

    fn handle_while_closing(&mut self, method: MethodId) {
        if method == ConnectionClose::ID {
            Mark::ConnectionClosesCrossed.hit();
            self.state.send(0, ConnectionCloseOk {});
            self.late_closes += 1;
            if self.late_closes == MAX_LATE_CLOSES {
                self.phase = Phase::Draining;
            }
        } else if method == ConnectionCloseOk::ID {
            self.phase = Phase::Draining;
        }
    }

    #[inline]
    fn handle_channel_frame(
        &mut self,
        frame: Frame,
        cause: &mut MethodId,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        let Some(channel) = self.channels.get_mut(frame.channel) else {
            return self.open_channel(frame, cause, shared, cx);
        };
        let was_owing = channel.owes_replies();
        let status = ChannelContext { channel, state: &mut self.state, shared, cx }
            .handle_frame(frame, cause)?;
        if !was_owing && channel.owes_replies() {
            self.channels.note_owing(frame.channel);
        }
        if status == ChannelStatus::Closed {
            self.channels.remove(frame.channel);
            activity::note_channel(
                "channel.closed",
                &self.state.login,
                frame.channel,
                &mut cx.engine,
            );
            shared.counts.remove(LimitKind::UserChannels, &self.state.login, 1);
        }
        Ok(())
    }

    fn open_channel(
        &mut self,
        frame: Frame,
        cause: &mut MethodId,
        shared: &mut Shared,
        cx: &mut Context,
    ) -> Result {
        let (number, limit) = (frame.channel, self.state.channel_max);
        if frame.kind != FrameKind::Method {
            raise!(UnexpectedFrame, "expected method frame, got non method frame instead");
        }
        match decode(frame.payload, cause)? {
            Method::ChannelOpen(_) if self.channels.len() >= limit.into() => {
                *cause = MethodId::default();
                raise!(
                    NotAllowed,
                    "number of channels opened ({limit}) has reached the negotiated channel_max ({limit})"
                );
            }
            Method::ChannelOpen(_) => {
                let login = &self.state.login;
                if let Some(limit) = shared.counts.reached_limit(
                    LimitKind::UserChannels,
                    login,
                    cx.engine.settings(),
                ) {
                    raise!(
                        NotAllowed,
                        "number of channels opened for user '{}' has reached the maximum allowed user limit of ({limit})",
                        login.user
                    );
                }
                shared.counts.add(LimitKind::UserChannels, login);
                activity::note_channel("channel.created", login, number, &mut cx.engine);
                cx.totals.channels_opened += 1;
                self.channels.open(number, cx.config.counter_starts.delivery_tags);
                self.state.send(number, ChannelOpenOk::default());
            }
            // After closes have crossed, some clients answer twice.
            Method::ChannelCloseOk(_) => {}
            _ => raise!(ChannelError, "expected 'channel.open'"),
        }
        Ok(())
    }
}
