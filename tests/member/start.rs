//! Setting a cluster up, rightly and wrongly.

use std::fs;

use super::failover::bodies;
use super::nodes::{NAMES, Nodes, SECRET};
use crate::harness::{Client, Data, failure};
use crate::http::Api;

#[test]
fn settings_that_cannot_work_are_refused_with_the_reason() {
    let said = failure(&["--node-name", "a", "--cluster-peers", "localhost:1"]);
    assert!(said.contains("also needs --cluster-listen, --cluster-secret-file"), "{said}");

    let refusal = |nodes: Nodes, reason: &str| {
        let output = nodes.command(0).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(reason), "{output:?}");
    };
    refusal(Nodes::planned(&["--test-controls"]), "for a single node");
    refusal(Nodes::planned(&["--chaos=1"]), "for a single node");
    refusal(Nodes::planned(&["--cluster-peers=localhost:1,localhost:1"]), "localhost:1 twice");
    refusal(Nodes::planned(&["--record=/dev/null/file"]), "cannot leave a recording");
    let nodes = Nodes::planned(&[]);
    nodes.set_secret(0, &format!("{}\n", &SECRET[1..]));
    refusal(nodes, "it has 31 characters");

    let nodes = Nodes::planned(&[]);
    let secret = nodes.files.path().join("a");
    let peers = ["--cluster-listen=127.0.0.1:1", "--cluster-peers=127.0.0.1:1"];
    let more = ["config", "--in-memory", "--node-name=a", "--cluster-secret-file"];
    let said = failure(&[&more[..], &[secret.to_str().unwrap()], &peers].concat());
    assert!(said.contains("cannot run --in-memory"), "{said}");
}

#[test]
fn wrong_secret_is_logged_once_and_all_generate_the_same_first_password() {
    let mut nodes = Nodes::planned(&["--default-user=ops", "--log-level=debug"]);
    nodes.set_secret(2, &SECRET.to_uppercase());
    nodes.start_all();
    let mut log = nodes[0].start_log.clone();
    // Each try fails on the other side too, which says so only at this level.
    for _ in 0..5 {
        log += &nodes[0].log_until("failed: WrongSecret").join("\n");
    }
    assert_eq!(log.matches("has another secret").count(), 1, "{log}");
    let status = nodes.status(0);
    assert!(status["unavailable"].as_str().unwrap().contains("every listed peer"));
    assert!(!status.to_string().contains("127."), "{status}");

    nodes.take(2).crash();
    nodes.data[2] = Data::default();
    nodes.set_secret(2, SECRET);
    nodes.start(2);
    nodes.settled();
    for node in 0..NAMES.len() {
        let password = fs::read_to_string(nodes.data[node].path.join("default-password")).unwrap();
        assert_eq!(Api::user(&nodes[node], "ops", password.trim()).get("whoami")["name"], "ops");
    }
}

#[test]
fn single_node_becomes_a_cluster_and_cannot_go_back_by_mistake() {
    let mut nodes = Nodes::planned(&[]);
    nodes.data[1] = Data::with_messages(5, 1_000);
    nodes.start_all();
    nodes.settled();
    nodes.take(1).stop();
    assert_eq!(Client::open(nodes[0].address()).drain("q"), bodies(5, 1_000));

    let said = failure(&nodes.data[1].serve_args());
    assert!(said.contains("cluster flags") && said.contains("leveret cluster recover"), "{said}");
}
