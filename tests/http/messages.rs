//! Messages through the API, and the routes that RabbitMQ does not have.

use leveret_core::wire::{BasicQos, Properties};
use serde_json::{Value, json};

use super::{Api, column};
use crate::harness::{Client, Server};

fn publish(api: &Api, exchange: &str, key: &str, payload: &str, properties: Value) -> Value {
    let message = json!({"routing_key": key, "payload": payload, "properties": properties});
    api.post(&format!("exchanges/%2F/{exchange}/publish"), message)["routed"].clone()
}

fn bodies(api: &Api, queue: &str) -> Value {
    column(&api.get(&format!("queues/%2F/{queue}/messages")), "payload")
}

#[test]
fn browsing_shows_every_property_and_disturbs_nothing() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    client.declare("q");
    let properties = json!({
        "content_type": "a", "content_encoding": "b", "delivery_mode": 2, "priority": 3,
        "correlation_id": "c", "reply_to": "d", "expiration": "600000", "message_id": "e",
        "timestamp": 4, "type": "f", "user_id": "guest", "app_id": "g", "cluster_id": "h",
        "headers": {"list": [-1, 2.5, null, {"deep": true}], "текст": "é"},
    });
    assert_eq!(publish(&guest, "amq.default", "q", "añb", properties.clone()), true);
    client.publish("q", b"\xff\x00");
    client.depth("q");

    let first = json!({
        "id": guest.get("queues/%2F/q/messages")[0]["id"], "state": "ready", "death": null,
        "exchange": "", "routing_key": "q", "redelivered": false, "message_count": 1,
        "properties": properties, "payload": "añb", "payload_encoding": "string", "payload_bytes": 4,
    });
    assert_eq!(guest.get("queues/%2F/q/messages?count=1"), json!([first]));
    let second = &guest.get("queues/%2F/q/messages?skip=1")[0];
    assert_eq!([&second["payload"], &second["properties"]], [&json!("/wA="), &json!([])]);
    assert_eq!(guest.get("queues/%2F/q/messages?truncate=2")[0]["payload"], "a");
    let got = guest.post("queues/%2F/q/get", json!({"count": 1, "ackmode": "ack_requeue_false"}));
    assert_eq!(got, json!([first]));
}

#[test]
fn a_purge_takes_no_more_than_its_count() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("queues/%2F/q", json!({}));
    for body in ["1", "2", "3", "4", "5"] {
        publish(&guest, "amq.default", "q", body, json!({}));
    }
    let purge =
        |query, body| guest.send(&format!("DELETE /api/queues/%2F/q/contents{query}"), body);
    for query in ["?count=", "?count=0", "?count=-1", "?count=1&count=9", "?cuont=1"] {
        assert_eq!(purge(query, "").status, 400, "{query}");
    }
    for body in ["count=1", r#"{"cuont": 1}"#, r#"{"dry_run": true}"#, r#"{"if-empty": true}"#] {
        assert_eq!(purge("", body).status, 400, "{body}");
    }
    guest.send("DELETE /api/queues/%2F/q", r#"{"count": 1}"#).assert_error(400, "count");
    guest.send("DELETE /api/queues/%2F/q", r#"{"if-empty": true}"#).assert_error(400, "not empty");
    assert_eq!(purge("?count=2", "").status, 204);
    assert_eq!(purge("", r#"{"count": 1}"#).status, 204);
    assert_eq!(bodies(&guest, "q"), json!(["4", "5"]));
    assert_eq!(purge("?count=9", "").status, 204);
    assert_eq!(bodies(&guest, "q"), json!([]));
}

#[test]
fn a_policy_dead_letters_at_once_and_dead_letters_are_revived_and_moved() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.post("definitions/%2F", json!({"queues": [{"name": "work"}, {"name": "dead"}]}));
    for body in ["1", "2", "3"] {
        publish(&guest, "amq.default", "work", body, json!({}));
    }
    let definition =
        json!({"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"});
    guest.put("policies/%2F/short", json!({"pattern": "^work$", "definition": definition}));
    assert_eq!(guest.get("queues/%2F/work")["effective_policy_definition"], definition);
    assert_eq!([bodies(&guest, "work"), bodies(&guest, "dead")], [json!(["3"]), json!(["1", "2"])]);

    guest.call("DELETE /api/policies/%2F/short", json!({}));
    assert_eq!(guest.post("queues/%2F/dead/revive", json!({"count": 1})), json!({"moved": 1}));
    assert_eq!(guest.post("queues/%2F/dead/move", json!({"to": "work"})), json!({"moved": 1}));
    assert_eq!(
        [bodies(&guest, "work"), bodies(&guest, "dead")],
        [json!(["3", "1", "2"]), json!([])]
    );
}

#[test]
fn a_stuck_queue_and_a_lost_message_name_their_client() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    client.declare("q");
    client.publish_with("amq.topic", "lost", b"", Properties::default());
    client.message("basic.return");
    (0..2).for_each(|_| client.publish("q", b""));
    client.call(BasicQos { prefetch_count: 1, ..Default::default() });
    assert_eq!(guest.get("queues/%2F/q/diagnosis")["code"], "no_consumers");
    client.consume("q", false);
    client.message("basic.deliver");

    let connection = &guest.get("connections")[0]["name"];
    let (diagnosis, incident) = (guest.get("queues/%2F/q/diagnosis"), &guest.get("incidents")[0]);
    assert_eq!(diagnosis["code"], "prefetch_full");
    assert_eq!(diagnosis["oldest_unacked"]["client"]["connection"], *connection);
    assert_eq!([&incident["kind"], &incident["routing_key"]], ["unroutable", "lost"]);
    assert_eq!(incident["client"]["connection"], *connection);
}

#[test]
fn a_delayed_message_is_traced_shown_and_released_by_the_test_clock() {
    let server = Server::with_args(&["--test-controls"]);
    let guest = Api::guest(&server);
    let arguments = json!({"x-delayed-type": "topic"});
    guest.put("exchanges/%2F/later", json!({"type": "x-delayed-message", "arguments": arguments}));
    guest.put("queues/%2F/q", json!({}));
    guest.post("bindings/%2F/e/later/q/q", json!({"routing_key": "eu.*"}));
    let headers = json!({"x-delay": 3_600_000});
    let route =
        guest.post("exchanges/%2F/later/trace", json!({"routing_key": "eu.a", "headers": headers}));
    assert_eq!([&route["queues"], &route["delayed_in"]], [&json!(["q"]), &json!("later")]);
    assert_eq!(route["bindings"][0]["properties_key"], "eu.%2A");

    publish(&guest, "later", "eu.a", "due", json!({"headers": headers}));
    let due_in_ms = guest.get("exchanges/%2F/later/delayed")[0]["due_in_ms"].as_u64().unwrap();
    assert!((1..=3_600_000).contains(&due_in_ms));
    let wait = || guest.post("test/wait", json!({"queue": "q", "depth": 1, "timeout_ms": 0}));
    assert_eq!(wait(), json!({"reached": false, "depth": 0}));
    guest.post("test/clock", json!({"advance_ms": 3_600_000}));
    assert_eq!(wait(), json!({"reached": true, "depth": 1}));
}
