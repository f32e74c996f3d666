//! The passwords in URIs: where they may be seen, and where not.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::harness::{Data, Shell, failure, feed, leveret};

const KEY_FILE: &str = "link-keys";

fn exported_uri(api: &Api) -> Value {
    api.get("definitions")["parameters"][0]["value"]["dest-uri"].clone()
}

#[test]
fn password_is_in_an_export_and_nowhere_else_and_the_recording_replays() {
    let (data, files, other) = (Data::default(), TempDir::new().unwrap(), peer(&[]));
    let recording = files.path().join("recording");
    let args =
        ["--record", recording.to_str().unwrap(), "--flight-recorder=1MiB", "--log-level=debug"];
    let mut seen = Vec::new();
    for is_restart in [false, true] {
        let mut server = data.serve_with(&args);
        let api = Api::guest(&server);
        if !is_restart {
            add_user(&server, "ann", "");
            assert!(!data.path.join(KEY_FILE).exists());
            let local = format!("amqp://ann:{ESCAPED_PASSWORD}@/%2F");
            put_shovel(&api, "s", local, uri(other.address()) + "?password=swordfish");
            let mistyped = shovel(format!("amqp://ann:{PASSWORD}@localhost"), "amqp://");
            let refusal = api.send("PUT /api/parameters/shovel/%2F/t", mistyped.to_string());
            refusal.assert_error(400, "src-uri is not a valid URI");
            let entry = json!({"vhost": "/", "component": "shovel", "name": "t", "value": mistyped["value"]});
            let report = api.post("definitions", json!({"parameters": [entry]}));
            seen.extend([refusal.body.into_bytes(), report.to_string().into()]);
        }
        assert_moves(&server, &other, 3, 10);
        for path in [
            "links",
            "shovels",
            "parameters",
            "shovels/vhost/%2F/t",
            "connections",
            "audit",
            "recording",
        ] {
            let reply = api.send(&format!("GET /api/{path}"), "");
            assert_eq!(reply.status, 200, "{path}");
            assert!(path == "recording" || !reply.body.contains("sealed"), "{reply:?}");
            seen.push(reply.body.into());
        }
        let export = api.get("definitions").to_string();
        assert!(export.contains(&uri(other.address())) && export.contains(PASSWORD), "{export}");

        server.signal("TERM");
        seen.extend(
            [server.start_log.clone(), server.log_until("stopped").concat()].map(Vec::from),
        );
        assert!(server.exit_status().success());
        let recording = fs::read(&recording).unwrap();
        let replay = leveret_sim::replay(&recording[..], false).unwrap();
        assert!(replay.is_compared && replay.outcome.violation.is_none());
        seen.push(recording);
    }
    seen.extend(data.files("").into_values());
    assert_eq!(seen.iter().position(has_secret), None);
    assert_eq!(fs::metadata(data.path.join(KEY_FILE)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn hidden_password_is_kept_for_the_same_peer_and_sent_to_no_other() {
    let (server, other) = (Server::start(), peer(&[]));
    let (api, path) = (Api::guest(&server), "parameters/shovel/%2F/s");
    put_shovel(&api, "s", "amqp://", uri(other.address()));
    let mut shown = api.get(path);
    assert_eq!(shown["value"]["dest-uri"], format!("amqp://ann:****@{}", other.address()));
    shown["value"]["src-prefetch-count"] = 7.into();
    api.put(path, shown.clone());
    assert_eq!(exported_uri(&api), uri(other.address()));

    shown["value"]["dest-uri"] = format!("amqp://ann:****@{}", server.address()).into();
    api.send(&format!("PUT /api/{path}"), shown.to_string()).assert_error(400, "none is stored");
    assert_moves(&server, &other, 3, 10);
}

#[test]
fn wrong_password_of_a_local_user_is_refused() {
    let server = peer(&[]);
    let api = Api::guest(&server);
    put_shovel(&api, "s", "amqp://ann:wrong@", "amqp://");
    assert!(await_error(&api, "s").contains("password"));
    put_shovel(&api, "s", format!("amqp://ann:{ESCAPED_PASSWORD}@"), "amqp://");
    assert_moves(&server, &server, 3, 10);
}

#[test]
fn backup_carries_the_key_and_a_directory_without_it_says_so() {
    let (data, copy, other) = (Data::default(), Data::default(), peer(&[]));
    let shell = Shell { server: data.serve() };
    put_shovel(&Api::guest(&shell.server), "s", "amqp://", uri(other.address()));
    let backup = shell.feed("backup -", b"").stdout;
    shell.server.stop();
    assert!(!has_secret(&backup) && data.run("check").contains("is sound"));
    let output = feed(&mut leveret(&["restore", "-", "--data-dir", copy.name()]), &backup);
    assert!(output.status.success(), "{output:?}");
    assert_moves(&copy.serve(), &other, 3, 10);

    fs::write(data.path.join(KEY_FILE), "not a key").unwrap();
    assert!(failure(&data.serve_args()).contains("cannot read link-keys"));
    fs::remove_file(data.path.join(KEY_FILE)).unwrap();
    let server = data.serve();
    let api = Api::guest(&server);
    assert!(await_error(&api, "s").contains("a key that this broker lacks"));
    assert_eq!(exported_uri(&api), format!("amqp://ann:****@{}", other.address()));
    put_shovel(&api, "s", "amqp://", uri(other.address()));
    await_state(&api, "s", "running");
}

/// Its shovel `s` goes from `in`, as `ann` with her password, to `out`.
#[test]
fn backup_of_format_2_restores_with_its_key() {
    let (data, backup) = (Data::default(), include_bytes!("../fixtures/backup-2.tar"));
    let output = feed(&mut leveret(&["restore", "-", "--data-dir", data.name()]), backup);
    assert!(output.status.success(), "{output:?}");
    let server = data.serve();
    assert_moves(&server, &server, 3, 10);
}
