//! Dead letters are routed at once, and delayed messages when they are due.
//!
//! The model makes the copies, so their order and headers are judged when they are delivered.

use std::collections::BTreeMap;

use leveret_core::QueueEvent;

use super::{Checker, Seen, about, may_be_held, reads_may_wait};
use crate::model::{Model, Queue, QueueId};
use crate::violation::{Verdict, broken};

const NAME: &str = "republishing";

/// How long a held dead letter may wait for its next try.
const RETRY_MS: u64 = 1_000;
/// How many tries may fail in that time before the rest wait for the next round.
const FAILURES: usize = 256;

#[derive(Default)]
pub(super) struct Republishing {
    tries: BTreeMap<QueueId, Tries>,
}

/// How often a queue has tried a held dead letter, and what that count was at each one's last try.
#[derive(Default)]
struct Tries {
    count: usize,
    last: BTreeMap<usize, usize>,
}

impl Checker<'_> for Republishing {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let clock_ms = model.clock_ms();
        match *seen {
            Seen::QueueEvent { queue, event: QueueEvent::Republish }
                if model.queue(queue).next_to_republish(clock_ms).is_none() =>
            {
                not_due(model.queue(queue))
            }
            Seen::QueueEvent { queue: id, event: QueueEvent::RepublishHeld(nth) } => {
                let queue = model.queue(id);
                match queue.held_dead_letters().nth(nth as usize) {
                    Some(position) => self.tries.entry(id).or_default().add(position, queue, model),
                    None => not_due(queue),
                }
            }
            Seen::Recovered { .. } => {
                self.tries.clear();
                Ok(())
            }
            Seen::Idle(usage) if !reads_may_wait(model, usage) && !may_be_held(model, usage) => {
                model.engine.all_queues().try_for_each(|queue| {
                    let due = queue.next_to_republish(clock_ms).or(overdue(queue, clock_ms));
                    due.map_or(Ok(()), |position| left_behind(position, queue, model))
                })
            }
            _ => Ok(()),
        }
    }
}

impl Tries {
    /// Where a round cannot try them all, they take turns. That is judged by tries and not by time,
    /// since a late timer delays every later round.
    fn add(&mut self, position: usize, queue: &Queue<'_>, model: &Model<'_>) -> Verdict {
        self.count += 1;
        self.last.insert(position, self.count);
        if !self.count.is_multiple_of(FAILURES) {
            return Ok(());
        }
        let mut waited = |it| self.count - *self.last.entry(it).or_insert(self.count);
        let passed_over =
            queue.held_dead_letters().find(|&it| waited(it) > 2 * queue.copies().len());
        passed_over.map_or(Ok(()), |position| left_behind(position, queue, model))
    }
}

/// A held dead letter that the last round should have tried.
fn overdue(queue: &Queue<'_>, clock_ms: u64) -> Option<usize> {
    let is_recent = |tried_ms: u64| tried_ms + RETRY_MS > clock_ms;
    let position = queue.held_dead_letters().find(|&it| !is_recent(queue.copy(it).tried_ms))?;
    let recent = queue.copies().iter().filter(|it| is_recent(it.tried_ms)).count();
    (recent < FAILURES).then_some(position)
}

fn not_due(queue: &Queue<'_>) -> Verdict {
    let name = &queue.name;
    broken!(NAME, "Only what is dead or due is republished", "{name:?} sent something else");
}

fn left_behind(position: usize, queue: &Queue<'_>, model: &Model<'_>) -> Verdict {
    let (promise, fate) =
        ("What is dead or due is republished", format!("stays in {:?}", queue.name));
    about((NAME, promise), model, queue.copy(position).message, fate)
}
