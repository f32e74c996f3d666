//! What a scenario's clients do. `a1` publishes and `a2` changes the topology. `b1` and `c1` take
//! from `q1`, and so on, and `b9` takes from `dead`.

use super::generator::{Action, Generator, table};
use super::setup;

pub(super) fn write(g: &mut Generator) {
    let uses = g.uses;
    let actions: [(Action, usize, bool); 14] = [
        (publish, 12, true),
        (get, 5, true),
        (consume, 3, true),
        (settle, 7, true),
        (refuse_the_next, 4, true),
        (stop_consuming, 2, true),
        (retry, 4, uses.retries),
        (end_transaction, 5, uses.transactions),
        (change_policy, 1, uses.policies),
        (change_topology, 2, uses.topology_changes),
        (use_private_queue, 1, uses.topology_changes),
        (ask_and_reply, 1, uses.replies),
        (make_mistake, 2, uses.mistakes),
        (name_dead_letter_exchange, 2, g.is_lavinmq && uses.dead_letters),
    ];

    if uses.transactions {
        g.add("a1 tx.select");
        g.add("b1 tx.select");
    } else if uses.confirms {
        g.add("a1 confirm.select");
    }
    g.act(&actions);
    if uses.transactions {
        g.add("a1 tx.commit");
    }
}

/// A channel, and the queue that it takes from.
fn consuming_channel(g: &mut Generator) -> (String, String) {
    if g.uses.dead_letters && g.chance(10) {
        return ("b9".into(), "dead".into());
    }
    let (client, number) = (g.pick(&["b", "b", "b", "c"]), g.queue().number);
    (format!("{client}{number}"), format!("q{number}"))
}

fn address(g: &mut Generator) -> String {
    let number = g.queue().number;
    match g.pick(&[0, 0, 0, 0, 1, 1, 1, 1, 1, 2]) {
        0 => format!("key=q{number}"),
        1 => format!("exchange=x key=k{number}"),
        _ => format!("exchange=x key={}", g.pick(&["k1.b", "k1.a.b", "\"\"", "other"])),
    }
}

fn properties(g: &mut Generator) -> String {
    let mut fields = vec![
        g.maybe(70, &["size=4", "size=10", "size=12"]),
        g.maybe(25, &["mandatory"]),
        g.maybe(20, &["persistent"]),
        g.maybe(10, &["described"]),
    ];
    if g.uses.priorities {
        fields.push(
            g.maybe(70, &["priority=0", "priority=1", "priority=2", "priority=5", "priority=200"]),
        );
    }
    if g.uses.ttls {
        fields.push(g.maybe(25, &["expiration=0", "expiration=5", "expiration=600000"]));
    }
    fields.join(" ")
}

fn publish(g: &mut Generator) {
    let mut headers = vec![
        g.maybe(40, &["a=1", "a=1i32", "a=2"]),
        g.maybe(25, &["b=mail", "b=true", "b={c=[1, void]}"]),
        g.maybe(8, &["x-c=1"]),
    ];
    if g.uses.cc_and_bcc {
        let lists =
            ["CC=[tap]", "BCC=[tap]", "CC=[other], BCC=[tap]", "CC=[k1, q1]", "BCC=[k2, q2]"];
        headers.push(g.maybe(60, &lists[..if g.uses.may_fan_out() { 5 } else { 3 }]));
    }
    let headers = match headers.iter().all(String::is_empty) {
        true => String::new(),
        false => format!("headers={}", table(&headers)),
    };
    let (address, properties, count) =
        (address(g), properties(g), g.maybe(20, &["count=2", "count=3"]));
    g.add(format!("a1 publish {address} {properties} {headers} {count}"));
}

/// LavinMQ lets a message say where its dead letter goes.
fn name_dead_letter_exchange(g: &mut Generator) {
    let headers = [
        g.maybe(80, &["x-dead-letter-exchange=dlx", "x-dead-letter-exchange=\"\""]),
        g.maybe(70, &["x-dead-letter-routing-key=dead", "x-dead-letter-routing-key=tap"]),
    ];
    let (address, properties) = (address(g), properties(g));
    g.add(format!("a1 publish {address} {properties} headers={}", table(&headers)));
}

