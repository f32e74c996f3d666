//! A management request is refused or carried out as its maker's rights demand, and is answered
//! once, with exactly what was there.

use std::collections::BTreeSet;

use leveret_core::Deed;
use leveret_core::manage::*;

use super::{Checker, Seen, reads_may_wait};
use crate::model::{Due, Errand, Model, Phase};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "management";

#[derive(Default)]
pub(super) struct Management {
    unanswered: BTreeSet<usize>,
}

impl Checker<'_> for Management {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(&What::Asked(index)) => drop(self.unanswered.insert(index)),
            Seen::Event(What::Died(_)) => self.unanswered.clear(),
            Seen::Event(&What::Answered(index, _)) if !self.unanswered.remove(&index) => {
                broken!(NAME, "A request is answered once", "number {index} was again");
            }
            Seen::Rest(usage) if !self.unanswered.is_empty() && !reads_may_wait(model, usage) => {
                broken!(NAME, "A request is answered", "numbers {:?} wait", self.unanswered);
            }
            Seen::Deed { queue, deed: deed @ (Deed::Take | Deed::Show(_)) } => {
                let errand = model.errands.get(&model.errand).filter(|it| it.queue == Some(queue));
                let nth = if let Deed::Show(nth) = deed { nth as usize } else { 0 };
                let Some((errand, position)) = errand.zip(model.queues[queue].ready().nth(nth))
                else {
                    let name = &model.queues[queue].name;
                    broken!(
                        NAME,
                        "An operator sees only what is there and permitted",
                        "{name:?} gave more"
                    );
                };
                if errand.seen.iter().any(|it| it.0 == position)
                    || !errand.has_waited && nth != next_nth(errand)
                {
                    broken!(
                        NAME,
                        "An operator sees messages in order",
                        "number {nth} was out of turn"
                    );
                }
            }
            Seen::Concluded(errand) => return check_work(model, errand),
            Seen::Told { errand, answer, .. } => return check_answer(model, errand, answer),
            _ => {}
        }
        Ok(())
    }
}

/// Where among the ready messages an errand goes on, if nothing else has changed them.
fn next_nth(errand: &Errand<'_>) -> usize {
    match (errand.request, &errand.due) {
        (Request::Browse { skip, .. }, _) => *skip as usize + errand.seen.len(),
        (_, Ok(Due::Answer(Answer::Count(moved)))) => errand.seen.len() - *moved as usize,
        _ => 0,
    }
}

fn check_work(model: &Model<'_>, errand: &Errand<'_>) -> Verdict {
    if let Some((conn, _)) = model.present().find(|(_, it)| it.is_doomed && it.phase <= Phase::Open)
    {
        let who = model.recording.label(conn, 0);
        broken!(
            NAME,
            "A connection ends with its user or vhost, or when told to",
            "{who}'s is open"
        );
    }
    let Some(queue) = errand.queue.filter(|&id| model.is_live(id) && errand.due.is_ok()) else {
        return Ok(());
    };
    let (seen, left) = (errand.seen.len(), model.queues[queue].ready_count());
    let due = match *errand.request {
        Request::Get { count, .. } => count.min(seen + left),
        Request::Browse { count, skip, .. } if !errand.has_waited => {
            count.min(errand.ready.saturating_sub(skip as usize))
        }
        Request::Move { count, .. } => match errand.due {
            Ok(Due::Answer(Answer::Count(moved))) if moved > count => count as usize,
            _ => seen.min(errand.ready),
        },
        _ => seen,
    };
    if seen != due {
        broken!(NAME, "An operator gets as many messages as asked for", "{seen} came for {due}");
    }
    Ok(())
}

fn check_answer(
    model: &Model<'_>,
    errand: Option<&Errand<'_>>,
    answer: &Result<Answer, Refusal>,
) -> Verdict {
    let unbegun =
        if model.shutting_down { Err(RefusalKind::Unavailable) } else { Ok(Due::Messages) };
    let due = errand.map_or(&unbegun, |it| &it.due);
    let (promise, fits) = match (due, answer) {
        (Err(RefusalKind::Denied), Ok(_)) => ("A user does only what is permitted", false),
        (Err(due), Err(refusal)) => ("A refusal is of the right kind", *due == refusal.kind),
        (Ok(Due::Answer(due)), Ok(answer)) => ("An answer tells what was done", due == answer),
        (Ok(Due::Queues(due)), Ok(Answer::Queues(reports))) => {
            let is_listed = |it: &QueueReport| {
                let counts = [
                    it.consumers as u64,
                    it.ready_messages,
                    it.ready_bytes,
                    it.unacked_messages,
                    it.back_off_messages,
                ];
                due.contains(&(it.spec.vhost.clone(), it.spec.name.clone(), counts))
            };
            (
                "A listing has exact counts, and only what the user may see",
                reports.len() == due.len() && reports.iter().all(is_listed),
            )
        }
        (Ok(Due::Messages), Ok(Answer::Messages(reports))) => {
            let seen = errand.map_or(&[][..], |it| &it.seen);
            let are_same = seen.iter().zip(reports).all(|(&(_, id, was_out), it)| {
                let message = &model.messages[id];
                (message.exchange, message.key, &*message.content.body)
                    == (&*it.exchange, &*it.routing_key, &*it.body)
                    && message.difference(&it.properties, 0).is_none()
                    && (it.redelivered || !was_out)
            });
            ("An operator sees messages as they are", are_same && seen.len() == reports.len())
        }
        _ => ("A request is refused if it must be, and only then", false),
    };
    if !fits {
        broken!(NAME, promise, "{answer:?} came for {due:?}");
    }
    Ok(())
}
