//! The way into a broker for a client that another thread has accepted: a WebSocket, or any client
//! of a cluster.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use mio::Waker;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::host_stats::{Dialect, TlsDetails};
#[cfg(feature = "tls")]
use crate::tls::Session;

/// Who a client is, as the node that it has connected to saw it. Followers send this to the leader, so
/// a new field needs a default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub peer: SocketAddr,
    /// Where it has connected. Only AMQP and MQTT clients are listed with that.
    pub local: Option<SocketAddr>,
    pub tls: Option<TlsDetails>,
    /// The spellings of the name in a verified certificate, best first.
    pub users: Vec<String>,
    /// That node, unless it is the leader.
    pub via: Option<String>,
    /// What it speaks within WebSocket's frames, if it uses those.
    pub websocket: Option<Dialect>,
    /// It is not on that node's machine, whatever its address.
    #[serde(default)]
    pub is_remote: bool,
}

impl Origin {
    pub fn new(peer: SocketAddr) -> Self {
        let (local, tls, users, via, websocket, is_remote) = Default::default();
        Self { peer, local, tls, users, via, websocket, is_remote }
    }
}

/// A socket that leaves its task.
pub(crate) struct Detached {
    pub(super) tcp: TcpStream,
    /// With the client itself, or with the follower that passes it on.
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Box<Session>>,
}

/// A socket that a task has, in the clear or with its TLS handshake done.
pub(crate) trait TaskStream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    fn tcp(&self) -> &tokio::net::TcpStream;
    fn tls(&self) -> Option<TlsDetails>;
    fn detach(self) -> io::Result<Detached>;
}

impl TaskStream for tokio::net::TcpStream {
    fn tcp(&self) -> &Self {
        self
    }

    fn tls(&self) -> Option<TlsDetails> {
        None
    }

    fn detach(self) -> io::Result<Detached> {
        Ok(Detached {
            tcp: self.into_std()?,
            #[cfg(feature = "tls")]
            tls: None,
        })
    }
}

#[cfg(feature = "tls")]
impl TaskStream for tokio_rustls::server::TlsStream<tokio::net::TcpStream> {
    fn tcp(&self) -> &tokio::net::TcpStream {
        self.get_ref().0
    }

    fn tls(&self) -> Option<TlsDetails> {
        crate::tls::Handshake::of(self.get_ref().1, crate::tls::NameField::None)
            .map(|it| it.details)
    }

    fn detach(self) -> io::Result<Detached> {
        let (tcp, tls) = self.into_inner();
        Ok(Detached { tcp: tcp.into_std()?, tls: Some(Session::established(tls).into()) })
    }
}

pub(crate) struct Client {
    pub dialect: Dialect,
    pub socket: Detached,
    pub origin: Origin,
    /// The first bytes of its protocol, if they have been read from the socket already.
    pub early: Vec<u8>,
}

pub(super) enum Notice {
    Client(Box<Client>),
    /// The clients that this member has passed on are out of reach.
    MemberDown(String),
}

/// Lets clients in to one broker, from any thread.
#[derive(Clone)]
pub(crate) struct Entrance {
    notices: Sender<Notice>,
    waker: Arc<Waker>,
}

/// The broker's end.
pub(crate) struct Notices {
    pub(super) receiver: Receiver<Notice>,
    pub entrance: Entrance,
}

impl Notices {
    pub fn new(waker: Arc<Waker>) -> Self {
        let (notices, receiver) = mpsc::channel();
        Self { receiver, entrance: Entrance { notices, waker } }
    }
}

impl Entrance {
    /// If the broker has gone, the client's socket is closed.
    pub fn admit(&self, client: Client) {
        self.send(Notice::Client(client.into()));
    }

    pub fn note_member_down(&self, name: String) {
        self.send(Notice::MemberDown(name));
    }

    fn send(&self, notice: Notice) {
        if self.notices.send(notice).is_ok() {
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        self.waker.wake().expect("the waker is open for as long as it is held");
    }
}
