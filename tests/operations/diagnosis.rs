//! Stuck consumers, full queues, routes and incidents.

use leveret_core::wire::{Value, *};
use serde_json::json;

use super::*;
use crate::harness::Server;
use crate::http::column;

/// It has been given one message at least.
fn consumer(shell: &Shell, queue: &str, consumer_tag: &str, prefetch_count: u16) -> Client {
    let mut client = Client::open(shell.server.address());
    client.call(BasicQos { prefetch_count, ..Default::default() });
    client.call(BasicConsume { queue, consumer_tag, ..Default::default() });
    client.message("basic.deliver");
    client
}

#[test]
fn four_kinds_of_trouble_with_consumers_get_four_sentences() {
    let shell = Shell { server: Server::with_args(&["--memory-limit", "32MiB"]) };
    let guest = Api::guest(&shell.server);
    let diagnosed = |queue: &str, code: &str, parts: &[&str]| {
        wait_long(code, || guest.get(&format!("queues/%2F/{queue}/diagnosis"))["code"] == code);
        assert_says(&shell.run(&format!("diagnose {queue}")), parts);
    };
    for queue in ["greedy", "slow", "stuck", "blocked", "ballast"] {
        fill(&shell, queue, json!({}), 9);
    }
    let _greedy = consumer(&shell, "greedy", "hoarder", 0);
    let mut slow = consumer(&shell, "slow", "plodder", 1);
    slow.send(BasicAck { delivery_tag: 1, multiple: false });
    slow.message("basic.deliver");
    diagnosed("slow", "consumer_slow", &["do not keep up", "'plodder'"]);
    let _stuck = ["s1", "s2", "s3"].map(|tag| consumer(&shell, "stuck", tag, 1));
    diagnosed("stuck", "prefetch_full", &["at its prefetch limit", "'s1'", "'s2'", "'s3'"]);

    let mut blocked = consumer(&shell, "blocked", "relay", 1);
    let body = "x".repeat(256 * 1024);
    let message = json!({"routing_key": "ballast", "payload": body}).to_string();
    while guest.send("POST /api/exchanges/%2F/amq.default/publish", &message).status == 200 {}
    blocked.publish("ballast", body.as_bytes());
    blocked.send(BasicAck { delivery_tag: 1, multiple: false });
    blocked.flush();
    diagnosed("blocked", "consumer_blocked", &["also publishes", "memory", "'relay'"]);
    diagnosed("greedy", "consumer_not_acking", &["never to acknowledge", "'hoarder'"]);
}

#[test]
fn a_full_queue_says_how_fast_it_loses_messages_and_is_no_good_route() {
    let (shell, guest) = start();
    for (overflow, verb) in [("drop-head", "dropped"), ("reject-publish", "refused")] {
        fill(&shell, overflow, json!({"x-max-length": 2, "x-overflow": overflow}), 2);
        let diagnosis = || guest.get(&format!("queues/%2F/{overflow}/diagnosis"));
        wait_long("history has begun", || diagnosis()["loss_rate"] == 0.0);
        publish(&shell, overflow, 100);
        let diagnosis = diagnosis();
        assert!(
            diagnosis["code"] == "full" && diagnosis["loss_rate"].as_f64() >= Some(10.0),
            "{diagnosis}"
        );
        let rate = format!("the queue has {verb} ");
        assert_says(
            &shell.run(&format!("diagnose {overflow}")),
            &["100 so far", &rate, "messages a second"],
        );
    }
    assert_says(&shell.run("trace  drop-head"), &["FULL queue", "push its oldest out"]);
    shell.fails("trace  reject-publish", 6, "a full queue would refuse");
    shell.run_all(&["exchanges declare inner fanout --internal", "bindings add inner drop-head"]);
    shell.fails("trace inner", 6, "the exchange is internal");
}

#[test]
fn incidents_are_counted_by_vhost_and_keep_their_headers() {
    let (shell, guest) = start();
    let mut client = Client::open(shell.server.address());
    let headers: OwnedTable =
        [("id", Value::Bytes(b"\xff")), ("n", Value::I16(1))].into_iter().collect();
    for key in ["a", "b"].repeat(50) {
        let properties = Properties { headers: Some(headers.view()), ..Default::default() };
        client.publish_with("amq.headers", key, b"", properties);
        client.message("basic.return");
    }
    let before = guest.get("incidents/%2F?report=true");
    assert_eq!(column(&before["incidents"], "count"), json!([50, 50]));

    shell.run_all(&["vhosts add noisy", "permissions set -p noisy guest .* .* .*"]);
    let mut noisy = crate::http::connect(&shell.server, "guest", "guest", "noisy");
    for key in 0..300 {
        noisy.publish(&key.to_string(), b"");
        noisy.message("basic.return");
    }
    assert_eq!(guest.get("incidents/%2F?report=true"), before);
    assert_eq!(guest.get("incidents/%2F"), before["incidents"]);
    assert!(guest.get("incidents/noisy?report=true")["since"].as_u64() > before["since"].as_u64());
    assert!(shell.rows("incidents -p /")[2].starts_with("The list goes back to 20"));

    client.declare("q");
    let arguments = headers.view();
    client.call(QueueBind { queue: "q", exchange: "amq.headers", arguments, ..Default::default() });
    let message = json!({"headers": before["incidents"][0]["headers"], "exact": true});
    assert_eq!(guest.post("exchanges/%2F/amq.headers/trace", message)["queues"], json!(["q"]));
}
