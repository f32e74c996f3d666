//! Links that nobody has put here start paused.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::harness::{Data, Shell};
use crate::http::column;

fn definitions(to: &str) -> String {
    let value = &shovel("amqp://", to)["value"];
    json!({"parameters": [{"vhost": "/", "component": "shovel", "name": "s", "value": value}]})
        .to_string()
}

#[test]
fn imported_link_is_paused_until_it_is_resumed_and_a_repeat_changes_nothing() {
    let (shell, other) = (Shell::start(), peer(&[]));
    let (api, file) = (Api::guest(&shell.server), definitions(&uri(other.address())));
    let said =
        |command, file: &str| String::from_utf8(shell.pipe(command, file.as_bytes())).unwrap();
    for command in ["definitions check -", "definitions import - --dry-run", "definitions import -"]
    {
        assert!(said(command, &file).contains("`leveret links resume -p / s`"), "{command}");
    }
    assert!(await_state(&api, "s", "paused")["author"].is_null());
    assert_eq!(Api::guest(&other).get("overview")["churn_rates"]["connection_created"], 0);

    assert_eq!(shell.run("links resume --all"), "resumed shovel 's' in vhost '/'\n");
    assert_moves(&shell.server, &other, 3, 10);
    assert!(!said("definitions import -", &file).contains("paused"));
    assert!(!said("definitions import -", &shell.run("definitions export")).contains("paused"));
    assert_eq!(await_state(&api, "s", "running")["author"], "guest");

    assert!(
        said("definitions import -", &file.replace("swordfish", "marlin")).contains("is paused")
    );
    await_state(&api, "s", "paused");
    let check =
        shell.feed("definitions check -", file.replace("src-queue", "src-queeu").as_bytes());
    let skipped = String::from_utf8(check.stdout).unwrap();
    assert!(check.status.code() == Some(6) && skipped.contains("cannot run"), "{skipped}");
}

#[test]
fn link_from_the_file_of_definitions_is_paused_once_and_then_keeps_its_state() {
    let (data, files, other) = (Data::default(), TempDir::new().unwrap(), peer(&[]));
    let file = files.path().join("definitions.json");
    fs::write(&file, definitions(&uri(other.address()))).unwrap();
    let args = ["--definitions", file.to_str().unwrap(), "--test-controls"];
    let server = data.serve_with(&args);
    assert!(server.start_log.contains("is paused"), "{}", server.start_log);
    Api::guest(&server).put("links/shovel/%2F/s/resume", json!({}));
    server.stop();

    let server = data.serve_with(&args);
    let api = Api::guest(&server);
    assert!(!server.start_log.contains("definitions: "), "{}", server.start_log);
    await_state(&api, "s", "running");
    api.post("test/reset", json!({}));
    await_state(&api, "s", "paused");
    assert!(!data.files("").values().any(has_secret));
}

/// The fixture has the message `old` in the queue `in`, the shovel `s` from there to `out`, the shovel
/// `broken` and the upstream `u`. Each has a password.
#[test]
fn parameters_that_an_earlier_release_stored_become_paused_links() {
    let data = Data::of_fixture("stored-links");
    let server = data.serve();
    let (api, log) = (Api::guest(&server), &server.start_log);
    assert!(log.matches("so it is paused").count() == 3 && !has_secret(log), "{log}");
    let parameters = api.get("parameters");
    assert_eq!(column(&parameters, "paused"), json!([true, true, true]));
    assert!(!has_secret(parameters.to_string()));
    assert!(api.get("definitions").to_string().contains("amqp://ann:sword/fish@localhost"));
    assert_eq!(api.get("queues/%2F/in")["messages"], 1);
    let name = api.get("overview")["leveret"]["broker_name"].clone();
    assert!(name.as_str().unwrap().starts_with("leveret@"));
    server.stop();

    data.take_checkpoint();
    wait_until("the old files have gone", || !data.files("").values().any(has_secret));
    let server = data.serve();
    let api = Api::guest(&server);
    assert!(!server.start_log.contains("earlier release"));
    assert_eq!(api.get("overview")["leveret"]["broker_name"], name);
    api.put("links/shovel/%2F/s/resume", json!({}));
    await_link(&api, "s", |it| it["moved"] == 1);
    server.stop();

    let server = data.serve_with(&["--broker-name", "frankfurt"]);
    let api = Api::guest(&server);
    assert_eq!(api.get("overview")["leveret"]["broker_name"], "frankfurt");
    assert!(!api.get("definitions").to_string().contains("frankfurt"));
}
