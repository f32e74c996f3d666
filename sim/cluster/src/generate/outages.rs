//! Moves that cut nodes off, stop them, or set their clocks.

use leveret_sim_kit::Dice;

use super::parts::*;
use super::traffic;
use crate::scenario::nodes::{Nodes, Who};
use crate::scenario::step::*;

pub(super) fn partition(dice: &mut Dice) -> Vec<Step> {
    let from = if dice.one_in(3) { who(dice) } else { Who::All }.into();
    let (mute, deaf) = dice.pick(&[(false, false), (false, false), (true, false), (false, true)]);
    then(
        vec![Cut { node: nodes(dice), from, mute, deaf, ms: span_ms(dice) }.into()],
        FAILOVER,
        dice,
    )
}

/// A follower campaigns in vain, until a restart makes the other forget its leader and vote at once.
pub(super) fn coup(dice: &mut Dice) -> Vec<Step> {
    let apart = Cut { node: Who::Next.into(), from: Who::Leader.into(), ..Cut::default() };
    let others = Nodes(vec![Who::Second, Who::N4, Who::N5]);
    let alone = Cut { ms: dice.about(&[1_500]), ..Cut::default() };
    vec![
        apart.into(),
        wait(dice.about(&[1_000])),
        alone.into(),
        Kill { node: others, ms: 0 }.into(),
    ]
}

/// A node that has seen no write since its start takes over, with another time of day.
pub(super) fn idle_restart(dice: &mut Dice) -> Vec<Step> {
    let publish = Publish { to: Route::Delayed, ..Publish::default() };
    vec![
        Clock { node: Who::Followers.into(), ..Clock::default() }.into(),
        Consume { from: Queue::Late, ..Consume::default() }.into(),
        publish.into(),
        wait(200),
        Kill { node: Who::Next.into(), ms: 0 }.into(),
        wait(300),
        Kill { node: Who::Second.into(), ms: 0 }.into(),
        wait(dice.about(&[1_200])),
        Kill { node: Who::Leader.into(), ms: 1_500 }.into(),
    ]
}

/// Leaders come and go with entries that only they have.
pub(super) fn churn(dice: &mut Dice) -> Vec<Step> {
    let mut steps = vec![traffic::trickle(dice)];
    for _ in 0..dice.about(&[3, 7]) {
        let (mute, ms) = (dice.one_in(2), dice.about(&[1_200, 2_500]));
        let from = dice.pick(&[Who::All, Who::All, Who::All, Who::Next]).into();
        steps.push(Cut { from, mute, ms, ..Cut::default() }.into());
        steps.push(match dice.below(6) {
            0 => Remove { node: who(dice), ms: 3_000 }.into(),
            1 => Add { after_ms: 0, again: true }.into(),
            2 => Handover::default().into(),
            _ => traffic::flood(dice),
        });
        steps.extend([until(dice.pick(FAILOVER), 2_500), wait(dice.about(&[0, 5, 40]))]);
    }
    steps
}

pub(super) fn slow_links(dice: &mut Dice) -> Vec<Step> {
    let node = if dice.one_in(3) { Who::All.into() } else { nodes(dice) };
    vec![Delay { node, by_ms: dice.about(&[40, 300, 900, 4_000]), ms: span_ms(dice) }.into()]
}

pub(super) fn crash(dice: &mut Dice) -> Vec<Step> {
    then(vec![blow(nodes(dice), dice)], FAILOVER, dice)
}

pub(super) fn blackout(dice: &mut Dice) -> Vec<Step> {
    let moment = Await { mark: dice.pick(MOMENTS), skip: dice.below(4), ms: 500 }.into();
    let mut steps = vec![traffic::flood(dice), moment];
    if dice.one_in(3) {
        // What the first process left unsynced is still there for the second to rely on.
        steps
            .extend([Kill { node: Who::All.into(), ms: 0 }.into(), wait(dice.about(&[10, 1_500]))]);
    }
    steps.push(power_cut(Who::All.into(), dice));
    then(steps, FAILOVER, dice)
}

pub(super) fn freeze(dice: &mut Dice) -> Vec<Step> {
    then(vec![Freeze { node: nodes(dice), ms: span_ms(dice) }.into()], FAILOVER, dice)
}

pub(super) fn clock(dice: &mut Dice) -> Vec<Step> {
    let mut steps = traffic::timed(dice).to_vec();
    let by_ms = dice.about(&[300, 5_000, 3_600_000]);
    let step = Clock { node: nodes(dice), by_ms, back: dice.one_in(2) }.into();
    steps.extend([wait(dice.about(&[150, 700])), step, wait(dice.about(&[0, 5, 40, 600]))]);
    steps.push(if dice.one_in(4) {
        Handover::default().into()
    } else {
        blow(Who::Leader.into(), dice)
    });
    steps
}

/// A fault of a minority that outlasts every timeout, so that the others must serve without it.
pub(super) fn siege(dice: &mut Dice) -> Vec<Step> {
    let (node, ms) = (who(dice).into(), dice.pick(&[7_000, 19_000]));
    let fault = match dice.below(7) {
        0 | 1 => DiskHang { node, ms }.into(),
        2 => DiskFull { node, free: 0, ms }.into(),
        3 => Freeze { node, ms }.into(),
        way => {
            let from = dice.pick(&[Who::All, Who::Next]).into();
            Cut { node, from, mute: way == 4, deaf: way == 5, ms }.into()
        }
    };
    let writer = Define { count: 20, every_ms: 1_000, ..Define::default() };
    vec![fault, traffic::flood(dice), writer.into(), wait(ms - 1_000)]
}

pub(super) fn ambush(dice: &mut Dice) -> Vec<Step> {
    then(vec![traffic::flood(dice)], MOMENTS, dice)
}
