//! TLS, through the `lapin` client and through rustls itself.

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use lapin::options::{BasicGetOptions, BasicPublishOptions};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use leveret_core::wire::PROTOCOL_HEADER;
use rustls::client::WantsClientCert;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    ClientConfig, ClientConnection, ConfigBuilder, HandshakeKind, RootCertStore, StreamOwned,
    SupportedProtocolVersion,
};

use crate::harness::mqtt::{Connect, NOT_AUTHORIZED};
use crate::harness::{
    Authority, BINARY, Client, Identity, Server, TIMEOUT, body, failure, wait_until,
};
use crate::websocket::Socket;

fn serve(authority: &Authority, more: &[&str]) -> Server {
    let (cert, key) = (authority.path("cert.pem"), authority.path("key.pem"));
    let listen = ["--tls-listen", "127.0.0.1:0", "--https-listen", "127.0.0.1:0"];
    Server::with_args(&[&listen, &["--tls-cert", &cert, "--tls-key", &key], more].concat())
}

async fn connect(
    server: &Server,
    trusted: &Authority,
    identity: Option<Identity>,
    query: &str,
) -> lapin::Result<Connection> {
    let identity =
        identity.map(|it| OwnedIdentity::PKCS8 { pem: it.cert.into(), key: it.key.into() });
    let config = OwnedTLSConfig { identity, cert_chain: Some(trusted.pem()) };
    let url = format!("amqps://localhost:{}/%2f{query}", server.address_for("amqps").port());
    let runtime = lapin::runtime::default_runtime()?;
    Connection::connect_with_config(&url, ConnectionProperties::default(), config, runtime).await
}

async fn round_trip(connection: &Connection, body: &[u8]) {
    let channel = connection.create_channel().await.unwrap();
    channel.queue_declare("q".into(), Default::default(), Default::default()).await.unwrap();
    let (options, properties) = (BasicPublishOptions::default(), BasicProperties::default());
    channel.basic_publish("".into(), "q".into(), options, body, properties).await.unwrap();
    let got = channel.basic_get("q".into(), BasicGetOptions { no_ack: true }).await.unwrap();
    assert!(got.unwrap().data == body);
}

fn trusting(
    authority: &Authority,
    versions: &[&'static SupportedProtocolVersion],
) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "the broker uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    config.unwrap().with_root_certificates(roots)
}

fn certified(
    authority: &Authority,
    name: &str,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ClientConfig> {
    let Identity { cert, key } = authority.issue(name);
    let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    trusting(authority, versions).with_client_auth_cert(chain, key).unwrap().into()
}

fn open(
    server: &Server,
    scheme: &str,
    config: Arc<ClientConfig>,
) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(server.address_for(scheme))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    Ok(StreamOwned::new(session, socket))
}

/// Sends `request`, and reads up to a proper end of the TLS stream.
fn exchange(
    server: &Server,
    scheme: &str,
    trusted: &Authority,
    request: &[u8],
) -> io::Result<Vec<u8>> {
    let config = trusting(trusted, rustls::ALL_VERSIONS).with_no_client_auth();
    let (mut stream, mut answer) = (open(server, scheme, config.into())?, Vec::new());
    stream.write_all(request)?;
    stream.read_to_end(&mut answer).map(|_| answer)
}

const GET: &[u8] = b"GET /api/whoami HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

#[tokio::test]
async fn messages_larger_than_every_buffer_pass_whole() {
    let authority = Authority::named("ca");
    let server = serve(&authority, &[]);
    let connection = connect(&server, &authority, None, "").await.unwrap();
    for size in [16, 16_384, 200_000, 12_000_000] {
        round_trip(&connection, &body(1, size)).await;
    }
    connection.close(200, "done".into()).await.unwrap();
    server.log_line("asked to close");
}

#[test]
fn https_takes_websockets_without_a_required_certificate_only_if_told_to() {
    let authority = Authority::named("ca");
    let strict = ["--tls-require-client-cert", "--tls-client-ca", &authority.path("ca.pem")];
    let config = Arc::new(trusting(&authority, rustls::ALL_VERSIONS).with_no_client_auth());
    let upgrade = |server: &Server| {
        Socket::over(open(server, "https", config.clone()).unwrap(), "/mqtt", &[])
    };
    assert_eq!(upgrade(&serve(&authority, &strict)).err().unwrap(), "403");
    let server = serve(&authority, &[&strict[..], &["--mqtt-websocket"]].concat());
    upgrade(&server).unwrap().echo_over_mqtt();
}

