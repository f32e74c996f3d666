//! The moves that only scenarios with RabbitMQ's extensions need.

use super::plan::text;
use super::{Actor, Generator, topology, traffic};
use crate::model::REPLY_TO;
use crate::scenario::Table;
use crate::scenario::op::*;

/// Lets some deadlines pass, and not others.
pub(super) fn wait(g: &mut Generator<'_>) {
    let ms = g.dice.pick(&[1, 4, 5, 15, 20, 30, 300, 500, 1000, 3000]);
    g.add_for_anyone(Wait { ms });
}

/// Takes one message and gives it back or rejects it, as a failing worker does.
pub(super) fn fail(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), topology::queue_name(g));
    if topology::refuses_as_stream(g, &queue) {
        return;
    }
    g.add(actor, Get { queue, no_ack: false });
    let requeue = !g.dice.one_in(3);
    match g.dice.one_in(2) {
        true => g.add(actor, Nack { requeue, ..Default::default() }),
        false => g.add(actor, Reject { requeue, ..Default::default() }),
    }
}

/// Hashes enough messages to show a small change in the formula. Once in a scenario, since they are
/// many.
pub(super) fn hash_many(g: &mut Generator<'_>) {
    const EXCHANGE: &str = "scatter";
    let is_done = |op: &Op| matches!(op, Op::DeclareExchange(it) if it.exchange == EXCHANGE);
    if !g.dice.at(g.extensions.hashing) || g.steps.iter().any(|it| is_done(&it.op)) {
        return;
    }
    let (actor, exchange) = (g.actor(), String::from(EXCHANGE));
    let (kind, args) = (
        Some("x-consistent-hash".into()),
        Table(vec![("hash-property".into(), text("message_id"))]),
    );
    g.add(actor, DeclareExchange { exchange: exchange.clone(), kind, args, ..Default::default() });
    // Exchanges with no bindings, as a rule, so that the messages cost little.
    for (destination, weights) in [("amq.direct", ["1", "2"]), ("amq.match", ["1", "9"])] {
        let (source, destination, key) =
            (exchange.clone(), destination.into(), g.dice.pick(&weights).into());
        g.add(actor, BindExchange { source, destination, key, ..Default::default() });
    }
    g.add(actor, Publish { exchange, count: Some(100), ..Default::default() });
}

/// Joins three exchanges by bindings and alternates at random, and tries each. Where a binding leads
/// to no queue, the two sets of rules differ on the alternate.
pub(super) fn dead_ends(g: &mut Generator<'_>) {
    const NAMES: [&str; 3] = ["e1", "e2", "e3"];
    if !g.dice.at(g.extensions.alternate) || !g.is_first("dead ends") {
        return;
    }
    let (actor, queue) = (g.actor(), topology::planned_queue(g));
    if g.dice.one_in(2) {
        g.add(actor, PutVhost { lavinmq: true, ..Default::default() });
    }
    for exchange in NAMES.map(String::from) {
        let (mut args, kind) = (Table::default(), Some("fanout".into()));
        args.put(
            "alternate-exchange",
            g.dice.pick(&[None, Some(""), Some("e2"), Some("e3")]).map(text),
        );
        g.add(actor, DeclareExchange { exchange, kind, args, ..Default::default() });
    }
    for _ in 0..2 {
        let [source, destination] = [(); 2].map(|()| g.dice.pick(&NAMES).into());
        g.add(actor, BindExchange { source, destination, ..Default::default() });
    }
    if g.dice.one_in(2) {
        g.add(
            actor,
            BindQueue { queue: queue.clone(), exchange: "e3".into(), ..Default::default() },
        );
    }
    for exchange in NAMES.map(String::from) {
        let key = g.dice.pick(&[queue.clone(), "missing".into()]);
        g.add(actor, Trace { exchange: exchange.clone(), key: key.clone(), ..Default::default() });
        g.add(actor, Publish { exchange, key, mandatory: true, ..Default::default() });
    }
}

/// Dead-letters many small messages into a queue, where their headers make each several times as
/// large.
pub(super) fn dead_letter_many(g: &mut Generator<'_>) {
    if !g.is_low_on_memory {
        return;
    }
    let (actor, queue, target) = (g.actor(), String::from("slope"), topology::planned_queue(g));
    let mut args = Table::default();
    args.put("x-dead-letter-exchange", text(""));
    args.put("x-dead-letter-routing-key", text(&target));
    g.add(actor, DeclareQueue { queue: queue.clone(), args, ..Default::default() });
    let expiration = Some(g.dice.pick(&["0", "20"]).into());
    g.add(actor, Publish { key: queue, count: Some(50), expiration, ..Default::default() });
}

/// One part of a call by direct reply-to: a request, a check that the caller is still there, or a
/// reply.
pub(super) fn direct_reply(g: &mut Generator<'_>) {
    let actor = traffic::receiver(g);
    match g.dice.below(4) {
        0 => request(g, actor),
        1 => {
            let queue = g.dice.pick(&[LAST_REPLY_TO, LAST_REPLY_TO, REPLY_TO]).into();
            g.add(actor, DeclareQueue { queue, passive: true, ..Default::default() });
        }
        _ => {
            let mandatory = g.dice.one_in(2);
            g.add(actor, Publish { key: LAST_REPLY_TO.into(), mandatory, ..Default::default() });
        }
    }
}

fn request(g: &mut Generator<'_>, actor: Actor) {
    if !g.mistake() {
        let no_ack = !g.mistake();
        g.add(actor, Consume { queue: REPLY_TO.into(), no_ack, ..Default::default() });
    }
    let (exchange, key) = topology::route(g);
    g.add(actor, Publish { exchange, key, reply_to: Some(REPLY_TO.into()), ..Default::default() });
}
