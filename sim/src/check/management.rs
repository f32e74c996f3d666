//! A management request is refused or carried out as its maker's rights demand, and is answered
//! once, with exactly what was there.

use std::collections::BTreeSet;

use leveret_core::QueueEvent;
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
            Seen::Event(What::Stopped) if !self.unanswered.is_empty() => {
                broken!(NAME, "A stop leaves no request unanswered", "{:?} wait", self.unanswered);
            }
            Seen::Event(What::Died(_)) => self.unanswered.clear(),
            Seen::Event(&What::Answered(index, _)) if !self.unanswered.remove(&index) => {
                broken!(NAME, "A request is answered once", "number {index} was again");
            }
            Seen::Rest(usage) if !reads_may_wait(model, usage) => {
                // `controls` judges those that are meant to wait.
                let is_control =
                    |&index: &usize| matches!(model.recording.requests[index].1, Request::Test(_));
                let may_wait = |index| is_control(index) && model.errands.contains_key(index);
                if let Some(index) = self.unanswered.iter().find(|it| !may_wait(it)) {
                    broken!(NAME, "A request is answered", "number {index} waits");
                }
            }
            Seen::QueueEvent { deed: QueueEvent::Show(_), .. }
                if model.errands.get(&model.errand).is_some_and(|it| it.is_blurred) => {}
            Seen::Concluded(Errand { is_blurred: true, .. })
            | Seen::Told { errand: Some(Errand { is_blurred: true, .. }), .. } => {}
            Seen::QueueEvent { queue, deed: deed @ (QueueEvent::Take | QueueEvent::Show(_)) } => {
                let errand = model.errands.get(&model.errand).filter(|it| it.queue == Some(queue));
                let nth = if let QueueEvent::Show(nth) = deed { nth as usize } else { 0 };
                let Some((errand, position)) = errand.zip(if deed == QueueEvent::Take {
                    model.queues[queue].head()
                } else {
                    model.queues[queue].nth_shown(nth)
                }) else {
                    let name = &model.queues[queue].name;
                    broken!(
                        NAME,
                        "An operator sees only what is there and permitted",
                        "{name:?} gave more"
                    );
                };
                if errand.seen.iter().any(|it| it.position == position)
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
        (Request::Browse { skip, .. } | Request::BrowseDelayed { skip, .. }, _) => {
            *skip as usize + errand.seen.len()
        }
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
    let is_plain = !errand.has_waited && model.recording.config.storage.is_none();
    let due = match *errand.request {
        Request::Get { count, .. } => count.min(seen + left),
        Request::Browse { count, skip, .. } | Request::BrowseDelayed { count, skip, .. }
            if !errand.has_waited =>
        {
            count.min(errand.ready.saturating_sub(skip as usize))
        }
        Request::Purge { count: Some(count), .. } if !errand.has_waited => {
            errand.ready.min(count as usize)
        }
        Request::Purge { count: Some(count), .. } => seen.min(count as usize),
        Request::Move { count, .. } => match errand.due {
            Ok(Due::Answer(Answer::Count(moved))) if moved > count => count as usize,
            Ok(Due::Answer(Answer::Count(moved))) if moved < count && is_plain => {
                errand.ready.min(seen.max(1))
            }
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
        (Ok(Due::View(_) | Due::Diagnosis(..) | Due::Route), Ok(_)) => return Ok(()),
        (Ok(Due::Answer(due)), Ok(answer)) => ("An answer tells what was done", due == answer),
        (Ok(Due::Skipped(names)), Ok(Answer::Imported { skipped, left_out })) => {
            let is_named = |((_, name), text): (&(usize, String), &String)| {
                text.contains(&format!("'{name}'"))
            };
            let fits = names.len() == skipped.len()
                && names.iter().zip(skipped).all(is_named)
                && names.iter().map(|it| &it.0).eq(left_out);
            ("An import names what it leaves out", fits)
        }
        (Ok(Due::Messages), Ok(Answer::Messages(reports))) => {
            let fits = errand.is_some_and(|errand| {
                errand.seen.len() == reports.len()
                    && reports.iter().enumerate().all(|(nth, it)| is_shown(model, errand, nth, it))
            });
            ("An operator sees messages as they are", fits)
        }
        _ => ("A request is refused if it must be, and only then", false),
    };
    if !fits {
        broken!(NAME, promise, "{answer:?} came for {due:?}");
    }
    Ok(())
}

fn is_shown(model: &Model<'_>, errand: &Errand<'_>, nth: usize, it: &MessageReport) -> bool {
    let (passed, max_body_bytes) = match *errand.request {
        Request::Browse { skip, max_body_bytes, .. }
        | Request::BrowseDelayed { skip, max_body_bytes, .. } => {
            (skip as usize + nth, max_body_bytes)
        }
        Request::Get { max_body_bytes, .. } => (0, max_body_bytes),
        _ => return false,
    };
    let seen = &errand.seen[nth];
    let message = &model.messages[seen.message];
    let body = &message.content.body;
    (message.exchange, message.key, &body[..body.len().min(max_body_bytes)])
        == (&*it.exchange, &*it.routing_key, &*it.body)
        && (body.len(), seen.ready.saturating_sub(passed + 1) as u64, seen.due_in_ms)
            == (it.body_bytes, it.remaining, it.due_in_ms)
        && seen.held_as == it.held_as
        && message.difference(&it.properties, 0).is_none()
        && (seen.was_out..=seen.may_have_been_out).contains(&it.redelivered)
}
