//! The binary, as a user runs it.

use std::alloc::System;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use leveret_sim::wide::CountingAllocator;
use leveret_sim::{Scenario, recordings, run};

/// As in the binary. A seed that checks the heap takes more inputs with it.
#[global_allocator]
static ALLOCATOR: CountingAllocator<System> = CountingAllocator(System);

/// The exit status, the output and the errors.
fn sim(arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_leveret-sim")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn scratch(name: &str, contents: impl AsRef<[u8]>) -> String {
    let path: PathBuf = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, contents).unwrap();
    path.into_os_string().into_string().unwrap()
}

#[test]
fn a_seed_its_text_and_its_bytes_give_this_process_s_digest() {
    let digest = format!("digest {:016x}\n", run(&Scenario::from_seed(5)).digest());
    let text = scratch("5.scenario", sim(&["show", "--seed", "5"]).1);
    let bytes = scratch("5.bytes", Scenario::bytes_of_seed(5));
    for arguments in [&["run", "--seed", "5"][..], &["run", &text], &["run", "--bytes", &bytes]] {
        let (status, out, _) = sim(arguments);
        assert!(status == 0 && out.contains("passed: ") && out.ends_with(&digest), "{out}");
    }
}

#[test]
fn trace_and_page_show_the_frames_and_keep_names_as_text() {
    let queue = "\"<script>\\u{1b}[2J\"";
    let steps =
        format!("a1 queue.declare queue={queue}\na1 publish key={queue}\nb1 get queue={queue}");
    let file = scratch("odd.scenario", format!("leveret-scenario 1\n{steps}"));
    let page = scratch("odd.html", "");
    let (status, trace, _) = sim(&["run", &file, "--trace", "--html", &page]);
    assert_eq!(status, 0);
    assert!(trace.contains(
        "b1 <- basic.get-ok delivery_tag=1 routing_key=\"<script>\\u{1b}[2J\" [m1, 0 bytes]"
    ));
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(!trace.contains('\u{1b}') && !page.contains('\u{1b}'));
}

#[test]
fn a_campaign_reports_as_json() {
    let (status, out, _) = sim(&["campaign", "--seeds", "10..30", "--json"]);
    let summary: serde_json::Value = serde_json::from_str(&out).unwrap();
    let inputs: u64 = (10..30).map(|seed| run(&Scenario::from_seed(seed)).inputs()).sum();
    assert_eq!(status, 0);
    for (field, value) in [("format", 1), ("first_seed", 10), ("seeds", 20), ("inputs", inputs)] {
        assert_eq!(summary[field], value, "{field}");
    }
    assert!(summary["marks_reached"].as_array().unwrap().contains(&"FrameReassembled".into()));
    assert_eq!(summary["failures"], serde_json::json!([]));
}

#[test]
fn a_wide_seed_prints_its_shape_and_figures() {
    let (status, out, _) = sim(&["run", "--wide", "7", "--shape", "fanout", "--size", "3"]);
    assert!(status == 0 && out.starts_with("shape:    fanout with 3 queues: "), "{out}");
    assert!(out.contains("KiB at the peak") && out.contains("\npassed: "), "{out}");
}

#[test]
fn definitions_are_loaded_from_beside_the_scenario() {
    let queue =
        r#"{"name": "jobs", "vhost": "/", "durable": true, "arguments": {"x-max-length": 1}}"#;
    scratch("shop.json", format!(r#"{{"queues": [{queue}]}}"#));
    let steps =
        "definitions shop.json\na1 publish key=jobs count=2\nexpect.depth queue=jobs ready=1";
    let (status, out, _) =
        sim(&["run", &scratch("shop.scenario", format!("leveret-scenario 1\n{steps}"))]);
    assert!(status == 0 && out.starts_with("line 3: m1 is discarded by queue \"jobs\""), "{out}");
}

#[test]
fn a_recording_is_extracted_and_shrunk() {
    let steps = "leveret-scenario 1\na1 queue.declare queue=q\na1 publish key=q\nb1 get queue=typo\nshutdown";
    let file = scratch("typo.rec", &recordings(&steps.parse().unwrap())[0]);
    let (status, out, _) = sim(&["extract", &file]);
    assert!(status == 0 && out.contains("b1 get queue=typo\n"), "{out}");
    let (status, out, _) = sim(&["shrink", &file, "--error", "404"]);
    assert!(status == 0 && out.contains("scenario 1\na1 get queue=typo\n\n#"), "{out}");
    let (status, _, errors) = sim(&["shrink", &file, "--error", "406"]);
    assert!(status == 2 && errors.contains("b1 gets 404"), "{errors}");
    assert!(sim(&["run", &file]).2.contains("is a recording"));
}

#[test]
fn mistakes_exit_with_2_and_name_the_cause() {
    let wrong = scratch("wrong.scenario", "leveret-scenario 1\na1 get quue=q\n");
    let no_disk = scratch("no-disk.scenario", "leveret-scenario 1\n\ncrash\n");
    let no_file = scratch("no-file.scenario", "leveret-scenario 1\ndefinitions gone.json\n");
    for (arguments, cause) in [
        (&["run", &no_disk][..], "line 3: expected `set storage`"),
        (&["run", &no_file], "line 2: cannot load definitions from"),
        (&["extract", &wrong], "it is not a recording"),
        (&["run", &wrong], "wrong.scenario\": line 2: expected a field of get"),
        (&["run", "no-such-file"], "cannot read \"no-such-file\""),
        (&["shrink", "--seed", "1"], "nothing to shrink"),
        (&["run", "--seed", "1", "--size", "3"], "cannot be used with"),
        (&["campaign", "--shape", "round"], "possible values: fanout"),
        (&["campaign", "--seeds", "5..5"], "expected A..B with A below B"),
    ] {
        let (status, _, errors) = sim(arguments);
        assert!(status == 2 && errors.contains(cause), "{errors}");
    }
}
