//! Moves that fill, read, browse and reconfigure streams.

use super::plan::{Actor, text};
use super::stream_fields::{AGES, FILTER_VALUES, add_headers};
use super::{Dice, Generator, invalid, storage, topology};
use crate::scenario::op::*;
use crate::scenario::{Op, Table, Value, WALL_START_MS};

const OF_READERS: &[&str] = &[
    "x-filter-match-type",
    "x-priority",
    "x-stream-automatic-offset-tracking",
    "x-stream-filter",
    "x-stream-match-unfiltered",
    "x-stream-offset",
];

/// One of the planned streams, or any queue if there is none.
fn stream_name(g: &mut Generator<'_>) -> String {
    let names = g.topology.queues.iter().map(|it| it.queue.clone());
    let streams = Vec::from_iter(names.filter(|it| g.topology.is_stream(it)));
    if streams.is_empty() { topology::planned_queue(g) } else { g.dice.pick(&streams) }
}

fn filter_item(dice: &mut Dice<'_>) -> Value {
    let mut table = Table::default();
    match dice.below(6) {
        0 => table = topology::headers(dice),
        1 => {
            let edges = [("min_lat", 0), ("max_lat", 10), ("min_lon", -5), ("max_lon", 5)];
            let edges = edges
                .map(|(name, degrees)| (name.into(), Value::Literal(format!("{degrees}.0f64"))));
            table.put("geo-bbox", Value::Table(Table(edges.into())));
        }
        _ => return text(dice.pick(&FILTER_VALUES)),
    }
    table.put("x-stream-filter", dice.maybe(3, &FILTER_VALUES).map(text));
    Value::Table(table)
}

fn add_filter(dice: &mut Dice<'_>, args: &mut Table) {
    let filter = match dice.below(8) {
        0 => Value::Void,
        1..4 => Value::List((0..dice.below(4)).map(|_| filter_item(dice)).collect()),
        _ => filter_item(dice),
    };
    args.put("x-stream-filter", filter);
    args.put("x-filter-match-type", dice.maybe(2, &["all", "any"]).map(text));
    args.put("x-stream-match-unfiltered", dice.maybe(3, &[true, true, false]).map(Value::Bool));
}

/// A time near the start of the run.
fn unix_ms(g: &mut Generator<'_>) -> u64 {
    let start_ms = g.edges.start_wall_ms.unwrap_or(WALL_START_MS);
    start_ms + g.dice.pick(&[0, 1, 30, 1000, 2000, 5000, 30_000])
}

fn some_offset(g: &mut Generator<'_>) -> u64 {
    g.edges.first_offset + g.dice.pick(&[0, 1, 2, 3, 5, 12, 30])
}

fn start(g: &mut Generator<'_>) -> Option<Value> {
    Some(match g.dice.below(12) {
        0..3 => text("first"),
        3 => text("last"),
        4 => text("next"),
        5 | 6 => Value::Int(some_offset(g).min(i64::MAX as u64) as i64),
        7 => Value::Int(g.dice.pick(&[0, -1, -3, i64::MIN])),
        8 => Value::Narrow("timestamp", (unix_ms(g) / 1000) as i64),
        9 => text(g.dice.pick(&AGES)),
        _ => return None,
    })
}

pub(super) fn read_from(g: &mut Generator<'_>, actor: Actor, queue: String) {
    let (mut args, is_tracked) = (Table::default(), g.dice.one_in(2));
    args.put("x-stream-offset", start(g));
    if g.dice.one_in(3) {
        add_filter(&mut g.dice, &mut args);
    }
    let flag =
        is_tracked.then(|| g.dice.pick(&[Some(true), Some(true), Some(true), None, Some(false)]));
    args.put("x-stream-automatic-offset-tracking", flag.flatten().map(Value::Bool));
    args.put("x-consumer-timeout", g.dice.at(g.extensions.ack_timeout).then_some(Value::Int(500)));
    if g.mistake() {
        invalid::put_argument(&mut g.dice, &mut args, OF_READERS);
    }
    if !g.mistake() {
        let (count, global) = (g.dice.pick(&[1, 2, 3, 10, 200]), g.mistake());
        g.add(actor, Qos { count, global, size: 0 });
    }
    let consume = Consume {
        queue,
        tag: if is_tracked { g.dice.pick(&["c", "c", "d", "e", "f", ""]) } else { "" }.into(),
        no_ack: g.mistake(),
        exclusive: g.dice.one_in(16),
        then: g.dice.maybe(2, Reaction::ALL).unwrap_or(Reaction::Ack),
        args,
        ..Default::default()
    };
    g.traffic.receivers.push(actor);
    g.add(actor, consume);
}

pub(super) fn read(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), stream_name(g));
    read_from(g, actor, queue);
}

