//! SIGTERM and Ctrl-C.

use crate::harness::{Client, Server, leveret};

fn stop_with_a_client(server: &mut Server, signal: &str) {
    let mut client = Client::open(server.address());
    server.signal(signal);
    assert_eq!(client.close_code(), 320);
    assert_eq!(client.rest(), b"");
    drop(client);
    assert_eq!(server.wait_for_exit().code(), Some(0));
}

#[test]
fn sigterm_closes_connections_with_320_and_exits_0() {
    stop_with_a_client(&mut Server::start(), "TERM");
}

#[test]
fn ctrl_c_closes_connections_with_320_and_exits_0() {
    stop_with_a_client(&mut Server::start(), "INT");
}

#[test]
fn signal_straight_after_start_up_exits_0() {
    let mut server = Server::start();
    server.signal("TERM");
    assert_eq!(server.wait_for_exit().code(), Some(0));
}

#[test]
fn restart_gets_the_same_port() {
    let mut first = Server::start();
    stop_with_a_client(&mut first, "TERM");
    let address = first.address().to_string();
    let second = Server::spawn(&mut leveret(&["--in-memory", "--no-http", "--listen", &address]));
    assert_eq!(Client::open(second.address()).declare("q"), 0);
}

#[test]
fn clients_that_never_answer_cannot_hold_up_the_exit() {
    let mut server = Server::start();
    let _mute = Client::connect(server.address());
    let mut stalled = Client::open(server.address());
    stalled.declare("q");
    for _ in 0..32 {
        stalled.publish("q", &vec![0; 1 << 20]);
    }
    stalled.consume("q", true);

    server.signal("TERM");
    server.signal("TERM");
    assert_eq!(server.wait_for_exit().code(), Some(0));
}

#[test]
fn suspended_process_carries_on() {
    let server = Server::start();
    let mut client = Client::open(server.address());
    // Stopping and continuing a process interrupts its poll.
    server.wait_until_asleep();
    server.signal("STOP");
    server.signal("CONT");
    assert_eq!(client.declare("q"), 0);
}
