//! Moves that manage the broker while clients use it.

use super::{Dice, Generator, messages, topology, traffic};
use crate::model::patterns::{BEHIND, BROKEN, ESCAPED, NESTED};
use crate::scenario::op::*;
use crate::scenario::{ClientId, Op, Table, VHOSTS, Value};

/// The user whose rights come and go. `guest` keeps all of them, and keeps the traffic going.
const USER: &str = "other";
const TAGS: [&str; 6] =
    ["impersonator", "management", "management", "policymaker", "monitoring", "administrator"];
const PATTERNS: [&str; 12] = [
    "",
    "^q",
    "^q1$",
    "1",
    "^x|^amq",
    "^q2$|^x1$|default",
    "^(?!amq\\.).*",
    "^(?!q1).*",
    NESTED,
    ESCAPED,
    BEHIND,
    BROKEN,
];

/// Logs some clients in as [`USER`], or in the other vhost.
pub(super) fn prepare(g: &mut Generator<'_>) {
    put_user(g);
    if g.dice.one_in(3) {
        g.add_for_anyone(PutVhost { lavinmq: true, ..Default::default() });
    }
    for client in 1..g.clients.min(8) {
        let user = g.dice.one_in(2).then(|| USER.into());
        let vhost = g.dice.maybe(6, &VHOSTS[1..]).map(String::from);
        g.add((ClientId(client as u16), 0), Connect { user, vhost, ..Default::default() });
    }
}

pub(super) fn by(dice: &mut Dice<'_>) -> Option<String> {
    dice.maybe(2, &[USER, USER, "guest"]).map(String::from)
}

/// For requests that are of more interest when they are granted.
pub(super) fn rarely_by(g: &mut Generator<'_>) -> Option<String> {
    g.dice.maybe(6, &[USER, "guest"]).map(String::from)
}

pub(super) fn vhost(dice: &mut Dice<'_>) -> Option<String> {
    dice.maybe(6, &[VHOSTS[1], VHOSTS[1], "missing"]).map(String::from)
}

fn put_user(g: &mut Generator<'_>) {
    let tag = if g.dice.one_in(8) { "" } else { g.dice.pick(&TAGS) }.into();
    g.add_for_anyone(PutUser { user: USER.into(), tag, ..Default::default() });
}

pub(super) fn permit(g: &mut Generator<'_>) {
    let dice = &mut g.dice;
    let exchange = dice.maybe(4, &["x1", "amq.topic"]).map(String::from);
    let patterns: &[_] = if exchange.is_some() {
        &["", "^a", "b$", "^{username}|^a", "^b|{vhost}", BROKEN]
    } else {
        &PATTERNS
    };
    let [configure, write, read] = [(); 3].map(|()| dice.maybe(3, patterns).unwrap_or(".*").into());
    let (by, vhost, remove) = (by(dice), vhost(dice), dice.one_in(10));
    // The patterns of topics mean the same in both syntaxes.
    let old_syntax = exchange.is_some() && dice.one_in(3);
    g.add_for_anyone(Permit {
        by,
        vhost,
        user: USER.into(),
        exchange,
        configure,
        write,
        read,
        remove,
        old_syntax,
    });
}

/// Closes a connection, or deletes the user or the other vhost and makes them anew.
pub(super) fn disconnect(g: &mut Generator<'_>) {
    let (actor, by, other) = (traffic::receiver(g), by(&mut g.dice), Some(VHOSTS[1].to_owned()));
    let vhost = match g.dice.below(4) {
        0 => {
            g.add(actor, PutUser { by, user: USER.into(), remove: true, ..Default::default() });
            put_user(g);
            None
        }
        1 => {
            g.add(
                actor,
                PutVhost {
                    by: by.clone(),
                    vhost: other.clone(),
                    remove: true,
                    ..Default::default()
                },
            );
            g.add(actor, PutVhost { by, vhost: other.clone(), ..Default::default() });
            other
        }
        _ => return g.add(actor, AdminClose { by, reason: None }),
    };
    let [configure, write, read] = [".*"; 3].map(String::from);
    g.add(actor, Permit { vhost, user: USER.into(), configure, write, read, ..Default::default() });
}

