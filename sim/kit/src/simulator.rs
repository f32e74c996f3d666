//! What a simulator must bring, and what a run gives.

use crate::field::Word;
use crate::marks::Marks;
use crate::scenario::{Scenario, ScenarioSettings, ScenarioStep};
use crate::violation::Violation;

/// How much of a run goes into its timeline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    None,
    /// Steps, faults, and what is logged.
    Events,
    /// Also each disk request, connection and client.
    All,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome<M> {
    pub violation: Option<Violation>,
    /// Of all that machines sent to each other and to clients, and of when.
    pub digest: u64,
    pub marks: Marks<M>,
    pub simulated_ms: u64,
    pub events: u64,
    pub confirmed_messages: u64,
    pub timeline: String,
}

pub trait Simulator {
    type Settings: ScenarioSettings;
    type Step: ScenarioStep;
    type Mark: Word;

    fn generate(seed: u64) -> ScenarioOf<Self>;
    fn run(scenario: &ScenarioOf<Self>, detail: Detail) -> Outcome<Self::Mark>;
}

pub(crate) type ScenarioOf<S> = Scenario<<S as Simulator>::Settings, <S as Simulator>::Step>;
