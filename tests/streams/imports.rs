//! Definitions with streams and deduplication.

use serde_json::{Value, json};

use crate::access::assert_sentences;
use crate::harness::Server;
use crate::http::{Api, column};

fn queue(name: &str, arguments: Value) -> Value {
    json!({"vhost": "v", "name": name, "durable": true, "arguments": arguments})
}

fn policy(name: &str, apply_to: &str, definition: Value) -> Value {
    let pattern = format!("^{name}$");
    json!({"vhost": "v", "name": name, "pattern": pattern, "apply-to": apply_to, "definition": definition})
}

#[test]
fn those_of_rabbitmq_are_kept_through_an_export() {
    let file = json!({
        "rabbitmq_version": "4.2.5",
        "vhosts": [{"name": "v", "metadata": {"default_queue_type": "stream"}}],
        "exchanges": [{
            "vhost": "v", "name": "x", "type": "x-message-deduplication",
            "arguments": {"x-cache-size": "100", "x-cache-persistence": "disk"},
        }],
        "queues": [
            queue("log", json!({"x-max-age": "7D", "x-initial-cluster-size": 3})),
            queue("once", json!({"x-queue-type": "classic", "x-message-deduplication": true})),
            queue("told", json!({"x-queue-type": "classic"})),
        ],
        "policies": [
            policy("log", "streams", json!({"max-age": "1h", "stream-max-segment-size-bytes": 9000})),
            policy("told", "queues", json!({"x-message-deduplication": true})),
        ],
    });
    let servers = [Server::start(), Server::start()];
    let [first, second] = servers.each_ref().map(Api::guest);
    let report = first.post("definitions", file);
    assert_sentences(&report["skipped"], &[]);
    let notes: &[&[&str]] = &[&["policy \"told\"", "outlive"], &["queue \"once\"", "ten minutes"]];
    assert_sentences(&report["notes"], notes);

    let export = first.get("definitions");
    assert_eq!(second.post("definitions", export.clone()), Value::Null);
    assert_eq!(second.get("definitions"), export);
    let queues = second.get("queues/v");
    assert_eq!(column(&queues, "type"), json!(["stream", "classic", "classic"]));
    assert_eq!(column(&queues, "policy"), json!(["log", null, "told"]));
    assert_eq!(column(&queues, "deduplication_keys"), json!([null, 0, 0]));
    assert_eq!(second.get("exchanges/v/x")["deduplication_keys"], 0);
    assert_eq!(second.get("vhosts/v")["default_queue_type"], "stream");
}

#[test]
fn what_lavinmq_ignores_neither_acts_nor_stops_the_import() {
    let log = json!({"x-queue-type": "stream", "x-max-length": 5, "x-delayed-retry-min": 1});
    let file = json!({
        "lavinmq_version": "2.9.1",
        "vhosts": [{"name": "v"}],
        "exchanges": [{
            "vhost": "v", "name": "x", "type": "topic",
            "arguments": {"x-message-deduplication": true, "x-cache-size": 50, "x-cache-ttl": 0},
        }],
        "queues": [queue("log", log), queue("plain", json!({}))],
        "policies": [
            policy("log", "queues", json!({"max-age": "1D"})),
            policy("plain", "queues", json!({"x-message-deduplication": true, "max-age": 5})),
        ],
    });
    let server = Server::start();
    let guest = Api::guest(&server);
    let report = guest.post("definitions", file);
    let skipped: &[&[&str]] = &[&["\"max-age\"", "no effect"], &["deduplication", "ignores"]];
    assert_sentences(&report["skipped"], skipped);
    let notes: &[&[&str]] = &[
        &["exchange \"x\"", "x-cache-ttl is left out"],
        &["queue \"log\"", "x-delayed-retry-min is left out"],
        &["queue \"log\"", "requeues"],
        &["lavinmq_rules is on"],
    ];
    assert_sentences(&report["notes"], notes);
    let queues = guest.get("queues/v");
    assert_eq!(queues[0]["effective_policy_definition"]["max-age"], "1D");
    assert_eq!(column(&queues, "type"), json!(["stream", "classic"]));
    assert_eq!(column(&queues, "deduplication_keys"), json!([null, null]));
    assert_eq!(guest.get("exchanges/v/x")["deduplication_keys"], 0);
}
