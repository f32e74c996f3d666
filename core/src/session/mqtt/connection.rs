//! One MQTT client's connection: its phases, its timers, its deliveries and its end.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::ToString;
use core::mem;
use core::net::SocketAddr;

use super::client::Client;
use super::handshake::{self, Login as Verdict, Request};
use super::peer::Peer;
use super::publishing::fault_of;
use crate::context::Context;
use crate::exception::Exception;
use crate::host::{CloseReason, Config, ConnectionId, Event, Shortage};
use crate::ids::{ConsumerId, SessionId};
use crate::memory::Meter;
use crate::mqtt::{Fault, Reason, Version, write};
use crate::queue::{AckMode, Delivery};
use crate::session::Proof;
use crate::session::consumers::{Consumer, Consumers, OutputLimit, Unacked};
use crate::session::login::Login;
use crate::session::output::Output;
use crate::session::shared::Shared;

#[derive(Debug)]
pub(super) enum Phase {
    AwaitingConnect,
    CheckingPassword(Box<Request>),
    AwaitingSession(Box<Request>),
    Open(Box<Client>),
    /// Input is discarded, and the socket closes once the output is written.
    Draining,
    /// The socket closes now.
    Dead,
}

#[derive(Debug)]
pub(in crate::session) struct Connection {
    pub(super) peer: Peer,
    pub(super) phase: Phase,
    /// When the handshake or the close has taken too long.
    phase_deadline_ms: u64,
    heard_ms: u64,
    /// Its queue has been deleted, so its session is over.
    pub(super) has_lost_queue: bool,
    pub(super) received_bytes: u64,
    pub(super) sent_bytes: u64,
}

impl Connection {
    /// `reserved` counts its half-received message.
    pub fn new(
        session: SessionId,
        id: ConnectionId,
        address: SocketAddr,
        reserved: Meter,
        cx: &Context,
    ) -> Self {
        Self {
            peer: Peer::new(session, id, Login::new(address, cx.now.wall_ms), reserved),
            phase: Phase::AwaitingConnect,
            phase_deadline_ms: cx.now.monotonic_ms.saturating_add(cx.config.handshake_timeout_ms),
            heard_ms: cx.now.monotonic_ms,
            has_lost_queue: false,
            received_bytes: 0,
            sent_bytes: 0,
        }
    }

    #[inline]
    pub(super) fn client(&self) -> Option<&Client> {
        if let Phase::Open(it) = &self.phase { Some(it) } else { None }
    }

    pub fn handle_certificate(&mut self, user: &str) {
        if matches!(self.phase, Phase::AwaitingConnect) {
            self.peer.login.certify(user);
        }
    }

    pub fn note_forwarded(&mut self) {
        self.peer.login.is_remote = true;
    }

    pub fn handle_proof(&mut self, proof: Proof, shared: &mut Shared, cx: &mut Context) {
        match mem::replace(&mut self.phase, Phase::AwaitingConnect) {
            Phase::CheckingPassword(mut request) => {
                let verdict = handshake::handle_proof(proof, &mut request, &mut self.peer, cx);
                self.continue_login(request, verdict, shared, cx);
            }
            other => self.phase = other,
        }
    }

    pub(super) fn continue_login(
        &mut self,
        request: Box<Request>,
        verdict: Verdict,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        match verdict {
            Verdict::Checking => self.phase = Phase::CheckingPassword(request),
            Verdict::Proved => self.phase = Phase::AwaitingSession(request),
            Verdict::Refused(cause) => {
                write::connack(
                    self.peer.version,
                    false,
                    Reason::NotAuthorized,
                    &[],
                    self.peer.outbox.next(),
                );
                self.end(CloseReason::LoginRefused(cause), Phase::Draining, shared, cx);
            }
        }
    }

    #[inline]
    pub fn output(&self) -> &Output {
        &self.peer.outbox.output
    }

    #[inline]
    pub fn output_mut(&mut self) -> &mut Output {
        &mut self.peer.outbox.output
    }

    pub fn note_traffic(&mut self, now_ms: u64) {
        self.heard_ms = now_ms;
    }

    pub fn note_hang_up(&mut self, _: &Context) {
        self.peer.has_hung_up = true;
    }

