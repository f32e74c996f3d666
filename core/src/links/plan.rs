//! What one link is to do, whichever kind of definition it comes from.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use super::address::Address;
use crate::host::manage::{ExchangeSpec, LinkName, LinkUser};
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::routing::HopLimit;
use crate::topology::PURPOSE;
use crate::wire::{OwnedTable, Value};

/// It leaves room for the suffix of an exchange.
const MAX_OWN_NAME_BYTES: usize = 250;

/// One upstream may feed an exchange from several of its own, and a link that is given another queue
/// must clean up the old one. So the queue at the source is part of the key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LinkKey {
    pub name: LinkName,
    pub source_queue: String,
}

/// What the settings ask of a link.
#[derive(Debug, PartialEq)]
pub(super) struct Order {
    pub component: &'static str,
    pub parameter: String,
    pub is_paused: bool,
    /// An import stores even a definition that cannot run.
    pub plan: Result<Rc<Plan>, String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Plan {
    pub name: LinkName,
    pub broker_name: String,
    pub author: Option<LinkUser>,
    pub terms: Terms,
    pub sources: Vec<Address>,
    pub source_queue: QueuePlan,
    pub consumer_tag: String,
    pub consumer_arguments: OwnedTable,
    pub targets: Vec<Address>,
    pub target_queue: Option<QueuePlan>,
    /// Where messages are published. Without these, each keeps its own.
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Terms {
    pub prefetch: u16,
    pub ack_mode: AckMode,
    /// Without one it stays down after a failure.
    pub reconnect_delay_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AckMode {
    OnConfirm,
    OnPublish,
    NoAck,
}

/// A queue that is declared, durable, if it is missing. One that exists is taken as it is.
#[derive(Debug, PartialEq)]
pub(super) struct QueuePlan {
    pub name: String,
    pub arguments: OwnedTable,
    pub is_predeclared: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Role {
    Shovel(Shovel),
    Exchange(FederatedExchange),
    Queue { id: QueueId, trusts_user_id: bool },
}

#[derive(Debug, PartialEq)]
pub(super) struct Shovel {
    /// The exchange and the key, if the source is an exchange.
    pub binding: Option<(String, String)>,
    /// Encoded. They replace those of each message.
    pub properties: Option<Vec<u8>>,
    pub adds_forward_headers: bool,
    pub adds_timestamp: bool,
    pub delete_after: DeleteAfter,
    /// Set if its progress is stored: a checksum of what that refers to.
    pub progress_source: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

#[derive(Debug, PartialEq)]
pub(super) struct FederatedExchange {
    pub id: ExchangeId,
    /// How to declare the exchange upstream, if it is missing.
    pub upstream: ExchangeSpec,
    pub hop_limit: HopLimit,
    pub trusts_user_id: bool,
    pub keeps_queue: bool,
}

impl QueuePlan {
    /// A link's own queue, in which messages from an exchange wait for it.
    pub fn own(mut name: String, purpose: &str, arguments: OwnedTable) -> Self {
        if name.len() > MAX_OWN_NAME_BYTES {
            let suffix = format!("~{:08x}", crc32fast::hash(name.as_bytes()));
            name.truncate(name.floor_char_boundary(MAX_OWN_NAME_BYTES - suffix.len()));
            name += &suffix;
        }
        let arguments = arguments.with(PURPOSE, Value::text(purpose));
        Self { name, arguments, is_predeclared: false }
    }

    /// The exchange in front of such a queue, to which the link's bindings lead.
    pub fn own_exchange(&self) -> String {
        format!("{} A", self.name)
    }
}

impl Plan {
    /// The federated exchange or queue.
    pub fn resource(&self) -> Option<Destination> {
        match self.role {
            Role::Shovel(_) => None,
            Role::Exchange(FederatedExchange { id, .. }) => Some(Destination::Exchange(id)),
            Role::Queue { id, .. } => Some(Destination::Queue(id)),
        }
    }

    /// Set if it reads through a queue of its own.
    pub fn source_exchange(&self) -> Option<&str> {
        match &self.role {
            Role::Shovel(it) => it.binding.as_ref().map(|(exchange, _)| &**exchange),
            Role::Exchange(it) => Some(&it.upstream.name),
            Role::Queue { .. } => None,
        }
    }

    pub fn shovel(&self) -> Option<&Shovel> {
        if let Role::Shovel(it) = &self.role { Some(it) } else { None }
    }

    pub fn delete_after(&self) -> DeleteAfter {
        self.shovel().map_or(DeleteAfter::Never, |it| it.delete_after)
    }

    /// Whether the queue at the source is deleted with the link.
    pub fn owns_source_queue(&self) -> bool {
        match &self.role {
            Role::Shovel(it) => it.binding.is_some(),
            Role::Exchange(it) => !it.keeps_queue,
            Role::Queue { .. } => false,
        }
    }
}
