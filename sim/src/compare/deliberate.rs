//! The one list of deliberate differences from RabbitMQ. Each is a row of `docs/compatibility.md`.
//!
//! None excuses a scenario outright. The scenario is rewritten to avoid the difference and played
//! again, so that a fault behind it is still found.

use super::Difference;
use crate::scenario::{Op, Scenario, Table, Value};

pub(super) struct Deliberate {
    /// The first cell of its row.
    pub subject: &'static str,
    /// Rewrites the steps that led to a difference, if this could be its cause.
    rewrite: fn(&Difference, &mut [&mut Op]),
}

impl Deliberate {
    /// The scenario without what could have caused the difference, if it has any such thing.
    pub fn avoid(&self, difference: &Difference) -> Option<Scenario> {
        let mut scenario = difference.scenario.clone();
        (self.rewrite)(
            difference,
            &mut Vec::from_iter(scenario.steps.iter_mut().map(|it| &mut it.op)),
        );
        (scenario != difference.scenario).then_some(scenario)
    }
}

/// One that generated scenarios do not meet, or that [`observation`](super::observation) leaves out.
const fn unseen(subject: &'static str) -> Deliberate {
    Deliberate { subject, rewrite: |_, _| () }
}

pub(super) const DELIBERATE: &[Deliberate] = &[
    unseen("Server properties"),
    Deliberate {
        subject: "Priorities in a quorum queue",
        rewrite: |difference, ops| {
            if has_quorum_queue(ops) && difference.fields().contains("priority") {
                for op in ops {
                    if let Op::Publish(it) = op {
                        it.priority = it.priority.map(|it| it.min(4));
                    }
                }
            }
        },
    },
    Deliberate {
        subject: "`x-delivery-limit`",
        rewrite: |difference, ops| {
            if let Some(Op::DeclareQueue(it)) = ops.last_mut()
                && difference.shows("code=406")
                && !is_quorum(&it.args)
            {
                it.args.0.retain(|(key, _)| key != "x-delivery-limit");
            }
        },
    },
];

fn is_quorum(arguments: &Table) -> bool {
    arguments.0.contains(&("x-queue-type".into(), Value::Text("quorum".into())))
}

fn has_quorum_queue(ops: &[&mut Op]) -> bool {
    ops.iter().any(|op| match op {
        Op::DeclareQueue(it) => is_quorum(&it.args),
        Op::PutVhost(it) => it.queue_type.as_deref() == Some("quorum"),
        _ => false,
    })
}
