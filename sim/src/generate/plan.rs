//! What a scenario draws once, before its steps: its extensions, its topology and its traffic.

use super::dice::{Dice, Rate};
use crate::scenario::op::{BindExchange, BindQueue, DeclareExchange, DeclareQueue, Op};
use crate::scenario::{ClientId, NARROW, Table, Value};

pub(super) const KINDS: [&str; 4] = ["direct", "fanout", "topic", "headers"];

/// A client and one of its channels.
pub(super) type Actor = (ClientId, u16);

/// Short against the steps that pass time, so that these run out within a scenario.
const TIMES_MS: [i64; 6] = [1, 5, 20, 50, 500, 3000];

/// How often a scenario uses each extension. By default, never.
#[derive(Default, Clone, Copy)]
pub(super) struct ExtensionPlan {
    pub ttl: Rate,
    pub lease: Rate,
    pub length: Rate,
    pub dead_letters: Rate,
    pub priority: Rate,
    pub single_active: Rate,
    pub quorum: Rate,
    pub retry: Rate,
    pub delivery_limit: Rate,
    pub ack_timeout: Rate,
    pub alternate: Rate,
    pub hashing: Rate,
    pub delay: Rate,
    pub copies: Rate,
    pub history: Rate,
    pub lavinmq: Rate,
    pub streams: Rate,
    pub deduplication: Rate,
}

pub(super) fn text(word: &str) -> Value {
    Value::Text(word.into())
}

pub(super) fn time(dice: &mut Dice<'_>) -> Value {
    Value::Int(dice.pick(&TIMES_MS))
}

impl Table {
    pub(super) fn put(&mut self, name: &str, value: impl Into<Option<Value>>) {
        if let Some(value) = value.into() {
            self.0.retain(|(old, _)| old != name);
            self.0.push((name.into(), value));
        }
    }

    pub(super) fn has(&self, name: &str, word: &str) -> bool {
        self.0.contains(&(name.into(), text(word)))
    }
}

impl ExtensionPlan {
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
            streams: dice.rare_but_high_rate(),
            deduplication: dice.rare_but_high_rate(),
        }
    }

    pub fn broker_timeout_ms(self, dice: &mut Dice<'_>) -> Option<u64> {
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

/// The queues and exchanges that a scenario's clients mostly agree on.
pub(super) struct TopologyPlan {
    pub queues: Vec<DeclareQueue>,
    pub exchanges: Vec<DeclareExchange>,
    /// The bindings made so far, so that unbinding and publishing can hit them.
    pub bindings: Vec<Binding>,
    pub server_named: Rate,
    pub chained: Rate,
}

#[derive(Clone)]
pub(super) struct Binding {
    pub source: String,
    pub destination: String,
    pub to_exchange: bool,
    pub key: String,
    pub args: Table,
}

impl Binding {
    pub fn into_op(self, no_wait: bool) -> Op {
        let Self { source, destination, to_exchange, key, args } = self;
        match to_exchange {
            true => BindExchange { source, destination, key, no_wait, args }.into(),
            false => BindQueue { queue: destination, exchange: source, key, no_wait, args }.into(),
        }
    }
}

impl TopologyPlan {
    pub fn is_stream(&self, queue: &str) -> bool {
        self.queues.iter().any(|it| it.queue == queue && it.args.has("x-queue-type", "stream"))
    }

    pub fn draw(dice: &mut Dice<'_>, has_storage: bool, extensions: ExtensionPlan) -> Self {
        let (exclusive, auto_delete) = (dice.low_rate(), dice.rate());
        let queues = (1..=dice.pick(&[1, 1, 2, 3, 5])).map(|number| DeclareQueue {
            queue: format!("q{number}"),
            durable: dice.one_in(2) || has_storage && dice.one_in(2),
            exclusive: dice.at(exclusive),
            auto_delete: dice.at(auto_delete),
            ..Default::default()
        });
        let mut queues: Vec<_> = queues.collect();
        let count = queues.len();
        queues.iter_mut().for_each(|it| extensions.extend_queue(dice, it, count));
        let exchanges = (1..=dice.pick(&[1, 1, 2, 4])).map(|number| DeclareExchange {
            exchange: format!("x{number}"),
            kind: Some(dice.pick(&KINDS).into()),
            durable: dice.one_in(2) || has_storage && dice.one_in(2),
            auto_delete: dice.at(auto_delete),
            internal: number > 1 && dice.one_in(6),
            ..Default::default()
        });
        let mut exchanges: Vec<_> = exchanges.collect();
        exchanges.iter_mut().for_each(|it| extensions.extend_exchange(dice, it));
        Self {
            queues,
            exchanges,
            bindings: Vec::new(),
            server_named: dice.low_rate(),
            chained: dice.rate(),
        }
    }
}

/// What a scenario's messages and consumers are like.
pub(super) struct TrafficPlan {
    pub bursts: Rate,
    pub large: Rate,
    pub mandatory: Rate,
    /// How often a message is not of the usual kind, which is persistent if there is storage.
    pub unusual: Rate,
    pub has_storage: bool,
    pub headers: Rate,
    pub unfinished: Rate,
    pub no_ack: Rate,
    pub exclusive: Rate,
    pub reacting: Rate,
    pub named_tags: Rate,
    pub global_qos: Rate,
    /// Channels that have asked for messages.
    pub receivers: Vec<Actor>,
    /// Channels that have asked for confirms or transactions.
    pub confirming: Vec<Actor>,
    pub transacting: Vec<Actor>,
}

impl TrafficPlan {
    pub fn draw(dice: &mut Dice<'_>, has_storage: bool) -> Self {
        Self {
            bursts: dice.rate(),
            large: dice.low_rate(),
            mandatory: dice.rate(),
            unusual: dice.rate(),
            has_storage,
            headers: dice.rate(),
            unfinished: dice.low_rate(),
            no_ack: dice.rate(),
            exclusive: dice.low_rate(),
            reacting: dice.rate(),
            named_tags: dice.rate(),
            global_qos: dice.rate(),
            receivers: Vec::new(),
            confirming: Vec::new(),
            transacting: Vec::new(),
        }
    }
}
