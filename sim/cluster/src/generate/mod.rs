//! Turns a seed into a scenario. Each seed draws its own sizes and its own few kinds of fault.

mod devices;
mod disks;
mod features;
mod moves;
mod operations;
mod outages;
mod parts;
mod traffic;

use leveret_sim_kit::Dice;

use crate::marks::Mark;
use crate::scenario::Scenario;
use crate::scenario::nodes::Who;
use crate::scenario::settings::Settings;
use crate::scenario::step::*;

/// The moments of a founding.
const FOUNDING: &[Mark] = &[
    Mark::LogCreated,
    Mark::LogSynced,
    Mark::Elected,
    Mark::Joined,
    Mark::Members,
    Mark::CopyInstalled,
    Mark::FileDeleted,
    Mark::BrokerStarted,
];

pub fn generate(seed: u64) -> Scenario {
    let dice = &mut Dice::new(seed);
    let settings = settings(dice);
    let mut steps = Vec::new();
    if settings.single {
        steps.extend([traffic::trickle(dice), traffic::flood(dice), traffic::any(dice)]);
        steps.push(Wait { ms: dice.about(&[3, 120, 600]) }.into());
        steps.push(Found { killed: dice.one_in(2) }.into());
        steps.extend(
            dice.one_in(4)
                .then(|| PowerCut { luck: dice.below(100), ..PowerCut::default() }.into()),
        );
    }
    if settings.single || dice.one_in(4) {
        (0..2).for_each(|_| steps.extend(parts::interruption(FOUNDING, dice)));
    }
    steps.push(Await::default().into());
    let serving = steps.len();
    steps.extend([traffic::trickle(dice), traffic::any(dice), traffic::any(dice)]);
    steps.push(Wait { ms: dice.about(&[100, 900, 1_400]) }.into());
    let moves: Vec<_> = (0..dice.pick(&[1, 2, 3, 8])).map(|_| dice.pick(moves::MOVES)).collect();
    for _ in 0..dice.pick(&[1, 2, 2, 3, 5]) {
        steps.extend(dice.pick(&moves)(dice));
        steps.extend(dice.one_in(2).then(|| traffic::any(dice)));
        steps.push(Wait { ms: dice.about(&[20, 400, 1_500, 3_000]) }.into());
    }
    if dice.one_in(10) {
        if dice.one_in(3) {
            steps.extend(disks::catch_up(dice));
            steps.push(Await { mark: Mark::CopyWritten, skip: dice.below(3), ms: 1_000 }.into());
        }
        let node = dice.pick(&[Who::Leader, Who::Next, Who::Marked, Who::Marked]);
        steps.push(
            Convert { node, cut_after: dice.about(&[0, 20, 80]), luck: dice.below(100) }.into(),
        );
    }
    for _ in 0..dice.pick(&[0, 0, 0, 1, 2]) {
        let anywhere = dice.below(steps.len() as u32) as usize;
        let place = dice.pick(&[0, serving, serving, anywhere]);
        steps.splice(place..place, features::any(dice));
    }
    if dice.one_in(4) {
        devices::add(&mut steps, serving, dice);
    }
    steps.retain(|it| *it != Wait { ms: 0 }.into());
    Scenario { settings, steps }
}

fn settings(dice: &mut Dice) -> Settings {
    Settings {
        luck: dice.below(1_000_000),
        nodes: dice.pick(&[1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5, 5]),
        single: dice.one_in(6),
        record: dice.one_in(40),
        link_ms: dice.pick(&[0, 1, 1, 3, 10]),
        disk_ms: dice.pick(&[0, 1, 2, 4, 10]),
        segment_bytes: dice.pick(&[1_000, 4_000, 16_000, 16_000, 100_000, 100_000]),
        sync_bytes: dice.pick(&[1_000, 8_000, 8_000, 32_000, 32_000, 200_000]),
        retained_bytes: dice.pick(&[0, 4_000, 32_000, 1_000_000]),
        window_bytes: dice.pick(&[2_000, 8_000, 32_000, 1_000_000]),
        chunk_bytes: dice.pick(&[1_000, 8_000, 8_000, 8_000, 64_000, 64_000]),
        scrub_ms: dice.pick(&[1_000, 5_000, 5_000]),
        journal_bytes: dice.pick(&[3_000, 20_000, 20_000, 20_000, 1_000_000, 1_000_000]),
        page_bytes: dice.pick(&[300, 2_000, 2_000, 8_000]),
        page_file_bytes: dice.pick(&[8_000, 30_000, 30_000, 1_000_000]),
        page_out_bytes: dice.pick(&[6_000, 20_000, 20_000, 1_000_000]),
        checkpoint_ms: dice.pick(&[500, 5_000, 5_000]),
    }
}
