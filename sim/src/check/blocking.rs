//! A publisher waits only while memory or disk is short, and is told when it starts and stops.

use leveret_core::Usage;
use leveret_core::wire::{FRAME_OVERHEAD_BYTES, Method};

use super::{Checker, Seen, entry};
use crate::model::{Model, Phase};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "blocking";

/// How long the broker may take to page out, to measure the disk, and to notify the client.
const GRACE_MS: u64 = 2_100;

#[derive(Default)]
pub(super) struct Blocking {
    publishers: Vec<Publisher>,
    disk_free_bytes: u64,
}

#[derive(Default)]
struct Publisher {
    is_notified: bool,
    /// Where in its input it waits, since when, and since when it has done so with no shortage.
    offset: usize,
    since_ms: Option<u64>,
    needless_since_ms: Option<u64>,
}

impl Checker<'_> for Blocking {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Event(What::Gauges(gauges)) => self.disk_free_bytes = gauges.disk_free_bytes,
            // The clock may jump, or memory and disk space come and go, between two idle moments.
            Seen::Event(&What::Step(index)) if !model.recording().steps[index].only_waits() => {
                for (conn, _) in model.sessions.connected() {
                    let publisher = entry(&mut self.publishers, conn);
                    (publisher.since_ms, publisher.needless_since_ms) = (None, None);
                }
            }
            Seen::Output(output) => {
                let is_notified = match output.item.method() {
                    Some(Method::ConnectionBlocked(_)) => true,
                    Some(Method::ConnectionUnblocked(_)) => false,
                    _ => return Ok(()),
                };
                let publisher = entry(&mut self.publishers, output.conn);
                if std::mem::replace(&mut publisher.is_notified, is_notified) == is_notified
                    || !model.connection(output.conn).wants_blocked
                {
                    broken!(
                        NAME,
                        "Blocked and unblocked take turns, for a client that asked for them",
                        "{} got one out of turn",
                        model.recording().label(output.conn, 0)
                    );
                }
            }
            Seen::Idle(usage) => {
                let listening = model
                    .sessions
                    .connected()
                    .filter(|(_, it)| it.phase == Phase::Open && !it.stalled);
                return listening
                    .into_iter()
                    .try_for_each(|(conn, _)| self.check_one(model, usage, conn));
            }
            _ => {}
        }
        Ok(())
    }
}

impl Blocking {
    fn check_one(&mut self, model: &Model<'_>, usage: &Usage, conn: Conn) -> Verdict {
        let (config, connection) = (model.config(), model.connection(conn));
        let (publisher, who) =
            (entry(&mut self.publishers, conn), || model.recording().label(conn, 0));
        let Some((offset, size_bytes)) = connection.next_content() else {
            if publisher.is_notified {
                broken!(NAME, "A publisher that may go on is told", "{} was not", who());
            }
            return Ok(());
        };
        if std::mem::replace(&mut publisher.offset, offset) != offset {
            (publisher.since_ms, publisher.needless_since_ms) = (None, None);
        }
        let limit_bytes = config.memory_limit_bytes;
        // The broker takes what it writes off its last measurement, so it may see less than there
        // is.
        let needed_bytes = 2 * (usage.memory_bytes + 2 * size_bytes) as u64;
        let is_short = usage.memory_bytes + size_bytes > limit_bytes - limit_bytes / 8
            || (config.storage.as_ref())
                .is_some_and(|it| self.disk_free_bytes < it.free_limit_bytes + needed_bytes);
        let now_ms = model.now_ms();
        publisher.needless_since_ms =
            (!is_short).then(|| publisher.needless_since_ms.unwrap_or(now_ms));
        let is_overdue = |since_ms: u64| now_ms > since_ms + GRACE_MS;
        if publisher.needless_since_ms.is_some_and(is_overdue) {
            broken!(
                NAME,
                "A publisher waits only for memory or disk",
                "{} waits with room in both",
                who()
            );
        }
        let since_ms = *publisher.since_ms.get_or_insert(now_ms);
        // With so low a limit, each heartbeat pauses the connection for unread replies, which
        // starts this wait again.
        let may_start_again =
            connection.heartbeat_ms > 0 && config.unread_replies_bytes < FRAME_OVERHEAD_BYTES;
        if is_overdue(since_ms)
            && connection.wants_blocked
            && !publisher.is_notified
            && !may_start_again
        {
            broken!(NAME, "A publisher that must wait is told", "{} was not", who());
        }
        Ok(())
    }
}
