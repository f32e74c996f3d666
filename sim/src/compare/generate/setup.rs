//! The queues, exchanges, bindings and policies with which a scenario begins.

use super::generator::{Generator, Queue, table};

/// An operator policy may hold only these.
const OPERATOR_KEYS: [&str; 4] = ["max-length", "message-ttl", "delivery-limit", "expires"];
/// Keys that only some types of queue have, so that RabbitMQ skips the policy for the others.
const TYPED_KEYS: [&str; 7] = [
    "max-age=1D",
    "queue-mode=lazy",
    "queue-version=2",
    "delivery-limit=1",
    "dead-letter-strategy=at-most-once",
    "queue-leader-locator=balanced",
    "target-group-size=1",
];

pub(super) fn write(g: &mut Generator) {
    let count = g.pick(&[1, 2, 2, 3]);
    g.add("a2 queue.declare queue=tap durable");
    if g.uses.dead_letters {
        g.add("a2 queue.declare queue=dead durable");
        g.add("a2 exchange.declare exchange=dlx durable");
        g.add("a2 queue.bind queue=dead exchange=dlx key=dead");
        if g.uses.cc_and_bcc {
            g.add("a2 queue.bind queue=tap exchange=dlx key=tap");
        }
    }
    let is_quorum_by_default = g.uses.quorum && !g.is_lavinmq && g.chance(10);
    if is_quorum_by_default {
        g.add("admin.vhost queue-type=quorum");
    }
    for number in 1..=count {
        declare_queue(g, number, count, is_quorum_by_default);
    }
    for number in (1..=count).filter(|_| g.uses.dead_letters).collect::<Vec<_>>() {
        let target = dead_letter_target(g, count);
        for key in [format!("k{number}"), format!("q{number}")] {
            if g.chance(80) {
                g.add(format!("a2 queue.bind queue={target} exchange=dlx key={key}"));
            }
        }
    }
    if g.uses.may_fan_out() { bind_at_random(g) } else { bind_one_queue_per_key(g) }
}

fn dead_letter_target(g: &mut Generator, queues: usize) -> String {
    g.pick(&["dead", "dead", "q1", "q2", "q3"][..2 + queues]).into()
}

/// Rules that an argument or a policy can set, as a policy spells them.
pub(super) fn rules(g: &mut Generator, is_quorum: bool, queues: usize) -> Vec<String> {
    let mut rules = Vec::new();
    if g.uses.ttls {
        rules.push(
            g.maybe(60, &["message-ttl=0", "message-ttl=5", "message-ttl=5", "message-ttl=600000"]),
        );
        rules.push(g.maybe(5, &["expires=600000"]));
    }
    let is_at_least_once = is_quorum && g.uses.dead_letters && g.chance(20);
    if g.uses.limits {
        rules.push(g.maybe(55, &["max-length=0", "max-length=1", "max-length=2", "max-length=3"]));
        rules.push(g.maybe(25, &["max-length-bytes=10", "max-length-bytes=25"]));
    }
    if is_at_least_once {
        rules.extend(
            ["dead-letter-strategy=at-least-once", "overflow=reject-publish"].map(String::from),
        );
    } else if g.uses.limits {
        let kinds =
            ["overflow=drop-head", "overflow=reject-publish", "overflow=reject-publish-dlx"];
        let is_rare = g.chance(10);
        rules.push(g.maybe(50, &kinds[..if is_quorum && !is_rare { 2 } else { 3 }]));
    }
    if is_quorum || g.is_lavinmq {
        rules.push(g.maybe(40, &["delivery-limit=0", "delivery-limit=1", "delivery-limit=2"]));
    }
    if g.uses.dead_letters && (is_at_least_once || g.chance(80)) {
        let exchange = g.pick(&["\"\"", "\"\"", "\"\"", "dlx", "dlx", "dlx", "dlx", "missing"]);
        rules.push(format!("dead-letter-exchange={exchange}"));
        if g.chance(if exchange == "dlx" { 25 } else { 90 }) {
            rules.push(format!("dead-letter-routing-key={}", dead_letter_target(g, queues)));
        }
    }
    rules.retain(|it| !it.is_empty());
    rules
}

fn declare_queue(g: &mut Generator, number: usize, queues: usize, is_quorum_by_default: bool) {
    let is_quorum = g.uses.quorum && g.chance(65);
    let has_policy = g.uses.policies && g.chance(75);
    let mut arguments: Vec<_> = match has_policy && g.chance(50) {
        true => Vec::new(),
        false => rules(g, is_quorum, queues).iter().map(|it| format!("x-{it}")).collect(),
    };
    if is_quorum != is_quorum_by_default {
        arguments.push(format!("x-queue-type={}", if is_quorum { "quorum" } else { "classic" }));
    }
    if g.uses.priorities && (!is_quorum || g.is_lavinmq) {
        arguments.push(g.maybe(75, &["x-max-priority=1", "x-max-priority=3", "x-max-priority=9"]));
    }
    if g.uses.single_active {
        arguments.push(g.maybe(75, &["x-single-active-consumer=true"]));
    }
    let flags = match is_quorum || g.is_lavinmq {
        true => "durable".into(),
        false if g.uses.topology_changes => {
            g.maybe(70, &["durable", "auto-delete", "durable auto-delete"])
        }
        false => g.maybe(30, &["durable"]),
    };
    let declaration = format!("queue=q{number} {flags} args={}", table(&arguments));
    let queue = Queue { number, is_quorum, declaration };
    let is_policy_first = g.chance(50);
    if has_policy && is_policy_first {
        put_policies(g, &queue, queues);
    }
    g.add(format!("a2 queue.declare {}", queue.declaration));
    if has_policy && !is_policy_first {
        put_policies(g, &queue, queues);
    }
    g.queues.push(queue);
}

