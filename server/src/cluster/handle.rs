//! The cluster as every thread but its own sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use leveret_cluster::{Command, Refusal, Status, Unavailable};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, sleep_until};

use super::complaints::Complaints;
use super::inbox::{Inbox, Message};
use super::preamble;
use super::route::{Leader, Route, Tenure};
use super::transport::{Dialed, Fault, Purpose, Transport};
use crate::host::{Entrance, Origin};

/// How long an HTTP request waits for a leader. It holds one of few connections meanwhile.
pub(crate) const MAX_HTTP_WAIT: Duration = Duration::from_secs(5);
/// The pause after the leader has not taken a client. A change of leader ends it.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Cluster(Arc<Shared>);

struct Shared {
    name: String,
    inbox: Inbox,
    transport: Transport,
    complaints: Complaints,
    status: watch::Sender<Status>,
    /// It is apart from the status, since thousands may wait for it to change.
    route: watch::Sender<Route>,
    relay_descriptors: AtomicUsize,
}

pub(crate) enum Destination {
    Here(Entrance),
    Leader(Box<Upstream>),
}

/// A stream to the leader, which has taken the client and awaits its first byte.
pub(crate) struct Upstream {
    pub stream: Dialed,
    pub tenure: Tenure,
}

/// Counts a client that this node holds outside its broker.
pub(super) struct RelayPlace(Cluster);

/// One to the client, and one to the leader.
const DESCRIPTORS_PER_RELAY: usize = 2;

impl Drop for RelayPlace {
    fn drop(&mut self) {
        self.0.0.relay_descriptors.fetch_sub(DESCRIPTORS_PER_RELAY, Ordering::Relaxed);
    }
}

impl Cluster {
    pub(super) fn new(name: &str, inbox: Inbox, transport: Transport) -> Self {
        let unavailable = Some(Unavailable::Starting);
        Self(Arc::new(Shared {
            name: name.into(),
            inbox,
            transport,
            complaints: Complaints::default(),
            status: watch::Sender::new(Status {
                name: name.into(),
                unavailable,
                ..Status::default()
            }),
            route: watch::Sender::new(Route::nowhere(Unavailable::Starting)),
            relay_descriptors: AtomicUsize::new(0),
        }))
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }

    pub(super) fn transport(&self) -> &Transport {
        &self.0.transport
    }

    pub(super) fn complaints(&self) -> &Complaints {
        &self.0.complaints
    }

    /// Returns the status before.
    pub(super) fn publish(&self, status: Status, route: Route) -> Status {
        let before = self.0.status.send_replace(status);
        if !self.0.route.borrow().is_same(&route) {
            self.0.route.send_replace(route);
        }
        before
    }

    /// As it was a few milliseconds ago.
    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    /// That of this node's broker, if it serves.
    pub fn entrance(&self) -> Option<Entrance> {
        if let Route::Here(entrance) = &*self.0.route.borrow() {
            Some(entrance.clone())
        } else {
            None
        }
    }

    /// Why no client can be served through this node.
    pub fn unavailable(&self) -> Option<String> {
        if let Route::Nowhere { reason, .. } = &*self.0.route.borrow() {
            Some(reason.to_string())
        } else {
            None
        }
    }

    /// How many of the descriptors for clients are in use outside the broker.
    pub fn relay_descriptors(&self) -> usize {
        self.0.relay_descriptors.load(Ordering::Relaxed)
    }

    pub(super) fn take_relay_place(
        &self,
        max_descriptors: usize,
    ) -> Result<RelayPlace, &'static str> {
        if self.relay_descriptors() >= max_descriptors {
            return Err("the limit on open files allows no more; raise it with `ulimit -n`");
        }
        self.0.relay_descriptors.fetch_add(DESCRIPTORS_PER_RELAY, Ordering::Relaxed);
        Ok(RelayPlace(self.clone()))
    }

    pub fn shut_down(&self) {
        self.0.inbox.send(Message::Shutdown);
    }

    pub async fn command(&self, command: Command) -> Result<(), Refusal> {
        let (sender, outcome) = oneshot::channel();
        self.0.inbox.send(Message::Command(command, sender));
        outcome.await.unwrap_or(Err(Refusal::LostLead))
    }

    /// Waits out an election. The error says why the client is not served.
    pub async fn reach_leader(
        &self,
        purpose: Purpose,
        origin: &Origin,
        max_wait: Duration,
    ) -> Result<Destination, String> {
        let (deadline, mut routes) = (Instant::now() + max_wait, self.0.route.subscribe());
        loop {
            let route = routes.borrow_and_update().clone();
            let deadline = route.hopeless_at().map_or(deadline, |it| it.min(deadline));
            let mut reason = String::new();
            let attempts = async {
                match route {
                    Route::Here(entrance) => Destination::Here(entrance),
                    Route::Leader(leader) => {
                        self.insist(leader, purpose, origin, &mut reason).await
                    }
                    Route::Nowhere { reason: cause, .. } => {
                        reason = cause.to_string();
                        std::future::pending().await
                    }
                }
            };
            tokio::select! {
                biased;
                destination = attempts => return Ok(destination),
                () = sleep_until(deadline.into()) => return Err(reason),
                _ = routes.changed() => {}
            }
        }
    }

    /// Tries until the leader takes the client. Meanwhile `reason` says why it has not.
    async fn insist(
        &self,
        leader: Leader,
        purpose: Purpose,
        origin: &Origin,
        reason: &mut String,
    ) -> Destination {
        let origin = Origin { via: Some(self.0.name.clone()), ..origin.clone() };
        *reason = format!("the leader {} does not answer", leader.name);
        loop {
            let attempt = async {
                let mut stream = self.0.transport.dial(&leader.address, purpose).await?;
                preamble::introduce(&mut stream, &origin).await?;
                Ok::<_, Fault>(stream)
            };
            match attempt.await {
                Ok(stream) => {
                    let tenure = Tenure { leader, routes: self.0.route.subscribe() };
                    return Destination::Leader(Box::new(Upstream { stream, tenure }));
                }
                Err(fault) => *reason = format!("the leader {} {fault}", leader.name),
            }
            sleep(RETRY).await;
        }
    }
}
