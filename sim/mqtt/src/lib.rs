//! A deterministic simulator for MQTT.
//!
//! It runs a real [broker](leveret_core::Broker) on a faulty disk, with MQTT and AMQP clients on a faulty
//! network. The clients write down what they send and get, and the checkers judge that history.

#![forbid(unsafe_code)]

mod check;
mod clients;
mod codec;
mod context;
mod generate;
mod history;
mod marks;
mod model;
mod network;
pub mod scenario;
pub mod topics;
mod world;
mod wrong;

pub use check::judge;
pub use clients::Device;
pub use context::Context;
pub use history::{NEVER, SETTLE_MS};
use leveret_sim_kit::{Detail, Outcome, Simulator};
pub use marks::Mark;
pub use network::{Owner, Wake};
pub use scenario::Scenario;

pub struct MqttSimulator;

impl Simulator for MqttSimulator {
    type Settings = scenario::Settings;
    type Step = scenario::Step;
    type Mark = Mark;

    fn generate(seed: u64) -> Scenario {
        generate::generate(seed)
    }

    fn run(scenario: &Scenario, detail: Detail) -> Outcome<Mark> {
        world::run(scenario, detail)
    }
}
