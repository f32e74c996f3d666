//! The report of a move or a deletion tells what became of each message that was chosen.

use std::collections::BTreeSet;

use leveret_core::manage::{Answer, MessageId, Obstacle, RemovalReport, Selection, Spans};

use super::Seen;
use crate::model::{AdminRequest, Destination, ExpectedAnswer, Model, Removal};
use crate::violation::{Verdict, broken};

const NAME: &str = "removal";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    // The answer waits for a sync, by when the queues may have changed.
    let Seen::AdminFinished(call) = *seen else { return Ok(()) };
    let (Ok(ExpectedAnswer::Removed(removal)), Some(Ok(Answer::Removed(actual)))) =
        (&call.expected, model.admin.answer_to(call.index))
    else {
        return Ok(());
    };
    let expected = expected_report(model, call, removal, actual);
    if expected != *actual {
        broken!(NAME, "A removal reports what it has done", "{actual:?} came for {expected:?}");
    }
    Ok(())
}

fn expected_report(
    model: &Model<'_>,
    call: &AdminRequest<'_>,
    removal: &Removal,
    actual: &RemovalReport,
) -> RemovalReport {
    let mut expected = removal.report();
    let is_possible = |it: &Obstacle| match it {
        Obstacle::SourceDeleted => call.queue.is_some_and(|id| !model.engine.is_live(id)),
        Obstacle::DiskFull => {
            model.env.has_storage()
                && !matches!(removal.to, Destination::Nowhere | Destination::Consumer)
        }
        _ => false,
    };
    expected.stopped_by = expected.stopped_by.or(actual.stopped_by.clone().filter(is_possible));
    (expected.progress.seen, expected.progress.total) =
        (call.dealt_with().len() as u64, call.total as u64);
    if let Some(selection) = &call.selection {
        // `search` judges these.
        expected.progress = actual.progress.clone();
        let gone = selection.ids.as_ref().map_or(0, |ids| count_gone(call, selection, ids, actual));
        expected.skipped.splice(..0, (gone > 0).then_some((Obstacle::Gone, gone)));
    }
    expected
}

/// The ids that the request has come to, and that no message has had.
fn count_gone(
    call: &AdminRequest<'_>,
    selection: &Selection,
    ids: &[MessageId],
    actual: &RemovalReport,
) -> u64 {
    let is_in = |spans: &Spans, id: &MessageId| spans.iter().any(|it| it.contains(&id.position));
    let passed = ids.iter().filter(|id| {
        selection.within.iter().all(|it| is_in(it, id)) && !is_in(&actual.progress.rest, id)
    });
    let found = call.dealt_with().iter().filter(|it| it.is_named).count();
    BTreeSet::from_iter(passed).len().saturating_sub(found) as u64
}
