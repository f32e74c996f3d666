//! Draws what goes wrong, and what operators do, to the brokers of one flow.

use leveret_sim_kit::Dice;

use super::traffic::place;
use crate::flow::Flow;
use crate::scenario::site::Node;
use crate::scenario::step::*;

type Trouble = fn(&Flow, &mut Dice) -> Vec<Step>;

/// Those that stand more than once are drawn more often.
pub(super) const TROUBLES: &[Trouble] = &[
    crash,
    crash,
    stall_and_crash,
    stall_and_crash,
    stall_and_crash,
    flood,
    terminate,
    terminate,
    cut,
    cut,
    reset,
    reset,
    delay,
    dial,
    disk,
    disk,
    pause,
    pause,
    redefine,
    redefine,
    delete,
    revoke,
    revoke,
    delete_queue,
    close,
];

fn node(flow: &Flow, dice: &mut Dice) -> Node {
    dice.pick(&flow.sites).node()
}

fn duration_ms(dice: &mut Dice) -> u32 {
    dice.about(&[10, 100, 100, 1_000, 1_000, 12_000])
}

/// Most of a long fault would otherwise be cut short by the end of the script.
fn lasting(step: impl Into<Step>, ms: u32, dice: &mut Dice) -> Vec<Step> {
    [step.into()].into_iter().chain(dice.one_in(3).then(|| Wait { ms }.into())).collect()
}

/// Does something, and mostly undoes it a while later.
fn with_undo(
    step: impl Into<Step>,
    undo: impl Into<Step>,
    flow: &Flow,
    dice: &mut Dice,
) -> Vec<Step> {
    let mut steps = vec![step.into()];
    if !dice.one_in(5) {
        let traffic =
            Publish { flow: flow.spec.flow, count: 3, every_ms: 30, ..Publish::default() };
        steps.extend((!dice.one_in(4)).then(|| traffic.into()));
        steps.extend([Wait { ms: duration_ms(dice) / 2 }.into(), undo.into()]);
    }
    steps
}

fn crash(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let (node, ms, luck) = (node(flow, dice), duration_ms(dice), dice.below(3) * dice.below(1_000));
    match dice.one_in(4) {
        true => lasting(Kill { node, ms }, ms, dice),
        false => lasting(PowerCut { node, luck, ms }, ms, dice),
    }
}

/// Much is then done and not on disk, or sent and not received.
fn stall_and_crash(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let node = if dice.one_in(2) { flow.node(0) } else { node(flow, dice) };
    let ms = dice.about(&[20, 150]);
    let stall = if dice.one_in(4) {
        Delay { node, by_ms: ms, ms }.into()
    } else {
        DiskHang { node, ms: ms + 1 }.into()
    };
    vec![stall, Wait { ms }.into(), PowerCut { node, luck: 0, ms: 10 }.into()]
}

/// More than a small memory limit lets links hold, for a target that takes nothing.
fn flood(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    if flow.spec.prefetch < 100 && flow.spec.ack != AckMode::NoAck {
        return disk(flow, dice);
    }
    let publish = Publish { flow: flow.spec.flow, count: 60, bytes: 9_000, ..Publish::default() };
    vec![
        DiskHang { node: flow.node(1), ms: 1_000 }.into(),
        publish.into(),
        Wait { ms: 1_000 }.into(),
    ]
}

fn terminate(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let ms = duration_ms(dice) / 4;
    lasting(Terminate { node: node(flow, dice), ms }, ms, dice)
}

fn cut(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let (from, ms) = (node(flow, dice), 2 * duration_ms(dice));
    let to =
        [node(flow, dice), node(flow, dice)].into_iter().find(|&it| it != from).unwrap_or(from);
    lasting(Cut { node: from, to, one_way: dice.one_in(2), ms }, ms, dice)
}

fn reset(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    vec![
        Reset { node: node(flow, dice), odds: dice.pick(&[1, 1, 2]), one_sided: dice.one_in(3) }
            .into(),
    ]
}

fn delay(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    vec![
        Delay { node: node(flow, dice), by_ms: dice.about(&[20, 400]), ms: duration_ms(dice) }
            .into(),
    ]
}

fn dial(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let (node, fault) = (flow.node(dice.pick(&flow.links).on), dice.pick(DialFault::ALL));
    vec![Dial { node, fault, ms: duration_ms(dice) }.into(), operate(Operation::Restart, flow, 0)]
}

fn disk(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let (node, ms) = (node(flow, dice), duration_ms(dice));
    match dice.below(3) {
        0 => vec![DiskSlow { node, by_ms: dice.about(&[30, 500]), ms }.into()],
        1 => lasting(DiskHang { node, ms }, ms, dice),
        _ => lasting(DiskFull { node, free: dice.pick(&[0, 500, 5_000]), ms }, ms, dice),
    }
}

fn operate(op: Operation, flow: &Flow, nth: u32) -> Step {
    Operate { op, flow: flow.spec.flow, nth }.into()
}

fn nth(flow: &Flow, dice: &mut Dice) -> u32 {
    dice.below(flow.links.len() as u32 + 1)
}

fn pause(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let (nth, stop) =
        (nth(flow, dice), dice.pick(&[Operation::Pause, Operation::Pause, Operation::Import]));
    let start = dice.pick(&[Operation::Resume, Operation::Resume, Operation::Put]);
    with_undo(operate(stop, flow, nth), operate(start, flow, nth), flow, dice)
}

fn redefine(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let op = dice.pick(&[Operation::Change, Operation::Put, Operation::Restart]);
    vec![operate(op, flow, nth(flow, dice))]
}

fn delete(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    if !flow.is_shovel() && dice.one_in(2) {
        let policy =
            Policy { flow: flow.spec.flow, at: dice.pick(&flow.links).to as u32, delete: false };
        return with_undo(Policy { delete: true, ..policy }, policy, flow, dice);
    }
    let nth = nth(flow, dice);
    with_undo(operate(Operation::Delete, flow, nth), operate(Operation::Put, flow, nth), flow, dice)
}

fn revoke(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    let revoke = Revoke { flow: flow.spec.flow, at: place(flow, dice), undo: false };
    with_undo(revoke.clone(), Revoke { undo: true, ..revoke }, flow, dice)
}

fn delete_queue(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    vec![DeleteQueue { flow: flow.spec.flow, at: place(flow, dice) }.into()]
}

fn close(flow: &Flow, dice: &mut Dice) -> Vec<Step> {
    vec![Close { node: node(flow, dice) }.into()]
}
