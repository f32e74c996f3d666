//! Making a shape's topology, and counting it towards the allowance for definitions.

use std::ops::Range;

use leveret_core::manage::{Definition, Request};
use leveret_core::wire::*;

use super::peer::queue_name;
use super::world::World;
use crate::violation::Verdict;

/// Long enough that nothing expires in a run.
pub(super) const LONG_TTL_MS: u32 = 3_600_000;

pub(super) fn no_arguments(_: u32) -> OwnedTable {
    OwnedTable::new()
}

/// Durable queues, of the planned type unless they have priorities.
pub(super) fn queues(
    world: &mut World,
    numbers: Range<u32>,
    arguments: impl Fn(u32) -> OwnedTable,
) -> Verdict {
    let peer = world.connect()?;
    for number in numbers {
        let mut table = arguments(number);
        let max_priority = table.view().get("x-max-priority").and_then(|it| it.as_integer());
        if world.plan.is_quorum && max_priority.is_none() {
            table.push("x-queue-type", Value::text("quorum"));
        }
        world.workload().queues += 1;
        world.workload().priorities += max_priority.unwrap_or(0) as u64 + 1;
        let (queue, arguments) = (&queue_name(number), table.view());
        let declare =
            QueueDeclare { queue, durable: true, no_wait: true, arguments, ..Default::default() };
        world.peer(peer).send(declare);
    }
    world.sync(peer)?;
    world.close(peer)?;
    await_commit(world)
}

pub(super) fn exchange(
    world: &mut World,
    exchange: &str,
    kind: &str,
    arguments: &OwnedTable,
) -> Verdict {
    let peer = world.connect()?;
    let arguments = arguments.view();
    world.peer(peer).awaited_replies += 1;
    world.peer(peer).send(ExchangeDeclare {
        exchange,
        kind,
        durable: true,
        arguments,
        ..Default::default()
    });
    world.close(peer)
}

/// A delayed exchange that sends everything to one queue.
pub(super) fn delayed_exchange(world: &mut World, name: &str, queue: u32) -> Verdict {
    let arguments = OwnedTable::new().with("x-delayed-type", Value::text("fanout"));
    exchange(world, name, "x-delayed-message", &arguments)?;
    bind_all(world, name, queue..queue + 1)
}

/// Each binding is a queue, a routing key and arguments.
pub(super) fn bindings(
    world: &mut World,
    exchange: &str,
    bindings: impl Iterator<Item = (u32, String, OwnedTable)>,
) -> Verdict {
    let peer = world.connect()?;
    for (queue, key, table) in bindings {
        let (queue, routing_key, arguments) = (&queue_name(queue), key.as_bytes(), table.view());
        world.workload().bindings += 1;
        world.peer(peer).send(QueueBind {
            ticket: 0,
            queue,
            exchange,
            routing_key,
            no_wait: true,
            arguments,
        });
    }
    world.sync(peer)?;
    world.close(peer)?;
    await_commit(world)
}

pub(super) fn bind_all(world: &mut World, exchange: &str, queues: Range<u32>) -> Verdict {
    bindings(world, exchange, queues.map(|queue| (queue, String::new(), OwnedTable::new())))
}

/// Nothing says when a change with `no-wait` is stored, but the reply to a later change does.
fn await_commit(world: &mut World) -> Verdict {
    let name = format!("commit-{}", world.host.now_ms);
    exchange(world, &name, "direct", &OwnedTable::new())
}

/// `changes` is how many of the definitions differ from what the broker has.
pub(super) fn import(world: &mut World, definitions: Vec<Definition>, changes: usize) -> Verdict {
    let workload = world.workload();
    workload.imported = workload.imported.max(definitions.len() as u64);
    workload.changes = changes as u64;
    world.manage(&Request::Import(definitions))?;
    world.workload().changes = 0;
    Ok(())
}
