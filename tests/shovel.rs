//! `leveret shovel` between two brokers.

use std::fs;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use leveret_core::wire::{
    BasicGet, BasicReject, Method, OwnedArray, OwnedTable, Properties, QueueBind, QueueDeclare,
    QueueDelete, Value,
};

use crate::harness::{Authority, Client, Server, body, hide_extension, leveret, wait_until};
use crate::http::Api;

struct Brokers {
    from: Client,
    to: Client,
    servers: [Server; 2],
    /// Where the shovel finds them.
    addresses: [SocketAddr; 2],
}

impl Brokers {
    fn with(queues: &[&str]) -> Self {
        let servers = [Server::start(), Server::start()];
        let [mut from, mut to] = servers.each_ref().map(|it| Client::open(it.address()));
        for queue in queues {
            from.declare(queue);
            to.declare(queue);
        }
        Self { from, to, addresses: servers.each_ref().map(Server::address), servers }
    }

    /// Leveret's brokers, and then two that lack its extension for the shovel, as RabbitMQ does.
    fn of_both_kinds(queues: &[&str]) -> [Self; 2] {
        [Self::with(queues), Self::with(queues).without_extension()]
    }

    fn without_extension(self) -> Self {
        Self { addresses: self.addresses.map(hide_extension), ..self }
    }

    fn target_api(&self) -> String {
        format!("http://{}", self.servers[1].http_address())
    }

