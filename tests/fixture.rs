//! A data directory of format 1, which every later release must read.
//!
//! To write the fixture of a format that has not been released yet:
//! `WRITE_FIXTURE=tests/fixtures/format-1 cargo test --test binary fixture::written`

use std::path::Path;
use std::{env, fs};

use leveret_core::wire::*;

use crate::harness::{Client, Data, body, wait_until};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// A body this large has a page of its own.
const LARGE: usize = 33_000;

fn properties() -> Properties<'static> {
    Properties { delivery_mode: Some(2), priority: Some(3), ..Default::default() }
}

/// Declares `NAME-in` bound to `NAME-out` bound to the queue `NAME`, and leaves in the queue
/// message 1, which has been delivered, and messages 2 and 3, which have not.
fn populate(mut client: Client, queue: &str, size: usize) {
    let (source, exchange) = (&*format!("{queue}-in"), &*format!("{queue}-out"));
    for (exchange, kind) in [(source, "fanout"), (exchange, "topic")] {
        client.call(ExchangeDeclare { exchange, kind, durable: true, ..Default::default() });
    }
    client.call(ExchangeBind { source, destination: exchange, ..Default::default() });
    for routing_key in [b"a.*", b"b.*"] {
        client.call(QueueBind { queue, exchange, routing_key, ..Default::default() });
    }
    client.call(QueueUnbind { queue, exchange, routing_key: b"b.*", ..Default::default() });
    for (number, size) in (0..).zip([16, 16, size, 16]) {
        client.publish_with(source, "a.b", &body(number, size), properties());
    }
    client.await_confirms(4);
    for _ in 0..2 {
        client.call(BasicGet { queue, ..Default::default() });
        client.content();
    }
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    client.call(ConnectionClose { code: 200, ..Default::default() });
}

fn verify(data: &Data) {
    assert!(data.run("check").contains("found 6 messages in 2 queues"));
    let server = data.serve();
    for (queue, size) in [("checkpointed", LARGE), ("journalled", 100)] {
        let mut client = Client::open(server.address());
        for (number, size, redelivered) in [(1, 16, true), (2, size, false), (3, 16, false)] {
            let reply = client.call(BasicGet { queue, no_ack: true, ..Default::default() });
            let Method::BasicGetOk(ok) = reply else { unreachable!() };
            assert_eq!((ok.redelivered, ok.routing_key), (redelivered, &b"a.b"[..]), "{queue}");
            assert_eq!(client.content(), body(number, size));
        }
        client.publish_with(&format!("{queue}-in"), "a.c", b"bound", properties());
        client.publish_with(&format!("{queue}-in"), "b.c", b"unbound", properties());
        assert_eq!(client.message("basic.return"), b"unbound");
        assert_eq!(client.drain(queue), [b"bound"]);
    }
}

#[test]
fn format_1_is_read() {
    let data = Data::default();
    fs::create_dir(&data.path).unwrap();
    for entry in fs::read_dir(Path::new(ROOT).join("tests/fixtures/format-1")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), data.path.join(entry.file_name())).unwrap();
    }
    verify(&data);
}

#[test]
fn written_today_it_reads_the_same() {
    let data = Data::default();
    let server = data.serve();
    populate(Client::confirming(server.address(), "checkpointed"), "checkpointed", LARGE);
    // A journal with this much to give back is soon replaced by a checkpoint.
    let mut client = Client::confirming(server.address(), "gone");
    client.publish_persistent("gone", &body(0, 2_000_000));
    client.await_confirms(1);
    client.call(QueueDelete { queue: "gone", ..Default::default() });
    drop(client);
    wait_until("there is a checkpoint", || data.size_bytes() < 100_000);
    populate(Client::confirming(server.address(), "journalled"), "journalled", 100);
    server.stop();

    let files = data.files("");
    verify(&data);
    if let Some(path) = env::var_os("WRITE_FIXTURE") {
        let path = Path::new(ROOT).join(path);
        fs::create_dir(&path).expect("the fixture's directory does not exist yet");
        files.iter().for_each(|(name, bytes)| fs::write(path.join(name), bytes).unwrap());
    }
}
