//! After the last step: all faults end, every flow drains and falls quiet, and then all is deleted.

use leveret_sim_kit::{Verdict, require};

use super::parts::Parts;
use super::{faults, orders};
use crate::check::bars::Standing;
use crate::check::{View, drained, leaks};
use crate::flow::{Flow, Place};
use crate::marks::Mark;
use crate::scenario::settings::Outage;
use crate::scenario::site::Node;
use crate::scenario::step::{Consume, Kind, Operation};

const CHECKER: &str = "healing";
/// A broker waits a minute for a host that never answers, and a peer as long for a lost handshake.
const MAX_STAGE_MS: u64 = 300_000;
/// Longer than the interval at which a link asks for its backlog.
const QUIET_MS: u64 = 6_000;
/// What heartbeats and those questions may take meanwhile.
const QUIET_BYTES_PER_LINK: u64 = 1_200;
const MIN_POLL_MS: u64 = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// One broker is dead, and the flows that do without it drain.
    Outage(Node),
    Draining,
    /// With what `Checks::activity` gave at its start.
    Quiet {
        work: u64,
        traffic_bytes: u64,
    },
    DeletingLinks,
    DeletingQueues,
    Stopping,
}

pub(super) struct Ending {
    stage: Stage,
    since_ms: u64,
    /// For each flow, the places at which the ending has started a consumer.
    drained: Vec<Vec<Place>>,
}

impl Ending {
    pub fn begin(Parts { machines, sessions, cx, .. }: &mut Parts) -> Self {
        faults::end_all(machines, cx);
        sessions.hurry(cx);
        let (dead, until_ms) = (cx.settings.dead, cx.now_ms() + 2 * MAX_STAGE_MS);
        match cx.settings.outage {
            Outage::None => {}
            Outage::Cut => {
                Node::ALL.iter().for_each(|&it| faults::cut((dead, it), false, until_ms, cx))
            }
            Outage::HungDisk => faults::hang(&mut machines[dead.index()], until_ms, cx),
        }
        let stage =
            if cx.settings.outage == Outage::None { Stage::Draining } else { Stage::Outage(dead) };
        Self { stage, since_ms: cx.now_ms(), drained: vec![Vec::new(); cx.flows.len()] }
    }

    /// Returns when to look again, unless the run is over.
    pub fn poll(&mut self, parts: &mut Parts) -> Verdict<Option<u64>> {
        let elapsed_ms = parts.cx.now_ms() - self.since_ms;
        let (promise, lack) = match self.stage {
            Stage::Outage(dead) => {
                ("A dead broker holds back only its own links", self.drain(Some(dead), parts))
            }
            Stage::Draining => ("All that is confirmed arrives", self.drain(None, parts)),
            Stage::Quiet { .. } if elapsed_ms < QUIET_MS => return Ok(Some(QUIET_MS)),
            Stage::Quiet { .. } => ("", None),
            Stage::DeletingLinks | Stage::DeletingQueues => {
                ("Nothing is left once all is deleted", self.leftover(parts))
            }
            Stage::Stopping => {
                let running = parts.machines.iter().find(|it| !it.is_idle());
                ("A broker stops", running.map(|it| format!("{:?} still runs", it.node)))
            }
        };
        if let Some(lack) = lack {
            require!(elapsed_ms < MAX_STAGE_MS, promise, "after {} s {lack}", elapsed_ms / 1000);
            return Ok(Some(MIN_POLL_MS + elapsed_ms / 2));
        }
        let Some(stage) = self.next_stage(parts)? else { return Ok(None) };
        parts.cx.log(None, format_args!("{stage:?}"));
        (self.stage, self.since_ms) = (stage, parts.cx.now_ms());
        Ok(Some(MIN_POLL_MS))
    }

    fn next_stage(&self, parts: &mut Parts) -> Verdict<Option<Stage>> {
        let Parts { machines, sessions, operator, cx } = parts;
        let (work, traffic_bytes) = cx.checks.activity();
        Ok(Some(match self.stage {
            Stage::Outage(dead) => {
                if cx.flows.iter().any(|it| it.uses(dead))
                    && cx.flows.iter().any(|it| !it.uses(dead))
                {
                    cx.mark(Mark::DrainedBesideDead);
                }
                faults::end_all(machines, cx);
                Stage::Draining
            }
            Stage::Draining => Stage::Quiet { work, traffic_bytes },
            Stage::Quiet { work: before, traffic_bytes: before_bytes } => {
                let able = || cx.flows.iter().filter(|it| it.can_log_in());
                let links: u64 = able().map(|it| it.links.len() as u64).sum();
                let bytes = traffic_bytes - before_bytes;
                require!(
                    work == before
                        && (bytes <= links * QUIET_BYTES_PER_LINK
                            || able().count() < cx.flows.len()),
                    "Links fall quiet",
                    "they have dialled, moved or delivered {} times more, with {bytes} bytes",
                    work - before
                );
                cx.checks.flows.iter().try_for_each(drained::check_count)?;
                sessions.leave(cx);
                for flow in cx.flows {
                    (0..flow.links.len())
                        .for_each(|it| operator.operate((flow, it), Operation::Delete, cx));
                }
                Stage::DeletingLinks
            }
            Stage::DeletingLinks => {
                for flow in cx.flows {
                    let places = flow.queue_places().into_iter();
                    places.for_each(|it| operator.add(orders::delete_queue(flow, it), cx));
                }
                Stage::DeletingQueues
            }
            Stage::DeletingQueues => {
                machines.iter_mut().try_for_each(|it| it.shut_down(u64::MAX, cx))?;
                Stage::Stopping
            }
            Stage::Stopping => return Ok(None),
        }))
    }

