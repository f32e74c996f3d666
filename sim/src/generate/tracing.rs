//! Moves that switch tracing on and off, look messages up, and read the firehose.

use leveret_core::manage::TRACE_EXCHANGE;

use super::{Generator, messages, operators, topology};
use crate::scenario::op::*;
use crate::scenario::{Op, Table, Value};

/// Ids that several messages have, as either of their two.
const SHARED_IDS: [&str; 3] = ["call", "order", "m3"];
const FIREHOSE: &str = "hose";

pub(super) fn switch_on(g: &mut Generator<'_>) {
    set(g, true);
}

pub(super) fn switch(g: &mut Generator<'_>) {
    let is_on = !g.dice.one_in(3);
    set(g, is_on);
}

fn set(g: &mut Generator<'_>, tracing: bool) {
    if g.dice.one_in(2) {
        let is_this = |op: &&Op| matches!(op, Op::PutVhost(PutVhost { vhost: None, .. }));
        let last = g.steps.iter().map(|it| &it.op).rfind(is_this);
        let lavinmq = matches!(last, Some(Op::PutVhost(PutVhost { lavinmq: true, .. })));
        return g.add_for_anyone(PutVhost { tracing, lavinmq, ..Default::default() });
    }
    let dice = &mut g.dice;
    let policy = PutPolicy {
        name: "traced".into(),
        pattern: dice.pick(&["", "", "^q", "1", "^x"]).into(),
        apply_to: dice.maybe(4, &["queues", "exchanges"]).map(String::from),
        operator: !dice.one_in(3),
        args: Table(vec![("tracing".into(), Value::Bool(tracing))]),
        remove: !tracing && dice.one_in(2),
        ..Default::default()
    };
    g.add_for_anyone(policy);
}

pub(super) fn publish(g: &mut Generator<'_>) {
    let (exchange, key) = topology::route(g);
    let dice = &mut g.dice;
    let mut publish = Publish {
        exchange,
        key,
        count: dice.maybe(2, &[2, 5]),
        size: 4,
        persistent: dice.one_in(2),
        correlation_id: Some(dice.pick(&SHARED_IDS).into()),
        no_id: dice.one_in(4),
        ..Default::default()
    };
    if !publish.no_id && dice.one_in(4) {
        publish.id = publish.correlation_id.take();
    }
    messages::extend_publish(g, &mut publish);
    g.add_for_anyone(publish);
}

/// Mostly of a message that was published lately.
pub(super) fn look_up(g: &mut Generator<'_>) {
    let counts = g.steps.iter().filter_map(|step| match &step.op {
        Op::Publish(Publish { count, .. }) | Op::AdminPublish(AdminPublish { count, .. }) => {
            Some(count.unwrap_or(1) as usize)
        }
        _ => None,
    });
    let published: usize = counts.sum();
    for _ in 0..g.dice.pick(&[1, 2, 4]) {
        let reach = g.dice.pick(&[3, 10, 100]).min(published.max(1));
        let serial = published - g.dice.below(reach);
        let id = g.dice.maybe(3, &SHARED_IDS).map_or(format!("m{serial}"), String::from);
        let by = g.dice.maybe(3, &["other", "other", "guest"]).map(String::from);
        let vhost = g.dice.one_in(3).then(|| operators::vhost(&mut g.dice)).flatten();
        g.add_for_anyone(Life { by, vhost, id });
    }
}

/// The queue has a name of its own, so that the copies do not crowd out the scenario's messages.
pub(super) fn listen(g: &mut Generator<'_>) {
    let (actor, queue, exchange) = (g.actor(), String::from(FIREHOSE), TRACE_EXCHANGE.into());
    let key = g.dice.pick(&["#", "#", "publish.#", "deliver.q1"]).into();
    if g.dice.one_in(5) {
        return g.add(actor, UnbindQueue { queue, exchange, key, ..Default::default() });
    }
    g.add(actor, DeclareQueue { queue: queue.clone(), durable: true, ..Default::default() });
    g.add(actor, BindQueue { queue: queue.clone(), exchange, key, ..Default::default() });
    if g.dice.one_in(2) {
        g.add(actor, Consume { queue, then: Reaction::Ack, ..Default::default() });
    }
}
