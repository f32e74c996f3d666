//! What clients see of deduplication.

use alloc::format;
use alloc::string::ToString;

use super::DEDUPLICATION;
use crate::Event;
use crate::testing::{TestBroker, TestClient};
use crate::wire::Value::{Bool, I64};
use crate::wire::*;

const ON: (&str, Value) = (DEDUPLICATION, Bool(true));

fn confirming(broker: &TestBroker) -> TestClient {
    let client = broker.connect();
    client.call(ConfirmSelect::default());
    client
}

/// A client that has declared the queue `q`, which deduplicates.
fn queue(broker: &TestBroker, arguments: &[(&str, Value)]) -> TestClient {
    let client = confirming(broker);
    client.declare("q", &[&[ON], arguments].concat());
    client
}

/// Publishes a persistent message for each key, which is its body too.
fn send(client: &TestClient, exchange: &str, keys: impl IntoIterator<Item = impl AsRef<str>>) {
    for key in keys {
        let headers = OwnedTable::new().with("x-deduplication-header", Value::text(key.as_ref()));
        let properties =
            Properties { headers: Some(headers.view()), ..crate::testing::persistent() };
        client.publish_with(exchange, "q", properties, key.as_ref());
    }
}

fn bound_exchange(client: &TestClient, exchange: &str, kind: &str, queue: &str) {
    client.call(ExchangeDeclare { exchange, kind, durable: true, ..Default::default() });
    client.declare(queue, &[]);
    client.call(QueueBind { queue, exchange, ..Default::default() });
}

#[test]
fn a_key_is_kept_for_ten_minutes_through_consumption_checkpoints_and_crashes() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[]);
    send(&client, "", ["a", "a"]);
    broker.advance(60_000);
    send(&client, "", ["b"]);
    assert_eq!(client.confirms(), [true; 3]);
    broker.crash();
    let client = confirming(&broker);
    assert_eq!(client.drain("q"), ["a", "b"]);
    broker.advance(539_000);
    send(&client, "", ["a", "b"]);
    assert_eq!(client.depth("q"), 0);
    broker.advance(1000);
    send(&client, "", ["a", "b"]);
    assert_eq!(client.drain("q"), ["a"]);
}

#[test]
fn a_duplicate_is_confirmed_only_with_its_original_and_a_crash_takes_both() {
    let broker = TestBroker::new();
    let (first, second) = (queue(&broker, &[]), confirming(&broker));
    broker.disk(|disk| disk.holds_syncs = true);
    send(&first, "", ["a"]);
    send(&second, "", ["a"]);
    assert_eq!(second.confirms(), []);
    broker.crash();
    broker.disk(|disk| disk.holds_syncs = false);
    let client = confirming(&broker);
    send(&client, "", ["a"]);
    assert_eq!(client.drain("q"), ["a"]);
}

#[test]
fn a_refused_message_leaves_no_key() {
    let broker = TestBroker::new();
    let limit = [("x-max-length", I64(1)), ("x-overflow", Value::text("reject-publish"))];
    let client = queue(&broker, &limit);
    send(&client, "", ["a", "b", "a"]);
    assert_eq!(client.confirms(), [true, false, true]);
    assert_eq!(client.drain("q"), ["a"]);
    send(&client, "", ["b"]);
    assert_eq!(client.drain("q"), ["b"]);
}

#[test]
fn a_size_keeps_the_newest_keys() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[("x-cache-size", Value::text("2"))]);
    send(&client, "", ["a", "b", "c", "b", "a"]);
    assert_eq!(client.drain("q"), ["a", "b", "c", "a"]);
}

