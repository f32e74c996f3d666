//! Vhosts, exchanges and queues as management shows them.

use slotmap::{Key, SecondaryMap};

use super::queues::Queues;
use crate::exception::Result;
use crate::host::Usage;
use crate::host::manage::{
    Discard, Discards, ExchangeReport, ExchangeSpec, QueueReport, QueueSpec, RouteReport,
    VhostReport,
};
use crate::ids::{Destination, ExchangeId, QueueId, VhostId};
use crate::message::Message;
use crate::queue::Queue;
use crate::topology::{Topology, explain_route};

pub(super) fn count(topology: &Topology, queues: &Queues, usage: &mut Usage) {
    usage.exchanges = topology.exchanges().len();
    usage.timers += queues.scheduler.timer_count();
    usage.pending_copies = queues.tracer.pending_copies();
    usage.trace_bytes = queues.tracer.used_bytes();
    usage.bindings = topology.binding_count();
    for (_, queue) in queues.iter() {
        if queue.is_delay_queue() {
            usage.delayed_messages += queue.all_messages();
            continue;
        }
        usage.queues += 1;
        usage.ready_messages += queue.ready_messages();
        usage.unacked_messages += queue.unacked_messages();
    }
}

pub(super) fn vhosts(topology: &Topology, queues: &Queues) -> SecondaryMap<VhostId, VhostReport> {
    let report = |(name, id): (&str, VhostId)| {
        let (exchanges, queues) =
            (topology.vhost(id).exchange_count(), topology.vhost(id).queue_count());
        (id, VhostReport { name: name.into(), exchanges, queues, ..VhostReport::default() })
    };
    let mut reports: SecondaryMap<_, _> = topology.vhosts().map(report).collect();
    for (id, queue) in queues.iter() {
        let report = &mut reports[topology.queue(id).vhost];
        report.discards += queue.counts.discards();
        if queue.is_delay_queue() {
            report.delayed_messages += queue.all_messages();
            continue;
        }
        report.consumers += queue.consumer_count();
        report.ready_messages += queue.ready_messages();
        report.unacked_messages += queue.unacked_messages();
        report.traffic += queue.counts.traffic;
    }
    for (_, exchange) in topology.exchanges().filter(|(_, it)| it.duplicates > 0) {
        reports[exchange.vhost].discards.count_dropped(Discard::Duplicate, exchange.duplicates);
    }
    reports
}

pub(super) fn exchange(
    topology: &Topology,
    queues: &Queues,
    id: ExchangeId,
) -> Option<ExchangeReport> {
    let exchange = topology.has_exchange(id).then(|| topology.exchange(id))?;
    let (vhost, it) = (topology.vhost(exchange.vhost), &exchange.definition);
    let delayed = exchange.delay_queue.and_then(|id| queues.get(id));
    let mut discards: Discards = delayed.map(|it| it.counts.discards()).unwrap_or_default();
    discards.count_dropped(Discard::Duplicate, exchange.duplicates);
    Some(ExchangeReport {
        spec: ExchangeSpec {
            vhost: (*vhost.name).into(),
            name: (*it.name).into(),
            kind: (*it.kind).into(),
            durable: it.durable,
            auto_delete: it.auto_delete,
            internal: it.internal,
            arguments: it.arguments.clone(),
        },
        policies: vhost.exchange_policies(&it.name),
        published: exchange.published,
        delayed_messages: delayed.map_or(0, Queue::all_messages),
        discards,
        deduplication_keys: vhost
            .deduplication_of(it)
            .map(|_| queues.keys.key_count(Destination::Exchange(id))),
    })
}

pub(super) fn queue(topology: &Topology, queues: &Queues, id: QueueId) -> Option<QueueReport> {
    let (queue, entry) = (queues.get(id)?, topology.queue(id));
    let (vhost, it) = (topology.vhost(entry.vhost), &entry.definition);
    Some(QueueReport {
        spec: QueueSpec {
            vhost: (*vhost.name).into(),
            name: (*it.name).into(),
            durable: it.durable,
            auto_delete: it.auto_delete,
            arguments: it.arguments.clone(),
        },
        instance: id.data().as_ffi(),
        kind: entry.queue_type.name(),
        is_paused: queue.is_paused(),
        stream: queue.stream_report(),
        deduplication_keys: queue
            .deduplication()
            .map(|_| queues.keys.key_count(Destination::Queue(id))),
        owner: it.owner,
        policies: vhost.queue_policies(&it.name, entry.queue_type),
        terms: queue.terms(),
        is_full: queue.is_full(),
        delivery_limit: queue.delivery_limit(),
        consumers: queue.consumer_count(),
        ready_messages: queue.ready_messages(),
        ready_bytes: queue.ready_bytes(),
        unacked_messages: queue.unacked_messages(),
        back_off_messages: queue.back_off_messages(),
        held_messages: queue.held_messages(),
        traffic: queue.counts.traffic,
        discards: queue.counts.discards(),
    })
}

pub(super) fn route(
    topology: &mut Topology,
    queues: &Queues,
    vhost: VhostId,
    message: Message,
) -> Result<RouteReport> {
    let mut report = explain_route(topology, vhost, message)?;
    let full = report.queues.iter().filter_map(|name| {
        let queue = queues.get(topology.find_any_queue(vhost, name)?)?;
        queue.is_full().then(|| (name.clone(), queue.terms().overflow))
    });
    report.full_queues = full.collect();
    Ok(report)
}
