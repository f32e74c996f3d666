//! A search or a removal looks at each message that it is about once and in order, and misses none
//! that stays in the queue. A search shows and counts exactly the matches.

use std::collections::BTreeMap;

use leveret_core::QueueEvent;
use leveret_core::manage::*;

use super::management::is_shown;
use super::{Seen, about};
use crate::model::{AdminRequest, ExpectedAnswer, Model, QueueId};
use crate::violation::{Verdict, broken};

const NAME: &str = "search";
const COMPLETE: (&str, &str) = (NAME, "A search misses no message that stays in its queue");

/// One request looks at no more messages than so many slices have.
const MAX_SLICES: usize = 16;

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::QueueEvent { queue, event: QueueEvent::ShowAt { ahead, position } } => {
            check_look(model, queue, ahead as usize, position)
        }
        Seen::AdminFinished(call) if call.expected.is_ok() => {
            match model.admin.answer_to(call.index) {
                Some(Ok(Answer::Found(report))) => {
                    check_progress(model, call, &report.progress, false)?;
                    check_matches(model, call, report)?;
                    check_ids(model, call, &report.messages)
                }
                Some(Ok(Answer::Removed(report))) if call.selection.is_some() => {
                    check_progress(model, call, &report.progress, report.stopped_by.is_some())
                }
                Some(Ok(Answer::Messages(all))) => check_ids(model, call, all),
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

fn is_in(spans: &Spans, position: u64) -> bool {
    spans.iter().any(|it| it.contains(&position))
}

fn check_look(model: &Model<'_>, id: QueueId, ahead: usize, position: u64) -> Verdict {
    let (queue, all) = (model.queue(id), model.queue(id).searchable());
    let call = model.admin.current().filter(|it| it.queue == Some(id) && it.expected.is_ok());
    let (Some(call), Some(selection), Some(&copy)) =
        (call, call.and_then(|it| it.selection.as_ref()), all.get(ahead))
    else {
        broken!(
            NAME,
            "A search sees only what is there and permitted",
            "{:?} gave more",
            queue.name
        );
    };
    let message = queue.copy(copy).message;
    if call.seen.last().is_some_and(|last| {
        queue.search_order(last.position) >= queue.search_order(copy) || last.at >= Some(position)
    }) {
        return about(
            (NAME, "A search sees each message once, in order"),
            model,
            message,
            "is not",
        );
    }
    if call.extent.first_later.is_some_and(|first| copy >= first)
        || selection.within.as_ref().is_some_and(|it| !is_in(it, position))
    {
        let promise = (NAME, "A search keeps to the messages that it set out to look at");
        return about(promise, model, message, "is not one");
    }
    check_none_missed(model, call, id, &all[..ahead])
}

fn check_none_missed(
    model: &Model<'_>,
    call: &AdminRequest<'_>,
    id: QueueId,
    passed: &[usize],
) -> Verdict {
    let (queue, last) = (model.queue(id), call.seen.last());
    // Those up to the last that it has seen were checked then.
    let is_new = |&&it: &&usize| {
        last.is_none_or(|last| queue.search_order(it) > queue.search_order(last.position))
    };
    let is_due = |&&it: &&usize| {
        call.extent.due.contains(&it) && !model.engine.is_only_with_consumer(id, it)
    };
    match passed.iter().rev().take_while(is_new).find(is_due) {
        Some(&missed) => about(COMPLETE, model, queue.copy(missed).message, "was passed over"),
        None => Ok(()),
    }
}

fn check_progress(
    model: &Model<'_>,
    call: &AdminRequest<'_>,
    it: &Progress,
    is_stopped: bool,
) -> Verdict {
    let (count, done) = match (call.request, &call.expected) {
        (Request::Remove { count, .. }, Ok(ExpectedAnswer::Removed(it))) => (*count, it.count),
        (Request::Search { count: 0, .. } | Request::Ack { .. }, _) => (u64::MAX, 0),
        (Request::Search { count, .. }, _) => (*count as u64, call.matches().count() as u64),
        _ => broken!(NAME, "An answer is of the kind that was asked for", "{it:?} came"),
    };
    let has_ids = call.selection.as_ref().is_some_and(|it| it.ids.is_some());
    let max_seen = if has_ids { usize::MAX } else { MAX_SLICES * model.config().slice_messages };
    let may_end = is_stopped || done == count || call.seen.len() == max_seen;
    if done > count || call.seen.len() > max_seen || !it.rest.is_empty() && !may_end {
        let (promise, seen) = ("A search ends at its limits, and not before", call.seen.len());
        broken!(NAME, promise, "it has seen {seen} and found {done}, and leaves {:?}", it.rest);
    }
    if let Some(id) = call.queue.filter(|&id| it.rest.is_empty() && model.engine.is_live(id)) {
        check_none_missed(model, call, id, &model.queue(id).searchable())?;
    }
    let is_true = (it.seen, it.total) == (call.dealt_with().len() as u64, call.total as u64)
        && call.seen.iter().filter_map(|it| it.at).all(|at| is_in(&it.all, at))
        && call.dealt_with().iter().filter_map(|it| it.at).all(|at| !is_in(&it.rest, at))
        && it.rest.iter().all(|span| is_in(&it.all, span.start) && is_in(&it.all, span.end - 1));
    if !is_true {
        let (seen, total) = (Vec::from_iter(call.seen.iter().filter_map(|it| it.at)), call.total);
        broken!(NAME, "A search says how far it has come", "{it:?} came for {seen:?} of {total}");
    }
    Ok(())
}

fn check_matches(model: &Model<'_>, call: &AdminRequest<'_>, report: &SearchReport) -> Verdict {
    let Request::Search { count, max_body_bytes, .. } = *call.request else { return Ok(()) };
    let mut groups = BTreeMap::<_, (u64, u64)>::new();
    for it in call.matches() {
        let (count, bytes) = groups.entry((it.death.clone(), it.state)).or_default();
        (*count, *bytes) =
            (*count + 1, *bytes + model.message(it.message).content.body.len() as u64);
    }
    let groups = groups.into_iter().map(|((death, state), (count, body_bytes))| MatchGroup {
        death,
        state,
        count,
        body_bytes,
    });
    let (groups, expected) = (Vec::from_iter(groups), Vec::from_iter(call.matches().take(count)));
    let fits = groups == report.groups
        && expected.len() == report.messages.len()
        && expected.iter().zip(&report.messages).all(|(seen, it)| {
            is_shown(model, seen, max_body_bytes, it)
                && (seen.at, it.remaining) == (Some(it.id.position), 0)
        });
    if !fits {
        let promise = "A search shows and counts exactly the matches";
        broken!(NAME, promise, "{report:?} came for {expected:?} in {groups:?}");
    }
    Ok(())
}

fn check_ids(model: &Model<'_>, call: &AdminRequest<'_>, reports: &[MessageReport]) -> Verdict {
    let (Some(queue), bookmarks) = (call.queue, &model.admin.bookmarks) else { return Ok(()) };
    for (seen, it) in call.matches().zip(reports).filter(|_| !call.is_unpredictable) {
        if bookmarks.id_of(queue, seen.position).is_some_and(|earlier| earlier != it.id) {
            let promise = (NAME, "A message keeps its id for as long as it stays in its queue");
            return about(promise, model, seen.message, format!("now has {:?}", it.id));
        }
    }
    Ok(())
}
