//! The life of a traced message has the steps that happened to it, in their order, and lacks none
//! unless the broker has run out of room for them. Tracing keeps to its share of memory.

use std::collections::BTreeMap;

use leveret_core::manage::{Answer, LifeEvent, LifeReport, LifeStep};

use super::{Checker, Seen};
use crate::model::{AdminRequest, ExpectedAnswer, ExpectedLife, Model, QueueId, Step};
use crate::violation::{Verdict, broken};

const NAME: &str = "lives";

const MAX_BYTES: usize = 64 << 20;
/// The most that one step may take, with its names and ids.
const STEP_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Lives {
    /// The lowest and the highest limit on memory so far. The steps may take a sixteenth of it.
    limits_bytes: Option<(usize, usize)>,
}

impl Checker<'_> for Lives {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let limit = model.config().memory_limit_bytes;
        let (lowest, highest) = self.limits_bytes.get_or_insert((limit, limit));
        (*lowest, *highest) = (limit.min(*lowest), limit.max(*highest));
        let room_bytes = |limit: usize| (limit / 16).min(MAX_BYTES);
        match *seen {
            Seen::Idle(usage) if usage.trace_bytes > 0 && !model.engine.lives.was_ever_on => {
                broken!(NAME, "Tracing that is off takes no memory", "{usage:?} has some")
            }
            Seen::Idle(usage) => {
                let (used, mut room) = (usage.trace_bytes, room_bytes(*highest));
                // Copies that wait have as much again, and the last of them may overshoot it.
                if usage.pending_copies > 0 {
                    let sizes = model.engine.messages().iter().map(|it| it.size_bytes());
                    room += room + STEP_BYTES + 2 * sizes.max().unwrap_or(0);
                }
                if used > room {
                    broken!(
                        NAME,
                        "Tracing keeps to its share of memory",
                        "it takes {used} of {room}"
                    );
                }
                Ok(())
            }
            Seen::AdminAnswer {
                call: Some(AdminRequest { expected: Ok(ExpectedAnswer::Life(life)), .. }),
                answer: Ok(Answer::Life(actual)),
                ..
            } => {
                let may_be_full = life.all_steps * STEP_BYTES > room_bytes(*lowest);
                check_life(model, life, actual, may_be_full)
            }
            _ => Ok(()),
        }
    }
}

fn is_step(model: &Model<'_>, expected: &Step, it: &LifeStep) -> bool {
    let properties = model.message(expected.message).properties();
    let mut event = it.event.clone();
    if let LifeEvent::Delivered { redelivered, .. } = &mut event {
        *redelivered &= !expected.may_be_redelivery;
    }
    (&expected.place, &expected.event, expected.copy.is_some())
        == (&it.place, &event, it.position.is_some())
        && (properties.message_id, properties.correlation_id)
            == (it.message_id.as_deref(), it.correlation_id.as_deref())
        && (expected.at_ms == it.at_ms || expected.is_sliced)
}

/// Returns the index of the expected step that each of the report's is.
fn pair(model: &Model<'_>, life: &ExpectedLife, actual: &LifeReport) -> Verdict<Vec<usize>> {
    let (mut paired, mut copies) = (Vec::new(), BTreeMap::<(QueueId, u64), usize>::new());
    // From the end, since it is the first steps that may have been forgotten.
    for it in actual.steps.iter().rev() {
        let is_its_copy = |step: &Step| {
            step.copy.zip(it.position).is_none_or(|((queue, copy), position)| {
                match copies.get(&(queue, position)) {
                    Some(&known) => known == copy,
                    None => !copies.iter().any(|it| (it.0.0, *it.1) == (queue, copy)),
                }
            })
        };
        let mut free = life.steps.iter().rev().filter(|it| !paired.contains(it.0));
        let Some((&index, step)) =
            free.find(|(_, step)| is_step(model, step, it) && is_its_copy(step))
        else {
            let all = Vec::from_iter(life.steps.values());
            broken!(NAME, "A life has only what has happened", "{it:?} is not among {all:?}");
        };
        copies.extend(step.copy.zip(it.position).map(|((queue, copy), at)| ((queue, at), copy)));
        paired.push(index);
    }
    paired.reverse();
    Ok(paired)
}

/// Whether a step has to be shown before another that the model has taken later.
fn must_precede(first: &Step, second: &Step) -> bool {
    let is_cause = matches!(
        first.event,
        LifeEvent::Published { .. }
            | LifeEvent::DeadLettered { .. }
            | LifeEvent::Released { .. }
            | LifeEvent::Moved { .. }
    );
    first.moment < second.moment && !first.is_sliced
        || first.copy.is_some() && first.copy == second.copy
        || is_cause && second.event == LifeEvent::Enqueued && !first.is_sliced
}

fn check_life(
    model: &Model<'_>,
    life: &ExpectedLife,
    actual: &LifeReport,
    may_be_full: bool,
) -> Verdict {
    let paired = pair(model, life, actual)?;
    for (nth, &later) in paired.iter().enumerate() {
        let is_overtaken =
            |&&it: &&usize| it < later && must_precede(&life.steps[&it], &life.steps[&later]);
        if let Some(earlier) = paired[nth..].iter().find(is_overtaken) {
            let [earlier, later] = [earlier, &later].map(|it| &life.steps[it].event);
            broken!(NAME, "A life is told in order", "{later:?} comes before {earlier:?}");
        }
    }
    let all = model.engine.lives.steps();
    let has_time =
        |ms| all.iter().any(|it| it.as_ref().is_none_or(|it| it.at_ms == ms || it.is_sliced));
    let is_true = (actual.since_ms == life.started_ms || may_be_full && has_time(actual.since_ms))
        && actual.is_tracing == life.is_tracing
        && (actual.steps.len() == LifeReport::MAX_STEPS || !actual.is_cut)
        && actual.steps.len() <= LifeReport::MAX_STEPS;
    if !is_true {
        let promise = "A life says whether tracing is on, and how far back it goes";
        broken!(NAME, promise, "{actual:?} came from a broker that started at {}", life.started_ms);
    }

    // The wall clock may have gone back, so this goes by the last step that is old enough.
    let is_old = |it: &Option<Step>| it.as_ref().is_some_and(|it| it.at_ms <= actual.since_ms);
    let forgotten = all.iter().rposition(is_old).filter(|_| may_be_full);
    let first_shown = paired.first().map(|it| &life.steps[it]).filter(|it| !it.is_sliced);
    let is_kept = |index: usize| {
        let is_after_shown = all[index]
            .as_ref()
            .zip(first_shown)
            .is_some_and(|(it, first)| it.moment > first.moment);
        is_after_shown || Some(index) > forgotten && !actual.is_cut
    };
    // A step that was noted only perhaps keeps its copy known only perhaps.
    let is_due = |&index: &usize| {
        let mut chain = std::iter::successors(Some(index), |&it| all[it].as_ref()?.needs);
        chain.all(is_kept)
    };
    match life.steps.keys().find(|it| !paired.contains(it) && is_due(it)) {
        Some(index) => {
            let (promise, missing) =
                ("A life lacks no step while there is room", &life.steps[index]);
            broken!(NAME, promise, "{missing:?} is not in {actual:?}")
        }
        None => Ok(()),
    }
}
