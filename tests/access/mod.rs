//! Who may log in: passwords, the first user, files of definitions, and changes that race.

mod conflicts;
mod first_user;
mod imports;
mod lavinmq;
mod lavinmq_rules;
mod passwords;
mod patterns;
mod restarts;
mod visibility;

use std::fs;

use leveret_core::wire::Method;
use serde_json::{Value, json};

use crate::harness::{Client, Data, Server};
use crate::http::Api;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

fn fixture(name: &str) -> Value {
    fs::read_to_string(format!("{FIXTURES}/definitions/{name}.json")).unwrap().parse().unwrap()
}

/// What version 0.1 stored when it was started with `at-start.json`, and an operator then did
/// what `restarts::edit` does and deleted `guest`.
fn released_directory() -> Data {
    let data = Data::default();
    fs::create_dir(&data.path).unwrap();
    for file in fs::read_dir(format!("{FIXTURES}/edited-in-0.1")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), data.path.join(file.file_name())).unwrap();
    }
    data
}

fn serve_definitions(data: &Data, definitions: &Value) -> Server {
    let path = data.path.with_file_name("definitions.json");
    fs::write(&path, definitions.to_string()).unwrap();
    data.serve_with(&["--test-controls", "--definitions", path.to_str().unwrap()])
}

/// Whether the password is accepted. AMQP and HTTP must agree.
#[track_caller]
fn logs_in(server: &Server, user: &str, password: &str) -> bool {
    let mut client = Client::connect(server.address());
    client.log_in(user, password);
    let is_accepted = matches!(client.method(), Method::ConnectionTune(_));
    let reply = Api::user(server, user, password).send("GET /api/whoami", "");
    assert_eq!(is_accepted, !reply.body.contains("Login failed"), "{reply:?}");
    is_accepted
}

fn permission(pattern: &str) -> Value {
    json!({"configure": pattern, "write": pattern, "read": pattern})
}

/// Each of `expected` is all the parts of one sentence, and there are no others.
#[track_caller]
pub fn assert_sentences(sentences: &Value, expected: &[&[&str]]) {
    let sentences: Vec<_> =
        sentences.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    for parts in expected {
        let is_it = |sentence: &&str| parts.iter().all(|part| sentence.contains(part));
        assert!(sentences.iter().any(is_it), "no {parts:?} in {sentences:#?}");
    }
    assert_eq!(sentences.len(), expected.len(), "{sentences:#?}");
}
