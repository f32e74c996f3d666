//! The move that steers a scenario to pairs of features that seldom meet by chance.
//!
//! The other moves switch each feature on by itself, so two rare ones hardly ever meet. This one
//! draws each feature equally often, with many others that fit, and builds a route, a queue and a receiver that
//! have them all. Then it takes messages through an operation. The usual moves go on from there.

use super::keys;
use super::plan::{Actor, Binding, text};
use super::{Dice, Generator, messages};
use crate::model::Feature::{self, *};
use crate::model::{Features, OPERATIONS, Pair};
use crate::scenario::{Table, Value, op};

/// More in one scenario would slow campaigns down.
const NAMES: [&str; 3] = ["p1", "p2", "p3"];

/// What a feature cannot do without.
const NEEDS: &[(Feature, Feature)] = &[
    (Retry, BackOff),
    (DeadLetter, DeadLetterExchange),
    (AtLeastOnce, DeadLetterExchange),
    (Restart, Persistent),
    (Recovered, Persistent),
];

/// Longer than the steps between a publish and its operation take, as a rule.
const SOON_MS: i64 = 400;

pub(super) fn combine(g: &mut Generator<'_>) {
    let Some(name) = NAMES.into_iter().find(|it| g.is_first(it)) else { return };
    let (operation, features) = draw(&mut g.dice);
    if !g.has_storage && (features.has(Restart) || features.has(Recovered)) {
        return;
    }
    let combination = Combination { name, features, publisher: g.actor(), receiver: g.actor() };
    combination.declare_queue(g);
    let exchange = combination.declare_route(g);
    combination.publish(g, exchange);
    combination.age(g);
    combination.perform(g, operation);
    if g.dice.one_in(3) {
        combination.change_policy(g);
    }
}

/// An operation, and features that can all take part in it.
fn draw(dice: &mut Dice<'_>) -> (Feature, Features) {
    // Most features bear only on a message's arrival or on its receiver.
    let operation =
        if dice.one_in(3) { dice.pick(&OPERATIONS[1..5]) } else { dice.pick(&OPERATIONS[1..]) };
    // A stream excludes so much that it is drawn first.
    let is_stream = dice.one_in(4);
    let operation = if is_stream {
        dice.pick(&[Deliver, Deliver, Deliver, Trim, Inspect, Restart])
    } else {
        operation
    };
    let mut features = Features::of([(Stream, is_stream)]) | operation;
    let (first, all) = (dice.below(Feature::ALL.len()), Feature::ALL.iter().cycle());
    for &feature in all.skip(first).take(Feature::ALL.len()).filter(|it| !OPERATIONS.contains(it)) {
        let fits = features.iter().all(|other| !Pair(feature, other).clashes());
        let needs_stream = matches!(feature, Stream | MaxAge | Filter | Tracking);
        if fits && if needs_stream { is_stream && dice.one_in(2) } else { dice.one_in(3) } {
            features = features | feature;
        }
    }
    for &(feature, needed) in NEEDS {
        features = features | Features::of([(needed, features.has(feature))]);
    }
    let lacks = |either, or| !features.has(either) && !features.has(or);
    let is_odd_quorum = features.has(Quorum)
        && [Exclusive, AutoDelete, MaxPriority].iter().any(|&it| features.has(it));
    let missing = Features::of([
        (MessageTtl, operation == Expire && lacks(MessageTtl, Expiration)),
        (
            MaxLength,
            (operation == Trim || features.has(RejectPublish)) && lacks(MaxLength, MaxBytes),
        ),
        (LavinMq, is_odd_quorum),
    ]);
    let features = features | missing;
    (operation, features | Features::of([(LavinMq, is_stream && features.has(MaxLength))]))
}

struct Combination {
    /// Of the queue, and the start of the names of all else.
    name: &'static str,
    features: Features,
    publisher: Actor,
    receiver: Actor,
}

impl Combination {
    fn has(&self, feature: Feature) -> bool {
        self.features.has(feature)
    }

