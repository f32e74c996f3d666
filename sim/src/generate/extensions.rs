//! Arguments and headers that switch on RabbitMQ's extensions, and the moves that only they need.

use super::{Actor, Dice, Generator, Rate, topology, traffic};
use crate::model::{REPLY_TO, TEN_YEARS_MS};
use crate::scenario::op::*;
use crate::scenario::{NARROW, Table, Value};

/// Short against the steps that pass time, so that these run out within a scenario.
const TIMES_MS: [i64; 6] = [1, 5, 20, 50, 500, 3000];

/// How often a scenario uses each extension. By default, never.
#[derive(Default, Clone, Copy)]
pub(super) struct Plan {
    ttl: Rate,
    lease: Rate,
    length: Rate,
    dead_letters: Rate,
    priority: Rate,
    single_active: Rate,
    quorum: Rate,
    retry: Rate,
    delivery_limit: Rate,
    ack_timeout: Rate,
    alternate: Rate,
    hashing: Rate,
    delay: Rate,
    copies: Rate,
    history: Rate,
    lavinmq: Rate,
}

fn text(word: &str) -> Value {
    Value::Text(word.into())
}

fn time(dice: &mut Dice<'_>) -> Value {
    Value::Int(dice.pick(&TIMES_MS))
}

impl Table {
    fn put(&mut self, name: &str, value: impl Into<Option<Value>>) {
        if let Some(value) = value.into() {
            self.0.retain(|(old, _)| old != name);
            self.0.push((name.into(), value));
        }
    }

    pub(super) fn has(&self, name: &str, word: &str) -> bool {
        self.0.contains(&(name.into(), text(word)))
    }
}

impl Plan {
    pub fn draw(dice: &mut Dice<'_>) -> Self {
        Self {
            ttl: dice.high_rate(),
            lease: dice.rate(),
            length: dice.high_rate(),
            dead_letters: if dice.one_in(2) { Rate::ALWAYS } else { dice.high_rate() },
            priority: dice.high_rate(),
            single_active: dice.rate(),
            quorum: dice.rate(),
            retry: dice.high_rate(),
            delivery_limit: dice.high_rate(),
            ack_timeout: dice.rate(),
            alternate: dice.rate(),
            hashing: dice.rate(),
            delay: dice.high_rate(),
            copies: dice.rate(),
            history: dice.rate(),
            lavinmq: dice.rate(),
        }
    }

    pub fn broker_timeout_ms(self, dice: &mut Dice<'_>) -> Option<u32> {
        dice.at(self.ack_timeout).then(|| dice.pick(&[50, 3000]))
    }

    /// `queues` is how many the scenario has.
    pub fn extend_queue(self, dice: &mut Dice<'_>, declare: &mut DeclareQueue, queues: usize) {
        let args = &mut declare.args;
        let number = |dice: &mut Dice<'_>, rate, choices: &[i64]| {
            let n = dice.at(rate).then(|| dice.pick(choices))?;
            dice.maybe(2, &NARROW).and_then(|kind| Value::narrow(kind, n)).or(Some(Value::Int(n)))
        };
        args.put("x-message-ttl", number(dice, self.ttl, &[0, 5, 20, 50, 500, 3000]));
        args.put("x-expires", number(dice, self.lease, &[20, 500, 3000, 20_000]));
        args.put(
            "x-delivery-limit",
            number(dice, self.delivery_limit, &[-1, 0, 0, 1, 1, 2, 2, 5, 5, 65_534, 100_000]),
        );
        args.put("x-consumer-timeout", number(dice, self.ack_timeout, &[0, 20, 500]));
        args.put(
            "x-single-active-consumer",
            dice.at(self.single_active).then_some(Value::Bool(true)),
        );
        if dice.at(self.quorum) {
            args.put("x-queue-type", text("quorum"));
            (declare.durable, declare.exclusive, declare.auto_delete) = (true, false, false);
        }
        if !args.has("x-queue-type", "quorum") || dice.at(self.lavinmq) {
            args.put("x-max-priority", number(dice, self.priority, &[0, 1, 3, 9, 255]));
        }
        if dice.at(self.length) {
            match dice.one_in(3) {
                true => args.put("x-max-length-bytes", Value::Int(dice.pick(&[0, 64, 400, 5000]))),
                false => args.put("x-max-length", Value::Int(dice.pick(&[0, 1, 2, 5, 30]))),
            }
            let modes = ["drop-head", "reject-publish", "reject-publish-dlx"];
            args.put("x-overflow", (!dice.one_in(3)).then(|| text(dice.pick(&modes))));
        }
        if dice.at(self.dead_letters) {
            let exchange = dice.pick(&["", "", "", "x1", "x1", "amq.fanout", "missing"]);
            let key = match exchange {
                "" => (!dice.one_in(6)).then(|| format!("q{}", 1 + dice.below(queues))),
                _ => dice.maybe(2, &["a", "b", "a.b"]).map(String::from),
            };
            args.put("x-dead-letter-exchange", text(exchange));
            args.put("x-dead-letter-routing-key", key.map(Value::Text));
            let strategies = ["at-least-once", "at-least-once", "at-most-once"];
            args.put("x-dead-letter-strategy", dice.maybe(4, &strategies).map(text));
        }
        if dice.at(self.retry) {
            let min_ms = dice.pick(&TIMES_MS);
            args.put("x-delayed-retry-min", Value::Int(min_ms));
            args.put(
                "x-delayed-retry-max",
                dice.maybe(2, &[1, 3, 10]).map(|it| Value::Int(it * min_ms)),
            );
            args.put("x-delayed-retry-multiplier", dice.maybe(3, &[1, 2, 3]).map(Value::Int));
            let kinds = ["all", "failed", "returned", "disabled"];
            args.put("x-delayed-retry-type", dice.maybe(2, &kinds).map(text));
        }
    }

    pub fn extend_exchange(self, dice: &mut Dice<'_>, declare: &mut DeclareExchange) {
        let args = &mut declare.args;
        if dice.at(self.alternate) {
            args.put(
                if dice.at(self.lavinmq) { "x-alternate-exchange" } else { "alternate-exchange" },
                text(dice.pick(&["x1", "x2", "amq.fanout", "", "missing"])),
            );
        }
        if declare.kind.as_deref() == Some("headers") && dice.one_in(2) {
            args.put("x-match", text("any"));
        }
        if dice.at(self.hashing) {
            declare.kind = Some("x-consistent-hash".into());
            match dice.below(4) {
                0 => args.put("hash-header", text("h")),
                1 => args.put(
                    "hash-property",
                    text(dice.pick(&["message_id", "correlation_id", "timestamp"])),
                ),
                _ => {}
            }
        }
        if dice.at(self.delay) {
            args.put(
                "x-delayed-type",
                declare.kind.replace("x-delayed-message".into()).map(Value::Text),
            );
        }
    }
}

