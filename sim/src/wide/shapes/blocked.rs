//! Publishers that wait for a disk which is full or hangs. The light client would have to wait too,
//! so it pauses for that time.

use leveret_core::ConnectionId;
use leveret_core::wire::{BasicPublish, BasicQos, Properties, QueueDeclare};

use crate::violation::{Verdict, broken};
use crate::wide::bounds::{GONE_PEER_MS, SLOW_DISK_MS};
use crate::wide::declare::{self, no_arguments};
use crate::wide::disk::PLENTY_BYTES;
use crate::wide::peer::{CHANNEL, Publish, Reading, Then};
use crate::wide::world::World;
use crate::wide::{check, stages};

fn count_blocked(world: &mut World, peers: &[ConnectionId]) -> usize {
    peers.iter().filter(|&&peer| world.peer(peer).client.blocked().is_some()).count()
}

/// Each has an exclusive queue and an unacked message when it is blocked and gives up.
pub fn gone_publishers(world: &mut World) -> Verdict {
    let count = world.plan.size;
    declare::queues(world, 0..count, no_arguments)?;
    stages::fill(world, count, |queue| Publish::to_queue(queue, 100))?;
    let (queues_before, mut peers) = (world.usage().queues, Vec::new());
    for queue in 0..count {
        let peer = world.connect_consumer([queue], BasicQos::default(), Then::Hold)?;
        world.workload().queues += 1;
        world.peer(peer).send(QueueDeclare { exclusive: true, ..Default::default() });
        world.sync(peer)?;
        peers.push(peer);
    }
    world.stop_light_client()?;
    world.host.disk.free_bytes = 0;
    world.wait(3_000)?;
    let (properties, body) = (Properties::default().encode(), vec![0; 300_000]);
    for &peer in &peers {
        world.peer(peer).client.publish(CHANNEL, BasicPublish::default(), &properties, &body);
    }
    world.until("blocking publishers", |world| count_blocked(world, &peers) == peers.len())?;
    peers.iter().for_each(|&peer| world.peer(peer).reading = Reading::Gone);
    check::is_cleaned_up(world, "blocked publishers that have gone", GONE_PEER_MS, |it| {
        it.connections == 0 && it.queues <= queues_before && it.unacked_messages == 0
    })?;
    peers.into_iter().try_for_each(|peer| world.lose(peer))?;
    world.host.disk.free_bytes = PLENTY_BYTES;
    world.wait(3_000)?;
    world.start_light_client()?;
    stages::empty(world, 0..count)
}

/// The first publisher sends until it has to wait. The others only wait for one confirm.
pub fn hung_disk(world: &mut World) -> Verdict {
    let count = world.plan.size;
    declare::queues(world, 0..count, no_arguments)?;
    let peers = (0..count).map(|_| world.connect_publisher()).collect::<Verdict<Vec<_>>>()?;
    world.stop_light_client()?;
    world.host.disk.is_hung = true;
    world.host.log.clear();
    for (queue, &peer) in (0..).zip(&peers) {
        world.publish(peer, &Publish::to_queue(queue, 100));
    }
    for _ in 0..world.choose("further KiB from the first", &[0, 20_000]) {
        world.publish(peers[0], &Publish::to_queue(0, 1024));
    }
    world.wait(SLOW_DISK_MS)?;
    let (promise, seconds) = ("A disk request that hangs is reported", SLOW_DISK_MS / 1000);
    let untold = peers.len() - count_blocked(world, &peers);
    if world.plan.judges_bounds && !world.host.log.iter().any(|line| line.contains("slow")) {
        broken!("blocking", promise, "after {seconds} s the log says nothing of a slow disk");
    } else if world.plan.judges_bounds && untold > 0 {
        broken!(
            "blocking",
            promise,
            "after {seconds} s {untold} publishers have no connection.blocked"
        );
    }
    world.host.disk.is_hung = false;
    peers.iter().try_for_each(|&peer| stages::await_confirms(world, peer))?;
    world.until("unblocking publishers", |world| count_blocked(world, &peers) == 0)?;
    world.start_light_client()?;
    stages::empty(world, 0..count)
}
