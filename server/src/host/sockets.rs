//! Every client's socket, and the list of those with work to do. An idle socket is never visited.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::{io, mem};

use leveret_core::ConnectionId;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use tracing::warn;

use super::liveness::{self, Peer};
use super::socket::{Received, Socket};
use super::stream::Stream;
use crate::host_stats::{HostStats, SocketInfo, TlsDetails};

/// How long a peer has to read its last bytes and hang up, once the core has closed its connection.
const LINGER_MS: u64 = 2_000;

/// Why a new client was turned away.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the limit on open files allows only {0} connections; raise it with `ulimit -n`")]
    Full(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Entry {
    socket: Socket,
    /// Whether `Sockets::ready` has this socket.
    listed: bool,
    /// Whether `Sockets::watched` has this socket.
    watched: bool,
}

/// Calls about a socket that has gone do nothing.
pub(super) struct Sockets {
    entries: HashMap<ConnectionId, Entry>,
    /// Connections that count against the limit, but whose sockets are still in a TLS handshake.
    reserved: HashSet<ConnectionId>,
    host_stats: Arc<HostStats>,
    next_token: usize,
    /// Between turns, exactly the sockets that have work.
    ready: Vec<ConnectionId>,
    /// When each lingering socket is dropped, earliest first.
    lingering: VecDeque<(u64, ConnectionId)>,
    /// When to ask about each socket that may have unacknowledged output, earliest first.
    watched: VecDeque<(u64, ConnectionId)>,
}

impl Sockets {
    pub fn new(host_stats: Arc<HostStats>) -> Self {
        Self {
            entries: HashMap::new(),
            reserved: HashSet::new(),
            host_stats,
            next_token: 0,
            ready: Vec::new(),
            lingering: VecDeque::new(),
            watched: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Gives a new client its id and its place within the limit.
    pub fn reserve(&mut self, tcp: &TcpStream) -> Result<ConnectionId, Refusal> {
        if self.entries.len() + self.reserved.len() >= self.host_stats.max_connections {
            return Err(Refusal::Full(self.host_stats.max_connections));
        }
        let id = id_of(Token(self.next_token));
        self.next_token += 1;
        self.host_stats.note_opened(id, SocketInfo { local: tcp.local_addr()?, tls: None });
        self.reserved.insert(id);
        Ok(id)
    }

    #[cfg(feature = "tls")]
    pub fn is_reserved(&self, id: ConnectionId) -> bool {
        self.reserved.contains(&id)
    }

    /// Puts a socket in the place that was reserved for it.
    pub fn admit(
        &mut self,
        id: ConnectionId,
        mut stream: Stream,
        tls: Option<TlsDetails>,
        registry: &Registry,
    ) -> io::Result<()> {
        if let Some(tls) = tls {
            let local = stream.tcp.local_addr()?;
            self.host_stats.note_opened(id, SocketInfo { local, tls: Some(tls.into()) });
        }
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut stream.tcp, Token(id.0 as usize), interest)?;
        let entry = Entry { socket: Socket::new(stream)?, listed: false, watched: false };
        self.entries.insert(id, entry);
        self.reserved.remove(&id);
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

    /// Lets the socket linger until its peer hangs up or [`LINGER_MS`] pass.
    pub fn close(&mut self, id: ConnectionId, now_ms: u64) {
        self.update(id, Socket::linger);
        self.lingering.push_back((now_ms + LINGER_MS, id));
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

    /// The input for the core from this socket. At its end the socket is dropped.
    pub fn read<'a>(&mut self, id: ConnectionId, buffer: &'a mut [u8]) -> Received<'a> {
        let Some(entry) = self.entries.get_mut(&id) else { return Received::Nothing };
        let received = entry.socket.read(buffer);
        if matches!(received, Received::End) {
            let core_has_closed = entry.socket.is_lingering();
            self.remove(id);
            if core_has_closed {
                return Received::Nothing;
            }
        }
        received
    }

    /// Hangs up on every client.
    pub fn drop_all(&mut self) -> Vec<ConnectionId> {
        let ids: Vec<_> = self.entries.keys().chain(&self.reserved).copied().collect();
        ids.iter().for_each(|&id| self.remove(id));
        ids
    }

    /// Drops a socket, or frees the place that was reserved for it.
    pub fn remove(&mut self, id: ConnectionId) {
        if self.entries.remove(&id).is_some() || self.reserved.remove(&id) {
            self.host_stats.note_closed(id);
        }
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
