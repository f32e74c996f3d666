//! MQTT on the real binary: its listeners, logins, disk and management. `tests/mqtt` has the protocol.

mod access;
pub mod durability;
mod management;

use std::net::SocketAddr;

use crate::harness::Server;
use crate::harness::mqtt::LISTEN;

fn serve(args: &[&str]) -> (Server, SocketAddr) {
    let server = Server::with_args(&[&[LISTEN, "--failed-login-delay=0s"], args].concat());
    let address = server.address_for("mqtt");
    (server, address)
}
