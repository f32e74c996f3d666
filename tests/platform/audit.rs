//! The audit log and the event exchange.

use leveret_core::wire::*;
use serde_json::json;

use crate::harness::{Client, Data, Server, Shell};
use crate::http::{Api, column};

#[test]
fn changes_are_logged_and_listed_with_their_author_and_no_secret() {
    let shell = Shell::start();
    shell.pipe("users add ann administrator", b"swordfish");
    let ann = Api::user(&shell.server, "ann", "swordfish");
    ann.put("vhosts/a%0Ab%1B", json!({}));
    ann.put("parameters/federation-upstream/%2F/s", json!({"value": {"uri": "amqp://u:hunter2@"}}));
    ann.call("DELETE /api/vhosts/a%0Ab%1B", json!({}));
    ann.put("users/ann", json!({"password": "marlin", "tags": "administrator"}));
    let mut client = Client::open(shell.server.address());
    client.declare("q");
    client.call(QueuePurge { queue: "q", ..Default::default() });

    let entries = shell.json("audit");
    let actions = json!([
        "queue.purged",
        "user.password.changed",
        "vhost.deleted",
        "parameter.set",
        "permission.created",
        "vhost.created",
        "user.tags.set",
        "user.created",
    ]);
    assert_eq!(column(&entries, "action"), actions);
    assert_eq!((&entries[1]["user"], &entries[1]["from"]), (&json!("ann"), &json!("127.0.0.1")));
    let log = shell.server.log_until("audit: queue.purged").join("\n");
    assert!(
        log.contains(r#"audit: vhost.deleted name="a\nb\u{1b}", by user "ann" from 127.0.0.1"#),
        "{log}"
    );
    for text in [log, entries.to_string(), shell.run("audit")] {
        assert!(
            ["swordfish", "marlin", "hunter2", "\x1b"].iter().all(|it| !text.contains(it)),
            "{text}"
        );
    }
}

/// The routing key of the next event, and one of its headers.
fn next_event(client: &mut Client, header: &str) -> (String, String) {
    let Method::BasicDeliver(it) = client.method() else { panic!("no delivery") };
    let key = String::from_utf8(it.routing_key.into()).unwrap();
    let headers = Properties::decode(&client.properties).unwrap().headers.unwrap();
    (key, headers.get(header).unwrap().as_str().unwrap().into())
}

#[test]
fn events_reach_a_binding_that_has_survived_a_restart() {
    let data = Data::default();
    let server = data.serve_with(&["--event-exchange"]);
    let mut client = Client::confirming(server.address(), "events");
    for routing_key in [&b"queue.*"[..], b"user.created", b"*.*.failure"] {
        let (queue, exchange) = ("events", "amq.rabbitmq.event");
        client.call(QueueBind { queue, exchange, routing_key, ..Default::default() });
    }
    server.crash();

    let server = data.serve_with(&["--event-exchange"]);
    let mut listener = Client::open(server.address());
    listener.consume("events", true);
    Client::open(server.address()).declare("jobs");
    assert_eq!(next_event(&mut listener, "name"), ("queue.created".into(), "jobs".into()));
    Api::guest(&server).put("users/ann", json!({"password": "p", "tags": ""}));
    assert_eq!(
        next_event(&mut listener, "user_who_performed_action"),
        ("user.created".into(), "guest".into())
    );
    Client::connect(server.address()).log_in("ann", "wrong");
    assert_eq!(
        next_event(&mut listener, "name"),
        ("user.authentication.failure".into(), "ann".into())
    );
    listener.publish_with("amq.rabbitmq.event", "queue.created", b"", Properties::default());
    assert_eq!(listener.close_code(), 403);
}

#[test]
fn there_is_no_event_exchange_unless_it_is_asked_for() {
    let reply = Api::guest(&Server::start()).send("GET /api/exchanges/%2F/amq.rabbitmq.event", "");
    assert_eq!(reply.status, 404);
}
