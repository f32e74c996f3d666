//! Where the model cannot be trusted. Seeds stay within these limits, and a person's scenario may not.

use leveret_core::manage::Fault;
use leveret_core::{Config, TooManySteps};

use crate::panics::PANIC;
use crate::recording::{Recording, What};
use crate::scenario::Op;
use crate::scenario::op::{ChaosFault, Consume};
use crate::violation::NEVER_IDLE;
use crate::{Violation, expect};

/// Why `violation` may be the simulator's mistake and not the core's, if there is a reason.
pub(crate) fn doubt(violation: &Violation, recording: &Recording) -> Option<String> {
    let reason = match violation.checker {
        expect::NAME if violation.detail == expect::UNREACHED => "not all of its steps were taken",
        expect::NAME => return None,
        PANIC if violation.promise.contains(" at sim/") => "the simulator itself has panicked",
        PANIC => return None,
        _ if violation.promise == NEVER_IDLE => "it is too long, or the broker never becomes idle",
        _ => limit_passed(recording)?,
    };
    Some(format!("{reason}. What it found may be its own mistake: {violation}"))
}

fn limit_passed(recording: &Recording) -> Option<&'static str> {
    let (config, usual) = (&recording.config, Config::default());
    let count = |fits: fn(&Op) -> bool| recording.steps.iter().filter(|it| fits(&it.op)).count();
    let has = |fits| count(fits) > 0;
    let damages = count(|op| matches!(op, Op::Damage(_)));
    let mut faults = config.chaos.iter().flat_map(|it| &it.one_in);
    let crashes_on_purpose = faults.any(|it| it.0 == Fault::Crash)
        || has(|op| matches!(op, Op::Inject(it) if it.fault == ChaosFault::Crash));
    let has_own_limits = (config.max_queues, config.max_exchanges, config.max_bindings)
        != (usual.max_queues, usual.max_exchanges, usual.max_bindings);
    let has_own_ids = has(|op| matches!(op, Op::Publish(it) if it.id.is_some() || it.no_id));
    let limits = [
        (
            has(
                |op| matches!(op, Op::Disk(it) if it.changes_contents() || it.fault != Default::default()),
            ),
            "its script has the disk fail or lose data, and the model does not know which",
        ),
        (damages > 1, "it damages the disk in more than one place"),
        (damages > 0 && crashes_on_purpose, "it has both damage and a crash on purpose"),
        (
            damages > 0 && has_own_ids,
            "it has damage, and messages whose ids may not tell them apart",
        ),
        (
            has_own_limits && recording.is_managed(),
            "it has both operators and a limit on queues, exchanges or bindings",
        ),
        (
            has(|op| matches!(op, Op::Consume(it) if has_round_filter(it))),
            "the model knows no filter by a radius or a polygon",
        ),
        (has_costly_match(recording), "a regular expression has run into its limit on steps"),
    ];
    limits.into_iter().find(|it| it.0).map(|it| it.1)
}

fn has_round_filter(consume: &Consume) -> bool {
    let arguments = format!("{:?}", consume.args);
    ["geo-within-radius", "geo-polygon"].iter().any(|it| arguments.contains(it))
}

fn has_costly_match(recording: &Recording) -> bool {
    let words = TooManySteps.to_string();
    recording.events.iter().any(|event| match &event.what {
        What::Log(event) => event.to_string().contains(&words),
        What::Answered(_, answer) => matches!(&**answer, Err(it) if it.reason.contains(&words)),
        _ => false,
    })
}
