//! A deterministic simulator for shovels and federation.
//!
//! It runs up to three real [brokers](leveret_core::Broker) with faulty disks and a faulty network between
//! them, and judges what their clients and operators see. A seed becomes a [`Scenario`], and a scenario
//! decides a whole run.

#![forbid(unsafe_code)]

mod check;
mod clients;
mod definitions;
mod flow;
mod generate;
mod marks;
mod message;
mod scenario;
mod world;

use leveret_sim_kit::{Detail, Outcome, Simulator};
pub use marks::Mark;
pub use scenario::Scenario;

pub struct LinkSimulator;

impl Simulator for LinkSimulator {
    type Settings = scenario::settings::Settings;
    type Step = scenario::step::Step;
    type Mark = Mark;

    fn generate(seed: u64) -> Scenario {
        generate::generate(seed)
    }

    fn run(scenario: &Scenario, detail: Detail) -> Outcome<Mark> {
        world::run(scenario, detail)
    }
}
