//! Where a client of this node should go now.

use std::time::{Duration, Instant};

use leveret_cluster::{Status, Unavailable};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::host::Entrance;

/// A reason that no election cures may still pass while links are being made.
const SETTLING: Duration = Duration::from_secs(3);
/// The last bytes of a leader that hands over are still on their way when it ceases to lead.
const LAST_BYTES: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Leader {
    pub name: String,
    pub address: String,
    pub term: u64,
}

#[derive(Clone)]
pub(super) enum Route {
    Here(Entrance),
    Leader(Leader),
    Nowhere { reason: Unavailable, since: Instant },
}

impl Route {
    pub fn nowhere(reason: Unavailable) -> Self {
        Self::Nowhere { reason, since: Instant::now() }
    }

    /// `entrance` is that of this node's broker, while that serves.
    pub fn of(status: &Status, entrance: Option<&Entrance>) -> Self {
        let leader = status.members.iter().find(|it| Some(&it.name) == status.leader.as_ref());
        let route = leader.and_then(|it| match it.name == status.name {
            true => entrance.cloned().map(Self::Here),
            false => {
                let (name, address) = (it.name.clone(), it.address.clone()?);
                Some(Self::Leader(Leader { name, address, term: status.term }))
            }
        });
        match (&status.unavailable, route) {
            (None, Some(route)) => route,
            (reason, _) => Self::nowhere(reason.clone().unwrap_or(Unavailable::Electing)),
        }
    }

    /// Between two brokers of one node, the route is always another.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Here(_), Self::Here(_)) => true,
            (Self::Leader(one), Self::Leader(other)) => one == other,
            (Self::Nowhere { reason, .. }, Self::Nowhere { reason: other, .. }) => reason == other,
            _ => false,
        }
    }

    /// From when on a client had better try another node than wait here.
    pub fn hopeless_at(&self) -> Option<Instant> {
        use Unavailable::*;
        let Self::Nowhere { reason, since } = self else { return None };
        match reason {
            Stopping => Some(*since),
            NoMajority { .. } | NotListed | SameName(_) | Refused(_) => Some(*since + SETTLING),
            _ => None,
        }
    }

    fn leads_to(&self, leader: &Leader) -> bool {
        matches!(self, Self::Leader(it) if it == leader)
    }
}

/// The time for which one other node leads. A frozen or cut-off leader closes no socket, so whoever
/// has a stream to it must watch this.
#[derive(Clone)]
pub(crate) struct Tenure {
    pub(super) leader: Leader,
    pub(super) routes: watch::Receiver<Route>,
}

impl Tenure {
    pub fn name(&self) -> &str {
        &self.leader.name
    }

    pub async fn ended(&mut self) {
        let Self { leader, routes } = self;
        while routes.wait_for(|it| !it.leads_to(leader)).await.is_ok() {
            sleep(LAST_BYTES).await;
            if !routes.borrow().leads_to(leader) {
                return;
            }
        }
    }

    /// Waits until this node itself is stopping.
    pub(super) async fn node_stops(&mut self) {
        let is_stopping =
            |it: &Route| matches!(it, Route::Nowhere { reason: Unavailable::Stopping, .. });
        _ = self.routes.wait_for(is_stopping).await;
    }
}
