//! Shapes in which the cost of a message must not follow the size. Each also runs at a tenth.

use leveret_core::wire::{BasicQos, ChannelOpen, ConfirmSelect, OwnedTable, Value};

use crate::violation::Verdict;
use crate::wide::check::measure_cost;
use crate::wide::declare::{self, LONG_TTL_MS, no_arguments};
use crate::wide::ledger::Order;
use crate::wide::peer::{CHANNEL, Publish, Then};
use crate::wide::stages;
use crate::wide::world::World;

/// Measures the cost of publishing, with no restart on the way.
fn measure_publishes(
    world: &mut World,
    count: u32,
    message: impl FnMut(u32) -> Publish,
) -> Verdict {
    let restart = world.restart.take();
    measure_cost(world, |world| stages::fill(world, count, message).map(|_| count.into()))?;
    world.restart = restart;
    Ok(())
}

/// All bindings share the values of two headers, and differ in the third.
pub fn headers(world: &mut World) -> Verdict {
    const QUEUES: u32 = 16;
    let (tenants, has_float) = (world.plan.size, world.choose("with a float", &[false, true]));
    let headers = |tenant: u32| {
        let kind = if has_float { Value::F64(1.5) } else { Value::text("order") };
        OwnedTable::new()
            .with("app", Value::text("shop"))
            .with("kind", kind)
            .with("tenant", Value::U32(tenant))
    };
    declare::queues(world, 0..QUEUES, no_arguments)?;
    let binding = |tenant| (tenant % QUEUES, String::new(), headers(tenant));
    declare::bindings(world, "amq.headers", (0..tenants).map(binding))?;
    measure_publishes(world, 1_000, |index| {
        let tenant = index * 7 % tenants;
        Publish {
            exchange: "amq.headers",
            // A message that repeats the last one's key and headers would not be routed anew.
            key: index.to_string(),
            headers: Some(headers(tenant)),
            ..Publish::to_queue(tenant % QUEUES, 16)
        }
    })?;
    stages::empty(world, 0..QUEUES)
}

/// Each ack makes room for one delivery, for which all consumers of the channel wait.
pub fn global_prefetch(world: &mut World) -> Verdict {
    const ACKS: u64 = 1_000;
    let consumers = world.plan.size;
    let queues =
        if world.choose("a queue for each consumer", &[true, true, false]) { consumers } else { 1 };
    declare::queues(world, 0..queues, no_arguments)?;
    let restart = world.restart.take();
    let count = 2 * (consumers + ACKS as u32);
    stages::fill(world, count, |index| Publish::to_queue(index % queues, 16))?;
    let qos = BasicQos { prefetch_count: 10, global: true, ..Default::default() };
    let consumer = world.connect_consumer((0..consumers).map(|it| it % queues), qos, Then::Hold)?;
    world.sync(consumer)?;
    measure_cost(world, |world| {
        world.peer(consumer).then = Then::Ack;
        world.until("acking", |world| world.ledger.acks >= ACKS)?;
        Ok(world.ledger.acks)
    })?;
    world.close(consumer)?;
    world.restart = restart;
    stages::empty(world, 0..queues)
}

pub fn ttl_with_priorities(world: &mut World) -> Verdict {
    let highest = world.plan.size.min(255);
    declare::queues(world, 0..1, |_| {
        OwnedTable::new()
            .with("x-max-priority", Value::U32(highest))
            .with("x-message-ttl", Value::U32(LONG_TTL_MS))
    })?;
    let message =
        |index| Publish { priority: (index % (highest + 1)) as u8, ..Publish::to_queue(0, 16) };
    measure_publishes(world, 20_000, message)?;
    stages::empty(world, 0..1)
}

/// One connection publishes on each of its channels in turn, and another consumes on as many.
pub fn channels(world: &mut World) -> Verdict {
    const MESSAGES: u32 = 40_000;
    let count = world.plan.size.min(u32::from(u16::MAX - CHANNEL));
    let channel = |index: u32| CHANNEL + 1 + (index % count) as u16;
    declare::queues(world, 0..1, no_arguments)?;
    let (publisher, consumer) = (world.connect()?, world.connect()?);
    world.workload().channels += 2 * u64::from(count);
    world.workload().consumers += u64::from(count);
    world.peer(consumer).then = Then::Ack;
    for channel in (0..count).map(channel) {
        world.peer(publisher).client.send(channel, ChannelOpen::default());
        world.peer(publisher).client.send(channel, ConfirmSelect::default());
        world.peer(consumer).client.send(channel, ChannelOpen::default());
        world.peer(consumer).consume(channel, 0);
    }
    world.sync(consumer)?;
    let pass_through = |world: &mut World, messages: u32| {
        for channel in (0..messages).map(channel) {
            stages::send(
                world,
                publisher,
                &Publish { channel: Some(channel), ..Publish::to_queue(0, 16) },
            )?;
        }
        stages::await_confirms(world, publisher)?;
        world.until("draining", |world| world.ledger.owed == 0)?;
        Ok(messages.into())
    };
    // A channel's first message allocates its buffers, which is no cost of each message.
    pass_through(world, count)?;
    measure_cost(world, |world| pass_through(world, MESSAGES))?;
    world.close(publisher)?;
    world.close(consumer)?;
    stages::empty(world, 0..1)
}

/// The largest sizes pass 65,535, where the count of returns stops.
pub fn redeliveries(world: &mut World) -> Verdict {
    let times = world.plan.size;
    world.ledger.order = Order::Any;
    declare::queues(world, 0..1, |_| OwnedTable::new().with("x-delivery-limit", Value::I32(-1)))?;
    let restart = world.restart.take();
    stages::fill(world, 1, |_| Publish::to_queue(0, 200))?;
    measure_cost(world, |world| {
        let then = Then::Requeue { times: u32::MAX, spread: 1, back_off_ms: 0 };
        let consumer = world.connect_consumer(0..1, BasicQos::default(), then)?;
        world.until("rejecting", |world| world.ledger.requeues >= times.into())?;
        world.close(consumer)?;
        Ok(times.into())
    })?;
    world.restart = restart;
    stages::empty(world, 0..1)
}
