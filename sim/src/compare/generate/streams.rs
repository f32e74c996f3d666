//! Scenarios with one stream, `s`. `a1` publishes to it, and each of `b1`, `b2` and on has one reader.
//!
//! Each publish waits for its confirm, so that RabbitMQ gives it a chunk of its own. Its `last`,
//! its filters and its prefetch work by the chunk.

use super::generator::{Action, Generator, table};

pub(super) fn write(g: &mut Generator) {
    declare(g);
    g.add("a2 exchange.declare exchange=x kind=fanout durable");
    g.add("a2 queue.bind queue=s exchange=x");
    if g.uses.dead_letters {
        g.add("a2 queue.declare queue=q1 durable args={x-dead-letter-exchange=x}");
    }
    g.add("a1 confirm.select");

    let uses = g.uses;
    let actions: [(Action, usize, bool); 8] = [
        (publish, 10, true),
        (read, 5, true),
        (settle, 8, true),
        (stop_reading, 2, true),
        (dead_letter, 2, uses.dead_letters),
        (change_policy, 1, uses.policies),
        (change_topology, 1, uses.topology_changes),
        (make_mistake, 3, uses.mistakes || uses.retries),
    ];
    g.act(&actions);
    g.add("c1 qos count=100");
    g.add("c1 consume queue=s tag=all args={x-stream-offset=first}");
}

fn declare(g: &mut Generator) {
    let is_default = g.chance(15);
    if is_default {
        g.add("admin.vhost queue-type=stream");
    }
    let arguments = [
        if is_default { "" } else { "x-queue-type=stream" }.into(),
        g.maybe(25, &["x-max-age=1D", "x-max-age=90m"]),
        g.maybe(
            25,
            &["x-max-length-bytes=1000000", "x-max-length-bytes=1000000", "x-max-length-bytes=20"],
        ),
        g.maybe(15, &["x-stream-max-segment-size-bytes=1000000"]),
        g.maybe(15, &["x-stream-filter-size-bytes=64"]),
    ];
    g.add(format!("a2 queue.declare queue=s durable args={}", table(&arguments)));
}

fn publish(g: &mut Generator) {
    let headers = [
        g.maybe(50, &["x-stream-filter-value=red", "x-stream-filter-value=blue"]),
        g.maybe(30, &["a=1", "a=1i32", "b=mail", "b=true", "x-c=1"]),
        g.maybe(3, &["d={c=[1]}", "x-stream-offset=7"]),
    ];
    let fields = [
        g.pick(&["key=s", "exchange=x key=k1"]).into(),
        g.maybe(70, &["size=4", "size=12"]),
        g.maybe(97, &["persistent"]),
        g.maybe(15, &["mandatory", "priority=5", "expiration=600000", "described"]),
        g.maybe(20, &["count=2", "count=3"]),
    ];
    g.add(format!("a1 publish {} headers={}", fields.join(" "), table(&headers)));
}

fn read(g: &mut Generator) {
    let starts = [
        "first",
        "first",
        "last",
        "next",
        "0",
        "1",
        "2i8",
        "3u16",
        "6",
        "-1",
        "1D",
        "1timestamp",
        "4000000000timestamp",
    ];
    let filters =
        ["x-stream-filter=red", "x-stream-filter=[red, green]", "x-stream-filter=[red, blue]"];
    let arguments = [
        if g.chance(85) { format!("x-stream-offset={}", g.pick(&starts)) } else { String::new() },
        g.maybe(25, &filters),
        g.maybe(15, &["x-stream-match-unfiltered=true", "x-stream-match-unfiltered=false"]),
    ];
    let (number, count, flag) =
        (g.serial(), g.pick(&[1, 2, 3, 50]), g.maybe(8, &["exclusive", "no-wait"]));
    g.add(format!("b{number} qos count={count}"));
    g.add(format!("b{number} consume queue=s tag=c{number} {flag} args={}", table(&arguments)));
}

