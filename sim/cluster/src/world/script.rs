//! Takes the steps of a scenario.

use std::slice;

use leveret_cluster::Command;
use leveret_sim_kit::Verdict;

use super::context::Context;
use super::conversion::convert;
use super::devices::Devices;
use super::faults::{self, resolve};
use super::hardware::Hardware;
use super::machine::{Machine, Membership};
use super::operator::{Operator, can_spare, members};
use super::scheduler::Wake;
use super::sessions::Sessions;
use crate::clients::{Consumer, Definer, Pauser, Publisher};
use crate::marks::Mark;
use crate::scenario::nodes::{MAX_MACHINES, Who};
use crate::scenario::step::*;
use crate::set::{Set, name};

/// More than any node takes to heal in a calm cluster.
const HEALING_MS: u64 = 120_000;

pub(super) struct Script<'a> {
    steps: slice::Iter<'a, Step>,
    resume_ms: u64,
    /// The pause ends early, when the context no longer awaits a mark.
    is_awaiting: bool,
}

/// The parts of the world that a step may change.
pub(super) struct Parts {
    pub machines: Vec<Machine>,
    pub sessions: Sessions,
    /// From the first step that adds one.
    pub devices: Option<Devices>,
    pub operator: Operator,
    pub cx: Context,
}

impl<'a> Script<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        Self { steps: steps.iter(), resume_ms: 0, is_awaiting: false }
    }

    /// Takes the next step if it is due. Returns whether there was none left.
    pub fn wake(&mut self, parts: &mut Parts) -> Verdict<bool> {
        let (now_ms, cx) = (parts.cx.now_ms(), &mut parts.cx);
        if now_ms < self.resume_ms && !(self.is_awaiting && cx.awaited.is_none()) {
            return Ok(false);
        }
        (self.resume_ms, self.is_awaiting, cx.awaited) = (now_ms, false, None);
        let Some(step) = self.steps.next() else {
            found(&Found::default(), parts)?;
            return Ok(true);
        };
        cx.log(None, format_args!("{step}"));
        match *step {
            Step::Wait(Wait { ms }) => self.resume_ms += u64::from(ms),
            Step::Await(Await { mark, skip, ms }) => {
                (self.is_awaiting, cx.awaited) = (true, Some((mark, skip)));
                self.resume_ms += u64::from(ms);
            }
            Step::Convert(ref step) => {
                found(&Found::default(), parts)?;
                let Parts { machines, devices, cx, .. } = parts;
                if let Some(survivor) = resolve(step.node, machines, cx).iter().next() {
                    parts.operator.note_fault();
                    convert(step, survivor, machines, cx)?;
                }
                // Sessions that go back in time keep no promise.
                devices.take_if(|_| cx.has_lost_changes);
                return Ok(true);
            }
            Step::LoseEnd(_) => {
                if faults::inject(step, &mut parts.machines, cx)? {
                    (self.is_awaiting, cx.awaited) = (true, Some((Mark::Healed, 0)));
                    self.resume_ms += HEALING_MS;
                }
            }
            _ => take(step, parts)?,
        }
        parts.cx.scheduler.at(self.resume_ms, Wake::Script);
        Ok(false)
    }
}

fn take(step: &Step, parts: &mut Parts) -> Verdict {
    let Parts { machines, sessions, devices, operator, cx } = parts;
    let one = |who| resolve(who, machines, cx).iter().next();
    match step {
        Step::Publish(step) => {
            _ = sessions.add(Publisher::new(step.clone()), one(step.via).unwrap_or(0))
        }
        Step::Consume(step) => {
            _ = sessions.add(Consumer::new(step.clone()), one(step.via).unwrap_or(0))
        }
        Step::Pause(step) => {
            _ = sessions.add(Pauser::new(step.clone()), one(step.via).unwrap_or(0))
        }
        Step::Define(step) => {
            _ = sessions.add(Definer::new(step.clone()), one(step.via).unwrap_or(0))
        }
        Step::Device(step) => devices.get_or_insert_with(|| Devices::new(cx)).add(step, cx),
        Step::Unplug(step) => devices.iter_mut().for_each(|it| it.unplug(step, cx)),
        &Step::Handover(Handover { to }) => {
            let to = one(to).filter(|&it| to != Who::All && it != cx.leader).map(name);
            operator.ask(Command::Handover { to }, machines, cx)?;
        }
        Step::Add(step) if cx.has_served => add(step, machines, cx),
        &Step::Remove(Remove { node, ms }) => {
            let may_leave = |&it: &usize| {
                machines[it].membership == Membership::Member && can_spare(machines, None, Some(it))
            };
            if let Some(index) = one(node).filter(may_leave) {
                machines[index].membership = Membership::Leaving { linger_ms: ms.into() };
            }
        }
        Step::Found(step) => found(step, parts)?,
        _ => {
            if faults::inject(step, machines, cx)? {
                operator.note_fault();
            }
        }
    }
    Ok(())
}

fn add(&Add { after_ms, again }: &Add, machines: &mut Vec<Machine>, cx: &mut Context) {
    let level = machines.iter().map(|it| it.hardware.level).max().unwrap_or_default();
    let joining = Membership::Joining { from_ms: cx.now_ms() + u64::from(after_ms) };
    let count = machines.len();
    match machines.iter_mut().find(|it| again && it.is_removed()) {
        Some(machine) => {
            (machine.membership, machine.is_whole, machine.start_ms) = (joining, false, 0);
            machine.hardware.level = level;
            machine.end(0, cx);
            cx.mark(machine.hardware.index, Mark::Returned);
        }
        None if count < MAX_MACHINES => {
            let hardware = Hardware::new(count, level, &cx.settings);
            machines.push(Machine::new(hardware, Set::default(), joining, cx));
        }
        None => {}
    }
    let peers = members(machines);
    peers.iter().for_each(|it| machines[it].peers = peers);
    cx.disturb(after_ms);
}

fn found(step: &Found, Parts { machines, cx, .. }: &mut Parts) -> Verdict {
    if machines[0].peers == Set::default() {
        machines[0].peers = members(machines);
        let (node, ms) = (Who::N1.into(), 0);
        let restart = match step.killed {
            true => Kill { node, ms }.into(),
            false => Terminate { node, ms, upgrade: false }.into(),
        };
        faults::inject(&restart, machines, cx)?;
    }
    Ok(())
}
