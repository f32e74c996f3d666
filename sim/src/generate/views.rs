//! Moves that look at the broker and change nothing.

use super::{Generator, messages, operators, topology};
use crate::scenario::op::*;
use crate::scenario::{VHOSTS, Value};

/// The views that change with the traffic. The others change only in scenarios with operators.
const TRAFFIC_VIEWS: [View; 8] = [
    View::Overview,
    View::Overview,
    View::Exchanges,
    View::Queues,
    View::Bindings,
    View::Connections,
    View::Consumers,
    View::Incidents,
];

pub(super) fn view(g: &mut Generator<'_>) {
    let what = if g.has_operators && g.dice.one_in(2) {
        g.dice.pick(View::ALL)
    } else {
        g.dice.pick(&TRAFFIC_VIEWS)
    };
    let by = operators::by(&mut g.dice);
    let vhost = g.dice.maybe(3, &[VHOSTS[0], VHOSTS[0], VHOSTS[1], "missing"]).map(String::from);
    let name = g.dice.maybe(3, &["q1", "q2", "x1", "x2", ""]).map(String::from);
    g.add_for_anyone(AdminView { by, what, vhost, name });
}

/// Looks while a publisher waits for its confirms.
pub(super) fn view_unconfirmed(g: &mut Generator<'_>) {
    if !g.has_storage {
        return;
    }
    let (actor, key) = (g.actor(), topology::planned_queue(g));
    g.add(actor, SelectConfirms::default());
    g.add_for_anyone(DiskLatency { ms: 3 });
    g.add(actor, Publish { key, count: Some(2), persistent: true, ..Default::default() });
    g.pipeline_last();
    g.add_for_anyone(Wait { ms: 1 });
    g.pipeline_last();
    let what = g.dice.pick(&[View::Overview, View::Connections]);
    g.add_for_anyone(AdminView { what, ..Default::default() });
}

pub(super) fn diagnose(g: &mut Generator<'_>) {
    let (by, name) = (operators::rarely_by(g), Some(topology::planned_queue(g)));
    let what = g.dice.pick(&[View::Diagnosis, View::Diagnosis, View::Unacked]);
    g.add_for_anyone(AdminView { by, what, vhost: None, name });
}

/// Looks at a consumer that is slow, stuck, or blocked as a publisher.
pub(super) fn diagnose_consumer(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), topology::planned_queue(g));
    let (count, global) = (g.dice.pick(&[0, 0, 1, 2, 10]), g.dice.one_in(4));
    let publish = Publish { key: queue.clone(), count: Some(3), ..Default::default() };
    g.traffic.receivers.push(actor);
    g.add(actor, Qos { count, global, ..Default::default() });
    g.add(actor, Consume { queue: queue.clone(), ..Default::default() });
    g.add(actor, publish.clone());
    if g.dice.one_in(2) {
        g.add(actor, Ack::default());
    }
    let is_short = g.has_storage && g.dice.one_in(4);
    if is_short {
        g.add(actor, DiskSpace { free: Some(500) });
        g.add(actor, Wait { ms: 2000 });
        g.add(actor, Publish { persistent: true, ..publish });
    }
    let ms = g.dice.pick(&[0, 4999, 5000, 5000, 29_999, 30_000]);
    g.add(actor, Wait { ms });
    let by = operators::rarely_by(g);
    g.add(actor, AdminView { by, what: View::Diagnosis, vhost: None, name: Some(queue) });
    if is_short {
        g.add(actor, DiskSpace { free: None });
    }
}

pub(super) fn trace(g: &mut Generator<'_>) {
    let (by, (exchange, key)) = (operators::rarely_by(g), topology::route(g));
    let mut like = Publish { headers: Some(topology::headers(&mut g.dice)), ..Default::default() };
    messages::extend_publish(g, &mut like);
    let mut headers = like.headers.unwrap_or_default();
    headers.0.retain(|(name, value)| !name.ends_with("CC") || matches!(value, Value::List(_)));
    g.add_for_anyone(Trace { by, vhost: None, exchange, key, headers });
}
