//! Saving what someone else has changed, and the safeguards of users and vhosts.

use std::thread;

use serde_json::{Value, json};

use super::{logs_in, permission};
use crate::harness::{Data, Server};
use crate::http::Api;

fn expecting(api: &Api, path: &str) -> Api {
    let read = api.get(&format!("{path}?etag=true"));
    api.with(&format!("If-Match: {}", read.get(0).unwrap_or(&read)["etag"].as_str().unwrap()))
}

#[test]
fn a_save_over_a_change_or_a_deletion_is_refused() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("users/bob", json!({"tags": ""}));
    type Body = fn(&str) -> Value;
    let policy: Body = |it| json!({"pattern": it, "definition": {"max-length": 1}});
    let cases: [(&str, Body); 6] = [
        ("users/ann", |it| json!({"password": it, "tags": ""})),
        ("vhosts/shop", |it| json!({"description": it})),
        ("permissions/%2F/bob", permission),
        ("topic-permissions/%2F/bob", |it| json!({"exchange": "x", "write": it, "read": it})),
        ("policies/%2F/p", policy),
        ("operator-policies/%2F/p", policy),
    ];
    for (path, body) in cases {
        let (put, delete) = (&format!("PUT /api/{path}"), &format!("DELETE /api/{path}"));
        let adding = guest.with("If-None-Match: *");
        assert_eq!(adding.send(put, body("first").to_string()).status, 201, "{path}");
        adding.send(put, body("again").to_string()).assert_error(412, "exists already");

        let stale = expecting(&guest, path);
        stale.put(path, body("second"));
        let saved = guest.get(path);
        stale.send(put, body("third").to_string()).assert_error(412, "was changed");
        stale.send(delete, "").assert_error(412, "was changed");
        assert_eq!(guest.get(path).to_string().contains("second"), !path.starts_with("users"));
        assert_eq!(guest.get(path)["password_hash"], saved["password_hash"]);

        let fresh = expecting(&guest, path);
        assert_eq!(fresh.send(delete, "").status, 204, "{path}");
        fresh.send(put, body("fourth").to_string()).assert_error(412, "was deleted");
        assert_eq!(guest.send(&format!("GET /api/{path}"), "").status, 404, "{path}");
    }
}

#[test]
fn only_one_of_concurrent_saves_succeeds() {
    let data = Data::default();
    let server = data.serve();
    let guest = Api::guest(&server);
    guest.put("users/ann", json!({"tags": ""}));
    let expecting = &expecting(&guest, "users/ann");
    let statuses = thread::scope(|scope| {
        let save = |n: u32| json!({"password": n.to_string(), "tags": ""}).to_string();
        let saves = [0, 1, 2, 3, 4, 5, 6, 7]
            .map(|n| scope.spawn(move || expecting.send("PUT /api/users/ann", save(n)).status));
        saves.map(|it| it.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|it| **it == 412).count(), 7, "{statuses:?}");
    assert!(logs_in(
        &server,
        "ann",
        &statuses.iter().position(|it| *it == 204).unwrap().to_string()
    ));
}

#[test]
fn a_protected_vhost_stays_until_the_protection_is_lifted() {
    let data = Data::default();
    let server = data.serve();
    let (guest, protection) = (Api::guest(&server), "/api/vhosts/shop/deletion/protection");
    assert_eq!(guest.send(&format!("POST {protection}"), "").status, 404);
    let vhost = json!({"name": "shop", "metadata": {"protected_from_deletion": true}});
    guest.post("definitions", json!({"vhosts": [vhost]}));
    guest.put("vhosts/shop", json!({"tracing": true, "protected_from_deletion": false}));
    guest.put("vhosts/shop", json!({"description": "The shop"}));
    guest.post("definitions", json!({"vhosts": [{"name": "shop"}]}));
    let export = guest.get("definitions");
    server.crash();

    let (server, copy) = (data.serve(), Server::start());
    Api::guest(&copy).post("definitions", export);
    for guest in [Api::guest(&server), Api::guest(&copy)] {
        let vhost = guest.get("vhosts/shop");
        assert_eq!([&vhost["protected_from_deletion"], &vhost["tracing"]], [true, true]);
        for method in ["POST", "DELETE"] {
            guest.send("DELETE /api/vhosts/shop", "").assert_error(412, "protected from deletion");
            assert_eq!(guest.send(&format!("{method} {protection}"), "").status, 204);
        }
        assert_eq!(guest.send("DELETE /api/vhosts/shop", "").status, 204);
    }
}

#[test]
fn a_user_is_put_with_its_limits_and_first_permissions_or_not_at_all() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let user = |vhost: &str, pattern: &str, limit: &str| json!({"tags": "", "limits": {limit: 3}, "permissions": {vhost: permission(pattern)}});
    for (bad, cause) in [
        (user("absent", "^a", "max-channels"), "absent"),
        (user("/", "(", "max-channels"), "regular expression"),
        (user("/", "^a", "max-chanels"), "not a limit"),
    ] {
        guest.send("PUT /api/users/ann", bad.to_string()).assert_error(400, cause);
        assert_eq!(guest.send("GET /api/users/ann", "").status, 404);
    }
    guest.put("users/ann", user("/", "^a", "max-channels"));
    guest.put("users/ann", user("/", ".*", "max-connections"));
    assert_eq!(guest.get("users/ann")["limits"], json!({"max-channels": 3, "max-connections": 3}));
    assert_eq!(guest.get("permissions/%2F/ann")["write"], "^a");
}

#[test]
fn operator_policies_and_the_limits_of_vhosts_are_parameters_too() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let policy = json!({"pattern": "", "apply-to": "queues", "priority": 1, "definition": {"max-length": 1}});
    for (path, value, elsewhere) in [
        ("parameters/operator_policy/%2F/p", policy, "operator-policies"),
        ("parameters/vhost-limits/%2F/limits", json!({"max-queues": 4}), "vhost-limits"),
    ] {
        guest.put(path, json!({"value": value}));
        assert_eq!(guest.get(path)["value"], value);
        assert_eq!(guest.get("parameters")[0]["value"], value);
        assert_eq!(guest.get(elsewhere)[0]["vhost"], "/");
        guest.call(&format!("DELETE /api/{path}"), json!({}));
        assert_eq!(guest.get(elsewhere), json!([]));
    }
}
