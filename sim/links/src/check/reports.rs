//! A link's report is true: it runs only with live connections, is paused if it has been told to, moves nothing
//! then, and shows no password.

use leveret_core::manage::{LinkReport, LinkState};
use leveret_sim_kit::{Marks, Verdict, require};

use super::bars::{Bars, STOP_MS};
use crate::definitions::SEAL;
use crate::flow::{Flow, Port, Side};
use crate::marks::Mark;

const CHECKER: &str = "reports";

/// A connection that a link has made, as the link's own host sees it.
pub(crate) struct Socket {
    pub port: Port,
    pub silence_ms: u64,
}

pub(super) struct Observation<'a> {
    pub link: usize,
    pub report: &'a LinkReport,
    pub sockets: &'a [Socket],
    /// A link gives up on a peer after two heartbeat intervals, and looks twice in each.
    pub max_silence_ms: u64,
    pub now_ms: u64,
}

/// The last report of one link.
#[derive(Default, Clone, Copy)]
pub(super) struct Reported {
    pub at_ms: u64,
    pub moved: u64,
}

impl Reported {
    /// Returns how many messages the link has moved since.
    pub fn update(
        &mut self,
        flow: &Flow,
        bars: &Bars,
        seen: &Observation,
        marks: &mut Marks<Mark>,
    ) -> Verdict<u64> {
        let &Observation { link, report, now_ms, .. } = seen;
        let (name, moved) = (&report.name, report.moved + report.looped);
        let texts = [report.reason.as_ref(), report.last_error.as_ref().map(|it| &it.1)];
        let mut texts = texts.into_iter().flatten().chain([&report.source.uri, &report.target.uri]);
        require!(
            !texts.any(|it| it.contains(SEAL)),
            "No report has a password",
            "there is {report:?}"
        );
        match report.state {
            LinkState::Running | LinkState::Blocked => check_running(flow, seen)?,
            LinkState::Down => marks.insert(Mark::Down),
            _ => {}
        }
        let reached = [
            (report.state == LinkState::Blocked, Mark::Blocked),
            (report.looped > 0, Mark::Looped),
        ];
        reached.into_iter().filter(|it| it.0).for_each(|it| marks.insert(it.1));
        if let Some(since_ms) = bars.stopped_since_ms(link).filter(|ms| ms + 1 < now_ms) {
            require!(
                report.state == LinkState::Paused,
                "A link that is paused or deleted is shown so",
                "{name} is {:?}",
                report.state
            );
            require!(
                self.at_ms < since_ms + STOP_MS || moved <= self.moved,
                "A link that is paused or deleted moves nothing",
                "{name} has moved {moved} messages, and {} before",
                self.moved
            );
        }
        let before = std::mem::replace(self, Self { at_ms: now_ms, moved });
        Ok(moved.saturating_sub(before.moved))
    }
}

fn check_running(
    flow: &Flow,
    &Observation { link, report, sockets, max_silence_ms, .. }: &Observation,
) -> Verdict {
    const PROMISE: &str = "A link that is down is not shown as running";
    require!(flow.can_log_in(), PROMISE, "{} is, though it cannot log in", report.name);
    for side in [Side::Source, Side::Target].into_iter().filter(|&it| flow.is_remote(link, it)) {
        let own = sockets.iter().filter(|it| it.port == Port { flow: flow.index, link, side });
        let silence_ms = own.map(|it| it.silence_ms).min();
        require!(
            silence_ms.is_some_and(|ms| ms <= max_silence_ms),
            PROMISE,
            "{} is, and its {side:?} has been silent for {silence_ms:?} ms",
            report.name
        );
    }
    Ok(())
}
