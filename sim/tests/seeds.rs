//! Fixed seeds and kept scenarios against the real core.

mod common;

use std::alloc::System;
use std::fs;

use common::map_in_parallel;
use leveret_core::marks;
use leveret_sim::wide::CountingAllocator;
use leveret_sim::{Hazard, Pair, Scenario, run};
use proptest::prelude::*;

#[global_allocator]
static ALLOCATOR: CountingAllocator<System> = CountingAllocator(System);

const SEEDS: u64 = 1000;

#[test]
fn fixed_seeds_pass_and_reach_every_mark_hazard_and_pair() {
    let met = map_in_parallel(&Vec::from_iter(0..SEEDS), |&seed| {
        let outcome = run(&Scenario::from_seed(seed));
        if let Some(violation) = outcome.violation {
            panic!("{violation}\nrepeat: cargo sim run --seed {seed}");
        }
        let hazards = Vec::from_iter(Hazard::ALL.iter().filter(|&&hazard| outcome.has_met(hazard)));
        (hazards, Vec::from_iter(Pair::all().filter(|&pair| outcome.has_paired(pair))))
    });
    let unmet: Vec<_> =
        Hazard::ALL.iter().filter(|hazard| !met.iter().any(|it| it.0.contains(hazard))).collect();
    let unpaired: Vec<_> =
        Pair::all().filter(|pair| !met.iter().any(|it| it.1.contains(pair))).collect();
    let unreached: Vec<_> = marks::ALL.iter().filter(|mark| !mark.reached()).collect();
    assert!(
        unreached.is_empty() && unmet.is_empty() && unpaired.is_empty(),
        "no seed reaches {unreached:?}, {unmet:?} or {unpaired:?}; teach the generator to"
    );
}

#[test]
fn a_seed_run_twice_gives_the_same_output() {
    let digests = map_in_parallel(&Vec::from_iter(0..40), |&seed| {
        let [first, second] = [seed; 2].map(|seed| run(&Scenario::from_seed(seed)));
        assert_eq!((first.digest(), first.trace()), (second.digest(), second.trace()));
        first.digest()
    });
    for (seed, digest) in digests.iter().enumerate() {
        assert!(!digests[..seed].contains(digest), "seed {seed} repeats another's digest");
    }
}

#[test]
fn a_scenario_is_the_same_after_printing_and_parsing() {
    for scenario in (0..200).map(Scenario::from_seed) {
        assert_eq!(scenario.to_string().parse(), Ok(scenario));
    }
}

#[test]
fn kept_scenarios_pass() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    map_in_parallel(&paths, |path| {
        let text = fs::read_to_string(path).unwrap();
        let scenario = text.parse().unwrap_or_else(|error| panic!("{path:?}: {error}"));
        assert_eq!(run(&scenario).violation, None, "{path:?}");
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// A fuzzer's bytes are short and full of extremes, unlike a seed's.
    #[test]
    fn any_bytes_make_a_scenario_that_passes(
        bytes in prop::collection::vec(prop_oneof![Just(0), Just(255), any::<u8>()], 0..600),
    ) {
        prop_assert_eq!(run(&Scenario::from_bytes(&bytes)).violation, None);
    }
}
