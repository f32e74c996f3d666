//! What an import takes, refuses and reports.

use leveret_core::wire::{self, OwnedTable, Properties, QueueBind};
use serde_json::json;

use super::{assert_sentences, fixture};
use crate::harness::{Client, Server};
use crate::http::{Api, column};

#[test]
fn the_importer_gets_no_rights_that_the_file_does_not_give() {
    let server = Server::start();
    Api::guest(&server).post("definitions", json!({"vhosts": [{"name": "shop"}]}));
    assert_eq!(Api::guest(&server).get("vhosts/shop/permissions"), json!([]));
}

#[test]
fn queues_and_exchanges_are_durable_unless_the_file_says_otherwise() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let entries =
        json!([{"vhost": "/", "name": "a"}, {"vhost": "/", "name": "b", "durable": false}]);
    guest.post("definitions", json!({"queues": entries, "exchanges": entries}));
    for kind in ["queues", "exchanges"] {
        guest.put(
            &format!("{kind}/%2F/c"),
            json!({"type": if kind == "queues" { "" } else { "topic" }}),
        );
        let flags =
            ["a", "b", "c"].map(|it| guest.get(&format!("{kind}/%2F/{it}"))["durable"].clone());
        assert_eq!(flags, [true, false, false], "{kind}");
    }
}

#[test]
fn a_vhost_refuses_the_export_of_a_whole_broker() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let two_vhosts = json!({"queues": [{"vhost": "a", "name": "q"}, {"vhost": "b", "name": "r"}]});
    for file in
        [fixture("rabbitmq-4.2"), fixture("leveret-0.1"), fixture("lavinmq-2.9"), two_vhosts]
    {
        guest.send("POST /api/definitions/%2F", file.to_string()).assert_error(400, "whole broker");
    }
    assert_eq!(guest.get("queues"), json!([]));
}

#[test]
fn a_preview_names_what_would_be_replaced_and_changes_nothing() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("vhost-limits/%2F/max-queues", json!({"value": 100}));
    let before = guest.get("definitions");
    let file = json!({
        "vhosts": [{"name": "new"}],
        "users": [{"name": "guest", "password": "other", "tags": "administrator"}],
        "parameters": [{
            "vhost": "/", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 5},
        }],
    });
    let preview = guest.post("definitions-preview", file);
    let expected: [&[&str]; 2] = [&["guest", "password"], &["max-queues goes from 100 to 5"]];
    assert_sentences(&preview["changes"], &expected);
    assert_eq!(guest.get("definitions"), before);
    assert_eq!(guest.post("definitions-preview", before)["changes"], json!([]));
}

#[test]
fn a_file_with_no_definitions_is_refused_unless_it_is_an_export() {
    let server = Server::start();
    let guest = Api::guest(&server);
    for file in ["", "{}", r#"{"queues": []}"#, r#"{"quues": [{}]}"#, r#"{"rabbit_version": "4"}"#]
    {
        guest.send("POST /api/definitions", file).assert_error(400, "no definitions");
    }
    let answer = r#"{"error": "not_authorised"}"#;
    guest.send("POST /api/definitions", answer).assert_error(400, "not_authorised");
    let report = guest.post("definitions/%2F?report=true", guest.get("definitions/%2F"));
    assert_eq!(report, json!({"imported": {}, "skipped": [], "notes": []}));
}

#[test]
fn an_exports_binding_in_a_vhost_that_exists_nowhere_is_refused() {
    let mut file = fixture("rabbitmqctl-4.2");
    file["bindings"][0]["vhost"] = "Shop".into();
    let server = Server::start();
    let reply = Api::guest(&server).send("POST /api/definitions", file.to_string());
    reply.assert_error(400, "no such vhost");
}

#[test]
fn what_was_imported_is_counted() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let report = guest.post("definitions?report=true", fixture("rabbitmq-4.2"));
    let counts = json!({
        "vhosts": 3, "users": 3, "permissions": 5, "topic_permissions": 1, "limits": 2,
        "policies": 1, "operator_policies": 1, "global_parameters": 3, "exchanges": 3, "queues": 4,
        "bindings": 5,
    });
    assert_eq!(report["imported"], counts);
    server.log_line("user \"guest\" imported 31 definitions: 5 bindings, 3 exchanges");
    let reply = guest.send("POST /api/definitions", r#"{"queues": [{"vhost": "/", "name": "q"}]}"#);
    assert_eq!(reply.status, 204);
    assert!(reply.head.contains("leveret-imported: 1 definition: 1 queue"), "{reply:?}");
}

#[test]
fn policies_that_the_release_exported_keep_their_effect() {
    let by_hand = fixture("at-start");
    let (mut by_release, mut by_today) = (by_hand.clone(), by_hand.clone());
    by_release["leveret_version"] = "0.1.0".into();
    by_today["leveret_version"] = "0.1.0".into();
    by_today["leveret_format"] = 2.into();
    for (file, is_old) in [(by_release, true), (by_today, false), (by_hand, false)] {
        let server = Server::start();
        let guest = Api::guest(&server);
        let report = guest.post("definitions?report=true", file);
        let note: &[&[&str]] = &[&["policy \"poison\"", "all-queue-types"]];
        assert_sentences(&report["notes"], if is_old { note } else { &[] });
        assert_eq!(guest.get("queues/shop/transient")["policy"] == "poison", is_old);
    }
}

#[test]
fn misspelt_keys_and_new_arguments_are_reported() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.put("exchanges/%2F/x", json!({"type": "topic", "durable": true}));
    let binding = json!({
        "source": "x", "destination": "q", "destination_type": "queue", "routingKey": "k",
    });
    let file = json!({
        "exchanges": [{"name": "x", "type": "topic", "arguments": {"team": "payments"}}],
        "queues": [{"name": "q", "args": {"x-max-length": 1}}],
        "policies": [{"name": "p", "pattern": "", "apply_to": "queues", "definition": {"expires": 999999}}],
        "bindings": [binding],
        "binding": {"source": "x"},
    });
    let report = guest.post("definitions/%2F", file);
    let expected: &[&[&str]] = &[
        &["queue \"q\"", "\"args\"", "\"arguments\""],
        &["policy \"p\"", "\"apply_to\"", "\"apply-to\""],
        &["binding to \"q\"", "\"routingKey\"", "\"routing_key\""],
        &["exchange \"x\"", "other arguments", "team"],
        &["\"binding\"", "\"bindings\""],
    ];
    assert_sentences(&report["skipped"], expected);
    assert_eq!(report["imported"], json!({"bindings": 1, "policies": 1, "queues": 1}));
}

