//! Moves that make work which takes several inputs if slices are small, and meet it halfway.

use super::{Generator, faults, operators, traffic};
use crate::scenario::op::*;
use crate::scenario::{Step, Table, VHOSTS, Value};

/// More in one scenario would slow campaigns down.
const MAX_BURSTS: usize = 2;

/// A burst to a fanout, which spans a snapshot or is one transaction.
pub(super) fn fan_out(g: &mut Generator<'_>) {
    // The name of its own keeps dead letters out, which would go round all of these queues.
    let (actor, exchange) = (g.actor(), String::from("wide"));
    let is_same = |it: &&Step| matches!(&it.op, Op::DeclareExchange(it) if it.exchange == exchange);
    if g.steps.iter().filter(is_same).count() == MAX_BURSTS {
        return;
    }
    let (kind, durable) = (Some("fanout".into()), true);
    g.add(
        actor,
        DeclareExchange { exchange: exchange.clone(), kind, durable, ..Default::default() },
    );
    for queue in (0..g.dice.pick(&[2, 4, 7])).map(|nth| format!("w{nth}")) {
        g.add(actor, DeclareQueue { queue: queue.clone(), durable: true, ..Default::default() });
        g.add(actor, BindQueue { queue, exchange: exchange.clone(), ..Default::default() });
    }
    let (count, size) = (g.dice.maybe(1, &[6, 20, 40]), g.dice.pick(&[1, 16, 64, 200]));
    let publish = Publish { exchange, count, size, persistent: true, ..Default::default() };
    if g.dice.one_in(2) {
        return g.add(actor, publish);
    }
    let receiver = g.actor();
    g.traffic.receivers.push(receiver);
    g.add(receiver, Consume { queue: "w0".into(), ..Default::default() });
    // A second commit must wait for the first.
    let publishers = [actor].into_iter().chain(g.dice.one_in(3).then(|| g.actor()));
    for publisher in publishers.clone() {
        g.add(publisher, SelectTx {});
        g.add(publisher, publish.clone());
    }
    for publisher in publishers {
        g.add(publisher, Commit {});
        g.pipeline_last();
    }
    match g.dice.below(5) {
        4 => operators::handle_messages(g),
        0 => {
            // The reset comes with the receiver's next byte, which follows the commit.
            g.add(receiver, Reset { after: 1 });
            g.pipeline_last();
            g.add(receiver, Access {});
        }
        1 => traffic::cancel(g),
        2 => faults::close_channel(g),
        _ => traffic::ack(g),
    }
}

/// Deletes a vhost whose client has more than one input can clean up.
pub(super) fn delete_busy_vhost(g: &mut Generator<'_>) {
    let (actor, vhost) = (g.actor(), Some(VHOSTS[1].to_owned()));
    g.add(actor, Connect { vhost: vhost.clone(), ..Default::default() });
    for queue in (0..g.dice.pick(&[2, 6])).map(|nth| format!("v{nth}")) {
        let is_quorum = g.dice.one_in(2);
        let kind = is_quorum.then(|| ("x-queue-type".into(), Value::Text("quorum".into())));
        let (args, auto_delete) = (Table(kind.into_iter().collect()), !is_quorum);
        let key = queue.clone();
        g.add(
            actor,
            DeclareQueue { queue, durable: true, auto_delete, args, ..Default::default() },
        );
        g.add(actor, Consume { queue: key.clone(), ..Default::default() });
        g.add(actor, Publish { key, count: Some(3), persistent: true, ..Default::default() });
    }
    g.add(actor, PutVhost { vhost: vhost.clone(), remove: true, ..Default::default() });
    g.add(actor, PutVhost { vhost, ..Default::default() });
    g.add(actor, Connect::default());
}
