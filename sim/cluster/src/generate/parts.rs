//! What the moves are made of: victims, moments and sudden faults.

use leveret_sim_kit::Dice;

use crate::marks::Mark;
use crate::scenario::nodes::{Nodes, Who};
use crate::scenario::step::*;

/// The moments at which a fault is likely to find something half done.
pub(super) const MOMENTS: &[Mark] = &[
    Mark::Committed,
    Mark::Checkpoint,
    Mark::LogCreated,
    Mark::LogSynced,
    Mark::LogDeleted,
    Mark::FileRenamed,
    Mark::FileDeleted,
    Mark::FileSynced,
];

pub(super) fn who(dice: &mut Dice) -> Who {
    dice.pick(&[Who::Leader, Who::Leader, Who::Leader, Who::Next, Who::Next, Who::Second, Who::N1])
}

pub(super) fn nodes(dice: &mut Dice) -> Nodes {
    match dice.below(10) {
        0 => Who::Followers.into(),
        1 => Nodes(vec![Who::Leader, Who::Next]),
        2 => Nodes(vec![Who::Next, Who::Second]),
        _ => who(dice).into(),
    }
}

/// Shorter than a lease, than an election, than a link's timeout, or longer than all.
pub(super) fn span_ms(dice: &mut Dice) -> u32 {
    dice.about(&[0, 300, 1_200, 1_200, 3_000, 8_000])
}

pub(super) fn wait(ms: u32) -> Step {
    Wait { ms }.into()
}

pub(super) fn until(mark: Mark, ms: u32) -> Step {
    Await { mark, skip: 0, ms }.into()
}

pub(super) fn power_cut(node: Nodes, dice: &mut Dice) -> Step {
    let luck = if dice.one_in(3) { 0 } else { dice.below(1_000) };
    PowerCut { node, luck, ms: dice.about(&[0, 300, 2_000]) }.into()
}

/// Something sudden.
pub(super) fn blow(node: Nodes, dice: &mut Dice) -> Step {
    let ms = dice.about(&[0, 600, 2_500]);
    match dice.below(9) {
        0..3 => power_cut(node, dice),
        3..5 => Kill { node, ms }.into(),
        5 => Cut { node, ms, ..Cut::default() }.into(),
        6 => Freeze { node, ms }.into(),
        7 => Terminate { node, ms, upgrade: false }.into(),
        _ => Reset { node, odds: dice.pick(&[1, 3]) }.into(),
    }
}

/// Often nothing. Or else a blow at one of these moments.
pub(super) fn interruption(moments: &[Mark], dice: &mut Dice) -> Vec<Step> {
    if dice.one_in(2) {
        return Vec::new();
    }
    let mark = dice.pick(moments);
    let skip = if mark == Mark::CopyWritten || MOMENTS.contains(&mark) { dice.below(4) } else { 0 };
    let node =
        dice.pick(&[Who::Marked, Who::Marked, Who::Marked, Who::Leader, Who::Next, Who::All]);
    let pause = wait(dice.about(&[0, 0, 2, 10, 60]));
    vec![Await { mark, skip, ms: 2_500 }.into(), pause, blow(node.into(), dice)]
}

pub(super) fn then(mut steps: Vec<Step>, moments: &[Mark], dice: &mut Dice) -> Vec<Step> {
    steps.extend(interruption(moments, dice));
    steps
}

pub(super) const FAILOVER: &[Mark] =
    &[Mark::Elected, Mark::Elected, Mark::BrokerStarted, Mark::Serving];
pub(super) const JOIN: &[Mark] =
    &[Mark::Joined, Mark::Copying, Mark::CopyWritten, Mark::CopyInstalled, Mark::Members];
