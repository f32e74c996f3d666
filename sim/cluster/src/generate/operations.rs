//! Moves that an operator makes.

use leveret_sim_kit::Dice;

use super::parts::*;
use super::traffic;
use crate::marks::Mark;
use crate::scenario::nodes::Who;
use crate::scenario::step::*;

pub(super) fn relocation(dice: &mut Dice) -> Vec<Step> {
    then(vec![Relocate { node: nodes(dice), ms: dice.about(&[0, 1_500]) }.into()], FAILOVER, dice)
}

pub(super) fn handover(dice: &mut Dice) -> Vec<Step> {
    let mut steps = Vec::from_iter(dice.one_in(3).then(|| until(Mark::Calm, 5_000)));
    let to = dice.pick(&[Who::All, Who::All, Who::Next, Who::Second]);
    steps.extend([traffic::any(dice), wait(dice.about(&[20, 300]))]);
    steps.push(if dice.one_in(3) { Terminate::default().into() } else { Handover { to }.into() });
    then(steps, &[Mark::BrokerStopped, Mark::Elected, Mark::Committed], dice)
}

/// No pause in the traffic is long enough for a log to fall idle.
pub(super) fn busy_stop(dice: &mut Dice) -> Vec<Step> {
    let steady = Publish { count: 50, every_ms: 60, ..Publish::default() };
    let terminate = Terminate { node: who(dice).into(), ..Terminate::default() };
    vec![
        until(Mark::Calm, 6_000),
        steady.into(),
        wait(300),
        terminate.into(),
        until(Mark::Terminated, 3_000),
    ]
}

pub(super) fn rolling_restart(dice: &mut Dice) -> Vec<Step> {
    let upgrade = !dice.one_in(4);
    let all = [Who::N1, Who::N2, Who::N3, Who::N4, Who::N5].into_iter().take(dice.pick(&[3, 5]));
    let restart = |node: Who| {
        let terminate = Terminate { node: node.into(), upgrade, ms: dice.about(&[0, 200]) };
        [terminate.into(), wait(dice.about(&[50, 700]))]
    };
    all.flat_map(restart).collect()
}

pub(super) fn membership(dice: &mut Dice) -> Vec<Step> {
    let add = Add { after_ms: dice.about(&[0, 0, 1_000]), again: dice.one_in(2) }.into();
    let remove = Remove { node: who(dice), ms: dice.about(&[0, 4_000]) }.into();
    let steps = match dice.below(4) {
        0 => vec![add],
        1 => vec![remove],
        2 => vec![add, wait(dice.about(&[0, 2_000])), remove],
        _ => vec![remove, wait(dice.about(&[0, 2_000])), add],
    };
    let moments = dice.pick(&[JOIN, &[Mark::Removed, Mark::Added, Mark::LogSynced]]);
    then(steps, moments, dice)
}
