//! One broker of this node, from its start to its end, as its two sides see it.

use std::collections::HashMap;
use std::io;

use leveret_cluster::Run;
use leveret_core::{DiskReply, RequestId};
use tokio::sync::oneshot;

use super::handle::Cluster;
use super::inbox::Message;
use crate::host::{Clock, Entrance, Seat, SeatControl};

/// How long clients have to answer the close at a handover. Nobody is served meanwhile.
const CLOSE_TIMEOUT_MS: u64 = 100;

/// The order to run a broker.
pub(crate) struct Start {
    pub run: RunHandle,
    pub seat: Seat,
    /// No broker has been ready in this cluster yet.
    pub is_first: bool,
}

/// For the broker's thread, and for its API.
#[derive(Clone)]
pub(crate) struct RunHandle {
    pub cluster: Cluster,
    run: Run,
}

impl RunHandle {
    pub fn note_ready(&self) {
        self.cluster.inbox().send(Message::BrokerReady(self.run));
    }

    pub fn note_stopped(&self) {
        self.cluster.inbox().send(Message::BrokerStopped(self.run));
    }

    /// A write is answered once the log has it. This waits until this node's files do too.
    pub async fn await_files(&self) -> Result<(), String> {
        let (sender, reply) = oneshot::channel();
        self.cluster.inbox().send(Message::AwaitFiles(self.run, sender));
        match reply.await {
            Ok(DiskReply::Files(_)) => Ok(()),
            Ok(DiskReply::Failed(cause)) => Err(cause),
            _ => Err("this node no longer leads".into()),
        }
    }
}

/// For the cluster's thread. Dropping it ends the broker as a crash would.
pub(super) struct CurrentRun {
    pub run: Run,
    pub seat: SeatControl,
    stage: Stage,
    /// Their ids count down from the top, where the broker's never come.
    file_waiters: HashMap<RequestId, oneshot::Sender<DiskReply>>,
    last_waiter_id: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Recovering,
    Serving,
    /// Clients can answer the close until this time.
    Closing(u64),
    Stopping,
}

impl CurrentRun {
    pub fn start(
        cluster: &Cluster,
        clock: Clock,
        run: Run,
        wall_ms: Option<u64>,
        is_first: bool,
    ) -> io::Result<(Self, Start)> {
        let inbox = cluster.inbox().clone();
        let ask =
            move |id, request, wall_ms| inbox.send(Message::Request { run, id, request, wall_ms });
        let (seat, control) = Seat::new(clock, wall_ms, Box::new(ask))?;
        let current = Self {
            run,
            seat: control,
            stage: Stage::Recovering,
            file_waiters: HashMap::new(),
            last_waiter_id: u64::MAX,
        };
        Ok((current, Start { run: RunHandle { cluster: cluster.clone(), run }, seat, is_first }))
    }

    /// `None` unless it takes clients.
    pub fn entrance(&self) -> Option<&Entrance> {
        (self.stage == Stage::Serving).then_some(&self.seat.entrance)
    }

    pub fn note_ready(&mut self) {
        if self.stage == Stage::Recovering {
            self.stage = Stage::Serving;
        }
    }

    pub fn stop(&mut self, now_ms: u64) {
        self.stage = Stage::Closing(now_ms + CLOSE_TIMEOUT_MS);
        self.seat.stopper.stop();
    }

    pub fn hang_up_if_due(&mut self, now_ms: u64) {
        if matches!(self.stage, Stage::Closing(due_ms) if due_ms <= now_ms) {
            self.stage = Stage::Stopping;
            self.seat.stopper.stop_at_once();
        }
    }

    /// Returns the id of the request whose reply is for `waiter`.
    pub fn add_file_waiter(&mut self, waiter: oneshot::Sender<DiskReply>) -> RequestId {
        self.last_waiter_id -= 1;
        let id = RequestId(self.last_waiter_id);
        self.file_waiters.insert(id, waiter);
        id
    }

    pub fn reply(&mut self, id: RequestId, reply: DiskReply) {
        match self.file_waiters.remove(&id) {
            Some(waiter) => _ = waiter.send(reply),
            None => self.seat.reply(id, reply),
        }
    }
}
