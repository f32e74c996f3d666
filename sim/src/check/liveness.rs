//! Whenever the world is at rest, the broker has done all that it can.
//!
//! Faults excuse only the connection that they hit. The run ends with every fault healed and every
//! queue consumed, so this also shows that everything drains.

use leveret_core::Config;

use super::Seen;
use crate::model::{Model, Phase};
use crate::violation::{Verdict, broken};

const NAME: &str = "liveness";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Rest(usage) => {
            let config = &model.recording.config;
            let reads_may_wait =
                config.storage.is_some() && usage.memory_bytes > config.memory_limit_bytes / 2;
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
    let config = &model.recording.config;
    // `blocking` judges the publishers that wait.
    let publishers_may_wait = config.storage.is_some()
        || config.memory_limit_bytes < Config::default().memory_limit_bytes;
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
        for &id in &queue.consumers {
            let channel = model.consumers[id].channel;
            if !model.connections[model.channels[channel].conn].stalled
                && model.full_prefetch(id).is_none()
                && !model.may_hold_back(model.consumers[id].unacked)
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
