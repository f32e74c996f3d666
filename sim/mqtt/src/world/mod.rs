//! One run: a machine, its clients, and the script that drives them.

mod ending;
mod machine;
mod parts;

use std::hash::Hasher;

use leveret_sim_kit::{Detail, Outcome, catch_panic};

use crate::history::NEVER;
use crate::marks::Mark;
use crate::scenario::Scenario;
use parts::World;

pub fn run(scenario: &Scenario, detail: Detail) -> Outcome<Mark> {
    let mut world = World::new(scenario, detail);
    let violation = catch_panic(|| {
        world.set_permissions()?;
        scenario.steps.iter().try_for_each(|it| world.take_step(it))?;
        ending::run(&mut world)
    });
    let World { cx, machine, events, .. } = world;
    Outcome {
        violation: violation.err(),
        digest: machine.digest.finish(),
        marks: cx.marks,
        simulated_ms: cx.now_ms(),
        events,
        confirmed_messages: cx
            .history
            .messages
            .iter()
            .filter(|it| it.qos > 0 && it.acked_ms < NEVER)
            .count() as u64,
        timeline: cx.timeline,
    }
}
