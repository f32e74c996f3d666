//! Draws faults. A move is a few steps that belong together.

use super::dice::Dice;
use super::traffic;
use crate::marks::Mark;
use crate::scenario::nodes::{Nodes, Who};
use crate::scenario::step::*;

pub(super) type Move = fn(&mut Dice) -> Vec<Step>;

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
    dice.about(&[0, 300, 1_200, 1_200, 3_000, 8_000])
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

/// A follower campaigns in vain, until a restart makes the other forget its leader and vote at once.
fn coup(dice: &mut Dice) -> Vec<Step> {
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
fn idle_restart(dice: &mut Dice) -> Vec<Step> {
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

/// Leaders come and go with entries that only they have.
fn churn(dice: &mut Dice) -> Vec<Step> {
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

fn lost_end(dice: &mut Dice) -> Vec<Step> {
    let lose = LoseEnd {
        node: dice.pick(&[Who::Next, Who::Second]),
        bytes: dice.about(&[100, 2_000, 100_000]),
    };
    vec![until(Mark::Calm, 6_000), traffic::trickle(dice), wait(dice.about(&[100])), lose.into()]
}

fn relocation(dice: &mut Dice) -> Vec<Step> {
    then(vec![Relocate { node: nodes(dice), ms: dice.about(&[0, 1_500]) }.into()], FAILOVER, dice)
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

fn spoil(node: Who, file: Target, dice: &mut Dice) -> Step {
    let (kind, nth, at) = (dice.pick(DamageKind::ALL), dice.below(12), dice.below(100_000));
    Damage { node, kind, file, nth, at }.into()
}

/// The broker reads a damaged page before the scrub has.
fn bad_page(dice: &mut Dice) -> Vec<Step> {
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
fn bad_source(dice: &mut Dice) -> Vec<Step> {
    let mut steps = vec![Kill { node: Who::Next.into(), ms: 1_000 }.into()];
    steps.extend([traffic::flood(dice), traffic::flood(dice), until(Mark::Copying, 2_000)]);
    let flip = |nth| Damage { nth, at: dice.below(100_000), ..Damage::default() }.into();
    steps.extend((0..3).map(flip));
    steps
}

/// A fault of a minority that outlasts every timeout, so that the others must serve without it.
fn siege(dice: &mut Dice) -> Vec<Step> {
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

fn damage(dice: &mut Dice) -> Vec<Step> {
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

fn ambush(dice: &mut Dice) -> Vec<Step> {
    then(vec![traffic::flood(dice)], MOMENTS, dice)
}
