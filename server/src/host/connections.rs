//! Every client's connection: its id, its place within the limit, and the thread that has its socket.

use std::io;
use std::sync::Arc;

use leveret_core::ConnectionId;
use mio::net::TcpStream;
use mio::{Registry, Waker};
use tracing::warn;

#[cfg(feature = "http")]
use super::entrance::{Detached, Origin};
#[cfg(feature = "tls")]
use super::handshakes::Handshakes;
use super::io_threads::IoThreads;
use super::pool::Pool;
use super::sockets::Sockets;
use super::stream::{Place, Stream, StreamCount};
use crate::host_stats::{HostStats, Protocol, SocketInfo};
#[cfg(feature = "http")]
use crate::websocket::WebSocket;

/// Why a new client was turned away.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the limit on open files allows only {0} connections; raise it with `ulimit -n`")]
    Full(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A socket is in one of `own`, `pool` and `handshakes`. Each ignores calls about the others'.
pub(super) struct Connections {
    /// The sockets that the loop serves itself.
    pub own: Sockets,
    pub pool: Pool,
    #[cfg(feature = "tls")]
    handshakes: Option<Handshakes>,
    io_threads: IoThreads,
    host_stats: Arc<HostStats>,
    /// The limit is on these. An I/O thread may close one well before the loop hears of it.
    streams: StreamCount,
    /// Those whose end the loop has not heard of.
    count: usize,
    next_id: u64,
}

impl Connections {
    pub fn new(
        io_threads: IoThreads,
        memory_limit_bytes: usize,
        host_stats: Arc<HostStats>,
        waker: &Arc<Waker>,
    ) -> io::Result<Self> {
        let mut pool = Pool::new(io_threads.count, memory_limit_bytes, waker.clone());
        if !io_threads.are_for_a_crowd() {
            pool.start_threads()?;
        }
        Ok(Self {
            own: Sockets::default(),
            pool,
            #[cfg(feature = "tls")]
            handshakes: None,
            io_threads,
            host_stats,
            streams: StreamCount::default(),
            count: 0,
            next_id: 0,
        })
    }

    /// For a broker with a TLS listener for AMQP or MQTT.
    #[cfg(feature = "tls")]
    pub fn with_tls(self, tls: Arc<crate::tls::Tls>, waker: &Arc<Waker>) -> io::Result<Self> {
        Ok(Self { handshakes: Some(Handshakes::start(tls, waker.clone())?), ..self })
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Gives a socket that has just been accepted its place within the limit.
    pub fn admit(&self, tcp: TcpStream) -> Result<Stream, Refusal> {
        Ok(Stream::plain(tcp, self.take_place()?))
    }

    /// The same for one that another thread has accepted.
    #[cfg(feature = "http")]
    pub fn admit_detached(
        &self,
        socket: Detached,
        origin: &Origin,
    ) -> Result<(Stream, SocketInfo), Refusal> {
        let socket_info = SocketInfo {
            local: origin.local.map_or_else(|| socket.tcp.local_addr(), Ok)?,
            tls: origin.tls.clone().map(Box::new),
            via: origin.via.as_deref().map(Into::into),
            is_websocket: origin.websocket.is_some(),
        };
        let mut stream = self.admit(TcpStream::from_std(socket.tcp))?;
        #[cfg(feature = "tls")]
        {
            stream.tls = socket.tls;
        }
        stream.websocket = origin.websocket.map(|_| WebSocket::new(origin.peer).into());
        Ok((stream, socket_info))
    }

    pub fn take_place(&self) -> Result<Place, Refusal> {
        if self.streams.get() >= self.host_stats.max_connections {
            return Err(Refusal::Full(self.host_stats.max_connections));
        }
        Ok(self.streams.take_place())
    }

    pub fn open(
        &mut self,
        stream: Stream,
        protocol: Protocol,
        registry: &Registry,
    ) -> io::Result<ConnectionId> {
        let (id, local) = (ConnectionId(self.next_id), stream.tcp.local_addr()?);
        match protocol {
            #[cfg(feature = "tls")]
            Protocol::Amqps | Protocol::Mqtts => {
                let handshakes = self.handshakes.as_mut();
                handshakes.expect("a TLS listener comes with certificates").begin(id, stream);
            }
            _ => self.place(id, stream, registry)?,
        }
        Ok(self.note_opened(Some(SocketInfo { local, tls: None, via: None, is_websocket: false })))
    }

    /// For a socket whose handshakes another thread has done. A link's has no `socket_info`, since it
    /// is no client.
    pub fn adopt(
        &mut self,
        stream: Stream,
        socket_info: Option<SocketInfo>,
        registry: &Registry,
    ) -> io::Result<ConnectionId> {
        self.place(ConnectionId(self.next_id), stream, registry)?;
        Ok(self.note_opened(socket_info))
    }

    fn note_opened(&mut self, socket_info: Option<SocketInfo>) -> ConnectionId {
        let id = ConnectionId(self.next_id);
        socket_info.into_iter().for_each(|it| self.host_stats.note_opened(id, it));
        self.next_id += 1;
        self.count += 1;
        id
    }

    fn place(&mut self, id: ConnectionId, stream: Stream, registry: &Registry) -> io::Result<()> {
        if self.io_threads.take(stream.is_plain(), self.own.len()) {
            self.pool
                .start_threads()
                .unwrap_or_else(|it| warn!("cannot start an I/O thread: {it}"));
            if self.pool.thread_count() > 0 {
                self.pool.add(id, stream);
                return Ok(());
            }
        }
        self.own.add(id, stream, registry)
    }

    /// A connection whose handshake has ended, with the names in its certificate. Without those it has
    /// failed, and is gone.
    #[cfg(feature = "tls")]
    pub fn take_handshake(
        &mut self,
        registry: &Registry,
    ) -> Option<(ConnectionId, Option<Vec<String>>)> {
        let (id, outcome) = self.handshakes.as_mut()?.take_outcome()?;
        let users = outcome.and_then(|(stream, handshake)| {
            let (local, tls) = (stream.tcp.local_addr().ok()?, Some(handshake.details.into()));
            self.place(id, stream, registry).ok()?;
            self.host_stats
                .note_opened(id, SocketInfo { local, tls, via: None, is_websocket: false });
            Some(handshake.users)
        });
        if users.is_none() {
            self.release(id);
        }
        Some((id, users))
    }

    pub fn set_paused(&mut self, id: ConnectionId, paused: bool) {
        self.own.set_paused(id, paused);
        self.pool.set_paused(id, paused);
    }

    pub fn note_output(&mut self, id: ConnectionId) {
        self.own.set_has_output(id, true);
        self.pool.note_output(id);
    }

    /// Lets the socket linger until its peer hangs up, or for a while.
    pub fn close(&mut self, id: ConnectionId, now_ms: u64) {
        #[cfg(feature = "tls")]
        if self.handshakes.as_mut().is_some_and(|it| it.cancel(id)) {
            return self.release(id);
        }
        self.own.linger(id);
        self.own.drop_later(id, now_ms);
        self.pool.close(id);
    }

    /// Hangs up on every client, and returns those that the core may know.
    pub fn drop_all(&mut self) -> Vec<ConnectionId> {
        let mut ids = self.own.remove_all();
        ids.extend(self.pool.open_ids());
        self.pool.remove_all();
        #[cfg(feature = "tls")]
        for id in self.handshakes.as_mut().map(Handshakes::cancel_all).unwrap_or_default() {
            self.release(id);
            ids.push(id);
        }
        ids
    }

    /// Whether the loop has sockets to serve at once.
    pub fn has_work(&self) -> bool {
        self.own.ready_count() > 0 || self.pool.has_ready()
    }

    pub fn end_turn(&mut self, now_ms: u64) {
        self.own.end_turn(now_ms);
        for id in self.own.take_dropped().into_iter().chain(self.pool.take_dropped()) {
            self.release(id);
        }
    }

    fn release(&mut self, id: ConnectionId) {
        self.count -= 1;
        self.host_stats.note_closed(id);
    }
}
