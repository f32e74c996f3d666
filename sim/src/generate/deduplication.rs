//! Moves that publish duplicates, and that turn deduplication on and off.

use super::keys::{FLAG, KEY_HEADER, add_arguments};
use super::{Generator, storage, topology};
use crate::scenario::op::*;
use crate::scenario::{Table, Value};

/// Publishes messages with keys of their own, and all of them again after something has gone wrong.
pub(super) fn retry(g: &mut Generator<'_>) {
    let (actor, (exchange, key), first) = (g.actor(), topology::route(g), g.steps.len());
    let (count, is_transaction) = (g.dice.pick(&[1, 3, 3, 9]), g.dice.one_in(4));
    let persistent = !g.dice.one_in(4);
    for is_retry in [false, true] {
        match is_transaction {
            true => g.add(actor, SelectTx {}),
            false => g.add(actor, SelectConfirms::default()),
        }
        for nth in 0..count {
            let headers =
                Some(Table(vec![(KEY_HEADER.into(), Value::Text(format!("r{first}.{nth}")))]));
            let (exchange, key) = (exchange.clone(), key.clone());
            g.add(
                actor,
                Publish { exchange, key, headers, persistent, size: 8, ..Default::default() },
            );
        }
        if is_transaction {
            g.add(actor, Commit {});
        }
        match g.dice.below(if g.has_storage { 4 } else { 1 }) {
            _ if is_retry => {}
            0 => g.pipeline_last(),
            1 => storage::restart(g),
            _ => storage::crash(g),
        }
    }
}

/// More keys than a cache or memory has room for, while checkpoints are taken.
pub(super) fn flood(g: &mut Generator<'_>) {
    if !g.is_first("flood of keys") {
        return;
    }
    let (actor, queue, mut args) = (g.actor(), String::from("once"), Table::default());
    args.put(FLAG, Value::Bool(true));
    args.put("x-deduplication-property", Value::Text("message-id".into()));
    args.put("x-cache-size", g.dice.maybe(2, &[8, 20]).map(Value::Int));
    g.add(actor, DeclareQueue { queue: queue.clone(), durable: true, args, ..Default::default() });
    let count = g.dice.maybe(1, &[30, 60, 60, 300]);
    g.add(actor, Publish { key: queue, count, size: 1, ..Default::default() });
}

pub(super) fn set_policy(g: &mut Generator<'_>) {
    let (dice, mut args) = (&mut g.dice, Table::default());
    add_arguments(dice, &mut args);
    if dice.one_in(4) {
        args.0.remove(0);
    }
    let policy = PutPolicy {
        name: "once".into(),
        pattern: dice.pick(&["", "^q", "1", "^x"]).into(),
        priority: 1,
        operator: dice.one_in(6),
        remove: dice.one_in(4),
        args,
        ..Default::default()
    };
    g.add_for_anyone(policy);
}
