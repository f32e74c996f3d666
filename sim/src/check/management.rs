//! A management request is refused or carried out as the operator's rights demand, and is answered
//! once, with exactly what was there.

use std::collections::BTreeSet;

use leveret_core::QueueEvent;
use leveret_core::manage::*;

use super::{Checker, Seen, reads_may_wait};
use crate::model::{AdminRequest, ExpectedAnswer, Model, Phase, SeenCopy};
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
            Seen::Event(&What::RequestMade(index)) => drop(self.unanswered.insert(index)),
            Seen::Event(What::Stopped) if !self.unanswered.is_empty() => {
                broken!(NAME, "A stop leaves no request unanswered", "{:?} wait", self.unanswered);
            }
            Seen::Event(What::Died(_)) => self.unanswered.clear(),
            Seen::Event(&What::Answered(index, _)) if !self.unanswered.remove(&index) => {
                broken!(NAME, "A request is answered once", "number {index} was again");
            }
            Seen::Idle(usage) if !reads_may_wait(model, usage) => {
                // `controls` judges those that are meant to wait.
                let is_control = |&index: &usize| {
                    matches!(model.recording().requests[index].1, Request::Test(_))
                };
                let may_wait =
                    |index| is_control(index) && model.admin.pending().contains_key(index);
                if let Some(index) = self.unanswered.iter().find(|it| !may_wait(it)) {
                    broken!(NAME, "A request is answered", "number {index} waits");
                }
            }
            Seen::QueueEvent { event: QueueEvent::Show(_), .. }
                if model.admin.current().is_some_and(|it| it.is_unpredictable) => {}
            Seen::AdminFinished(AdminRequest { is_unpredictable: true, .. })
            | Seen::AdminAnswer {
                call: Some(AdminRequest { is_unpredictable: true, .. }), ..
            } => {}
            Seen::QueueEvent { queue, event: event @ (QueueEvent::Take | QueueEvent::Show(_)) } => {
                let call = model.admin.current().filter(|it| it.queue == Some(queue));
                let nth = if let QueueEvent::Show(nth) = event { nth as usize } else { 0 };
                let Some((call, position)) = call.zip(if event == QueueEvent::Take {
                    model.queue(queue).head()
                } else {
                    model.queue(queue).nth_shown(nth)
                }) else {
                    let name = &model.queue(queue).name;
                    broken!(
                        NAME,
                        "An operator sees only what is there and permitted",
                        "{name:?} gave more"
                    );
                };
                let is_in_turn = match call.request {
                    Request::Browse { .. } if call.has_waited && call.seen.is_empty() => true,
                    _ if call.first_offset.is_some() => {
                        call.next_in_stream(&model.engine) == Some(position)
                    }
                    _ => call.has_waited || nth == next_nth(call),
                };
                if call.seen.iter().any(|it| it.position == position) || !is_in_turn {
                    broken!(
                        NAME,
                        "An operator sees messages in order",
                        "number {nth} was out of turn"
                    );
                }
            }
            Seen::NextMessage => {
                let next =
                    model.admin.current().and_then(|it| it.next_message(&model.engine, &model.env));
                if !matches!(next, Some(Ok(_))) {
                    broken!(NAME, "A batch ends at its first refusal", "one went on to {next:?}");
                }
            }
            Seen::AdminFinished(call) => return check_work(model, call),
            Seen::AdminAnswer { call, answer, .. } => return check_answer(model, call, answer),
            _ => {}
        }
        Ok(())
    }
}

/// Where among the ready messages a request continues, if nothing else has changed them.
fn next_nth(call: &AdminRequest<'_>) -> usize {
    match (call.request, &call.expected) {
        (Request::Browse { skip, .. } | Request::BrowseDelayed { skip, .. }, _) => {
            *skip as usize + call.seen.len()
        }
        (_, Ok(ExpectedAnswer::Removed(removal))) => call.seen.len() - removal.count as usize,
        _ => 0,
    }
}

fn check_work(model: &Model<'_>, call: &AdminRequest<'_>) -> Verdict {
    if let Some((conn, _)) =
        model.sessions.connected().find(|(_, it)| it.must_close && it.phase <= Phase::Open)
    {
        let who = model.recording().label(conn, 0);
        broken!(
            NAME,
            "A connection ends with its user or vhost, or when told to",
            "{who}'s is open"
        );
    }
    let Some(queue) = call.queue.filter(|&id| model.engine.is_live(id) && call.expected.is_ok())
    else {
        return Ok(());
    };
    let (seen, left) = (call.seen.len(), model.queue(queue).ready_count());
    let is_plain = !call.has_waited && model.config().storage.is_none();
    let expected = match *call.request {
        Request::Get { .. } if model.queue(queue).is_paused => seen,
        Request::Get { count, .. } => count.min(seen + left),
        Request::Browse { count, .. } | Request::BrowseStream { count, .. }
            if call.first_offset.is_some() =>
        {
            count.min(
                seen + usize::from(
                    !call.has_waited && call.next_in_stream(&model.engine).is_some(),
                ),
            )
        }
        Request::Browse { count, skip, .. } | Request::BrowseDelayed { count, skip, .. }
            if !call.has_waited =>
        {
            count.min(call.ready.saturating_sub(skip as usize))
        }
        Request::Purge { count: Some(count), .. } if !call.has_waited => {
            call.ready.min(count as usize)
        }
        Request::Purge { count: Some(count), .. } => seen.min(count as usize),
        Request::Move { count, .. } => match &call.expected {
            Ok(ExpectedAnswer::Removed(it)) if it.count > count => count as usize,
            Ok(ExpectedAnswer::Removed(it))
                if it.count < count && it.stopped_by.is_none() && is_plain =>
            {
                call.ready
            }
            _ => seen.min(call.ready),
        },
        _ => seen,
    };
    if seen != expected {
        broken!(
            NAME,
            "An operator gets as many messages as asked for",
            "{seen} came for {expected}"
        );
    }
    Ok(())
}

