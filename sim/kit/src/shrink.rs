//! Finds a smaller scenario that breaks the same promise.

use crate::field::Record;
use crate::scenario::{Scenario, ScenarioSettings, ScenarioStep};
use crate::simulator::{Detail, ScenarioOf, Simulator};
use crate::violation::Violation;

const MAX_RUNS: u32 = 3_000;
/// Fewer steps change the timing of all the rest, so a smaller scenario gets several chances.
const LUCKS: u32 = 4;

struct Shrinker<S: Simulator> {
    best: ScenarioOf<S>,
    violation: Violation,
    runs: u32,
}

/// Returns `None` if the scenario passes.
pub fn shrink<S: Simulator>(scenario: &ScenarioOf<S>) -> Option<(ScenarioOf<S>, Violation)> {
    let violation = S::run(scenario, Detail::None).violation?;
    let mut shrinker = Shrinker::<S> { best: scenario.clone(), violation, runs: 0 };
    loop {
        let before = shrinker.best.clone();
        shrinker.drop_steps();
        shrinker.simplify();
        if shrinker.best == before {
            return Some((shrinker.best, shrinker.violation));
        }
    }
}

impl<S: Simulator> Shrinker<S> {
    fn attempt(&mut self, mut scenario: ScenarioOf<S>, lucks: u32) -> bool {
        for luck in 0..lucks.min(MAX_RUNS.saturating_sub(self.runs)) {
            self.runs += 1;
            let violation = S::run(&scenario, Detail::None).violation;
            if let Some(violation) = violation.filter(|it| it.promise == self.violation.promise) {
                (self.best, self.violation) = (scenario, violation);
                return true;
            }
            scenario.settings.set_luck(luck + 1);
        }
        false
    }

    fn drop_steps(&mut self) {
        let mut size = self.best.steps.len().div_ceil(2);
        while size > 0 {
            let mut end = self.best.steps.len();
            while end > 0 {
                let (mut smaller, start) = (self.best.clone(), end.saturating_sub(size));
                smaller.steps.drain(start..end);
                self.attempt(smaller, LUCKS);
                end = start;
            }
            size /= 2;
        }
    }

    fn simplify(&mut self) {
        for index in 0..self.best.steps.len() {
            self.improve(|best| {
                let with = |step| {
                    let mut simpler = best.clone();
                    simpler.steps[index] = step;
                    simpler
                };
                best.steps[index].simpler().into_iter().map(with).collect()
            });
        }
        // A smaller size is no simpler, and would only make the run slower.
        self.improve(|best| {
            let fewer = best.settings.simpler().into_iter();
            let fewer = fewer.filter(|it| it.pairs().len() < best.settings.pairs().len());
            fewer.map(|settings| Scenario { settings, ..best.clone() }).collect()
        });
    }

    fn improve(&mut self, candidates: impl Fn(&ScenarioOf<S>) -> Vec<ScenarioOf<S>>) {
        while candidates(&self.best).into_iter().any(|it| self.attempt(it, 1)) {}
    }
}
