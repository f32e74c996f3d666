//! Fixed seeds, the kept scenarios, and the command line.

use std::process::Command;

use leveret_cluster_sim::{ClusterSimulator, Mark, generate, run};
use leveret_sim_kit::Detail;
use leveret_sim_kit::testing::{assert_scenarios_pass, assert_scenarios_print, assert_seeds_pass};

/// The exit status, and what it printed on either stream.
fn simulator(arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_leveret-cluster-sim")).args(arguments).output();
    let output = output.unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn fixed_seeds_pass_and_reach_the_common_marks() {
    let marks = [
        Mark::Failover,
        Mark::UnansweredKept,
        Mark::Copying,
        Mark::LogDeleted,
        Mark::HandedOver,
        Mark::MqttInherited,
        Mark::MqttResent,
    ];
    assert_seeds_pass::<ClusterSimulator>(40, &marks);
}

#[test]
fn kept_scenarios_pass() {
    assert_scenarios_pass::<ClusterSimulator>(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios"));
}

#[test]
fn a_scenario_survives_being_printed_and_read() {
    assert_scenarios_print::<ClusterSimulator>(2_000);
}

#[test]
fn a_seed_does_the_same_in_another_process_and_with_a_timeline() {
    for seed in 1..4 {
        let digest = run(&generate(seed), Detail::None).digest;
        let (status, text) = simulator(&["run", "--seed", &seed.to_string(), "--timeline"]);
        assert_eq!(status, Some(0), "{text}");
        assert!(text.ends_with(&format!("digest {digest:016x}\n")), "{text}");
    }
}

#[test]
fn a_mistake_in_the_command_has_a_status_of_its_own() {
    for (arguments, cause) in [
        (&["run", "no.scenario"][..], "cannot read no.scenario"),
        (&["run", "Cargo.toml"], "Cargo.toml, line 1: a scenario begins with"),
        (&["campaign", "--seeds", "9..3"], "the lower number first"),
        (&["replay", "Cargo.toml"], "cannot replay Cargo.toml"),
        (&["shrink", "--seed", "1"], "nothing to shrink"),
    ] {
        let (status, text) = simulator(arguments);
        assert!(status == Some(2) && text.contains(cause), "{status:?}: {text}");
    }
}

/// Another build may act otherwise, but it must still read the recording.
#[test]
fn a_recording_of_format_1_opens() {
    let (status, text) = simulator(&["replay", "recordings/format-1.node"]);
    assert!(matches!(status, Some(0 | 1)), "{text}");
    assert!(text.contains("identical") || text.contains("differ from those recorded"), "{text}");
}
