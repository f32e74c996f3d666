//! The log shows each method that a chosen connection receives and sends, and none of another's.

use std::collections::VecDeque;

use leveret_core::Event;
use leveret_core::wire::{BasicAck, BasicNack, Method};

use super::{Checker, Seen, entry, reads_may_wait};
use crate::model::{Connection, Model, Phase};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "method-log";
const ALL_SHOWN: &str = "The log shows each method of a chosen connection";

/// A channel, and the method as text.
type Line = (u16, String);

#[derive(Default)]
pub(super) struct MethodLog {
    /// What has been logged for the frame that the broker takes next.
    received: Option<(Conn, Line)>,
    /// For each connection, the methods that are put out and not logged, and whether each must be.
    unlogged: Vec<VecDeque<(Line, bool)>>,
}

fn is_chosen(model: &Model<'_>, it: &Connection<'_>) -> bool {
    let (client, peer) = (it.client(0), it.streams.peer);
    let names = ["*".into(), client.user, client.name, peer.to_string(), peer.ip().to_string()];
    model.config().logged_connections.iter().any(|word| names.contains(word))
}

/// The history numbers confirms from 1.
fn as_sent<'m>(mut method: Method<'m>, model: &Model<'_>) -> Method<'m> {
    if let Method::BasicAck(BasicAck { delivery_tag, .. })
    | Method::BasicNack(BasicNack { delivery_tag, .. }) = &mut method
    {
        *delivery_tag += model.config().counter_starts.confirms;
    }
    method
}

impl Checker<'_> for MethodLog {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let recording = model.recording();
        if recording.config.logged_connections.is_empty() && recording.reconfigured.is_empty() {
            return Ok(());
        }
        match *seen {
            Seen::Logged(&Event::Method { connection, channel, is_sent, ref text, .. }) => {
                let (conn, line) = (recording.conn(connection), (channel, text.clone()));
                let it = model.connection(conn);
                let is_true = match is_sent {
                    true => self.take_sent(conn, &line),
                    false => self.received.replace((conn, line)).is_none(),
                };
                if !is_true || it.phase == Phase::Open && !is_chosen(model, it) {
                    broken!(
                        NAME,
                        "The log shows only what chosen connections do, in order",
                        "it has {text}"
                    );
                }
            }
            Seen::Frame(conn) => {
                let (it, logged) = (model.connection(conn), self.received.take());
                let is_due = logged.is_some() || it.phase == Phase::Open && is_chosen(model, it);
                let expected =
                    it.next_method().map(|(channel, it)| (conn, (channel, it.to_string())));
                if is_due && logged != expected {
                    broken!(NAME, ALL_SHOWN, "it has {logged:?} for {expected:?}");
                }
            }
            Seen::Output(output) if let Some(method) = output.item.method() => {
                let it = model.connection(output.conn);
                let is_due = it.phase == Phase::Open
                    && is_chosen(model, it)
                    && recording.reconfigured.is_empty();
                let line = (output.item.channel, as_sent(*method, model).to_string());
                entry(&mut self.unlogged, output.conn)
                    .push_back((line, is_due && output.item.channel > 0));
            }
            Seen::Event(What::Died(_) | What::Crashed) => self.received = None,
            Seen::Idle(usage) if !reads_may_wait(model, usage) => {
                for it in model.sessions.open_connections().filter(|it| !it.stalled) {
                    if let Some((line, _)) = entry(&mut self.unlogged, it.id).iter().find(|it| it.1)
                    {
                        broken!(NAME, ALL_SHOWN, "it lacks {line:?}");
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl MethodLog {
    /// Returns whether `line` is the next that must be logged, or comes before that.
    fn take_sent(&mut self, conn: Conn, line: &Line) -> bool {
        let unlogged = entry(&mut self.unlogged, conn);
        while unlogged.pop_front_if(|(other, is_due)| other != line && !*is_due).is_some() {}
        unlogged.pop_front().is_some_and(|it| it.0 == *line)
    }
}

#[cfg(test)]
mod tests {
    use leveret_core::Event;

    use crate::check::tests::assert_caught;
    use crate::recording::What;

    #[test]
    fn catches_a_missing_method_in_either_direction() {
        for name in ["basic.qos", "basic.qos-ok"] {
            assert_caught(
                "set logged-connections=[guest]; a1 qos",
                &format!("method-log: {}", super::ALL_SHOWN),
                |h| {
                    let is_it =
                        |log: &Event| matches!(log, Event::Method { text, .. } if text == name);
                    h.events.to_mut().retain(|it| !matches!(&it.what, What::Log(log) if is_it(log)))
                },
            );
        }
    }
}
