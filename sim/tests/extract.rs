//! Scenarios that are extracted from the recordings of seeds.

mod common;

use common::map_in_parallel;
use leveret_sim::{Extraction, Likeness, Scenario, explain, recordings};

/// What went wrong with a seed's script, and whether its plain scenario does as well.
fn extract(seed: u64) -> (Option<String>, bool) {
    let extraction = Extraction::of(&recordings(&Scenario::from_seed(seed))).unwrap();
    let reread = |it: Scenario| it.to_string().parse::<Scenario>().unwrap();
    let (plain, script) = (reread(extraction.plain()), reread(extraction.script().unwrap()));
    let problem = match extraction.compare(&script) {
        Likeness::Same => explain(&script).violation.map(|it| it.to_string()),
        other => Some(format!("{other:?}")),
    };
    (problem.map(|it| format!("seed {seed}: {it}")), extraction.compare(&plain) == Likeness::Same)
}

fn check(seeds: std::ops::Range<u64>) {
    let (problems, plain): (Vec<_>, Vec<_>) =
        map_in_parallel(&Vec::from_iter(seeds), |&it| extract(it)).into_iter().unzip();
    println!("{} of {} need no script", plain.iter().filter(|it| **it).count(), plain.len());
    let problems = Vec::from_iter(problems.into_iter().flatten());
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(plain.contains(&true));
}

#[test]
fn the_scenario_of_a_seed_s_recordings_shows_clients_the_same() {
    check(0..40);
}

#[test]
#[ignore = "it takes minutes"]
fn so_do_those_of_a_thousand_seeds() {
    check(0..1000);
}
