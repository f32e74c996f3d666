//! A deterministic simulator for the cluster.
//!
//! It runs real [nodes](leveret_cluster::Node) and real [brokers](leveret_core::Broker) on virtual machines
//! with faulty disks, links and clocks, and judges what they and their clients do. A seed
//! [becomes](generate) a [`Scenario`], and a scenario decides a whole [run].

#![forbid(unsafe_code)]

mod check;
mod clients;
mod generate;
mod marks;
mod replay;
mod scenario;
mod set;
mod world;

pub use generate::generate;
use leveret_sim_kit::{Detail, Outcome, Simulator};
pub use marks::Mark;
pub use replay::{ReplayError, replay};
pub use scenario::Scenario;
pub use world::run;

pub struct ClusterSimulator;

impl Simulator for ClusterSimulator {
    type Settings = scenario::settings::Settings;
    type Step = scenario::step::Step;
    type Mark = Mark;

    fn generate(seed: u64) -> Scenario {
        generate(seed)
    }

    fn run(scenario: &Scenario, detail: Detail) -> Outcome<Mark> {
        run(scenario, detail)
    }
}