pub(super) fn limit(g: &mut Generator<'_>) {
    let (by, of) = (rarely_by(g), g.dice.pick(LimitedResource::ALL));
    let owners = match of {
        LimitedResource::Connections | LimitedResource::Queues => {
            [VHOSTS[0], VHOSTS[0], VHOSTS[1], "missing"]
        }
        LimitedResource::UserConnections | LimitedResource::UserChannels => {
            [USER, USER, "guest", "missing"]
        }
    };
    let (owner, value) = (g.dice.pick(&owners).into(), g.dice.pick(&[-1, 0, 1, 2, 3, 4, 6]));
    let remove = g.dice.one_in(4);
    g.add_for_anyone(PutLimit { by, of, owner, value, remove });
}

/// Sets a parameter, a vhost's default queue type and protection, or the user's tag.
pub(super) fn set_other_setting(g: &mut Generator<'_>) {
    let dice = &mut g.dice;
    let (by, vhost) = (by(dice), vhost(dice));
    let op: Op = match dice.below(5) {
        0 => return put_user(g),
        1 | 2 => {
            let vhost = if dice.one_in(3) { Some(String::new()) } else { vhost };
            let (name, value) =
                (dice.pick(&["n", "n", "o", ""]).into(), dice.pick(&["1", "2"]).into());
            PutParameter { by, vhost, name, value, remove: dice.one_in(4) }.into()
        }
        _ => {
            let kinds = [Some("quorum"), Some("quorum"), Some("classic"), Some("stream"), None];
            let (vhost, queue_type) =
                (vhost.filter(|it| it != "missing"), dice.pick(&kinds).map(String::from));
            PutVhost {
                by,
                vhost,
                queue_type,
                remove: false,
                protected: dice.one_in(3),
                lavinmq: dice.one_in(3),
                tracing: dice.one_in(4),
            }
            .into()
        }
    };
    g.add_for_anyone(op);
}

pub(super) fn set_policy(g: &mut Generator<'_>) {
    let dice = &mut g.dice;
    let numbers = |values: &[i64]| values.iter().copied().map(Value::Int).collect::<Vec<_>>();
    let words =
        |values: &[&str]| values.iter().map(|&it| Value::Text(it.into())).collect::<Vec<_>>();
    let keys = [
        ("message-ttl", numbers(&[0, 20, 20, 500, 500, i64::MAX])),
        ("expires", numbers(&[500, 20_000, 20_000, 0])),
        ("max-length", numbers(&[0, 1, 5])),
        ("max-length-bytes", numbers(&[64, 5000])),
        ("overflow", words(&["drop-head", "reject-publish", "reject-publish-dlx"])),
        ("dead-letter-exchange", words(&["", "x1", "missing"])),
        ("dead-letter-routing-key", words(&["q1", "q2", "a"])),
        ("dead-letter-strategy", words(&["at-least-once"])),
        ("delivery-limit", numbers(&[-1, 0, 2, 100_000])),
        ("delayed-retry-min", numbers(&[1, 1, 300])),
        ("consumer-timeout", numbers(&[0, 500])),
        ("alternate-exchange", words(&["x1", "amq.fanout"])),
    ];
    let chosen =
        keys.iter().filter_map(|(key, values)| Some((key.to_string(), dice.maybe(3, values)?)));
    let mut args = Table(chosen.collect());
    if args.0.iter().any(|(key, _)| key == "delayed-retry-min") || dice.one_in(16) {
        args.0.extend(
            dice.maybe(2, &[1, 300]).map(|ms| ("delayed-retry-max".into(), Value::Int(ms))),
        );
    }
    let rare = [
        ("max-age", Value::Text("1D".into())),
        ("queue-mode", Value::Text("lazy".into())),
        ("ha-mode", Value::Text("all".into())),
        ("tracing", Value::Bool(true)),
        ("tracing", Value::Int(1)),
        ("mesage-ttl", Value::Int(5)),
    ];
    args.0.extend(dice.maybe(5, &rare).map(|(key, value)| (key.into(), value)));
    args.0.extend(
        dice.maybe(2, &[true, true, true, false])
            .map(|it| ("all-queue-types".into(), Value::Bool(it))),
    );
    let policy = PutPolicy {
        by: by(dice),
        vhost: vhost(dice),
        name: dice.pick(&["p", "p", "r"]).into(),
        pattern: dice
            .pick(&["", "^q", "1", "^q2$", "", "^q", "1", NESTED, ESCAPED, BEHIND, BROKEN])
            .into(),
        apply_to: dice
            .maybe(
                3,
                &["queues", "exchanges", "quorum_queues", "classic_queues", "streams", "pipes"],
            )
            .map(String::from),
        priority: dice.pick(&[0, 0, 1]),
        operator: dice.one_in(4),
        args,
        remove: dice.one_in(3),
        preview: false,
    };
    if dice.one_in(2) {
        g.add_for_anyone(PutPolicy { preview: true, ..policy.clone() });
    }
    g.add_for_anyone(policy);
}