    fn named(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    fn queue_arguments(&self, dice: &mut Dice<'_>) -> Table {
        let ttl_ms =
            if self.has(Expire) { SOON_MS } else { dice.pick(&[0, 3000, 3000, 20_000, 20_000]) };
        let overflow = dice.pick(&["reject-publish", "reject-publish-dlx"]);
        let target = if dice.one_in(4) { "missing".into() } else { self.named("other") };
        let all = [
            (MessageTtl, "message-ttl", Value::Int(ttl_ms)),
            (Expires, "expires", Value::Int(dice.pick(&[3000, 20_000]))),
            (MaxAge, "max-age", text(dice.pick(&["1s", "1m"]))),
            (MaxLength, "max-length", Value::Int(dice.pick(&[2, 3]))),
            (MaxBytes, "max-length-bytes", Value::Int(self.body_bytes() as i64 * 3)),
            (RejectPublish, "overflow", text(overflow)),
            (DeadLetterExchange, "dead-letter-exchange", text("")),
            (DeadLetterExchange, "dead-letter-routing-key", Value::Text(target)),
            (AtLeastOnce, "dead-letter-strategy", text("at-least-once")),
            (DeliveryLimit, "delivery-limit", Value::Int(dice.pick(&[1, 2, 3]))),
            (BackOff, "delayed-retry-min", Value::Int(dice.pick(&[1, 20]))),
        ];
        Table(all.into_iter().filter(|it| self.has(it.0)).map(|it| (it.1.into(), it.2)).collect())
    }

    fn declare_queue(&self, g: &mut Generator<'_>) {
        if self.has(LavinMq) {
            g.add_for_anyone(op::PutVhost { lavinmq: true, ..Default::default() });
        }
        let mut args = self.queue_arguments(&mut g.dice);
        if self.has(Policy) {
            self.put_policy(g, std::mem::take(&mut args));
        }
        args.0.iter_mut().for_each(|(name, _)| name.insert_str(0, "x-"));
        args.put("x-queue-type", self.has(Quorum).then(|| text("quorum")));
        args.put("x-queue-type", self.has(Stream).then(|| text("stream")));
        args.put(keys::FLAG, self.has(Deduplication).then_some(Value::Bool(true)));
        args.put("x-max-priority", self.has(MaxPriority).then_some(Value::Int(5)));
        args.put("x-single-active-consumer", self.has(SingleActive).then_some(Value::Bool(true)));
        let other =
            op::DeclareQueue { queue: self.named("other"), durable: true, ..Default::default() };
        let (exclusive, auto_delete) = (self.has(Exclusive), self.has(AutoDelete));
        let own = op::DeclareQueue {
            queue: self.name.into(),
            exclusive,
            auto_delete,
            args,
            ..other.clone()
        };
        g.add(self.receiver, other);
        g.add(self.receiver, own.clone());
        g.topology.queues.push(own);
    }

    /// Puts other features in place of the policy's, or beside those of the arguments.
    fn change_policy(&self, g: &mut Generator<'_>) {
        let other = Self { features: draw(&mut g.dice).1, ..*self };
        let mut args = other.queue_arguments(&mut g.dice);
        // A queue's own least back-off may be longer.
        args.put(
            "delayed-retry-max",
            other.has(BackOff).then(|| Value::Int(g.dice.pick(&[5, 20]))),
        );
        self.put_policy(g, args);
        let publish = op::Publish { key: self.name.into(), count: Some(4), ..Default::default() };
        g.add(self.publisher, publish);
    }

    fn put_policy(&self, g: &mut Generator<'_>, mut args: Table) {
        args.put("all-queue-types", Value::Bool(true));
        let (name, pattern) = (self.name.into(), format!("^{}$", self.name));
        g.add_for_anyone(op::PutPolicy { name, pattern, priority: 2, args, ..Default::default() });
    }

    /// Makes a chain of exchanges from the queue backwards. Returns the first.
    fn declare_route(&self, g: &mut Generator<'_>) -> String {
        let kinds = [
            (Direct, "direct"),
            (Fanout, "fanout"),
            (Topic, "topic"),
            (Headers, "headers"),
            (Hash, "x-consistent-hash"),
        ];
        let mut kinds: Vec<_> = kinds.iter().filter(|it| self.has(it.0)).map(|it| it.1).collect();
        let least = 1 + usize::from(self.has(Alternate)) + usize::from(self.has(ExchangeBinding));
        kinds.resize(kinds.len().max(least), "fanout");
        let (mut destination, delayed) = (String::from(self.name), g.dice.below(kinds.len()));
        for (nth, kind) in kinds.into_iter().enumerate() {
            let (exchange, mut args) = (self.named(&format!("x{nth}")), Table::default());
            let (is_alternate, is_delayed) =
                (nth == 1 && self.has(Alternate), nth == delayed && self.has(Delayed));
            args.put("alternate-exchange", is_alternate.then(|| text(&destination)));
            args.put("x-delayed-type", is_delayed.then(|| text(kind)));
            args.put(
                keys::FLAG,
                (nth == 0 && self.has(DeduplicatingExchange)).then_some(Value::Bool(true)),
            );
            let key = String::from(if kind == "x-consistent-hash" { "1" } else { "a" });
            let kind = Some(if is_delayed { "x-delayed-message" } else { kind }.into());
            let declare = op::DeclareExchange {
                exchange: exchange.clone(),
                kind,
                durable: true,
                args,
                ..Default::default()
            };
            g.add(self.receiver, declare);
            let mut binding = Binding {
                source: exchange.clone(),
                destination,
                to_exchange: nth > 0,
                key,
                args: Table::default(),
            };
            if !is_alternate {
                g.add(self.receiver, binding.clone().into_op(false));
                g.topology.bindings.push(binding.clone());
            }
            if nth == 0 && self.has(Shared) {
                binding.destination = self.named("other");
                g.add(self.receiver, binding.into_op(false));
            }
            destination = exchange;
        }
        destination
    }

    fn body_bytes(&self) -> u32 {
        if self.has(Large) { 700 } else { 16 }
    }

    fn publish(&self, g: &mut Generator<'_>, exchange: String) {
        let mut headers = Table::default();
        headers.put("x-delay", self.has(Delayed).then_some(Value::Int(5)));
        headers.put(
            g.dice.pick(&["CC", "BCC"]),
            self.has(Copies).then(|| Value::List(vec![text("b")])),
        );
        headers.put("x-stream-filter-value", self.has(Filter).then(|| text("a")));
        if self.has(Dead) {
            messages::add_death_headers(g, &mut headers);
        }
        let expiration_ms = if self.has(Expire) { SOON_MS } else { 10_000 };
        let publish = op::Publish {
            exchange,
            key: "a".into(),
            count: Some(if self.has(Shared) && self.has(Hash) { 9 } else { 5 }),
            size: self.body_bytes(),
            mandatory: self.has(Mandatory),
            persistent: self.has(Persistent),
            priority: self.has(Priority).then(|| g.dice.pick(&[1, 7])),
            expiration: self.has(Expiration).then(|| expiration_ms.to_string()),
            headers: Some(headers),
            ..Default::default()
        };
        if self.has(Confirms) {
            g.add(self.publisher, op::SelectConfirms::default());
        } else if self.has(Transaction) {
            g.add(self.publisher, op::SelectTx {});
        }
        self.set_paused(g, true);
        g.add(self.publisher, publish.clone());
        if self.has(Deduplication) || self.has(DeduplicatingExchange) {
            let mut twice = op::Publish { count: Some(2), ..publish };
            twice.headers.get_or_insert_default().put(keys::KEY_HEADER, text(self.name));
            g.add(self.publisher, twice);
        }
        self.commit(g, self.publisher);
        self.wait(g, 10);
    }

    /// Gives the messages a history.
    fn age(&self, g: &mut Generator<'_>) {
        if self.has(Redelivered) || self.has(Retry) && self.has(Recovered) {
            self.get(g, false);
            g.add(self.receiver, op::Recover::default());
            self.wait(g, 30);
        }
        if self.has(Recovered) {
            self.restart(g);
        }
    }

    fn perform(&self, g: &mut Generator<'_>, operation: Feature) {
        let (queue, other) = (String::from(self.name), self.named("other"));
        match operation {
            Expire => self.wait(g, SOON_MS as u32),
            Trim => {
                let publish = op::Publish {
                    key: queue,
                    count: Some(3),
                    size: self.body_bytes(),
                    ..Default::default()
                };
                g.add(self.publisher, publish);
                self.commit(g, self.publisher);
            }
            Purge => g.add(self.receiver, op::Purge { queue, no_wait: false }),
            Inspect if g.dice.one_in(2) && !self.has(Stream) && !self.has(Paused) => {
                g.add_for_anyone(op::AdminGet { queue, count: 2, ..Default::default() })
            }
            Inspect => g.add_for_anyone(op::Browse { queue, count: 9, ..Default::default() }),
            Move => g.add_for_anyone(op::Move {
                queue,
                to: Some(other),
                count: 2,
                ..Default::default()
            }),
            Restart => self.restart(g),
            _ => self.receive(g, operation),
        }
    }

    fn receive(&self, g: &mut Generator<'_>, operation: Feature) {
        let (actor, no_ack) = (self.receiver, self.has(NoAck) && operation == Deliver);
        g.traffic.receivers.push(actor);
        if self.has(Transaction) {
            g.add(actor, op::SelectTx {});
        }
        for (feature, global) in [(Stream, false), (Prefetch, false), (SharedPrefetch, true)] {
            if self.has(feature) {
                g.add(actor, op::Qos { count: 2, size: 0, global });
            }
        }
        if self.has(Get) {
            self.get(g, no_ack);
        } else {
            let mut args = Table::default();
            args.put("x-priority", self.has(ConsumerPriority).then_some(Value::Int(3)));
            args.put("x-stream-offset", self.has(Stream).then(|| text("first")));
            args.put("x-stream-filter", self.has(Filter).then(|| text("a")));
            args.put(
                "x-stream-automatic-offset-tracking",
                self.has(Tracking).then_some(Value::Bool(true)),
            );
            self.set_paused(g, false);
            args.put("x-consumer-timeout", self.has(AckTimeout).then_some(Value::Int(SOON_MS)));
            g.add(
                actor,
                op::Consume { queue: self.name.into(), no_ack, args, ..Default::default() },
            );
        }
        if self.has(SingleActive) && !self.has(Get) {
            self.add_rival(g);
        }
        self.wait(g, if self.has(Stream) { 30 } else { 1 });
        self.set_paused(g, true);
        match operation {
            Deliver => return,
            Ack => g.add(actor, op::Ack::default()),
            _ => g.add(
                actor,
                op::Reject { requeue: matches!(operation, Requeue | Retry), ..Default::default() },
            ),
        }
        self.commit(g, actor);
        self.wait(g, 60);
    }

    /// A second consumer, which may outrank the first.
    fn add_rival(&self, g: &mut Generator<'_>) {
        let mut args = Table::default();
        args.put("x-priority", Value::Int(g.dice.pick(&[-1, 3, 9, 9])));
        let (rival, then) = (g.actor(), g.dice.pick(&[op::Reaction::Hold, op::Reaction::Ack]));
        g.add(rival, op::Consume { queue: self.name.into(), args, then, ..Default::default() });
    }

    fn get(&self, g: &mut Generator<'_>, no_ack: bool) {
        self.set_paused(g, false);
        g.add(self.receiver, op::Get { queue: self.name.into(), no_ack });
        self.set_paused(g, true);
    }

    fn set_paused(&self, g: &mut Generator<'_>, is_paused: bool) {
        if self.has(Paused) {
            g.add_for_anyone(op::PauseQueue {
                queue: self.name.into(),
                resume: !is_paused,
                ..Default::default()
            });
        }
    }

    fn commit(&self, g: &mut Generator<'_>, actor: Actor) {
        if self.has(Transaction) {
            g.add(actor, op::Commit {});
        }
    }

    fn restart(&self, g: &mut Generator<'_>) {
        let end: op::Op = if g.dice.one_in(2) {
            op::Restart::default().into()
        } else {
            op::Kill::default().into()
        };
        self.wait(g, 30);
        g.add_for_anyone(end);
    }

    fn wait(&self, g: &mut Generator<'_>, ms: u32) {
        g.add_for_anyone(op::Wait { ms: ms.into() });
    }
}