#[test]
fn last_bytes_arrive_before_a_clean_tls_close() {
    let authority = Authority::named("ca");
    let server = serve(&authority, &[]);
    assert_eq!(exchange(&server, "amqps", &authority, GET).unwrap(), PROTOCOL_HEADER);
    assert!(exchange(&server, "https", &authority, GET).unwrap().starts_with(b"HTTP/1.1 401"));
}

#[test]
fn clients_that_send_no_tls_or_nothing_are_dropped() {
    let server = serve(&Authority::named("ca"), &["--handshake-timeout", "200ms"]);
    let idle = server.open_descriptors();
    let plain = Client::connect(server.address_for("amqps"));
    plain.stream().write_all(PROTOCOL_HEADER).unwrap();
    server.log_line("failed in TLS");
    let silent = Client::connect(server.address_for("amqps"));
    assert!(server.log_line(&format!("{} closed", silent.name())).contains("timed out"));
    drop(silent);
    server.wait_for_descriptors(idle);
}

#[tokio::test]
async fn required_certificate_must_come_from_the_authority() {
    let authority = Authority::named("ca");
    let flags = ["--tls-client-ca", &authority.path("ca.pem"), "--tls-require-client-cert"];
    let server = serve(&authority, &flags);
    for identity in [None, Some(Authority::named("other").issue("guest"))] {
        assert!(connect(&server, &authority, identity, "").await.is_err());
        server.log_line("failed in TLS");
    }
    connect(&server, &authority, Some(authority.issue("anyone")), "").await.unwrap();
}

#[test]
fn mqtt_client_logs_in_with_a_password_or_its_certificate() {
    let authority = Authority::named("ca");
    let listen = ["--mqtt-tls-listen=127.0.0.1:0", "--io-threads=1"];
    let server =
        serve(&authority, &[&listen[..], &["--tls-client-ca", &authority.path("ca.pem")]].concat());
    let connect = |name: Option<&str>, connect: Connect| {
        let config = name.map_or_else(
            || trusting(&authority, rustls::ALL_VERSIONS).with_no_client_auth().into(),
            |name| certified(&authority, name, rustls::ALL_VERSIONS),
        );
        connect.over(open(&server, "mqtts", config).unwrap())
    };
    for name in [None, Some("stranger")] {
        assert_eq!(connect(name, Connect::new("a").anonymous()).err(), Some(NOT_AUTHORIZED));
    }
    let mut reader = connect(Some("guest"), Connect::new("reader").anonymous()).unwrap();
    reader.subscribe("t", 1);
    assert_eq!(
        connect(None, Connect::new("writer")).unwrap().publish(0, "t", &body(1, 300_000)),
        0
    );
    assert!(reader.message().payload == body(1, 300_000));
}

/// Resuming would skip the check of the certificate's dates.
#[test]
fn a_session_with_a_client_certificate_is_never_resumed() {
    let authority = Authority::named("ca");
    let server = serve(&authority, &["--tls-client-ca", &authority.path("ca.pem")]);
    for version in rustls::ALL_VERSIONS {
        let config = certified(&authority, "guest", &[version]);
        for _ in 0..2 {
            let mut stream = open(&server, "amqps", config.clone()).unwrap();
            stream.write_all(GET).unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
            assert_eq!(stream.conn.handshake_kind(), Some(HandshakeKind::Full));
        }
    }
}

#[tokio::test]
async fn sighup_changes_certificates_and_keeps_connections() {
    let (old, new) = (Authority::named("old"), Authority::named("new"));
    let server = serve(&old, &[]);
    let connection = connect(&server, &old, None, "").await.unwrap();
    let trusts = |it| ["amqps", "https"].map(|scheme| exchange(&server, scheme, it, GET).is_ok());

    fs::copy(new.path("cert.pem"), old.path("cert.pem")).unwrap();
    server.signal("HUP");
    assert!(server.log_line("SIGHUP: the old").contains("is not that of the first certificate"));
    assert_eq!((trusts(&old), trusts(&new)), ([true; 2], [false; 2]));

    // As an editor on Windows would save it.
    let key = fs::read_to_string(new.path("key.pem")).unwrap().replace('\n', "\r\n");
    fs::write(old.path("key.pem"), format!("\u{feff}{key}")).unwrap();
    server.signal("HUP");
    server.log_line("SIGHUP: certificates reloaded");
    assert_eq!((trusts(&old), trusts(&new)), ([false; 2], [true; 2]));
    round_trip(&connection, b"still here").await;
}

