//! The end of a run. All faults have ended, so the cluster must serve, give up its messages, and heal.

use leveret_cluster::Status;
use leveret_core::FileKind;
use leveret_sim_kit::Verdict;

use super::context::Context;
use super::health::has_caught_up;
use super::machine::{Machine, Membership};
use super::operator::members;
use super::sessions::Sessions;
use crate::check::healing::check_settled;
use crate::check::replicas;
use crate::clients::{Auditor, Consumer, Pauser, Publisher};
use crate::scenario::step::{Consume, Pause, Publish};

/// For how long no message may come before the queues count as empty.
const QUIET_MS: u64 = 150;

pub(super) struct Ending {
    began_ms: u64,
    /// The clients that must finish.
    probes: Vec<usize>,
    data_bytes: u64,
}

impl Ending {
    pub fn begin(sessions: &mut Sessions, machines: &[Machine], cx: &Context) -> Self {
        let via = cx.leader;
        for &from in &cx.queues {
            sessions.add(Consumer::new(Consume { from, prefetch: 500, ..Consume::default() }), via);
        }
        let mut probes = vec![
            sessions.add(Publisher::new(Publish::default()), via),
            sessions.add(Auditor::new(true), via),
        ];
        for queue in cx.checks.history.pausing.maybe_paused() {
            let resume = Pause { queue, resume: true, ..Pause::default() };
            probes.push(sessions.add(Pauser::new(resume), via));
        }
        let data_bytes = machines.iter().map(|it| it.hardware.disk.used_bytes()).max().unwrap_or(0);
        Self { began_ms: cx.now_ms(), probes, data_bytes }
    }

    /// Returns whether the run is over. What is still amiss when time is up is the violation.
    pub fn poll(
        &self,
        sessions: &Sessions,
        machines: &[Machine],
        statuses: &[Option<Status>],
        cx: &Context,
    ) -> Verdict<bool> {
        let last_ms = self.began_ms.max(cx.checks.history.last_delivery_ms);
        let patience_ms = cx.checks.healing.patience_ms(self.data_bytes);
        match self.check(sessions, machines, statuses, cx) {
            Ok(()) => Ok(last_ms + QUIET_MS <= cx.now_ms()),
            Err(_) if cx.now_ms() < last_ms + 2 * patience_ms + u64::from(cx.settings.scrub_ms) => {
                Ok(false)
            }
            Err(violation) => Err(violation),
        }
    }

    fn check(
        &self,
        sessions: &Sessions,
        machines: &[Machine],
        statuses: &[Option<Status>],
        cx: &Context,
    ) -> Verdict {
        let reasons = || {
            let reasons =
                statuses.iter().flatten().map(|it| format!("{}: {:?}", it.name, it.unavailable));
            reasons.collect::<Vec<_>>().join(", ")
        };
        let is_served = self.probes.iter().all(|&it| sessions.is_done(it));
        check_settled(is_served, "the cluster serves", || format!("it does not ({})", reasons()))?;
        cx.checks.history.check_all_delivered()?;
        let all = members(machines);
        for Machine { hardware, membership, termination, .. } in all.iter().map(|it| &machines[it])
        {
            let name = &hardware.name;
            check_settled(termination.is_none(), "a node stops when told to", || {
                format!("{name} runs")
            })?;
            let promise = "members can be added and removed";
            check_settled(*membership == Membership::Member, promise, || {
                format!("{name} is {membership:?}")
            })?;
        }
        if machines[cx.leader].process.as_ref().is_some_and(|it| it.member.is_none()) {
            return Ok(());
        }
        for index in all.iter() {
            let detail =
                || format!("{} has not: {:?}", machines[index].hardware.name, statuses[index]);
            check_settled(
                has_caught_up(index, statuses, cx.leader),
                "every member catches up",
                detail,
            )?;
        }
        let level = all.iter().map(|it| machines[it].hardware.level).min();
        let broker = machines[cx.leader].broker().map(|it| it.id).unwrap_or_default();
        for (machine, status) in
            all.iter().filter_map(|it| Some((&machines[it], statuses[it].as_ref()?)))
        {
            let (name, disk) = (&machine.hardware.name, &machine.hardware.disk);
            let applied = machine.member().and_then(|it| it.node.applied());
            replicas::check_files(name, &applied.unwrap_or_default().1, disk)?;
            let written = cx.checks.disk.settled_files(broker);
            check_settled(written.is_some(), "the broker comes to rest", || {
                "it still writes".into()
            })?;
            replicas::check_written(name, disk, written.into_iter().flatten())?;
            let is_level = Some(status.level) == level;
            check_settled(is_level, "the feature level rises", || {
                format!("{name} has {}", status.level)
            })?;
            let addresses = status.members.iter().map(|it| it.address.clone());
            let is_known = addresses.eq(all.iter().map(|it| Some(cx.network.address(it))));
            check_settled(is_known, "all know each other's addresses", || format!("{status:?}"))?;
            let logs = disk.files().filter(|it| it.0.kind() == FileKind::Log);
            cx.checks.healing.check_sizes(status, logs.map(|it| it.1.len() as u64).sum())?;
        }
        Ok(())
    }
}