fn check_answer(
    model: &Model<'_>,
    call: Option<&AdminRequest<'_>>,
    answer: &Result<Answer, Refusal>,
) -> Verdict {
    let never_begun = if model.env.is_shutting_down {
        Err(RefusalKind::Unavailable)
    } else {
        Ok(ExpectedAnswer::Messages)
    };
    let expected = call.map_or(&never_begun, |it| &it.expected);
    let (promise, fits) = match (expected, answer) {
        (Err(RefusalKind::Denied), Ok(_)) => ("A user does only what is permitted", false),
        (_, Err(refusal)) if refusal.reason.is_empty() => ("A refusal gives a reason", false),
        (Err(expected), Err(refusal)) => {
            ("A refusal is of the right kind", *expected == refusal.kind)
        }
        (
            Ok(ExpectedAnswer::Report(_) | ExpectedAnswer::Diagnosis(..) | ExpectedAnswer::Route),
            Ok(_),
        ) => return Ok(()),
        (Ok(ExpectedAnswer::Backup), Ok(Answer::Backup(_)))
        | (Ok(ExpectedAnswer::Life(_)), Ok(Answer::Life(_)))
        | (Ok(ExpectedAnswer::Found), Ok(Answer::Found(_)))
        | (Ok(ExpectedAnswer::Removed(_)), Ok(Answer::Removed(_))) => return Ok(()),
        (Ok(ExpectedAnswer::Exact(expected)), Ok(answer)) => {
            ("An answer tells what was done", expected == answer)
        }
        (
            Ok(ExpectedAnswer::Batch(it)),
            Ok(Answer::PublishedMany { count, unroutable, refusal }),
        ) => {
            let kind = refusal.as_ref().map(|it| it.kind);
            let has_waited = kind == Some(RefusalKind::Unavailable) && model.env.may_block();
            let is_empty = matches!(call, Some(AdminRequest { request: Request::PublishMany { messages, .. }, .. }) if messages.is_empty());
            let fits = (it.count, it.unroutable) == (*count, *unroutable)
                && (it.refusal == kind
                    || it.refusal.is_none() && (has_waited || it.next_refusal == kind))
                && (*count > 0 || kind.is_some() || is_empty);
            ("A batch says how many are published, and why the next is not", fits)
        }
        (Ok(ExpectedAnswer::Skipped(names)), Ok(Answer::Imported { skipped, left_out })) => {
            let is_named = |((_, name), text): (&(usize, String), &String)| {
                text.contains(&format!("'{name}'"))
            };
            let fits = names.len() == skipped.len()
                && names.iter().zip(skipped).all(is_named)
                && names.iter().map(|it| &it.0).eq(left_out);
            ("An import names what it leaves out", fits)
        }
        (Ok(ExpectedAnswer::Messages), Ok(Answer::Messages(reports))) => {
            let fits = call.is_some_and(|call| {
                call.seen.len() == reports.len()
                    && reports.iter().enumerate().all(|(nth, it)| is_listed(model, call, nth, it))
            });
            ("An operator sees messages as they are", fits)
        }
        _ => ("A request is refused if it must be, and only then", false),
    };
    if !fits {
        broken!(NAME, promise, "{answer:?} came for {expected:?}");
    }
    Ok(())
}

fn is_listed(model: &Model<'_>, call: &AdminRequest<'_>, nth: usize, it: &MessageReport) -> bool {
    let (passed, max_body_bytes) = match *call.request {
        Request::Browse { skip, max_body_bytes, .. }
        | Request::BrowseDelayed { skip, max_body_bytes, .. } => {
            (skip as usize + nth, max_body_bytes)
        }
        Request::Get { max_body_bytes, .. } | Request::BrowseStream { max_body_bytes, .. } => {
            (0, max_body_bytes)
        }
        _ => return false,
    };
    let seen = &call.seen[nth];
    let passed = if seen.place.is_some() { 0 } else { passed };
    is_shown(model, seen, max_body_bytes, it)
        && seen.ready.saturating_sub(passed + 1) as u64 == it.remaining
}

pub(super) fn is_shown(
    model: &Model<'_>,
    seen: &SeenCopy,
    max_body_bytes: usize,
    it: &MessageReport,
) -> bool {
    let message = model.message(seen.message);
    let body = &message.content.body;
    (message.exchange, message.key, &body[..body.len().min(max_body_bytes)])
        == (&*it.exchange, &*it.routing_key, &*it.body)
        && (body.len(), seen.due_in_ms) == (it.body_bytes, it.due_in_ms)
        && (seen.held_as, seen.place) == (it.held_as, it.stream)
        && (seen.state, &seen.death) == (it.state, &it.death)
        && message.difference(&it.properties, 0).is_none()
        && (seen.is_redelivered..=seen.may_be_redelivered).contains(&it.redelivered)
}
