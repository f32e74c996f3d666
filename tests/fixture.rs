//! Data directories of every released format, which every later release must read.
//!
//! To write the fixture of a format that has not been released yet:
//! `WRITE_FIXTURE=tests/fixtures/format-3 cargo test --test binary fixture::written`

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{env, fs};

use leveret_core::wire::*;
use leveret_core::{
    Action, Broker, Config, DiskReply, DiskRequest, FileName, Input, Now, StorageConfig,
};
use serde_json::json;

use crate::harness::mqtt::LISTEN;
use crate::harness::{Client, Data, Server, body, wait_until};
use crate::http::Api;
use crate::mqtt_host::durability::{leave_state, verify_state};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// A body this large has a page of its own.
const LARGE: usize = 33_000;
/// Three copies of a body this large share a page.
const SHARED: usize = 6_000;
/// These fill a page, and their states make an entry so long that it is stored in a list.
const LISTED: u64 = 1_100;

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
    }
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    client.call(ConnectionClose { code: 200, ..Default::default() });
}

/// What format 2 added. It leaves a dead letter in `dead`, one held in `holding` for want of the
/// queue `late`, and in `aging` a message that is older than the queue's TTL policy.
fn populate_format_2(server: &Server) {
    let mut client = Client::confirming(server.address(), "dead");
    for (tag, (queue, target)) in (1..).zip([("rejecting", "dead"), ("holding", "late")]) {
        let arguments = OwnedTable::new()
            .with("x-dead-letter-exchange", Value::text(""))
            .with("x-dead-letter-routing-key", Value::text(target))
            .with("x-dead-letter-strategy", Value::text("at-least-once"));
        let arguments = arguments.view();
        client.call(QueueDeclare { queue, durable: true, arguments, ..Default::default() });
        client.publish_persistent(queue, queue.as_bytes());
        client.await_confirms(tag);
        client.call(BasicGet { queue, ..Default::default() });
        client.send(BasicReject { delivery_tag: tag, requeue: false });
    }
    client.call(QueueDeclare { queue: "aging", durable: true, ..Default::default() });
    client.publish_persistent("aging", b"old");
    client.await_confirms(3);
    let policy = json!({"pattern": "^aging$", "definition": {"message-ttl": 1}});
    Api::guest(server).put("policies/%2F/short-lived", policy);
}

/// What format 3 added. It leaves a shared page for three queues, of which `wide-0` has lost its
/// first message, and messages that a policy keeps in back-off in `listed`.
fn populate_format_3(server: &Server) {
    let mut client = Client::confirming(server.address(), "wide-0");
    for queue in ["wide-0", "wide-1", "wide-2"] {
        client.call(QueueDeclare { queue, durable: true, ..Default::default() });
        client.call(QueueBind { queue, exchange: "amq.fanout", ..Default::default() });
    }
    (0..2).for_each(|it| client.publish_with("amq.fanout", "", &body(it, SHARED), properties()));
    client.await_confirms(2);
    client.call(BasicGet { queue: "wide-0", no_ack: true, ..Default::default() });
    client.content();
    let policy = json!({"pattern": "^listed$", "definition": {"delayed-retry-min": 86_400_000}});
    Api::guest(server).put("policies/%2F/back-off", policy);
    let mut client = Client::confirming(server.address(), "listed");
    (0..LISTED).for_each(|number| client.publish_persistent("listed", &listed_body(number)));
    client.await_confirms(LISTED);
    client.consume("listed", false);
    (0..LISTED).for_each(|_| drop(client.message("basic.deliver")));
    client.send(BasicNack { delivery_tag: LISTED, multiple: true, requeue: true });
    assert_eq!(client.depth("listed"), 0);
}

/// What format 3 has for streams, deduplication and pausing. It leaves the paused stream `name` with
/// offsets 1 to 3, the offset 2 for the tag `c`, and the keys of 0 to 3 there and in an exchange.
fn populate_stream(server: &Server, name: &str) {
    let mut client = Client::confirming(server.address(), "dead");
    let keys = OwnedTable::new()
        .with("x-message-deduplication", Value::Bool(true))
        .with("x-deduplication-property", Value::text("message-id"))
        .with("x-cache-size", Value::I32(9));
    let limited = (keys.clone())
        .with("x-queue-type", Value::text("stream"))
        .with("x-max-length-bytes", Value::I32(3 * 16));
    let (exchange, queue, durable) = (name, name, true);
    let arguments = keys.view();
    client.call(ExchangeDeclare {
        exchange,
        kind: "fanout",
        durable,
        arguments,
        ..Default::default()
    });
    client.call(QueueDeclare { queue, durable, arguments: limited.view(), ..Default::default() });
    client.call(QueueBind { queue, exchange, ..Default::default() });
    (0..4).for_each(|number| publish_with_id(&mut client, exchange, queue, number));
    client.await_confirms(4);
    read_stream(&mut client, name);
    (1..4).for_each(|number| assert_eq!(client.message("basic.deliver"), body(number, 16)));
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    client.call(ConnectionClose { code: 200, ..Default::default() });
    Api::guest(server).put(&format!("queues/%2F/{name}/pause"), json!({}));
}

