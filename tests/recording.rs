//! The file that `--record` writes. The simulator's tests and CI replay such files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use leveret_core::recording::Ending;
use tempfile::TempDir;

use crate::harness::{Client, Server, failure, login, wait_until};

fn scratch() -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("recording").to_str().unwrap().into();
    (directory, path)
}

fn holds(path: &str, text: &str) -> bool {
    fs::read(path).unwrap().windows(text.len()).any(|it| it == text.as_bytes())
}

#[test]
fn recording_is_private_and_holds_bodies_but_no_password() {
    let (_directory, path) = scratch();
    let server = Server::with_args(&["--record", &path, "--default-password", "swordfish"]);
    let mut client = Client::open_with(server.address(), login("guest", "swordfish", "/"));
    client.declare("q");
    client.publish("q", b"a body");
    assert_eq!(client.declare("q"), 1);
    drop(client);
    server.stop();
    assert!(holds(&path, "a body") && !holds(&path, "swordfish"));
    assert!(fs::read(&path).unwrap().ends_with(&Ending::Stopped.payload()));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn restart_after_a_kill_keeps_the_recording_of_it() {
    let (_directory, path) = scratch();
    let server = Server::with_args(&["--record", &path]);
    Client::open(server.address()).declare("last words");
    wait_until("the recording catches up", || holds(&path, "last words"));
    server.crash();
    Server::with_args(&["--record", &path]).stop();
    assert!(holds(&format!("{path}.previous"), "last words") && !holds(&path, "last words"));
}

#[test]
fn no_number_of_restarts_overwrites_the_first_crash() {
    let (directory, path) = scratch();
    for number in 0..8 {
        let (server, words) = (Server::with_args(&["--record", &path]), format!("crash {number}"));
        Client::open(server.address()).declare(&words);
        wait_until("the recording catches up", || holds(&path, &words));
        server.crash();
    }
    for _ in 0..3 {
        Server::with_args(&["--record", &path]).stop();
    }
    assert!(holds(&format!("{path}.crash-1"), "crash 0"));
    assert!(holds(&format!("{path}.crash-4"), "crash 7"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 6);
}

#[test]
fn size_limit_ends_the_recording_and_not_the_broker() {
    let (_directory, path) = scratch();
    let server = Server::with_args(&["--record", &path, "--record-limit", "64KiB"]);
    let mut client = Client::open(server.address());
    for count in 0..10 {
        assert_eq!(client.declare("q"), count);
        client.publish("q", &[0; 10_000]);
    }
    server.log_line("it reached its size limit");
    drop(client);
    server.stop();
    let file = fs::read(&path).unwrap();
    assert!(
        (50_000..=65_536).contains(&file.len()) && file.ends_with(&Ending::SizeLimit.payload())
    );
}

#[test]
fn other_files_are_not_overwritten() {
    let (_directory, path) = scratch();
    fs::write(&path, "precious").unwrap();
    let error = failure(&["--in-memory", "--listen", "127.0.0.1:0", "--record", &path]);
    assert!(error.contains("not a recording") && holds(&path, "precious"), "{error}");
}
