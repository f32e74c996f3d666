//! Flags, start-up errors and the log.

use std::net::TcpListener;

use leveret_core::wire::{ConnectionClose, Method};

use crate::harness::{Client, Server, failure, leveret};

#[test]
fn version_and_help_go_to_standard_output() {
    let stdout = |flag| String::from_utf8(leveret(&[flag]).output().unwrap().stdout).unwrap();
    assert_eq!(stdout("--version"), format!("leveret {}\n", env!("CARGO_PKG_VERSION")));
    let help = stdout("--help");
    for flag in ["--listen", "--data-dir", "--in-memory", "--memory-limit", "--max-message-size"] {
        assert!(help.contains(flag), "{help}");
    }
}

#[test]
fn port_in_use_is_one_line_that_says_what_to_do() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let error = failure(&["--in-memory", "--listen", "127.0.0.1:0", "--listen", &address]);
    assert_eq!(error.lines().count(), 1, "{error}");
    for part in [&address, "in use", "--listen"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn bad_values_are_answered_with_an_example() {
    assert!(failure(&["--listen", "5672"]).contains("such as 127.0.0.1:5672"));
    assert!(failure(&["--max-message-size", "big"]).contains("such as 65536"));
    assert!(failure(&["--disk-free-limit", "10%"]).contains("such as 65536"));
    assert!(failure(&["--memory-limit", "256"]).contains("give 32.0 MiB or more"));
    assert!(failure(&["--in-memory", "--data-dir", "d"]).contains("cannot be used with"));
}

#[test]
fn every_listener_leads_to_the_same_broker() {
    let server = Server::with_args(&["--listen", "localhost:0"]);
    assert!(server.addresses.len() >= 2);
    for (count, &address) in (0..).zip(&server.addresses) {
        let mut client = Client::open(address);
        client.declare("shared");
        client.publish("shared", b"");
        assert_eq!(client.declare("shared"), count + 1);
    }
}

#[test]
fn max_message_size_is_the_largest_body_taken() {
    let server = Server::with_args(&["--max-message-size", "1 KiB"]);
    let mut client = Client::open(server.address());
    client.declare("q");
    client.publish("q", &[0; 1024]);
    assert_eq!(client.declare("q"), 1);
    client.publish("q", &[0; 1025]);
    assert_eq!(client.close_code(), 406);
}

#[test]
fn log_gives_the_reason_for_each_close() {
    let server = Server::start();
    let mut closing = Client::open(server.address());
    closing.call(ConnectionClose { code: 200, ..Default::default() });
    assert_eq!(closing.rest(), b"");
    assert!(server.log_line(&format!("{} closed", closing.name())).contains("asked to close"));

    let abrupt = Client::open(server.address()).name();
    let line = server.log_line(&format!("{abrupt} closed"));
    assert!(line.contains("WARN") && line.contains("without connection.close"), "{line}");
}

#[test]
fn only_guest_with_its_password_logs_in() {
    let server = Server::start();
    for (user, password) in [("guest", "guess"), ("guest", "guests"), ("other", "guest")] {
        let mut client = Client::connect(server.address());
        client.log_in(user, password);
        assert_eq!(client.close_code(), 403);
    }
    let mut client = Client::connect(server.address());
    client.log_in("guest", "guest");
    assert!(matches!(client.method(), Method::ConnectionTune(_)));
}

#[test]
fn log_holds_no_password_and_no_raw_control_character() {
    let server = Server::start();
    let mut client = Client::connect(server.address());
    client.log_in("two\nlines\x1b[2J", "swordfish");
    assert_eq!(client.close_code(), 403);
    drop(client);
    let line = server.log_line("login refused");
    assert!(line.contains("two") && line.contains("lines"), "{line}");
    assert!(!line.contains("swordfish") && !line.contains(char::is_control), "{line}");
}

#[test]
fn unread_log_does_not_stall_clients() {
    let server = Server::start();
    // Two lines each: several times what a pipe holds.
    for _ in 0..1_000 {
        drop(Client::open(server.address()));
    }
    assert_eq!(Client::open(server.address()).declare("q"), 0);
}
