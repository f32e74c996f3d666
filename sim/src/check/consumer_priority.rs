//! A single active consumer gets everything, and otherwise a higher priority with room comes first.

use super::Seen;
use crate::model::{ConsumerId, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "consumer-priority";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Delivery(delivery) = seen else { return Ok(()) };
    let Some(id) = delivery.target.consumer else { return Ok(()) };
    if model.consumer(id).is_outranked {
        let promise = "A single active consumer gets no more once it is outranked";
        broken!(NAME, promise, "{}", delivery.describe(model));
    }
    let active = model.queue(delivery.target.queue).active_consumers();
    let is_better = |&&other: &&ConsumerId| {
        model.consumer(other).priority > model.consumer(id).priority && has_room(model, other)
    };
    let (promise, other) = match active.iter().find(is_better) {
        _ if !active.contains(&id) => {
            ("Only the single active consumer gets deliveries", active[0])
        }
        Some(&other) => ("A consumer of higher priority is served first", other),
        None => return Ok(()),
    };
    let (what, other) = (delivery.describe(model), model.label(model.consumer(other).channel));
    broken!(NAME, promise, "{what} in place of {other}")
}

/// The model does not follow the limits on output and memory, so those must be out of reach.
pub(super) fn has_room(model: &Model<'_>, id: ConsumerId) -> bool {
    let (consumer, recording) = (model.consumer(id), model.recording());
    let conn = model.channel(consumer.channel).conn;
    !model.sessions.consumers().is_cleaning_up(conn)
        && !model.connection(conn).has_hung_up
        && recording.streams[conn].output.len() < recording.config.output_high_water_bytes
        && !model.env.has_reachable_memory_limit()
        && model.sessions.consumers().full_prefetch(id).is_none()
}
