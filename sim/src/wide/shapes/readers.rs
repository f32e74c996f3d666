//! Consumers that read slowly or not at all, and so leave their output with the broker.

use leveret_core::wire::BasicQos;

use crate::violation::Verdict;
use crate::wide::declare::{self, no_arguments};
use crate::wide::peer::{CHANNEL, Publish, Reading, Then};
use crate::wide::stages;
use crate::wide::world::World;

/// How long the slow consumers stay.
const STAY_MS: u64 = 30_000;

fn large_body_bytes(world: &World) -> u32 {
    (world.plan.limit_bytes * 2 / 5) as u32
}

pub fn stalled_large(world: &mut World) -> Verdict {
    let divisor = world.choose("bodies that fill the limit", &[3, 4, 8]);
    let body_bytes = large_body_bytes(world).min((world.plan.limit_bytes / divisor) as u32);
    beside_slow_consumers(world, Reading::Stopped, 1 + divisor as u32 / 8, body_bytes)
}

/// A body takes 25 s to read.
pub fn slow_large(world: &mut World) -> Verdict {
    let body_bytes = large_body_bytes(world);
    let reading = Reading::Slow { bytes_per_ms: u64::from(body_bytes).div_ceil(25_000) };
    beside_slow_consumers(world, reading, 2, body_bytes)
}

/// Each queue has more than its consumer's output can hold.
pub fn stalled_small(world: &mut World) -> Verdict {
    let messages = world.plan.config().output_high_water_bytes as u32 / 1_000 * 5 / 4;
    beside_slow_consumers(world, Reading::Stopped, messages, 1_000)
}

/// Each slow consumer has a queue of `messages`. Meanwhile another must be able to drain a backlog
/// from disk. The broker may close the slow ones.
fn beside_slow_consumers(
    world: &mut World,
    reading: Reading,
    messages: u32,
    body_bytes: u32,
) -> Verdict {
    let count = world.plan.size;
    let (other_queue, backlog) = (count, (world.plan.limit_bytes / 2_000) as u32);
    declare::queues(world, 0..count + 1, no_arguments)?;
    stages::fill(world, backlog + count * messages, |index| match index < backlog {
        true => Publish::to_queue(other_queue, 1_000),
        false => Publish::to_queue(index % count, body_bytes),
    })?;
    let mut slow = Vec::new();
    for queue in 0..count {
        let consumer = world.connect()?;
        world.sync(consumer)?;
        world.workload().consumers += 1;
        let peer = world.peer(consumer);
        (peer.reading, peer.may_be_closed) = (reading, true);
        peer.consume(CHANNEL, queue);
        slow.push(consumer);
    }
    world.wait(1_000)?;
    let other = world.connect_consumer([other_queue], BasicQos::default(), Then::AckTogether)?;
    world.until("a consumer beside slow ones", |world| world.ledger.owed_by(other_queue) == 0)?;
    world.close(other)?;
    world.wait(STAY_MS)?;
    slow.into_iter().try_for_each(|consumer| world.lose(consumer))?;
    stages::empty(world, 0..count + 1)
}
