//! What each fault of a scenario does. Data is destroyed only as far as the promises cover that.

use leveret_cluster::Input;
use leveret_sim_kit::Verdict;
use leveret_sim_kit::disk::Disk;
use rand::RngExt;

use super::context::Context;
use super::machine::{Machine, Membership, Termination};
use super::operator::{can_spare, members};
use super::process::Item;
use super::scheduler::Wake;
use super::timeline::Lane;
use crate::marks::Mark;
use crate::scenario::nodes::{Nodes, Who};
use crate::scenario::step::*;
use crate::set::Set;

pub(super) fn resolve(who: Who, machines: &[Machine], cx: &Context) -> Set {
    let all = members(machines);
    let followers = all.without(cx.leader);
    let ring = followers.iter().filter(|&it| it > cx.leader).chain(followers.iter());
    match who {
        Who::Leader => [cx.leader].into_iter().collect(),
        Who::Next => ring.take(1).collect(),
        Who::Second => ring.skip(1).take(1).collect(),
        Who::Followers => followers,
        Who::Marked => [cx.marked].into_iter().collect(),
        Who::All => all,
        numbered => (0..machines.len()).filter(|&it| it == numbered as usize).collect(),
    }
}

fn resolve_all(nodes: &Nodes, machines: &[Machine], cx: &Context) -> Set {
    nodes.0.iter().fold(Set::default(), |set, &who| set.union(resolve(who, machines, cx)))
}

/// Returns whether the step is a fault that has hit something.
pub(super) fn inject(step: &Step, machines: &mut [Machine], cx: &mut Context) -> Verdict<bool> {
    let is_adding = machines.iter().any(|it| matches!(it.membership, Membership::Joining { .. }));
    let (targets, ms) = match step {
        // The cluster could rightly reach a level that keeps out a node of which it has not been told.
        Step::Terminate(Terminate { upgrade: true, .. }) if is_adding => (Set::default(), 0),
        Step::Cut(Cut { node, ms, .. })
        | Step::Kill(Kill { node, ms })
        | Step::Relocate(Relocate { node, ms })
        | Step::PowerCut(PowerCut { node, ms, .. })
        | Step::Terminate(Terminate { node, ms, .. })
        | Step::Freeze(Freeze { node, ms })
        | Step::DiskHang(DiskHang { node, ms })
        | Step::DiskFull(DiskFull { node, ms, .. }) => (resolve_all(node, machines, cx), *ms),
        Step::Delay(Delay { node, by_ms, ms }) | Step::DiskSlow(DiskSlow { node, by_ms, ms }) => {
            (resolve_all(node, machines, cx), ms + by_ms)
        }
        Step::Reset(Reset { node, .. }) => (resolve_all(node, machines, cx), 0),
        Step::LoseEnd(LoseEnd { node, .. })
            if !cx.checks.healing.is_calm() || resolve(*node, machines, cx).contains(cx.leader) =>
        {
            (Set::default(), 0)
        }
        Step::Wipe(Wipe { node, .. })
        | Step::LoseEnd(LoseEnd { node, .. })
        | Step::DiskError(DiskError { node, .. })
        | Step::Damage(Damage { node, .. }) => {
            let spared = |it: &usize| can_spare(machines, Some(*it), None);
            (resolve(*node, machines, cx).iter().find(spared).into_iter().collect(), 0)
        }
        Step::Clock(Clock { node, by_ms, back }) => {
            let by_ms = i64::from(*by_ms) * if *back { -1 } else { 1 };
            for index in resolve_all(node, machines, cx).iter() {
                let wall_ms = &mut machines[index].hardware.clocks.wall_ms;
                (*wall_ms, cx.has_wrong_clock) = (wall_ms.saturating_add_signed(by_ms), true);
            }
            return Ok(false);
        }
        _ => return Ok(false),
    };
    if targets == Set::default() {
        cx.log(None, format_args!("no node is there for that, or none can be spared"));
        return Ok(false);
    }
    let is_calm = cx.checks.healing.is_calm();
    cx.disturb(ms);
    machines.iter_mut().filter_map(|it| it.termination.as_mut()).for_each(|it| it.is_calm = false);
    if let Step::Cut(Cut { from, mute, deaf, .. }) = step {
        let until_ms = cx.now_ms() + u64::from(ms);
        for far in resolve_all(from, machines, cx).iter().filter(|&it| !targets.contains(it)) {
            for near in targets.iter() {
                for (a, b, is_cut) in [(near, far, *mute || !deaf), (far, near, *deaf || !mute)] {
                    let cut_until_ms = &mut cx.network.cut_until_ms[a][b];
                    *cut_until_ms = (*cut_until_ms).max(if is_cut { until_ms } else { 0 });
                }
            }
        }
    }
    let is_alone = targets.iter().count() == 1;
    targets.iter().try_for_each(|it| hit(step, is_calm && is_alone, &mut machines[it], cx))?;
    Ok(true)
}

