//! The broker drops a connection when its time is up, and not before, and sends its heartbeats.

use leveret_core::DiskRequest;

use super::{Checker, Seen, entry};
use crate::model::{Connection, Model, Phase};
use crate::recording::What;
use crate::violation::{Verdict, broken};

const NAME: &str = "timeouts";

#[derive(Default)]
pub(super) struct Timeouts {
    /// For each connection, when the broker last put something out.
    sent_ms: Vec<u64>,
    /// When the disk last read what may have been paged-out output, which is written only then.
    read_ms: u64,
}

/// When the broker may drop a connection, and by when it must have.
fn window_ms(model: &Model<'_>, connection: &Connection<'_>) -> (u64, u64) {
    let (config, interval_ms) = (model.config(), connection.heartbeat_ms);
    let limit_ms = match connection.phase.cmp(&Phase::Open) {
        std::cmp::Ordering::Less => connection.since_ms + config.handshake_timeout_ms,
        std::cmp::Ordering::Equal => u64::MAX,
        std::cmp::Ordering::Greater => connection.since_ms + config.close_timeout_ms,
    };
    if interval_ms == 0 || connection.paused || connection.phase > Phase::Open {
        return (limit_ms, limit_ms);
    }
    let silent_ms = |intervals| limit_ms.min(connection.received_ms + intervals * interval_ms);
    (silent_ms(2), silent_ms(3))
}

impl Checker<'_> for Timeouts {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(output) => *entry(&mut self.sent_ms, output.conn) = model.now_ms(),
            Seen::Event(What::Disk(done))
                if matches!(done.request, DiskRequest::Read { .. })
                    && model.env.has_reachable_memory_limit() =>
            {
                self.read_ms = model.now_ms();
            }
            Seen::Dropped(conn) if model.now_ms() < window_ms(model, model.connection(conn)).0 => {
                let who = model.recording().label(conn, 0);
                broken!(
                    NAME,
                    "A connection is dropped only when its time is up",
                    "{who}'s was not"
                );
            }
            Seen::Idle(_) => {
                for (conn, connection) in model.sessions.connected() {
                    let who = || model.recording().label(conn, 0);
                    if model.now_ms() >= window_ms(model, connection).1 {
                        broken!(
                            NAME,
                            "A connection whose time is up is dropped",
                            "{} lingers",
                            who()
                        );
                    }
                    let sent_ms = *entry(&mut self.sent_ms, conn);
                    let sent_ms = sent_ms.max(connection.stall_ms).max(self.read_ms);
                    if connection.phase == Phase::Open
                        && !connection.stalled
                        && (1..model.now_ms() - sent_ms).contains(&connection.heartbeat_ms)
                    {
                        let quiet_ms = model.now_ms() - sent_ms;
                        broken!(
                            NAME,
                            "Heartbeats are sent",
                            "{} has had none for {quiet_ms} ms",
                            who()
                        );
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
