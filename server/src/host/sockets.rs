//! One thread's sockets, and the list of those with work to do. An idle socket is never visited.

use std::collections::VecDeque;
use std::{io, mem};

use foldhash::HashMap;
use leveret_core::ConnectionId;
use mio::event::Event;
use mio::{Interest, Registry, Token};
use tracing::warn;

use super::liveness::{self, Peer};
use super::socket::{Received, Socket};
use super::stream::Stream;

pub(super) const EVENTS_PER_TURN: usize = 1024;
/// The token of a socket is the id of its connection, which never comes near this.
pub(super) const WAKER: Token = Token(usize::MAX);
/// How long a peer has to read its last bytes and hang up, once the core has closed its connection.
const LINGER_MS: u64 = 2_000;

struct Entry {
    socket: Socket,
    /// Whether `Sockets::ready` has this socket.
    listed: bool,
    /// Whether `Sockets::watched` has this socket.
    watched: bool,
}

/// Calls about a socket that has gone do nothing.
#[derive(Default)]
pub(super) struct Sockets {
    entries: HashMap<ConnectionId, Entry>,
    /// Those that have gone, and that the owner has not been told of.
    dropped: Vec<ConnectionId>,
    /// Between turns, exactly the sockets that have work.
    ready: Vec<ConnectionId>,
    /// When each lingering socket is dropped, earliest first.
    lingering: VecDeque<(u64, ConnectionId)>,
    /// When to ask about each socket that may have unacknowledged output, earliest first.
    watched: VecDeque<(u64, ConnectionId)>,
}

impl Sockets {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn add(
        &mut self,
        id: ConnectionId,
        mut stream: Stream,
        registry: &Registry,
    ) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut stream.tcp, Token(id.0 as usize), interest)?;
        let entry = Entry { socket: Socket::new(stream)?, listed: false, watched: false };
        self.entries.insert(id, entry);
        self.update(id, |_| {});
        Ok(())
    }

    pub fn note(&mut self, event: &Event) {
        self.update(id_of(event.token()), |socket| socket.note(event));
    }

    pub fn set_paused(&mut self, id: ConnectionId, paused: bool) {
        self.update(id, |socket| socket.paused = paused);
    }

    pub fn set_has_output(&mut self, id: ConnectionId, has_output: bool) {
        self.update(id, |socket| socket.has_output = has_output);
    }

    /// Ends the output. The socket is dropped when its peer hangs up.
    pub fn linger(&mut self, id: ConnectionId) {
        self.update(id, Socket::linger);
    }

    /// Drops the socket after [`LINGER_MS`] at the latest.
    pub fn drop_later(&mut self, id: ConnectionId, now_ms: u64) {
        if self.entries.contains_key(&id) {
            self.lingering.push_back((now_ms + LINGER_MS, id));
        }
    }

    fn update(&mut self, id: ConnectionId, change: impl FnOnce(&mut Socket)) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        change(&mut entry.socket);
        if entry.socket.has_work() && !mem::replace(&mut entry.listed, true) {
            self.ready.push(id);
        }
    }

    /// A socket that may have work. Within a turn the list only grows.
    pub fn ready(&self, index: usize) -> Option<ConnectionId> {
        self.ready.get(index).copied()
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Gives the first `count` of the ready sockets their next turns last.
    pub fn move_to_back(&mut self, count: usize) {
        self.ready.rotate_left(count);
    }

    /// The input for the core from this socket. After its end, the caller must remove it.
    pub fn read<'a>(&mut self, id: ConnectionId, buffer: &'a mut [u8]) -> Received<'a> {
        let Some(entry) = self.entries.get_mut(&id) else { return Received::Nothing };
        let received = entry.socket.read(buffer);
        if matches!(received, Received::End) && entry.socket.is_lingering() {
            self.remove(id);
            return Received::Nothing;
        }
        received
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.dropped.extend(self.entries.remove(&id).map(|_| id));
    }

    pub fn remove_all(&mut self) -> Vec<ConnectionId> {
        let ids: Vec<_> = self.entries.keys().copied().collect();
        ids.iter().for_each(|&id| self.remove(id));
        ids
    }

    pub fn take_dropped(&mut self) -> Vec<ConnectionId> {
        mem::take(&mut self.dropped)
    }

    /// Writes until the socket is full, and returns how much it took, unless it has gone. If some is
    /// left, the socket is ready again once it has room.
    pub fn write_all(&mut self, id: ConnectionId, bytes: &[u8]) -> Option<usize> {
        let entry = self.entries.get_mut(&id)?;
        // The end of the turn begins to watch the peers of those that are listed.
        if !mem::replace(&mut entry.listed, true) {
            self.ready.push(id);
        }
        Some(entry.socket.write_all(bytes))
    }

    /// Returns how many bytes of `output` the socket took.
    pub fn write<'a>(&mut self, id: ConnectionId, output: impl Iterator<Item = &'a [u8]>) -> usize {
        self.entries.get_mut(&id).map_or(0, |entry| entry.socket.write(output))
    }

    /// When [`end_turn`](Self::end_turn) next has a socket to drop or to check.
    pub fn deadline(&self) -> Option<u64> {
        [&self.lingering, &self.watched].iter().filter_map(|it| Some(it.front()?.0)).min()
    }

    /// Drops the sockets that have lingered long enough, and unlists those with no work left.
    pub fn end_turn(&mut self, now_ms: u64) {
        while let Some((_, id)) = self
            .lingering
            .pop_front_if(|(due_ms, id)| *due_ms <= now_ms || !self.entries.contains_key(id))
        {
            self.remove(id);
        }
        while let Some((_, id)) = self.watched.pop_front_if(|(due_ms, _)| *due_ms <= now_ms) {
            self.check_peer(id, now_ms);
        }
        self.ready.retain(|id| {
            self.entries.get_mut(id).is_some_and(|entry| {
                if !mem::replace(&mut entry.watched, true) {
                    self.watched.push_back((now_ms + liveness::CHECK_INTERVAL_MS, *id));
                }
                entry.listed = entry.socket.has_work();
                entry.listed
            })
        });
    }

    fn check_peer(&mut self, id: ConnectionId, now_ms: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let tcp = &entry.socket.stream.tcp;
        match liveness::check(tcp) {
            Peer::Idle => entry.watched = false,
            Peer::AwaitingAck => self.watched.push_back((now_ms + liveness::CHECK_INTERVAL_MS, id)),
            Peer::Dead => {
                if let Ok(peer) = tcp.peer_addr() {
                    warn!("connection {peer} is dead: its machine has stopped answering");
                }
                self.update(id, Socket::abandon);
            }
        }
    }
}

fn id_of(token: Token) -> ConnectionId {
    ConnectionId(token.0 as u64)
}
