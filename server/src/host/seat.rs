//! What ties the broker of a cluster's leader to the threads that outlast it.
//!
//! The cluster's thread makes both ends before the broker exists, so it can stop one that is still
//! being built.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use leveret_core::{DiskReply, RequestId};
use mio::{Poll, Waker};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::lease::Lease;
use super::sockets::WAKER;
use super::stopper::Stopper;
use super::storage::{Ask, Storage};
use crate::host_stats::{Dialect, TlsDetails};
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
}

impl Origin {
    pub fn new(peer: SocketAddr) -> Self {
        Self { peer, local: None, tls: None, users: Vec::new(), via: None }
    }
}

/// A client whose next byte is the first of its protocol.
pub(crate) struct Client {
    pub dialect: Dialect,
    pub tcp: TcpStream,
    /// With the client itself, or with the follower that passes it on.
    pub tls: Option<Box<Session>>,
    pub origin: Origin,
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

/// The broker's end.
pub(crate) struct Seat {
    pub(super) poll: Poll,
    pub(super) waker: Arc<Waker>,
    pub(super) stopper: Stopper,
    pub(super) clock: Clock,
    pub(super) storage: Storage,
    pub(super) membership: Membership,
}

/// What a host keeps of its seat.
pub(super) struct Membership {
    pub lease: Lease,
    pub notices: Receiver<Notice>,
    pub waker: Arc<Waker>,
    /// Until then, only the host itself asks the core.
    pub has_begun_leading: bool,
}

/// The cluster's end. Dropping it ends the broker as a crash would.
pub(crate) struct SeatControl {
    pub lease: Lease,
    pub stopper: Stopper,
    pub entrance: Entrance,
    replies: Sender<(RequestId, DiskReply)>,
}

impl Seat {
    /// Leases are by `clock`. Until the broker serves, its wall clock goes on from `wall_ms`.
    pub fn new(
        mut clock: Clock,
        wall_ms: Option<u64>,
        ask: Ask,
    ) -> io::Result<(Self, SeatControl)> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let (lease, stopper) = (Lease::new(clock), Stopper::new(waker.clone()));
        let ((reply, replies), (notify, notices)) = (mpsc::channel(), mpsc::channel());
        let control = SeatControl {
            lease: lease.clone(),
            stopper: stopper.clone(),
            entrance: Entrance { notices: notify, waker: waker.clone() },
            replies: reply,
        };
        clock.set_wall(wall_ms);
        let membership =
            Membership { lease, notices, waker: waker.clone(), has_begun_leading: false };
        let storage = Storage { ask, replies };
        Ok((Self { poll, waker, stopper, clock, storage, membership }, control))
    }
}

impl SeatControl {
    pub fn reply(&self, id: RequestId, reply: DiskReply) {
        if self.replies.send((id, reply)).is_ok() {
            self.entrance.wake();
        }
    }
}

impl Drop for SeatControl {
    fn drop(&mut self) {
        self.stopper.abandon();
        self.lease.end();
    }
}
