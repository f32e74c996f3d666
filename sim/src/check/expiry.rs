//! Messages and unused queues go when their time is up, and not before.

use leveret_core::QueueEvent;

use super::{Seen, about, may_be_held, reads_may_wait};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "expiry";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let clock_ms = model.clock_ms();
    match *seen {
        Seen::QueueEvent { queue, event } => {
            let (queue, name) = (model.queue(queue), &model.queue(queue).name);
            if event == QueueEvent::Expire && queue.expired_head(clock_ms).is_none() {
                broken!(
                    NAME,
                    "A message expires only when its time is up",
                    "one in {name:?} was early"
                );
            } else if event == QueueEvent::DeleteUnused
                && queue.expires_at_ms().is_none_or(|ms| clock_ms < ms)
            {
                broken!(NAME, "A queue expires only after going unused", "{name:?} went early");
            }
        }
        Seen::Delivery(delivery) => {
            let queue = model.queue(delivery.target.queue);
            let copy = delivery.position.map(|at| queue.copy(at));
            // Only a first delivery may come in the last millisecond.
            let grace_ms = u64::from(copy.is_some_and(|it| it.returns == 0));
            if let Some(deadline_ms) = delivery
                .position
                .and_then(|at| queue.expiry_ms(at))
                .filter(|&ms| ms + grace_ms <= clock_ms)
            {
                let (what, late_ms) = (delivery.describe(model), clock_ms - deadline_ms);
                broken!(NAME, "An expired message is not delivered", "{what} {late_ms} ms late");
            }
        }
        Seen::Idle(usage) => {
            for queue in model.engine.live_queues() {
                let name = &queue.name;
                if queue.expires_at_ms().is_some_and(|ms| ms <= clock_ms) {
                    broken!(NAME, "An unused queue expires on time", "{name:?} is still there");
                }
                if let Some(head) = queue.expired_head(clock_ms)
                    && !reads_may_wait(model, usage)
                    && !may_be_held(model, usage)
                {
                    let promise = (NAME, "A message at the head expires on time");
                    return about(
                        promise,
                        model,
                        queue.copy(head).message,
                        format!("stays in {name:?}"),
                    );
                }
            }
        }
        _ => {}
    }
    Ok(())
}
