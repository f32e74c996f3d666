//! The host of a cluster's leader. It has no listeners and no disk of its own, but a [`Seat`].

use std::io;

use super::seat::Seat;
use super::{Host, HostOptions};

impl Host {
    pub fn on_seat(parts: HostOptions, seat: Seat) -> io::Result<Self> {
        let Seat { poll, waker, stopper, clock, storage, notices, membership } = seat;
        let host = Self::with_storage(parts, poll, waker, Some(storage))?;
        Ok(Self { stopper, clock, notices, membership: Some(membership), ..host })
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
        }
    }

    /// Blocks until an answer may leave. Says `false` if none ever may.
    pub(super) fn await_lease(&self) -> bool {
        self.membership.as_ref().is_none_or(|it| !it.has_begun_leading || it.lease.wait())
    }
}
