//! Moves that search queues, and that move or delete what is found, while the queues change.

use super::plan::text;
use super::{Dice, Generator, extensions, operators, storage, topology, traffic};
use crate::scenario::op::*;
use crate::scenario::{Table, Value};

/// The queue in which [`dead_letters`] gathers them.
const MORGUE: &str = "dead";

fn conditions(dice: &mut Dice<'_>, choices: &[(&str, Value)]) -> Table {
    let count = dice.pick(&[1, 1, 1, 2]);
    Table((0..count).map(|_| dice.pick(choices)).map(|it| (it.0.into(), it.1)).collect())
}

/// Bodies repeat the `message-id`, so most of these match some messages and not others.
fn filter(g: &mut Generator<'_>) -> Select {
    let mut it = Select::default();
    for _ in 0..g.dice.pick(&[0, 0, 1, 1, 1, 2]) {
        let dice = &mut g.dice;
        match dice.below(10) {
            0 | 1 => it.text = dice.pick(&["m1", "M1", "2", "q1", "JOB", "plain", "pired"]).into(),
            2 => it.body = dice.pick(&["m1", "M2", "1m", "3", "q1"]).into(),
            3 => it.exchange = Some(topology::route(g).0),
            4 => it.key = Some(topology::route(g).1),
            5 => {
                let choices = [
                    ("message_id", text("m2")),
                    ("message_id", text("m")),
                    ("correlation_id", text("call")),
                    ("content_type", text("text/plain")),
                    ("type", text("job")),
                    ("delivery_mode", Value::Int(2)),
                    ("priority", Value::Int(1)),
                    ("timestamp", Value::Int(3)),
                    ("colour", text("red")),
                ];
                it.properties = conditions(dice, &choices);
            }
            6 => {
                let choices = [
                    ("h", Value::Void),
                    ("h", Value::Int(1)),
                    ("i", Value::Int(2)),
                    ("x-death", Value::Void),
                    ("x-first-death-reason", text("expired")),
                ];
                it.headers = conditions(dice, &choices);
            }
            7 => it.died_in = Some(topology::planned_queue(g)),
            8 => it.died_of = Some(dice.pick(&["rejected", "expired", "maxlen"]).into()),
            _ => it.states = (0..=dice.below(3)).map(|_| dice.pick(ShownState::ALL)).collect(),
        }
    }
    it.ignore_case = g.dice.one_in(3);
    it
}

/// What may come between two requests, or in the middle of one.
fn disturb(g: &mut Generator<'_>, queue: &str) {
    if g.dice.one_in(2) {
        g.pipeline_last();
    }
    let (actor, key) = (g.actor(), String::from(queue));
    match g.dice.below(16) {
        0 | 1 => g.add(actor, Publish { key, count: Some(3), size: 8, ..Default::default() }),
        2 | 3 => g.add(actor, Get { queue: key, no_ack: false }),
        4 => traffic::refuse(g),
        5 => traffic::consume(g),
        6 => extensions::wait(g),
        7 => {
            g.add(actor, DeleteQueue { queue: key.clone(), ..Default::default() });
            topology::redeclare(g, actor, queue);
            g.add(actor, Publish { key, count: Some(3), size: 8, ..Default::default() });
        }
        8 if g.has_storage => storage::crash(g),
        9 if g.has_storage => storage::restart(g),
        _ => {}
    }
}

