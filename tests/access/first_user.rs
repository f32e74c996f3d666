//! The user that a new broker starts with.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use leveret::Broker;
use leveret_core::wire::Method;

use super::{FIXTURES, logs_in};
use crate::harness::{Client, Data, Server, failure, leveret};

#[test]
fn a_generated_password_is_for_the_owner_alone_and_there_is_no_guest() {
    let data = Data::default();
    let path = data.path.join("admin-password");
    let args = ["--default-password-file", path.to_str().unwrap()];
    assert!(
        leveret(&["config"]).args(data.serve_args()).args(args).output().unwrap().status.success()
    );
    assert!(!data.path.exists());

    let server = data.serve_with(&args);
    let password = fs::read_to_string(&path).unwrap().trim().to_owned();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(password.len() >= 20 && !server.start_log.contains(&password));
    assert!(server.start_log.contains("admin-password"));
    assert!(logs_in(&server, "admin", &password) && !logs_in(&server, "guest", "guest"));
    server.crash();

    fs::remove_file(&path).unwrap();
    assert!(logs_in(&data.serve_with(&args), "admin", &password));
    assert!(!path.exists());
}

#[test]
fn a_password_file_is_read_as_an_editor_saved_it() {
    let data = Data::default();
    fs::create_dir(&data.path).unwrap();
    let path = data.path.join("secret");
    let args = ["--default-user", "ops", "--default-password-file", path.to_str().unwrap()];
    fs::write(&path, "\n").unwrap();
    assert!(failure(&[&data.serve_args(), &args[..]].concat()).contains("the file is empty"));
    fs::write(&path, "\u{feff}合言葉 1\r\n").unwrap();
    assert!(logs_in(&data.serve_with(&args), "ops", "合言葉 1"));
}

#[test]
fn a_password_that_cannot_be_saved_makes_no_user() {
    let data = Data::default();
    let path = data.path.join("absent/password");
    let args = ["--default-password-file", path.to_str().unwrap()];
    assert!(failure(&[&data.serve_args(), &args[..]].concat()).contains("cannot write"));
    assert!(logs_in(&data.serve(), "guest", "guest"));
}

#[test]
fn the_settings_outrank_the_password_file_and_the_definitions() {
    let data = Data::default();
    let (path, file) =
        (data.path.to_str().unwrap(), &format!("{FIXTURES}/definitions/at-start.json"));
    for (more, user, password) in [
        (&["--default-password", "given"][..], "admin", "given"),
        (&["--default-user", "guest"], "guest", "guest"),
        (&["--allow-remote-guest"], "guest", "guest"),
        (&["--definitions", file], "ops", "ops"),
        (&["--definitions", file, "--default-password", "given"], "admin", "given"),
    ] {
        let server = Server::with_args(&[&["--default-password-file", path], more].concat());
        assert!(logs_in(&server, user, password) && !data.path.exists(), "{more:?}");
    }
}

#[test]
fn a_user_who_may_log_in_from_anywhere_never_gets_the_password_guest() {
    let server = Server::with_args(&["--default-user", "ops"]);
    assert!(!logs_in(&server, "ops", "guest") && server.start_log.contains("has no password"));
    let data = Data::default();
    let server = data.serve_with(&["--default-user", "ops"]);
    let password = fs::read_to_string(data.path.join("default-password")).unwrap();
    assert!(!logs_in(&server, "ops", "guest") && logs_in(&server, "ops", password.trim()));
}

#[test]
fn an_embedded_broker_has_only_the_users_of_its_definitions() {
    let file = format!("{FIXTURES}/definitions/at-start.json");
    let broker = Broker::builder().definitions(file).start().unwrap();
    for _ in 0..2 {
        for (user, is_expected) in [("guest", false), ("ops", true)] {
            let mut client = Client::connect(broker.address());
            client.log_in(user, user);
            assert_eq!(matches!(client.method(), Method::ConnectionTune(_)), is_expected, "{user}");
        }
        broker.reset().unwrap();
    }
}
