//! The operator, who asks the leader for handovers and changes of members.

use std::collections::BTreeMap;

use leveret_cluster::{Command, Input, Refusal};
use leveret_core::RequestId;
use leveret_sim_kit::Verdict;

use super::context::Context;
use super::machine::{Machine, Membership};
use super::process::Item;
use crate::check::{BrokerId, healing};
use crate::marks::Mark;
use crate::set::{Set, machine_named, name};

/// How soon the operator asks again for a change of members.
const RETRY_MS: u64 = 400;

struct Asked {
    command: Command,
    machine: usize,
    broker: Option<BrokerId>,
    /// No fault has come near it.
    is_calm: bool,
}

#[derive(Default)]
pub(super) struct Operator {
    asked: BTreeMap<RequestId, Asked>,
    asked_count: u64,
    retry_ms: u64,
}

/// The machines that are, or may be, members.
pub(super) fn members(machines: &[Machine]) -> Set {
    machines.iter().filter(|it| !it.is_removed()).map(|it| it.hardware.index).collect()
}

/// Whether whole machines would be a majority, with `leaving` or without, if `losing` lost its data.
/// The promises cover no more than that.
pub(super) fn can_spare(
    machines: &[Machine],
    losing: Option<usize>,
    leaving: Option<usize>,
) -> bool {
    let all = members(machines);
    let whole: Set = all.iter().filter(|&it| machines[it].is_whole && Some(it) != losing).collect();
    let leaves = |it: usize| {
        Some(it) == leaving || matches!(machines[it].membership, Membership::Leaving { .. })
    };
    let staying: Set = all.iter().filter(|&it| !leaves(it)).collect();
    let with_one = |it: usize| staying.union([it].into_iter().collect());
    [all, staying].into_iter().chain(all.iter().map(with_one)).all(|it| whole.is_majority_of(it))
}

impl Operator {
    pub fn ask(&mut self, command: Command, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let (machine, is_calm) = (cx.leader, cx.checks.healing.is_calm());
        self.asked_count += 1;
        let (id, broker) =
            (RequestId(self.asked_count), machines[machine].broker().map(|it| it.id));
        cx.log(machine, format_args!("is asked for {command:?}"));
        cx.disturb(0);
        self.asked.insert(id, Asked { command: command.clone(), machine, broker, is_calm });
        machines[machine].give(Item::Node(Input::Command { id, command }), cx)
    }

    pub fn note_fault(&mut self) {
        self.asked.values_mut().for_each(|it| it.is_calm = false);
    }

    pub fn answered(
        &mut self,
        (id, outcome): (RequestId, Result<(), Refusal>),
        machines: &mut [Machine],
        cx: &mut Context,
    ) -> Verdict {
        let asked = self.asked.remove(&id).expect("a command gets one answer");
        cx.log(asked.machine, format_args!("answers {:?} with {outcome:?}", asked.command));
        cx.disturb(0);
        let membership = |name: &str| machine_named(name).expect("the operator names machines");
        match (&asked.command, &outcome) {
            (Command::Handover { .. }, _) => {
                if asked.is_calm {
                    healing::check_handover(&outcome)?;
                }
                let stopped = asked.broker.filter(|_| outcome.is_ok());
                stopped.into_iter().for_each(|it| cx.checks.history.stopped_cleanly(it));
                let mark = if outcome.is_ok() { Mark::HandedOver } else { Mark::HandoverRefused };
                cx.mark(asked.machine, mark);
            }
            (Command::Add { name }, Ok(()) | Err(Refusal::NameInUse(_))) => {
                let machine = &mut machines[membership(name)];
                if matches!(machine.membership, Membership::Joining { .. }) {
                    machine.membership = Membership::Member;
                    cx.mark(machine.hardware.index, Mark::Added);
                }
            }
            (Command::Remove { name }, Ok(()) | Err(Refusal::NotAMember(_))) => {
                let machine = &mut machines[membership(name)];
                if let Membership::Leaving { linger_ms } = machine.membership {
                    machine.membership = Membership::Removed { off_ms: cx.now_ms() + linger_ms };
                    cx.mark(machine.hardware.index, Mark::Removed);
                    let peers = members(machines);
                    peers.iter().for_each(|it| machines[it].peers = peers);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn poll(&mut self, machines: &mut [Machine], cx: &mut Context) -> Verdict {
        let (now_ms, mut command) = (cx.now_ms(), None);
        let is_served = machines[cx.leader].broker().is_some_and(|it| it.is_serving(now_ms));
        for (index, machine) in machines.iter_mut().enumerate() {
            match machine.membership {
                Membership::Removed { off_ms } if off_ms <= now_ms => machine.switch_off(cx),
                Membership::Joining { from_ms } if from_ms <= now_ms => {
                    command = Some(Command::Add { name: name(index) });
                }
                Membership::Leaving { .. } if index == cx.leader => {
                    command = command.or(Some(Command::Handover { to: None }));
                }
                Membership::Leaving { .. } => command = Some(Command::Remove { name: name(index) }),
                _ => {}
            }
        }
        let Some(command) = command.filter(|_| is_served && self.retry_ms <= now_ms) else {
            return Ok(());
        };
        self.retry_ms = now_ms + RETRY_MS;
        self.ask(command, machines, cx)
    }
}
