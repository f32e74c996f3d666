//! Dead letters are routed at once, and delayed messages when they are due.
//!
//! The model makes the copies, so their order and headers are judged when they are delivered.

use std::collections::BTreeMap;

use leveret_core::QueueEvent;

use super::{Checker, Seen, about, may_be_held, reads_may_wait};
use crate::model::{Model, Queue, QueueId};
use crate::violation::{Verdict, broken};

const NAME: &str = "republishing";

/// The pause between two rounds of tries.
const RETRY_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Republishing {
    tries: BTreeMap<QueueId, Tries>,
}

/// How often a queue has tried a held dead letter, and what that count was at each one's last try.
#[derive(Default)]
struct Tries {
    count: usize,
    latest_ms: u64,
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
                model.engine.topology().all_queues().try_for_each(|id| {
                    let (queue, tries) = (model.queue(id), self.tries.get(&id));
                    let is_overdue = |&position: &usize| {
                        let round_ms = tries.map_or(0, |it| it.latest_ms);
                        round_ms.max(queue.copy(position).tried_ms) + RETRY_MS <= clock_ms
                    };
                    let overdue = queue.held_dead_letters().find(is_overdue);
                    let due = queue.next_to_republish(clock_ms).or(overdue);
                    due.map_or(Ok(()), |position| left_behind(position, queue, model))
                })
            }
            _ => Ok(()),
        }
    }
}

impl Tries {
    /// They take turns. That is judged by tries and not by time,
    /// since a late timer delays every later round.
    fn add(&mut self, position: usize, queue: &Queue<'_>, model: &Model<'_>) -> Verdict {
        (self.count, self.latest_ms) = (self.count + 1, model.clock_ms());
        self.last.insert(position, self.count);
        if !self.count.is_multiple_of(queue.held_dead_letters().len()) {
            return Ok(());
        }
        let mut waited = |it| self.count - *self.last.entry(it).or_insert(self.count);
        let passed_over =
            queue.held_dead_letters().find(|&it| waited(it) > 2 * queue.copies().len());
        passed_over.map_or(Ok(()), |position| left_behind(position, queue, model))
    }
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
