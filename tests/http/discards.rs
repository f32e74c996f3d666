//! No message leaves without a reason in the API and in the metrics.

use serde_json::{Value, json};

use super::{Api, column};
use crate::harness::Server;

fn declare(api: &Api, queue: &str, arguments: Value, messages: usize) {
    api.put(&format!("queues/%2F/{queue}"), json!({"arguments": arguments}));
    let message = json!({"routing_key": queue, "payload": ""}).to_string();
    (0..messages)
        .for_each(|_| _ = api.send("POST /api/exchanges/%2F/amq.default/publish", &message));
}

fn settle(api: &Api, queue: &str, ackmode: &str) {
    api.post(&format!("queues/%2F/{queue}/get"), json!({"count": 1, "ackmode": ackmode}));
}

#[track_caller]
fn assert_series(api: &Api, path: &str, series: &str) {
    let page = api.send(&format!("GET {path}"), "").body;
    assert!(page.contains(&format!("\n{series}\n")), "{series} in {page}");
}

#[test]
fn each_drop_is_counted_by_queue_and_reason() {
    let server = Server::with_args(&["--test-controls"]);
    let guest = Api::guest(&server);
    let expires_to = |key: &str| json!({"x-message-ttl": 600_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": key});
    // Each queue is named after the reason for which it drops one message.
    let queues = [
        ("rejected", json!({}), 1),
        ("expired", json!({"x-message-ttl": 600_000}), 1),
        ("maxlen", json!({"x-max-length": 1}), 2),
        ("delivery_limit", json!({"x-delivery-limit": 0}), 1),
        ("refused", json!({"x-max-length": 1, "x-overflow": "reject-publish"}), 2),
        ("cycle", expires_to("cycle"), 1),
        ("no_route", expires_to("nowhere"), 1),
        ("target_full", expires_to("full"), 1),
        ("purged", json!({}), 1),
    ];
    for (name, arguments, messages) in queues.clone() {
        declare(&guest, name, arguments, messages);
    }
    declare(&guest, "full", json!({"x-max-length": 0, "x-overflow": "reject-publish"}), 0);
    declare(&guest, "lapsed", json!({"x-expires": 600_000}), 2);
    declare(&guest, "deleted", json!({}), 3);
    settle(&guest, "rejected", "reject_requeue_false");
    settle(&guest, "delivery_limit", "reject_requeue_true");
    guest.call("DELETE /api/queues/%2F/purged/contents", json!({}));
    guest.call("DELETE /api/queues/%2F/deleted", json!({}));
    guest.post("test/clock", json!({"advance_ms": 700_000}));

    for (name, ..) in queues {
        assert_eq!(guest.get(&format!("queues/%2F/{name}"))["messages_dropped"], json!({name: 1}));
        let labels = format!(r#"vhost="/",queue="{name}",reason="{name}""#);
        let series = format!("leveret_queue_messages_dropped_total{{{labels}}} 1");
        assert_series(&guest, "/metrics/per-object", &series);
        assert_series(&guest, "/metrics/detailed?family=queue_discard_metrics", &series);
    }
    let totals = &guest.get("overview")["leveret"]["messages_dropped"];
    assert_eq!([&totals["queue_expired"], &totals["queue_deleted"]], [2, 3]);
    assert_series(
        &guest,
        "/metrics",
        r#"leveret_messages_dropped_total{reason="queue_expired"} 2"#,
    );
    assert_series(&guest, "/metrics", r#"leveret_messages_dropped_total{reason="damaged"} 0"#);
    assert_eq!(
        column(&guest.get("incidents?sort=reason"), "reason"),
        json!(["cycle", "no_route", "queue_expired", "target_full"])
    );
}

#[test]
fn dead_letters_are_counted_apart_and_held_ones_are_shown() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let arguments = json!({
        "x-dead-letter-exchange": "amq.fanout", "x-dead-letter-strategy": "at-least-once",
    });
    declare(&guest, "held", arguments, 1);
    settle(&guest, "held", "reject_requeue_false");
    assert_eq!(guest.get("queues/%2F/held")["messages_dlx"], 1);
    assert_eq!(column(&guest.get("queues/%2F/held/messages"), "held"), json!(["rejected"]));
    let series = r#"leveret_queue_dead_letters_held{vhost="/",queue="held"} 1"#;
    assert_series(&guest, "/metrics/per-object", series);

    declare(
        &guest,
        "q",
        json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "held"}),
        1,
    );
    settle(&guest, "q", "reject_requeue_false");
    assert_eq!(
        guest.get("queues/%2F/q?columns=messages_dropped,messages_dead_lettered"),
        json!({"messages_dropped": {}, "messages_dead_lettered": {"rejected": 1}})
    );
    let series = r#"rabbitmq_global_messages_dead_lettered_rejected_total{dead_letter_strategy="at_most_once"} 1"#;
    assert_series(&guest, "/metrics", series);
}

#[test]
fn a_delayed_message_and_a_publish_over_http_that_reach_no_queue_are_on_record() {
    let server = Server::with_args(&["--test-controls"]);
    let guest = Api::guest(&server);
    let arguments = json!({"x-delayed-type": "direct"});
    guest.put("exchanges/%2F/later", json!({"type": "x-delayed-message", "arguments": arguments}));
    let properties = json!({"headers": {"x-delay": 600_000}});
    for exchange in ["amq.direct", "later"] {
        let message = json!({"routing_key": "k", "payload": "", "properties": properties});
        guest.post(&format!("exchanges/%2F/{exchange}/publish"), message);
    }
    guest.post("test/clock", json!({"advance_ms": 700_000}));
    assert_eq!(guest.get("exchanges/%2F/later")["messages_dropped"], json!({"no_route": 1}));
    let series = r#"leveret_exchange_messages_dropped_total{vhost="/",exchange="later",reason="no_route"} 1"#;
    assert_series(&guest, "/metrics/per-object", series);
    assert_eq!(
        guest.get("incidents?sort=kind&columns=kind,exchange"),
        json!([{"kind": "dropped", "exchange": "later"}, {"kind": "unroutable", "exchange": "amq.direct"}])
    );
}
