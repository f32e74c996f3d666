//! Chaos strikes only when and where it is asked to, and then does what its log says.
//!
//! The model follows each fault, so the other checkers show that it breaks no promise.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::Event;
use leveret_core::manage::{Fault, Request, TestControl};
use leveret_core::wire::Method;

use super::{Checker, Output, Seen};
use crate::model::{Chance, Errand, HOLD_MS, Model, Phase, Strike};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "chaos";
const ASKED_FOR: &str = "Only a fault that is asked for strikes";
const AS_LOGGED: &str = "A fault does what the log says";

#[derive(Default)]
pub(super) struct Chaos {
    /// How many publishes and acks each queue has had.
    counts: BTreeMap<(bool, String), u64>,
    /// The injected faults that wait, each for any queue or for one.
    armed: Vec<(Fault, Option<String>)>,
    /// The connections that have yet to hear that they are blocked.
    untold: BTreeSet<Conn>,
    /// The log has told of a crash that has not yet come.
    owes_crash: bool,
}

/// The queues that the broker names count as one.
fn pool(queue: &str) -> String {
    if queue.starts_with("amq.") { "amq." } else { queue }.into()
}

impl Checker<'_> for Chaos {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let who = |conn| model.recording.label(conn, 0);
        match *seen {
            Seen::Event(What::Died(_)) => *self = Self::default(),
            Seen::Concluded(Errand { request: Request::Test(control), due: Ok(_), .. }) => {
                match control {
                    TestControl::Reset { .. } => {
                        *self = Self { owes_crash: self.owes_crash, ..Self::default() };
                    }
                    TestControl::Inject { fault, queue }
                        if !matches!(fault, Fault::CancelConsumer | Fault::Crash) =>
                    {
                        self.armed.push((*fault, queue.clone()));
                    }
                    _ => {}
                }
            }
            Seen::Logged(Event::Fault { fault: Fault::Crash, .. }) => self.owes_crash = true,
            Seen::Event(What::Crashed) if !std::mem::take(&mut self.owes_crash) => {
                broken!(NAME, ASKED_FOR, "the broker crashed");
            }
            Seen::Rest(_) if self.owes_crash => {
                broken!(NAME, AS_LOGGED, "the broker did not crash");
            }
            Seen::Chance(chance) => return self.review(model, chance),
            Seen::Output(output) => return self.hear(model, output),
            Seen::Forgotten(conn) => {
                let connection = &model.connections[conn];
                if !connection.has_hung_up && !connection.strike.is_some_and(Strike::cuts) {
                    broken!(NAME, "Only a fault cuts a connection", "{}'s was cut", who(conn));
                }
            }
            Seen::Frame(conn) => {
                let connection = &model.connections[conn];
                let is_barred =
                    |it: Strike| it.cuts() || it.holds_at(model.now_ms) && !connection.has_hung_up;
                if connection.phase == Phase::Open && connection.strike.is_some_and(is_barred) {
                    broken!(
                        NAME,
                        "A connection that is struck goes no further",
                        "{}'s did",
                        who(conn)
                    );
                }
            }
            Seen::Rest(_) => {
                for (conn, it) in model.present().filter(|(_, it)| it.phase == Phase::Open) {
                    if it.strike.is_some_and(Strike::cuts) || self.untold.contains(&conn) {
                        broken!(NAME, AS_LOGGED, "{} did not notice", who(conn));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Chaos {
    fn review(&mut self, model: &Model<'_>, chance: &Chance) -> Verdict {
        let Chance { is_ack, queues, possible, fault, .. } = chance;
        let rates = model.recording.config.chaos.as_ref().map_or(&[][..], |it| &it.one_in);
        let count = |counts: &BTreeMap<_, u64>, queue| {
            counts.get(&(*is_ack, pool(queue))).copied().unwrap_or(0)
        };
        let before = fault.as_ref().map_or(0, |it| count(&self.counts, &it.1));
        queues.iter().for_each(|it| *self.counts.entry((*is_ack, pool(it))).or_default() += 1);
        let fits = |(fault, at): &(Fault, Option<String>), queue: &String| {
            possible.contains(fault) && at.as_ref().is_none_or(|at| at == queue)
        };
        let Some((fault, queue, nth)) = fault else {
            if self.armed.iter().any(|it| queues.iter().any(|queue| fits(it, queue)))
                || rates.iter().any(|(fault, one_in)| *one_in == 1 && possible.contains(fault))
            {
                broken!(NAME, "A fault that is asked for strikes", "none did at {queues:?}");
            }
            return Ok(());
        };
        let is_asked_for = match self.armed.iter().position(|it| fits(it, queue)) {
            Some(first) => (self.armed.remove(first).0, 0) == (*fault, *nth),
            None => {
                (before + 1..=count(&self.counts, queue)).contains(nth)
                    && rates.iter().any(|&(it, one_in)| it == *fault && one_in > 0)
            }
        };
        if !is_asked_for || !possible.contains(fault) || !queues.contains(queue) {
            broken!(NAME, ASKED_FOR, "{fault} did at {nth} in {queue:?}");
        }
        let conn = model.channels[chance.channel].conn;
        if *fault == Fault::Block && model.connections[conn].wants_blocked {
            self.untold.insert(conn);
        }
        Ok(())
    }

    fn hear(&mut self, model: &Model<'_>, output: &Output<'_, '_>) -> Verdict {
        let connection = &model.connections[output.conn];
        let Some(Strike { fault, at_ms, message }) = connection.strike else { return Ok(()) };
        match (output.heard.method(), output.channel.map(|id| &model.channels[id])) {
            (Some(Method::ConnectionBlocked(_)), _) => _ = self.untold.remove(&output.conn),
            (Some(Method::BasicAck(ack)), Some(channel))
                if fault == Fault::DelayConfirm
                    && model.now_ms < at_ms + HOLD_MS
                    && channel.to_confirm.get((ack.delivery_tag as usize).wrapping_sub(1))
                        == Some(&message)
                    && !(channel.closed || connection.has_hung_up) =>
            {
                broken!(NAME, "A delayed confirm is late", "{} was not", ack.delivery_tag);
            }
            _ => {}
        }
        Ok(())
    }
}
