//! The log tells once of each connection's start and end, and of blocking in turns. It warns of
//! all but normal coming and going.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use leveret_core::wire::Method;
use leveret_core::{CloseReason, Config, Event};

use super::{Checker, Seen};
use crate::model::{Model, Phase};
use crate::recording::Conn;
use crate::violation::{Verdict, broken};

const NAME: &str = "logging";

#[derive(Default)]
pub(super) struct Logging {
    /// The connections whose start, and those whose end, the log has had.
    opened: BTreeSet<Conn>,
    closed: BTreeSet<Conn>,
    /// The clients that have been told to wait for memory or disk.
    told: BTreeSet<Conn>,
}

impl Checker<'_> for Logging {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        match *seen {
            Seen::Output(output) => match output.heard.method() {
                Some(Method::ConnectionBlocked(it)) if it.reason != "chaos" => {
                    _ = self.told.insert(output.conn)
                }
                Some(Method::ConnectionUnblocked(_)) => _ = self.told.remove(&output.conn),
                _ => {}
            },
            Seen::Logged(event) if !self.follow(model, event) => {
                broken!(NAME, "The log is true, and says nothing twice", "it has: {event:?}");
            }
            Seen::Logged(event) if event.is_warning() == is_routine(event) => {
                broken!(NAME, "The log warns of what went wrong", "it misjudged: {event:?}");
            }
            Seen::Rest(_) => return self.check_nothing_is_missing(model),
            _ => {}
        }
        Ok(())
    }
}

fn is_routine(event: &Event) -> bool {
    match event {
        Event::ConnectionClosed { reason, .. } => *reason == CloseReason::Requested,
        _ => matches!(
            event,
            Event::ConnectionOpened { .. } | Event::Recovered { .. } | Event::Unblocked
        ),
    }
}

impl Logging {
    /// Says whether the event is true, and news.
    fn follow(&mut self, model: &Model<'_>, event: &Event) -> bool {
        match event {
            Event::ConnectionOpened { connection, peer, user, vhost, .. } => {
                let conn = connection.0 as Conn;
                let it = &model.connections[conn];
                self.opened.insert(conn)
                    && (it.phase, it.user_name(), it.vhost()) == (Phase::Open, user.clone(), vhost)
                    && model.recording.streams[conn].peer == *peer
            }
            Event::ConnectionClosed { connection, reason, .. } => {
                let conn = connection.0 as Conn;
                let it = &model.connections[conn];
                self.closed.insert(conn)
                    && (*reason == CloseReason::WrongProtocol) == it.is_foreign
                    && (*reason != CloseReason::Lost || it.has_hung_up)
                    && (*reason != CloseReason::Chaos || it.strike.is_some())
            }
            &Event::Blocked(shortage) => model.shortage.is_none_or(|it| it.0 != shortage),
            Event::Unblocked => model.shortage.is_some(),
            _ => true,
        }
    }

    fn check_nothing_is_missing(&self, model: &Model<'_>) -> Verdict {
        // A publisher that is kept waiting for its unread replies does not count as blocked.
        let is_silent = model.shortage.is_none()
            && model.recording.config.unread_replies_bytes
                >= Config::default().unread_replies_bytes;
        for (conn, it) in model.present() {
            let is_missing = match it.phase.cmp(&Phase::Open) {
                Ordering::Less => false,
                Ordering::Equal => {
                    !self.opened.contains(&conn) || is_silent && self.told.contains(&conn)
                }
                Ordering::Greater => !self.closed.contains(&conn),
            };
            if is_missing {
                let who = model.recording.label(conn, 0);
                broken!(
                    NAME,
                    "The log tells of starts, ends and blocking",
                    "it is silent on {who}"
                );
            }
        }
        if model.shortage.is_some()
            && model.open_connections().all(|it| it.next_content().is_none())
        {
            broken!(NAME, "The log tells when blocking ends", "it has not, and nobody waits");
        }
        Ok(())
    }
}
