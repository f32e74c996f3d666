//! After the import of one vhost from LavinMQ 2.9.1, messages are kept where LavinMQ keeps them.

use leveret_core::wire::*;
use serde_json::json;

use super::fixture;
use crate::harness::{Client, Data, Server};
use crate::http::{Api, connect};

fn import(server: &Server) -> Client {
    Api::guest(server).post("definitions/%2F", fixture("lavinmq-2.9-vhost"));
    Client::open(server.address())
}

fn imported() -> (Client, Server) {
    let server = Server::with_args(&["--test-controls"]);
    (import(&server), server)
}

/// Gets a message and rejects it.
#[track_caller]
fn reject(client: &mut Client, queue: &str, requeue: bool) {
    let reply = client.call(BasicGet { queue, ..Default::default() });
    let Method::BasicGetOk(BasicGetOk { delivery_tag, .. }) = reply else { unreachable!() };
    client.send(BasicReject { delivery_tag, requeue });
}

fn publish_with_headers(client: &mut Client, exchange: &str, key: &str, headers: &[(&str, &str)]) {
    let table: OwnedTable = headers.iter().map(|(key, text)| (key, Value::text(text))).collect();
    let properties = Properties { headers: Some(table.view()), ..Default::default() };
    client.publish_with(exchange, key, b"", properties);
}

#[test]
fn a_confirmed_message_with_no_delivery_mode_outlasts_a_crash() {
    let data = Data::default();
    let server = data.serve();
    let mut client = import(&server);
    client.call(ConfirmSelect::default());
    client.publish("plain", b"kept");
    client.await_confirms(1);
    server.crash();
    let server = data.serve();
    assert_eq!(Client::open(server.address()).drain("plain"), [b"kept"]);
}

#[test]
fn a_policy_for_quorum_queues_dead_letters_from_an_untyped_one() {
    let (mut client, _server) = imported();
    client.publish("untyped", b"");
    reject(&mut client, "untyped", false);
    assert_eq!(client.depth("dead"), 1);
}

#[test]
fn a_quorum_queue_has_no_delivery_limit_of_its_own() {
    let (mut client, _server) = imported();
    client.publish("quorum", b"");
    (0..40).for_each(|_| reject(&mut client, "quorum", true));
    assert_eq!(client.depth("quorum"), 1);
}

#[test]
fn a_messages_headers_say_where_it_goes_when_it_dies() {
    let (mut client, _server) = imported();
    let headers = [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "elsewhere")];
    for queue in ["plain", "untyped"] {
        publish_with_headers(&mut client, "", queue, &headers);
        reject(&mut client, queue, false);
    }
    assert_eq!([client.depth("elsewhere"), client.depth("dead")], [2, 0]);
}

#[test]
fn a_header_may_name_only_an_exchange_that_its_publisher_may_write_to() {
    let (mut client, server) = imported();
    let rights = json!({"/": {"configure": "", "write": r"^amq\.default$", "read": ""}});
    Api::guest(&server)
        .put("users/ann", json!({"password": "ann", "tags": "", "permissions": rights}));
    let mut ann = connect(&server, "ann", "ann", "/");
    publish_with_headers(&mut ann, "", "plain", &[("x-dead-letter-exchange", "fallback")]);
    assert_eq!(ann.close_code(), 403);
    assert_eq!(client.depth("plain"), 0);
}

#[test]
fn a_headers_exchange_matches_by_its_own_mode() {
    let (mut client, _server) = imported();
    publish_with_headers(&mut client, "any", "", &[("a", "1")]);
    assert_eq!(client.depth("plain"), 1);
}

#[test]
fn a_star_matches_the_empty_key_and_a_word_with_a_final_dot() {
    let (mut client, _server) = imported();
    client.call(QueueBind {
        queue: "plain",
        exchange: "amq.topic",
        routing_key: b"*",
        ..Default::default()
    });
    for key in ["", "a.", "a.b"] {
        publish_with_headers(&mut client, "amq.topic", key, &[]);
    }
    assert!(matches!(client.method(), Method::BasicReturn(it) if it.routing_key == b"a.b"));
    client.content();
    assert_eq!(client.depth("plain"), 2);
}

#[test]
fn a_policy_that_refuses_publishes_beats_drop_head() {
    let (mut client, _server) = imported();
    client.call(ConfirmSelect::default());
    client.publish("full", b"old");
    client.await_confirms(1);
    client.publish("full", b"new");
    assert_eq!(client.method().name(), "basic.nack");
    assert_eq!(client.drain("full"), [b"old"]);
}

#[test]
fn the_alternate_exchange_gets_what_an_exchange_binding_takes_to_no_queue() {
    let (mut client, _server) = imported();
    publish_with_headers(&mut client, "events", "key", &[]);
    assert_eq!(client.depth("dead"), 1);
}

#[test]
fn retries_by_a_delivery_limit_and_a_ttl_go_on() {
    let (mut client, server) = imported();
    client.publish("work", b"");
    for round in 0..3 {
        (0..2).for_each(|_| reject(&mut client, "work", true));
        assert_eq!(client.depth("wait"), 1, "round {round}");
        Api::guest(&server).post("test/clock", json!({"advance_ms": 60_000}));
    }
    assert_eq!(client.depth("work"), 1);
}

#[test]
fn a_quorum_queue_with_priorities_is_declared_again_and_keeps_them() {
    let (mut client, _server) = imported();
    let arguments = OwnedTable::new()
        .with("x-queue-type", Value::text("quorum"))
        .with("x-max-priority", Value::I32(5));
    client.call(QueueDeclare {
        queue: "urgent",
        durable: true,
        arguments: arguments.view(),
        ..Default::default()
    });
    for priority in [1, 3, 2] {
        let properties = Properties { priority: Some(priority), ..Default::default() };
        client.publish_with("", "urgent", &[priority], properties);
    }
    assert_eq!(client.drain("urgent"), [[3], [2], [1]]);
}

#[test]
fn a_ttl_of_0_waits_for_a_busy_consumer_and_expires_without_one() {
    let (mut client, _server) = imported();
    client.call(BasicQos { prefetch_count: 1, ..Default::default() });
    client.consume("plain", false);
    let properties = Properties { expiration: Some(b"0"), ..Default::default() };
    for body in [b"1", b"2", b"3"] {
        client.publish_with("", "plain", body, properties);
    }
    assert_eq!(client.message("basic.deliver"), b"1");
    assert_eq!(client.depth("plain"), 2);
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    assert_eq!(client.message("basic.deliver"), b"2");
    client.call(ChannelClose::default());
    client.call(ChannelOpen::default());
    assert_eq!(client.depth("plain"), 0);
}

#[test]
fn reject_publish_dlx_drops_the_head() {
    let (mut client, _server) = imported();
    let arguments = OwnedTable::new()
        .with("x-max-length", Value::I32(1))
        .with("x-overflow", Value::text("reject-publish-dlx"));
    client.call(QueueDeclare { queue: "short", arguments: arguments.view(), ..Default::default() });
    client.publish("short", b"old");
    client.publish("short", b"new");
    assert_eq!(client.drain("short"), [b"new"]);
}
