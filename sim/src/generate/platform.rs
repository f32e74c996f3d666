//! Moves and settings for backups, tokens, events, and settings that change while the broker runs.

use leveret_core::manage::EVENT_EXCHANGE;

use super::{Dice, Generator, operators, topology, traffic};
use crate::scenario::op::*;
use crate::scenario::{Settings, VHOSTS};

const EVERYTHING: [&str; 3] = ["configure:*/*", "write:*/*", "read:*/*"];
const LIFETIMES_MS: [u64; 6] = [0, 1, 30, 700, 20_000, 3_600_000];
const LOGGED: [&str; 4] = ["*", "other", "worker", "127.0.0.1:10001"];

pub(super) fn draw_settings(dice: &mut Dice<'_>, settings: &mut Settings) {
    settings.event_vhost =
        dice.maybe(8, &[VHOSTS[0], VHOSTS[0], VHOSTS[0], VHOSTS[1]]).map(String::from);
    settings.logged_connections.extend(dice.maybe(16, &LOGGED).map(String::from));
}

pub(super) fn backup(g: &mut Generator<'_>) {
    let (by, id) =
        (operators::rarely_by(g), g.dice.below(6).saturating_sub(g.dice.pick(&[4, 4, 0])));
    let begun = |it: &Op| matches!(it, Op::Backup(it) if it.id == id as u64);
    let end = g.steps.iter().filter(|it| begun(&it.op)).count() % 2 == 1;
    g.steps.last_mut().into_iter().for_each(|it| it.pipelined |= g.dice.one_in(2));
    g.add_for_anyone(Backup { by, id: id as u64, end });
}

/// Most of [`EVERYTHING`], and some narrower scopes.
fn scopes(dice: &mut Dice<'_>) -> Vec<String> {
    let mut all =
        Vec::from_iter(EVERYTHING.into_iter().filter(|_| !dice.one_in(4)).map(String::from));
    for _ in 0..dice.below(4) {
        let right = dice.pick(&["configure", "write", "write", "read", "read", "delete"]);
        let vhost = dice.pick(&["*", "%2F", "%2f", "o*r", "/"]);
        let name = dice.pick(&["*", "q1", "q*", "*1", "amq.*", "x%31", "*{vhost}*", ""]);
        let key = dice.pick(&["", "", "/*", "/a*", "/*b", "/{vhost}"]);
        all.push(format!("{right}:{vhost}/{name}{key}"));
    }
    let tags = ["impersonator", "management", "policymaker", "monitoring", "administrator"];
    all.extend(dice.maybe(2, &tags).map(|it| format!("tag:{it}")));
    all
}

fn user(dice: &mut Dice<'_>) -> Option<String> {
    dice.maybe(2, &["other", "app", "app"]).map(String::from)
}

pub(super) fn connect_with_token(g: &mut Generator<'_>) {
    let (actor, dice) = (traffic::receiver(g), &mut g.dice);
    let connect = Connect {
        user: user(dice),
        token: Some(dice.pick(&LIFETIMES_MS)),
        scopes: scopes(dice),
        wrong_password: dice.one_in(16),
        remote: dice.one_in(16),
        eager: dice.one_in(3),
        no_capabilities: dice.one_in(6),
        vhost: dice.maybe(8, &VHOSTS[1..]).map(String::from),
        ..Default::default()
    };
    g.add(actor, connect);
}

/// As a rule for a client that has logged in with a token.
pub(super) fn renew_token(g: &mut Generator<'_>) {
    let last =
        g.steps.iter().rfind(|it| matches!(it.op, Op::Connect(Connect { token: Some(_), .. })));
    let client = last.map(|it| it.client).filter(|_| !g.dice.one_in(8));
    let (actor, dice) = (client.map_or_else(|| g.actor(), |it| (it, 0)), &mut g.dice);
    let token = (!dice.one_in(12)).then(|| dice.pick(&LIFETIMES_MS));
    let update = UpdateSecret {
        user: dice.one_in(8).then(|| user(dice)).flatten(),
        token,
        scopes: if token.is_some() { scopes(dice) } else { Vec::new() },
        wrong_password: dice.one_in(12),
        cause: None,
    };
    g.add(actor, update);
}

pub(super) fn manage_with_token(g: &mut Generator<'_>) {
    let mut scopes = scopes(&mut g.dice);
    scopes.extend(g.dice.one_in(2).then(|| "tag:management".into()));
    g.add_for_anyone(AdminToken { scopes });
}

pub(super) fn listen_to_events(g: &mut Generator<'_>) {
    let (queue, key) =
        (topology::planned_queue(g), g.dice.pick(&["#", "queue.*", "*.created", "none"]));
    g.add_for_anyone(BindQueue {
        queue,
        exchange: EVENT_EXCHANGE.into(),
        key: key.into(),
        ..Default::default()
    });
}

pub(super) fn reconfigure(g: &mut Generator<'_>) {
    let by = g.dice.maybe(16, &["guest"]).map(String::from);
    let (has_limit, dice) = (g.is_low_on_memory || g.has_small_pages, &mut g.dice);
    let change = Reconfigure {
        by,
        heartbeat_s: dice.maybe(4, &[0, 7]),
        max_message_bytes: dice.maybe(6, &[64, 4096, 1 << 20]),
        memory_limit_bytes: dice.maybe(2, &[10_000, 30_000, 100_000]).filter(|_| has_limit),
        free_limit_bytes: dice.maybe(3, &[0, 2000, 20_000]),
        page_out_bytes: dice.maybe(3, &[1, 4000, 100_000]),
        consumer_timeout_ms: dice.maybe(6, &[0, 50, 3000]),
        logged_connections: dice.maybe(3, &LOGGED).map(|it| vec![it.into()]),
    };
    g.add_for_anyone(change);
}
