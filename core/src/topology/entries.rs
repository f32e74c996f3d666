//! What the topology keeps for each exchange and each queue.

use alloc::boxed::Box;

use super::exchange_definition::ExchangeDefinition;
use super::queue_definition::QueueDefinition;
use crate::deduplication::Deduplication;
use crate::ids::{Destination, QueueId, VhostId};
use crate::queue::QueueType;
use crate::routing::Router;
use crate::store::StoredId;

#[derive(Debug)]
pub(crate) struct Exchange {
    pub vhost: VhostId,
    pub definition: ExchangeDefinition,
    /// Its bindings.
    pub router: Router<Destination>,
    /// Where a message goes that no binding matches.
    pub(super) alternate: Option<Box<[u8]>>,
    pub(super) deduplication: Option<Box<Deduplication>>,
    pub(super) tracing: Tracing,
    /// The version of the vhost whose policies those three follow.
    pub(super) vhost_version: Option<u64>,
    /// Where messages with a delay wait, in an exchange of the delayed type.
    pub delay_queue: Option<QueueId>,
    /// How many messages have reached it.
    pub published: u64,
    /// How many of them it has dropped as duplicates.
    pub duplicates: u64,
}

/// A queue without its messages and consumers, which the engine keeps under the same id.
#[derive(Debug, Clone)]
pub(crate) struct QueueEntry {
    pub vhost: VhostId,
    pub definition: QueueDefinition,
    pub queue_type: QueueType,
    /// It is the hidden queue of a delayed exchange, and has that exchange's name.
    pub is_delay_queue: bool,
    /// Set if the queue survives a restart.
    pub stored_id: Option<StoredId>,
}

/// How the messages of an exchange or a queue are traced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tracing {
    Off,
    Steps,
    /// Copies go to the trace exchange. They reveal bodies, so only an administrator can ask for this.
    StepsAndCopies,
}
