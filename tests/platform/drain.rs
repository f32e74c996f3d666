//! `leveret drain`

use std::io::Read;

use leveret_core::wire::{ConnectionCloseOk, Method};

use crate::harness::{Client, Shell};
use crate::http::Api;

#[test]
fn drain_closes_clients_in_turn_requeues_and_turns_new_ones_away_until_cancelled() {
    let shell = Shell::start();
    let (address, api) = (shell.server.address(), Api::guest(&shell.server));
    let [mut first, mut second] = [(); 2].map(|()| Client::open(address));
    first.declare("q");
    first.publish("q", b"held");
    first.consume("q", false);
    first.message("basic.deliver");

    shell.run("drain --over 1h");
    let Method::ConnectionClose(close) = first.method() else { panic!("no close") };
    assert!(close.code == 320 && close.text.ends_with(b"maintenance mode"), "{close:?}");
    first.send(ConnectionCloseOk {});
    first.rest();
    assert_eq!(second.depth("q"), 1);
    assert_eq!(Client::connect(address).stream().read(&mut [0]).unwrap_or(0), 0);
    assert_eq!(api.send("GET /api/health/checks/is-in-service", "").status, 503);
    assert!(api.send("GET /metrics", "").body.contains("\nleveret_draining 1\n"));

    drop(second);
    shell.run_all(&["drain --over 0s --wait", "drain --cancel", "status --ready"]);
    assert_eq!(Client::open(address).drain("q"), [b"held"]);
}
