//! Handing the host's inputs to sessions, and going on with those that were stalled.

use core::net::SocketAddr;

use super::inbox::Stop;
use super::sessions::{Sessions, forced};
use super::shared::Shared;
use super::table::Peer;
use super::{Proof, Protocol, Session, amqp, mqtt};
use crate::context::Context;
use crate::engine::Wait;
use crate::host::ConnectionId;
use crate::ids::SessionId;
use crate::marks::Mark;

const SHUTDOWN: &str = "broker forced connection closure with reason 'shutdown'";

impl Sessions {
    /// Unless the broker `is_serving`, the session is closed at once.
    pub fn open(
        &mut self,
        protocol: Protocol,
        connection: ConnectionId,
        peer: SocketAddr,
        is_serving: bool,
        cx: &mut Context,
    ) -> SessionId {
        let reserved = self.shared.reserved.part();
        let new = |id| match protocol {
            Protocol::Amqp => {
                Session::Amqp(amqp::Connection::new(id, connection, peer, reserved, cx))
            }
            Protocol::Mqtt => {
                Session::Mqtt(mqtt::Connection::new(id, connection, peer, reserved, cx).into())
            }
        };
        let id = self.table.insert(connection, &self.buffers, new);
        let peer = self.table.touch(id);
        peer.session.choose_logging(&cx.config);
        if !is_serving {
            peer.session.close(forced(SHUTDOWN), &mut self.shared, cx);
        }
        id
    }

    /// Handles frames where they lie. Only a frame that is cut in two, or held back, is copied.
    pub fn handle_received(
        &mut self,
        connection: ConnectionId,
        mut bytes: &[u8],
        cx: &mut Context,
    ) {
        let Some(id) = self.table.id(connection) else { return };
        self.table.touch(id).session.note_traffic(cx.now.monotonic_ms);
        while !bytes.is_empty() {
            let peer = self.table.touch(id);
            let partial = peer.inbox.bytes();
            if peer.is_stalled {
                return peer.inbox.extend(bytes);
            } else if partial.is_empty() {
                let rest = self.feed(id, bytes, cx);
                return self.table.touch(id).inbox.extend(rest);
            }
            Mark::FrameReassembled.hit();
            let missing_bytes = peer.session.bytes_wanted(partial) - partial.len();
            let (piece, rest) = bytes.split_at(missing_bytes.min(bytes.len()));
            peer.inbox.extend(piece);
            self.feed_inbox(id, cx);
            bytes = rest;
        }
    }

    pub fn handle_written(&mut self, connection: ConnectionId, count: usize, cx: &mut Context) {
        let Some(id) = self.table.id(connection) else { return };
        let peer = self.table.touch(id);
        peer.session.handle_written(count, &mut self.shared.consumers, cx);
        peer.is_writing &= peer.session.output().is_writable();
        self.resume(id, cx);
    }

    /// The frames that the peer sent before it went still take effect.
    pub fn handle_lost(&mut self, connection: ConnectionId, cx: &mut Context) {
        let Some(id) = self.table.id(connection) else { return };
        let peer = self.table.touch(id);
        peer.session.note_hang_up(cx);
        (peer.is_lost, peer.is_stalled) = (true, true);
        self.resume(id, cx);
    }

    pub fn handle_proof(&mut self, connection: ConnectionId, proof: Proof, cx: &mut Context) {
        let Some(id) = self.table.id(connection) else { return };
        self.table.touch(id).session.handle_proof(proof, &mut self.shared, cx);
        self.resume(id, cx);
    }

    pub fn handle_certificate(&mut self, connection: ConnectionId, user: &str) {
        let Some(id) = self.table.id(connection) else { return };
        self.table.touch(id).session.handle_certificate(user);
    }

    pub fn note_forwarded(&mut self, connection: ConnectionId) {
        let Some(id) = self.table.id(connection) else { return };
        self.table.touch(id).session.note_forwarded();
    }

