//! The steps that harm a machine or the network, and what the checkers are told of each.

use leveret_sim_kit::Verdict;

use super::context::Context;
use super::machine::{Exit, Machine};
use super::wake::Wake;
use crate::scenario::site::{MACHINES, Node};
use crate::scenario::step::*;

/// Does nothing for any other step.
pub(super) fn apply(step: &Step, machines: &mut [Machine], cx: &mut Context) -> Verdict {
    let now_ms = cx.now_ms();
    let until = |ms: u32| now_ms + u64::from(ms);
    match *step {
        Step::Cut(Cut { node, to, one_way, ms }) => cut((node, to), one_way, until(ms), cx),
        Step::Delay(Delay { node, by_ms, ms }) => {
            cx.network.hosts[node.index()].delay = (until(ms), by_ms.into());
            cx.checks.note_slowness(node, (now_ms, until(ms + by_ms)));
        }
        Step::Reset(Reset { node, odds, one_sided }) => {
            cx.checks.note_network_fault(|a, b| a == node || b == node, now_ms);
            for end in cx.network.ends_of(node) {
                if cx.network.path_to(end).is_some() && cx.dice.one_in(odds) {
                    cx.network.reset(end, &mut cx.scheduler);
                    if !one_sided {
                        cx.network.reset(end ^ 1, &mut cx.scheduler);
                    }
                }
            }
        }
        Step::Dial(Dial { node, fault, ms }) => {
            machines[node.index()].dial_fault = (until(ms), fault)
        }
        Step::Kill(Kill { node, ms }) => crash(&mut machines[node.index()], Exit::Killed, ms, cx)?,
        Step::PowerCut(PowerCut { node, luck, ms }) => {
            crash(&mut machines[node.index()], Exit::PowerCut { luck }, ms, cx)?;
        }
        Step::Terminate(Terminate { node, ms }) if machines[node.index()].is_serving() => {
            cx.checks.note_shutdown(node, cx.network.ends.len(), now_ms, until(ms));
            machines[node.index()].shut_down(ms.into(), cx)?;
        }
        Step::DiskSlow(DiskSlow { node, by_ms, ms }) => {
            machines[node.index()].disk.slow = (until(ms), by_ms.into());
            cx.checks.note_slowness(node, (now_ms, until(ms + by_ms)));
        }
        Step::DiskHang(DiskHang { node, ms }) => hang(&mut machines[node.index()], until(ms), cx),
        Step::DiskFull(DiskFull { node, free, ms }) => {
            let disk = &mut machines[node.index()].disk;
            disk.full = (until(ms), disk.used_bytes() + u64::from(free));
            cx.checks.note_slowness(node, (now_ms, until(ms)));
        }
        _ => {}
    }
    Ok(())
}

fn crash(machine: &mut Machine, exit: Exit, down_ms: u32, cx: &mut Context) -> Verdict {
    if machine.broker().is_some() {
        cx.checks.note_crash(machine.node, cx.scheduler.now_ms + u64::from(down_ms));
    }
    machine.exit(exit, down_ms.into(), cx)
}

pub(super) fn cut((from, to): (Node, Node), is_one_way: bool, until_ms: u64, cx: &mut Context) {
    cx.checks.note_network_fault(|a, b| (a, b) == (from, to) || (b, a) == (from, to), until_ms);
    cx.network.hosts[from.index()].cut_until_ms[to.index()] = until_ms;
    if !is_one_way {
        cx.network.hosts[to.index()].cut_until_ms[from.index()] = until_ms;
    }
    cx.scheduler.at(until_ms, Wake::Healed);
}

pub(super) fn hang(machine: &mut Machine, until_ms: u64, cx: &mut Context) {
    machine.disk.hung_until_ms = until_ms;
    cx.checks.note_slowness(machine.node, (cx.scheduler.now_ms, until_ms));
    cx.scheduler.at(until_ms, Wake::Disk(machine.node));
}

pub(super) fn end_all(machines: &mut [Machine], cx: &mut Context) {
    let now_ms = cx.now_ms();
    cx.log(None, format_args!("all faults end"));
    for machine in machines {
        let (host, disk) = (&mut cx.network.hosts[machine.node.index()], &mut machine.disk);
        (host.cut_until_ms, host.delay) = ([0; MACHINES], (0, 0));
        (disk.hung_until_ms, disk.slow, disk.full.0) = (0, (0, 0), disk.full.0.min(now_ms));
        machine.dial_fault.0 = 0;
        machine.start_ms = machine.start_ms.map(|_| now_ms);
        cx.scheduler.after(0, Wake::Machine(machine.node));
        cx.scheduler.after(0, Wake::Disk(machine.node));
    }
    cx.checks.note_healing(now_ms);
    cx.scheduler.after(0, Wake::Healed);
}
