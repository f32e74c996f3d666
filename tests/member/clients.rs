//! A client is judged as itself, whichever node it comes through.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::{Connection, ConnectionProperties};
use leveret_core::client::Options;
use serde_json::json;

use super::failover::bodies;
use super::nodes::{NAMES, Nodes};
use crate::harness::{Authority, Client, Server, wait_until};
use crate::http::{Api, Reply, column};
use crate::websocket::{Socket, assert_early_frames_count};

const REMOTE: &[u8] = b"PROXY TCP4 192.0.2.7 10.0.0.1 4000 5672\r\n";
const LOCAL: &[u8] = b"PROXY TCP6 ::1 ::1 4001 5672\r\n";

fn proxied(server: &Server, header: &[u8]) -> Client {
    let client = Client::connect(server.address());
    client.stream().write_all(header).unwrap();
    client
}

fn get_as_guest(server: &Server, header: &[u8], path: &str) -> Reply {
    let mut stream = TcpStream::connect(server.http_address()).unwrap();
    let login = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{login}\r\n\r\n");
    stream.write_all(&[header, request.as_bytes()].concat()).unwrap();
    Reply::read(stream)
}

#[test]
fn guest_is_local_only_if_the_client_is() {
    let nodes = Nodes::running(&["--proxy-protocol-from=127.0.0.0/8", "--http-proxy-protocol"]);
    // They come while the cluster is being founded, and one of the three nodes will lead.
    for node in 0..NAMES.len() {
        let mut remote = proxied(&nodes[node], REMOTE);
        remote.log_in("guest", "guest");
        assert_eq!(remote.close_code(), 403);
        get_as_guest(&nodes[node], REMOTE, "/api/whoami").assert_error(401, "came from 192.0.2.7");

        let _local = proxied(&nodes[node], LOCAL).opened(Options::default());
        let list = get_as_guest(&nodes[node], LOCAL, "/api/connections").body;
        let name = format!("[::1]:4001 -> {}", nodes[node].address());
        assert!(
            list.contains(&name) && list.contains(&format!(r#""node":"{}""#, NAMES[node])),
            "{list}"
        );
    }
}

#[tokio::test]
async fn certificate_logs_in_through_any_node() {
    let authority = Authority::named("ca");
    let [cert, key, ca] = ["cert.pem", "key.pem", "ca.pem"].map(|it| authority.path(it));
    let tls = ["--tls-listen=127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key];
    let nodes = Nodes::running(&[&tls[..], &["--tls-client-ca", &ca]].concat());
    let connect = async |node: usize, user| {
        let identity = authority.issue(user);
        let identity = OwnedIdentity::PKCS8 { pem: identity.cert.into(), key: identity.key.into() };
        let config = OwnedTLSConfig { identity: Some(identity), cert_chain: Some(authority.pem()) };
        let port = nodes[node].address_for("amqps").port();
        let url = format!("amqps://localhost:{port}/%2f?auth_mechanism=external");
        let (properties, runtime) =
            (ConnectionProperties::default(), lapin::runtime::default_runtime()?);
        Connection::connect_with_config(&url, properties, config, runtime).await
    };
    let [leader, follower, _] = nodes.settled();
    assert!(connect(follower, "stranger").await.is_err());
    let _both =
        (connect(leader, "guest").await.unwrap(), connect(follower, "guest").await.unwrap());
    let list = Api::guest(&nodes[follower]).get("connections");
    assert_eq!(column(&list, "peer_cert_subject"), json!(["CN=guest", "CN=guest"]));
    assert_eq!(column(&list, "ssl_protocol"), json!(["tlsv1.3", "tlsv1.3"]));
}

#[test]
fn follower_passes_on_all_that_a_client_sent_before_it_hung_up() {
    const SIZE: usize = 3_000_000;
    let nodes = Nodes::running(&[]);
    let [leader, follower, _] = nodes.settled();
    let mut client = Client::open(nodes[follower].address());
    client.declare("q");
    bodies(3, SIZE).iter().for_each(|it| client.publish("q", it));
    client.flush();
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.stream().read(&mut [0]).unwrap(), 0);
    let api = Api::guest(&nodes[leader]);
    wait_until("the leader has closed it", || api.get("connections") == json!([]));
    assert!(Client::open(nodes[follower].address()).drain("q") == bodies(3, SIZE));
}

#[test]
fn every_member_takes_websockets() {
    let nodes = Nodes::running(&["--mqtt-websocket"]);
    let [leader, follower, _] = nodes.settled();
    for server in [&nodes[leader], &nodes[follower]] {
        Socket::open(server, "/mqtt", &[]).unwrap().echo_over_mqtt();
        assert!(Socket::open(server, "/ws", &[]).unwrap().admits_guest_to_amqp());
        let proxied = Socket::open(server, "/ws", &[("via", "1.1 proxy")]);
        assert!(!proxied.unwrap().admits_guest_to_amqp());
        assert_early_frames_count(server);
    }
}