fn hit(step: &Step, is_calm: bool, machine: &mut Machine, cx: &mut Context) -> Verdict {
    let (me, now_ms) = (machine.hardware.index, cx.now_ms());
    let until = |ms: u32| now_ms + u64::from(ms);
    let disk = &mut machine.hardware.disk;
    match *step {
        Step::Delay(Delay { by_ms, ms, .. }) => cx.network.slow[me] = (until(ms), by_ms.into()),
        Step::Reset(Reset { odds, .. }) => {
            for link in cx.network.links_of(me) {
                if machine.hardware.rng.random_ratio(1, odds) {
                    cx.network.close(me, link, &mut cx.scheduler);
                    machine.give(Item::Node(Input::Lost(link)), cx)?;
                }
            }
        }
        Step::Kill(Kill { ms, .. }) => {
            cx.log(me, format_args!("is killed"));
            machine.end(ms, cx);
        }
        Step::PowerCut(PowerCut { luck, ms, .. }) => {
            cx.log(me, format_args!("loses power"));
            cx.network.dark_until_ms[me] = until(ms);
            machine.end(ms, cx);
            machine.hardware.disk.cut_power(if luck == 0 { 0 } else { luck ^ (me as u32) << 24 });
        }
        Step::Terminate(Terminate { upgrade, ms, .. }) => {
            machine.hardware.level += u32::from(upgrade);
            if machine.process.is_some() && machine.termination.is_none() {
                let broker = machine.broker().map(|it| it.id);
                machine.termination =
                    Some(Termination { down_ms: ms, since_ms: now_ms, is_calm, broker });
                machine.give(Item::Node(Input::Shutdown), cx)?;
            }
        }
        Step::Freeze(Freeze { ms, .. }) => {
            if let Some(process) = &mut machine.process {
                process.frozen_until_ms = process.frozen_until_ms.max(until(ms));
                cx.scheduler.at(process.frozen_until_ms, Wake::Machine(me));
                cx.timeline.lanes[me] = Lane::Frozen;
            }
        }
        Step::DiskSlow(DiskSlow { by_ms, ms, .. }) => disk.slow = (until(ms), by_ms.into()),
        Step::DiskHang(DiskHang { ms, .. }) => {
            disk.hung_until_ms = disk.hung_until_ms.max(until(ms));
            cx.scheduler.at(disk.hung_until_ms, Wake::Disk(me));
        }
        Step::DiskFull(DiskFull { free, ms, .. }) => {
            disk.full = (until(ms), disk.used_bytes() + u64::from(free));
        }
        Step::DiskError(DiskError { after, .. }) => {
            disk.error_after = Some(after);
            note_loss(machine, true, cx);
        }
        Step::Wipe(Wipe { ms, .. }) => {
            cx.log(me, format_args!("loses its disk"));
            machine.end(ms, cx);
            machine.hardware.disk = Disk::new(cx.settings.disk_ms, machine.hardware.rng.random());
            note_loss(machine, false, cx);
            cx.mark(me, Mark::Wiped);
        }
        Step::LoseEnd(LoseEnd { bytes, .. }) => {
            machine.end(0, cx);
            machine.hardware.disk.lose_end(bytes as usize);
            note_loss(machine, true, cx);
            cx.mark(me, Mark::EndLost);
        }
        Step::Relocate(Relocate { ms, .. }) => {
            machine.end(ms, cx);
            cx.network.ports[me] += 1;
            cx.mark(me, Mark::Relocated);
        }
        Step::Damage(ref damage) => {
            if matches!(damage.kind, DamageKind::CutShort | DamageKind::Missing) {
                machine.end(0, cx);
            }
            if let Some(what) =
                machine.hardware.disk.damage(damage.kind, damage.file, damage.nth, damage.at)
            {
                cx.log(me, format_args!("{what}"));
                note_loss(machine, true, cx);
                cx.mark(me, Mark::Damaged);
            }
        }
        _ => {}
    }
    Ok(())
}

fn note_loss(machine: &mut Machine, is_damaged: bool, cx: &mut Context) {
    (machine.is_whole, machine.well_polls, machine.hardware.was_damaged) = (false, 0, is_damaged);
    cx.damaged.insert(machine.hardware.index);
}

/// Ends every fault, and starts what is down. Damage that is done stays.
pub(super) fn end_all(machines: &mut [Machine], cx: &mut Context) {
    let now_ms = cx.now_ms();
    cx.network.mend(now_ms);
    for (index, machine) in machines.iter_mut().enumerate().filter(|it| !it.1.is_removed()) {
        let disk = &mut machine.hardware.disk;
        for until_ms in [&mut disk.hung_until_ms, &mut disk.slow.0, &mut disk.full.0] {
            *until_ms = now_ms.min(*until_ms);
        }
        disk.error_after = None;
        machine.process.iter_mut().for_each(|it| it.frozen_until_ms = 0);
        machine.termination.iter_mut().for_each(|it| it.down_ms = 0);
        if machine.start_ms != u64::MAX {
            machine.start_ms = 0;
        }
        cx.scheduler.after(0, Wake::Machine(index));
        cx.scheduler.after(0, Wake::Disk(index));
    }
}
