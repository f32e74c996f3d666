//! A requeued message waits exactly as long as its back-off.

use leveret_core::QueueEvent;

use super::{Seen, about, reads_may_wait};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "retries";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let clock_ms = model.clock_ms();
    match *seen {
        Seen::QueueEvent { queue, event: QueueEvent::Retry }
            if model.queue(queue).next_retry(clock_ms).is_none() =>
        {
            let name = &model.queue(queue).name;
            broken!(NAME, "A back-off lasts its time", "one in {name:?} ended early");
        }
        // The message may be in a stored list, which must be read first.
        Seen::Idle(usage) if !reads_may_wait(model, usage) => {
            model.engine.live_queues().try_for_each(|queue| {
                let Some(next_retry) = queue.next_retry(clock_ms) else { return Ok(()) };
                let fate = format!("is still in back-off in {:?}", queue.name);
                about(
                    (NAME, "A back-off ends on time"),
                    model,
                    queue.copy(next_retry).message,
                    fate,
                )
            })
        }
        _ => Ok(()),
    }
}