    pub fn handle_written(&mut self, count: usize, _: &mut Consumers, cx: &mut Context) {
        self.peer.outbox.handle_written(count);
        self.sent_bytes += count as u64;
        if let Phase::Open(client) = &mut self.phase
            && self.peer.outbox.len() <= cx.config.output_high_water_bytes / 2
        {
            client.subscriber.wake(&mut cx.engine);
        }
    }

    #[inline]
    pub fn send_due_replies(&mut self, shared: &mut Shared, cx: &mut Context) {
        let Phase::Open(client) = &mut self.phase else { return };
        client.subscriber.clock_offset_ms = cx.engine.now_ms().wrapping_sub(cx.now.monotonic_ms);
        client.subscriber.window.store(&client.key, &mut cx.engine);
        if let Some(index) = self.peer.outbox.release(&mut cx.engine) {
            shared.waiters.wait_for_commit(self.peer.session, index);
        }
    }
}

/// What MQTT has no use for.
impl Connection {
    pub fn choose_logging(&mut self, _: &Config) {}

    pub fn is_cleaning_up(&self) -> bool {
        false
    }

    pub fn wake_more(&mut self, _: &mut Consumers, _: &mut Context) {}

    pub fn wake_channel(&mut self, _: u16, _: &mut Consumers, _: &mut Context) {}

    pub fn wants_blocked_notice(&self) -> bool {
        false
    }

    pub fn send_blocked(&mut self, _: Shortage) {}

    pub fn send_unblocked(&mut self) {}

    pub fn owes_confirms(&self) -> bool {
        false
    }
}

/// Its timers.
impl Connection {
    fn give_up_ms(&self, client: &Client) -> Option<u64> {
        (client.keep_alive_s > 0).then(|| self.heard_ms + u64::from(client.keep_alive_s) * 1500)
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let Some(client) = self.client() else { return Some(self.phase_deadline_ms) };
        let token_ms = client.token.as_ref().and_then(|it| it.deadline_ms);
        [self.give_up_ms(client), token_ms, self.has_lost_queue.then_some(0)]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn handle_timer(&mut self, is_paused: bool, shared: &mut Shared, cx: &mut Context) -> bool {
        let now_ms = cx.now.monotonic_ms;
        if is_paused {
            // The broker is not reading, so silence proves nothing.
            self.heard_ms = now_ms;
        }
        if self.deadline_ms().is_none_or(|ms| ms > now_ms) {
            return false;
        }
        match self.client() {
            None => self.end(CloseReason::HandshakeTimeout, Phase::Dead, shared, cx),
            Some(_) if self.has_lost_queue => self.fail(lost_queue(), shared, cx),
            Some(client) if self.give_up_ms(client).is_some_and(|ms| ms <= now_ms) => self.fail(
                Reason::KeepAliveTimeout.because("nothing has come for one and a half keep-alives"),
                shared,
                cx,
            ),
            Some(_) => self.fail(Reason::MaximumConnectTime.because("token expired"), shared, cx),
        }
        true
    }
}

pub(super) fn lost_queue() -> Fault {
    Reason::AdministrativeAction
        .because("the session's queue is deleted, or its consumer cancelled")
}

/// Its deliveries.
impl Connection {
    #[inline]
    pub fn has_room(
        &mut self,
        id: ConsumerId,
        _: bool,
        consumers: &mut Consumers,
        limit: OutputLimit,
    ) -> bool {
        let Phase::Open(client) = &mut self.phase else { return false };
        let subscriber = &mut client.subscriber;
        subscriber.is_parked = self.peer.has_hung_up
            || subscriber.window.is_full()
            || self.peer.outbox.len() > limit.bytes(1);
        if !subscriber.is_parked && consumers.is_memory_short_for(consumers[id].prefetch.unacked) {
            consumers.wait_for_memory(id);
            return false;
        }
        !subscriber.is_parked
    }

    #[inline]
    pub fn deliver(
        &mut self,
        id: ConsumerId,
        consumer: &mut Consumer,
        delivery: Delivery,
        now_ms: u64,
    ) -> AckMode {
        let Phase::Open(client) = &mut self.phase else {
            unreachable!("a consumer ends with its connection")
        };
        let (queue, position) = (consumer.queue, delivery.position);
        let unacked = Unacked { queue, position, count: 1, consumer: Some(id), since_ms: now_ms };
        let mode = client.subscriber.deliver(
            delivery,
            unacked,
            &client.key,
            &client.principal,
            client.is_persistent,
            &mut self.peer,
        );
        consumer.prefetch.unacked += u64::from(mode == AckMode::Manual);
        mode
    }

