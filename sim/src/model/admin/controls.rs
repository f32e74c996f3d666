//! Test controls: advancing the clock, waiting for a depth, resetting and injecting faults.

use leveret_core::manage::RefusalKind::{Invalid, NotFound};
use leveret_core::manage::{Answer, Fault, TestControl};

use super::definitions;
use super::rights::{AdminResult, ensure};
use crate::model::engine::Engine;
use crate::model::env::Env;
use crate::model::session::Sessions;

pub(super) fn begin<'a>(
    control: &TestControl,
    sessions: &mut Sessions<'a>,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> AdminResult<Answer> {
    Ok(match control {
        TestControl::AdvanceClock { .. } | TestControl::AwaitDepth { .. } => Answer::Done,
        TestControl::Reset { .. } => {
            sessions.mark_for_closing(|_| true);
            Answer::Done
        }
        TestControl::Inject { fault: Fault::CancelConsumer, queue } => {
            let queues = engine.live_queues();
            let chosen =
                queues.filter(|it| queue.as_ref().is_none_or(|name| name == it.shown_name()));
            let consumers: Vec<_> = chosen.flat_map(|it| it.consumers.clone()).collect();
            consumers.iter().for_each(|&id| sessions.cancel_by_broker(id, engine, env));
            Answer::Count(consumers.len() as u64)
        }
        TestControl::Inject { fault, .. } => {
            ensure(*fault != Fault::Crash || env.has_storage(), Invalid)?;
            Answer::Count(1)
        }
    })
}

/// Returns the answer of a control that knows it only at its end.
pub(super) fn finish<'a>(
    control: &'a TestControl,
    engine: &mut Engine<'a>,
    env: &Env<'a>,
) -> Option<AdminResult<Answer>> {
    match control {
        TestControl::AwaitDepth { vhost, queue, .. } => {
            Some(engine.depth(vhost, queue).map(Answer::Count).ok_or(NotFound))
        }
        TestControl::Reset { definitions } => {
            engine.reset(env.config());
            Some(definitions::import(definitions, engine, env).map(|_| Answer::Done))
        }
        _ => None,
    }
}
