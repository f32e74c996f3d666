//! `leveret shovel` between two brokers.

use std::fs;
use std::process::{Command, Stdio};

use leveret_core::wire::{
    BasicGet, Method, OwnedArray, OwnedTable, Properties, QueueDeclare, QueueDelete, Value,
};

use crate::harness::{Authority, Client, Server, body, leveret, wait_until};

struct Ends {
    from: Client,
    to: Client,
    servers: [Server; 2],
}

impl Ends {
    fn with(queues: &[&str]) -> Self {
        let servers = [Server::start(), Server::start()];
        let [mut from, mut to] = servers.each_ref().map(|it| Client::open(it.address()));
        for queue in queues {
            from.declare(queue);
            to.declare(queue);
        }
        Self { from, to, servers }
    }

    fn fill(&mut self, queue: &str, bodies: &[Vec<u8>]) {
        bodies.iter().for_each(|body| self.from.publish(queue, body));
        self.from.depth(queue);
    }

    fn command(&self, args: &[&str]) -> Command {
        let [from, to] = self.servers.each_ref().map(|it| format!("amqp://guest@{}", it.address()));
        let mut command = leveret(&["shovel", "--from", &from, "--to", &to]);
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("LEVERET_FROM_PASSWORD", "guest").env("LEVERET_TO_PASSWORD", "guest");
        command
    }

    fn shovel(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn bodies(count: u64) -> Vec<Vec<u8>> {
    (0..count).map(|number| body(number, 16)).collect()
}

#[test]
fn chosen_backlogs_come_over_whole_and_in_order() {
    let mut ends = Ends::with(&["many", "größen", "empty", "other"]);
    let sizes = [0, 1, 131_064, 131_065, 3_000_000, 0].map(|size| body(7, size));
    ends.fill("many", &bodies(5_000));
    ends.fill("größen", &sizes);
    ends.fill("other", &bodies(1));
    assert_eq!(
        ends.shovel(&["--queue", "many", "größen", "--queue", "empty", "--prefetch", "64"]),
        "       moved  queue\n        5000  many\n           6  größen\n           0  empty\n"
    );
    assert!(ends.to.drain("many") == bodies(5_000));
    assert!(ends.to.drain("größen") == sizes);
    assert_eq!(["many", "größen", "other"].map(|queue| ends.from.depth(queue)), [0, 0, 1]);
}

#[test]
fn properties_are_kept_and_a_cc_header_makes_no_copy() {
    let mut ends = Ends::with(&["q"]);
    ends.to.declare("bystander");
    let keys = OwnedArray::from_iter([Value::text("bystander")]);
    let headers = OwnedTable::new().with("CC", Value::Array(keys.view())).with("n", Value::I16(-1));
    let properties = Properties {
        headers: Some(headers.view()),
        delivery_mode: Some(2),
        message_id: Some(b"\xff not text"),
        timestamp: Some(1),
        ..Default::default()
    };
    ends.from.publish_with("", "q", b"", properties);
    assert_eq!(ends.from.depth("q"), 1);
    let report = ends.shovel(&["--queue", "q", "--json"]);
    let expected = serde_json::json!({ "version": 1, "queues": [{ "name": "q", "moved": 1 }] });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap(), expected);
    assert_eq!(ends.to.depth("bystander"), 0);
    ends.to.call(BasicGet { queue: "q", no_ack: true, ..Default::default() });
    assert!(ends.to.frame().payload.ends_with(&properties.encode()));
}

#[test]
fn over_tls_the_target_is_verified_and_a_certificate_logs_in() {
    let (mut ends, authority) = (Ends::with(&["q"]), Authority::named("ca"));
    let [ca, cert, key, my_cert, my_key] =
        ["ca.pem", "cert.pem", "key.pem", "me.pem", "me.key"].map(|it| authority.path(it));
    let me = authority.issue("guest");
    // As an editor on Windows would save it.
    fs::write(&my_cert, format!("\u{feff}{}", me.cert.replace('\n', "\r\n"))).unwrap();
    fs::write(&my_key, me.key).unwrap();
    let identity = ["--tls-cert", &cert, "--tls-key", &key, "--tls-client-ca", &ca];
    let target = Server::with_args(&[&["--tls-listen", "127.0.0.1:0"], &identity[..]].concat());
    Client::open(target.address()).declare("q");
    let sent = [16, 3_000_000, 20_000].map(|size| body(7, size));
    ends.fill("q", &sent);

    let trusting = |ca: &str| {
        let (from, to) = (ends.servers[0].address(), target.address_for("amqps"));
        let login = format!("certfile={my_cert}&keyfile={my_key}&auth_mechanism=external");
        let (from, to) =
            (format!("amqp://{from}"), format!("amqps://{to}?cacertfile={ca}&{login}"));
        leveret(&["shovel", "--from", &from, "--to", &to, "--queue", "q"])
    };
    let stranger = Authority::named("other");
    let error = error_of(&mut trusting(&stranger.path("ca.pem")));
    assert!(error.contains("TLS handshake"), "{error}");
    let output = trusting(&ca).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(Client::open(target.address()).drain("q") == sent);
}

#[test]
fn what_a_full_queue_refuses_stays_at_the_source() {
    let mut ends = Ends::with(&["q"]);
    let limit = OwnedTable::new()
        .with("x-max-length", Value::I32(30))
        .with("x-overflow", Value::text("reject-publish"));
    ends.to.call(QueueDeclare { queue: "small", arguments: limit.view(), ..Default::default() });
    ends.fill("q", &bodies(100));
    let error = error_of(&mut ends.command(&["--queue", "q", "--to-queue", "small"]));
    assert!(error.contains("\"small\" refused"), "{error}");
    assert_eq!([ends.to.drain("small"), ends.from.drain("q")].concat(), bodies(100));
}

#[test]
fn follow_goes_on_and_a_returned_message_stays_at_the_source() {
    let mut ends = Ends::with(&["q"]);
    let shovel = ends.command(&["--queue", "q", "--follow"]).spawn().unwrap();
    ends.to.consume("q", true);
    for body in bodies(3) {
        ends.fill("q", std::slice::from_ref(&body));
        assert_eq!(ends.to.message("basic.deliver"), body);
    }
    Client::open(ends.servers[1].address()).call(QueueDelete { queue: "q", ..Default::default() });
    ends.fill("q", &[b"homeless".to_vec()]);
    let output = shovel.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("is gone"), "{output:?}");
    assert_eq!(ends.from.drain("q").last().unwrap(), b"homeless");
}

