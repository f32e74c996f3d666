//! The clock moves as far as a test asks, deadline by deadline, and a wait for a depth ends on time.

use leveret_core::manage::{Request, TestControl};

use super::Seen;
use crate::model::{Errand, Model};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "controls";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Concluded(errand) if errand.due.is_ok() && is_over(model, errand) == Some(false) => {
            broken!(
                NAME,
                "A control does all that it is asked to",
                "{:?} ended early",
                errand.request
            );
        }
        Seen::Event(&What::Skipped(ms @ 1..)) => {
            let last_ms = model.clock_ms() + ms - 1;
            let mut queues = model.live_queues();
            if let Some(queue) = queues.find(|it| {
                it.lapses_ms().is_some_and(|ms| ms <= last_ms) || it.rested(last_ms).is_some()
            }) {
                broken!(
                    NAME,
                    "The clock stops at each deadline",
                    "it passed one of {:?}",
                    queue.name
                );
            }
        }
        Seen::Rest(_) => {
            for errand in model.errands.values().filter(|it| matches!(it.request, Request::Test(_)))
            {
                // The clock goes on at the next millisecond.
                let is_advancing =
                    matches!(errand.request, Request::Test(TestControl::AdvanceClock { .. }));
                let may_wait = match is_advancing {
                    true => errand.attended_ms == model.now_ms,
                    false => is_over(model, errand) == Some(false),
                };
                if !may_wait {
                    broken!(
                        NAME,
                        "A control ends when it has done",
                        "{:?} goes on",
                        errand.request
                    );
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// `None` for a request that never waits.
fn is_over(model: &Model<'_>, errand: &Errand<'_>) -> Option<bool> {
    match errand.request {
        Request::Test(TestControl::AdvanceClock { by_ms }) => Some(errand.skipped_ms == *by_ms),
        Request::Test(TestControl::AwaitDepth { vhost, queue, depth, timeout_ms }) => Some(
            model.now_ms >= errand.began_ms + timeout_ms
                || model.depth(vhost, queue) == Some(*depth)
                || !model.has_vhost(vhost),
        ),
        _ => None,
    }
}
