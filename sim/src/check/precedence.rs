//! A single active consumer gets everything, and otherwise a higher priority with room comes first.

use leveret_core::Config;

use super::Seen;
use crate::model::{ConsumerId, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "precedence";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Delivery(delivery) = seen else { return Ok(()) };
    let Some(id) = delivery.handover.consumer else { return Ok(()) };
    if model.consumers[id].is_outranked {
        let promise = "A single active consumer gets no more once it is outranked";
        broken!(NAME, promise, "{}", delivery.describe(model));
    }
    let active = model.active_consumers(&model.queues[delivery.handover.queue]);
    let is_better = |&&other: &&ConsumerId| {
        model.consumers[other].priority > model.consumers[id].priority && has_room(model, other)
    };
    let (promise, other) = match active.iter().find(is_better) {
        _ if !active.contains(&id) => {
            ("Only the single active consumer gets deliveries", active[0])
        }
        Some(&other) => ("A consumer of higher priority is served first", other),
        None => return Ok(()),
    };
    let (what, other) = (delivery.describe(model), model.label(model.consumers[other].channel));
    broken!(NAME, promise, "{what} in place of {other}")
}

/// The model does not follow the limits on output and memory, so those must be out of reach.
pub(super) fn has_room(model: &Model<'_>, id: ConsumerId) -> bool {
    let (consumer, recording) = (&model.consumers[id], model.recording);
    let output = &recording.streams[model.channels[consumer.channel].conn].output;
    output.len() < recording.config.output_high_water_bytes
        && recording.config.memory_limit_bytes >= Config::default().memory_limit_bytes
        && model.full_prefetch(id).is_none()
}
