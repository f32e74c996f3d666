//! Moves that count past 8 or 16 bits, or wait past 32, where no counter can be started high.

use super::{Generator, topology};
use crate::scenario::op::*;
use crate::scenario::{ClientId, Value};

/// Lets about a power of two of milliseconds pass at once.
pub(super) fn long_pause(g: &mut Generator<'_>) {
    let ms = g.dice.power(1 << 32) - g.dice.pick(&[1, 20, 100]);
    g.add_for_anyone(Pause { ms: ms as u32 });
    let ms = g.dice.pick(&[1, 30, 600]);
    g.add_for_anyone(Wait { ms });
}

/// One large amount. These are slow, so a scenario has one at most.
pub(super) fn large_amount(g: &mut Generator<'_>) {
    if g.is_first("large amount") {
        g.dice.pick(&[many_messages, many_messages, large_body, large_headers, many_requeues])(g);
    }
}

/// More than a byte can count, and sometimes more than a page holds.
fn many_messages(g: &mut Generator<'_>) {
    let (actor, key) = (g.actor(), topology::planned_queue(g));
    let count = Some(g.dice.pick(&[257, 257, 260, 300, 520, 1030]));
    let persistent = g.has_storage;
    g.add(actor, Publish { key: key.clone(), count, persistent, ..Default::default() });
    let (receiver, count) = (g.actor(), g.dice.pick(&[0, 255, 256, 257]));
    if g.dice.one_in(2) {
        let global = g.dice.one_in(2);
        g.traffic.receivers.push(receiver);
        g.add(receiver, Qos { count, global, size: 0 });
        g.add(receiver, Consume { queue: key, ..Default::default() });
    }
}

fn large_body(g: &mut Generator<'_>) {
    let (exchange, key) = topology::route(g);
    let size = g.dice.pick(&[255, 1 << 16, 1 << 16, 1 << 16, 1 << 17, 1 << 20])
        + g.dice.pick(&[0, 1, 2])
        - 1;
    let persistent = g.has_storage;
    g.add_for_anyone(Publish { exchange, key, size, persistent, ..Default::default() });
}

/// They stay within the smallest frame, even once the message has died a few times.
fn large_headers(g: &mut Generator<'_>) {
    let ((exchange, key), length) = (topology::route(g), g.dice.pick(&[255, 256, 257, 300]));
    let mut headers = topology::headers(&mut g.dice);
    headers.put("long", Value::Text("-".repeat(length)));
    headers.put("many", Value::List(vec![Value::Void; length]));
    let persistent = g.has_storage;
    g.add_for_anyone(Publish {
        exchange,
        key,
        headers: Some(headers),
        persistent,
        ..Default::default()
    });
}

/// A channel gives up after 100 refusals, so three take turns at one message.
fn many_requeues(g: &mut Generator<'_>) {
    let queue = String::from("again");
    let mut declare = DeclareQueue { queue: queue.clone(), durable: true, ..Default::default() };
    declare.args.put("x-delivery-limit", Value::Int(g.dice.pick(&[255, 256, 257, 1000])));
    g.add_for_anyone(declare);
    for client in 0..3 {
        let consume =
            Consume { queue: queue.clone(), then: Reaction::Requeue, ..Default::default() };
        g.add((ClientId(20 + client), 1), consume);
    }
    g.add_for_anyone(Publish { key: queue, persistent: true, ..Default::default() });
}
