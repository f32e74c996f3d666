//! Fixed seeds, and the kept scenarios.

use leveret_link_sim::{LinkSimulator, Mark};
use leveret_sim_kit::testing::{assert_scenarios_pass, assert_scenarios_print, assert_seeds_pass};

#[test]
fn fixed_seeds_pass_and_reach_the_common_marks() {
    use Mark::*;
    let marks =
        [ShovelledLocally, StreamCopied, TwoHops, Pulled, Duplicate, DeletedItself, Replayed];
    assert_seeds_pass::<LinkSimulator>(100, &marks);
}

#[test]
fn kept_scenarios_pass() {
    assert_scenarios_pass::<LinkSimulator>(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios"));
}

#[test]
fn a_scenario_survives_being_printed_and_read() {
    assert_scenarios_print::<LinkSimulator>(200);
}
