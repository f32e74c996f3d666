//! The stages that most shapes share: filling queues and emptying them, with the planned restart.

use std::ops::Range;

use leveret_core::ConnectionId;
use leveret_core::wire::{BasicQos, QueueDelete, QueuePurge};

use super::check::{self, Growth};
use super::peer::{Publish, Then, queue_name};
use super::plan::{Ending, Stage};
use super::world::World;
use crate::violation::{Verdict, broken};

/// Publishes `count` messages as fast as the broker takes them, and waits for their confirms.
/// Returns how memory grew, which says nothing if the broker was restarted on the way.
pub(super) fn fill(
    world: &mut World,
    count: u32,
    mut message: impl FnMut(u32) -> Publish,
) -> Verdict<Growth> {
    let restart_at = world.restart_point(Stage::Filling, count.into());
    let (mut publisher, mut growth) = (world.connect_publisher()?, Growth::default());
    for index in 0..count {
        if restart_at == Some(index.into()) {
            world.restart_if_planned()?;
            publisher = world.connect_publisher()?;
        }
        send(world, publisher, &message(index))?;
        if restart_at.is_none() {
            growth.observe(world, index.into(), count.into());
        }
    }
    await_confirms(world, publisher)?;
    if restart_at.is_none() {
        growth.observe(world, count.into(), count.into());
    }
    world.close(publisher)?;
    Ok(growth)
}

/// Publishes once the socket has room.
pub(super) fn send(world: &mut World, publisher: ConnectionId, message: &Publish) -> Verdict {
    let room_bytes = world.plan.read_bytes();
    world.until("publishing", |world| {
        world.peer(publisher).client.poll_transmit().len() < room_bytes
    })?;
    world.publish(publisher, message);
    Ok(())
}

pub(super) fn await_confirms(world: &mut World, publisher: ConnectionId) -> Verdict {
    world.until("waiting for confirms", |world| world.peer(publisher).unconfirmed_count == 0)
}

/// Empties the queues in the planned way.
pub(super) fn empty(world: &mut World, queues: Range<u32>) -> Verdict {
    if world.plan.ending == Ending::Drain {
        return drain(world, queues, Then::AckTogether);
    }
    world.restart_if_planned()?;
    let peer = world.connect()?;
    for queue in queues {
        let queue = &queue_name(queue);
        match world.plan.ending {
            Ending::Purge => world.peer(peer).send(QueuePurge { queue, ..Default::default() }),
            _ => world.peer(peer).send(QueueDelete { queue, ..Default::default() }),
        }
    }
    world.sync(peer)?;
    let count = world.peer(peer).removed_messages;
    world.ledger.remove_all(Some(count))?;
    finish(world)
}

/// For a queue whose messages the ledger does not count.
pub(super) fn delete(world: &mut World, queue: u32) -> Verdict {
    let peer = world.connect()?;
    world.peer(peer).send(QueueDelete { queue: &queue_name(queue), ..Default::default() });
    world.sync(peer)?;
    finish(world)
}

pub(super) fn drain(world: &mut World, queues: Range<u32>, then: Then) -> Verdict {
    let qos = BasicQos { prefetch_count: world.plan.prefetch, ..Default::default() };
    if let Some(acks) = world.restart_point(Stage::Draining, world.ledger.owed) {
        let goal = world.ledger.acks + acks;
        world.connect_consumer(queues.clone(), qos, then)?;
        world.until("draining", |world| world.ledger.acks >= goal)?;
    }
    world.restart_if_planned()?;
    world.connect_consumer(queues, qos, then)?;
    finish(world)
}

/// Waits until consumers have taken everything, and disk space has come back.
pub(super) fn finish(world: &mut World) -> Verdict {
    world.until("draining", |world| world.ledger.owed == 0)?;
    // Messages that a restart has left in doubt may still be coming.
    loop {
        let deliveries = world.ledger.deliveries;
        if world.eventually(world.patience_ms, World::is_empty)? {
            return check::space_comes_back(world);
        } else if world.ledger.deliveries == deliveries {
            let promise = "Queues are empty once all messages are out";
            broken!("ledger", promise, "the broker has {:?}", world.usage());
        }
    }
}
