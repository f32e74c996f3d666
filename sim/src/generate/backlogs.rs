//! Moves that leave much on the disk, and then change, damage or read it there.

use super::plan::{Actor, text};
use super::{Generator, searches, storage};
use crate::scenario::op::*;
use crate::scenario::{Table, Value};

const QUEUE: &str = "deep";
const TWIN: &str = "deep.twin";

/// Enough messages for stored lists, if pages are small. They may be ready, in back-off or held.
pub(super) fn deep_backlog(g: &mut Generator<'_>) {
    if !g.has_small_pages || !g.is_first("deep backlog") {
        return;
    }
    let (actor, exchange) = (g.actor(), String::from(QUEUE));
    let kind = Some("fanout".into());
    g.add(
        actor,
        DeclareExchange { exchange: exchange.clone(), kind, durable: true, ..Default::default() },
    );
    for queue in [QUEUE, TWIN].into_iter().take(g.dice.pick(&[1, 2])).map(String::from) {
        g.add(actor, DeclareQueue { queue: queue.clone(), durable: true, ..Default::default() });
        g.add(actor, BindQueue { queue, exchange: exchange.clone(), ..Default::default() });
    }
    set_policy(g, actor);
    publish(g, actor);
    let changes: [fn(&mut Generator<'_>, Actor); 9] =
        [publish, set_policy, set_policy, refuse_all, refuse_all, take_some, look, search, harm];
    for _ in 0..g.dice.pick(&[3, 5, 8]) {
        g.dice.pick(&changes)(g, actor);
        let ms = g.dice.pick(&[30, 30, 600, 1100, 6000]);
        g.add(actor, Wait { ms });
        if g.dice.one_in(4) {
            g.dice.pick(&[storage::restart, storage::crash])(g);
        }
    }
}

fn publish(g: &mut Generator<'_>, actor: Actor) {
    for _ in 0..2 {
        let publish = Publish {
            exchange: QUEUE.into(),
            count: Some(g.dice.pick(&[5, 15, 30])),
            size: g.dice.pick(&[1, 30, 200]),
            persistent: !g.dice.one_in(4),
            expiration: g.dice.maybe(4, &["1000", "5000", "60000"]).map(String::from),
            ..Default::default()
        };
        g.add(actor, publish);
    }
}

fn set_policy(g: &mut Generator<'_>, actor: Actor) {
    let mut args = Table::default();
    args.put("all-queue-types", Value::Bool(true));
    args.put("message-ttl", g.dice.maybe(3, &[1000, 5000, 60_000]).map(Value::Int));
    args.put("delayed-retry-min", g.dice.maybe(2, &[1000, 20_000]).map(Value::Int));
    args.put("max-length", g.dice.maybe(8, &[3, 20]).map(Value::Int));
    if g.dice.one_in(2) {
        args.put("dead-letter-exchange", text(""));
        args.put("dead-letter-routing-key", text(g.dice.pick(&["missing", "missing", "q1"])));
        args.put("dead-letter-strategy", text("at-least-once"));
    }
    let (name, pattern) = (QUEUE.into(), format!("^{QUEUE}$"));
    g.add(actor, PutPolicy { name, pattern, priority: 2, args, ..Default::default() });
}

fn refuse_all(g: &mut Generator<'_>, actor: Actor) {
    let (count, requeue) = (g.dice.pick(&[0, 0, 12]), g.dice.one_in(2));
    g.add(actor, Qos { count, ..Default::default() });
    g.add(actor, Consume { queue: QUEUE.into(), ..Default::default() });
    g.add(actor, Cancel::default());
    g.add(actor, Nack { tag: Some(0), multiple: true, requeue, ..Default::default() });
}

fn take_some(g: &mut Generator<'_>, actor: Actor) {
    let (count, then) = (g.dice.pick(&[1, 4, 20]), g.dice.pick(GetSettlement::ALL));
    let queue = String::from(QUEUE);
    let op: Op = match g.dice.below(6) {
        0 => Purge { queue, no_wait: false }.into(),
        1 => AdminPurge { queue, count: Some(count), ..Default::default() }.into(),
        2 => Move { queue, to: Some("q1".into()), count, ..Default::default() }.into(),
        3 => Get { queue, no_ack: false }.into(),
        _ => AdminGet { queue, count, then, ..Default::default() }.into(),
    };
    g.add(actor, op);
}

fn look(g: &mut Generator<'_>, actor: Actor) {
    let (skip, count) = (g.dice.below(40) as u64, g.dice.pick(&[1, 3, 100]));
    g.add(actor, Browse { queue: QUEUE.into(), skip, count, ..Default::default() });
}

fn search(g: &mut Generator<'_>, _: Actor) {
    searches::search_in(g, QUEUE);
}

fn harm(g: &mut Generator<'_>, _: Actor) {
    storage::damage_once(g);
}

/// A consumer stops reading while much is sent to it, and then memory runs short.
pub(super) fn unread_output(g: &mut Generator<'_>) {
    if !g.has_small_pages || !g.is_first("unread output") {
        return;
    }
    let (reader, queue) = (g.actor(), String::from("unread"));
    let (no_ack, ms) = (g.dice.one_in(2), g.dice.pick(&[50, 3000]));
    g.add(reader, DeclareQueue { queue: queue.clone(), ..Default::default() });
    g.add(reader, Consume { queue: queue.clone(), no_ack, ..Default::default() });
    g.add(reader, Stall { ms });
    let (count, size) = g.dice.pick(&[(60, 300), (25, 1500), (10, 4000)]);
    g.add_for_anyone(Publish { key: queue, count: Some(count), size, ..Default::default() });
    storage::flood(g);
    g.add(reader, Wait { ms: ms.into() });
}
