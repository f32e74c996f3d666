//! Every AMQP operation, with and without each permission that it needs.

use leveret_core::wire::*;
use serde_json::json;

use super::{Api, connect};
use crate::harness::{Client, Server, login};

const RIGHTS: [&str; 3] = ["configure", "write", "read"];

/// What the user does, and each right and name that this needs.
type Operation = (fn(&mut Client), &'static [(&'static str, &'static str)]);

fn table(key: &str, exchange: &str) -> OwnedTable {
    OwnedTable::new().with(key, Value::text(exchange))
}

#[rustfmt::skip]
const OPERATIONS: &[Operation] = &[
    (|it| it.send(ExchangeDeclare { exchange: "new", kind: "topic", ..Default::default() }),
        &[("configure", "new")]),
    (|it| it.send(ExchangeDeclare { exchange: "new", kind: "topic",
            arguments: table("alternate-exchange", "x").view(), ..Default::default() }),
        &[("configure", "new"), ("read", "new"), ("write", "x")]),
    (|it| it.send(ExchangeDeclare { exchange: "x", passive: true, ..Default::default() }), &[]),
    (|it| it.send(ExchangeDelete { exchange: "x", ..Default::default() }), &[("configure", "x")]),
    (|it| it.send(ExchangeBind { source: "x", destination: "y", ..Default::default() }),
        &[("read", "x"), ("write", "y")]),
    (|it| it.send(ExchangeUnbind { source: "x", destination: "y", ..Default::default() }),
        &[("read", "x"), ("write", "y")]),
    (|it| it.send(QueueDeclare { queue: "new", ..Default::default() }), &[("configure", "new")]),
    (|it| it.send(QueueDeclare::default()), &[("configure", "amq.gen-.*")]),
    (|it| it.send(QueueDeclare { queue: "new",
            arguments: table("x-dead-letter-exchange", "x").view(), ..Default::default() }),
        &[("configure", "new"), ("read", "new"), ("write", "x")]),
    (|it| it.send(QueueDeclare { queue: "q", passive: true, ..Default::default() }), &[]),
    (|it| it.send(QueueDelete { queue: "q", ..Default::default() }), &[("configure", "q")]),
    (|it| it.send(QueueBind { queue: "q", exchange: "x", ..Default::default() }),
        &[("read", "x"), ("write", "q")]),
    (|it| it.send(QueueUnbind { queue: "q", exchange: "x", ..Default::default() }),
        &[("read", "x"), ("write", "q")]),
    (|it| it.send(QueuePurge { queue: "q", ..Default::default() }), &[("read", "q")]),
    (|it| it.send(BasicGet { queue: "q", ..Default::default() }), &[("read", "q")]),
    (|it| it.send(BasicConsume { queue: "q", ..Default::default() }), &[("read", "q")]),
    (|it| publish(it, "x", "k"), &[("write", "x")]),
    (|it| publish(it, "", "q"), &[("write", "amq.default")]),
];

/// A method follows, so that there is an answer either way.
fn publish(client: &mut Client, exchange: &str, key: &str) {
    client.publish_with(exchange, key, b"", Properties::default());
    client.send(BasicQos::default());
}

fn is_refused(client: &mut Client) -> bool {
    match client.method() {
        Method::ChannelClose(close) => {
            assert_eq!(close.code, 403, "{close:?}");
            true
        }
        Method::ConnectionClose(close) => panic!("{close:?}"),
        _ => false,
    }
}

/// Makes the vhost `v` anew, with the exchanges `x` and `y`, the queue `q`, and the user `ann`.
fn prepare(guest: &Api) {
    guest.send("DELETE /api/vhosts/v", "");
    let definitions = json!({
        "vhosts": [{"name": "v"}], "users": [{"name": "ann", "password": "ann"}],
        "exchanges": [{"vhost": "v", "name": "x", "type": "topic"}, {"vhost": "v", "name": "y"}],
        "queues": [{"vhost": "v", "name": "q"}],
    });
    guest.post("definitions", definitions);
}

fn permit(guest: &Api, vhost: &str, pattern: impl Fn(&str) -> String) {
    let rights = RIGHTS.map(|right| (right, pattern(right)));
    guest.put(&format!("permissions/{vhost}/ann"), rights.into_iter().collect());
}

#[test]
fn each_operation_needs_exactly_its_permissions() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for (row, (operation, needs)) in OPERATIONS.iter().enumerate() {
        prepare(&guest);
        let before = guest.get("definitions/v");
        for (lacking, name) in *needs {
            permit(&guest, "v", |right| match right == *lacking {
                true => format!("^(?!{name}$).*"),
                false => ".*".into(),
            });
            let mut ann = connect(&server, "ann", "ann", "v");
            operation(&mut ann);
            assert!(is_refused(&mut ann), "row {row} went without {lacking} on {name}");
        }
        assert_eq!(guest.get("definitions/v"), before, "row {row}");
        assert_eq!(guest.get("queues/v/q")["messages"], 0, "row {row}");

        permit(&guest, "v", |right| {
            let names = needs.iter().filter(|need| need.0 == right);
            names.map(|(_, name)| format!("^{name}$")).collect::<Vec<_>>().join("|")
        });
        let mut ann = connect(&server, "ann", "ann", "v");
        operation(&mut ann);
        assert!(!is_refused(&mut ann), "row {row} needs more than {needs:?}");
    }
}