pub(super) fn pause(g: &mut Generator<'_>) {
    let (by, queue, resume) = (rarely_by(g), topology::queue_name(g), g.dice.one_in(2));
    g.add_for_anyone(PauseQueue { by, vhost: None, queue, resume });
}

/// Publishes faster than a disk writes.
pub(super) fn publish_many(g: &mut Generator<'_>) {
    let key = topology::planned_queue(g);
    for _ in 0..4 {
        g.add_for_anyone(AdminPublish {
            key: key.clone(),
            size: 600,
            persistent: true,
            ..Default::default()
        });
        g.pipeline_last();
    }
}

/// Publishes messages of several kinds in one request, by their routes or into one queue.
pub(super) fn publish_batch(g: &mut Generator<'_>) {
    for _ in 0..g.dice.pick(&[0, 1, 2, 2, 4]) {
        let ((exchange, key), mut like) = (topology::route(g), Publish::default());
        messages::extend_publish(g, &mut like);
        let Publish { headers, expiration, priority, id, .. } = like;
        let publish = AdminPublish {
            exchange,
            key,
            headers,
            expiration,
            priority,
            id,
            size: g.dice.pick(&[0, 16, 16, 300, 5000]),
            count: g.dice.maybe(3, &[3, 10]),
            persistent: !g.dice.one_in(4),
            user_id: g.dice.maybe(8, &[USER, "guest"]).map(String::from),
            keep: true,
            ..Default::default()
        };
        g.add_plainly(publish);
    }
    let (by, to) = (by(&mut g.dice), g.dice.one_in(2).then(|| topology::queue_name(g)));
    g.add_for_anyone(PublishMany { by, vhost: None, to });
}

pub(super) fn handle_messages(g: &mut Generator<'_>) {
    let [queue, other] = [(); 2].map(|()| topology::planned_queue(g));
    let (exchange, key) = topology::route(g);
    let dice = &mut g.dice;
    let (by, vhost, count) = (by(dice), vhost(dice), dice.pick(&[1, 2, 5, 100]));
    let max_body = dice.maybe(4, &[0, 10]);
    let op: Op = match dice.below(16) {
        0 => AdminPurge { by, vhost, queue, count: (!dice.one_in(3)).then_some(count) }.into(),
        1 => {
            let (if_unused, if_empty) = (dice.one_in(3), dice.one_in(3));
            AdminDelete { by, vhost, queue, if_unused, if_empty }.into()
        }
        2..4 => {
            let (queue, skip) = (dice.pick(&["x1", "x1", "x2"]).into(), dice.pick(&[0, 0, 1]));
            Browse { by, vhost, queue, skip, count, max_body, delayed: true }.into()
        }
        4..6 => AdminPublish {
            by,
            vhost,
            exchange,
            key,
            size: dice.pick(&[0, 16, 300]),
            persistent: !dice.one_in(4),
            ..Default::default()
        }
        .into(),
        6..9 => AdminGet { by, vhost, queue, count, max_body, then: dice.pick(GetSettlement::ALL) }
            .into(),
        9..12 => Browse {
            by,
            vhost,
            queue,
            skip: dice.pick(&[0, 0, 1, 4]),
            count,
            max_body,
            delayed: false,
        }
        .into(),
        _ => Move { by, vhost, queue, to: (!dice.one_in(3)).then_some(other), count }.into(),
    };
    g.add_for_anyone(op);
}
