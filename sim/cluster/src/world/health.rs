//! A look at all machines, ten times a second: who leads, who has healed, and whether the cluster ought
//! to serve.

use leveret_cluster::{Role, Status};
use leveret_sim_kit::Verdict;

use super::context::Context;
use super::machine::{Machine, Membership};
use super::operator::members;
use crate::check::healing::Health;
use crate::check::{agreement, replicas};
use crate::marks::Mark;
use crate::set::{Set, machine_named};

/// A node has healed once it has seemed so for this many polls, which lets a change of members end.
const WELL_POLLS: u32 = 4;

/// The machine to which each node passes its clients on, and which it can reach.
pub(super) fn leaders(
    machines: &[Machine],
    statuses: &[Option<Status>],
    cx: &Context,
) -> Vec<Option<usize>> {
    let leader = |(index, (machine, status)): (usize, (&Machine, &Option<Status>))| {
        let leader = match status {
            Some(status) => machine_named(status.leader.as_ref()?)?,
            None => index,
        };
        let is_parted = cx.network.parted_until_ms(index, leader) > cx.now_ms();
        (machine.is_awake(cx.now_ms()) && !is_parted).then_some(leader)
    };
    machines.iter().zip(statuses).enumerate().map(leader).collect()
}

/// Whether both a node and the leader say that it votes and has caught up.
pub(super) fn has_caught_up(index: usize, statuses: &[Option<Status>], leader: usize) -> bool {
    [index, leader].into_iter().all(|observer| {
        statuses[observer].as_ref().is_some_and(|status| {
            let mut seats =
                status.members.iter().filter(|it| machine_named(&it.name) == Some(index));
            let is_voter =
                seats.next().is_some_and(|it| it.role != Role::Learner && it.is_caught_up);
            is_voter && seats.next().is_none() && status.unavailable.is_none()
        })
    })
}

pub(super) fn poll(
    machines: &mut [Machine],
    statuses: &[Option<Status>],
    cx: &mut Context,
) -> Verdict {
    let (now_ms, all) = (cx.now_ms(), members(machines));
    let serving = machines[cx.leader].broker().filter(|it| it.is_serving(now_ms));
    let served_ms = serving.map(|it| it.asked_ms.values().copied().fold(now_ms, u64::min));
    if machines.iter().filter(|it| it.broker().is_some()).count() > 1 {
        cx.mark(cx.leader, Mark::TwoBrokers);
    }
    let mut is_well = true;
    for index in all.iter() {
        let machine = &mut machines[index];
        if let Some(termination) = machine.termination.as_ref().filter(|it| it.is_calm) {
            let data_bytes = machine.hardware.disk.used_bytes();
            cx.checks.healing.check_stop(
                &machine.hardware.name,
                now_ms - termination.since_ms,
                data_bytes,
            )?;
        }
        let seems_well = served_ms.is_some()
            && machine.is_awake(now_ms)
            && has_caught_up(index, statuses, cx.leader)
            && machine.hardware.disk.error_after.is_none();
        is_well &= seems_well && machine.is_whole && machine.membership == Membership::Member;
        machine.well_polls = if seems_well { machine.well_polls + 1 } else { 0 };
        machine.hardware.is_copying &= machine.well_polls < WELL_POLLS;
        if let Some(member) = machine.process.as_mut().and_then(|it| it.member.as_mut()) {
            member.has_followed |= machine.well_polls >= WELL_POLLS;
            member.shadow.iter_mut().try_for_each(|it| it.catch_up())?;
        }
        if !machine.is_whole && machine.well_polls >= WELL_POLLS && is_intact(machine) {
            machine.is_whole = true;
            if cx.damaged.contains(index) {
                cx.damaged = cx.damaged.without(index);
                cx.log(index, format_args!("has healed"));
                cx.mark(index, Mark::Healed);
            }
        }
    }
    if let Some(status) = &statuses[cx.leader] {
        let joined = status.members.iter().filter(|it| it.address.is_some());
        let levels =
            joined.filter_map(|it| Some(machines[machine_named(&it.name)?].hardware.level));
        agreement::check_level(status.level, levels.min().unwrap_or(u32::MAX))?;
    }
    let health = Health {
        has_sound_majority: has_sound_majority(machines, cx),
        served_ms,
        is_well,
        data_bytes: machines[cx.leader].hardware.disk.used_bytes(),
    };
    cx.checks.healing.poll(now_ms, &health)?;
    if cx.checks.healing.is_calm() {
        cx.mark(cx.leader, Mark::Calm);
    }
    Ok(())
}

fn is_intact(machine: &Machine) -> bool {
    let (name, disk) = (&machine.hardware.name, &machine.hardware.disk);
    let applied = machine.member().and_then(|it| it.node.applied());
    !disk.is_damaged() && applied.is_some_and(|it| replicas::check_files(name, &it.1, disk).is_ok())
}

/// A delay counts against all, since Raft does not choose a leader by the speed of its links or disk.
fn has_sound_majority(machines: &[Machine], cx: &Context) -> bool {
    let (now_ms, all) = (cx.now_ms(), members(machines));
    let is_sound = |machine: &Machine| {
        machine.is_whole
            && machine.membership == Membership::Member
            && machine.member().is_some()
            && machine.is_awake(now_ms)
            && machine.termination.is_none()
            && machine.hardware.disk.faulty_until_ms() <= now_ms
    };
    let sound: Set = all.iter().filter(|&it| is_sound(&machines[it])).collect();
    let reaches = |a: usize, b: usize| cx.network.faulty_until_ms(a, b) <= now_ms;
    let is_slow = |it: usize| cx.network.slow[it].0.max(machines[it].hardware.disk.slow.0) > now_ms;
    !all.iter().any(is_slow)
        && sound.iter().any(|one| {
            let near: Set = sound.iter().filter(|&it| reaches(one, it)).collect();
            near.is_majority_of(all) && near.iter().all(|a| near.iter().all(|b| reaches(a, b)))
        })
}