fn publish_with_id(client: &mut Client, exchange: &str, key: &str, number: u64) {
    let id = number.to_string();
    let properties = Properties { message_id: Some(id.as_bytes()), ..properties() };
    client.publish_with(exchange, key, &body(number, 16), properties);
}

fn read_stream(client: &mut Client, queue: &str) {
    let arguments = OwnedTable::new()
        .with("x-stream-offset", Value::text("first"))
        .with("x-stream-automatic-offset-tracking", Value::Bool(true));
    let arguments = arguments.view();
    client.call(BasicQos { prefetch_count: 9, ..Default::default() });
    client.call(BasicConsume { queue, consumer_tag: "c", arguments, ..Default::default() });
}

fn verify_stream(server: &Server, name: &str) {
    let (mut client, api) = (Client::confirming(server.address(), "dead"), Api::guest(server));
    client.call(QueueBind { queue: "dead", exchange: name, ..Default::default() });
    publish_with_id(&mut client, name, "", 0);
    publish_with_id(&mut client, "", name, 1);
    client.await_confirms(2);
    assert_eq!((client.depth("dead"), client.depth(name)), (0, 3));
    assert_eq!(api.get(&format!("queues/%2F/{name}"))["state"], "paused");
    read_stream(&mut client, name);
    api.put(&format!("queues/%2F/{name}/resume"), json!({}));
    (2..4).for_each(|number| assert_eq!(client.message("basic.deliver"), body(number, 16)));
}

fn listed_body(number: u64) -> Vec<u8> {
    body(number, 8 + number as usize % 2)
}

fn verify_format_3(data: &Data) {
    let pages = data.files("").into_keys().filter(|name| name.ends_with(".pages"));
    assert_eq!(pages.count(), 2, "the list has its mirror in a file of its own");
    verify_format_2(data, "1122 messages in 14 queues");
    let server = data.serve_with(&[LISTEN]);
    let mut client = Client::open(server.address());
    assert_eq!(client.drain("wide-0"), [body(1, SHARED)]);
    assert_eq!(client.drain("wide-2"), [body(0, SHARED), body(1, SHARED)]);
    Api::guest(&server).call("DELETE /api/policies/%2F/back-off", json!({}));
    client.consume("listed", true);
    for number in 0..LISTED {
        assert_eq!(client.message("basic.deliver"), listed_body(number));
    }
    verify_stream(&server, "checkpointed-stream");
    verify_stream(&server, "journalled-stream");
    verify_state(&server, "checkpointed");
    verify_state(&server, "journalled");
}

fn verify_format_2(data: &Data, found: &str) {
    verify_contents(data, found);
    let server = data.serve();
    let mut client = Client::confirming(server.address(), "late");
    assert_eq!(client.drain("dead"), [b"rejecting"]);
    client.publish_persistent("aging", b"new");
    client.await_confirms(1);
    let depth = || Client::open(server.address()).depth("aging");
    wait_until("the new message expires behind the old one", || depth() == 1);
    assert_eq!(client.drain("aging"), [b"old"]);
    let mut consumer = Client::open(server.address());
    consumer.consume("late", true);
    assert_eq!(consumer.message("basic.deliver"), b"holding");
}

fn verify(data: &Data) {
    verify_contents(data, "6 messages in 2 queues");
}

fn verify_contents(data: &Data, found: &str) {
    let report = data.run("check");
    assert!(report.contains(found), "{report}");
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
    verify(&Data::of_fixture("format-1"));
}

#[test]
fn format_2_is_read() {
    verify_format_2(&Data::of_fixture("format-2"), "9 messages in 6 queues");
}

#[test]
fn format_3_is_read() {
    verify_format_3(&Data::of_fixture("format-3"));
}