    /// Says what has yet to happen.
    fn drain(&mut self, dead: Option<Node>, parts: &mut Parts) -> Option<String> {
        let is_publishing = parts.sessions.are_publishing(dead);
        let mut lack = is_publishing.then(|| "a publisher is not done".into());
        for flow in parts.cx.flows.iter().filter(|it| dead.is_none_or(|dead| !it.uses(dead))) {
            let own = self.drain_flow(flow, is_publishing, parts);
            lack = lack.or(own.map(|it| format!("in {}, {it}", flow.name)));
        }
        lack
    }

    fn drain_flow(
        &mut self,
        flow: &Flow,
        is_publishing: bool,
        parts: &mut Parts,
    ) -> Option<String> {
        if !parts.operator.has_orders_for(flow) {
            restore(flow, parts);
        }
        let Parts { sessions, operator, cx, .. } = parts;
        let (checks, views) = (&cx.checks.flows[flow.index], &operator.views);
        let (places, mut lack) = match operator.has_orders_for(flow) || is_publishing {
            true => (vec![1], Some("an operator or a publisher waits".into())),
            false => {
                next_consumers(flow, &self.drained[flow.index], checks.has_ended(views), views)
            }
        };
        lack = lack.or_else(|| drained::lack(checks, views, cx.now_ms()));
        // The reports are a millisecond old.
        let is_half_open =
            flow.can_log_in() && cx.network.has_half_open(flow.index, cx.now_ms() - 1);
        lack = lack.or_else(|| is_half_open.then(|| "a connection is half open".into()));
        let flow = &cx.flows[flow.index];
        for place in places {
            if !self.drained[flow.index].contains(&place) {
                self.drained[flow.index].push(place);
                sessions.consume(flow, place, &Consume { prefetch: 50, ..Consume::default() }, cx);
                lack = lack.or(Some("a consumer is about to start".into()));
            }
        }
        lack
    }

    fn leftover(&self, Parts { machines, sessions, operator, cx }: &mut Parts) -> Option<String> {
        if !operator.is_idle() || !sessions.are_over() {
            return Some("an operator or a client waits".into());
        }
        let is_all_deleted = self.stage == Stage::DeletingQueues;
        machines.iter().find_map(|machine| {
            let (usage, sockets) =
                (machine.broker()?.usage(), cx.network.ends_of(machine.node).len());
            let has_sockets = sockets > 0 || machine.has_tasks();
            let left = leaks::find(
                usage,
                has_sockets,
                is_all_deleted && !cx.checks.may_have_left_queues(),
            )?;
            Some(format!("{:?} has {left}", machine.node))
        })
    }
}

/// Undoes what the script has done to keep a flow's links from running.
fn restore(flow: &Flow, Parts { operator, cx, .. }: &mut Parts) {
    let bars = &cx.checks.flows[flow.index].bars;
    let mut orders = Vec::from_iter(bars.revoked.iter().map(|&it| orders::grant(flow, it, true)));
    orders.extend(bars.without_policy.iter().map(|&it| orders::policy(flow, it, true)));
    let standings = Vec::from_iter(bars.links.iter().map(|it| it.standing));
    orders.into_iter().for_each(|it| operator.add(it, cx));
    for (link, standing) in standings.into_iter().enumerate() {
        match standing {
            Standing::Absent => operator.operate((flow, link), Operation::Put, cx),
            Standing::Paused => operator.operate((flow, link), Operation::Resume, cx),
            Standing::Running => {}
        }
    }
}

/// Where there are to be consumers by now, and what must happen before there may be more. A queue from
/// which a link takes gets none before the link has emptied it, unless the link cannot.
fn next_consumers(
    flow: &Flow,
    present: &[Place],
    has_ended: bool,
    views: &[View],
) -> (Vec<Place>, Option<String>) {
    let mut places = flow.queue_places();
    let feeding =
        flow.links_into(1).map(|it| flow.links[it].from).filter(|it| !present.contains(it));
    let mut lack = None;
    if flow.spec.kind == Kind::Queue && flow.can_log_in() {
        lack = feeding.into_iter().find_map(|it| drained::backlog(flow, it, views));
        places.retain(|&it| it == 1 || lack.is_none());
    } else if flow.is_shovel() && flow.can_log_in() && !has_ended {
        places.retain(|&it| it != 0);
    }
    (places, lack)
}