    /// Runs a command of `leveret` against the target's API.
    fn at_target(&self, line: &str) -> String {
        let api = format!("--api={}", self.target_api());
        let output = leveret(&line.split(' ').collect::<Vec<_>>()).arg(api).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn fill(&mut self, queue: &str, bodies: &[Vec<u8>]) {
        bodies.iter().for_each(|body| self.from.publish(queue, body));
        self.from.depth(queue);
    }

    fn command(&self, args: &[&str]) -> Command {
        let [from, to] = self.addresses.map(|it| format!("amqp://guest@{it}?heartbeat=30"));
        let mut command = leveret(&["shovel", "--from", &from, "--to", &to]);
        if self.addresses[1] != self.servers[1].address() && !args.contains(&"--to-api") {
            command.arg("--assume-no-policy");
        }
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

fn declare(client: &mut Client, queue: &str, arguments: &[(&str, Value)]) {
    let table = arguments.iter().fold(OwnedTable::new(), |table, it| table.with(it.0, it.1));
    client.call(QueueDeclare { queue, arguments: table.view(), ..Default::default() });
}

fn refusing_after(count: i32) -> [(&'static str, Value<'static>); 2] {
    [("x-max-length", Value::I32(count)), ("x-overflow", Value::text("reject-publish"))]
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
    let mut brokers = Brokers::with(&["many", "größen", "empty", "other"]);
    let sizes = [0, 1, 131_064, 131_065, 3_000_000, 0].map(|size| body(7, size));
    brokers.fill("many", &bodies(5_000));
    brokers.fill("größen", &sizes);
    brokers.fill("other", &bodies(1));
    assert_eq!(
        brokers.shovel(&["--queue", "many", "größen", "--queue", "empty", "--prefetch", "64"]),
        "       moved  queue\n        5000  many\n           6  größen\n           0  empty\n"
    );
    assert!(brokers.to.drain("many") == bodies(5_000));
    assert!(brokers.to.drain("größen") == sizes);
    assert_eq!(["many", "größen", "other"].map(|queue| brokers.from.depth(queue)), [0, 0, 1]);
}

#[test]
fn properties_are_kept_and_a_cc_header_makes_no_copy() {
    let mut brokers = Brokers::with(&["q"]);
    brokers.to.declare("bystander");
    let keys = OwnedArray::from_iter([Value::text("bystander")]);
    let headers = OwnedTable::new().with("CC", Value::Array(keys.view())).with("n", Value::I16(-1));
    let properties = Properties {
        headers: Some(headers.view()),
        delivery_mode: Some(2),
        message_id: Some(b"\xff not text"),
        timestamp: Some(1),
        ..Default::default()
    };
    brokers.from.publish_with("", "q", b"", properties);
    assert_eq!(brokers.from.depth("q"), 1);
    let report = brokers.shovel(&["--queue", "q", "--json"]);
    let expected = serde_json::json!({ "version": 1, "queues": [{ "name": "q", "moved": 1 }] });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap(), expected);
    assert_eq!(brokers.to.depth("bystander"), 0);
    brokers.to.call(BasicGet { queue: "q", no_ack: true, ..Default::default() });
    assert_eq!(brokers.to.properties, properties.encode());
}

#[test]
fn over_tls_the_target_is_verified_and_a_certificate_logs_in() {
    let (mut brokers, authority) = (Brokers::with(&["q"]), Authority::named("ca"));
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
    brokers.fill("q", &sent);

    let trusting = |ca: &str| {
        let (from, to) = (brokers.servers[0].address(), target.address_for("amqps"));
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
    let mut brokers = Brokers::with(&["q"]);
    let limit = OwnedTable::new()
        .with("x-max-length", Value::I32(30))
        .with("x-overflow", Value::text("reject-publish"));
    brokers.to.call(QueueDeclare { queue: "small", arguments: limit.view(), ..Default::default() });
    brokers.fill("q", &bodies(100));
    let error = error_of(&mut brokers.command(&["--queue", "q", "--to-queue", "small"]));
    assert!(error.contains("\"small\" refused"), "{error}");
    assert_eq!([brokers.to.drain("small"), brokers.from.drain("q")].concat(), bodies(100));
}

#[test]
fn follow_goes_on_and_a_returned_message_stays_at_the_source() {
    let mut brokers = Brokers::with(&["q"]);
    let shovel = brokers.command(&["--queue", "q", "--follow"]).spawn().unwrap();
    brokers.to.consume("q", true);
    for body in bodies(3) {
        brokers.fill("q", std::slice::from_ref(&body));
        assert_eq!(brokers.to.message("basic.deliver"), body);
    }
    Client::open(brokers.servers[1].address())
        .call(QueueDelete { queue: "q", ..Default::default() });
    brokers.fill("q", &[b"homeless".to_vec()]);
    let output = shovel.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("is gone"), "{output:?}");
    assert_eq!(brokers.from.drain("q").last().unwrap(), b"homeless");
}

#[test]
fn nothing_is_acknowledged_that_the_target_has_not_confirmed() {
    let mut brokers = Brokers::with(&["q"]);
    let shovel = brokers.command(&["--queue", "q", "--follow"]).spawn().unwrap();
    let source = || Client::open(brokers.servers[0].address());
    let passive = QueueDeclare { queue: "q", passive: true, ..Default::default() };
    wait_until(
        "the shovel consumes",
        || matches!(source().call(passive), Method::QueueDeclareOk(ok) if ok.consumer_count == 1),
    );
    brokers.servers[1].signal("STOP");
    brokers.fill("q", &bodies(50));
    wait_until("it has taken all", || Client::open(brokers.servers[0].address()).depth("q") == 0);
    brokers.servers[1].signal("KILL");
    let output = shovel.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("the target"), "{output:?}");
    assert_eq!(brokers.from.drain("q"), bodies(50));
}

#[test]
fn mistakes_are_named_before_anything_moves() {
    let mut brokers = Brokers::with(&["q"]);
    brokers.from.declare("only here");
    brokers.fill("q", &bodies(1));
    let error = error_of(&mut brokers.command(&["--queue", "q", "only here"]));
    assert!(error.contains("the target") && error.contains("only here"), "{error}");
    let error = error_of(brokers.command(&["--queue", "q"]).env_remove("LEVERET_TO_PASSWORD"));
    assert!(error.contains("set LEVERET_TO_PASSWORD"), "{error}");
    let error =
        error_of(brokers.command(&["--queue", "q"]).env("LEVERET_FROM_PASSWORD", "swordfish"));
    assert!(error.contains("403") && !error.contains("swordfish"), "{error}");
    let url = format!("amqp://{}", brokers.servers[0].address());
    let error = error_of(&mut leveret(&["shovel", "--from", &url, "--to", &url, "--queue", "q"]));
    assert!(error.contains("into itself"), "{error}");
    assert_eq!(brokers.from.depth("q"), 1);
}

#[test]
fn failed_runs_use_up_no_delivery_limit_and_keep_the_order() {
    for (limit, prefetch) in [(2, "1000"), (0, "7")] {
        for mut brokers in Brokers::of_both_kinds(&[]) {
            declare(&mut brokers.from, "q", &[("x-delivery-limit", Value::I32(limit))]);
            declare(&mut brokers.to, "q", &refusing_after(5));
            brokers.fill("q", &bodies(100));
            for _ in 0..3 {
                let error =
                    error_of(&mut brokers.command(&["--queue", "q", "--prefetch", prefetch]));
                assert!(error.contains("the rest is still at the source"), "{error}");
                assert!(!error.contains("warning"), "{error}");
            }
            assert_eq!([brokers.to.drain("q"), brokers.from.drain("q")].concat(), bodies(100));
        }
    }
}

#[test]
fn a_killed_shovel_uses_up_no_delivery_limit_at_leveret() {
    let mut brokers = Brokers::with(&[]);
    declare(&mut brokers.from, "q", &[("x-delivery-limit", Value::I32(0))]);
    brokers.to.declare("q");
    let mut shovel = brokers.command(&["--queue", "q", "--follow"]).spawn().unwrap();
    let consumers = |brokers: &Brokers| {
        let passive = QueueDeclare { queue: "q", passive: true, ..Default::default() };
        let mut client = Client::open(brokers.addresses[0]);
        let Method::QueueDeclareOk(ok) = client.call(passive) else { unreachable!() };
        (ok.consumer_count, ok.message_count)
    };
    wait_until("the shovel consumes", || consumers(&brokers) == (1, 0));
    brokers.servers[1].signal("STOP");
    brokers.fill("q", &bodies(50));
    wait_until("it has taken all", || consumers(&brokers) == (1, 0));
    shovel.kill().unwrap();
    shovel.wait().unwrap();
    wait_until("it is gone", || consumers(&brokers).0 == 0);
    assert_eq!(brokers.from.drain("q"), bodies(50));
}

#[test]
fn an_auto_delete_queue_outlives_the_shovel() {
    for mut brokers in Brokers::of_both_kinds(&["roomy"]) {
        brokers.from.call(QueueDeclare { queue: "q", auto_delete: true, ..Default::default() });
        declare(&mut brokers.to, "q", &refusing_after(5));
        brokers.fill("q", &bodies(50));
        error_of(&mut brokers.command(&["--queue", "q", "--prefetch", "20"]));
        assert_eq!(brokers.from.depth("q"), 45);
        brokers.shovel(&["--queue", "q", "--to-queue", "roomy"]);
        assert_eq!(brokers.from.depth("q"), 0);
        assert_eq!([brokers.to.drain("q"), brokers.to.drain("roomy")].concat(), bodies(50));
    }
}

/// The target gets 3 messages of its own, and must then have room for 7 more.
fn assert_none_is_pushed_out(brokers: &mut Brokers, more: &[&str]) {
    let own = vec![b"own".to_vec(); 3];
    own.iter().for_each(|body| brokers.to.publish("q", body));
    assert_eq!(brokers.to.depth("q"), 3);
    brokers.fill("q", &bodies(20));
    let error = error_of(&mut brokers.command(&[&["--queue", "q"], more].concat()));
    assert!(error.contains("queue \"q\"") && error.contains("limit"), "{error}");
    assert_eq!(brokers.to.depth("q"), 10);
    assert_eq!(
        [brokers.to.drain("q"), brokers.from.drain("q")].concat(),
        [own, bodies(20)].concat()
    );
}

#[test]
fn a_length_limit_pushes_nothing_out_of_the_target() {
    for mut brokers in Brokers::of_both_kinds(&[]) {
        brokers.from.declare("q");
        let ttl = ("x-message-ttl", Value::I32(3_600_000));
        declare(&mut brokers.to, "q", &[ttl, ("x-max-length", Value::I32(10))]);
        assert_none_is_pushed_out(&mut brokers, &[]);
    }
}

#[test]
fn a_policys_length_limit_pushes_nothing_out_of_the_target() {
    let [mut own, mut foreign] = Brokers::of_both_kinds(&["q"]);
    own.at_target("policies set cap q max-length-bytes=125");
    assert_none_is_pushed_out(&mut own, &[]);
    foreign.at_target("policies set cap q max-length=10");
    let api = format!("http://{}", foreign.servers[1].http_address());
    assert_none_is_pushed_out(&mut foreign, &["--to-api", &api]);

    foreign.fill("q", &bodies(100));
    let error = error_of(&mut foreign.command(&["--queue", "q"]));
    assert!(error.contains("give --to-api"), "{error}");
    assert_eq!(foreign.from.depth("q"), 89);
}

#[test]
fn a_target_whose_policies_cannot_be_seen_is_refused() {
    let mut brokers = Brokers::with(&["q"]).without_extension();
    brokers.fill("q", &bodies(3));
    let [from, to] = brokers.addresses.map(|it| format!("amqp://guest:guest@{it}"));
    let error = error_of(&mut leveret(&["shovel", "--from", &from, "--to", &to, "--queue", "q"]));
    assert!(error.contains("give --to-api URL, or --assume-no-policy"), "{error}");
    assert_eq!((brokers.from.depth("q"), brokers.to.depth("q")), (3, 0));
}

#[test]
fn a_moved_message_is_dead_lettered_by_its_own_keys() {
    let mut brokers = Brokers::with(&[]);
    brokers.from.declare("wait");
    let everything = QueueBind { exchange: "amq.topic", routing_key: b"#", ..Default::default() };
    brokers.from.call(QueueBind { queue: "wait", ..everything });
    declare(&mut brokers.to, "wait", &[("x-dead-letter-exchange", Value::text("amq.topic"))]);
    for queue in ["work", "audit"] {
        brokers.to.declare(queue);
        brokers.to.call(QueueBind { queue, routing_key: queue.as_bytes(), ..everything });
    }
    let keys = OwnedArray::from_iter([Value::text("audit")]);
    let headers = OwnedTable::new().with("CC", Value::Array(keys.view()));
    let properties = Properties { headers: Some(headers.view()), ..Default::default() };
    brokers.from.publish_with("amq.topic", "work", b"plain", Properties::default());
    brokers.from.publish_with("amq.topic", "work", b"copied", properties);
    assert_eq!(brokers.from.depth("wait"), 2);
    brokers.shovel(&["--queue", "wait"]);
    assert_eq!(["wait", "work", "audit"].map(|it| brokers.to.depth(it)), [2, 0, 0]);
    assert!(!brokers.at_target("exchanges list").contains("shovel"));
    for delivery_tag in 1..=2 {
        let got = brokers.to.call(BasicGet { queue: "wait", ..Default::default() });
        assert!(matches!(got, Method::BasicGetOk(it) if it.exchange == b"amq.topic"), "{got:?}");
        brokers.to.send(BasicReject { delivery_tag, requeue: false });
    }
    assert_eq!(brokers.to.drain("work"), [&b"plain"[..], b"copied"]);
    assert_eq!(brokers.to.drain("audit"), [b"copied"]);
}

#[test]
fn a_message_that_closes_the_channel_leaves_no_duplicates() {
    for mut brokers in Brokers::of_both_kinds(&[]) {
        for client in [&mut brokers.from, &mut brokers.to] {
            client.call(QueueDeclare { queue: "q", durable: true, ..Default::default() });
        }
        let api = format!("--api=http://{}", brokers.servers[0].http_address());
        let as_source = |line: &[&str]| leveret(line).arg(&api).status().unwrap().success();
        assert!(as_source(&["users", "set-tags", "guest", "administrator", "impersonator"]));
        let mut publisher = Client::open(brokers.servers[0].address());
        for (number, body) in bodies(900).iter().enumerate() {
            let user_id = (number == 500).then_some(&b"stranger"[..]);
            let properties = Properties { user_id, delivery_mode: Some(2), ..Default::default() };
            publisher.publish_with("", "q", body, properties);
        }
        assert_eq!(publisher.depth("q"), 900);
        assert!(as_source(&["users", "set-tags", "guest", "administrator"]));
        for _ in 0..3 {
            let error = error_of(&mut brokers.command(&["--queue", "q"]));
            assert!(error.contains("queue \"q\"") && error.contains("impersonator"), "{error}");
        }
        assert_eq!(brokers.to.depth("q"), 500);
        assert!([brokers.to.drain("q"), brokers.from.drain("q")].concat() == bodies(900));
    }
}

#[test]
fn an_exchanges_name_is_kept_only_for_a_user_who_may_publish_there() {
    let mut brokers = Brokers::with(&["q"]);
    brokers.from.call(QueueBind { queue: "q", exchange: "amq.fanout", ..Default::default() });
    brokers.from.publish_with("amq.fanout", "key", b"", Properties::default());
    assert_eq!(brokers.from.depth("q"), 1);
    brokers.at_target("permissions set guest .* ^q$ .*");
    let error = error_of(&mut brokers.command(&["--queue", "q"]));
    assert!(error.contains("queue \"q\"") && error.contains("leveret.shovel.*"), "{error}");
    brokers.at_target("permissions set guest .* ^(q$|leveret) .*");
    brokers.shovel(&["--queue", "q"]);
    let got = brokers.to.call(BasicGet { queue: "q", ..Default::default() });
    let Method::BasicGetOk(got) = got else { panic!("{got:?}") };
    assert!(got.exchange.starts_with(b"leveret.shovel.") && got.routing_key == b"key", "{got:?}");
}

fn declare_stream(client: &mut Client) {
    let table = OwnedTable::new().with("x-queue-type", Value::text("stream"));
    let arguments = table.view();
    client.call(QueueDeclare { queue: "log", durable: true, arguments, ..Default::default() });
}

#[test]
fn a_stream_is_copied_once_and_a_second_run_needs_an_offset() {
    let mut brokers = Brokers::with(&["q"]);
    [&mut brokers.from, &mut brokers.to].into_iter().for_each(declare_stream);
    assert!(brokers.shovel(&["--queue", "log"]).ends_with(" 0  log\n"));
    brokers.fill("log", &bodies(300)[..250]);
    brokers.fill("q", &bodies(5));
    let output = brokers.command(&["--queue", "log", "q", "--prefetch", "64"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("--offset \"log=250\""), "{output:?}");
    assert_eq!([brokers.from.depth("log"), brokers.to.depth("q")], [250, 5]);

    brokers.fill("log", &bodies(300)[250..]);
    let error = error_of(&mut brokers.command(&["--queue", "log"]));
    assert!(error.contains("250 messages already"), "{error}");
    // Without the extension, the end of the stream is found as at another broker.
    let brokers = brokers.without_extension();
    let report = brokers.shovel(&[
        "--queue",
        "log",
        "--offset",
        "log=250",
        "--json",
        "--to-api",
        &brokers.target_api(),
    ]);
    assert!(report.contains(r#"{"moved":50,"name":"log","next_offset":300}"#), "{report}");
    let copies = brokers.at_target("consume log --all --no-newline");
    assert!(copies.as_bytes() == bodies(300).concat());
}

#[test]
fn a_copy_of_a_stream_that_the_target_refuses_goes_on_where_it_stopped() {
    let mut brokers = Brokers::with(&[]);
    declare_stream(&mut brokers.from);
    declare(&mut brokers.to, "log", &refusing_after(30));
    brokers.fill("log", &bodies(50));
    let error = error_of(&mut brokers.command(&["--queue", "log"]));
    assert!(error.contains("refused") && error.contains("--offset \"log=30\""), "{error}");
    let first = brokers.to.drain("log");
    brokers.shovel(&["--queue", "log", "--offset", "log=30"]);
    assert_eq!([first, brokers.to.drain("log")].concat(), bodies(50));
}

#[test]
fn a_paused_queue_is_not_taken_for_empty() {
    let mut brokers = Brokers::with(&[]);
    // It is read with `basic.get`, which a paused queue answers as an empty one does.
    brokers.from.call(QueueDeclare { queue: "q", auto_delete: true, ..Default::default() });
    brokers.to.declare("q");
    brokers.fill("q", &bodies(1));
    Api::guest(&brokers.servers[0]).put("queues/%2F/q/pause", serde_json::json!({}));
    let error = error_of(&mut brokers.command(&["--queue", "q", "--timeout", "1"]));
    assert!(error.contains("may be paused"), "{error}");
}
