//! Draws faults. A move is a few steps that belong together.

use super::dice::Dice;
use super::traffic;
use crate::marks::Mark;
use crate::scenario::nodes::{Nodes, Who};
use crate::scenario::step::*;

pub(super) type Move = fn(&mut Dice) -> Vec<Step>;

pub(super) const MOVES: &[Move] = &[
    partition,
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
    rolling_restart,
    membership,
    catch_up,
    ambush,
    ambush,
];

/// The moments at which a fault is likely to find something half done.
const MOMENTS: &[Mark] = &[
    Mark::Committed,
    Mark::Checkpoint,
    Mark::LogCreated,
    Mark::LogSynced,
    Mark::LogDeleted,
    Mark::FileRenamed,
    Mark::FileDeleted,
    Mark::FileSynced,
];

fn who(dice: &mut Dice) -> Who {
    dice.pick(&[Who::Leader, Who::Leader, Who::Leader, Who::Next, Who::Next, Who::Second, Who::N1])
}

fn nodes(dice: &mut Dice) -> Nodes {
    match dice.below(10) {
        0 => Who::Followers.into(),
        1 => Nodes(vec![Who::Leader, Who::Next]),
        2 => Nodes(vec![Who::Next, Who::Second]),
        _ => who(dice).into(),
    }
}

/// Shorter than a lease, than an election, than a link's timeout, or longer than all.
fn span_ms(dice: &mut Dice) -> u32 {
    let most_ms =
        if dice.one_in(25) { 30_000 } else { dice.pick(&[0, 300, 1_200, 1_200, 3_000, 8_000]) };
    dice.about(&[most_ms])
}

fn wait(ms: u32) -> Step {
    Wait { ms }.into()
}

fn until(mark: Mark, ms: u32) -> Step {
    Await { mark, skip: 0, ms }.into()
}

