//! One request at a time may gather a list that grows with the topology.

use std::sync::{Arc, Weak};

use leveret_core::manage::{Request, Scope};
use tokio::sync::OnceCell;

use super::hangup::Hangup;
use super::room::{Room, Share, Ticket};

/// A room for one, whose order keeps a crowd of requests from holding up the next to come.
pub(super) struct Turns(Room);

/// One request's turn. Once taken, it lasts until every clone is dropped.
#[derive(Clone, Default)]
pub(super) struct Turn(Arc<(Ticket, OnceCell<Share>)>);

/// Refers to a [`Turn`] without making it last.
#[derive(Clone, Default)]
pub(super) struct WeakTurn(Weak<(Ticket, OnceCell<Share>)>);

impl Turns {
    pub fn new() -> Self {
        Self(Room::new(1))
    }

    /// Returns at once if `turn` has been taken already.
    pub async fn take(&self, turn: &Turn) {
        let (ticket, share) = &*turn.0;
        share.get_or_init(|| async { self.0.take(*ticket, 1, &Hangup::default()).await }).await;
    }
}

impl Turn {
    pub fn new(ticket: Ticket) -> Self {
        Self(Arc::new((ticket, OnceCell::new())))
    }

    pub fn is_needed_for(request: &Request) -> bool {
        match request {
            Request::Queues(scope)
            | Request::Exchanges(scope)
            | Request::Consumers(scope)
            | Request::MqttSessions(scope) => {
                matches!(scope, Scope { name: None, .. })
            }
            Request::Bindings(_) | Request::Connections(_) | Request::PreviewPolicy { .. } => true,
            Request::Export { .. } | Request::Unacked { .. } | Request::Links { .. } => true,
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
