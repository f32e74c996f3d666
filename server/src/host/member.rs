//! The host of a cluster's leader. It has no listeners and no disk of its own, but a [`Seat`].

use std::io;

use leveret_core::Input;
use mio::net::TcpStream;
use tracing::{debug, warn};

use super::connections::Refusal;
use super::seat::{Client, Notice, Origin, Seat};
use super::{ACCEPTS_PER_TURN, Host, HostOptions};
use crate::host_stats::SocketInfo;

impl Host {
    pub fn on_seat(parts: HostOptions, seat: Seat) -> io::Result<Self> {
        let Seat { poll, waker, stopper, clock, storage, membership } = seat;
        let host = Self::with_storage(parts, poll, waker, Some(storage))?;
        Ok(Self { stopper, clock, membership: Some(membership), ..host })
    }

    /// Closes every socket, and refuses all requests. Nothing leaves the broker afterwards.
    pub fn hang_up(&mut self) {
        if let Some(membership) = &self.membership {
            membership.lease.end();
        }
        self.requests.close();
        self.connections.drop_all();
        self.connections.pool.flush();
    }

    pub(super) fn begin_leading(&mut self) {
        if let Some(membership) = &mut self.membership {
            membership.has_begun_leading = true;
            self.clock.set_wall(None);
            self.take_notices();
        }
    }

    /// Blocks until an answer may leave. Says `false` if none ever may.
    pub(super) fn await_lease(&self) -> bool {
        self.membership.as_ref().is_none_or(|it| !it.has_begun_leading || it.lease.wait())
    }

    pub(super) fn take_notices(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.membership.as_ref().and_then(|it| it.notices.try_recv().ok()) {
                None => return,
                Some(Notice::MemberDown(name)) => self.drop_clients_of(&name),
                Some(Notice::Client(client)) => {
                    let peer = client.origin.peer;
                    if self.host_stats.is_draining() {
                        debug!("connection {peer} refused: the broker is draining");
                    } else if let Err(refusal) = self.adopt(*client) {
                        warn!("connection {peer} refused: {refusal}");
                    }
                }
            }
        }
        if let Some(membership) = &self.membership {
            membership.waker.wake().expect("the waker is open for as long as it is held");
        }
    }

    fn adopt(&mut self, client: Client) -> Result<(), Refusal> {
        let Client { dialect, tcp, tls: session, origin } = client;
        let Origin { peer, local, tls, users, via } = origin;
        let local = local.map_or_else(|| tcp.local_addr(), Ok)?;
        let mut stream = self.connections.admit(TcpStream::from_std(tcp))?;
        stream.tls = session;
        let stream = stream.with_lease(self.membership.as_ref().map(|it| it.lease.clone()));
        let socket_info = SocketInfo { local, tls: tls.map(Box::new), via: via.map(Into::into) };
        let connection = self.connections.adopt(stream, Some(socket_info), self.poll.registry())?;
        self.handle(dialect.opened(connection, peer));
        users.iter().for_each(|user| self.handle(Input::Identified { connection, user }));
        Ok(())
    }

    /// A machine that dies closes no socket, and its clients would keep their unacked messages and
    /// exclusive queues for minutes.
    fn drop_clients_of(&mut self, name: &str) {
        for connection in self.host_stats.connections_via(name) {
            self.connections.own.remove(connection);
            self.connections.pool.remove(connection);
            self.handle(Input::Lost { connection });
        }
    }
}
