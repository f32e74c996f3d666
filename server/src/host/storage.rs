//! The disk threads, or a cluster in their place, as the loop sees them.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use leveret_core::{DiskReply, DiskRequest, RequestId};
use mio::Waker;

use crate::disk::{DataDirectory, Disk};
use crate::host_stats::HostStats;

/// Returns at once. The number is the wall clock of the input that has led to the request.
pub(crate) type Ask = Box<dyn Fn(RequestId, DiskRequest, u64) + Send>;

pub(super) struct Storage {
    pub ask: Ask,
    /// The loop is woken after each reply.
    pub replies: Receiver<(RequestId, DiskReply)>,
}

impl Storage {
    pub fn start(
        directory: &Arc<DataDirectory>,
        host_stats: &Arc<HostStats>,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let (sender, replies) = mpsc::channel();
        let disk = Disk::start(directory, Some(host_stats), move |id, reply| {
            // A loop that has failed no longer listens.
            if sender.send((id, reply)).is_ok() {
                waker.wake().expect("the waker is open for as long as it is held");
            }
        })?;
        Ok(Self { ask: Box::new(move |id, request, _| disk.ask(id, request)), replies })
    }
}
