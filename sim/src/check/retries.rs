//! A message that is given back sits out exactly its back-off.

use leveret_core::QueueEvent;

use super::{Seen, about};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "retries";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let clock_ms = model.clock_ms();
    match *seen {
        Seen::QueueEvent { queue, deed: QueueEvent::Retry }
            if model.queues[queue].rested(clock_ms).is_none() =>
        {
            let name = &model.queues[queue].name;
            broken!(NAME, "A back-off lasts its time", "one in {name:?} ended early");
        }
        Seen::Rest(_) => model.live_queues().try_for_each(|queue| {
            let Some(rested) = queue.rested(clock_ms) else { return Ok(()) };
            let fate = format!("still sits out in {:?}", queue.name);
            about((NAME, "A back-off ends on time"), model, queue.copy(rested).message, fate)
        }),
        _ => Ok(()),
    }
}
