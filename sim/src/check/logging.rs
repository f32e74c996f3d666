//! The log reports each connection's start and end once, and blocking and unblocking alternately.
//! Everything but routine events is a warning.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use leveret_core::manage::Fault;
use leveret_core::wire::Method;
use leveret_core::{CloseReason, Config, Event};

use super::{Checker, Seen, is_for_shortage, reason_of};
use crate::model::{Model, Phase};
use crate::recording::Conn;
use crate::scenario::{Op, Step};
use crate::violation::{Verdict, broken};

const NAME: &str = "logging";

#[derive(Default)]
pub(super) struct Logging {
    /// The connections whose start, and those whose end, has been logged.
    opened: BTreeSet<Conn>,
    closed: BTreeSet<Conn>,
    /// The clients that have been told to wait for memory or disk.
    blocked: BTreeSet<Conn>,
    has_corruption: bool,
}

impl Checker<'_> for Logging {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(output) => match output.item.method() {
                Some(Method::ConnectionBlocked(it)) if is_for_shortage(it) => {
                    _ = self.blocked.insert(output.conn)
                }
                Some(Method::ConnectionUnblocked(_)) => _ = self.blocked.remove(&output.conn),
                _ => {}
            },
            Seen::Logged(event) if !self.follow(model, event) => {
                broken!(NAME, "The log is true, and says nothing twice", "it has: {event:?}");
            }
            Seen::Logged(event) if event.is_warning() == is_routine(event) => {
                broken!(NAME, "The log warns of what went wrong", "it misjudged: {event:?}");
            }
            Seen::Logged(event) => {
                let line = event.to_string();
                if let Some(fact) = facts(event).iter().find(|&it| !line.contains(it)) {
                    broken!(NAME, "A line of the log names its subject", "{line:?} lacks {fact:?}");
                }
            }
            Seen::Idle(_) => return self.check_nothing_is_missing(model),
            _ => {}
        }
        Ok(())
    }
}

/// What an operator needs from an event's line.
fn facts(event: &Event) -> Vec<String> {
    match event {
        Event::ConnectionOpened { peer, user, .. } => vec![peer.to_string(), format!("{user:?}")],
        Event::ConnectionClosed { peer, reason, .. } => {
            let cause = match reason {
                CloseReason::Exception(text) | CloseReason::LoginRefused(text) => {
                    format!("{text:?}")
                }
                CloseReason::MissedHeartbeats => "heartbeats".into(),
                CloseReason::Requested | CloseReason::Lost => " close".into(),
                _ => String::new(),
            };
            vec![peer.to_string(), cause]
        }
        Event::ChannelClosed { channel, text, .. } => {
            vec![format!("channel {channel} "), format!("{text:?}")]
        }
        Event::Recovered { queues, messages, clean, .. } => {
            let stop = if *clean { "clean" } else { "crash" };
            vec![format!("{messages} messages"), format!("{queues} queues"), stop.into()]
        }
        Event::Corruption(damage) => vec![format!("{} at offset {}", damage.file, damage.offset)],
        Event::MessagesLost { queue, count, .. } => {
            vec![format!("{queue:?}"), format!("{count} messages")]
        }
        Event::Fault { fault, queue, nth: nth @ 1.. } => {
            let counted = if matches!(fault, Fault::Redeliver | Fault::CancelConsumer) {
                "ack"
            } else {
                "publish"
            };
            vec![fault.name().into(), format!("{counted} {nth} "), format!("{queue:?}")]
        }
        Event::Fault { queue, .. } if !queue.is_empty() => vec![format!("{queue:?}")],
        Event::Audit(it) => {
            let author =
                it.user.iter().map(|it| format!("{it:?}")).chain(it.from.map(|it| it.to_string()));
            author.chain([it.change.action.into()]).collect()
        }
        Event::Method { peer, text, .. } => vec![peer.to_string(), text.clone()],
        Event::Blocked(shortage) => vec![reason_of(*shortage).into()],
        Event::DiskSlow { waited_ms, .. } | Event::DiskAnswers { waited_ms, .. } => {
            vec![format!(" {} s", waited_ms / 1000)]
        }
        _ => Vec::new(),
    }
}

fn is_routine(event: &Event) -> bool {
    match event {
        Event::ConnectionClosed { reason, .. } => *reason == CloseReason::Requested,
        _ => matches!(
            event,
            Event::ConnectionOpened { .. }
                | Event::Recovered { .. }
                | Event::Unblocked
                | Event::Audit(_)
                | Event::Method { .. }
                | Event::DiskAnswers { .. }
        ),
    }
}

impl Logging {
    /// Returns whether the event is true, and not a repeat.
    fn follow(&mut self, model: &Model<'_>, event: &Event) -> bool {
        match event {
            Event::ConnectionOpened { connection, peer, user, vhost, .. } => {
                let conn = model.recording().conn(*connection);
                let it = model.connection(conn);
                self.opened.insert(conn)
                    && (it.phase, it.user_name(), it.vhost) == (Phase::Open, user.clone(), vhost)
                    && model.recording().streams[conn].peer == *peer
            }
            Event::ConnectionClosed { connection, reason, .. } => {
                let conn = model.recording().conn(*connection);
                let it = model.connection(conn);
                self.closed.insert(conn)
                    && (*reason == CloseReason::WrongProtocol) == it.has_wrong_protocol
                    && (*reason != CloseReason::Lost || it.has_hung_up)
                    && (*reason != CloseReason::Chaos || it.fault().is_some())
                    && (*reason != CloseReason::DamagedOutput || self.has_corruption)
            }
            // With a sound disk the messages could be paged out.
            Event::InputDropped { connection, .. } => {
                let is_disk_fault = |it: &Step| {
                    matches!(
                        it.op,
                        Op::DiskSpace(_) | Op::DiskError(_) | Op::DiskHang(_) | Op::Pause(_)
                    )
                };
                model.connection(model.recording().conn(*connection)).has_hung_up
                    && model.env.has_reachable_memory_limit()
                    && (!model.env.has_storage()
                        || model.recording().steps.iter().any(is_disk_fault))
            }
            &Event::Blocked(shortage) => model.engine.stats.shortage() != Some(shortage),
            Event::Corruption(_) => {
                self.has_corruption = true;
                true
            }
            // One that now waits for memory is reported only if paging out does not soon free it.
            Event::DiskAnswers { .. } => {
                self.blocked.clear();
                true
            }
            Event::Unblocked => model.engine.stats.shortage().is_some(),
            _ => true,
        }
    }

    fn check_nothing_is_missing(&self, model: &Model<'_>) -> Verdict {
        // A publisher that is kept waiting for its unread replies does not count as blocked.
        let is_silent = model.engine.stats.shortage().is_none()
            && model.config().unread_replies_bytes >= Config::default().unread_replies_bytes;
        for (conn, it) in model.sessions.connected() {
            let is_missing = match it.phase.cmp(&Phase::Open) {
                Ordering::Less => false,
                Ordering::Equal => {
                    !self.opened.contains(&conn) || is_silent && self.blocked.contains(&conn)
                }
                Ordering::Greater => !self.closed.contains(&conn),
            };
            if is_missing {
                let who = model.recording().label(conn, 0);
                broken!(NAME, "The log reports starts, ends and blocking", "it is silent on {who}");
            }
        }
        if model.engine.stats.shortage().is_some()
            && model.sessions.open_connections().all(|it| it.next_content().is_none())
        {
            broken!(NAME, "The log reports when blocking ends", "it has not, and nobody waits");
        }
        Ok(())
    }
}
