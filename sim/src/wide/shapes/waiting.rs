//! Messages that wait for something other than a consumer: a back-off, a route or a delay.

use leveret_core::wire::{BasicQos, OwnedTable, Value};
use rand::RngExt;

use crate::violation::Verdict;
use crate::wide::check::{self, Growth};
use crate::wide::declare::{self, no_arguments};
use crate::wide::ledger::Order;
use crate::wide::peer::{Publish, Then};
use crate::wide::plan::Stage;
use crate::wide::stages;
use crate::wide::world::World;

const DELAYED: &str = "later";

/// Messages are rejected up to three times, so back-offs of three lengths overlap.
pub fn back_off(world: &mut World) -> Verdict {
    const BACK_OFF_MS: u32 = 8_000;
    world.ledger.order = Order::Any;
    world.patience_ms += 3 * u64::from(BACK_OFF_MS);
    declare::queues(world, 0..1, |_| {
        OwnedTable::new().with("x-delayed-retry-min", Value::U32(BACK_OFF_MS))
    })?;
    stages::fill(world, world.plan.size, |_| Publish::to_queue(0, 16))?;

    let then = Then::Requeue { times: 1, spread: 3, back_off_ms: BACK_OFF_MS };
    let qos = BasicQos { prefetch_count: 500, ..Default::default() };
    world.connect_consumer(0..1, qos, then)?;
    let (mut growth, total) = (Growth::default(), world.ledger.owed);
    world.until("rejecting", |world| {
        growth.observe(world, world.ledger.requeues, total);
        world.ledger.requeues >= total
    })?;
    growth.judge(world)?;
    if world.restart.is_none() {
        return stages::finish(world);
    }
    let acks = world.restart_point(Stage::Draining, total).unwrap_or(0);
    world.until("draining", |world| world.ledger.acks >= acks)?;
    world.restart_if_planned()?;
    // A restart counts or loses returns, so the lengths of later back-offs are not known.
    stages::drain(world, 0..1, Then::AckTogether)
}

fn dead_letters_at_once() -> OwnedTable {
    OwnedTable::new()
        .with("x-message-ttl", Value::U32(0))
        .with("x-dead-letter-exchange", Value::text("amq.fanout"))
        .with("x-dead-letter-strategy", Value::text("at-least-once"))
}

/// Messages expire in queue 1, and have no route to queue 0 until all have.
pub fn held_dead_letters(world: &mut World) -> Verdict {
    world.ledger.order = Order::Any;
    declare::queues(world, 0..1, no_arguments)?;
    declare::queues(world, 1..2, |_| dead_letters_at_once())?;
    let message = |_| Publish { queues: vec![0], ..Publish::to_queue(1, 16) };
    stages::fill(world, world.plan.size, message)?.judge(world)?;
    world.wait(3_000)?;
    if world.restart.is_some_and(|it| it.stage == Stage::Full) {
        world.restart_if_planned()?;
    }
    declare::bind_all(world, "amq.fanout", 0..1)?;
    stages::drain(world, 0..1, Then::AckTogether)
}

pub fn scattered_delays(world: &mut World) -> Verdict {
    const LONGEST_MS: u32 = 60_000;
    world.ledger.order = Order::DueTime;
    world.patience_ms += u64::from(LONGEST_MS);
    declare::queues(world, 0..1, no_arguments)?;
    declare::delayed_exchange(world, DELAYED, 0)?;
    let mut rng = world.rng.clone();
    let message = |_| Publish {
        exchange: DELAYED,
        delay_ms: rng.random_range(LONGEST_MS / 4..LONGEST_MS),
        ..Publish::to_queue(0, 64)
    };
    stages::fill(world, world.plan.size, message)?.judge(world)?;
    let reads_before = world.host.process.figures.page_reads;
    stages::drain(world, 0..1, Then::AckTogether)?;
    let reads = world.host.process.figures.page_reads - reads_before;
    check::releases_share_page_reads(world, reads, world.ledger.messages())
}

/// Bodies of nearly half the limit are delayed and then dead-lettered, so the journal has each
/// several times when the broker crashes.
pub fn large_replay(world: &mut World) -> Verdict {
    world.ledger.order = Order::Any;
    declare::queues(world, 0..1, no_arguments)?;
    declare::queues(world, 1..2, |_| dead_letters_at_once())?;
    declare::bind_all(world, "amq.fanout", 0..1)?;
    declare::delayed_exchange(world, DELAYED, 1)?;
    let body_bytes = (world.plan.limit_bytes * 15 / 32) as u32;
    let message = Publish { exchange: DELAYED, delay_ms: 1, ..Publish::to_queue(0, body_bytes) };
    let publisher = world.connect_publisher()?;
    (0..world.plan.size).try_for_each(|_| stages::send(world, publisher, &message))?;
    stages::await_confirms(world, publisher)?;
    (0..world.choose("turns before the crash", &[0, 1, 2, 4, 8, 16]))
        .try_for_each(|_| world.turn())?;
    world.restart_if_planned()?;
    stages::drain(world, 0..1, Then::AckTogether)
}
