//! Reaching other brokers, and refusing to.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::{fs, thread};

use leveret_core::wire::{PROTOCOL_HEADER, QueueBind};
use serde_json::json;

use super::*;
use crate::harness::{Authority, Data, leveret};

/// No other test listens on this address, so a port there is still free after a restart.
const OWN_ADDRESS: &str = "127.0.0.24:0";

fn serve_at(data: &Data, address: &str) -> Server {
    let args = ["--listen", address, "--http-listen", "127.0.0.1:0", "--data-dir", data.name()];
    Server::spawn(&mut leveret(&args))
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn has_no_caller(listener: &TcpListener) -> bool {
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_err()
}

#[test]
fn shovel_goes_on_after_a_restart_of_either_broker() {
    let (here, there) = (Data::default(), Data::default());
    let (source, target) = (here.serve_with(&["--io-threads=1"]), serve_at(&there, OWN_ADDRESS));
    let address = target.address();
    add_user(&target, "ann", "");
    put_shovel(&Api::guest(&source), "s", "amqp://", uri(address));
    assert_moves(&source, &target, 50, 20_000);

    target.crash();
    await_state(&Api::guest(&source), "s", "down");
    let target = serve_at(&there, &address.to_string());
    let name = |it: &Server| Api::guest(it).get("overview")["leveret"]["broker_name"].clone();
    let old_name = name(&source);
    await_state(&Api::guest(&source), "s", "running");

    source.stop();
    let source = here.serve();
    Client::open(target.address()).drain("out");
    assert_moves(&source, &target, 3, 10);
    assert!(name(&source) == old_name && name(&target) != old_name, "{old_name}");
}

#[test]
fn two_brokers_on_one_machine_federate_an_exchange() {
    let (upstream, downstream) = (peer(&[]), Server::start());
    let api = Api::guest(&downstream);
    api.put(
        "parameters/federation-upstream/%2F/u",
        json!({"value": {"uri": uri(upstream.address())}}),
    );
    let policy = json!({"pattern": "^amq.direct$", "definition": {"federation-upstream": "u"}});
    api.put("policies/%2F/p", policy);
    let mut consumer = Client::confirming(downstream.address(), "q");
    consumer.call(QueueBind {
        queue: "q",
        exchange: "amq.direct",
        routing_key: b"k",
        ..Default::default()
    });
    consumer.consume("q", true);

    let (at_upstream, message) =
        (Api::guest(&upstream), json!({"routing_key": "k", "payload": "hi"}));
    wait_until("the binding has been copied", || {
        at_upstream.post("exchanges/%2F/amq.direct/publish", message.clone())["routed"] == true
    });
    assert_eq!(consumer.message("basic.deliver"), b"hi");
}

#[test]
fn tls_checks_the_peer_and_logs_in_by_certificate() {
    let (authority, stranger) = (Authority::named("ours"), Authority::named("theirs"));
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|it| authority.path(it));
    let tls = ["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca];
    let source = peer(&[&["--tls-listen", "127.0.0.1:0"], &tls[..]].concat());
    let target = Server::with_args(&["--io-threads=1"]);
    let (api, port) = (Api::guest(&target), source.address_for("amqps").port());
    let secure = |query: &str| format!("amqps://ann:{ESCAPED_PASSWORD}@localhost:{port}?{query}");

    put_shovel(
        &api,
        "strange",
        secure(&format!("cacertfile={}", stranger.path("ca.pem"))),
        "amqp://",
    );
    assert!(await_error(&api, "strange").contains("invalid peer certificate"));
    put_shovel(&api, "plain", uri(source.address_for("amqps")), "amqp://");
    assert!(await_error(&api, "plain").contains("use amqps://"));

    let identity = authority.issue("ann");
    let [own_cert, own_key] = ["ann.pem", "ann.key"].map(|it| authority.path(it));
    fs::write(&own_cert, identity.cert).and(fs::write(&own_key, identity.key)).unwrap();
    let files = format!("cacertfile={ca}&certfile={own_cert}&keyfile={own_key}");
    let by_certificate = format!("amqps://localhost:{port}?{files}&auth_mechanism=external");
    put_shovel(&api, "s", by_certificate, "amqp://");
    assert_moves(&source, &target, 20, 100_000);

    let policymaker = add_user(&target, "pat", "policymaker");
    put_shovel(&policymaker, "files", secure(&files), "amqp://");
    assert!(await_error(&api, "files").contains("only an administrator's link may read files"));
    put_shovel(&policymaker, "unchecked", secure("verify=verify_none"), "amqp://");
    await_state(&api, "unchecked", "running");
}

#[test]
fn silent_peer_holds_back_no_other_link_and_a_stranger_gets_no_login() {
    let (server, other) = (Server::start(), peer(&[]));
    let (api, (_silent, silent), (stranger, strange)) =
        (Api::guest(&server), listener(), listener());
    for number in 0..20 {
        let mut stuck = shovel(uri(silent), "amqp://");
        stuck["value"]["dest-queue"] = "elsewhere".into();
        api.put(&format!("parameters/shovel/%2F/stuck-{number}"), stuck);
    }
    let heard = thread::spawn(move || {
        let (mut caller, mut heard) = (stranger.accept().unwrap().0, Vec::new());
        caller.write_all(b"220 mail is ready\r\n").unwrap();
        // The link leaves that line unread, so it ends with a reset.
        _ = caller.read_to_end(&mut heard);
        (heard, stranger)
    });
    put_shovel(&api, "strange", uri(strange), "amqp://");
    assert!(await_error(&api, "strange").contains("does not speak AMQP"));
    let (heard, _still_listening) = heard.join().unwrap();
    assert!(PROTOCOL_HEADER.starts_with(&heard), "{heard:?}");

    put_shovel(&api, "s", uri(other.address()), "amqp://");
    assert_moves(&other, &server, 3, 10);
    await_link(&api, "stuck-19", |it| it["state"] != "running");
    server.stop();
}

#[test]
fn list_of_uris_is_tried_until_one_works() {
    let (server, other) = (Server::start(), peer(&["--failed-login-delay=0s"]));
    let wrong = format!("amqp://ann:wrong@{}", other.address());
    let uris = json!([uri(other.http_address()), wrong, uri(other.address())]);
    put_shovel(&Api::guest(&server), "s", "amqp://", uris);
    assert_moves(&server, &other, 3, 10);
}

#[test]
fn guest_on_this_machine_is_only_for_an_administrators_link() {
    let (server, (mock, address)) = (Server::start(), listener());
    let (api, policymaker) = (Api::guest(&server), add_user(&server, "pat", "policymaker"));
    let port = address.port();
    for (name, uri) in [
        ("implied", format!("amqp://{address}")),
        ("escaped", format!("amqp://%67uest:guest@localhost:{port}")),
        ("mapped", format!("amqp://guest@[::ffff:127.0.0.1]:{port}")),
    ] {
        put_shovel(&policymaker, name, uri, "amqp://");
        assert!(await_error(&api, name).contains("may log in as guest"), "{name}");
    }
    put_shovel(&policymaker, "cut", format!("amqp://guest%00guest:x@{address}"), "amqp://");
    assert!(await_error(&api, "cut").contains("%00"));
    assert!(has_no_caller(&mock));

    // A Leveret takes no link for a client on its own machine.
    put_shovel(&api, "own", format!("amqp://{}", server.address()), "amqp://");
    assert!(await_error(&api, "own").contains("ACCESS_REFUSED"));
}

#[test]
fn setting_restricts_the_hosts() {
    let (other, (mock, address)) = (peer(&[]), listener());
    let server = Server::with_args(&["--link-hosts", "localhost,127.0.0.24/32"]);
    let api = Api::guest(&server);
    put_shovel(&api, "unlisted", uri(address), "amqp://");
    assert!(await_error(&api, "unlisted").contains("link_hosts"));
    assert!(has_no_caller(&mock));
    put_shovel(&api, "listed", uri(other.address()).replace("127.0.0.1", "localhost"), "amqp://");
    await_state(&api, "listed", "running");
}

#[test]
fn drain_closes_clients_and_leaves_links_running() {
    let (server, other) = (Server::start(), peer(&[]));
    let api = Api::guest(&server);
    put_shovel(&api, "s", "amqp://", uri(other.address()));
    await_state(&api, "s", "running");
    let mut client = Client::open(server.address());
    api.post("drain", json!({"over_ms": 0}));
    assert_eq!(client.close_code(), 320);
    drop(client);
    wait_until("no client is left", || api.get("drain")["connections"] == 0);
    api.post("exchanges/%2F/amq.default/publish", json!({"routing_key": "in", "payload": ""}));
    assert!(await_link(&api, "s", |it| it["moved"] == 1)["last_error"].is_null());
}

#[test]
fn embedded_broker_runs_links() {
    let (broker, other) = (leveret::Broker::builder().http().start().unwrap(), peer(&[]));
    let address = broker.http_url().unwrap()["http://".len()..].parse().unwrap();
    let api = Api::at(address).with("Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=");
    put_shovel(&api, "s", uri(other.address()), "amqp://");
    await_state(&api, "s", "running");
    drop(broker);
    wait_until("it has hung up", || Api::guest(&other).get("connections") == json!([]));
}
