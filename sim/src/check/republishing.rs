//! Dead letters are routed at once, and delayed messages when they are due.
//!
//! The model makes the copies, so their order and headers are judged when they are delivered.

use leveret_core::QueueEvent;

use super::{Seen, about, may_be_held, reads_may_wait};
use crate::model::Model;
use crate::violation::{Verdict, broken};

const NAME: &str = "republishing";

/// How long a held dead letter may wait for its next try.
const RETRY_MS: u64 = 1_000;
/// How many tries may fail in that time before the rest wait for the next round.
const FAILURES: usize = 256;

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let clock_ms = model.clock_ms();
    match *seen {
        Seen::QueueEvent { queue, event }
            if match event {
                QueueEvent::Republish => model.queue(queue).next_to_republish(clock_ms).is_none(),
                QueueEvent::RepublishHeld(nth) => {
                    model.queue(queue).held_dead_letters().len() as u64 <= nth
                }
                _ => false,
            } =>
        {
            let name = &model.queue(queue).name;
            broken!(
                NAME,
                "Only what is dead or due is republished",
                "{name:?} sent something else"
            );
        }
        Seen::Idle(usage) if !reads_may_wait(model, usage) && !may_be_held(model, usage) => {
            model.engine.all_queues().try_for_each(|queue| {
                let wait_ms = RETRY_MS * (1 + queue.copies().len() / FAILURES) as u64;
                let overdue = queue
                    .held_dead_letters()
                    .find(|&it| queue.copy(it).tried_ms + wait_ms <= clock_ms);
                let Some(due) = queue.next_to_republish(clock_ms).or(overdue) else {
                    return Ok(());
                };
                let fate = format!("stays in {:?}", queue.name);
                about(
                    (NAME, "What is dead or due is republished"),
                    model,
                    queue.copy(due).message,
                    fate,
                )
            })
        }
        _ => Ok(()),
    }
}
