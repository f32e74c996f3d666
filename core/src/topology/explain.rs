//! Where a message would go, and by which bindings.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;

use super::Topology;
use super::queue_definition::REPLY_PREFIX;
use crate::exception::Result;
use crate::host::manage::RouteReport;
use crate::ids::{Destination, ExchangeId, VhostId};
use crate::message::Message;

/// Asks the matchers that a publish would ask. A delay is noted, and taken to be over.
pub(crate) fn explain_route(
    topology: &mut Topology,
    vhost: VhostId,
    message: Message,
) -> Result<RouteReport> {
    let (mut report, mut seen, mut pending) =
        (RouteReport::default(), BTreeSet::new(), VecDeque::new());
    let mut by_name = message.exchange().is_empty();
    if !by_name {
        let id = topology.exchange_named(vhost, message.exchange())?;
        report.is_internal = topology.exchanges[id].definition.internal;
        pending.push_back(Destination::Exchange(id));
    }
    let by_default_exchange = |topology: &Topology| {
        let mut found = Vec::new();
        message.each_routing_key(|key| {
            let queue = topology.vhosts[vhost].queues.get(key);
            found.extend(queue.filter(|_| !key.starts_with(REPLY_PREFIX.as_bytes())).copied());
        });
        found
    };
    // Exchanges that had a match, whose alternates are used only if no queue is reached.
    let mut in_reserve = Vec::new();
    loop {
        let Some(destination) = pending.pop_front() else {
            let has_queue = seen.iter().any(|it| matches!(it, Destination::Queue(_)))
                || (by_name && !by_default_exchange(topology).is_empty());
            if has_queue
                || in_reserve.is_empty()
                || !topology.vhosts[vhost].rules.alternate_takes_dead_ends()
            {
                break;
            }
            for id in in_reserve.drain(..) {
                by_name |= explain_alternate(topology, id, &mut report, &mut pending);
            }
            continue;
        };
        let (true, Destination::Exchange(id)) = (seen.insert(destination), destination) else {
            continue;
        };
        let mut found = Vec::new();
        topology.exchanges[id].router.route(message, &mut found, None);
        let found = BTreeSet::from_iter(found);
        let exchange = &topology.exchanges[id];
        let name = || String::from(&*exchange.definition.name);
        if exchange.delay_queue.is_some() && message.delay_ms() > 0 {
            report.delayed_in.get_or_insert_with(name);
        }
        for &next in &found {
            let rules = exchange
                .router
                .rules_to(next)
                .filter(|rule| exchange.router.explains(rule, message, &topology.seed));
            report.bindings.extend(rules.map(|rule| topology.binding_spec(id, next, rule)));
        }
        match found.is_empty() {
            true => by_name |= explain_alternate(topology, id, &mut report, &mut pending),
            false => in_reserve.push(id),
        }
        pending.extend(found);
    }
    for id in by_default_exchange(topology).into_iter().filter(|_| by_name) {
        seen.insert(Destination::Queue(id));
        report.bindings.extend(topology.default_binding(id));
    }
    for destination in seen {
        if let Destination::Queue(id) = destination {
            report.queues.push((*topology.queue(id).definition.name).into());
        }
    }
    report.queues.sort();
    Ok(report)
}

/// Says whether the alternate is the default exchange.
fn explain_alternate(
    topology: &mut Topology,
    id: ExchangeId,
    report: &mut RouteReport,
    pending: &mut VecDeque<Destination>,
) -> bool {
    topology.apply_policies(id);
    let exchange = &topology.exchanges[id];
    let Some(alternate) = exchange.alternate.as_deref() else { return false };
    let name = String::from(&*exchange.definition.name);
    report.alternates.push((name, String::from_utf8_lossy(alternate).into()));
    pending.extend(topology.find_exchange(exchange.vhost, alternate).map(Destination::Exchange));
    alternate.is_empty()
}
