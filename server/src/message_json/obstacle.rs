//! Why messages were not moved or deleted. The command line words the sum of many answers the same way.

use leveret_core::manage::Obstacle;
use serde_json::{Value, json};

/// Its name, and the queue that it is about.
pub(crate) fn cause(obstacle: &Obstacle) -> (&'static str, Option<&str>) {
    match obstacle {
        Obstacle::Gone => ("gone", None),
        Obstacle::Unacked => ("unacked", None),
        Obstacle::Expired => ("expired", None),
        Obstacle::NotDead => ("not_dead", None),
        Obstacle::TargetFull(queue) => ("target_full", Some(queue)),
        Obstacle::TargetMissing(queue) => ("target_missing", Some(queue)),
        Obstacle::SourceDeleted => ("source_deleted", None),
        Obstacle::DiskFull => ("disk_full", None),
    }
}

/// `done` is such as "moved".
pub(crate) fn skipped(cause: &str, queue: Option<&str>, count: u64, done: &str) -> Value {
    let subject = if count == 1 { "message was" } else { "messages were" };
    let mut entry = explain(cause, queue, count == 1, &format!("{count} {subject} not {done}"));
    entry["count"] = count.into();
    entry
}

pub(crate) fn stopped_by(obstacle: &Obstacle, done: &str) -> Value {
    let (cause, queue) = cause(obstacle);
    explain(cause, queue, true, &format!("The rest was not {done}"))
}

fn explain(cause: &str, queue: Option<&str>, is_one: bool, outcome: &str) -> Value {
    let (they_have, them) = if is_one { ("it has", "it") } else { ("they have", "them") };
    let name = queue.unwrap_or_default();
    let reason = match cause {
        "gone" => format!("{they_have} left the queue already"),
        "unacked" => format!("a consumer holds {them} unacked"),
        "expired" => format!("{they_have} expired"),
        "back_off" => format!("only --state back_off takes {them} out of a back-off"),
        "not_dead" => format!("{they_have} not died in another queue"),
        "target_full" => format!("the queue '{name}' is full"),
        "target_missing" => format!("the queue '{name}' does not exist"),
        "source_deleted" => "this queue has been deleted".into(),
        "disk_full" => "the broker is low on disk space".into(),
        of_a_newer_broker => format!("of {of_a_newer_broker}"),
    };
    let mut entry = json!({"cause": cause, "sentence": format!("{outcome}, because {reason}.")});
    if let Some(queue) = queue {
        entry["queue"] = queue.into();
    }
    entry
}
