//! What is on the disk.

use leveret_core::wire::{BasicAck, ConfirmSelect, Value};
use serde_json::json;

use super::{declare, delivery, fill_log, from_offset, publish, read_log};
use crate::harness::{Client, Data, body, wait_until};
use crate::http::{Api, column};

#[test]
fn messages_and_stored_offsets_survive_a_kill() {
    let data = Data::default();
    let server = data.serve();
    fill_log(&server, 5);
    let tracked = from_offset(1).with("x-stream-automatic-offset-tracking", Value::Bool(true));
    let mut reader = read_log(&server, "reader", 10, &tracked);
    assert_eq!([(); 4].map(|()| delivery(&mut reader).0), [1, 2, 3, 4]);
    reader.send(BasicAck { delivery_tag: 2, multiple: true });
    assert_eq!(reader.depth("log"), 5);
    // Nothing waits for a stored offset, but this waits for all that came before it.
    publish(&server, "log", "m5", json!({}));
    server.crash();

    let server = data.serve();
    publish(&server, "log", "m6", json!({}));
    let mut resumed = read_log(&server, "reader", 10, &tracked);
    let mut other = read_log(&server, "other", 10, &tracked);
    for (client, first) in [(&mut resumed, 3), (&mut other, 1)] {
        for offset in first..7 {
            assert_eq!(delivery(client), (offset, format!("m{offset}")));
        }
    }
}

#[test]
fn keys_and_a_pause_survive_a_kill() {
    let data = Data::default();
    let server = data.serve();
    let key = |key: &str| json!({"x-deduplication-header": key});
    declare(&server, "q", json!({"x-message-deduplication": true}));
    publish(&server, "q", "taken", key("a"));
    Api::guest(&server).post("queues/%2F/q/get", json!({"ackmode": "ack_requeue_false"}));
    publish(&server, "q", "kept", key("b"));
    Api::guest(&server).put("queues/%2F/q/pause", json!({}));
    server.crash();

    let server = data.serve();
    let guest = Api::guest(&server);
    ["a", "b", "c"].into_iter().for_each(|it| publish(&server, "q", it, key(it)));
    assert_eq!(column(&guest.get("queues/%2F/q/messages"), "payload"), json!(["kept", "c"]));
    assert_eq!(guest.get("queues/%2F/q")["state"], "paused");
    guest.put("queues/%2F/q/resume", json!({}));
    server.crash();
    assert_eq!(Client::open(data.serve().address()).drain("q").len(), 2);
}

#[test]
fn retention_frees_the_disk_without_traffic_and_under_a_slow_reader() {
    const COUNT: u64 = 96;
    let data = Data::default();
    let server = data.serve_with(&["--test-controls", "--memory-limit", "32MiB"]);
    declare(&server, "log", json!({"x-queue-type": "stream", "x-max-age": "1h"}));
    let mut publisher = Client::open(server.address());
    publisher.call(ConfirmSelect::default());
    for number in 0..COUNT {
        publisher.publish("log", &body(number, 1 << 20));
        publisher.await_confirms(number + 1);
    }
    let mut reader = read_log(&server, "slow", 1, &from_offset(0));
    assert_eq!(delivery(&mut reader).0, 0);
    assert!(data.size_bytes() > COUNT << 20);

    Api::guest(&server).post("test/clock", json!({"advance_ms": 3_600_000}));
    wait_until("the files are gone", || data.size_bytes() < (COUNT << 20) / 4);
    publish(&server, "log", "new", json!({}));
    reader.send(BasicAck { delivery_tag: 1, multiple: false });
    assert_eq!(delivery(&mut reader), (COUNT as i64, "new".into()));
}
