//! The list of moves. A move is a few steps that belong together.

use leveret_sim_kit::Dice;

use super::disks::*;
use super::operations::*;
use super::outages::*;
use super::parts::*;
use super::traffic;
use crate::marks::Mark;
use crate::scenario::nodes::Who;
use crate::scenario::step::*;

pub(super) type Move = fn(&mut Dice) -> Vec<Step>;

/// One that is listed twice is drawn twice as often.
pub(super) const MOVES: &[Move] = &[
    partition,
    coup,
    bad_page,
    bad_source,
    siege,
    storm,
    storm,
    storm,
    churn,
    churn,
    lost_end,
    relocation,
    idle_restart,
    slow_links,
    crash,
    crash,
    blackout,
    freeze,
    clock,
    slow_disk,
    full_disk,
    damage,
    damage,
    wipe,
    handover,
    busy_stop,
    rolling_restart,
    membership,
    catch_up,
    ambush,
    ambush,
];

/// Crashes in a row, each in the middle of the recovery from the last.
fn storm(dice: &mut Dice) -> Vec<Step> {
    let mut steps = vec![traffic::trickle(dice), traffic::flood(dice)];
    let first = dice.pick(&[catch_up, wipe, damage, crash, membership] as &[Move]);
    steps.extend(first(dice));
    for _ in 0..dice.about(&[4, 10]) {
        let moments =
            dice.pick(&[MOMENTS, MOMENTS, JOIN, FAILOVER, &[Mark::LogTruncated, Mark::LogRead]]);
        steps.push(Await { mark: dice.pick(moments), skip: dice.below(2), ms: 900 }.into());
        steps.push(wait(dice.about(&[0, 0, 0, 3, 30])));
        let (node, ms) =
            (dice.pick(&[Who::Marked, Who::Marked, Who::All]).into(), dice.about(&[0, 100]));
        steps.push(match dice.below(4) {
            0 => Kill { node, ms }.into(),
            luck => PowerCut { node, luck: (luck - 1) * dice.below(1_000), ms }.into(),
        });
        steps.extend(dice.one_in(4).then(|| traffic::flood(dice)));
    }
    steps
}
