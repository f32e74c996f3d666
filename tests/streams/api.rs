//! The HTTP API and the metrics.

use serde_json::{Value, json};

use super::{declare, delivery, fill_log, from_offset, publish, read_log};
use crate::harness::{Client, Server};
use crate::http::{Api, column};

#[test]
fn a_stream_is_browsed_from_an_offset_a_time_or_an_age() {
    let server = Server::with_args(&["--test-controls"]);
    let guest = Api::guest(&server);
    fill_log(&server, 3);
    guest.post("test/clock", json!({"advance_ms": 7_200_000}));
    publish(&server, "log", "m3", json!({}));
    let browse = |query: &str| guest.get(&format!("queues/%2F/log/messages?{query}"));
    let arrived_at = |offset: usize| browse("")[offset]["arrived_at"].as_u64().unwrap();
    assert!(arrived_at(3) - arrived_at(2) > 7_000_000);
    for (query, offsets) in [
        ("from=first&count=2", json!([0, 1])),
        ("skip=3", json!([3])),
        ("from=2", json!([2, 3])),
        ("from=last", json!([3])),
        ("from=-3", json!([1, 2, 3])),
        ("from=-99&count=1", json!([0])),
        ("from=1h", json!([3])),
        (&format!("from_time={}", arrived_at(3) - 60_000), json!([3])),
        ("from_time=0&count=1", json!([0])),
        ("from=next", json!([])),
        ("from=18446744073709551615", json!([])),
        ("from_time=18446744073709551615", json!([])),
    ] {
        assert_eq!(column(&browse(query), "offset"), offsets, "{query}");
    }
    let shown = guest.get("queues/%2F/log?columns=type,messages,first_offset,next_offset");
    assert_eq!(
        shown,
        json!({"type": "stream", "messages": 4, "first_offset": 0, "next_offset": 4})
    );
}

#[test]
fn what_makes_no_sense_on_a_stream_or_needs_one_is_refused() {
    let server = Server::start();
    fill_log(&server, 1);
    declare(&server, "q", json!({}));
    for (request, body, reason) in [
        ("GET log/messages?from=yesterday", "", "an age such as"),
        ("GET log/messages?from=1&from_time=1", "", "not both"),
        ("GET log/messages?from=1&skip=1", "", "skip"),
        ("GET q/messages?from=first", "", "stream"),
        ("DELETE log/contents", "", "stream"),
        ("POST log/get", r#"{"ackmode": "ack_requeue_false"}"#, "stream"),
        ("POST log/move", r#"{"to": "q"}"#, "stream"),
    ] {
        let request = request.replace(' ', " /api/queues/%2F/");
        Api::guest(&server).send(&request, body).assert_error(400, reason);
    }
}

#[test]
fn pause_and_resume_may_be_repeated() {
    let server = Server::start();
    let (guest, mut client) = (Api::guest(&server), Client::open(server.address()));
    declare(&server, "q", json!({}));
    let set_twice = |verb: &str| {
        for _ in 0..2 {
            assert_eq!(guest.send(&format!("PUT /api/queues/%2F/q/{verb}"), "").status, 204);
        }
        guest.get("queues/%2F/q")["state"].clone()
    };
    assert_eq!(set_twice("pause"), "paused");
    client.consume("q", true);
    publish(&server, "q", "waits", json!({}));
    assert_eq!(client.depth("q"), 1);
    assert_eq!(guest.get("queues/%2F/q/diagnosis")["code"], "paused");
    let metrics = guest.send("GET /metrics/per-object", "").body;
    assert!(metrics.contains("\nleveret_queue_paused{vhost=\"/\",queue=\"q\"} 1\n"), "{metrics}");
    assert_eq!(set_twice("resume"), "running");
    assert_eq!(client.message("basic.deliver"), b"waits");
    let actions = column(&guest.get("audit"), "action");
    assert_eq!(
        actions.as_array().unwrap()[..3],
        ["queue.resumed", "queue.paused", "queue.created"]
    );
    assert_eq!(guest.send("PUT /api/queues/%2F/absent/pause", "").status, 404);
}

#[test]
fn each_tag_has_one_series_with_its_largest_lag() {
    let server = Server::start();
    let guest = Api::guest(&server);
    fill_log(&server, 10);
    let of_pika = format!("ctag1.{:032x}", 7);
    let readers = [("a\"\n", 0), ("a\"\n", 5), ("b", 9), ("", 7), (&*of_pika, 6)];
    let _clients = readers.map(|(tag, offset)| {
        let mut client = read_log(&server, tag, 1, &from_offset(offset));
        assert_eq!(delivery(&mut client).0, offset);
        client
    });
    let consumers = guest.get("consumers?sort=offset");
    assert_eq!(column(&consumers, "offset"), json!([1, 6, 7, 8, 10]));
    assert_eq!(column(&consumers, "offset_lag"), json!([9, 4, 3, 2, 0]));
    for path in ["per-object", "detailed?family=stream_metrics"] {
        let metrics = guest.send(&format!("GET /metrics/{path}"), "").body;
        let start = r#"leveret_stream_consumer_lag{vhost="/",queue="log",consumer_tag="#;
        let series = Vec::from_iter(metrics.lines().filter_map(|it| it.strip_prefix(start)));
        assert_eq!(series, [r#""a\"\n"} 9"#, r#""(generated)"} 3"#, r#""b"} 0"#]);
    }
}

#[test]
fn duplicates_and_keys_are_counted_for_queues_and_exchanges() {
    let server = Server::start();
    let guest = Api::guest(&server);
    declare(&server, "q", json!({"x-message-deduplication": true}));
    guest.put("exchanges/%2F/x", json!({"type": "x-message-deduplication"}));
    guest.post("bindings/%2F/e/x/q/q", json!({}));
    let headers = json!({"x-deduplication-header": 7});
    let message = json!({"routing_key": "", "payload": "", "properties": {"headers": headers}});
    for _ in 0..3 {
        assert_eq!(guest.post("exchanges/%2F/x/publish", message.clone())["routed"], true);
    }
    publish(&server, "q", "", headers);
    let counts = |path: &str| -> [Value; 2] {
        let it = guest.get(path);
        [it["deduplication_keys"].clone(), it["messages_dropped"]["duplicate"].clone()]
    };
    assert_eq!(counts("queues/%2F/q"), [1, 1]);
    assert_eq!(counts("exchanges/%2F/x"), [1, 2]);
    assert_eq!(counts("exchanges/%2F/amq.topic"), [Value::Null, Value::Null]);
    let families =
        "family=queue_coarse_metrics&family=exchange_metrics&family=queue_discard_metrics";
    let metrics = guest.send(&format!("GET /metrics/detailed?{families}"), "").body;
    for line in [
        r#"rabbitmq_detailed_queue_deduplication{vhost="/",queue="q"} 1"#,
        r#"rabbitmq_detailed_exchange_deduplication{vhost="/",exchange="x"} 2"#,
        r#"leveret_exchange_messages_dropped_total{vhost="/",exchange="x",reason="duplicate"} 2"#,
        r#"leveret_queue_deduplication_keys{vhost="/",queue="q"} 1"#,
        r#"leveret_exchange_deduplication_keys{vhost="/",exchange="x"} 1"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in {metrics}");
    }
}
