//! Topology as records: for the log as it changes, and all of it for a checkpoint.

use crate::clock::Reading;
use crate::host::manage::EVENT_EXCHANGE;
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::routing::Rule;
use crate::store::{Record, StoredBinding, Var};
use crate::topology::Topology;

pub(super) fn clock(reading: Reading) -> Record<'static> {
    Record::Clock { queue_ms: Var(reading.queue_ms), wall_ms: Var(reading.wall_ms) }
}

/// `None` if the exchange is not stored. The event exchange is, so that its bindings outlast a start
/// without it.
pub(super) fn exchange(topology: &Topology, id: ExchangeId) -> Option<Record<'_>> {
    let exchange = topology.exchange(id);
    let it = &exchange.definition;
    (it.durable && (!it.is_built_in() || *it.name == *EVENT_EXCHANGE)).then(|| Record::Exchange {
        vhost: &topology.vhost(exchange.vhost).name,
        name: &it.name,
        kind: &it.kind,
        auto_delete: it.auto_delete,
        internal: it.internal,
        arguments: it.arguments.view(),
    })
}

/// `None` if the queue is not stored.
pub(super) fn queue(topology: &Topology, id: QueueId) -> Option<Record<'_>> {
    let entry = topology.queue(id);
    let it = &entry.definition;
    let (id, vhost, name) = (entry.stored_id?, &*topology.vhost(entry.vhost).name, &*it.name);
    Some(match entry.is_delay_queue {
        true => Record::DelayQueue { id, vhost, exchange: name },
        false => Record::Queue {
            id,
            vhost,
            name,
            auto_delete: it.auto_delete,
            arguments: it.arguments.view(),
        },
    })
}

/// A binding is stored if both of its ends are.
pub(super) fn binding<'a>(
    topology: &'a Topology,
    source: ExchangeId,
    destination: Destination,
    rule: &'a Rule,
) -> Option<StoredBinding<'a>> {
    let (to_queue, is_stored) = match destination {
        Destination::Queue(id) => (true, topology.queue(id).stored_id.is_some()),
        Destination::Exchange(id) => (false, topology.exchange(id).definition.durable),
    };
    let source = topology.exchange(source);
    (is_stored && source.definition.durable).then(|| StoredBinding {
        vhost: &topology.vhost(source.vhost).name,
        source: &source.definition.name,
        to_queue,
        destination: topology.destination_name(destination),
        key: &rule.key,
        arguments: rule.arguments.view(),
    })
}