#[test]
fn a_policy_key_that_no_broker_knows_is_left_out_and_reported() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let keys = json!({"mesage-ttl": 1, "x-expires": 1, "ha-mode": "all"});
    let file = json!({"policies": [{"name": "p", "pattern": "", "definition": keys}]});
    let report = guest.post("definitions/%2F", file);
    assert_sentences(&report["skipped"], &[&["mesage-ttl", "message-ttl"], &["x-expires"]]);
    assert_eq!(report["imported"], json!({"policies": 1}));
    assert_eq!(guest.get("policies/%2F/p")["definition"], json!({"ha-mode": "all"}));
}

#[test]
fn a_repeated_key_and_an_undefined_type_are_read_as_rabbitmq_reads_them() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let file = r#"{"rabbit_version": "3", "rabbit_version": "3",
        "vhosts": [{"name": "v", "name": "v", "default_queue_type": "quorum"}],
        "queues": [{"vhost": "v", "name": "first", "name": "second",
                    "arguments": {"x-queue-type": "undefined"}}]}"#;
    let report = guest.send("POST /api/definitions", file).json();
    assert_sentences(&report["skipped"], &[&["\"name\" is given twice"]]);
    assert_eq!(guest.get("queues/v/first")["type"], "quorum");
}

#[test]
fn a_form_may_carry_the_file() {
    let server = Server::start();
    let form = Api::guest(&server).with("Content-Type: multipart/form-data; boundary=cut");
    let body = |field: &str| {
        let padding = " ".repeat(3 << 20);
        format!(
            "--cut\r\nContent-Disposition: form-data; name=\"{field}\"; filename=\"d.json\"\r\n\r\n\
             {{\"queues\": [{{\"vhost\": \"/\", \"name\": \"q\"}}]{padding}}}\r\n--cut--\r\n"
        )
    };
    form.send("POST /api/definitions", body("other")).assert_error(400, "'file'");
    assert_eq!(form.send("POST /api/definitions", body("file")).status, 204);
    assert_eq!(column(&Api::guest(&server).get("queues"), "name"), json!(["q"]));
}

