//! Turns some scenarios into short ones that are taken again and again.

use crate::scenario::op::*;
use crate::scenario::{Settings, Step, StepKind};

const MAX_STEPS: usize = 30;
const MAX_MESSAGES: u32 = 5;

/// Keeps what is quick, and leaves the broker, the connections and the names as they were.
pub(super) fn shorten(steps: &mut Vec<Step>, settings: &mut Settings) {
    steps.retain_mut(|step| match &mut step.op {
        Op::Publish(it) => {
            (it.count, it.size) = (it.count.min(Some(MAX_MESSAGES)), it.size.min(5000));
            true
        }
        Op::DeclareQueue(it) => !it.queue.is_empty(),
        Op::Wait(it) => it.ms <= 1000,
        Op::Restart(_) | Op::Shutdown(_) | Op::AwaitDepth(_) | Op::Advance(_) => false,
        Op::Backup(_) | Op::Reconfigure(_) => false,
        Op::Reset(_) | Op::Blunder(_) => true,
        other => other.kind() == StepKind::Plain,
    });
    steps.truncate(MAX_STEPS);
    (settings.repeat, settings.record) = (true, false);
    settings.chaos.0.clear();
}
