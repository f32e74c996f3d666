//! Moves that declare, bind and delete.

use super::plan::{Binding, KINDS};
use super::{Actor, Dice, Generator, invalid, keys, stream_fields};
use crate::scenario::op::*;
use crate::scenario::{NARROW, ODD, Table, Value};

const BUILT_IN: [&str; 5] = ["amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"];

/// Declares most of the plan, so that the first moves have something to work on.
pub(super) fn prepare(g: &mut Generator<'_>) {
    let Generator { dice, topology: plan, extensions, .. } = g;
    for declare in &mut plan.queues {
        if dice.at(extensions.streams) {
            stream_fields::declare(dice, declare);
        }
        if dice.at(extensions.deduplication) && !dice.one_in(4) {
            keys::add_arguments(dice, &mut declare.args);
        }
    }
    for declare in &mut plan.exchanges {
        if dice.at(extensions.deduplication) {
            keys::extend_exchange(dice, declare);
        }
    }

    let queues = g.topology.queues.iter().cloned().map(Op::from);
    let exchanges = g.topology.exchanges.iter().cloned().map(Op::from);
    for declare in queues.chain(exchanges).collect::<Vec<_>>() {
        g.add_for_anyone(declare);
    }
    for _ in 0..g.dice.below(5) {
        bind(g);
    }
}

pub(super) fn queue_name(g: &mut Generator<'_>) -> String {
    if g.mistake() {
        // The longest name makes an exception's text too long for its frame.
        g.dice.pick(&["missing", "", "amq.q", &"€".repeat(85)]).into()
    } else if g.dice.at(g.topology.server_named) {
        g.dice.pick(&[LAST_GENERATED, ""]).into()
    } else {
        planned_queue(g)
    }
}

pub(super) fn planned_queue(g: &mut Generator<'_>) -> String {
    g.dice.pick(&g.topology.queues).queue
}

fn exchange_name(g: &mut Generator<'_>) -> String {
    if g.mistake() {
        g.dice.pick(&["missing", "", "amq.x"]).into()
    } else if g.dice.one_in(8) {
        g.dice.pick(&BUILT_IN).into()
    } else {
        g.dice.pick(&g.topology.exchanges).exchange
    }
}

/// An exchange and a routing key that are likely to reach a queue.
pub(super) fn route(g: &mut Generator<'_>) -> (String, String) {
    if g.topology.bindings.is_empty() || g.dice.one_in(2) {
        return (String::new(), queue_name(g));
    }
    if g.dice.one_in(3) {
        return (exchange_name(g), key(&mut g.dice, &["a", "b", "a", "b", "", "*"]));
    }
    let binding = g.dice.pick(&g.topology.bindings);
    let key = binding.key.replace('*', "a").replace('#', g.dice.pick(&["b", "a.b"]));
    (binding.source, key)
}

fn key(dice: &mut Dice<'_>, words: &[&str]) -> String {
    let words: Vec<_> = (0..dice.pick(&[1, 1, 2, 2, 3, 0])).map(|_| dice.pick(words)).collect();
    words.join(".")
}

/// Headers for a message or a binding, from few enough keys and values that they often match.
pub(super) fn headers(dice: &mut Dice<'_>) -> Table {
    let odd = dice.pick(&ODD);
    let nested = Value::Table(Table(vec![("n".into(), Value::Int(1))]));
    let values = [
        Value::Int(1),
        Value::Int(1),
        Value::Narrow(dice.pick(&NARROW), 1),
        Value::Narrow(dice.pick(&[odd, "f32", "f64"]), dice.pick(&[1, 1, 2])),
        Value::Int(2),
        Value::Text("1".into()),
        Value::Void,
        nested,
    ];
    let entries = ["h", "i", "x-j"].map(|key| Some((key.into(), dice.maybe(2, &values)?)));
    Table(entries.into_iter().flatten().collect())
}

pub(super) fn declare_queue(g: &mut Generator<'_>) {
    let mut declare = g.dice.pick(&g.topology.queues);
    declare.no_wait = g.no_wait();
    declare.passive = g.dice.one_in(4);
    if g.dice.one_in(8) && declare.args.0.iter().all(|it| it.0 != "x-queue-type") {
        // The broker ignores it, so it makes no declaration inequivalent.
        declare.args.0.push(("x-queue-mode".into(), Value::Text("lazy".into())));
    }
    if g.dice.at(g.topology.server_named) {
        declare.queue.clear();
        declare.exclusive = g.dice.one_in(2);
    } else if g.mistake() {
        match g.dice.below(if g.has_extensions { 12 } else { 4 }) {
            4.. => invalid::put_argument(&mut g.dice, &mut declare.args, invalid::OF_QUEUES),
            0 => declare.durable ^= true,
            1 => declare.exclusive ^= true,
            2 => declare.auto_delete ^= true,
            _ => declare.queue = g.dice.pick(&["amq.q", "amq.q", "q1\n"]).into(),
        }
    }
    g.add_for_anyone(declare);
}

pub(super) fn declare_exchange(g: &mut Generator<'_>) {
    let mut declare = g.dice.pick(&g.topology.exchanges);
    declare.no_wait = g.no_wait();
    declare.passive = g.dice.one_in(4);
    if g.mistake() {
        match g.dice.below(if g.has_extensions { 10 } else { 6 }) {
            6.. => invalid::put_argument(&mut g.dice, &mut declare.args, invalid::OF_EXCHANGES),
            0 => declare.durable ^= true,
            1 => declare.internal ^= true,
            2 => declare.auto_delete ^= true,
            3 => declare.kind = Some(g.dice.pick(&KINDS).into()),
            4 => declare.kind = Some("unknown".into()),
            _ => declare.exchange = g.dice.pick(&["", "amq.x", "amq.direct", "x1\r"]).into(),
        }
    }
    g.add_for_anyone(declare);
}

