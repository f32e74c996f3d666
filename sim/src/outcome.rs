//! The result of a run or a replay.

use crate::model::Hazards;
use crate::recording::Recording;
use crate::story::{self, Fact};
use crate::{Hazard, Pair, Violation, report};

/// What came of a run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The first promise that was broken, if any was.
    pub violation: Option<Violation>,
    /// Why the model cannot judge the run. Only [`explain`](crate::explain) tells.
    pub doubt: Option<String>,
    pub(crate) facts: Vec<Fact>,
    pub(crate) recording: Recording,
    pub(crate) hazards: Hazards,
}

impl Outcome {
    pub(crate) fn new(recording: Recording, violation: Option<Violation>) -> Self {
        Self { violation, doubt: None, facts: Vec::new(), recording, hazards: Hazards::default() }
    }

    /// What was refused or discarded, a line for each kind. Only [`explain`](crate::explain) tells.
    pub fn mishaps(&self) -> Vec<String> {
        story::mishaps(&self.facts, &self.recording.steps)
    }

    /// A hash of what the core wrote to clients and to files, and of when.
    pub fn digest(&self) -> u64 {
        self.recording.digest()
    }

    /// How many inputs the core handled.
    pub fn inputs(&self) -> u64 {
        self.recording.inputs
    }

    /// Whether a run that passed was in this situation.
    pub fn has_met(&self, hazard: Hazard) -> bool {
        self.hazards.has(hazard)
    }

    /// Whether these features met in one operation of a run that passed.
    pub fn has_paired(&self, pair: Pair) -> bool {
        self.hazards.pairs.borrow().has(pair)
    }

    /// How much virtual time passed.
    pub fn simulated_ms(&self) -> u64 {
        self.recording.duration_ms()
    }

    /// The steps, frames, faults and timers up to any violation, one to a line.
    pub fn trace(&self) -> String {
        report::trace(&self.recording, self.violation.as_ref())
    }

    /// The same as a self-contained page. `title` says which run this is.
    pub fn html(&self, title: &str) -> String {
        report::html(&self.recording, self.violation.as_ref(), title)
    }
}
