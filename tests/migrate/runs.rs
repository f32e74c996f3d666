//! Second runs, killed runs, and those that follow.

use serde_json::json;

use super::{Brokers, Running, bodies, count, line, report, stream};
use crate::harness::{relay, wait_until};
use crate::http::{column, connect};

/// Kills a run once the source has stopped getting its acks, and Leveret has all that it can send.
fn kill_halfway(brokers: &Brokers, has_stalled: impl Fn() -> bool) {
    let deaf =
        relay(brokers.old.server.address(), |_, is_client, before| !is_client || before < 4000);
    let args = ["--from-amqp", &format!("amqp://{deaf}"), "--prefetch", "50"];
    let run = Running::start(&mut brokers.command(&args));
    wait_until("the run has stalled", has_stalled);
    drop(run);
    for api in [&brokers.old_api, &brokers.new_api] {
        wait_until("its connections are gone", || api.get("connections") == json!([]));
    }
}

#[test]
fn after_a_kill_nothing_is_lost_and_the_duplicates_are_counted() {
    let brokers = Brokers::start();
    brokers.fill("jobs", json!({}), 1000);
    kill_halfway(&brokers, || {
        let arrived = count(&brokers.new_api, "jobs", "messages");
        arrived > 150 && arrived + count(&brokers.old_api, "jobs", "messages") == 1050
    });
    let (arrived, left) =
        (count(&brokers.new_api, "jobs", "messages"), count(&brokers.old_api, "jobs", "messages"));
    let report = brokers.migrate(&[], 0);
    let (twice, fields) = (arrived + left - 1000, "found moved duplicates in_leveret is_estimate");
    assert!((1..=50).contains(&twice) && left > 0);
    assert_eq!(line(&report, "jobs", fields), json!([1000, 1000, twice, 1000 + twice, false]));
    assert_eq!(brokers.new_bodies("jobs"), bodies((0..arrived).chain(1000 - left..1000)));
    assert_eq!(column(&brokers.new_api.get("users"), "name"), json!(["guest"]));
}

#[test]
fn a_stream_goes_on_behind_its_last_copy() {
    let brokers = Brokers::start();
    brokers.fill("log", stream(), 1000);
    kill_halfway(&brokers, || count(&brokers.new_api, "log", "messages") > 150);
    let copied = count(&brokers.new_api, "log", "messages");
    brokers.new.pipe("publish log --lines", b"new\n");
    let report = brokers.migrate(&[], 0);
    assert_eq!(line(&report, "log", "moved duplicates in_leveret"), json!([1000, 0, 1001]));
    brokers.fill("log", stream(), 2);
    brokers.migrate(&[], 0);
    let expected = [bodies(0..copied), vec!["new".into()], bodies((copied..1000).chain(0..2))];
    assert!(copied < 1000 && brokers.new_bodies("log") == expected.concat());
}

#[test]
fn a_second_run_takes_what_is_new_and_undoes_nothing() {
    let brokers = Brokers::start();
    let (old, new) = (&brokers.old_api, &brokers.new_api);
    let policy = |max: u64| json!({"pattern": "^none$", "definition": {"max-length": max}});
    for name in ["ours", "theirs", "both"] {
        old.put(&format!("policies/%2F/{name}"), policy(1));
    }
    old.put("users/gone", json!({"password": "x", "tags": ""}));
    old.put("vhosts/gone", json!({}));
    brokers.fill("gone", json!({}), 0);
    brokers.fill("fleeting", json!({"x-expires": 60_000}), 0);
    brokers.migrate(&[], 0);

    for path in ["users/gone", "vhosts/gone", "queues/%2F/gone"] {
        new.call(&format!("DELETE /api/{path}"), json!({}));
    }
    new.post("test/clock", json!({"advance_ms": 61_000}));
    ["ours", "both"].iter().for_each(|it| new.put(&format!("policies/%2F/{it}"), policy(2)));
    ["theirs", "both"].iter().for_each(|it| old.put(&format!("policies/%2F/{it}"), policy(3)));
    old.put("permissions/%2F/gone", json!({"configure": "", "write": "", "read": ""}));
    old.put("queues/gone/q", json!({}));
    old.post("bindings/%2F/e/amq.direct/q/gone", json!({}));
    brokers.fill("fleeting", json!({"x-expires": 60_000}), 1);
    brokers.fill("later", json!({}), 1);

    let report = brokers.migrate(&[], 0);
    assert_eq!(report["skipped"].as_array().unwrap().len(), 4, "{report}");
    let limits = ["ours", "theirs", "both"]
        .map(|it| new.get(&format!("policies/%2F/{it}"))["definition"]["max-length"].clone());
    assert_eq!(limits, [2, 3, 2]);
    assert_eq!(column(&new.get("queues"), "name"), json!(["fleeting", "later"]));
    assert_eq!(column(&new.get("queues"), "messages"), json!([1, 1]));
    assert_eq!(column(&new.get("users"), "name"), json!(["guest"]));
    assert_eq!(column(&new.get("vhosts"), "name"), json!(["/"]));
}

#[test]
fn following_takes_new_vhosts_and_queues_until_ctrl_c() {
    let brokers = Brokers::start();
    brokers.fill("jobs", json!({}), 3);
    let run = Running::start(&mut brokers.command(&["--follow", "--json"]));
    wait_until("the backlog is over", || count(&brokers.new_api, "jobs", "messages") == 3);
    let second = brokers.command(&[]).output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("is running"), "{second:?}");

    brokers.fill("log", stream(), 4);
    brokers.old_api.put("vhosts/new", json!({}));
    let mut client = connect(&brokers.old.server, "guest", "guest", "new");
    client.declare("fresh");
    client.publish("fresh", b"");
    client.depth("fresh");
    wait_until("all are over", || brokers.new_api.get("overview")["queue_totals"]["messages"] == 8);
    let report = report(run.interrupt(), 0);
    assert_eq!(line(&report, "fresh", "vhost found since moved"), json!(["new", 0, 1, 1]));
    assert_eq!(report["total"]["moved"], 8);
}
