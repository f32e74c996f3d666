//! All sessions, with what the host knows of each: its socket, its unhandled input and its timer.

use alloc::vec::Vec;
use core::mem;

use slotmap::SlotMap;

use super::Session;
use super::inbox::Inbox;
use super::output::front_bytes;
use super::shared::Shared;
use crate::context::Context;
use crate::hash::{self, HashMap};
use crate::host::{Action, ConnectionId, Usage};
use crate::ids::SessionId;
use crate::memory::{Charge, Meter};
use crate::time::{Alarm, Timers};

#[derive(Debug)]
pub(super) struct Peer {
    pub connection: ConnectionId,
    pub session: Session,
    pub inbox: Inbox,
    /// Whether the next frame must wait for something other than more bytes.
    pub is_stalled: bool,
    /// The socket has gone, and the session stays only until it has had the turns that it needs.
    pub is_lost: bool,
    /// What the host has been told.
    pub is_writing: bool,
    pub is_paused: bool,
    /// The current input has changed it.
    is_touched: bool,
    alarm: Alarm,
    buffers: Charge,
}

impl Peer {
    #[inline]
    pub fn charge_buffers(&mut self) {
        self.buffers.set(self.session.output().memory_bytes() + self.inbox.memory_bytes());
    }

    /// Tells the host what has changed since it was last told.
    fn flush(&mut self, shared: &mut Shared, cx: &mut Context) {
        self.session.send_due_replies(shared, cx);
        self.charge_buffers();
        let id = self.connection;
        if self.is_lost || self.session.login().is_local {
            return;
        }
        if self.session.output().is_writable() && !mem::replace(&mut self.is_writing, true) {
            cx.actions.push(Action::Write(id));
        }
        let pause = self.is_stalled && !self.inbox.is_empty();
        if mem::replace(&mut self.is_paused, pause) != pause {
            self.session.note_traffic(cx.now.monotonic_ms);
            cx.actions.push(if pause {
                Action::PauseReading(id)
            } else {
                Action::ResumeReading(id)
            });
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct SessionTable {
    peers: SlotMap<SessionId, Peer>,
    /// The host chooses the keys, so they need no secret hash.
    ids: HashMap<ConnectionId, SessionId>,
    timers: Timers<SessionId>,
    /// The sessions that the current input has changed.
    touched: Vec<SessionId>,
    /// How many sessions links have opened, and those of which they are yet to hear.
    pub local_count: u64,
    pub changed_locals: Vec<ConnectionId>,
}

impl SessionTable {
    pub fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.peers.len()
    }

    pub fn count(&self, usage: &mut Usage) {
        usage.connections = self.peers.len();
        usage.timers += self.timers.len();
    }

    #[inline]
    pub fn id(&self, connection: ConnectionId) -> Option<SessionId> {
        self.ids.get(&connection).copied().filter(|&id| !self.peers[id].is_lost)
    }

    /// Oldest first.
    pub fn ids(&self) -> Vec<SessionId> {
        let mut ids = Vec::from_iter(self.peers.iter().map(|(id, it)| (it.connection, id)));
        ids.sort_unstable();
        ids.into_iter().map(|(_, id)| id).collect()
    }

    #[inline]
    pub fn get(&self, id: SessionId) -> Option<&Peer> {
        self.peers.get(id)
    }

    pub fn session(&self, id: SessionId) -> &Session {
        &self.peers[id].session
    }

    /// For a change that the host need not hear of.
    #[inline]
    pub fn session_mut(&mut self, id: SessionId) -> &mut Session {
        &mut self.peers[id].session
    }

    /// A peer to change. The next [`flush`](Self::flush) looks at it.
    #[inline]
    pub fn touch(&mut self, id: SessionId) -> &mut Peer {
        let peer = &mut self.peers[id];
        if !mem::replace(&mut peer.is_touched, true) {
            self.touched.push(id);
        }
        peer
    }

    /// Those that the current input has changed.
    pub fn touched(&self) -> impl Iterator<Item = SessionId> {
        self.touched.iter().copied()
    }

    pub fn insert(
        &mut self,
        connection: ConnectionId,
        meter: &Meter,
        session: impl FnOnce(SessionId) -> Session,
    ) -> SessionId {
        let id = self.peers.insert_with_key(|id| Peer {
            connection,
            session: session(id),
            inbox: Inbox::default(),
            is_stalled: false,
            is_lost: false,
            is_writing: false,
            is_paused: false,
            is_touched: false,
            alarm: Alarm::default(),
            buffers: meter.charge(0),
        });
        assert!(self.ids.insert(connection, id).is_none(), "the host used {connection:?} twice");
        id
    }

    pub fn remove(&mut self, id: SessionId) -> ConnectionId {
        let mut peer = self.peers.remove(id).expect("the session exists");
        self.timers.clear(id, &mut peer.alarm);
        self.ids.remove(&peer.connection);
        hash::shrink(&mut self.ids);
        peer.connection
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.timers.next_ms()
    }

    /// A session whose timer has run out.
    pub fn pop_due(&mut self, now_ms: u64) -> Option<SessionId> {
        let id = self.timers.due(now_ms)?;
        self.timers.clear(id, &mut self.peers[id].alarm);
        Some(id)
    }

    /// Turns the state of each touched session into actions and timers.
    pub fn flush(&mut self, shared: &mut Shared, cx: &mut Context) {
        let sessions = self.len();
        for index in 0..self.touched.len() {
            let id = self.touched[index];
            let Some(peer) = self.peers.get_mut(id) else { continue };
            peer.is_touched = false;
            let is_local = peer.session.login().is_local;
            self.changed_locals.extend(is_local.then_some(peer.connection));
            if peer.session.is_cleaning_up() {
                shared.waiters.wait_for_turn(id);
            } else if peer.session.is_finished() {
                let is_lost = peer.is_lost;
                let connection = self.remove(id);
                if !is_lost && !is_local {
                    cx.actions.push(Action::Close(connection));
                }
                continue;
            }
            if peer.session.output().has_stored() {
                let front_bytes = front_bytes(sessions, &cx.config);
                peer.session.output_mut().read_ahead(front_bytes, id, &mut cx.engine);
            }
            peer.flush(shared, cx);
            match peer.session.deadline_ms() {
                Some(deadline_ms) => {
                    self.timers.set_no_later_than(id, &mut peer.alarm, deadline_ms)
                }
                None => self.timers.clear(id, &mut peer.alarm),
            }
        }
        self.touched.clear();
    }
}
