//! LavinMQ's delayed messages. Two relays make a Leveret show a queue `amq.delayed-later` as LavinMQ 2.9
//! does: it counts what is acked as unacked, and forgets that only when its exchange is deleted.

use std::time::{SystemTime, UNIX_EPOCH};

use leveret_core::wire::{OwnedTable, Properties, Value};
use serde_json::json;

use super::{Brokers, line};
use crate::harness::{hide_extension, leveret, relay, replace, wait_until};
use crate::http::column;
use crate::messages::relay::{self as http, Fate};

const SHOWN: &str = "amq.delayed-later";
const REAL: &str = "the.delayed-later";
const PATH: &str = "queues/%2F/the.delayed-later";

/// Also returns the AMQP URL. Two messages wait for an hour, one of them since 50 minutes ago.
fn lavinmq() -> (Brokers, String) {
    let mut brokers = Brokers::start();
    let api = brokers.old_api.clone();
    let arguments = json!({"x-delayed-type": "direct"});
    api.put(
        "exchanges/%2F/later",
        json!({"type": "x-delayed-message", "durable": true, "arguments": arguments}),
    );
    brokers.fill("jobs", json!({}), 0);
    brokers.fill(REAL, json!({}), 0);
    api.post("bindings/%2F/e/later/q/jobs", json!({"routing_key": REAL}));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let (mut client, headers) =
        (brokers.client(), OwnedTable::new().with("x-delay", Value::I32(3_600_000)));
    for timestamp in [Some(now - 3000), None] {
        let properties =
            Properties { headers: Some(headers.view()), timestamp, ..Default::default() };
        client.publish_with("", REAL, b"", properties);
    }
    client.depth(REAL);
    drop(client);
    wait_until("the client has gone", || api.get("connections") == json!([]));

    let option = http::relay(&brokers.old, move |request| {
        let answer = match request.split_once("/api/").unwrap() {
            ("GET ", "overview") => json!({"lavinmq_version": "2.9.1", "node": "old"}),
            ("GET ", path) if path.starts_with("queues?") || path == "definitions" => {
                serde_json::from_str(
                    &api.get(path)
                        .to_string()
                        .replace(&format!(r#""name":"{REAL}""#), &format!(r#""name":"{SHOWN}""#)),
                )
                .unwrap()
            }
            ("GET ", "queues/%2F/amq%2Edelayed-later") => {
                let queue = api.get(PATH);
                json!({"messages_ready": queue["messages_ready"], "messages_unacknowledged": queue["message_stats"]["ack"]})
            }
            ("DELETE ", "exchanges/%2F/later") => {
                api.call(&format!("DELETE /api/{PATH}"), json!({}));
                api.put(PATH, json!({"durable": true}));
                return Fate::Passed;
            }
            _ => return Fate::Passed,
        };
        Fate::AnsweredWith(answer)
    });
    brokers.from = option.trim_start_matches("--api ").into();
    let amqp = relay(hide_extension(brokers.old.server.address()), |bytes, _, _| {
        replace(bytes, SHOWN, REAL);
        true
    });
    (brokers, format!("amqp://{amqp}"))
}

fn copies(brokers: &Brokers) -> u64 {
    brokers.old_api.get(PATH)["message_stats"]["ack"].as_u64().unwrap_or(0)
}

fn assert_due_in_time_and_no_copies(brokers: &Brokers) {
    assert_eq!(copies(brokers), 0);
    let bindings = brokers.old_api.get("exchanges/%2F/later/bindings/source");
    assert_eq!(column(&bindings, "destination"), json!(["jobs"]));
    for (seconds, due) in [(480, 0), (125, 1), (2800, 1), (200, 2)] {
        brokers.new_api.post("test/clock", json!({"advance_ms": seconds * 1000}));
        assert_eq!(brokers.new_bodies("jobs").len(), due, "{seconds}");
    }
}

#[test]
fn delayed_messages_keep_their_time_and_their_copies_go_once_no_client_could_lose_one() {
    let (brokers, amqp) = lavinmq();
    let client = brokers.client();
    let report = brokers.migrate(&["--from-amqp", &amqp], 6);
    assert_eq!(line(&report, SHOWN, "moved left in_leveret"), json!([2, 0, 2]));
    assert!(
        line(&report, SHOWN, "problem").to_string().contains("clients are connected"),
        "{report}"
    );
    assert_eq!(copies(&brokers), 2);
    drop(client);
    wait_until("the client has gone", || brokers.old_api.get("connections") == json!([]));
    brokers.migrate(&["--from-amqp", &amqp], 0);
    assert_due_in_time_and_no_copies(&brokers);
}

#[test]
fn copies_stay_if_one_is_not_known_to_have_arrived() {
    let (brokers, amqp) = lavinmq();
    brokers.old.run(&format!("consume {REAL} --count 1"));
    let report = brokers.migrate(&["--from-amqp", &amqp], 6);
    assert!(line(&report, SHOWN, "problem").to_string().contains("restart it"), "{report}");
    assert_eq!((copies(&brokers), &report["total"]["left"]), (1, &json!(1)));
}

#[test]
fn the_shovel_moves_them_too_and_never_into_a_queue() {
    let (brokers, amqp) = lavinmq();
    let to = format!("amqp://{}", brokers.new.server.address());
    let shovel = |args: &[&str]| {
        let output = leveret(&["shovel", "--from", &amqp, "--to", &to, "--queue", SHOWN])
            .args(args)
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(shovel(&["--to-queue", "jobs"]).contains("would arrive early"));
    assert!(shovel(&[]).contains("--from-api"));
    brokers.new_api.put("exchanges/%2F/later", json!({"type": "direct"}));
    assert!(shovel(&["--from-api", &brokers.from]).contains("no delayed exchange"));
    brokers.new_api.call("DELETE /api/exchanges/%2F/later", json!({}));
    brokers.new_api.post("definitions", brokers.old_api.get("definitions"));
    assert_eq!(shovel(&["--from-api", &brokers.from]), "");
    assert_due_in_time_and_no_copies(&brokers);
}
