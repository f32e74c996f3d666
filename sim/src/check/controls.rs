//! The clock moves as far as a test asks, deadline by deadline, and a wait for a depth ends on
//! time.

use leveret_core::manage::{Request, TestControl};

use super::Seen;
use crate::model::{AdminRequest, Model};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "controls";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::AdminFinished(call)
            if call.expected.is_ok() && is_over(model, call) == Some(false) =>
        {
            broken!(
                NAME,
                "A control does all that it is asked to",
                "{:?} ended early",
                call.request
            );
        }
        Seen::Event(&What::ClockAdvanced(ms @ 1..)) => {
            let last_ms = model.clock_ms() + ms - 1;
            let mut queues = model.engine.live_queues();
            if let Some(queue) = queues.find(|it| {
                it.expires_at_ms().is_some_and(|ms| ms <= last_ms)
                    || it.next_retry(last_ms).is_some()
            }) {
                broken!(
                    NAME,
                    "The clock stops at each deadline",
                    "it passed one of {:?}",
                    queue.name
                );
            }
        }
        Seen::Idle(_) => {
            for call in
                model.admin.pending().values().filter(|it| matches!(it.request, Request::Test(_)))
            {
                // An advance continues in the next millisecond.
                let is_advancing =
                    matches!(call.request, Request::Test(TestControl::AdvanceClock { .. }));
                let may_wait = match is_advancing {
                    true => call.last_run_ms == model.now_ms(),
                    false => is_over(model, call) == Some(false),
                };
                if !may_wait {
                    broken!(
                        NAME,
                        "A control ends when its work is done",
                        "{:?} goes on",
                        call.request
                    );
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// `None` for a request that never waits.
fn is_over(model: &Model<'_>, call: &AdminRequest<'_>) -> Option<bool> {
    match call.request {
        Request::Test(TestControl::AdvanceClock { by_ms }) => Some(call.advanced_ms == *by_ms),
        Request::Test(TestControl::AwaitDepth { vhost, queue, depth, timeout_ms }) => Some(
            model.now_ms() >= call.began_ms.saturating_add(*timeout_ms)
                || model.engine.depth(vhost, queue) == Some(*depth)
                || !model.engine.topology().has_vhost(vhost),
        ),
        _ => None,
    }
}