fn new_binding(g: &mut Generator<'_>) -> Binding {
    let source = exchange_name(g);
    let planned = g.topology.exchanges.iter().find(|declare| declare.exchange == source);
    let routes_as = |kind| {
        planned.is_some_and(|it| {
            it.kind.as_deref() == Some(kind) || it.args.has("x-delayed-type", kind)
        })
    };
    let by_headers = routes_as("headers") || BUILT_IN[3..].contains(&source.as_str());
    let by_hash = routes_as("x-consistent-hash");
    let mut args = Table::default();
    if by_headers || g.dice.one_in(10) {
        args = headers(&mut g.dice);
        let modes = ["all", "any", "all-with-x", "any-with-x"];
        let mode = if g.mistake() { Some("some") } else { g.dice.maybe(2, &modes) };
        args.0.extend(mode.map(|mode| ("x-match".into(), Value::Text(mode.into()))));
    }
    let to_exchange = g.dice.at(g.topology.chained);
    let destination = if to_exchange { exchange_name(g) } else { queue_name(g) };
    let key = match by_hash && !g.mistake() {
        true => g.dice.pick(&["1", "1", "2", "10"]).into(),
        false => key(&mut g.dice, &["a", "b", "a", "*", "#", "#", ""]),
    };
    Binding { source, destination, to_exchange, key, args }
}

/// A binding made before, or one that differs from it in one way.
fn old_binding(g: &mut Generator<'_>) -> Binding {
    let new = new_binding(g);
    if g.topology.bindings.is_empty() {
        return new;
    }
    let old = g.dice.pick(&g.topology.bindings);
    match g.dice.below(8) {
        0 => Binding { key: new.key, ..old },
        1 => Binding { args: headers(&mut g.dice), ..old },
        2 => Binding { destination: new.destination, to_exchange: new.to_exchange, ..old },
        _ => old,
    }
}

pub(super) fn bind(g: &mut Generator<'_>) {
    let binding = if g.dice.one_in(3) { old_binding(g) } else { new_binding(g) };
    g.topology.bindings.push(binding.clone());
    let no_wait = g.no_wait();
    g.add_for_anyone(binding.into_op(no_wait));
}

/// Makes a binding that looks durable at both ends, and must not outlast its connection.
pub(super) fn bind_exclusive(g: &mut Generator<'_>) {
    let (owner, exchange) = (g.actor(), g.dice.pick(&BUILT_IN).into());
    g.add(owner, DeclareQueue { durable: true, exclusive: true, ..Default::default() });
    g.add(owner, BindQueue { exchange, ..Default::default() });
}

pub(super) fn unbind(g: &mut Generator<'_>) {
    let Binding { source, destination, to_exchange, key, args } = old_binding(g);
    let no_wait = g.no_wait();
    if to_exchange {
        g.add_for_anyone(UnbindExchange { source, destination, key, no_wait, args });
    } else {
        g.add_for_anyone(UnbindQueue { queue: destination, exchange: source, key, args });
    }
}

/// Whether to leave out a step that a stream would refuse, as is the rule.
pub(super) fn refuses_as_stream(g: &mut Generator<'_>, queue: &str) -> bool {
    g.topology.is_stream(queue) && !g.dice.one_in(10)
}

pub(super) fn purge(g: &mut Generator<'_>) {
    let (actor, purge) = (g.actor(), Purge { queue: queue_name(g), no_wait: g.no_wait() });
    if !refuses_as_stream(g, &purge.queue) {
        g.add(actor, purge);
    }
}

/// Declares `queue` as planned, if it is in the plan.
pub(super) fn redeclare(g: &mut Generator<'_>, actor: Actor, queue: &str) {
    if let Some(declare) = g.topology.queues.iter().find(|declare| declare.queue == queue) {
        g.add(actor, declare.clone());
    }
}

/// Declares again most of what a restart takes away.
pub(super) fn redeclare_transient(g: &mut Generator<'_>) {
    let queues = g.topology.queues.iter().filter(|it| !it.durable).cloned().map(Op::from);
    let exchanges = g.topology.exchanges.iter().filter(|it| !it.durable).cloned().map(Op::from);
    for declare in queues.chain(exchanges).collect::<Vec<_>>() {
        if !g.dice.one_in(4) {
            g.add_for_anyone(declare);
        }
    }
}

pub(super) fn delete_queue(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), queue_name(g));
    let (if_unused, if_empty, no_wait) = (g.dice.one_in(4), g.dice.one_in(4), g.no_wait());
    g.add(actor, DeleteQueue { queue: queue.clone(), if_unused, if_empty, no_wait });
    // The name is reused at once, while deliveries from the old queue are still unacked.
    if !g.dice.one_in(3) {
        redeclare(g, actor, &queue);
    }
}

pub(super) fn delete_exchange(g: &mut Generator<'_>) {
    let (exchange, if_unused, no_wait) = (exchange_name(g), g.dice.one_in(3), g.no_wait());
    let planned = g.topology.exchanges.iter().find(|declare| declare.exchange == exchange).cloned();
    g.add_for_anyone(DeleteExchange { exchange, if_unused, no_wait });
    if let Some(declare) = planned.filter(|_| !g.dice.one_in(3)) {
        g.add_for_anyone(declare);
    }
}
