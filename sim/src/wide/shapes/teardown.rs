//! One request or event that ends very many things at once.

use leveret_core::manage::{Request, SettingKey};
use leveret_core::wire::{BasicQos, QueueDeclare};
use leveret_core::{ConnectionId, Usage};

use crate::violation::Verdict;
use crate::wide::bounds::CLEANUP_MS;
use crate::wide::declare::{self, no_arguments};
use crate::wide::peer::{CHANNEL, Publish, Then, queue_name};
use crate::wide::plan::VHOST;
use crate::wide::world::World;
use crate::wide::{check, stages};

/// The light client has one queue, with one consumer.
const LIGHT_CLIENT: usize = 1;

pub fn delete_vhost(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare::queues(world, 0..queues, no_arguments)?;
    declare::bind_all(world, "amq.fanout", 0..queues)?;
    stages::fill(world, queues.div_ceil(16), |index| Publish::to_queue(16 * index, 16))?;
    world.manage(&Request::DeleteSetting(SettingKey::Vhost { name: VHOST.into() }))?;
    world.ledger.remove_all(None)?;
    world.restart_if_planned()?;
    check::is_cleaned_up(world, "a deleted vhost", CLEANUP_MS, |it| {
        it.queues <= LIGHT_CLIENT && it.bindings == 0
    })?;
    stages::finish(world)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Queues {
    OneShared,
    Lasting,
    Exclusive,
    AutoDelete,
}

pub fn many_consumers(world: &mut World) -> Verdict {
    let kinds = [Queues::OneShared, Queues::Lasting, Queues::Exclusive, Queues::AutoDelete];
    let (kind, consumers) = (world.choose("queues", &kinds), world.plan.size);
    let queues = if kind == Queues::OneShared { 1 } else { consumers };
    let (exclusive, auto_delete) = (kind == Queues::Exclusive, kind == Queues::AutoDelete);
    let peer = world.connect()?;
    for queue in 0..queues {
        let (queue, durable) = (&queue_name(queue), !exclusive);
        let declare = QueueDeclare {
            queue,
            durable,
            exclusive,
            auto_delete,
            no_wait: true,
            ..Default::default()
        };
        world.peer(peer).send(declare);
    }
    (0..consumers).for_each(|number| world.peer(peer).consume(CHANNEL, number % queues));
    (world.workload().queues, world.workload().consumers) = (queues.into(), consumers.into());
    world.sync(peer)?;
    end(world, peer)?;
    let lasting = if exclusive || auto_delete { 0 } else { queues as usize };
    let is_clean = |it: Usage| it.consumers <= LIGHT_CLIENT && it.queues <= lasting + LIGHT_CLIENT;
    check::is_cleaned_up(world, "a connection that has ended", CLEANUP_MS, is_clean)?;
    world.restart_if_planned()
}

fn end(world: &mut World, peer: ConnectionId) -> Verdict {
    if world.choose("the connection is lost", &[false, true]) {
        world.lose(peer)
    } else {
        world.close(peer)
    }
}

#[derive(Debug, Clone, Copy)]
enum Settlement {
    MultipleAck,
    MultipleNack,
    EndOfConnection,
}

pub fn many_unacked(world: &mut World) -> Verdict {
    let queues = world.choose("queues", &[1, 50]);
    let ways = [Settlement::MultipleAck, Settlement::MultipleNack, Settlement::EndOfConnection];
    let settlement = world.choose("settled by", &ways);
    declare::queues(world, 0..queues, no_arguments)?;
    stages::fill(world, world.plan.size, |index| Publish::to_queue(index % queues, 16))?;
    let consumer = world.connect_consumer(0..queues, BasicQos::default(), Then::Hold)?;
    // The broker may stop short of all, since the records of deliveries have a limit.
    let mut deliveries = None;
    while deliveries.replace(world.ledger.deliveries) != Some(world.ledger.deliveries) {
        world.wait(500)?;
    }
    world.note(format!("unacked at once: {}", world.ledger.deliveries));
    let (peer, ledger) = world.peer_and_ledger(consumer);
    match settlement {
        Settlement::MultipleAck => peer.ack_together(ledger),
        Settlement::MultipleNack => peer.nack_together(ledger),
        Settlement::EndOfConnection => {
            end(world, consumer)?;
            return stages::empty(world, 0..queues);
        }
    }
    peer.then = Then::AckTogether;
    if world.restart.is_none() {
        return stages::finish(world);
    }
    world.turn()?;
    world.restart_if_planned()?;
    stages::empty(world, 0..queues)
}
