//! One request at a time may gather a list that grows with the topology.

use std::sync::{Arc, Weak};

use leveret_core::manage::{Request, Scope};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

pub(super) struct Turns(Arc<Semaphore>);

/// One request's turn. Once taken, it lasts until every clone is dropped.
#[derive(Clone, Default)]
pub(super) struct Turn(Arc<OnceCell<OwnedSemaphorePermit>>);

/// Refers to a [`Turn`] without making it last.
#[derive(Clone, Default)]
pub(super) struct WeakTurn(Weak<OnceCell<OwnedSemaphorePermit>>);

impl Turns {
    pub fn new() -> Self {
        Self(Semaphore::new(1).into())
    }

    /// Returns at once if `turn` has been taken already.
    pub async fn take(&self, turn: &Turn) {
        let wait = || async { self.0.clone().acquire_owned().await.expect("it is never closed") };
        turn.0.get_or_init(wait).await;
    }
}

impl Turn {
    pub fn is_needed_for(request: &Request) -> bool {
        match request {
            Request::Queues(scope) | Request::Exchanges(scope) | Request::Consumers(scope) => {
                matches!(scope, Scope { name: None, .. })
            }
            Request::Bindings(_) | Request::Connections(_) => true,
            Request::Export { .. } | Request::Unacked { .. } => true,
            _ => false,
        }
    }

    pub fn downgrade(&self) -> WeakTurn {
        WeakTurn(Arc::downgrade(&self.0))
    }
}

impl WeakTurn {
    /// The turn, or a new one if that is over.
    pub fn upgrade(&self) -> Turn {
        Turn(self.0.upgrade().unwrap_or_default())
    }
}
