//! The port for metrics, and PROXY headers. `tests/proxy` has a real HAProxy send those.

use std::io::Write;
use std::net::TcpStream;

use leveret_core::client::Options;
use serde_json::json;

use crate::harness::{Client, Server};
use crate::http::{Api, column};

const HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 10.0.0.1 4000 5672\r\n";

fn proxied(server: &Server, header: &[u8]) -> Client {
    let client = Client::connect(server.address());
    client.stream().write_all(header).unwrap();
    client
}

#[test]
fn metrics_port_needs_no_login_and_has_nothing_else() {
    let server = Server::with_args(&["--metrics-listen", "127.0.0.1:0"]);
    let port = Api::at(server.address_for("metrics"));
    Client::open(server.address()).declare("q");
    assert!(port.send("GET /metrics/per-object", "").body.contains("queue=\"q\""));
    for path in ["/", "/api/overview", "/api/definitions", "/api/backup"] {
        assert_eq!(port.send(&format!("GET {path}"), "").status, 404, "{path}");
    }
    let _idle = Vec::from_iter(
        (0..128).map(|_| TcpStream::connect(server.address_for("metrics")).unwrap()),
    );
    assert_eq!(Api::no_one(&server).send("GET /metrics", "").status, 401);
}

#[test]
fn listed_proxy_names_the_client_and_must() {
    let server = Server::with_args(&["--proxy-protocol-from", "127.0.0.0/8"]);
    let mut remote = proxied(&server, HEADER);
    remote.log_in("guest", "guest");
    assert_eq!(remote.close_code(), 403);
    server.log_line("192.0.2.7:4000");

    let _local = proxied(&server, b"PROXY TCP6 ::1 ::1 4001 5672\r\n").opened(Options::default());
    assert_eq!(column(&Api::guest(&server).get("connections"), "peer_port"), json!([4001]));
    let _bare = proxied(&server, b"AMQP\0\0\x09\x01");
    server.log_line("does not start with a valid PROXY header");
}

#[test]
fn header_from_any_other_address_is_not_believed() {
    let server = Server::with_args(&["--proxy-protocol-from", "10.0.0.0/8"]);
    assert_eq!(proxied(&server, HEADER).rest(), b"AMQP\0\0\x09\x01");
    assert_eq!(Client::open(server.address()).declare("q"), 0);
}