fn power_cut(node: Nodes, dice: &mut Dice) -> Step {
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

fn then(mut steps: Vec<Step>, moments: &[Mark], dice: &mut Dice) -> Vec<Step> {
    steps.extend(interruption(moments, dice));
    steps
}

const FAILOVER: &[Mark] = &[Mark::Elected, Mark::Elected, Mark::BrokerStarted, Mark::Serving];
const JOIN: &[Mark] =
    &[Mark::Joined, Mark::Copying, Mark::CopyWritten, Mark::CopyInstalled, Mark::Members];

fn partition(dice: &mut Dice) -> Vec<Step> {
    let from = if dice.one_in(3) { who(dice) } else { Who::All }.into();
    let (mute, deaf) = dice.pick(&[(false, false), (false, false), (true, false), (false, true)]);
    then(
        vec![Cut { node: nodes(dice), from, mute, deaf, ms: span_ms(dice) }.into()],
        FAILOVER,
        dice,
    )
}

fn slow_links(dice: &mut Dice) -> Vec<Step> {
    let node = if dice.one_in(3) { Who::All.into() } else { nodes(dice) };
    vec![Delay { node, by_ms: dice.about(&[40, 300, 900, 4_000]), ms: span_ms(dice) }.into()]
}

fn crash(dice: &mut Dice) -> Vec<Step> {
    then(vec![blow(nodes(dice), dice)], FAILOVER, dice)
}

fn blackout(dice: &mut Dice) -> Vec<Step> {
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

fn freeze(dice: &mut Dice) -> Vec<Step> {
    then(vec![Freeze { node: nodes(dice), ms: span_ms(dice) }.into()], FAILOVER, dice)
}

fn clock(dice: &mut Dice) -> Vec<Step> {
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

fn slow_disk(dice: &mut Dice) -> Vec<Step> {
    let (node, ms) = (nodes(dice), span_ms(dice));
    let fault = match dice.one_in(2) {
        true => DiskHang { node, ms }.into(),
        false => DiskSlow { node, by_ms: dice.about(&[30, 300, 1_500]), ms }.into(),
    };
    let mut steps = vec![fault, traffic::trickle(dice)];
    if dice.one_in(2) {
        steps.extend([wait(dice.about(&[50, 500])), blow(Who::Leader.into(), dice)]);
    }
    steps
}

fn full_disk(dice: &mut Dice) -> Vec<Step> {
    let fault =
        DiskFull { node: nodes(dice), free: dice.about(&[0, 500, 20_000]), ms: span_ms(dice) };
    then(vec![fault.into(), traffic::flood(dice)], &[Mark::DiskFull], dice)
}

fn damage(dice: &mut Dice) -> Vec<Step> {
    let (node, kind) = (who(dice), dice.pick(DamageKind::ALL));
    let mut steps = vec![match dice.one_in(5) {
        true => DiskError { node, after: dice.below(30) }.into(),
        false => {
            Damage { node, kind, log: dice.one_in(3), nth: dice.below(12), at: dice.below(100_000) }
                .into()
        }
    }];
    match dice.below(4) {
        0 => steps.push(Kill { node: node.into(), ms: 0 }.into()),
        1 => steps.push(Handover { to: node }.into()),
        2 => steps.extend(catch_up(dice)),
        _ => steps.push(traffic::any(dice)),
    }
    then(
        steps,
        &[Mark::Reread, Mark::CopyWritten, Mark::Repaired, Mark::LogDamaged, Mark::DiskFailed],
        dice,
    )
}

fn wipe(dice: &mut Dice) -> Vec<Step> {
    let mut steps =
        then(vec![Wipe { node: who(dice), ms: dice.about(&[0, 2_000]) }.into()], JOIN, dice);
    steps.extend(dice.one_in(2).then(|| until(Mark::Healed, 5_000)));
    steps
}

fn handover(dice: &mut Dice) -> Vec<Step> {
    let mut steps = Vec::from_iter(dice.one_in(3).then(|| until(Mark::Calm, 5_000)));
    let to = dice.pick(&[Who::All, Who::All, Who::Next, Who::Second]);
    steps.extend([traffic::any(dice), wait(dice.about(&[20, 300]))]);
    steps.push(if dice.one_in(3) { Terminate::default().into() } else { Handover { to }.into() });
    then(steps, &[Mark::BrokerStopped, Mark::Elected, Mark::Committed], dice)
}

fn rolling_restart(dice: &mut Dice) -> Vec<Step> {
    let upgrade = !dice.one_in(4);
    let all = [Who::N1, Who::N2, Who::N3, Who::N4, Who::N5].into_iter().take(dice.pick(&[3, 5]));
    let restart = |node: Who| {
        let terminate = Terminate { node: node.into(), upgrade, ms: dice.about(&[0, 200]) };
        [terminate.into(), wait(dice.about(&[50, 700]))]
    };
    all.flat_map(restart).collect()
}

fn membership(dice: &mut Dice) -> Vec<Step> {
    let add = Add { after_ms: dice.about(&[0, 0, 1_000]) }.into();
    let remove = Remove { node: who(dice), ms: dice.about(&[0, 4_000]) }.into();
    let steps = match dice.below(4) {
        0 => vec![add],
        1 => vec![remove],
        2 => vec![add, wait(dice.about(&[0, 2_000])), remove],
        _ => vec![remove, wait(dice.about(&[0, 2_000])), add],
    };
    then(steps, JOIN, dice)
}

/// A follower misses so much that it may have to copy files.
fn catch_up(dice: &mut Dice) -> Vec<Step> {
    let (node, ms) = (dice.pick(&[Who::Next, Who::Second]).into(), dice.about(&[800, 2_000]));
    let fault = match dice.one_in(2) {
        true => Kill { node, ms }.into(),
        false => Cut { node, ms, ..Cut::default() }.into(),
    };
    let steps =
        vec![fault, traffic::flood(dice), traffic::flood(dice), traffic::trickle(dice), wait(ms)];
    then(steps, &[Mark::Copying, Mark::CopyWritten, Mark::CopyInstalled, Mark::LogRead], dice)
}

fn ambush(dice: &mut Dice) -> Vec<Step> {
    then(vec![traffic::flood(dice)], MOMENTS, dice)
}
