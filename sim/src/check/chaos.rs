//! Chaos injects a fault only when and where it is asked to, and the fault does what the log says.
//!
//! The model follows each fault, so the other checkers show that it breaks no promise.

use std::collections::{BTreeMap, BTreeSet};

use leveret_core::Event;
use leveret_core::manage::{Fault, Request, TestControl};
use leveret_core::wire::Method;

use super::{Checker, Output, Seen};
use crate::model::{AdminRequest, FaultPoint, HOLD_MS, InjectedFault, LoggedFault, Model, Phase};
use crate::recording::{Conn, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "chaos";
const ASKED_FOR: &str = "Only a fault that is asked for is injected";
const AS_LOGGED: &str = "A fault does what the log says";

#[derive(Default)]
pub(super) struct Chaos {
    /// How many publishes and acks each queue has had.
    counts: BTreeMap<(bool, String), u64>,
    /// The faults that a test control has asked for and that have not happened yet, each for any
    /// queue or for one.
    armed: Vec<(Fault, Option<String>)>,
    /// The connections that have yet to be sent `connection.blocked`.
    awaiting_blocked: BTreeSet<Conn>,
    /// The log has announced a crash that has not happened yet.
    is_crash_due: bool,
    /// When a page was last found damaged. If it held a client's output, that is cut too.
    corruption_ms: Option<u64>,
}

/// All server-named queues share one counter.
fn counter_name(queue: &str) -> String {
    if queue.starts_with("amq.") { "amq." } else { queue }.into()
}

impl Checker<'_> for Chaos {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        let who = |conn| model.recording().label(conn, 0);
        match *seen {
            Seen::Event(What::Died(_)) => *self = Self::default(),
            Seen::AdminFinished(AdminRequest {
                request: Request::Test(control),
                expected: Ok(_),
                ..
            }) => match control {
                TestControl::Reset { .. } => {
                    *self = Self { is_crash_due: self.is_crash_due, ..Self::default() };
                }
                TestControl::Inject { fault, queue }
                    if !matches!(fault, Fault::CancelConsumer | Fault::Crash) =>
                {
                    self.armed.push((*fault, queue.clone()));
                }
                _ => {}
            },
            Seen::Logged(Event::Fault { fault: Fault::Crash, .. }) => self.is_crash_due = true,
            Seen::Event(What::Crashed) if !std::mem::take(&mut self.is_crash_due) => {
                broken!(NAME, ASKED_FOR, "the broker crashed");
            }
            Seen::Idle(_) if self.is_crash_due => {
                broken!(NAME, AS_LOGGED, "the broker did not crash");
            }
            Seen::FaultPoint(point) => return self.check_one(model, point),
            Seen::Output(output) => return self.follow_output(model, output),
            Seen::Logged(Event::Corruption(_)) => self.corruption_ms = Some(model.now_ms()),
            Seen::Released(_) if self.corruption_ms == Some(model.now_ms()) => {}
            Seen::Released(conn) => {
                let connection = model.connection(conn);
                if !connection.has_hung_up
                    && !connection.fault().is_some_and(InjectedFault::cuts_connection)
                {
                    broken!(NAME, "Only a fault cuts a connection", "{}'s was cut", who(conn));
                }
            }
            Seen::Frame(conn) => {
                let connection = model.connection(conn);
                let is_barred = |it: InjectedFault| {
                    it.cuts_connection() || it.delays_at(model.now_ms()) && !connection.has_hung_up
                };
                if connection.phase == Phase::Open && connection.fault().is_some_and(is_barred) {
                    broken!(
                        NAME,
                        "No frame is taken while a fault holds or cuts a connection",
                        "one of {}'s was",
                        who(conn)
                    );
                }
            }
            Seen::Idle(_) => {
                for (conn, it) in
                    model.sessions.connected().filter(|(_, it)| it.phase == Phase::Open)
                {
                    if it.fault().is_some_and(InjectedFault::cuts_connection)
                        || self.awaiting_blocked.contains(&conn)
                    {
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
    fn check_one(&mut self, model: &Model<'_>, point: &FaultPoint) -> Verdict {
        let FaultPoint { is_ack, queues, possible, injected, .. } = point;
        let rates = model.config().chaos.as_ref().map_or(&[][..], |it| &it.one_in);
        let count = |counts: &BTreeMap<_, u64>, queue| {
            counts.get(&(*is_ack, counter_name(queue))).copied().unwrap_or(0)
        };
        let before = injected.as_ref().map_or(0, |it| count(&self.counts, &it.queue));
        queues
            .iter()
            .for_each(|it| *self.counts.entry((*is_ack, counter_name(it))).or_default() += 1);
        let fits = |(fault, at): &(Fault, Option<String>), queue: &String| {
            possible.contains(fault) && at.as_ref().is_none_or(|at| at == queue)
        };
        let Some(LoggedFault { fault, queue, nth }) = injected else {
            if self.armed.iter().any(|it| queues.iter().any(|queue| fits(it, queue)))
                || rates.iter().any(|(fault, one_in)| *one_in == 1 && possible.contains(fault))
            {
                broken!(NAME, "A fault that is asked for is injected", "none was at {queues:?}");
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
            broken!(NAME, ASKED_FOR, "{fault} was at {nth} in {queue:?}");
        }
        let conn = model.channel(point.channel).conn;
        if *fault == Fault::Block && model.connection(conn).wants_blocked {
            self.awaiting_blocked.insert(conn);
        }
        Ok(())
    }

    fn follow_output(&mut self, model: &Model<'_>, output: &Output<'_, '_>) -> Verdict {
        let connection = model.connection(output.conn);
        let Some(InjectedFault { fault, at_ms, message }) = connection.fault() else {
            return Ok(());
        };
        match (output.item.method(), output.channel.map(|id| model.channel(id))) {
            (Some(Method::ConnectionBlocked(_)), _) => {
                _ = self.awaiting_blocked.remove(&output.conn)
            }
            (Some(Method::BasicAck(ack)), Some(channel))
                if fault == Fault::DelayConfirm
                    && model.now_ms() < at_ms + HOLD_MS
                    && channel
                        .publisher
                        .to_confirm
                        .get((ack.delivery_tag as usize).wrapping_sub(1))
                        .is_some_and(|&it| Some(it) == message)
                    && !(channel.closed || connection.has_hung_up) =>
            {
                broken!(NAME, "A delayed confirm is late", "{} was not", ack.delivery_tag);
            }
            _ => {}
        }
        Ok(())
    }
}
