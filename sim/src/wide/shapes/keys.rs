//! More keys for deduplication than memory can hold.

use leveret_core::wire::{OwnedTable, Value};

use crate::violation::Verdict;
use crate::wide::peer::{Publish, Then};
use crate::wide::world::World;
use crate::wide::{declare, stages};

/// Far fewer than fit, so that the broker must know them all.
const RETRIED: u32 = 100;

/// Each message has a new key. The last ones are then published again, after any restart.
pub fn flood(world: &mut World) -> Verdict {
    let is_at_exchange = world.choose("at an exchange", &[false, true]);
    let width = world.choose("key bytes", &[8, 36, 250]);
    let arguments = OwnedTable::new()
        .with("x-message-deduplication", Value::Bool(true))
        .with("x-cache-ttl", Value::U32(60_000));
    let [of_queue, of_exchange] = [!is_at_exchange, is_at_exchange]
        .map(|it| if it { arguments.clone() } else { OwnedTable::new() });
    declare::queues(world, 0..1, |_| of_queue.clone())?;
    declare::exchange(world, "once", "fanout", &of_exchange)?;
    declare::bind_all(world, "once", 0..1)?;

    let message = |index: u32| Publish {
        exchange: "once",
        headers: Some(
            OwnedTable::new()
                .with("x-deduplication-header", Value::text(&format!("{index:0width$}"))),
        ),
        ..Publish::to_queue(0, 16)
    };
    let size = world.plan.size;
    stages::fill(world, size, message)?;
    let restart = world.restart.take();
    stages::fill(world, RETRIED, |index| message(size + index))?;
    world.restart = restart;
    world.restart_if_planned()?;
    stages::fill(world, RETRIED, |index| Publish { queues: Vec::new(), ..message(size + index) })?;
    stages::drain(world, 0..1, Then::AckTogether)
}
