//! Failed logins, and the last administrator.

use std::time::{Duration, Instant};

use crate::harness::{Client, Data, Server, Shell, feed, leveret};
use crate::http::{Api, connect};

#[test]
fn failed_logins_wait_ever_longer_and_lock_nobody_out() {
    let server = Server::start();
    for _ in 0..3 {
        assert_eq!(Api::user(&server, "guest", "wrong").send("GET /api/whoami", "").status, 401);
    }
    let start = Instant::now();
    let mut client = Client::connect(server.address());
    client.log_in("guest", "wrong");
    assert_eq!(client.close_code(), 403);
    assert_eq!(Api::user(&server, "guest", "wrong").send("GET /api/whoami", "").status, 401);
    assert!(start.elapsed() >= Duration::from_millis(100 + 200));
    assert_eq!(Client::open(server.address()).declare("q"), 0);
}

#[test]
fn last_administrator_goes_only_with_a_flag_and_comes_back_from_the_data_directory() {
    let data = Data::with_messages(1, 10);
    let shell = Shell { server: data.serve() };
    shell.fails("users delete guest", 1, "--remove-last-administrator");
    shell.fails("users set-tags guest monitoring", 1, "last administrator");
    shell.run("users set-tags guest monitoring --remove-last-administrator");
    let recover = |name| {
        feed(&mut leveret(&["recover-admin", name, "--data-dir", data.name()]), b"swordfish\n")
    };
    assert!(String::from_utf8(recover("guest").stderr).unwrap().contains("in use"));
    shell.server.stop();

    assert!(recover("guest").status.success() && recover("ann").status.success());
    let server = data.serve();
    let tags = &Api::user(&server, "ann", "swordfish").get("users/guest")["tags"];
    assert_eq!(*tags, serde_json::json!(["monitoring", "administrator"]));
    assert_eq!(connect(&server, "guest", "swordfish", "/").depth("q"), 1);
}
