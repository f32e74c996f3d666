//! Finding messages through the API, acting on them, and loading many.

use leveret_core::wire::{BasicQos, Properties};
use serde_json::{Value, json};

use super::{Api, column, connect};
use crate::harness::{Client, Server};

/// Orders 0 to 5 have died in `even` and `odd` by turns, and wait in `dead`.
fn with_dead_letters() -> (Server, Api) {
    let server = Server::start();
    let guest = Api::guest(&server);
    let route = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    guest.put("queues/%2F/dead", json!({}));
    for (number, queue) in (0..6).zip(["even", "odd"].into_iter().cycle()) {
        guest.put(&format!("queues/%2F/{queue}"), json!({"arguments": route}));
        let properties = json!({"message_id": format!("m{number}"), "headers": {"n": number}});
        let line = json!({"payload": format!("Order {number}"), "properties": properties});
        guest.post(&format!("queues/%2F/{queue}/import"), line);
        guest.post(&format!("queues/%2F/{queue}/get"), json!({"ackmode": "reject_requeue_false"}));
    }
    (server, guest)
}

fn found(api: &Api, queue: &str, filter: Value) -> Value {
    let answer = api.post(&format!("queues/%2F/{queue}/search"), json!({"filter": filter}));
    column(&answer["messages"], "payload")
}

#[test]
fn each_condition_narrows_a_search() {
    let (server, guest) = with_dead_letters();
    let mut client = Client::open(server.address());
    client.call(BasicQos { prefetch_count: 1, ..Default::default() });
    client.consume("dead", false);
    client.message("basic.deliver");
    for (filter, orders) in [
        (json!({"body": "r 3"}), &[3][..]),
        (json!({"body": "order"}), &[]),
        (json!({"body": "ORDER 4", "ignore_case": true}), &[4]),
        (json!({"body": {"type": "bytes", "base64": "IDU="}}), &[5]),
        (json!({"text": "m2"}), &[2]),
        (json!({"headers": {"n": 1}}), &[1]),
        (json!({"headers": {"n": null}, "died_in": "odd"}), &[1, 3, 5]),
        (json!({"properties": {"message_id": "m4"}, "died_of": "rejected"}), &[4]),
        (json!({"died_of": "expired"}), &[]),
        (json!({"exchange": "", "routing_key": "dead", "states": ["unacked"]}), &[0]),
    ] {
        let expected: Value = orders.iter().map(|it| format!("Order {it}")).collect();
        assert_eq!(found(&guest, "dead", filter.clone()), expected, "{filter}");
    }
    let counted = guest.post("queues/%2F/dead/search", json!({"count": 0}));
    let odd = json!({
        "death": {"queue": "odd", "reason": "rejected"}, "state": "ready", "count": 3, "bytes": 21,
    });
    assert_eq!([&counted["matched"], &counted["groups"][2]], [&json!(6), &odd]);
}

#[test]
fn tokens_go_on_where_a_search_ended_and_leave_later_messages_out() {
    let (_server, guest) = with_dead_letters();
    let first = guest.post("queues/%2F/dead/search", json!({"count": 4}));
    guest.post("queues/%2F/dead/import", json!({"payload": "later"}));
    let rest = guest.post("queues/%2F/dead/search", json!({"within": first["next"]}));
    assert_eq!(column(&rest["messages"], "payload"), json!(["Order 4", "Order 5"]));
    assert_eq!(
        [&first["seen"], &first["total"], &rest["next"]],
        [&json!(4), &json!(6), &json!(null)]
    );
    assert_eq!(
        guest.post("queues/%2F/dead/discard", json!({"within": first["all"]}))["deleted"],
        6
    );
    assert_eq!(found(&guest, "dead", json!({})), json!(["later"]));
}

#[test]
fn a_chosen_message_is_downloaded_and_sent_back_and_then_has_moved_on() {
    let (_server, guest) = with_dead_letters();
    let id = guest.get("queues/%2F/dead/messages")[3]["id"].clone();
    let download = format!("GET /api/queues/%2F/dead/messages/{}/body", id.as_str().unwrap());
    let file = guest.send(&download, "");
    assert!(file.body == "Order 3" && file.head.contains("attachment"), "{file:?}");

    let revive = || guest.post("queues/%2F/dead/revive", json!({"ids": [id]}));
    assert_eq!(revive()["targets"], json!([{"queue": "odd", "count": 1}]));
    let back = &guest.get("queues/%2F/odd/messages")[0];
    assert_eq!([&back["payload"], &back["death"]], [&json!("Order 3"), &json!(null)]);
    guest.send(&download, "").assert_error(404, "has moved on");
    let sentence = "1 message was not moved, because it has left the queue already.";
    assert_eq!(revive()["skipped"], json!([{"cause": "gone", "count": 1, "sentence": sentence}]));
}

