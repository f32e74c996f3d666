//! Whenever the world is at rest, the broker has done all that it can.
//!
//! Faults excuse only the connection that they hit. The run ends with every fault healed and every
//! queue consumed, so this also shows that everything drains.

use super::{Seen, about, reads_may_wait};
use crate::model::{Model, Phase};
use crate::violation::{Verdict, broken};

const NAME: &str = "liveness";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Rest(usage) => {
            let reads_may_wait = reads_may_wait(model, usage);
            check_connections(model, reads_may_wait)?;
            if reads_may_wait { Ok(()) } else { check_queues(model) }
        }
        Seen::End { stopped: false } if model.shutting_down => {
            broken!(NAME, "A shutdown ends within the close timeout", "the broker is still running")
        }
        _ => Ok(()),
    }
}

fn check_connections(model: &Model<'_>, reads_may_wait: bool) -> Verdict {
    // `blocking` judges the publishers that wait.
    let publishers_may_wait = model.may_block();
    for (conn, connection) in model.present().filter(|(_, connection)| !connection.stalled) {
        let who = || model.recording.label(conn, 0);
        let may_wait = publishers_may_wait && connection.next_content().is_some()
            || reads_may_wait && connection.is_at_get();
        if (connection.has_frame() || connection.paused) && !may_wait {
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
        for &id in model.active_consumers(queue) {
            let channel = model.consumers[id].channel;
            if !model.connections[model.channels[channel].conn].stalled
                && model.full_prefetch(id).is_none()
                && !model.consumers[id].is_outranked
                && !model.may_hold_back(model.consumers[id].unacked)
            {
                let promise = (NAME, "A waiting message goes to a consumer with room");
                let fate =
                    format!("stays in {:?} while {} waits", queue.name, model.label(channel));
                return about(promise, model, queue.copy(head).message, fate);
            }
        }
    }
    Ok(())
}