/// Does as a console would: searches page by page, and then acts on some matches or on all.
pub(super) fn search_in(g: &mut Generator<'_>, queue: &str) {
    let (by, filter) = (operators::rarely_by(g), filter(g));
    let (count, max_body) = (g.dice.pick(&[0, 1, 2, 5, 100]), g.dice.maybe(4, &[0, 10]));
    let search = Search { by, queue: queue.into(), count, max_body, ..Default::default() };
    for page in 0..g.dice.pick(&[1, 1, 2, 3]) {
        let within = if page == 0 { Within::Queue } else { Within::Rest };
        g.add_plainly(Select { within, ..filter.clone() });
        g.add_for_anyone(search.clone());
        disturb(g, queue);
    }
    let shown = Some((0..=g.dice.below(3)).map(|_| g.dice.below(5) as u32).collect());
    let select = match g.dice.below(6) {
        0 => return,
        1 | 2 => Select { shown, ..Default::default() },
        3 => Select { shown, ..filter },
        _ => Select { within: Within::All, ..filter },
    };
    g.add_plainly(select.clone());
    if g.dice.one_in(8) {
        return g.add_for_anyone(search);
    } else if select.shown.is_some() && g.dice.one_in(4) {
        return g.add_for_anyone(AdminAck { by: search.by, vhost: None, queue: queue.into() });
    }
    let (to, back) = match g.dice.below(3) {
        0 => (Some(topology::planned_queue(g)), false),
        kind => (None, kind == 1 || queue == MORGUE && g.dice.one_in(2)),
    };
    let count = g.dice.maybe(3, &[1, 2, 5]);
    let remove = Remove { by: search.by, vhost: None, queue: queue.into(), to, back, count };
    if g.has_storage && g.dice.one_in(6) {
        let (after, luck) = (1 + g.dice.below(6) as u16, g.dice.below(128) as u8);
        g.add_for_anyone(Crash { after, luck, ..Default::default() });
    }
    g.add_for_anyone(remove.clone());
    disturb(g, queue);
    if g.dice.one_in(2) {
        g.add_plainly(Select { within: Within::Rest, ..select });
        g.add_for_anyone(remove);
    }
}

pub(super) fn search(g: &mut Generator<'_>) {
    let queue = topology::planned_queue(g);
    if g.dice.one_in(2) {
        let (count, persistent) = (Some(g.dice.pick(&[3, 8, 20])), !g.dice.one_in(4));
        let (key, priority) = (queue.clone(), g.dice.maybe(2, &[1, 5]));
        g.add_for_anyone(Publish {
            key,
            count,
            size: 8,
            persistent,
            priority,
            ..Default::default()
        });
    }
    search_in(g, &queue);
}

pub(super) fn search_delayed(g: &mut Generator<'_>) {
    let delayed =
        g.topology.exchanges.iter().find(|it| it.args.0.iter().any(|it| it.0 == "x-delayed-type"));
    let Some(exchange) = delayed.map(|it| it.exchange.clone()) else { return };
    for _ in 0..g.dice.below(3) {
        let delay = Value::Int(g.dice.pick(&[5, 500, 3000, 70_000]));
        let headers = Some(Table(vec![("x-delay".into(), delay)]));
        let exchange = exchange.clone();
        g.add_for_anyone(Publish {
            exchange,
            headers,
            count: Some(4),
            size: 8,
            ..Default::default()
        });
    }
    let (by, filter, count) = (operators::rarely_by(g), filter(g), g.dice.pick(&[0, 2, 100]));
    for within in [Within::Queue, Within::Rest] {
        g.add_plainly(Select { within, ..filter.clone() });
        let (by, queue) = (by.clone(), exchange.clone());
        g.add_for_anyone(Search { by, queue, count, delayed: true, ..Default::default() });
    }
}

/// Has messages die in one queue for several reasons, and searches them where they end up.
pub(super) fn dead_letters(g: &mut Generator<'_>) {
    let (actor, queue, mut args) = (g.actor(), topology::planned_queue(g), Table::default());
    args.put("dead-letter-exchange", text(""));
    args.put("dead-letter-routing-key", text(MORGUE));
    args.put("max-length", g.dice.maybe(2, &[2, 4]).map(Value::Int));
    let (name, pattern) = (MORGUE.into(), format!("^{}", &queue[..2]));
    g.add(actor, DeclareQueue { queue: MORGUE.into(), durable: true, ..Default::default() });
    g.add(actor, PutPolicy { name, pattern, priority: 3, args, ..Default::default() });
    let expiration = g.dice.maybe(3, &["0", "5"]).map(String::from);
    let (key, count) = (queue.clone(), Some(6));
    g.add(
        actor,
        Publish { key, count, size: 8, persistent: true, expiration, ..Default::default() },
    );
    let (count, then) = (g.dice.pick(&[1, 3]), GetSettlement::Reject);
    g.add(actor, AdminGet { queue: queue.clone(), count, then, ..Default::default() });
    if g.dice.one_in(8) {
        g.add(actor, AdminDelete { queue, ..Default::default() });
    }
    search_in(g, MORGUE);
}
