//! Adds the headers and arguments of extensions to a publish or a consume.

use super::plan::{text, time};
use super::{Generator, invalid, keys, stream_fields, topology};
use crate::scenario::op::{Consume, Publish};
use crate::scenario::{Table, Value};

pub(super) fn extend_publish(g: &mut Generator<'_>, publish: &mut Publish) {
    let plan = g.extensions;
    if g.dice.at(plan.copies) {
        let keys = (0..=g.dice.below(2)).map(|_| Value::Text(topology::route(g).1)).collect();
        let keys = if g.mistake() { text("q1") } else { Value::List(keys) };
        publish.headers.get_or_insert_default().put(g.dice.pick(&["CC", "BCC"]), keys);
    }
    if g.dice.at(plan.streams) && !g.dice.one_in(3) {
        stream_fields::add_headers(&mut g.dice, publish.headers.get_or_insert_default());
    }
    if plan.deduplication.is_ever() && !g.dice.one_in(4) {
        keys::add_key(&mut g.dice, publish);
    }
    publish.republish = g.dice.at(plan.history);
    if g.dice.at(plan.history) {
        add_death_headers(g, publish.headers.get_or_insert_default());
    }
    if g.dice.at(plan.lavinmq) {
        let (exchange, key) = topology::route(g);
        let headers = publish.headers.get_or_insert_default();
        headers.put("x-dead-letter-exchange", (!g.dice.one_in(3)).then_some(Value::Text(exchange)));
        headers.put("x-dead-letter-routing-key", (!g.dice.one_in(3)).then_some(Value::Text(key)));
    }
    if g.dice.at(plan.delay) && !g.dice.one_in(4) {
        let [single, double] = ["f32", "f64"].map(|kind| Value::Narrow(kind, 20));
        let odd = [Value::Int(0), Value::Int(-5), text("20"), text("soon"), single, double];
        let odd = g.dice.maybe(4, &odd);
        let delay = odd.unwrap_or_else(|| time(&mut g.dice));
        publish.headers.get_or_insert_default().put("x-delay", delay);
    }
    if g.dice.at(plan.ttl) && g.dice.one_in(2) {
        let choices: &[_] = if g.mistake() {
            &["-1", "soon", "", "315360000000", "315360000001"]
        } else {
            &["0", "1", "5", "50", "500"]
        };
        publish.expiration = Some(g.dice.pick(choices).into());
    }
    publish.priority = g.dice.at(plan.priority).then(|| g.dice.pick(&[0, 1, 2, 4, 5, 9, 255]));
}

/// The headers of a dead letter that a client publishes again.
pub(super) fn add_death_headers(g: &mut Generator<'_>, headers: &mut Table) {
    let entries = ["expired", g.dice.pick(&["rejected", "maxlen"])].map(|reason| {
        let (queue, mut entry) = (Value::Text(topology::planned_queue(g)), Table::default());
        entry.put("queue", queue.clone());
        entry.put("reason", text(reason));
        entry.put("count", Value::Int(3));
        entry.put("exchange", text(""));
        entry.put("routing-keys", Value::List(vec![queue]));
        Value::Table(entry)
    });
    headers.put("x-death", Value::List(entries.into()));
    headers.put("x-first-death-reason", g.dice.one_in(2).then(|| text("expired")));
}

pub(super) fn extend_consume(g: &mut Generator<'_>, consume: &mut Consume) {
    let (plan, args) = (g.extensions, &mut consume.args);
    args.put("x-priority", g.dice.at(plan.priority).then(|| Value::Int(g.dice.pick(&[-1, 1, 5]))));
    args.put(
        "x-consumer-timeout",
        g.dice.at(plan.ack_timeout).then(|| Value::Int(g.dice.pick(&[0, 20, 500]))),
    );
    if g.dice.at(plan.priority) && g.mistake() {
        invalid::put_argument(
            &mut g.dice,
            args,
            &["x-priority", "x-consumer-timeout", "x-stream-offset"],
        );
    }
}