pub(super) fn extend_publish(g: &mut Generator<'_>, publish: &mut Publish) {
    let plan = g.extensions;
    if g.dice.at(plan.copies) {
        let keys = (0..=g.dice.below(2)).map(|_| Value::Text(topology::route(g).1)).collect();
        let keys = if g.mistake() { text("q1") } else { Value::List(keys) };
        publish.headers.get_or_insert_default().put(g.dice.pick(&["CC", "BCC"]), keys);
    }
    publish.republish = g.dice.at(plan.history);
    if g.dice.at(plan.history) {
        tell_deaths(g, publish.headers.get_or_insert_default());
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
fn tell_deaths(g: &mut Generator<'_>, headers: &mut Table) {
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
        spoil(&mut g.dice, args, &["x-priority", "x-consumer-timeout", "x-stream-offset"]);
    }
}

pub(super) const OF_EXCHANGES: &[&str] =
    &["alternate-exchange", "x-delayed-type", "hash-header", "hash-property"];

pub(super) const OF_QUEUES: &[&str] = &[
    "x-consumer-timeout",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-delayed-retry-max",
    "x-delayed-retry-min",
    "x-delayed-retry-multiplier",
    "x-delayed-retry-type",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-queue-mode",
    "x-queue-type",
    "x-single-active-consumer",
];

/// Sets one of `names` to a value that is likely to be invalid, or to differ from the last.
pub(super) fn spoil(dice: &mut Dice<'_>, args: &mut Table, names: &[&str]) {
    let numbers =
        [-2, -1, 0, 1, 255, 256, 65_534, 65_535, TEN_YEARS_MS, TEN_YEARS_MS + 1].map(Value::Int);
    let others = [
        text("stream"),
        text("quorum"),
        text("all"),
        Value::Bool(true),
        Value::Narrow("i8", 5),
        Value::Narrow("f64", 5),
    ];
    args.put(dice.pick(names), dice.pick(&[&numbers[..], &others].concat()));
}

/// Lets some deadlines pass, and not others.
pub(super) fn wait(g: &mut Generator<'_>) {
    let ms = g.dice.pick(&[1, 4, 5, 15, 20, 30, 300, 500, 1000, 3000]);
    g.add_for_anyone(Wait { ms });
}

/// Takes one message and gives it back or rejects it, as a failing worker does.
pub(super) fn fail(g: &mut Generator<'_>) {
    let (actor, queue) = (g.actor(), topology::queue_name(g));
    g.add(actor, Get { queue, no_ack: false });
    let requeue = !g.dice.one_in(3);
    match g.dice.one_in(2) {
        true => g.add(actor, Nack { requeue, ..Default::default() }),
        false => g.add(actor, Reject { requeue, ..Default::default() }),
    }
}

/// Hashes enough messages to show a small change in the formula. Once in a scenario, since they are many.
pub(super) fn scatter(g: &mut Generator<'_>) {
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

/// Lets many small messages die into a queue, where each is several times as large.
pub(super) fn avalanche(g: &mut Generator<'_>) {
    if !g.is_cramped {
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

/// One part of a call by direct reply-to: a request, a question after the caller, or a reply.
pub(super) fn call(g: &mut Generator<'_>) {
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
