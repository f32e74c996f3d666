//! Where a message would go, and by which bindings.

use leveret_core::manage::RouteReport;
use leveret_core::wire::{Properties, Table};

use super::views::{binding_spec, default_binding};
use crate::history::Content;
use crate::model::arguments::HASHING;
use crate::model::engine::{Engine, Message, Target, is_full, matches, next_exchange, terms};

/// The route of a message, as if any delay were over. An exchange that hashes chooses as in the
/// broker's `actual` report, if that names one of its destinations.
pub(crate) fn trace_route(
    engine: &Engine<'_>,
    (vhost, first): (&str, &str),
    key: &[u8],
    headers: Table<'_>,
    actual: &RouteReport,
) -> RouteReport {
    let properties = Properties { headers: Some(headers), ..Default::default() }.encode();
    let content = Content { properties: properties.into(), ..Default::default() };
    let message = Message::new(vhost, first.as_bytes(), key, &[], content);
    let (keys, mut report) = (message.keys(), RouteReport::default());
    let (mut reached, mut visited, mut delays) = (vec![first], 0, Vec::new());
    let mut deferred_alternates: Vec<(&str, &str)> = Vec::new();
    loop {
        let is_unrouted = !report.bindings.iter().any(|it| it.to_queue);
        let used = deferred_alternates.extract_if(.., |_| visited == reached.len() && is_unrouted);
        let used: Vec<_> = used.collect();
        report.alternates.extend(used.iter().map(|&(from, to)| (from.into(), to.into())));
        let mut used = used.into_iter().map(|it| it.1).collect();
        let Some(name) = next_exchange(&mut reached, visited, &mut used, is_unrouted) else {
            break;
        };
        visited += 1;
        for &key in keys.iter().filter(|_| name.is_empty()) {
            let queue = engine.named_queues(vhost).find(|it| it.name.as_bytes() == key);
            report.bindings.extend(queue.map(default_binding));
        }
        let Some(exchange) = engine.topology()[vhost].exchanges.get(name) else { continue };
        if exchange.delay_queue.is_some() && message.delay_ms() > 0 {
            delays.push(name.to_owned());
        }
        let effective =
            engine.access().with_policies(exchange.arguments, vhost, &["exchanges"], name);
        let all = engine.topology()[vhost].bindings.iter();
        let mut found: Vec<_> = all.filter(|it| it.source == name).collect();
        if exchange.routes_as == HASHING {
            let chosen =
                found.iter().find(|it| actual.bindings.contains(&binding_spec(vhost, it, engine)));
            let winner = chosen.or(found.first()).map(|it| &it.target);
            found.retain(|it| Some(&it.target) == winner);
        } else {
            found.retain(|it| {
                keys.iter().any(|key| matches((exchange.routes_as, effective), it, key, headers))
            });
        }
        let alternate = effective.alternate().filter(|_| found.is_empty());
        let deferred = effective.alternate().filter(|_| effective.is_lavinmq && !found.is_empty());
        deferred_alternates.extend(deferred.map(|to| (name, to)));
        report.alternates.extend(alternate.map(|to| (name.into(), to.into())));
        report.bindings.extend(found.iter().map(|it| binding_spec(vhost, it, engine)));
        let onward = found.iter().filter_map(|it| match &it.target {
            Target::Exchange(next) => Some(&**next),
            Target::Queue(_) => None,
        });
        for next in onward.chain(alternate) {
            if !reached.contains(&next) {
                reached.push(next);
            }
        }
    }
    report.delayed_in = actual.delayed_in.clone().filter(|it| delays.contains(it)).or(delays.pop());
    let to_queues = report.bindings.iter().filter(|it| it.to_queue);
    report.queues = to_queues.map(|it| it.destination.clone()).collect();
    report.queues.sort();
    report.queues.dedup();
    let queues = report.queues.iter().filter_map(|it| engine.topology().find_queue(vhost, it));
    let full = queues.map(|id| engine.queue(id)).filter(|it| is_full(it));
    report.full_queues =
        full.map(|it| (it.name.to_string(), terms(it.arguments).overflow)).collect();
    report.is_internal =
        engine.topology()[vhost].exchanges.get(first).is_some_and(|it| it.internal);
    report
}
