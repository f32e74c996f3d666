//! A queue drops from its head just as far as its length limit demands.
//!
//! A queue that refuses instead is judged by its nacks, in `confirms.rs`.

use leveret_core::QueueEvent;

use super::{Seen, reads_may_wait};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "overflow";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let too_long = match *seen {
        Seen::QueueEvent { queue, event: QueueEvent::Trim } if !model.queue(queue).must_trim() => {
            let name = &model.queue(queue).name;
            broken!(NAME, "Only a queue over its limit drops a message", "{name:?} dropped one");
        }
        Seen::QueueEvent { queue, event: QueueEvent::Trim } => {
            let (queue, name) = (model.queue(queue), &model.queue(queue).name);
            let deadline_ms = queue.head().and_then(|head| queue.expiry_ms(head));
            if queue.arguments.is_quorum() && deadline_ms.is_some_and(|ms| ms < model.clock_ms()) {
                broken!(
                    NAME,
                    "A quorum queue expires its head before it drops it",
                    "{name:?} did not"
                );
            }
            None
        }
        Seen::QueueEvent { queue, event: QueueEvent::Expire } => {
            let (queue, name) = (model.queue(queue), &model.queue(queue).name);
            if !queue.arguments.is_quorum() && queue.must_trim() {
                let promise = "A classic queue drops its head before it expires it";
                broken!(NAME, promise, "{name:?} did not");
            }
            None
        }
        // A consumer that is ready is served first, so that a limit of zero still feeds it.
        Seen::Delivery(delivery) if delivery.target.consumer.is_none() => {
            Some(model.queue(delivery.target.queue)).filter(|queue| queue.must_trim())
        }
        Seen::Idle(usage) if !reads_may_wait(model, usage) => {
            model.engine.live_queues().find(|queue| queue.must_trim())
        }
        _ => None,
    };
    if let Some(queue) = too_long {
        let (name, count) = (&queue.name, queue.ready_count());
        broken!(NAME, "A queue keeps to its length limit", "{name:?} holds {count} messages");
    }
    Ok(())
}