    /// MQTT cannot tell a client of that, so the connection is closed at the next tick.
    pub fn cancel_consumer(&mut self, _: ConsumerId, consumers: &mut Consumers, cx: &mut Context) {
        if let Phase::Open(client) = &mut self.phase {
            client.subscriber.detach(&client.key, consumers, &mut cx.engine);
            self.has_lost_queue = true;
        }
    }

    pub fn follows_stored_permissions(&self) -> bool {
        self.client().is_some_and(|it| it.token.is_none())
    }

    pub fn renew_grant(&mut self, shared: &mut Shared, cx: &mut Context) -> bool {
        let (Phase::Open(client), login) = (&mut self.phase, &self.peer.login) else {
            return false;
        };
        let grant = cx.engine.client_grant(&login.user, &login.vhost, &client.key.id);
        if Rc::ptr_eq(&mem::replace(&mut client.principal.grant, grant), &client.principal.grant) {
            return false;
        }
        let outcome = client.apply_rights(cx);
        outcome.map_err(|fault| self.fail(fault, shared, cx)).is_err()
    }
}

/// Its end.
impl Connection {
    pub fn unfinished_since_ms(&self) -> Option<u64> {
        Some(self.client()?.publisher.incoming.as_ref()?.reservation.as_ref()?.1)
    }

    pub fn close(&mut self, reason: Exception, shared: &mut Shared, cx: &mut Context) {
        let reason_now = match (shared.mqtt.is_stopping, self.is_open()) {
            (true, true) => Some(Reason::ServerShuttingDown),
            (_, false) => Some(Reason::ServerUnavailable),
            _ => None,
        };
        let fault = fault_of(reason);
        self.fail(Fault { reason: reason_now.unwrap_or(fault.reason), ..fault }, shared, cx);
    }

    /// Another connection has come with its client id.
    pub fn make_way(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.fail(
            Reason::SessionTakenOver.because("another connection has taken over the client id"),
            shared,
            cx,
        );
    }

    /// Closes it, and tells the client why as far as its version and its phase allow.
    #[cold]
    pub(super) fn fail(&mut self, fault: Fault, shared: &mut Shared, cx: &mut Context) {
        self.send_due_replies(shared, cx);
        let peer = &mut self.peer;
        peer.outbox.drop_held();
        let explanation = peer.explanation(&fault);
        match self.phase {
            Phase::Draining | Phase::Dead => return,
            Phase::Open(_) if peer.outbox.has_spoken && peer.version == Version::V5 => {
                write::disconnect(fault.reason, &explanation, peer.outbox.next())
            }
            Phase::Open(_) => {}
            // Nothing answers a client that has sent no CONNECT.
            Phase::AwaitingConnect if self.received_bytes == 0 => {}
            _ => {
                write::connack(peer.version, false, fault.reason, &explanation, peer.outbox.next())
            }
        }
        self.end(CloseReason::Exception(fault.to_string()), Phase::Draining, shared, cx);
    }

    pub fn cut(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.end(CloseReason::Chaos, Phase::Dead, shared, cx);
    }

    pub fn handle_lost(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.end(CloseReason::Lost, Phase::Dead, shared, cx);
    }

    pub fn handle_damaged_output(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.end(CloseReason::DamagedOutput, Phase::Dead, shared, cx);
    }

    /// Moves to a closing phase. The first such move releases all that the connection holds, and its reason
    /// is the one that is logged.
    pub(super) fn end(
        &mut self,
        reason: CloseReason,
        next: Phase,
        shared: &mut Shared,
        cx: &mut Context,
    ) {
        match mem::replace(&mut self.phase, next) {
            Phase::Draining | Phase::Dead => return,
            Phase::Open(client) => client.leave(&self.peer, shared, cx),
            _ => {}
        }
        let peer = &mut self.peer;
        peer.outbox.drop_held();
        peer.is_waiting = false;
        self.phase_deadline_ms = cx.now.monotonic_ms.saturating_add(cx.config.close_timeout_ms);
        shared.gate.leave(peer.session);
        shared.waiters.remove(peer.session);
        cx.actions.log(Event::ConnectionClosed {
            connection: peer.id,
            peer: peer.login.peer,
            reason,
        });
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Dead)
            || (matches!(self.phase, Phase::Draining) && self.output().is_empty())
    }
}