/// A tracked reader leaves in some way, and comes back under its tag.
pub(super) fn resume(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), stream_name(g));
    let mut args = Table::default();
    args.put("x-stream-offset", start(g));
    args.put("x-stream-automatic-offset-tracking", Value::Bool(true));
    let tag = g.dice.pick(&["c", "d", "e", "f"]).into();
    let consume = Consume { queue: queue.clone(), tag, args, ..Default::default() };
    let qos = Qos { count: g.dice.pick(&[2, 5]), ..Default::default() };

    g.traffic.receivers.push(actor);
    g.add(actor, qos.clone());
    g.add(actor, consume.clone());
    g.add_for_anyone(Publish { key: queue, count: Some(6), size: 4, ..Default::default() });
    g.add(actor, Wait { ms: 30 });
    for _ in 0..g.dice.below(4) {
        let (nth, multiple, requeue) =
            (g.dice.pick(&[0, 0, 1]), g.dice.one_in(3), g.dice.one_in(2));
        match g.dice.one_in(4) {
            true => g.add(actor, Nack { nth, multiple, requeue, ..Default::default() }),
            false => g.add(actor, Ack { nth, multiple, ..Default::default() }),
        }
    }
    match g.dice.below(if g.has_storage { 4 } else { 2 }) {
        0 => g.add(actor, CloseChannel {}),
        1 => g.add(actor, Cancel { tag: Some(consume.tag.clone()), ..Default::default() }),
        2 => storage::restart(g),
        _ => storage::crash(g),
    }
    g.add(actor, qos);
    g.add(actor, consume);
}

/// Enough messages for many pages, at several times.
pub(super) fn fill(g: &mut Generator<'_>) {
    let (actor, key) = (g.actor(), stream_name(g));
    for _ in 0..g.dice.pick(&[1, 2, 4]) {
        let (count, size) = g.dice.pick(&[(3, 16), (10, 1), (10, 200), (30, 30), (4, 1500)]);
        let mut headers = Table::default();
        add_headers(&mut g.dice, &mut headers);
        let (key, headers) = (key.clone(), g.dice.one_in(2).then_some(headers));
        g.add(actor, Publish { key, count: Some(count), size, headers, ..Default::default() });
        let ms = g.dice.pick(&[1, 30, 600, 1100]);
        g.add(actor, Wait { ms });
    }
}

/// Enough of a stream for stored lists, which is trimmed, damaged, restarted and read there.
pub(super) fn deep(g: &mut Generator<'_>) {
    if !g.has_storage || !g.is_first("deep stream") {
        return;
    }
    let (actor, queue, mut args) = (g.actor(), String::from("q.deep"), Table::default());
    args.put("x-queue-type", text("stream"));
    args.put("x-max-length-bytes", g.dice.maybe(2, &[1000, 3000]).map(Value::Int));
    args.put("x-max-age", g.dice.maybe(2, &["3s", "8s"]).map(text));
    g.add(actor, DeclareQueue { queue: queue.clone(), durable: true, args, ..Default::default() });
    for _ in 0..g.dice.pick(&[3, 5, 8]) {
        let (count, size) = (g.dice.maybe(1, &[2, 15, 40]), g.dice.pick(&[1, 30, 200]));
        g.add(actor, Publish { key: queue.clone(), count, size, ..Default::default() });
        let ms = g.dice.pick(&[30, 30, 600, 1100, 6000]);
        g.add(actor, Wait { ms });
        match g.dice.below(12) {
            0..3 => read_from(g, actor, queue.clone()),
            3 | 4 => browse_in(g, queue.clone()),
            5 | 6 => storage::crash(g),
            7 => storage::restart(g),
            8 => reconfigure(g),
            9 => storage::damage(g),
            _ => {}
        }
    }
}

pub(super) fn browse(g: &mut Generator<'_>) {
    let queue = stream_name(g);
    browse_in(g, queue);
}

fn browse_in(g: &mut Generator<'_>, queue: String) {
    let by = g.dice.maybe(6, &["other", "guest"]).map(String::from);
    let (count, max_body) = (g.dice.pick(&[0, 1, 3, 100]), g.dice.maybe(4, &[0, 10]));
    let mut it = BrowseStream { by, queue, count, max_body, ..Default::default() };
    (it.from, it.at) = match g.dice.pick(StreamStart::ALL) {
        from @ (StreamStart::First | StreamStart::Next) => (from, 0),
        from @ StreamStart::Last => (from, g.dice.pick(&[0, 1, 5, u64::MAX])),
        from @ StreamStart::Offset => (from, some_offset(g)),
        from @ StreamStart::Time => (from, unix_ms(g)),
        from @ StreamStart::Age => (from, g.dice.pick(&[0, 30, 600, 3000, u64::MAX])),
    };
    g.add_for_anyone(it);
}

pub(super) fn view(g: &mut Generator<'_>) {
    let (name, what) =
        (Some(stream_name(g)), g.dice.pick(&[View::Queues, View::Consumers, View::Diagnosis]));
    g.add_for_anyone(AdminView { what, name, ..Default::default() });
}

/// Changes retention by a policy, or the rules of the vhost.
pub(super) fn reconfigure(g: &mut Generator<'_>) {
    let (dice, mut args) = (&mut g.dice, Table::default());
    args.put("max-age", dice.maybe(2, &["1s", "1s", "3s", "1D", "1d"]).map(text));
    args.put("max-length-bytes", dice.maybe(2, &[0, 64, 400, 5000]).map(Value::Int));
    args.put("max-length", dice.maybe(4, &[0, 1, 5]).map(Value::Int));
    let op: Op = match dice.one_in(4) {
        true => {
            let queue_type = dice.maybe(3, &["stream"]).map(String::from);
            PutVhost { lavinmq: !dice.one_in(3), queue_type, ..Default::default() }.into()
        }
        false => Op::from(PutPolicy {
            name: "retention".into(),
            pattern: "^q".into(),
            apply_to: dice
                .maybe(2, &["streams", "streams", "queues", "classic_queues"])
                .map(String::from),
            priority: 1,
            operator: dice.one_in(3),
            remove: dice.one_in(5),
            args,
            ..Default::default()
        }),
    };
    g.add_for_anyone(op);
}
