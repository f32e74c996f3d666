//! Moves that publish, consume and settle.

use super::{Actor, Generator, messages, streams, topology};
use crate::scenario::op::*;

pub(super) fn receiver(g: &mut Generator<'_>) -> Actor {
    g.likely(|g| &g.traffic.receivers)
}

pub(super) fn publish(g: &mut Generator<'_>) {
    let actor = if g.dice.one_in(2) { g.actor() } else { g.likely(|g| &g.traffic.confirming) };
    let (exchange, key) = topology::route(g);
    let mut publish = Publish { exchange, key, ..Default::default() };
    let Generator { dice, traffic: plan, .. } = g;
    if dice.at(plan.large) {
        publish.size = dice.pick(&[4087, 4088, 4089, 9000, 40_000]);
    } else {
        publish.size = dice.pick(&[0, 1, 16, 64, 65, 300]);
        publish.chunk = dice.maybe(16, &[7, 50]);
        publish.count = dice.at(plan.bursts).then(|| dice.pick(&[2, 3, 5, 20]));
    }
    publish.mandatory = dice.at(plan.mandatory);
    publish.persistent = dice.at(plan.unusual) != plan.has_storage;
    publish.unfinished = dice.at(plan.unfinished);
    publish.headers = dice.at(plan.headers).then(|| topology::headers(dice));
    publish.reply_to = dice.maybe(16, &["q1"]).map(String::from);
    publish.described = dice.one_in(4);
    // Without an id, the messages of a burst differ only in their bodies.
    publish.no_id = publish.count.is_some() && dice.one_in(3);
    if g.mistake() {
        publish.immediate = g.dice.one_in(8);
        publish.user_id = g.dice.maybe(2, &["guest", "other"]).map(String::from);
    }
    messages::extend_publish(g, &mut publish);
    g.add(actor, publish);
}

pub(super) fn consume(g: &mut Generator<'_>) {
    let actor = if g.dice.one_in(3) { receiver(g) } else { g.actor() };
    let (queue, no_wait) = (topology::queue_name(g), g.no_wait());
    if g.dice.one_in(4) {
        topology::redeclare(g, actor, &queue);
    }
    if topology::refuses_as_stream(g, &queue) {
        return streams::read_from(g, actor, queue);
    } else if g.dice.one_in(3) {
        set_qos(g, actor);
    }
    let Generator { dice, traffic: plan, .. } = g;
    let mut consume = Consume {
        queue,
        tag: if dice.at(plan.named_tags) { dice.pick(&["c", "c", "d", "e"]) } else { "" }.into(),
        no_ack: dice.at(plan.no_ack),
        exclusive: dice.at(plan.exclusive),
        no_wait,
        then: if dice.at(plan.reacting) { dice.pick(Reaction::ALL) } else { Reaction::Hold },
        ..Default::default()
    };
    plan.receivers.push(actor);
    messages::extend_consume(g, &mut consume);
    g.add(actor, consume);
}

pub(super) fn get(g: &mut Generator<'_>) {
    let actor = if g.dice.one_in(2) { receiver(g) } else { g.actor() };
    let get = Get { queue: topology::queue_name(g), no_ack: g.dice.at(g.traffic.no_ack) };
    if !topology::refuses_as_stream(g, &get.queue) {
        g.traffic.receivers.push(actor);
        g.add(actor, get);
    }
}

/// Which delivery to settle: a position, a tag that may be wrong, and whether earlier ones too.
fn settled(g: &mut Generator<'_>) -> (u32, Option<u64>, bool) {
    if g.dice.one_in(12) {
        return (0, Some(0), true);
    }
    let tag = g.mistake().then(|| g.dice.pick(&[0, 1, 2, 3, 1000]));
    (g.dice.pick(&[0, 0, 1, 2, 5]), tag, g.dice.one_in(3))
}

pub(super) fn ack(g: &mut Generator<'_>) {
    let (actor, (nth, tag, multiple)) = (receiver(g), settled(g));
    g.add(actor, Ack { nth, tag, multiple, ..Ack::default() });
}

pub(super) fn refuse(g: &mut Generator<'_>) {
    let (actor, (nth, tag, multiple)) = (receiver(g), settled(g));
    let requeue = !g.dice.one_in(4);
    if multiple || g.dice.one_in(2) {
        g.add(actor, Nack { nth, tag, multiple, requeue, ..Nack::default() });
    } else {
        g.add(actor, Reject { nth, tag, requeue, ..Reject::default() });
    }
}

pub(super) fn cancel(g: &mut Generator<'_>) {
    let (actor, nth, no_wait) = (receiver(g), g.dice.below(3) as u32, g.no_wait());
    let mut earlier = g.steps.iter().rev().filter(|it| (it.client, it.channel) == actor);
    let last =
        earlier.find_map(|it| if let Op::Consume(it) = &it.op { Some(it.clone()) } else { None });
    let Some(same_tag) = last.filter(|_| g.dice.one_in(2)) else {
        return g.add(actor, Cancel { nth, tag: None, no_wait });
    };
    // The tag is reused at once, while one of the old consumer's deliveries is still unacked.
    g.add(actor, Publish { key: same_tag.queue.clone(), ..Default::default() });
    g.add(actor, Cancel { nth, tag: None, no_wait });
    g.add(actor, same_tag);
    if g.dice.one_in(2) {
        g.add(actor, Ack::default());
    }
}

fn set_qos(g: &mut Generator<'_>, actor: Actor) {
    let (count, global) = (g.dice.pick(&[1, 1, 2, 3, 10, 0]), g.dice.at(g.traffic.global_qos));
    let size = u32::from(g.mistake() && g.dice.one_in(4));
    g.add(actor, Qos { count, size, global });
}

pub(super) fn qos(g: &mut Generator<'_>) {
    let actor = receiver(g);
    set_qos(g, actor);
}

pub(super) fn recover(g: &mut Generator<'_>) {
    let (actor, no_requeue, no_wait) = (receiver(g), g.mistake(), g.no_wait());
    g.add(actor, Recover { no_requeue, no_wait });
}

pub(super) fn select_confirms(g: &mut Generator<'_>) {
    let (actor, no_wait) = (g.actor(), g.no_wait());
    g.traffic.confirming.push(actor);
    g.add(actor, SelectConfirms { no_wait });
}

pub(super) fn transact(g: &mut Generator<'_>) {
    if g.traffic.transacting.is_empty() || g.dice.one_in(5) {
        let actor = receiver(g);
        g.traffic.transacting.push(actor);
        g.traffic.confirming.push(actor);
        return g.add(actor, SelectTx {});
    }
    let actor = g.likely(|g| &g.traffic.transacting);
    if g.dice.one_in(3) { g.add(actor, Rollback {}) } else { g.add(actor, Commit {}) }
}

/// The methods that change nothing.
pub(super) fn no_op(g: &mut Generator<'_>) {
    let ops = [Flow { off: g.mistake() }.into(), Access {}.into(), UpdateSecret::default().into()];
    let op: Op = g.dice.pick(&ops);
    g.add_for_anyone(op);
}
