//! Backlogs that are spread thinly over many queues or priorities, or lie deep in one queue.

use leveret_core::wire::{OwnedTable, Value};

use crate::violation::Verdict;
use crate::wide::declare::{self, no_arguments};
use crate::wide::peer::Publish;
use crate::wide::stages;
use crate::wide::world::World;

pub fn round_robin(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare::queues(world, 0..queues, no_arguments)?;
    let body_bytes = world.choose("body bytes", &[100, 200, 400]);
    stages::fill(world, 50 * queues, |index| Publish::to_queue(index % queues, body_bytes))?
        .judge(world)?;
    stages::empty(world, 0..queues)
}

pub fn priorities(world: &mut World) -> Verdict {
    let queues = world.plan.size;
    declare::queues(world, 0..queues, |_| {
        OwnedTable::new().with("x-max-priority", Value::U8(255))
    })?;
    let body_bytes = world.choose("body bytes", &[100, 200, 400]);
    let message = |index| Publish {
        priority: (index / queues) as u8,
        ..Publish::to_queue(index % queues, body_bytes)
    };
    stages::fill(world, 12 * 256 * queues, message)?.judge(world)?;
    stages::empty(world, 0..queues)
}

pub fn deep_tiny(world: &mut World) -> Verdict {
    let body_bytes = world.choose("body bytes", &[4, 16, 32]);
    deep(world, body_bytes)
}

/// Each message is a page of its own.
pub fn deep_large(world: &mut World) -> Verdict {
    let page_bytes = world.plan.config().page_bytes as u32;
    let body_bytes = world.choose("body bytes", &[page_bytes / 2, page_bytes + 1]);
    deep(world, body_bytes)
}

fn deep(world: &mut World, body_bytes: u32) -> Verdict {
    declare::queues(world, 0..1, no_arguments)?;
    stages::fill(world, world.plan.size, |_| Publish::to_queue(0, body_bytes))?.judge(world)?;
    stages::empty(world, 0..1)
}
