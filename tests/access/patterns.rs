//! Regular expressions in permissions and policies.

use leveret_core::wire::{Method, QueueDeclare};
use serde_json::{Value, json};

use super::{fixture, permission, released_directory};
use crate::harness::Server;
use crate::http::{Api, connect};

/// It takes exponential time to find that a name of many `a` and a `!` does not match.
const COSTLY: &str = r"^((?!b)a+)+\1$";

/// The code with which the declaration is refused, if it is.
fn refusal(
    server: &Server,
    (user, password): (&str, &str),
    vhost: &str,
    queue: &str,
) -> Option<u16> {
    let mut client = connect(server, user, password, vhost);
    client.send(QueueDeclare { queue, durable: true, ..Default::default() });
    if let Method::ChannelClose(close) = client.method() { Some(close.code) } else { None }
}

fn policy(pattern: &str) -> Value {
    json!({"pattern": pattern, "definition": {"max-length": 5}})
}

#[test]
fn look_around_works_in_permissions_and_policies() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("permissions/%2F/guest", permission(r"^((?!failed)[\w-.])*$"));
    guest.put("policies/%2F/p", policy(r"^.*(?<!\Q.parked\E)$"));
    let outcomes =
        ["a", "a.parked", "a.failed", "é"].map(|it| refusal(&server, ("guest", "guest"), "/", it));
    assert_eq!(outcomes, [None, None, Some(403), Some(403)]);
    assert_eq!(guest.get("queues/%2F/a")["policy"], "p");
    assert_ne!(guest.get("queues/%2F/a.parked")["policy"], "p");
}

#[test]
fn a_match_beyond_the_bound_refuses_the_operation_and_is_logged() {
    let server = Server::start();
    let (guest, name) = (Api::guest(&server), &format!("{}!", "a".repeat(60)));
    let is_refused = |request: &str, body: Value, status| {
        guest.send(request, body.to_string()).assert_error(status, "steps");
        server.log_line("steps");
    };
    let declare = &format!("PUT /api/queues/%2F/{name}");
    guest.put("policies/%2F/p", policy(COSTLY));
    is_refused(declare, json!({}), 400);
    is_refused(&format!("PUT /api/exchanges/%2F/{name}"), json!({"type": "topic"}), 400);
    assert_eq!(refusal(&server, ("guest", "guest"), "/", name), Some(406));
    server.log_line("steps");

    guest.put("policies/%2F/p", policy("^b"));
    guest.call(declare, json!({}));
    is_refused("PUT /api/policies/%2F/p", policy(COSTLY), 400);

    guest.put("permissions/%2F/guest", permission(COSTLY));
    is_refused(declare, json!({}), 401);
    assert_eq!(refusal(&server, ("guest", "guest"), "/", name), Some(403));
    server.log_line("steps");
}

/// In Rust's syntax `\w` and `.` match any letter, and in PCRE's one byte.
#[test]
fn patterns_of_the_release_keep_their_meaning_through_a_save_and_an_export() {
    let has_old_meaning = |server: &Server| {
        let policy = Api::user(server, "ops", "ops").get("queues/shop/%C3%A9")["policy"] == "cap";
        [policy, refusal(server, ("app", "changed"), "shop", "注文").is_none()]
    };
    let data = released_directory();
    let server = data.serve();
    let ops = Api::user(&server, "ops", "ops");
    assert_eq!(has_old_meaning(&server), [true; 2]);
    ops.put("policies/shop/cap", json!({"pattern": "^.$", "definition": {"max-length": 6}}));
    server.stop();
    let server = data.serve();
    assert_eq!(has_old_meaning(&server), [true; 2]);

    let mut by_hand = fixture("at-start");
    by_hand["users"][1]["password"] = "changed".into();
    let mut by_release = by_hand.clone();
    by_release["leveret_version"] = "0.1.0".into();
    let export = Api::user(&server, "ops", "ops").get("definitions");
    for (file, is_old) in [(export, true), (by_release, true), (by_hand, false)] {
        let copy = Server::start();
        Api::guest(&copy).post("definitions", file);
        assert_eq!(has_old_meaning(&copy), [is_old; 2]);
    }
}
