//! A channel is closed when a delivery has waited too long for its ack.
//!
//! One that is closed too early shows as an exception for a client that keeps the rules.

use super::Seen;
use crate::model::Model;
use crate::violation::{Verdict, broken};

/// How long the broker may wait after it has resumed reading, since the acks may be unread.
const GRACE_MS: u64 = 1_000;

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    let Seen::Idle(_) = seen else { return Ok(()) };
    for id in model.sessions.open_channels() {
        let connection = model.connection(model.channel(id).conn);
        let has_listened = !connection.paused
            && connection.resumed_ms.is_none_or(|ms| ms + GRACE_MS <= model.now_ms());
        if has_listened
            && model.receiver(id).ack_deadline_ms().is_some_and(|ms| ms <= model.now_ms())
        {
            broken!("ack-timeouts", "A late ack closes its channel", "{} is open", model.label(id));
        }
    }
    Ok(())
}
