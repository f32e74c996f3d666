//! Takes the steps of a scenario.

use leveret_sim_kit::Verdict;

use super::parts::Parts;
use super::wake::Wake;
use super::{faults, orders};
use crate::flow::{Flow, Place};
use crate::scenario::step::*;

pub(super) struct Script<'a> {
    steps: &'a [Step],
    until_ms: u64,
    is_awaiting: bool,
}

impl<'a> Script<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        Self { steps, until_ms: 0, is_awaiting: false }
    }

    /// Says whether the last step is over.
    pub fn wake(&mut self, parts: &mut Parts) -> Verdict<bool> {
        let now_ms = parts.cx.now_ms();
        while self.until_ms <= now_ms || (self.is_awaiting && parts.cx.awaited.is_none()) {
            (parts.cx.awaited, self.is_awaiting, self.until_ms) = (None, false, now_ms);
            let Some(step) = self.steps.split_off_first() else { return Ok(true) };
            parts.cx.log(None, format_args!("{step}"));
            match *step {
                Step::Wait(Wait { ms }) => self.until_ms += u64::from(ms),
                Step::Await(Await { mark, skip, ms }) => {
                    (parts.cx.awaited, self.is_awaiting) = (Some((mark, skip)), true);
                    self.until_ms += u64::from(ms);
                }
                _ => take(step, parts)?,
            }
            if now_ms < self.until_ms {
                parts.cx.scheduler.at(self.until_ms, Wake::Script);
            }
        }
        Ok(false)
    }
}

fn take(step: &Step, Parts { machines, sessions, operator, cx }: &mut Parts) -> Verdict {
    let flows = cx.flows;
    let find = |number: u32, at: u32| -> Option<(&Flow, Place)> {
        let flow = flows.iter().find(|it| it.spec.flow == number)?;
        Some((flow, at as usize)).filter(|_| (at as usize) < flow.sites.len())
    };
    match step {
        Step::Publish(it) if let Some((flow, place)) = find(it.flow, it.at) => {
            sessions.publish(flow, if flow.is_shovel() { 0 } else { place }, it, cx);
        }
        Step::Consume(it) if let Some((flow, place)) = find(it.flow, it.at) => {
            sessions.consume(flow, if flow.is_shovel() { 1 } else { place }, it, cx);
        }
        Step::Bind(it) if let Some((flow, place)) = find(it.flow, it.at) => {
            let order = orders::bind(flow, (place, it.key as usize), !it.unbind);
            order.into_iter().for_each(|it| operator.add(it, cx));
        }
        Step::Operate(it) if let Some((flow, _)) = find(it.flow, 0) => {
            let chosen =
                (0..flow.links.len()).filter(|&link| [0, link + 1].contains(&(it.nth as usize)));
            chosen.for_each(|link| operator.operate((flow, link), it.op, cx));
        }
        Step::Policy(it)
            if let Some((flow, place)) = find(it.flow, it.at)
                && orders::downstream_places(flow).any(|it| it == place) =>
        {
            operator.add(orders::policy(flow, place, !it.delete), cx);
        }
        Step::Revoke(it) if let Some((flow, place)) = find(it.flow, it.at) => {
            operator.add(orders::grant(flow, flow.sites[place], it.undo), cx);
        }
        Step::DeleteQueue(it)
            if let Some((flow, place)) = find(it.flow, it.at)
                && flow.queue_places().contains(&place) =>
        {
            operator.add(orders::delete_queue(flow, place), cx);
            operator.add(orders::restore_queue(flow, place), cx);
        }
        Step::Close(it) => operator.close_links(&mut machines[it.node.index()], cx)?,
        _ => faults::apply(step, machines, cx)?,
    }
    Ok(())
}
