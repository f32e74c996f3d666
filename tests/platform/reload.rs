//! SIGHUP, and the debug level.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Client, Server, login};
use crate::http::{Api, connect};

#[test]
fn sighup_applies_what_can_change_names_the_rest_and_survives_a_mistake() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("leveret.toml");
    fs::write(&file, "").unwrap();
    let server = Server::with_args(&["--config", file.to_str().unwrap()]);
    let reload = |text: &str| {
        fs::write(&file, text).unwrap();
        server.signal("HUP");
        server.log_line("SIGHUP")
    };
    let memory_limit = || Api::guest(&server).get("nodes")[0]["mem_limit"].as_u64().unwrap();
    let (mut client, usual_limit) = (Client::open(server.address()), memory_limit());

    assert!(reload("memory_limit = '20%'").ends_with("applied memory_limit"));
    assert!(memory_limit().abs_diff(usual_limit / 2) < 1 << 20);
    let line = reload("memory_limit = '64MiB'\nmax_message_size = 10\nchannel_max = 5");
    assert!(line.ends_with("only at a restart: channel_max"), "{line}");
    server.log_line("SIGHUP: applied max_message_size, memory_limit");
    assert!(reload("memory_limit = 'much'").contains("the old settings stay in effect"));
    assert_eq!(memory_limit(), 64 << 20);

    client.publish("q", &[0; 11]);
    assert_eq!(client.close_code(), 406);
    let mut client = Client::open(server.address());
    assert!(reload("log_level = 'debug'").contains("applied log_level"));
    client.declare("watched");
    assert!(server.log_line("queue.declare-ok").contains("DEBUG"));
    assert!(reload("log_level = 'error'").contains("applied log_level"));
}

#[test]
fn debug_log_has_the_methods_of_the_chosen_connection_alone_and_no_secret() {
    let server = Server::with_args(&["--debug-connections", "ann"]);
    let api = Api::guest(&server);
    api.put("users/ann", serde_json::json!({"password": "swordfish", "tags": ""}));
    api.put(
        "permissions/%2F/ann",
        serde_json::json!({"configure": ".*", "write": ".*", "read": ".*"}),
    );
    Client::open(server.address()).declare("unwatched");
    let mut client = connect(&server, "ann", "swordfish", "/");
    client.publish("unwatched", b"private");
    client.declare("last");
    let log = server.log_until("queue.declare-ok").join("\n");
    assert!(log.contains("basic.publish") && log.matches("unwatched").count() == 1, "{log}");

    let server = Server::with_args(&["--log-level", "debug", "--default-password", "swordfish"]);
    Client::open_with(server.address(), login("guest", "swordfish", "/"));
    let log = log + &server.log_until("channel.open-ok").join("\n");
    assert!(
        log.contains("connection.start-ok")
            && !log.contains("swordfish")
            && !log.contains("private"),
        "{log}"
    );
}
