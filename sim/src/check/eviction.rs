//! A client that leaves messages unfinished is closed if others wait for the memory that those
//! take, and only then.

use super::{Checker, Seen};
use crate::model::{Model, Phase};
use crate::violation::{Verdict, broken};

const NAME: &str = "eviction";

/// How long the broker may take to check again.
const GRACE_MS: u64 = 2_100;

#[derive(Default)]
pub(super) struct Eviction {
    /// When the broker last took a frame, from anyone.
    busy_ms: u64,
}

impl Checker<'_> for Eviction {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let config = model.config();
        let (share_bytes, all) =
            (config.memory_limit_bytes / 4, || model.sessions.connected().map(|it| it.0));
        match *seen {
            Seen::Frame(_) => self.busy_ms = model.now_ms(),
            Seen::Evicted(conn) => {
                // Several may be closed at once, so each is judged by what all held before.
                let held_bytes: usize =
                    all().map(|conn| model.sessions.reserved_bytes(conn, &model.engine)).sum();
                let is_one_of_many = model
                    .sessions
                    .connected()
                    .any(|(_, it)| it.phase > Phase::Open && it.since_ms == model.now_ms());
                if model.engine.stats.low_on_memory_since_ms().is_none()
                    || held_bytes <= share_bytes && !is_one_of_many
                {
                    let who = model.recording().label(conn, 0);
                    broken!(
                        NAME,
                        "A client is closed only for memory that others need",
                        "{who} was"
                    );
                }
            }
            Seen::Idle(_) => {
                let wait_ms = config.reservation_timeout_ms + GRACE_MS;
                if model
                    .engine
                    .stats
                    .low_on_memory_since_ms()
                    .is_some_and(|ms| ms.max(self.busy_ms) + wait_ms < model.now_ms())
                    && all()
                        .flat_map(|conn| model.sessions.unfinished(conn, &model.engine))
                        .sum::<usize>()
                        > 2 * share_bytes
                {
                    broken!(
                        NAME,
                        "Clients whose unfinished messages take memory that others need are closed",
                        "they are not"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}
