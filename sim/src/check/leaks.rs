//! The core's tables hold what the model's do, and nothing once all is closed and deleted.

use leveret_core::Usage;

use super::{Seen, deduplication};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "leaks";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Idle(usage) => {
            let topology = model.engine.topology();
            let (exchanges, bindings) = (topology.exchange_count(), topology.binding_count());
            let consumers = model.engine.live_queues().map(|queue| queue.consumers.len()).sum();
            let tables = [
                ("connections", usage.connections, model.sessions.connected().count()),
                ("queues", usage.queues, model.engine.live_queues().count()),
                ("exchanges", usage.exchanges, exchanges),
                ("bindings", usage.bindings, bindings),
                ("consumers", usage.consumers, consumers),
            ];
            if usage.timers > model.sessions.connected().count() + model.engine.all_queues().count()
            {
                broken!(NAME, "A timer has a connection or a queue", "{} are set", usage.timers);
            }
            if let Some((table, has, expected)) =
                tables.iter().find(|(_, has, expected)| has != expected)
            {
                let promise = format!("The broker keeps exactly the {table} that exist");
                broken!(NAME, promise, "it has {has} where there are {expected}");
            }
        }

        Seen::Emptied { usage, fresh } if *fresh != without_lasting(*usage, model) => {
            broken!(NAME, "An emptied broker holds no more than a new one", "it has {usage:?}");
        }
        _ => {}
    }
    Ok(())
}

/// A policy can give keys to a built-in exchange, which cannot be deleted. `lives` judges the steps of
/// traced messages, which outlast them.
fn without_lasting(mut usage: Usage, model: &Model<'_>) -> Usage {
    usage.memory_bytes = usage.memory_bytes.saturating_sub(deduplication::key_bytes(model));
    usage.trace_bytes = 0;
    usage
}
