//! Only damage is called damage, and only a disk's error stops a process.
//!
//! Without this, a node that lost synced data by a mistake of its own would go unnoticed, since it
//! repairs itself from the others.

use leveret_cluster::{Event, Failure};
use leveret_sim_kit::{Verdict, Violation, require};

const CHECKER: &str = "integrity";

/// A copy that a new leader cuts short may leave a node without some files.
pub(crate) fn check_node_event(
    node: &str,
    event: &Event,
    was_damaged: bool,
    is_copying: bool,
) -> Verdict {
    let (is_right, promise) = match event {
        Event::LogDamaged(_) => (was_damaged, "A sound disk has a sound log"),
        Event::Repaired { .. } => (was_damaged || is_copying, "A sound disk needs no repair"),
        Event::BeyondRepair(_) => (false, "Damage to a minority is repaired"),
        Event::BadPeer(_) | Event::OtherCluster { .. } => (false, "Members understand each other"),
        _ => return Ok(()),
    };
    require!(is_right, promise, "{node} says: {event}");
    Ok(())
}

pub(crate) fn check_broker_event(node: &str, event: &leveret_core::Event) -> Verdict {
    use leveret_core::Event::*;
    require!(
        !matches!(event, Corruption(_) | MessagesLost { .. } | RecordsLost { .. } | UsersLost),
        "A broker never meets damage",
        "that of {node} says: {event}"
    );
    Ok(())
}

pub(crate) fn check_failure(node: &str, failure: &Failure, has_disk_failed: bool) -> Verdict {
    let is_of_disk = matches!(failure, Failure::Disk { .. });
    require!(
        is_of_disk && has_disk_failed,
        "Only a disk's error stops a node",
        "{node}: {failure}"
    );
    Ok(())
}

/// A broker's disk is the cluster, which never fails it.
pub(crate) fn check_broker_failure(node: &str, failure: &leveret_core::Failure) -> Verdict {
    let (promise, detail) =
        ("A broker never fails".into(), format!("that of {node} does: {failure}"));
    Err(Violation { checker: CHECKER, promise, detail })
}