#[test]
fn expired_keys_do_not_displace_a_live_one_in_a_replay() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[("x-cache-size", I64(2))]);
    send(&client, "", ["a"]);
    for key in 0..3 {
        let headers = OwnedTable::new().with("x-deduplication-header", I64(key));
        let headers = headers.with("x-cache-ttl", I64(10));
        let properties = Properties { headers: Some(headers.view()), ..Properties::default() };
        client.publish_with("", "q", properties, "brief");
        broker.advance(10);
    }
    broker.crash();
    let client = confirming(&broker);
    send(&client, "", ["a"]);
    assert_eq!(client.drain("q"), ["a", "brief", "brief", "brief"]);
}

#[test]
fn long_keys_are_told_apart_by_their_last_byte() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[]);
    send(&client, "", ["a", "b", "a"].map(|last| "k".repeat(5000) + last));
    assert_eq!(client.depth("q"), 2);
}

#[test]
fn the_message_id_can_be_the_key() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[("x-deduplication-property", Value::text("message-id"))]);
    for id in ["1", "", "1", ""] {
        let properties = Properties { message_id: Some(id.as_bytes()), ..Properties::default() };
        client.publish_with("", "q", properties, id);
    }
    broker.crash();
    assert_eq!(broker.connect().drain("q"), ["1", "", ""]);
}

#[test]
fn a_dead_letter_that_comes_back_for_another_try_is_no_duplicate() {
    let broker = TestBroker::new();
    let client = queue(&broker, &[("x-dead-letter-exchange", Value::text(""))]);
    send(&client, "", ["a"]);
    client.reject(&client.get("q").unwrap());
    assert_eq!(client.drain("q"), ["a"]);
}

#[test]
fn an_exchange_keeps_a_duplicate_only_from_the_queues_behind_it() {
    let broker = TestBroker::new();
    let client = confirming(&broker);
    bound_exchange(&client, "outer", "fanout", "all");
    bound_exchange(&client, "inner", DEDUPLICATION, "once");
    client.call(ExchangeBind { source: "outer", destination: "inner", ..Default::default() });
    send(&client, "outer", ["a", "a"]);
    broker.crash();
    let client = confirming(&broker);
    send(&client, "inner", ["a", "b"]);
    assert_eq!(client.drain("all"), ["a", "a"]);
    assert_eq!(client.drain("once"), ["a", "b"]);
}

#[test]
fn only_a_committed_transaction_leaves_keys_at_an_exchange() {
    let broker = TestBroker::new();
    let client = broker.connect();
    bound_exchange(&client, "x", DEDUPLICATION, "q");
    client.call(TxSelect {});
    send(&client, "x", ["a"]);
    client.call(TxRollback {});
    send(&client, "x", ["a", "a"]);
    client.call(TxCommit {});
    assert_eq!(client.depth("q"), 1);
}

#[test]
fn a_flood_of_keys_stays_within_its_share_and_spares_other_caches() {
    let broker = TestBroker::with(|config, _| config.memory_limit_bytes = 1 << 20);
    let client = queue(&broker, &[("x-max-length", I64(0))]);
    bound_exchange(&client, "x", DEDUPLICATION, "other");
    send(&client, "x", ["a"]);
    send(&client, "", (0..3000).map(|it| it.to_string()));
    assert!(broker.usage().memory_bytes < 1 << 18, "{:?}", broker.usage());
    send(&client, "x", ["a"]);
    assert_eq!(client.drain("other"), ["a"]);
    let warnings = broker.events().into_iter().filter(|it| matches!(it, Event::KeysEvicted { .. }));
    assert_eq!(warnings.count(), 1);
    broker.advance(602_000);
    assert_eq!(broker.usage().memory_bytes, 0);
}

#[test]
fn a_bad_argument_is_refused_with_what_is_allowed() {
    let broker = TestBroker::new();
    let client = broker.connect();
    let arguments: OwnedTable = [ON, ("x-cache-size", I64(0))].into_iter().collect();
    client.send(QueueDeclare { queue: "q", arguments: arguments.view(), ..Default::default() });
    let text = format!("{}", client.expect("channel.close").method());
    assert!(text.contains("'x-cache-size'") && text.contains("1 or more"), "{text}");
}