#[test]
fn unusable_files_are_named() {
    let authority = Authority::named("ca");
    for (cert, key, expected) in [
        ("missing.pem", "key.pem", "missing.pem\": No such file"),
        ("key.pem", "key.pem", "key.pem\" holds no certificate"),
        ("cert.pem", "ca.pem", "ca.pem\" holds no private key"),
    ] {
        let files = ["--tls-cert", &authority.path(cert), "--tls-key", &authority.path(key)];
        let error = failure(&[&["config", "--tls-listen", "127.0.0.1:0"][..], &files].concat());
        assert!(error.contains(expected), "{error}");
    }
    assert!(failure(&["config", "--tls-listen", "127.0.0.1:0"]).contains("needs both"));
    assert!(failure(&["config", "--tls-cert", "cert.pem"]).contains("no listener uses them"));
}

#[tokio::test]
async fn external_logs_in_the_user_that_the_certificate_names() {
    let authority = Authority::named("ca");
    let server =
        serve(&authority, &["--tls-client-ca", &authority.path("ca.pem"), "--default-user=app"]);
    let external = "?auth_mechanism=external";
    for identity in [None, Some(authority.issue("stranger"))] {
        assert!(connect(&server, &authority, identity, external).await.is_err());
    }
    let connection = connect(&server, &authority, Some(authority.issue("app")), external).await;
    round_trip(&connection.unwrap(), b"no password").await;
    server.log_line("opened: user \"app\"");
}

#[tokio::test]
async fn certificate_that_names_no_user_logs_nobody_in() {
    let authority = Authority::named("ca");
    let server =
        serve(&authority, &["--tls-client-ca", &authority.path("ca.pem"), "--tls-user-from=none"]);
    let guest = || Some(authority.issue("guest"));
    assert!(connect(&server, &authority, guest(), "?auth_mechanism=external").await.is_err());
    round_trip(&connect(&server, &authority, guest(), "").await.unwrap(), b"a password").await;
}

#[test]
fn silent_and_half_sent_hellos_delay_neither_a_handshake_nor_the_exit() {
    let authority = Authority::named("ca");
    let mut server = serve(&authority, &["--handshake-timeout", "1h"]);
    let connect = || TcpStream::connect(server.address_for("amqps")).unwrap();
    let mut idle: Vec<_> = (0..100).map(|_| connect()).collect();
    idle.iter_mut().step_by(2).for_each(|it| it.write_all(&[22, 3, 1, 1, 0, 1]).unwrap());
    assert_eq!(exchange(&server, "amqps", &authority, GET).unwrap(), PROTOCOL_HEADER);
    server.wait_until_asleep();
    server.signal("TERM");
    assert!(server.wait_for_exit().success());
}

#[test]
fn bytes_in_one_segment_with_the_end_of_the_handshake_are_read() {
    let authority = Authority::named("ca");
    let server = serve(&authority, &["--handshake-timeout", "1h"]);
    let config = trusting(&authority, &[&rustls::version::TLS13]).with_no_client_auth();
    let mut stream = open(&server, "amqps", config.into()).unwrap();
    stream.conn.writer().write_all(PROTOCOL_HEADER).unwrap();
    stream.conn.write_tls(&mut stream.sock).unwrap();
    while stream.conn.is_handshaking() {
        assert!(stream.conn.read_tls(&mut stream.sock).unwrap() > 0);
        stream.conn.process_new_packets().unwrap();
    }
    let mut rest = Vec::new();
    while stream.conn.wants_write() {
        stream.conn.write_tls(&mut rest).unwrap();
    }
    stream.sock.write_all(&rest).unwrap();
    let mut start = [0; 11];
    stream.read_exact(&mut start).unwrap();
    assert_eq!(start[7..], [0, 10, 0, 10], "connection.start");
}

#[test]
fn only_a_broker_with_an_amqps_listener_has_the_handshake_thread() {
    let has_thread = |server: &Server| {
        let mut threads = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap();
        threads.any(|it| fs::read(it.unwrap().path().join("comm")).unwrap() == b"tls\n")
    };
    let server = serve(&Authority::named("ca"), &[]);
    wait_until("the thread has its name", || has_thread(&server));
    assert!(!has_thread(&Server::start()));
}

#[test]
fn unfinished_handshakes_count_against_the_limit_on_connections() {
    let authority = Authority::named("ca");
    let (cert, key) = (authority.path("cert.pem"), authority.path("key.pem"));
    let server = Server::spawn(
        Command::new("sh")
            .args(["-c", "ulimit -n 100 && exec \"$@\"", "sh", BINARY, "--in-memory", "--no-http"])
            .args(["--tls-listen", "127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key]),
    );
    let idle = server.open_descriptors();
    let connect = |_| TcpStream::connect(server.address_for("amqps")).unwrap();
    let silent: Vec<_> = (0..76).map(connect).collect();
    server.log_line("allows only 75 connections");
    drop(silent);
    server.wait_for_descriptors(idle);
    assert_eq!(exchange(&server, "amqps", &authority, GET).unwrap(), PROTOCOL_HEADER);
}