#[test]
fn no_operation_reaches_a_vhost_without_a_login_to_it() {
    let server = Server::start();
    let guest = Api::guest(&server);
    prepare(&guest);
    permit(&guest, "%2F", |_| ".*".into());
    guest.put("permissions/v/guest", json!({"configure": "", "write": ".*", "read": ""}));
    let message = json!({"routing_key": "q", "payload": "kept"});
    guest.post("exchanges/v/amq.default/publish", message);
    let state =
        || [guest.get("definitions/v"), guest.get("queues/v?columns=messages_ready,consumers")];
    let before = state();

    for (row, (operation, _)) in OPERATIONS.iter().enumerate() {
        let mut no_one = Client::connect(server.address());
        no_one.log_in("ann", "wrong");
        operation(&mut no_one);
        assert_eq!(no_one.close_code(), 403, "row {row}");

        let mut outsider = Client::ask_for_vhost(server.address(), login("ann", "ann", "v"));
        outsider.send(ChannelOpen::default());
        operation(&mut outsider);
        assert_eq!(outsider.close_code(), 530, "row {row}");

        // The same names mean other things in the user's own vhost.
        let mut at_home = connect(&server, "ann", "ann", "/");
        operation(&mut at_home);
        at_home.method();
        assert_eq!(state(), before, "row {row}");
    }
}

#[test]
fn topic_permissions_narrow_routing_keys() {
    let server = Server::start();
    let guest = Api::guest(&server);
    prepare(&guest);
    permit(&guest, "v", |_| ".*".into());
    let own_keys = json!({"exchange": "x", "write": r"^{username}\.", "read": r"^{vhost}\."});
    guest.put("topic-permissions/v/ann", own_keys);
    for (key, may_publish, may_bind) in
        [("ann.a", true, false), ("v.#", false, true), ("#", false, false)]
    {
        let mut ann = connect(&server, "ann", "ann", "v");
        publish(&mut ann, "x", key);
        assert_eq!(is_refused(&mut ann), !may_publish, "{key}");
        let (mut ann, routing_key) = (connect(&server, "ann", "ann", "v"), key.as_bytes());
        ann.send(QueueBind { queue: "q", exchange: "x", routing_key, ..Default::default() });
        assert_eq!(is_refused(&mut ann), !may_bind, "{key}");
    }
}

#[test]
fn changes_reach_connections_that_are_open() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for (request, code) in [
        ("DELETE /api/users/ann", 320),
        ("DELETE /api/vhosts/v", 320),
        ("DELETE /api/connections/username/ann", 320),
        ("DELETE /api/permissions/v/ann", 403),
    ] {
        prepare(&guest);
        permit(&guest, "v", |_| ".*".into());
        let mut ann = connect(&server, "ann", "ann", "v");
        guest.call(request, json!({}));
        publish(&mut ann, "", "q");
        assert_eq!(ann.close_code(), code, "{request}");
    }
}

#[test]
fn limits_refuse_the_next_connection_and_queue() {
    let server = Server::start();
    let guest = Api::guest(&server);
    prepare(&guest);
    permit(&guest, "v", |_| ".*".into());
    let mut ann = connect(&server, "ann", "ann", "v");
    for limit in ["vhost-limits/v/max-connections", "user-limits/ann/max-connections"] {
        guest.put(limit, json!({"value": 1}));
        let mut second = Client::ask_for_vhost(server.address(), login("ann", "ann", "v"));
        assert_eq!(second.close_code(), 530, "{limit}");
        guest.call(&format!("DELETE /api/{limit}"), json!({}));
    }
    guest.put("vhost-limits/v/max-queues", json!({"value": 1}));
    ann.send(QueueDeclare { queue: "second", ..Default::default() });
    assert_eq!(ann.close_code(), 406);
}
