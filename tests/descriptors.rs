//! The limit on open files.

use std::io::Write;

use leveret_core::wire::PROTOCOL_HEADER;

use crate::harness::{Client, Server};

#[test]
fn soft_limit_is_raised() {
    let server = Server::with_ulimit("-S -n 32");
    let mut clients: Vec<_> = (0..64).map(|_| Client::open(server.address())).collect();
    assert!(server.open_descriptors() > 64);
    assert_eq!(clients[0].declare("q"), 0);
}

#[test]
fn full_broker_refuses_new_clients_and_keeps_spare_descriptors() {
    let server = Server::with_ulimit("-n 128");
    let mut clients: Vec<_> = (0..96).map(|_| Client::open(server.address())).collect();
    let full = server.open_descriptors();
    assert!(full <= 128 - 16, "{full} descriptors are open");

    for _ in 0..10 {
        let mut new_client = Client::connect(server.address());
        assert_eq!(new_client.rest(), b"");
        assert!(server.log_line(&format!("{} refused", new_client.name())).contains("ulimit -n"));
    }
    server.wait_until_asleep();
    assert_eq!(clients[0].declare("q"), 0);

    clients.pop();
    server.wait_for_descriptors(full - 1);
    assert_eq!(Client::open(server.address()).declare("q"), 0);
}

#[test]
fn failing_accept_does_not_spin_and_waiting_clients_get_in_later() {
    // So low that the broker's own descriptors overrun the reserve.
    let server = Server::with_ulimit("-n 16");
    let mut clients: Vec<_> = (0..16).map(|_| Client::connect(server.address())).collect();
    server.log_line("cannot accept");
    server.wait_until_asleep();

    // No new connection comes to wake the listener again.
    let mut last = clients.pop().unwrap();
    clients.clear();
    last.stream().write_all(PROTOCOL_HEADER).unwrap();
    assert_eq!(last.method().name(), "connection.start");
}

#[test]
fn descriptors_come_back_however_a_connection_ends() {
    let server = Server::start();
    let idle = server.open_descriptors();
    let mut never_hang_up = Vec::new();
    for _ in 0..20 {
        drop(Client::connect(server.address()));
        drop(Client::open(server.address()));
        let mut http_client = Client::connect(server.address());
        http_client.stream().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        assert_eq!(http_client.rest(), PROTOCOL_HEADER);
        never_hang_up.push(http_client);
    }
    server.wait_for_descriptors(idle);
}