fn get(g: &mut Generator) {
    if g.uses.quorum && g.uses.single_active && g.chance(95) {
        // RabbitMQ refuses a get there.
        return consume(g);
    }
    let ((channel, queue), no_ack) = (consuming_channel(g), g.maybe(25, &["no-ack"]));
    g.add(format!("{channel} get queue={queue} {no_ack}"));
}

/// No two consumers have the same priority, since brokers need not agree on whose turn it is.
fn consume(g: &mut Generator) {
    let (channel, queue) = consuming_channel(g);
    let is_global = !g.uses.quorum && g.chance(20);
    if g.chance(65) {
        let count = g.pick(&[1, 1, 2]);
        g.add(format!("{channel} qos count={count} {}", if is_global { "global" } else { "" }));
    }
    let (serial, sign) = (g.serial(), g.pick(&["", "-"]));
    // LavinMQ admits an exclusive consumer beside others.
    let rare = &["exclusive", "no-wait"][usize::from(g.is_lavinmq)..];
    let flags = [g.maybe(15, &["no-ack"]), g.maybe(4, rare)].join(" ");
    g.add(format!(
        "{channel} consume queue={queue} tag=c{serial} {flags} args={{x-priority={sign}{serial}}}"
    ));
}

fn settle(g: &mut Generator) {
    let (channel, _) = consuming_channel(g);
    let verb = g.pick(&["ack", "ack", "reject", "reject requeue", "nack", "nack requeue"]);
    let multiple =
        if verb.starts_with("reject") { String::new() } else { g.maybe(30, &["multiple"]) };
    let nth = g.pick(&[0, 0, 1, 2]);
    g.add(format!("{channel} {verb} {multiple} nth={nth}"));
}

fn refuse_the_next(g: &mut Generator) {
    let ((channel, queue), verb) =
        (consuming_channel(g), g.pick(&["reject", "reject", "reject requeue", "nack requeue"]));
    for _ in 0..g.pick(&[1, 1, 2, 3]) {
        g.add(format!("{channel} get queue={queue}"));
        g.add(format!("{channel} {verb}"));
    }
}

fn stop_consuming(g: &mut Generator) {
    let ((channel, _), how) =
        (consuming_channel(g), g.pick(&["cancel", "cancel", "channel.close", "recover"]));
    g.add(format!("{channel} {how}"));
}

fn retry(g: &mut Generator) {
    let (channel, queue) = if g.uses.dead_letters && g.chance(50) {
        ("b9".into(), "dead".into())
    } else {
        consuming_channel(g)
    };
    let (address, properties) = (address(g), properties(g));
    g.add(format!("{channel} get queue={queue} no-ack"));
    g.add(format!("a1 publish {address} {properties} republish"));
}

fn end_transaction(g: &mut Generator) {
    let step = g.pick(&[
        "a1 tx.commit",
        "a1 tx.commit",
        "a1 tx.rollback",
        "b1 tx.commit",
        "b1 tx.rollback",
    ]);
    g.add(step);
}

fn change_policy(g: &mut Generator) {
    let (queue, queues) = (g.queue(), g.queues.len());
    if g.chance(60) {
        return setup::put_policy(g, &queue, queues);
    }
    let name = g.pick(&["p", "r"]);
    g.add(format!("admin.policy name={name}{} remove", queue.number));
}

