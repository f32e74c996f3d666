//! Files of definitions: from other brokers, from editors, and back out again.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, column, connect};
use crate::harness::{Server, failure};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/definitions");

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{FIXTURES}/{name}.json")).unwrap()
}

/// An export's lists, without `guest`, whose password has a new salt in each broker.
fn contents(mut export: Value) -> Value {
    export.as_object_mut().unwrap().retain(|_, value| value.is_array());
    export["users"].as_array_mut().unwrap().retain(|user| user["name"] != "guest");
    export
}

/// The contents of what version 0.1 made of RabbitMQ's export, and the stream that it left out.
fn with_stream(export: &str) -> Value {
    let mut all = contents(export.parse().unwrap());
    let stream = json!({
        "vhost": "shop", "name": "log", "durable": true, "auto_delete": false,
        "arguments": {"x-queue-type": "stream"},
    });
    let binding = json!({
        "vhost": "shop", "source": "events", "destination": "log", "destination_type": "queue",
        "routing_key": "#", "arguments": {},
    });
    for (list, entry) in [("queues", stream), ("bindings", binding)] {
        let list = all[list].as_array_mut().unwrap();
        list.push(entry);
        list.sort_by_key(Value::to_string);
    }
    all
}

fn after_import(file: &[u8]) -> Value {
    let server = Server::start();
    let reply = Api::guest(&server).send("POST /api/definitions", file);
    assert!(reply.status < 300, "{reply:?}");
    contents(Api::guest(&server).get("definitions"))
}

#[test]
fn an_export_of_rabbitmq_loads_at_the_start_and_its_passwords_work() {
    let server = Server::with_args(&["--definitions", &format!("{FIXTURES}/rabbitmq-4.2.json")]);
    assert_eq!(connect(&server, "app", "app's password", "shop").depth("orders"), 0);
    let export = Api::user(&server, "Зоя", "пароль").get("definitions");
    assert_eq!(contents(export), with_stream(&fixture("leveret-0.1")));
}

/// It leaves out internal exchanges, but not their bindings.
#[test]
fn an_export_by_rabbitmqctl_is_whole_once_its_internal_exchange_is_declared() {
    let server = Server::start();
    let (guest, file) = (Api::guest(&server), fixture("rabbitmqctl-4.2"));
    let skipped = guest.post("definitions", file.parse().unwrap())["skipped"].to_string();
    assert_eq!(skipped.matches(r#"lacks the exchange \"sorter\""#).count(), 2, "{skipped}");
    assert_eq!(guest.get("queues/shop/orders")["durable"], true);
    guest.put(
        "exchanges/shop/sorter",
        json!({"type": "headers", "durable": true, "internal": true}),
    );
    guest.post("definitions", file.parse().unwrap());
    // It also writes an object in a parameter as pairs, and a parameter is kept as it comes.
    let expected =
        fixture("leveret-0.1").replace(r#"{"team":"payments"}"#, r#"[["team","payments"]]"#);
    assert_eq!(contents(guest.get("definitions")), contents(expected.parse().unwrap()));
}

#[test]
fn our_export_imports_unchanged_however_an_editor_saved_it() {
    let text = fixture("leveret-0.1");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(after_import(file), contents(text.parse().unwrap()));
    }
}

#[test]
fn the_forms_of_older_rabbitmq_and_of_lavinmq_import_with_a_report() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let report = guest.post("definitions", fixture("other-forms").parse().unwrap());
    let skipped = report["skipped"].as_array().unwrap();
    let expected = ["\"bcrypt\"", "\"quues\"", "cannot run", "x-random", "'dice' was left out"];
    assert_eq!(skipped.len(), expected.len(), "{skipped:#?}");
    for (sentence, word) in skipped.iter().zip(expected) {
        assert!(sentence.as_str().unwrap().contains(word), "{sentence} lacks {word}");
    }

    let whoami = Api::user(&server, "sha512", "long").get("whoami");
    assert_eq!(whoami["tags"], json!(["management", "policymaker"]));
    Api::user(&server, "bcrypt", "").send("GET /api/whoami", "").assert_error(401, "Login failed");
    assert_eq!(guest.get("exchanges/old/later")["type"], "x-delayed-message");
    assert_eq!(column(&guest.get("queues/old"), "type"), json!(["classic", "quorum"]));
    assert_eq!(guest.get("vhosts/old")["description"], "only in the metadata");
    assert_eq!(guest.get("vhost-limits/old")[0]["value"], json!({"max-queues": 9}));
}

#[test]
fn one_vhost_is_exported_and_imported_under_another_name() {
    let server = Server::start();
    let guest = Api::guest(&server);
    guest.post("definitions", fixture("leveret-0.1").parse().unwrap());
    let shop = guest.get("definitions/shop");
    assert!(shop.get("users").is_none() && !shop.to_string().contains("\"vhost\""), "{shop}");
    guest.send("POST /api/definitions", shop.to_string()).assert_error(400, "has no vhost");
    guest.put("vhosts/copy", json!({}));
    assert_eq!(guest.post("definitions/copy", shop.clone()), Value::Null);
    assert_eq!(guest.get("definitions/copy"), shop);
}

#[test]
fn one_bad_definition_stops_all() {
    let server = Server::start();
    let guest = Api::guest(&server);
    let before = guest.get("definitions");
    let mut file: Value = fixture("leveret-0.1").parse().unwrap();
    file["bindings"][0]["destination"] = "absent".into();
    guest.send("POST /api/definitions", file.to_string()).assert_error(400, "'absent'");
    assert_eq!(guest.get("definitions"), before);
}

#[test]
fn a_bad_file_stops_the_start_with_its_name_and_line_and_no_password() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("bad.json");
    fs::write(&path, "{\n\"users\": [\n{\"name\": \"ann\", \"password\": 987654321}\n]}").unwrap();
    let path = path.to_str().unwrap();
    let said = failure(&["--in-memory", "--listen", "127.0.0.1:0", "--definitions", path]);
    assert!(
        said.contains(path) && said.contains("line 3") && !said.contains("987654321"),
        "{said}"
    );
}
