//! Moves that strike disks, or have a node copy files.

use leveret_sim_kit::Dice;

use super::parts::*;
use super::traffic;
use crate::marks::Mark;
use crate::scenario::nodes::Who;
use crate::scenario::step::*;

pub(super) fn lost_end(dice: &mut Dice) -> Vec<Step> {
    let lose = LoseEnd {
        node: dice.pick(&[Who::Next, Who::Second]),
        bytes: dice.about(&[100, 2_000, 100_000]),
    };
    vec![until(Mark::Calm, 6_000), traffic::trickle(dice), wait(dice.about(&[100])), lose.into()]
}

pub(super) fn slow_disk(dice: &mut Dice) -> Vec<Step> {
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

pub(super) fn full_disk(dice: &mut Dice) -> Vec<Step> {
    let fault =
        DiskFull { node: nodes(dice), free: dice.about(&[0, 500, 20_000]), ms: span_ms(dice) };
    then(vec![fault.into(), traffic::flood(dice)], &[Mark::DiskFull], dice)
}

fn spoil(node: Who, file: Target, dice: &mut Dice) -> Step {
    let (kind, nth, at) = (dice.pick(DamageKind::ALL), dice.below(12), dice.below(100_000));
    Damage { node, kind, file, nth, at }.into()
}

/// The broker reads a damaged page before the scrub has.
pub(super) fn bad_page(dice: &mut Dice) -> Vec<Step> {
    let backlog = Publish { count: 60, burst: 20, bytes: 700, ..Publish::default() };
    let kind = dice.pick(&[DamageKind::Flip, DamageKind::Unreadable]);
    let mut steps = vec![backlog.into(), wait(500)];
    steps.extend((0..dice.about(&[1, 4])).map(|nth| {
        Damage { kind, file: Target::Pages, nth, at: dice.below(100_000), ..Damage::default() }
            .into()
    }));
    steps.push(Consume { prefetch: 100, ..Consume::default() }.into());
    then(steps, &[Mark::Reread, Mark::CopyWritten], dice)
}

/// The files that a follower is about to copy are damaged.
pub(super) fn bad_source(dice: &mut Dice) -> Vec<Step> {
    let mut steps = vec![Kill { node: Who::Next.into(), ms: 1_000 }.into()];
    steps.extend([traffic::flood(dice), traffic::flood(dice), until(Mark::Copying, 2_000)]);
    let flip = |nth| Damage { nth, at: dice.below(100_000), ..Damage::default() }.into();
    steps.extend((0..3).map(flip));
    steps
}

pub(super) fn damage(dice: &mut Dice) -> Vec<Step> {
    let node = who(dice);
    let mut steps = vec![match dice.one_in(5) {
        true => DiskError { node, after: dice.below(30) }.into(),
        false => spoil(node, dice.pick(Target::ALL), dice),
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

pub(super) fn wipe(dice: &mut Dice) -> Vec<Step> {
    let mut steps =
        then(vec![Wipe { node: who(dice), ms: dice.about(&[0, 2_000]) }.into()], JOIN, dice);
    steps.extend(dice.one_in(2).then(|| until(Mark::Healed, 5_000)));
    steps
}

/// A follower misses so much that it may have to copy files.
pub(super) fn catch_up(dice: &mut Dice) -> Vec<Step> {
    let (node, ms) = (dice.pick(&[Who::Next, Who::Second]).into(), dice.about(&[800, 2_000]));
    let fault = match dice.one_in(2) {
        true => Kill { node, ms }.into(),
        false => Cut { node, ms, ..Cut::default() }.into(),
    };
    let steps =
        vec![fault, traffic::flood(dice), traffic::flood(dice), traffic::trickle(dice), wait(ms)];
    then(steps, &[Mark::Copying, Mark::CopyWritten, Mark::CopyInstalled, Mark::LogRead], dice)
}