/// One of the last two readers.
fn reading_channel(g: &mut Generator) -> String {
    format!("b{}", g.serial.saturating_sub(g.pick(&[0, 0, 1])).max(1))
}

fn settle(g: &mut Generator) {
    let verbs = ["ack", "ack", "ack multiple", "reject", "reject requeue", "nack multiple requeue"];
    let (channel, verb, nth) = (reading_channel(g), g.pick(&verbs), g.pick(&[0, 0, 1, 2]));
    g.add(format!("{channel} {verb} nth={nth}"));
}

fn stop_reading(g: &mut Generator) {
    let (channel, how) =
        (reading_channel(g), g.pick(&["cancel", "cancel", "channel.close", "recover"]));
    g.add(format!("{channel} {how}"));
}

fn dead_letter(g: &mut Generator) {
    g.add("a1 publish key=q1 persistent");
    g.add("d1 get queue=q1");
    g.add("d1 reject");
}

fn change_policy(g: &mut Generator) {
    let keys = [
        g.pick(&["max-age=1D", "max-length-bytes=1000000"]).into(),
        g.maybe(40, &["max-length=1", "message-ttl=5"]),
    ];
    let target = g.pick(&["streams", "queues", "all"]);
    g.add(format!("admin.policy name=p pattern=^s$ apply-to={target} args={}", table(&keys)));
}

fn change_topology(g: &mut Generator) {
    match g.pick(&[0, 0, 1]) {
        0 => declare(g),
        _ => {
            g.add("a2 queue.delete queue=s");
            declare(g);
        }
    }
}

fn make_mistake(g: &mut Generator) {
    let of_stream = g.pick(&[
        "x-dead-letter-exchange=x",
        "x-delivery-limit=1",
        "x-expires=600000",
        "x-max-age=1",
        "x-max-age=1d",
        "x-max-age=\"7\"",
        "x-max-age=0s",
        "x-max-in-memory-length=5",
        "x-max-length=5",
        "x-max-length-bytes=-1",
        "x-max-priority=2",
        "x-message-ttl=600000",
        "x-overflow=reject-publish",
        "x-queue-mode=lazy",
        "x-queue-version=2",
        "x-single-active-consumer=true",
        "x-stream-filter-size-bytes=15",
        "x-stream-max-segment-size-bytes=-1",
        "x-stream-max-segment-size-bytes=3000000001",
        "x-unknown=1",
    ]);
    let of_reader = g.pick(&[
        "x-priority=1",
        "x-stream-offset=soon",
        "x-stream-offset=1f64",
        "x-stream-offset=true",
        "x-stream-filter=1",
        "x-stream-match-unfiltered=1",
    ]);
    let flags = g.pick(&["", "durable exclusive", "durable auto-delete"]);
    let steps = g.pick(&[
        format!("f1 queue.declare queue=odd durable args={{x-queue-type=stream, {of_stream}}}"),
        format!("f1 queue.declare queue=odd durable args={{x-queue-type=stream, {of_stream}}}"),
        format!("f1 queue.declare queue=odd {flags} args={{x-queue-type=stream}}"),
        format!("f1 qos count=1\nf1 consume queue=s args={{{of_reader}}}"),
        format!("f1 qos count=1\nf1 consume queue=s args={{{of_reader}}}"),
        "f1 queue.declare queue=s durable args={x-queue-type=classic}".into(),
        "f1 queue.declare durable args={x-queue-type=stream}".into(),
        "f1 consume queue=s".into(),
        "f1 qos count=1\nf1 consume queue=s no-ack".into(),
        "f1 qos count=1\nf1 qos count=1 global\nf1 consume queue=s".into(),
        "f1 get queue=s".into(),
        "f1 queue.purge queue=s".into(),
        "f1 queue.declare queue=plain\nf1 consume queue=plain args={x-stream-offset=first}".into(),
    ]);
    g.add(steps);
    g.add("f close");
}