    pub fn handle_tick(&mut self, cx: &mut Context) {
        while let Some(id) = self.table.pop_due(cx.now.monotonic_ms) {
            let peer = self.table.touch(id);
            if peer.session.handle_timer(peer.is_paused, &mut self.shared, cx) {
                self.shared.waiters.interrupt(id);
            }
        }
        self.shared.waiters.end_wait(Wait::Tick);
        self.resume_woken(cx);
        let waiting = self.shared.waiters.turns().len();
        for _ in 0..waiting {
            if cx.engine.budget.sessions == 0 {
                break;
            }
            let Some(id) = self.shared.waiters.pop_turn() else { break };
            self.resume(id, cx);
        }
    }

    /// Does all cleanups at once.
    pub fn finish_cleanups(&mut self, cx: &mut Context) {
        cx.engine.finish_commit();
        let budget = core::mem::replace(&mut cx.engine.budget.sessions, usize::MAX);
        for id in self.table.ids() {
            if self.table.session(id).is_cleaning_up() {
                self.table.touch(id).session.handle_input(&mut &[][..], &mut self.shared, cx);
            }
        }
        cx.engine.budget.sessions = budget;
    }

    #[inline]
    pub fn end_wait(&mut self, wait: Wait) {
        self.shared.waiters.end_wait(wait);
    }

    /// Links close their own sessions, once they have acked what they have moved.
    pub fn shut_down(&mut self, cx: &mut Context) {
        self.shared.mqtt.is_stopping = true;
        for id in self.table.ids() {
            if !self.table.session(id).login().is_local {
                self.table.touch(id).session.close(forced(SHUTDOWN), &mut self.shared, cx);
                self.resume(id, cx);
            }
        }
    }

    /// Goes on with the sessions whose wait has ended. Says whether there were any.
    pub fn resume_woken(&mut self, cx: &mut Context) -> bool {
        self.shared.waiters.note_commit(cx.engine.log().committed());
        let ids = self.shared.waiters.take_woken();
        ids.iter().for_each(|&id| self.resume(id, cx));
        !ids.is_empty()
    }

    /// Goes on with the publishers that there is room for now. Says whether there were any.
    pub fn admit_publishers(&mut self, cx: &mut Context) -> bool {
        let ids = self.shared.gate.admit(&cx.engine);
        ids.iter().for_each(|&id| self.resume(id, cx));
        !ids.is_empty()
    }

    /// Tries again with input that was held back, if the session still exists.
    fn resume(&mut self, id: SessionId, cx: &mut Context) {
        if self.table.get(id).is_none() {
            return;
        }
        let peer = self.table.touch(id);
        if (peer.is_stalled || peer.session.is_cleaning_up())
            && self.feed_inbox(id, cx) != Stop::NeedsTurn
            && let Peer { session, is_lost: true, is_stalled, .. } = self.table.touch(id)
        {
            *is_stalled = false;
            session.handle_lost(&mut self.shared, cx);
        }
    }

    /// Like [`feed`](Self::feed), for the bytes in the session's inbox.
    fn feed_inbox(&mut self, id: SessionId, cx: &mut Context) -> Stop {
        loop {
            self.pump(cx);
            let Peer { session, inbox, is_stalled, .. } = self.table.touch(id);
            let mut rest = inbox.bytes();
            let stop = session.handle_input(&mut rest, &mut self.shared, cx);
            inbox.consume(inbox.bytes().len() - rest.len());
            *is_stalled = note_stop(id, stop, &mut self.shared);
            if stop != Stop::Pump {
                return stop;
            }
        }
    }

    /// Alternates between a session's frames and the deliveries that they cause. Returns the bytes
    /// that it could not use.
    fn feed<'a>(&mut self, id: SessionId, mut bytes: &'a [u8], cx: &mut Context) -> &'a [u8] {
        loop {
            self.pump(cx);
            let peer = self.table.touch(id);
            let stop = peer.session.handle_input(&mut bytes, &mut self.shared, cx);
            peer.is_stalled = note_stop(id, stop, &mut self.shared);
            if stop != Stop::Pump {
                return bytes;
            }
        }
    }
}

/// Says whether the session is stalled.
#[inline]
fn note_stop(id: SessionId, stop: Stop, shared: &mut Shared) -> bool {
    if stop == Stop::NeedsTurn {
        Mark::SessionWaitedForTurn.hit();
        shared.waiters.wait_for_turn(id);
    }
    matches!(stop, Stop::Stalled | Stop::NeedsTurn)
}
