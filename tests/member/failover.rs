//! What clients keep, and what they see, when a node goes.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use leveret_core::wire::{BasicAck, PROTOCOL_HEADER, QueueDeclare};
use serde_json::json;

use super::nodes::{NAMES, Nodes};
use crate::harness::{Client, Server, body, mqtt, wait_until};
use crate::http::{Api, column};

pub fn publish(server: &Server, count: u64, size: usize) -> Client {
    let mut client = Client::confirming(server.address(), "q");
    bodies(count, size).iter().for_each(|it| client.publish_persistent("q", it));
    client.await_confirms(count);
    client
}

pub fn bodies(count: u64, size: usize) -> Vec<Vec<u8>> {
    (0..count).map(|number| body(number, size)).collect()
}

#[test]
fn confirmed_messages_outlive_the_leader_and_a_minority_serves_nobody() {
    let mut nodes = Nodes::running(&["--io-threads=1", mqtt::LISTEN]);
    let [leader, follower, other] = nodes.settled();
    let mut client = publish(&nodes[follower], 100, 20_000);
    nodes.take(leader).crash();
    assert_eq!(client.rest(), b"");
    // This one comes during the election.
    assert!(Client::open(nodes[other].address()).drain("q") == bodies(100, 20_000));

    let [leader, ..] = nodes.settled();
    let mut client = Client::open(nodes[leader].address());
    nodes.take(if leader == other { follower } else { other }).crash();
    assert_eq!(client.rest(), b"");
    // A request that meets the leader as it steps down is only told to try again.
    let overview = || Api::guest(&nodes[leader]).send("GET /api/overview", "");
    wait_until("it has stepped down", || !overview().json().to_string().contains("stepped down"));
    overview().assert_error(503, "no majority");
    assert!(!nodes.is_ready(leader) && nodes.status(leader)["leader"].is_null());
    let mut refused = Client::connect(nodes[leader].address());
    assert_eq!(refused.rest(), b"");
    assert!(nodes[leader].log_line(&refused.name()).contains("no majority"));
    assert_eq!(mqtt::socket(nodes[leader].address_for("mqtt")).read(&mut [0]).unwrap(), 0);
}

#[test]
fn frozen_leader_loses_its_clients_and_answers_none_when_it_wakes() {
    let nodes = Nodes::running(&[]);
    let [leader, follower, _] = nodes.settled();
    let (mut direct, mut relayed) =
        (publish(&nodes[leader], 1, 10), publish(&nodes[follower], 1, 10));
    nodes[leader].signal("STOP");
    assert_eq!(relayed.rest(), b"");
    assert_eq!(Client::open(nodes[follower].address()).drain("q").len(), 2);
    direct.send(QueueDeclare { queue: "q", passive: true, ..Default::default() });
    direct.flush();
    nodes[leader].signal("CONT");
    // The end comes as a reset if the request was not read.
    let mut answer = Vec::new();
    let outcome = direct.stream().read_to_end(&mut answer).map_err(|it| it.kind());
    assert!(matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)) && answer.is_empty());
}

#[test]
fn clients_of_a_frozen_follower_give_their_messages_back() {
    let nodes = Nodes::running(&[]);
    let [leader, follower, _] = nodes.settled();
    let mut client = publish(&nodes[follower], 1, 10);
    client.consume("q", false);
    client.message("basic.deliver");
    nodes[follower].signal("STOP");
    let mut other = Client::open(nodes[leader].address());
    other.consume("q", false);
    assert_eq!(other.message("basic.deliver"), body(0, 10));
}

#[test]
fn stopping_leader_hands_over_and_redelivers_nothing_that_was_acked() {
    let mut nodes = Nodes::running(&[]);
    let [leader, follower, _] = nodes.settled();
    let mut client = publish(&nodes[follower], 3, 10);
    client.consume("q", false);
    (0..3).for_each(|_| drop(client.message("basic.deliver")));
    client.send(BasicAck { delivery_tag: 2, multiple: true });
    client.depth("q");
    // Neither it nor this one answers the close.
    let mut silent = TcpStream::connect(nodes[leader].address()).unwrap();
    silent.write_all(PROTOCOL_HEADER).unwrap();

    nodes.take(leader).stop();
    assert_eq!(client.close_code(), 320);
    assert_eq!(Client::open(nodes[follower].address()).drain("q"), [body(2, 10)]);
}

#[test]
fn definitions_are_imported_once_and_settings_are_reloaded_for_the_next_broker() {
    let files = tempfile::tempdir().unwrap();
    let [definitions, config] =
        ["definitions.json", "leveret.toml"].map(|it| files.path().join(it));
    let queues = json!({"queues": [{"vhost": "/", "name": "gone", "durable": true}]});
    fs::write(&definitions, queues.to_string()).unwrap();
    fs::write(&config, "").unwrap();
    let [definitions_text, config_text] = [&definitions, &config].map(|it| it.to_str().unwrap());
    let nodes = Nodes::running(&["--definitions", definitions_text, "--config", config_text]);
    let [_, follower, _] = nodes.settled();
    let api = Api::guest(&nodes[follower]);
    api.call("DELETE /api/queues/%2F/gone", json!({}));
    fs::write(&config, "memory_limit = \"77MiB\"").unwrap();
    nodes[follower].signal("HUP");
    nodes[follower].log_line("applied memory_limit");

    api.post("cluster/handover", json!({"to": NAMES[follower]}));
    wait_until("it leads", || nodes.status(follower)["leader"] == NAMES[follower]);
    assert_eq!(column(&api.get("queues"), "name"), json!([]));
    assert_eq!(api.get("overview")["leveret"]["memory_limit_bytes"], 77 << 20);
}
