//! What outlasts the broker. The cluster's tests and the fixtures use the same state.

use crate::harness::mqtt::*;
use crate::harness::{Data, Server, body};
use crate::http::Api;

/// Longer than any fixture is kept.
const CENTURY_S: u32 = 100 * 365 * 86_400;

/// Leaves sessions, wills, a retained message, and messages of QoS 2 at each stage of their exchanges.
/// All are named after `name`. Returns the clients, which are still connected.
pub fn leave_state(server: &Server, name: &str) -> [Mqtt; 3] {
    let (address, named) = (server.address_for("mqtt"), |part| format!("{name}/{part}"));
    let mut reader = Connect::new(&named("reader")).persistent().open(address);
    let mut writer =
        Connect::new(&named("writer")).persistent().will(&named("will"), 0).open(address);
    let idle =
        Connect::new(&named("idle")).persistent().will(&named("late"), CENTURY_S).open(address);
    assert_eq!(reader.subscribe(&named("jobs/+"), 2), 2);
    assert_eq!(writer.publish(RETAIN, &named("state/v1.2"), b"on"), NO_SUBSCRIBERS);

    // The writer is done with the first message, and the reader still owes its PUBCOMP.
    writer.send_publish(QOS_2, 1, &named("jobs/a.b"), b"first");
    assert_eq!(writer.await_ack(PUBREC, 1), 0);
    writer.send_ack(PUBREL, 1);
    assert_eq!(writer.await_ack(PUBCOMP, 1), 0);
    let first = reader.message();
    reader.send_ack(PUBREC, first.id);
    reader.await_ack(PUBREL, first.id);

    // Neither answers for the second.
    writer.send_publish(QOS_2, 2, &named("jobs/a.b"), b"second");
    assert_eq!(writer.await_ack(PUBREC, 2), 0);
    let second = reader.message();
    assert_eq!([first.id, second.id], [1, 2]);
    [reader, writer, idle]
}

pub fn verify_state(server: &Server, name: &str) {
    let (address, named) = (server.address_for("mqtt"), |part| format!("{name}/{part}"));
    let mut watcher = Connect::new("watcher").open(address);
    watcher.subscribe(&named("state/#"), 1);
    let Message { flags, topic, payload, .. } = watcher.message();
    assert_eq!((flags, topic, &*payload), (QOS_1 | RETAIN, named("state/v1.2"), &b"on"[..]));
    watcher.subscribe(&named("will"), 1);
    assert_eq!(watcher.message().payload, b"gone");
    let idle = Api::guest(server).get(&format!("mqtt/sessions/%2F/{name}%2Fidle"));
    assert_eq!(idle["will"], named("late"));

    let [mut reader, mut writer, idle] =
        ["reader", "writer", "idle"].map(|it| Connect::new(&named(it)).persistent().open(address));
    assert!(reader.has_session && writer.has_session && idle.has_session);
    for (flags, payload) in [(QOS_2 | DUP, "second"), (QOS_2, "third")] {
        writer.send_publish(flags, 2, &named("jobs/a.b"), payload.as_bytes());
        assert_eq!(writer.await_ack(PUBREC, 2), 0);
        writer.send_ack(PUBREL, 2);
        assert_eq!(writer.await_ack(PUBCOMP, 2), 0);
    }
    reader.await_ack(PUBREL, 1);
    let Message { flags, topic, id, payload } = reader.message();
    assert_eq!((flags, topic, id, &*payload), (QOS_2 | DUP, named("jobs/a.b"), 2, &b"second"[..]));
    assert_eq!(reader.message().payload, b"third");
}

#[test]
fn sessions_retained_messages_and_qos_2_outlast_a_kill() {
    let data = Data::default();
    let server = data.serve_with(&[LISTEN]);
    let _clients = leave_state(&server, "plant");
    server.crash();
    verify_state(&data.serve_with(&[LISTEN, "--io-threads=1"]), "plant");
}

#[test]
fn backlog_of_an_offline_session_pages_to_disk() {
    const COUNT: u64 = 500;
    const SIZE: usize = 128 << 10;
    let data = Data::default();
    let server = data.serve_with(&[LISTEN, "--memory-limit=32MiB"]);
    let (address, device) = (server.address_for("mqtt"), Connect::new("device").persistent());
    let mut reader = device.open(address);
    reader.subscribe("images", 1);
    reader.disconnect();

    let (mut writer, idle_bytes) =
        (Connect::new("camera").open(address), server.peak_memory_bytes());
    (0..COUNT).for_each(|it| writer.send_publish(QOS_1, it as u16 + 1, "images", &body(it, SIZE)));
    (0..COUNT).for_each(|it| assert_eq!(writer.await_ack(PUBACK, it as u16 + 1), 0));
    let mut reader = device.open(address);
    for number in 0..COUNT {
        let message = reader.message();
        assert!(message.payload == body(number, SIZE), "message {number}");
        reader.send_ack(PUBACK, message.id);
    }
    let grown_bytes = server.peak_memory_bytes() - idle_bytes;
    assert!(grown_bytes < 48 << 20, "memory has grown by {grown_bytes} bytes");
}
