//! Whenever the world is at rest, the broker has done all that it can.
//!
//! Faults excuse only the connection that they hit. The run ends with every fault healed and every
//! queue consumed, so this also shows that everything drains.

use super::Seen;
use crate::model::{Model, Phase};
use crate::violation::{Verdict, broken};

const NAME: &str = "liveness";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Rest(_) => check_connections(model).and_then(|()| check_queues(model)),
        Seen::End { stopped: false } if model.shutting_down => {
            broken!(NAME, "A shutdown ends within the close timeout", "the broker is still running")
        }
        _ => Ok(()),
    }
}

fn check_connections(model: &Model<'_>) -> Verdict {
    for (conn, connection) in model.present().filter(|(_, connection)| !connection.stalled) {
        let who = || model.recording.label(conn, 0);
        if connection.has_frame() || connection.paused {
            broken!(NAME, "A client that reads is listened to", "{}'s frames are held back", who());
        }
        if connection.phase == Phase::Finished {
            broken!(NAME, "A finished connection is closed", "{}'s socket stays open", who());
        }
    }
    Ok(())
}

fn check_queues(model: &Model<'_>) -> Verdict {
    for queue in model.live_queues() {
        let Some(head) = queue.head() else { continue };
        for &id in &queue.consumers {
            let channel = model.consumers[id].channel;
            if !model.connections[model.channels[channel].conn].stalled
                && model.full_prefetch(id).is_none()
            {
                let name = model.messages[queue.copy(head).message].content.name();
                let detail = format!(
                    "{name} stays in {:?} while {} waits",
                    queue.name,
                    model.label(channel)
                );
                let promise = "A waiting message goes to a consumer with room".into();
                let mut violation = crate::Violation::new(NAME, promise, detail);
                violation.message = Some(name);
                return Err(violation);
            }
        }
    }
    Ok(())
}