#[test]
fn nothing_is_acknowledged_that_the_target_has_not_confirmed() {
    let mut ends = Ends::with(&["q"]);
    let shovel = ends.command(&["--queue", "q", "--follow"]).spawn().unwrap();
    let source = || Client::open(ends.servers[0].address());
    let passive = QueueDeclare { queue: "q", passive: true, ..Default::default() };
    wait_until(
        "the shovel consumes",
        || matches!(source().call(passive), Method::QueueDeclareOk(ok) if ok.consumer_count == 1),
    );
    ends.servers[1].signal("STOP");
    ends.fill("q", &bodies(50));
    wait_until("it has taken all", || Client::open(ends.servers[0].address()).depth("q") == 0);
    ends.servers[1].signal("KILL");
    let output = shovel.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("the target"), "{output:?}");
    assert_eq!(ends.from.drain("q"), bodies(50));
}

#[test]
fn mistakes_are_named_before_anything_moves() {
    let mut ends = Ends::with(&["q"]);
    ends.from.declare("only here");
    ends.fill("q", &bodies(1));
    let error = error_of(&mut ends.command(&["--queue", "q", "only here"]));
    assert!(error.contains("the target") && error.contains("only here"), "{error}");
    let error = error_of(ends.command(&["--queue", "q"]).env_remove("LEVERET_TO_PASSWORD"));
    assert!(error.contains("set LEVERET_TO_PASSWORD"), "{error}");
    let error = error_of(ends.command(&["--queue", "q"]).env("LEVERET_FROM_PASSWORD", "swordfish"));
    assert!(error.contains("403") && !error.contains("swordfish"), "{error}");
    let url = format!("amqp://{}", ends.servers[0].address());
    let error = error_of(&mut leveret(&["shovel", "--from", &url, "--to", &url, "--queue", "q"]));
    assert!(error.contains("into itself"), "{error}");
    assert_eq!(ends.from.depth("q"), 1);
}
