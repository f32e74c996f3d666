//! Whenever nothing is in flight, the broker has done all that it can.
//!
//! A fault excuses only the connection that it hits. The run ends with every fault removed and
//! every queue consumed, so this also shows that everything drains.

use super::{Seen, about, reads_may_wait};
use crate::model::{Model, Phase};
use crate::violation::{Verdict, broken};

const NAME: &str = "liveness";

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match seen {
        Seen::Idle(usage) => {
            let reads_may_wait = reads_may_wait(model, usage);
            check_connections(model, reads_may_wait)?;
            if reads_may_wait { Ok(()) } else { check_queues(model) }
        }
        Seen::End { stopped: false } if model.env.is_shutting_down => {
            broken!(NAME, "A shutdown ends within the close timeout", "the broker is still running")
        }
        _ => Ok(()),
    }
}

fn check_connections(model: &Model<'_>, reads_may_wait: bool) -> Verdict {
    // `blocking` judges the publishers that wait.
    let publishers_may_wait = model.env.may_block();
    // Replies that were paged out count as unread until they have been read back.
    let has_low_reply_limit =
        model.config().unread_replies_bytes < model.config().memory_limit_bytes;
    for (conn, connection) in
        model.sessions.connected().filter(|(_, connection)| !connection.stalled)
    {
        let who = || model.recording().label(conn, 0);
        let may_wait = publishers_may_wait && connection.next_content().is_some()
            || reads_may_wait && (connection.is_at_get() || has_low_reply_limit);
        if (connection.has_frame() || connection.paused) && !may_wait {
            broken!(
                NAME,
                "The frames of a client that reads are taken",
                "{}'s frames are held back",
                who()
            );
        }
        // Its last output may be paged out. `timeouts` judges how long it stays then.
        if connection.phase == Phase::Finished && !reads_may_wait {
            broken!(NAME, "A finished connection is closed", "{}'s socket stays open", who());
        }
    }
    Ok(())
}

fn check_queues(model: &Model<'_>) -> Verdict {
    for queue in model.engine.live_queues().filter(|it| !it.is_paused) {
        for &id in queue.active_consumers() {
            let reader = model.consumer(id).reader.as_ref();
            let Some(head) = reader.map_or(queue.head(), |it| it.due(&model.engine)) else {
                continue;
            };
            let channel = model.consumer(id).channel;
            if !model.connection(model.channel(channel).conn).stalled
                && model.sessions.consumers().full_prefetch(id).is_none()
                && !model.consumer(id).is_outranked
                && !model
                    .sessions
                    .consumers()
                    .may_wait_for_memory(model.consumer(id).unacked, &model.env)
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
