//! What ties the broker of a cluster's leader to the threads that outlast it.
//!
//! The cluster's thread makes both ends before the broker exists, so it can stop one that is still
//! being built.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use leveret_core::{DiskReply, RequestId};
use mio::{Poll, Waker};

use super::clock::Clock;
use super::entrance::{Entrance, Notices};
use super::lease::Lease;
use super::sockets::WAKER;
use super::stopper::Stopper;
use super::storage::{Ask, Storage};

/// The broker's end.
pub(crate) struct Seat {
    pub(super) poll: Poll,
    pub(super) waker: Arc<Waker>,
    pub(super) stopper: Stopper,
    pub(super) clock: Clock,
    pub(super) storage: Storage,
    pub(super) notices: Notices,
    pub(super) membership: Membership,
}

/// What a host keeps of its seat.
pub(super) struct Membership {
    pub lease: Lease,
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
        let ((reply, replies), notices) = (mpsc::channel(), Notices::new(waker.clone()));
        let control = SeatControl {
            lease: lease.clone(),
            stopper: stopper.clone(),
            entrance: notices.entrance.clone(),
            replies: reply,
        };
        clock.set_wall(wall_ms);
        let membership = Membership { lease, has_begun_leading: false };
        let storage = Storage { ask, replies };
        Ok((Self { poll, waker, stopper, clock, storage, notices, membership }, control))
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