#[test]
fn a_removal_says_why_messages_stay_and_is_audited() {
    let (_server, guest) = with_dead_letters();
    guest.put("queues/%2F/small", json!({"arguments": {"x-max-length": 1}}));
    guest.call("DELETE /api/queues/%2F/odd", json!({}));
    let moved = guest.post("queues/%2F/dead/move", json!({"to": "small"}));
    assert_eq!([&moved["moved"], &moved["stopped_by"]["queue"]], [&json!(1), &json!("small")]);
    let revived = guest.post("queues/%2F/dead/revive", json!({"filter": {"died_of": "rejected"}}));
    let sentence = "3 messages were not moved, because the queue 'odd' does not exist.";
    assert_eq!(
        [&revived["moved"], &revived["skipped"][0]["sentence"]],
        [&json!(2), &json!(sentence)]
    );

    guest.post("queues/%2F/dead/discard", json!({"filter": {"died_in": "odd"}, "count": 1}));
    let ids = column(&guest.get("queues/%2F/dead/messages"), "id");
    assert_eq!(guest.post("queues/%2F/dead/ack", json!({"ids": ids}))["acked"], 2);
    let queue = guest.get("queues/%2F/dead");
    assert_eq!(queue["messages_dropped"], json!({"purged": 1}));
    assert_eq!([&queue["messages"], &queue["message_stats"]["ack"]], [0, 2]);
    let actions = column(&guest.get("audit"), "action");
    let expected = ["taken", "deleted", "moved", "moved"].map(|it| format!("queue.messages.{it}"));
    assert_eq!(actions.as_array().unwrap()[..4], expected);
}

#[test]
fn a_bad_or_oversized_selection_is_refused_and_deletes_nothing() {
    let (_server, guest) = with_dead_letters();
    let headers: Value = (0..33).map(|it| (format!("h{it}"), Value::Null)).collect();
    for (body, says) in [
        (json!({}), "a purge deletes all"),
        (json!({"filter": {"text": "", "ignore_case": true}, "count": 1}), "a purge deletes all"),
        (json!({"filter": {"txet": "a"}}), "txet"),
        (json!({"id": ["0-00000000"]}), "id"),
        (json!({"ids": ["m1"]}), "a message_id is a property"),
        (json!({"within": "1s5-9.0-3"}), "an earlier answer"),
        (json!({"filter": {"states": ["dead"]}}), "back_off"),
        (json!({"filter": {"properties": {"message-id": "m1"}}}), "message_id"),
        (json!({"filter": {"headers": {"n": [1]}}}), "a string, a number"),
        (json!({"filter": {"died_in": "odd"}, "to": "odd"}), "`to` is for move"),
        (json!({"filter": {"text": "a".repeat(4097)}}), "4096"),
        (json!({"filter": {"headers": headers}}), "32"),
        (json!({"ids": vec!["0-00000000"; 10_001]}), "10000"),
        (json!({"within": format!("1s{}", "0-0.".repeat(10_001))}), "earlier answer"),
    ] {
        guest.send("POST /api/queues/%2F/dead/discard", body.to_string()).assert_error(400, says);
    }
    for (body, says) in [(r#"{"ids": null}"#, "ids"), (r#"{"filter": {"text": ""}}"#, "condition")]
    {
        guest.send("POST /api/queues/%2F/dead/revive", body).assert_error(400, says);
    }
    assert_eq!(guest.post("queues/%2F/dead/discard", json!({"ids": []}))["deleted"], 0);
    assert_eq!(guest.get("queues/%2F/dead")["messages"], 6);
}

#[test]
fn a_publish_says_what_each_queue_did() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for (queue, arguments) in [
        ("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"})),
        ("open", json!({})),
        ("ring", json!({"x-max-length": 1})),
    ] {
        guest.put(&format!("queues/%2F/{queue}"), json!({"arguments": arguments}));
        guest.post(&format!("bindings/%2F/e/amq.fanout/q/{queue}"), json!({}));
    }
    let mut message = json!({"routing_key": "", "payload": ""});
    let refusal = guest.send("POST /api/exchanges/%2F/amq.fanout/publish", message.to_string());
    refusal.assert_error(400, "'open', 'ring' took it");
    message["details"] = true.into();
    let answer = guest.post("exchanges/%2F/amq.fanout/publish", message);
    assert_eq!(
        column(&answer["queues"], "outcome"),
        json!(["refused", "taken", "taken_over_limit"])
    );
    assert!(answer["sentence"].as_str().unwrap().contains("would duplicate"), "{answer}");
}