fn put_policies(g: &mut Generator, queue: &Queue, queues: usize) {
    for _ in 0..g.pick(&[1, 1, 2]) {
        put_policy(g, queue, queues);
    }
}

/// No two policies have the same priority, since RabbitMQ leaves a tie to chance.
pub(super) fn put_policy(g: &mut Generator, queue: &Queue, queues: usize) {
    let mut keys = rules(g, queue.is_quorum, queues);
    let is_operator = g.chance(15);
    if is_operator {
        keys.retain(|rule| OPERATOR_KEYS.iter().any(|key| rule.starts_with(key)));
        // LavinMQ would refuse the policy.
        keys.retain(|rule| !(g.is_lavinmq && rule.starts_with("delivery-limit")));
    } else if g.chance(25) {
        let extra = g.pick(&TYPED_KEYS);
        keys.retain(|it| it.split('=').next() != extra.split('=').next());
        keys.push(extra.into());
    }
    if keys.is_empty() {
        return;
    }
    let targets = ["queues", "queues", "queues", "all", "classic_queues", "quorum_queues"];
    let target = g.pick(&targets[..if is_operator { 3 } else { 6 }]);
    let (number, name, operator) =
        (queue.number, g.pick(&["p", "r"]), if is_operator { "operator" } else { "" });
    let priority = g.pick(&[0, 100]) + g.serial();
    g.add(format!(
        "admin.policy name={name}{number} pattern=^q{number}$ apply-to={target} priority={priority} \
         {operator} args={}",
        table(&keys)
    ));
}

/// Each key leads to one queue with features.
fn bind_one_queue_per_key(g: &mut Generator) {
    let kind = g.pick(&["direct", "topic"]);
    g.add(format!("a2 exchange.declare exchange=x kind={kind} durable"));
    for number in 1..=g.queues.len() {
        g.add(format!("a2 queue.bind queue=q{number} exchange=x key=k{number}"));
    }
    if g.uses.cc_and_bcc {
        g.add("a2 queue.bind queue=tap exchange=x key=tap");
    }
}

fn bind_at_random(g: &mut Generator) {
    let kinds = ["direct", "direct", "topic", "topic", "fanout", "headers"];
    let (kind, inner_kind) = (g.pick(&kinds), g.pick(&kinds));
    let has_inner = g.chance(45);
    let mut arguments = Vec::new();
    if has_inner {
        g.add(format!("a2 exchange.declare exchange=y kind={inner_kind} durable"));
        let spellings = ["alternate-exchange=y", "x-alternate-exchange=y"];
        arguments.push(g.maybe(40, &spellings[..1 + usize::from(g.is_lavinmq)]));
        if g.uses.policies && g.chance(30) {
            let target = g.pick(&["y", "amq.fanout"]);
            g.add(format!("admin.policy name=ae pattern=^x$ apply-to=exchanges args={{alternate-exchange={target}}}"));
            g.add("a2 queue.bind queue=tap exchange=amq.fanout");
        }
    }
    if kind == "headers" {
        arguments.push(g.maybe(40, &["x-match=any", "x-match=all"]));
    }
    g.add(format!("a2 exchange.declare exchange=x kind={kind} durable args={}", table(&arguments)));
    if has_inner {
        if g.chance(70) {
            let rule = binding_rule(g, kind, 1);
            g.add(format!("a2 exchange.bind source=x destination=y {rule}"));
        }
        if g.chance(15) {
            g.add("a2 exchange.bind source=y destination=x key=k1");
        }
        for _ in 0..g.pick(&[0, 1, 2]) {
            let (queue, number) = (g.pick(&["tap", "q1"]), g.pick(&[1, 2]));
            let rule = binding_rule(g, inner_kind, number);
            g.add(format!("a2 queue.bind queue={queue} exchange=y {rule}"));
        }
    }
    for number in 1..=g.queues.len() {
        for _ in 0..g.pick(&[1, 1, 2]) {
            let rule = binding_rule(g, kind, number);
            g.add(format!("a2 queue.bind queue=q{number} exchange=x {rule}"));
        }
    }
    if g.uses.cc_and_bcc {
        g.add("a2 queue.bind queue=tap exchange=x key=tap");
    }
}

fn binding_rule(g: &mut Generator, kind: &str, number: usize) -> String {
    match kind {
        "topic" if g.chance(60) => {
            format!("key=\"{}\"", g.pick(&["#", "*", "k1.*", "#.b", "*.#", "k1.#.b", "*.*", ""]))
        }
        "headers" => {
            let entries = [
                g.maybe(
                    60,
                    &["x-match=any", "x-match=all", "x-match=any-with-x", "x-match=all-with-x"],
                ),
                g.maybe(70, &["a=1", "a=1i8", "a=2", "a=void"]),
                g.maybe(50, &["b=mail", "b=true"]),
                g.maybe(15, &["x-c=1"]),
            ];
            format!("args={}", table(&entries))
        }
        _ => format!("key=k{}", g.pick(&[number, number, 1])),
    }
}