fn change_topology(g: &mut Generator) {
    let queue = g.queue();
    let (number, condition) = (queue.number, g.maybe(30, &["if-empty", "if-unused"]));
    let step = g.pick(&[
        format!("a2 queue.purge queue=q{number}"),
        format!("a2 queue.delete queue=q{number} {condition}"),
        format!("b{number} queue.delete queue=q{number}"),
        format!("a2 queue.declare {}", queue.declaration),
        format!("a2 queue.declare {}", queue.declaration),
        format!("a2 queue.unbind queue=q{number} exchange=x key=k{number}"),
        format!("a2 queue.bind queue=q{number} exchange=x key=k{number}"),
        "a2 queue.unbind queue=dead exchange=dlx key=dead".into(),
        "a2 exchange.delete exchange=x if-unused".into(),
        "a2 exchange.delete exchange=dlx".into(),
    ]);
    g.add(step);
}

fn use_private_queue(g: &mut Generator) {
    let (number, last) =
        (g.queue().number, g.pick(&["d close", "d1 cancel", "a2 queue.purge queue=@"]));
    let flags = g.maybe(50, &["auto-delete", "durable"]);
    g.add(format!("d1 queue.declare exclusive {flags}"));
    g.add(format!("d1 queue.bind queue=@ exchange=x key=k{number}"));
    g.add("d1 consume queue=@ no-ack");
    g.add(format!("a1 publish exchange=x key=k{number}"));
    g.add(last);
    g.add("a1 publish key=@ mandatory");
    g.add("d close");
}

fn ask_and_reply(g: &mut Generator) {
    let flags = g.maybe(40, &["mandatory"]);
    g.add("e1 consume queue=amq.rabbitmq.reply-to tag=replies no-ack");
    g.add("e1 queue.declare queue=requests");
    g.add("e1 publish key=requests reply-to=amq.rabbitmq.reply-to");
    g.add("e2 get queue=requests no-ack");
    if g.chance(30) {
        g.add("e1 cancel");
    }
    g.add(format!("a1 publish key=@reply {flags}"));
    g.add("e close");
}

fn make_mistake(g: &mut Generator) {
    let ((channel, name), queue) = (consuming_channel(g), g.queue());
    let kind = if queue.is_quorum { "x-queue-type=quorum, " } else { "" };
    let argument = g.pick(&[
        "x-message-ttl=-1",
        "x-message-ttl=soon",
        "x-expires=0",
        "x-max-length=-1",
        "x-max-length=1f64",
        "x-max-length=7i8",
        "x-max-priority=256",
        "x-max-priority=2",
        "x-overflow=never",
        "x-dead-letter-exchange=1",
        "x-dead-letter-routing-key=k",
        "x-dead-letter-strategy=twice",
        "x-dead-letter-strategy=at-most-once",
        "x-delivery-limit=-1",
        "x-single-active-consumer=1",
        "x-queue-mode=lazy",
        "x-queue-mode=idle",
        "x-queue-version=3",
        "x-queue-leader-locator=balanced",
        "x-quorum-initial-group-size=3",
        "x-max-age=1D",
        "x-max-in-memory-length=5",
        "x-unknown=1",
    ]);
    let step = g.pick(&[
        format!("f1 queue.declare queue=odd durable args={{{kind}{argument}}}"),
        format!("f1 queue.declare queue=odd durable args={{{kind}{argument}}}"),
        format!("f1 queue.declare queue=q{} durable args={{{kind}{argument}}}", queue.number),
        format!("f1 queue.declare queue=odd auto-delete args={{{kind}x-unknown=1}}"),
        format!("{channel} ack tag=99"),
        format!("{channel} get queue=missing"),
        format!("f1 queue.bind queue={name} exchange=\"\""),
        format!("f1 consume queue={name} args={{x-priority=high}}"),
        format!("f1 publish key={name} expiration=soon"),
        format!("f1 publish key={name} user-id=stranger"),
        format!("f1 publish key={name} headers={{CC=tap}}"),
        format!("f1 publish key={name} headers={{x-death=1, x-delivery-count=7}}"),
        "f1 publish exchange=missing".into(),
        "f1 exchange.declare exchange=x kind=fanout".into(),
        "f1 exchange.declare exchange=amq.new".into(),
        "f1 tx.commit".into(),
    ]);
    g.add(step);
}