#[test]
fn upgrade_keeps_the_old_pages_beside_new_files() {
    let data = Data::of_fixture("format-1");
    let server = data.serve();
    assert!(server.start_log.contains("from format 1 to 3"), "{}", server.start_log);
    // A stop does not wait for replaced files to be deleted.
    wait_until("only the pages have the old format", || {
        data.files("").values().filter(|bytes| bytes.get(11) == Some(&1)).count() == 1
    });
    server.stop();
    for (name, bytes) in data.files("") {
        assert_eq!(bytes[11], if name == "00000003.pages" { 1 } else { 3 }, "{name}");
    }
    verify(&data);
}

#[test]
fn upgrade_may_be_killed_at_any_request() {
    for requests in 1.. {
        let data = Data::of_fixture("format-1");
        let is_ready = start_for(&data.path, requests);
        // From here on the broker counts as started, and a kill marks its messages redelivered.
        let journal = data.file(".journal");
        if !journal.ends_with("00000002.journal") && fs::metadata(journal).unwrap().len() > 64 {
            assert!(requests > 15, "the upgrade took only {requests} requests");
            return assert!(data.run("check").contains("found 6 messages in 2 queues"));
        }
        assert!(!is_ready);
        verify(&data);
    }
}

/// Starts a core on the directory, and abandons it after so many of its disk requests. Says whether
/// it became ready.
fn start_for(directory: &Path, requests: usize) -> bool {
    let mut config = Config::default();
    config.storage = Some(StorageConfig::default());
    let (mut broker, mut actions) = (Broker::new(config, [1; 32]), VecDeque::new());
    for _ in 0..requests {
        actions.extend(std::iter::from_fn(|| broker.poll_action()));
        actions.retain(|action| !matches!(action, Action::Log(_)));
        let Some(Action::Disk { id, request }) = actions.pop_front() else { return true };
        let now = Now { monotonic_ms: 0, wall_ms: 1 << 40 };
        broker.handle(now, Input::Disk { id, reply: carry_out(directory, request) });
    }
    false
}

fn carry_out(directory: &Path, request: DiskRequest) -> DiskReply {
    let path = |file: FileName| directory.join(file.to_string());
    match request {
        DiskRequest::List => {
            let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
            let name = |it: &fs::DirEntry| FileName::parse(it.file_name().to_str()?);
            let files = entries.filter_map(|it| Some((name(&it)?, it.metadata().ok()?.len())));
            return DiskReply::Files(files.collect());
        }
        DiskRequest::MeasureSpace => return DiskReply::FreeBytes(1 << 40),
        DiskRequest::Read { file, offset, len } => {
            let bytes = fs::read(path(file)).unwrap();
            return DiskReply::Data(bytes[offset as usize..][..len].to_vec().into());
        }
        DiskRequest::Create(file) => drop(File::create(path(file)).unwrap()),
        DiskRequest::Write { file, offset, parts } => {
            let file = File::options().write(true).open(path(file)).unwrap();
            file.write_all_at(&parts.concat(), offset).unwrap();
        }
        DiskRequest::Rename { from, to } => fs::rename(path(from), path(to)).unwrap(),
        DiskRequest::Delete(file) => fs::remove_file(path(file)).unwrap(),
        DiskRequest::Sync(_) | DiskRequest::SyncDirectory => {}
        other => panic!("an upgrade has no need to {other}"),
    }
    DiskReply::Done
}

#[test]
fn written_today_it_reads_the_same() {
    let data = Data::default();
    let server = data.serve_with(&["--memory-limit", "32MiB", LISTEN]);
    populate(Client::confirming(server.address(), "checkpointed"), "checkpointed", LARGE);
    populate_format_2(&server);
    populate_format_3(&server);
    populate_stream(&server, "checkpointed-stream");
    leave_state(&server, "checkpointed");
    // This much makes queues page out, and a checkpoint soon follows to give it back.
    let mut client = Client::confirming(server.address(), "gone");
    client.publish_persistent("gone", &body(0, 6_000_000));
    client.await_confirms(1);
    client.call(QueueDelete { queue: "gone", ..Default::default() });
    drop(client);
    wait_until("there is a checkpoint", || data.size_bytes() < 200_000);
    populate(Client::confirming(server.address(), "journalled"), "journalled", 100);
    populate_stream(&server, "journalled-stream");
    leave_state(&server, "journalled");
    server.stop();

    let files = data.files("");
    verify_format_3(&data);
    if let Some(path) = env::var_os("WRITE_FIXTURE") {
        let path = Path::new(ROOT).join(path);
        fs::create_dir(&path).expect("the fixture's directory does not exist yet");
        files.iter().for_each(|(name, bytes)| fs::write(path.join(name), bytes).unwrap());
    }
}
