//! Fixed seeds, the kept scenarios, and the command line.

use std::fs;
use std::process::Command;

use leveret_cluster_sim::{Campaign, Detail, Mark, Scenario, generate, run};

/// The exit status, and what it printed on either stream.
fn simulator(arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_leveret-cluster-sim")).args(arguments).output();
    let output = output.unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn fixed_seeds_pass_and_reach_the_common_marks() {
    let campaign = Campaign { seeds: 0..40, time_limit: None, jobs: 2, stops_at_failure: false };
    let summary = campaign.run(|_, _| {});
    assert!(summary.failures.is_empty(), "{summary}");
    for mark in
        [Mark::Failover, Mark::UnansweredKept, Mark::Copying, Mark::LogDeleted, Mark::HandedOver]
    {
        assert!(summary.marks[&mark] > 0, "{summary}");
    }
}

#[test]
fn kept_scenarios_pass() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let paths: Vec<_> = entries.map(|it| it.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let scenario: Scenario = fs::read_to_string(&path).unwrap().parse().unwrap();
        assert_eq!(run(&scenario, Detail::None).violation, None, "{}", path.display());
    }
}

#[test]
fn a_scenario_survives_being_printed_and_read() {
    for scenario in (0..2_000).map(generate) {
        assert_eq!(scenario.to_string().parse(), Ok(scenario));
    }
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
