//! An export of LavinMQ 2.9.1.

use serde_json::{Value, json};

use super::{assert_sentences, fixture, logs_in};
use crate::harness::Server;
use crate::http::{Api, connect};

fn imported() -> (Server, Value) {
    let server = Server::start();
    let report = Api::guest(&server).post("definitions", fixture("lavinmq-2.9"));
    (server, report)
}

#[test]
fn the_import_names_what_it_leaves_out_and_what_differs() {
    let (_server, report) = imported();
    let skipped: &[&[&str]] = &[
        &["policy \"text\"", "\"5000\"", "no effect in LavinMQ"],
        &["\"spread\"", "\"unique\"", "weight"],
        &["queue \"mine\"", "exclusive"],
        &["exchange \"inner\"", "internal"],
        &["amq.delayed-later"],
    ];
    assert_sentences(&report["skipped"], skipped);
    let notes: &[&[&str]] = &[
        &["vhost \"shop\"", "lavinmq_rules is on"],
        &["permission of \"ann\"", "amq.default"],
        &["policy \"retry\"", "all queues"],
        &["policies of vhost \"shop\"", "priorities"],
        &["queue \"unique\"", "duplicates"],
        &["queue \"odd\"", "x-max-age"],
        &["queue \"odd\"", "x-overflow"],
        &["exchange \"later\"", "x-delayed-message"],
        &["exchange \"spread\"", "not to the same one"],
    ];
    assert_sentences(&report["notes"], notes);
}

#[test]
fn users_keep_their_passwords_tags_and_rights() {
    let (server, _) = imported();
    assert!(logs_in(&server, "ann", "secret"));
    let policy = json!({"pattern": "^none$", "definition": {"max-length": 1}});
    Api::user(&server, "ann", "secret").put("policies/shop/by-ann", policy);
    let mut client = connect(&server, "ann", "secret", "shop");
    client.publish("jobs", b"");
    assert_eq!(client.depth("jobs"), 1);
}

#[test]
fn policies_and_exchanges_act_as_they_did() {
    let (server, _) = imported();
    let guest = Api::guest(&server);
    assert_eq!(guest.get("queues/shop/jobs")["policy"], "retry");
    let retry = guest.get("policies/shop/retry");
    assert_eq!(
        (&retry["apply-to"], &retry["definition"]["all-queue-types"]),
        (&json!("queues"), &json!(true))
    );
    assert_eq!(guest.get("policies/shop/text")["definition"], json!({}));
    assert_eq!(guest.get("exchanges/shop/spread")["arguments"]["hash-header"], "customer");
    assert_eq!(guest.get("exchanges/shop/later")["type"], "x-delayed-message");
}

#[test]
fn the_setting_is_turned_on_for_one_vhost_and_goes_with_its_export() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let has_rules = |vhost: &str| guest.get(&format!("vhosts/{vhost}"))["lavinmq_rules"] == true;
    guest.put("vhosts/a", json!({"description": "kept"}));
    guest.put("vhosts/b", json!({}));
    let exchange = json!({"name": "x", "type": "topic", "arguments": {"x-delayed-exchange": true}});
    guest.post("definitions/a", json!({"lavinmq_version": "2.9.1", "exchanges": [exchange]}));
    assert_eq!(guest.get("exchanges/a/x")["arguments"], json!({"x-delayed-type": "topic"}));
    assert_eq!(guest.get("vhosts/a")["description"], "kept");
    guest.post("definitions/b", guest.get("definitions/a"));
    guest.put("vhosts/b", json!({"description": "edited"}));
    guest.put("vhosts/a", json!({"lavinmq_rules": false}));
    assert_eq!(["a", "b", "%2F"].map(has_rules), [false, true, false]);
}