#[test]
fn what_json_cannot_hold_routes_the_same_after_an_export() {
    use wire::Value::{Bytes, Decimal, F32, I8, String, Table, Timestamp};
    let inner = OwnedTable::new().with("b", I8(1)).with("a", I8(2));
    let values =
        [String(b"\xff\xfe"), Bytes(b"\xff\xfe"), Timestamp(7), F32(0.1), Table(inner.view())];
    let values = values.into_iter().chain([Decimal { scale: 2, digits: 314 }]);
    let mut tables: Vec<_> = values.map(|it| OwnedTable::new().with("k", it)).collect();
    tables.push(OwnedTable::new().with([0xff; 255], I8(1)));

    let server = Server::start();
    let mut client = Client::open(server.address());
    client.declare("q");
    for arguments in tables.iter().map(OwnedTable::view) {
        client.call(QueueBind {
            queue: "q",
            exchange: "amq.headers",
            arguments,
            ..Default::default()
        });
    }
    let routing_key = &[0xfe; 255];
    client.call(QueueBind {
        queue: "q",
        exchange: "amq.direct",
        routing_key,
        ..Default::default()
    });
    let mut export = Api::guest(&server).get("definitions");

    let copy = Server::start();
    Api::guest(&copy).post("definitions", export.clone());
    assert_eq!(Api::guest(&copy).get("definitions"), export);
    let mut client = Client::open(copy.address());
    for headers in tables.iter().map(|it| Some(it.view())) {
        client.publish_with("amq.headers", "", b"", Properties { headers, ..Default::default() });
    }
    assert_eq!(client.depth("q"), 7);

    let bindings = export["bindings"].as_array_mut().unwrap();
    bindings.iter_mut().for_each(|it| it["routing_key"] = "edited".into());
    let reply = Api::guest(&copy).send("POST /api/definitions", export.to_string());
    reply.assert_error(400, "routing_key and routing_key_base64 differ");
}

#[test]
fn a_large_file_is_never_one_tree() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let list = |item: &str, bytes: usize| vec![item; bytes / (item.len() + 1)].join(",");
    let entry =
        format!(r#"{{"vhost":"/","name":"q","x":[{}]}}"#, list(r#"{"a":"some text"}"#, 1 << 18));
    for (file, cause) in [
        (format!(r#"{{"queues":[{{"arguments":{{"a":[{}]}}}}]}}"#, list("0", 16 << 20)), "values"),
        (format!(r#"{{"other":[{}]}}"#, list(r#"{"a":"some text"}"#, 16 << 20)), "no definitions"),
        (format!(r#"{{"queues":[{},7]}}"#, list(&entry, 4 << 20)), "must be an object"),
    ] {
        guest.send("POST /api/definitions", file).assert_error(400, cause);
    }
    assert!(server.peak_memory_bytes() < 128 << 20, "{}", server.peak_memory_bytes());
}

#[test]
fn what_lavinmq_exports_of_mqtt_and_of_delays_by_policy_is_left_out_and_named() {
    let server = Server::start();
    let file = json!({
        "lavinmq_version": "2.9.1",
        "queues": [
            {"vhost": "/", "name": "q"},
            {"vhost": "/", "name": "mqtt.device", "arguments": {"x-queue-type": "mqtt"}},
        ],
        "bindings": [{
            "vhost": "/", "source": "mqtt.default", "destination": "q",
            "destination_type": "queue", "routing_key": "a/b",
        }],
        "policies": [{
            "vhost": "/", "name": "p", "pattern": "",
            "definition": {"delayed-message": true, "max-length": 5},
        }],
    });
    let report = Api::guest(&server).post("definitions", file);
    assert_sentences(
        &report["skipped"],
        &[&["mqtt.device", "not imported"], &["delayed-message"], &["mqtt.default", "amq.topic"]],
    );
    assert_eq!(column(&Api::guest(&server).get("queues"), "name"), json!(["q"]));
}

#[test]
fn a_queue_skips_a_whole_policy_that_has_a_key_which_its_type_lacks() {
    let server = Server::start();
    let policy =
        |name: &str, keys| json!({"vhost": "/", "name": name, "pattern": name, "definition": keys});
    let quorum = json!({"x-queue-type": "quorum"});
    let limited = json!({"x-queue-type": "quorum", "x-max-length": 1, "x-overflow": "drop-head"});
    Api::guest(&server).post(
        "definitions",
        json!({
            "queues": [
                {"vhost": "/", "name": "classic"},
                {"vhost": "/", "name": "quorum", "arguments": quorum},
                {"vhost": "/", "name": "limited", "arguments": limited},
            ],
            "policies": [
                policy("classic", json!({"max-age": "1D", "max-length-bytes": 10})),
                policy("quorum", json!({"queue-mode": "lazy", "message-ttl": 0})),
                policy("limited", json!({"overflow": "reject-publish"})),
            ],
        }),
    );
    let mut client = Client::open(server.address());
    for queue in ["classic", "quorum", "limited"] {
        (b'1'..=b'5').for_each(|it| client.publish(queue, &[it; 8]));
    }
    assert_eq!([client.depth("classic"), client.depth("quorum")], [5, 5]);
    assert_eq!(client.drain("limited"), [[b'1'; 8], [b'2'; 8]]);
}
