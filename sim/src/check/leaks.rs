//! The core's tables hold what the model's do, and nothing once all is closed and deleted.

use super::Seen;
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "leaks";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Rest(usage) => {
            let (exchanges, bindings) = model.count_routes();
            let consumers = model.live_queues().map(|queue| queue.consumers.len()).sum();
            let tables = [
                ("connections", usage.connections, model.present().count()),
                ("queues", usage.queues, model.live_queues().count()),
                ("exchanges", usage.exchanges, exchanges),
                ("bindings", usage.bindings, bindings),
                ("consumers", usage.consumers, consumers),
            ];
            if usage.timers > model.present().count() + model.all_queues().count() {
                broken!(NAME, "A timer has a connection or a queue", "{} are set", usage.timers);
            }
            if let Some((table, has, due)) = tables.iter().find(|(_, has, due)| has != due) {
                let promise = format!("The broker keeps exactly the {table} that exist");
                broken!(NAME, promise, "it has {has} where there are {due}");
            }
        }
        Seen::Emptied { usage, fresh } if usage != fresh => {
            broken!(NAME, "An emptied broker holds no more than a new one", "it has {usage:?}");
        }
        _ => {}
    }
    Ok(())
}
