//! The tests that every simulator has.

use std::fs;

use crate::campaign::Campaign;
use crate::simulator::{Detail, ScenarioOf, Simulator};

/// Panics unless the first `count` seeds pass, and reach these marks between them.
pub fn assert_seeds_pass<S: Simulator>(count: u64, marks: &[S::Mark]) {
    let campaign = Campaign { seeds: 0..count, time_limit: None, jobs: 2, stops_at_failure: false };
    let summary = campaign.run::<S>(|_, _| {});
    assert!(summary.failures.is_empty(), "{summary}");
    for mark in marks {
        assert!(summary.marks[mark] > 0, "none reaches {mark:?}\n{summary}");
    }
}

/// Panics unless the directory holds scenarios, and all of them pass.
pub fn assert_scenarios_pass<S: Simulator>(directory: &str) {
    let paths: Vec<_> = fs::read_dir(directory).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let scenario: ScenarioOf<S> = fs::read_to_string(&path).unwrap().parse().unwrap();
        assert_eq!(S::run(&scenario, Detail::None).violation, None, "{}", path.display());
    }
}

/// Panics unless the scenarios of the first `count` seeds are the same once printed and read.
pub fn assert_scenarios_print<S: Simulator>(count: u64) {
    for scenario in (0..count).map(S::generate) {
        assert_eq!(scenario.to_string().parse(), Ok(scenario));
    }
}
