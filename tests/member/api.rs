//! The HTTP API of a cluster, and its backups.

use serde_json::json;

use super::failover::{bodies, publish};
use super::nodes::{NAMES, Nodes};
use crate::harness::{Client, Data, Server, Shell, feed, leveret, wait_until};
use crate::http::{Api, column};

const CRITICAL: &str = "GET /api/health/checks/node-is-quorum-critical";

#[test]
fn single_node_says_that_it_is_no_member() {
    let server = Server::start();
    Api::no_one(&server).send("GET /api/cluster", "").assert_error(404, "single node");
    Api::guest(&server).send("POST /api/cluster/handover", "").assert_error(404, "single node");
}

#[test]
fn nodes_queues_checks_and_metrics_tell_who_is_up() {
    let mut nodes = Nodes::running(&["--metrics-listen=127.0.0.1:0"]);
    let [leader, follower, other] = nodes.settled();
    let api = Api::guest(&nodes[follower]);
    api.put("queues/%2F/q", json!({"durable": true, "arguments": {"x-queue-type": "quorum"}}));
    assert_eq!(api.get("overview")["node"], NAMES[leader]);
    assert_eq!(column(&api.get("nodes"), "running"), json!([true, true, true]));
    assert_eq!(api.send(CRITICAL, "").status, 200);

    nodes.take(other).crash();
    wait_until("it is down", || api.get(&format!("nodes/{}", NAMES[other]))["running"] == false);
    let queue = api.get("queues/%2F/q");
    let online = Vec::from_iter(NAMES.into_iter().filter(|it| *it != NAMES[other]));
    assert_eq!([&queue["members"], &queue["online"]], [&json!(NAMES), &json!(online)]);
    assert_eq!([&queue["leader"], &queue["node"]], [NAMES[leader]; 2]);
    api.send(CRITICAL, "").assert_error(503, &format!("without {}", NAMES[follower]));

    let metrics =
        |node: usize| Api::at(nodes[node].address_for("metrics")).send("GET /metrics", "").body;
    let down = format!("leveret_cluster_member_up{{member=\"{}\"}} 0\n", NAMES[other]);
    for line in ["leveret_cluster_leader 1\n", "rabbitmq_queues 1\n", &down] {
        assert!(metrics(leader).contains(line), "{line}");
    }
    let own = metrics(follower);
    assert!(
        own.contains("leveret_cluster_leader 0\n") && own.contains("rabbitmq_process_open_fds")
    );
    assert!(!own.contains("rabbitmq_queues"), "{own}");
    assert_eq!(Api::no_one(&nodes[leader]).send("GET /metrics", "").status, 401);
}

#[test]
fn commands_are_for_administrators_and_work_through_any_node() {
    let nodes = Nodes::running(&[]);
    let [leader, follower, other] = nodes.settled();
    let api = Api::guest(&nodes[follower]);
    api.put("users/watcher", json!({"password": "watcher", "tags": "monitoring,policymaker"}));
    for request in [
        "POST /api/cluster/handover",
        "PUT /api/cluster/members/d",
        "DELETE /api/cluster/members/a",
    ] {
        Api::no_one(&nodes[follower]).send(request, "").assert_error(401, "Login failed");
        Api::user(&nodes[follower], "watcher", "watcher")
            .send(request, "")
            .assert_error(401, "administrator");
    }
    api.send("PUT /api/cluster/members/-", "").assert_error(400, "a node's name");
    api.send("DELETE /api/cluster/members/d", "").assert_error(404, "not a member");
    api.send(&format!("DELETE /api/cluster/members/{}", NAMES[leader]), "")
        .assert_error(409, "hand over");

    api.put("cluster/members/d", json!({}));
    assert_eq!(nodes.status(leader)["members"][3]["role"], "learner");
    api.call("DELETE /api/cluster/members/d", json!({}));
    let actions = column(&api.get("audit"), "action");
    assert_eq!([&actions[0], &actions[1]], ["cluster.member_removed", "cluster.member_added"]);

    assert_eq!(
        api.send("POST /api/cluster/handover", json!({"to": NAMES[other]}).to_string()).status,
        204
    );
    nodes[leader].log_line("audit: cluster.handed_over");
    assert_eq!(nodes.settled()[0], other);
}

#[test]
fn backup_through_a_follower_restores_as_a_single_node() {
    let (mut nodes, copy) = (Nodes::running(&[]), Data::default());
    let [leader, follower, _] = nodes.settled();
    publish(&nodes[leader], 50, 100_000);
    let backup = Shell { server: nodes.take(follower) }.feed("backup -", b"");
    assert!(backup.status.success(), "{}", String::from_utf8_lossy(&backup.stderr));
    let output = feed(&mut leveret(&["restore", "-", "--data-dir", copy.name()]), &backup.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(Client::open(copy.serve().address()).drain("q") == bodies(50, 100_000));
}

#[test]
fn refusal_of_a_large_body_comes_back_through_a_follower() {
    let nodes = Nodes::running(&[]);
    let [_, follower, _] = nodes.settled();
    let (request, body) = ("PUT /api/queues/%2F/q", vec![b' '; 9_000_000]);
    Api::no_one(&nodes[follower]).send(request, &body).assert_error(401, "Login failed");
    Api::guest(&nodes[follower]).send(request, &body).assert_error(413, "larger than");
}