#[test]
fn an_exact_publish_is_strict_and_is_shown_as_it_was_given() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("queues/%2F/q", json!({}));
    let publish = |properties: &str| {
        let body =
            format!(r#"{{"exact":true,"routing_key":"q","payload":"","properties":{properties}}}"#);
        guest.send("POST /api/exchanges/%2F/amq.default/publish", body)
    };
    publish(r#"{"content-type":"a"}"#).assert_error(400, "content-type");
    publish(r#"{"headers":{"a":1,"a":2}}"#).assert_error(400, "twice");
    let properties = r#"{"headers":{"z":{"type":"i64","value":"9007199254740993"},"a":1}}"#;
    assert_eq!(publish(properties).status, 200);
    assert!(guest.send("GET /api/queues/%2F/q/messages?exact=true", "").body.contains(properties));
}

#[test]
fn a_bulk_request_is_checked_whole_and_stops_at_the_first_refusal() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("queues/%2F/q", json!({"arguments": {"x-max-length": 2}}));
    let line = "{\"routing_key\": \"q\", \"payload\": \"\"}\n";
    let import = |api: &Api, lines: String| api.send("POST /api/queues/%2F/q/import", lines);
    import(&guest, format!("{line}\n{{\"payload\": 1}}")).assert_error(400, "line 3");
    import(&guest, line.repeat(10_001)).assert_error(400, "10000 messages");
    guest.send("POST /api/queues/%2F/none/import", "").assert_error(404, "none");

    // An import cannot make a message look as if it came by an exchange that is closed to the user.
    guest.put("users/ann", json!({"password": "ann", "tags": "management"}));
    guest.put("permissions/%2F/ann", json!({"configure": "", "read": "", "write": "default"}));
    let ann = Api::user(&server, "ann", "ann");
    let answer =
        import(&ann, format!("{line}{}", json!({"exchange": "amq.topic", "payload": ""}))).json();
    assert_eq!(
        [&answer["published"], &answer["stopped_by"]["cause"]],
        [&json!(1), &json!("denied")]
    );
    let answer = import(&guest, line.repeat(3)).json();
    assert_eq!([&answer["published"], &answer["stopped_by"]["cause"]], [&json!(1), &json!("full")]);
    let answer =
        guest.send("POST /api/exchanges/%2F/amq.topic/publish-many", line.repeat(3)).json();
    assert_eq!(answer, json!({"published": 3, "unroutable": 3, "stopped_by": null}));
}

#[test]
fn a_life_has_each_step_and_hides_what_the_user_may_not_see() {
    let (server, guest) = with_dead_letters();
    assert_eq!(guest.get("traces/%2F/messages?id=m1")["tracing"], false);
    guest.put("vhosts/%2F", json!({"tracing": true}));
    let mut client = connect(&server, "guest", "guest", "/");
    let properties = Properties { correlation_id: Some(b"c 1"), ..Properties::default() };
    client.publish_with("", "odd", b"traced", properties);
    client.depth("odd");
    guest.post("queues/%2F/odd/get", json!({"ackmode": "reject_requeue_false"}));
    let last = &guest.get("queues/%2F/dead/messages?skip=6")[0];
    guest.post("queues/%2F/dead/ack", json!({"ids": [last["id"]]}));

    let steps = &guest.get("traces/%2F/messages?id=c%201")["steps"];
    let events = "published enqueued delivered rejected dead_lettered enqueued delivered acked";
    assert_eq!(column(steps, "event"), events.split(' ').collect::<Value>());
    assert_eq!(steps[0]["by"]["peer"], client.stream().local_addr().unwrap().to_string());
    let sentence = "Dead-lettered from 'odd', because it was rejected. Sent to the default exchange \
        with the key 'dead', and routed to 'dead'.";
    assert_eq!(steps[4]["sentence"], sentence);

    guest.put("users/ann", json!({"password": "ann", "tags": "management"}));
    guest.put("permissions/%2F/ann", json!({"configure": "", "read": "^dead$", "write": ""}));
    let steps = &Api::user(&server, "ann", "ann").get("traces/%2F/messages?id=c%201")["steps"];
    assert_eq!(column(steps, "queue"), json!(["dead", "dead", "dead"]));
    assert_eq!(steps[1]["sentence"], "Fetched from 'dead' by another user.");
    let long = format!("GET /api/traces/%2F/messages?id={}", "a".repeat(256));
    guest.send(&long, "").assert_error(400, "255");
}
