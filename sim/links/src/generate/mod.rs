//! Turns a seed into a scenario. Each seed draws its own sizes, flows, and few kinds of trouble.

mod flows;
mod traffic;
mod trouble;

use leveret_sim_kit::Dice;
use trouble::TROUBLES;

use crate::flow::Flow;
use crate::marks::Mark;
use crate::scenario::Scenario;
use crate::scenario::settings::{Outage, Settings};
use crate::scenario::site::Node;
use crate::scenario::step::*;

pub(crate) fn generate(seed: u64) -> Scenario {
    let dice = &mut Dice::new(seed);
    let settings = settings(dice);
    let nodes = &Node::ALL[..dice.pick(&[2, 3, 3])];
    let count = dice.pick(&[1, 1, 1, 2, 2, 3]);
    let mut steps: Vec<Step> = (1..=count).map(|it| flows::spec(it, nodes, dice).into()).collect();
    let flows = Flow::all_of(&steps);
    flows.iter().for_each(|it| steps.extend(traffic::opening(it, dice)));
    if flows.iter().any(Flow::starts_at_exchange) {
        steps.push(Wait { ms: 900 }.into());
    }
    let troubles: Vec<_> =
        (0..dice.pick(&[0, 1, 1, 2, 2, 3, 5])).map(|_| dice.pick(TROUBLES)).collect();
    for _ in 0..1 + dice.below(5) {
        let flow = &flows[dice.below(count) as usize];
        steps.extend(traffic::round(flow, dice));
        for _ in 0..dice.pick(&[1, 1, 2, 3]) {
            steps.push(moment(dice));
            if !troubles.is_empty() {
                steps.extend(dice.pick(&troubles)(flow, dice));
            }
        }
        steps.push(Wait { ms: dice.about(&[5, 100, 400, 3_000, 3_000]) }.into());
    }
    Scenario { settings, steps }
}

fn moment(dice: &mut Dice) -> Step {
    match dice.one_in(3) {
        true => Wait { ms: dice.about(&[2, 5, 20, 100]) }.into(),
        false => {
            Await { mark: dice.pick(Mark::MOMENTS), skip: dice.about(&[0, 0, 3, 10, 30]), ms: 200 }
                .into()
        }
    }
}

fn settings(dice: &mut Dice) -> Settings {
    let default = Settings::default();
    let mut either =
        |default: u32, others: &[u32]| if dice.one_in(3) { dice.pick(others) } else { default };
    let sizes = Settings {
        network_ms: either(default.network_ms, &[0, 3, 10]),
        disk_ms: either(default.disk_ms, &[0, 2, 5]),
        window_bytes: either(default.window_bytes, &[2_000, 8_000]),
        heartbeat_s: either(default.heartbeat_s, &[2, 2, 10]),
        slice: either(default.slice, &[1, 1, 2, 5, 20]),
        frame_bytes: either(default.frame_bytes, &[4_096]),
        output_bytes: either(default.output_bytes, &[1, 500, 5_000]),
        memory_bytes: either(default.memory_bytes, &[100_000, 100_000, 300_000]),
        journal_bytes: either(default.journal_bytes, &[2_000, 10_000]),
        page_bytes: either(default.page_bytes, &[1, 200, 1_000]),
        page_file_bytes: either(default.page_file_bytes, &[2_000]),
        page_out_bytes: either(default.page_out_bytes, &[1, 3_000, 20_000]),
        flush_ms: either(default.flush_ms, &[0, 200]),
        ..default
    };
    Settings {
        luck: dice.below(1 << 20),
        record: dice.one_in(20),
        outage: if dice.one_in(5) { dice.pick(Outage::ALL) } else { Outage::None },
        dead: dice.pick(Node::ALL),
        ..sizes
    }
}
