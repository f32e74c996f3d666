//! The subcommands that manage a running broker, against the real binary.

use std::fs;
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use leveret_core::wire::*;
use serde_json::json;

use crate::harness::{Authority, Client, Server, Shell, leveret};

#[test]
fn queues_are_declared_listed_purged_and_deleted() {
    let shell = Shell::start();
    shell.run_all(&["queues declare 注文 x-max-length=5", "queues declare a --transient"]);
    shell.pipe("publish 注文 --lines", b"1\n2\n");
    assert_eq!(
        shell.run("queues list --columns name,messages,durable --sort messages"),
        "NAME  MESSAGES  DURABLE\n注文         2  true\na            0  false\n"
    );
    assert_eq!(shell.rows("queues list"), ["/ a classic false 0 0 0", "/ 注文 classic true 2 0 0"]);
    assert_eq!(shell.json("queues list --columns name")[0], json!({"name": "a"}));
    assert!(shell.run("queues show 注文").contains("x-max-length=5"));
    let status = shell.rows("status --check");
    assert!(status.contains(&"messages 2 ready, 0 unacked".into()), "{status:?}");

    shell.fails("queues declare 注文", 1, "inequivalent arg 'x-max-length'");
    shell.fails("queues delete 注文 --if-empty", 1, "not empty");
    shell.run_all(&["queues purge 注文", "queues delete 注文 --if-empty"]);
    shell.fails("queues show 注文", 5, "注文");
}

#[test]
fn odd_names_reach_their_queues_and_are_escaped_for_the_terminal() {
    let shell = Shell::start();
    for name in ["a/b", "%2F", "..", "?x=1#y", "a+b", "\u{1b}[2J", "\u{202e}exe"] {
        shell.run_all(&[&format!("queues declare {name}"), &format!("publish {name} {name}")]);
        assert_eq!(shell.json("queues list")[0]["name"], name);
        for line in ["queues list", "queues list --json", &format!("peek {name}")] {
            assert!(!shell.run(line).contains(['\u{1b}', '\u{202e}']), "{line}");
        }
        shell.run_all(&[&format!("queues delete {name}")]);
    }
    shell.fails("queues purge ", 1, "a name cannot be empty");
}

#[test]
fn messages_come_out_as_they_went_in() {
    let shell = Shell::start();
    let binary: Vec<u8> = (0..=255).cycle().take(200_000).collect();
    shell.run_all(&["queues declare q", "publish q first -H n=5 -P message_id=7 -P priority=3"]);
    shell.pipe("publish q", &binary);
    shell.pipe("publish q --lines", "\u{feff}a\r\n\r\nü".as_bytes());

    let properties =
        json!({"delivery_mode": 2, "headers": {"n": 5}, "message_id": "7", "priority": 3});
    assert_eq!(shell.json("peek q")[0]["properties"], properties);
    assert_eq!(shell.rows("peek q --skip 4").last().unwrap(), "body ü");
    assert_eq!(shell.json("consume q")["redelivered"], false);
    assert!(shell.pipe("consume q --no-newline", b"") == binary);
    assert_eq!(shell.run("consume q --all"), "a\n\nü\n");
    shell.fails("consume q", 6, "empty after 0 of 1");
    shell.fails("publish nowhere x", 6, "no queue took");
    shell.fails("publish q x -P colour=red", 2, "content_type");

    let waiting = shell.command("consume q --wait").stdout(Stdio::piped()).spawn().unwrap();
    shell.run("publish q late");
    assert_eq!(waiting.wait_with_output().unwrap().stdout, b"late\n");
}

#[test]
fn what_consume_cannot_print_stays_in_its_place() {
    let shell = Shell::start();
    shell.run("queues declare q x-delivery-limit=0");
    shell.pipe("publish q --lines", b"1\n2\n3\n4\n");
    let closed = || Stdio::from(io::pipe().unwrap().1);
    let full = || Stdio::from(fs::File::create("/dev/full").unwrap());
    for stdout in [closed(), full()] {
        let output = shell.command("consume q --all").stdout(stdout).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("stays"), "{output:?}");
    }
    // As `head -1` does.
    let mut consumer = shell.command("consume q --all");
    let mut consumer = consumer.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    consumer.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(consumer.wait().unwrap().code(), Some(1));
    assert_eq!(shell.run("consume q --all"), "2\n3\n4\n");
}

#[test]
fn a_reader_that_is_slow_to_leave_costs_no_message() {
    let shell = Shell::start();
    shell.run("queues declare q");
    shell.pipe("publish q --lines", b"1\n2\n");
    let mut consumer = shell.command("consume q --all");
    let mut consumer = consumer.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The reader's slowness is the input here. Nothing waits for it to have had an effect.
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(consumer.stdout.take());
    assert_eq!(consumer.wait().unwrap().code(), Some(1));
    assert_eq!(shell.run("consume q --all"), "1\n2\n");
}

#[test]
fn beside_a_consumer_what_cannot_be_printed_is_published_again() {
    let shell = Shell::start();
    let mut client = Client::open(shell.server.address());
    client.declare("q");
    client.call(BasicQos { prefetch_count: 1, ..Default::default() });
    client.consume("q", false);
    shell.pipe("publish q --lines", b"1\n2\n3\n");
    let full = fs::File::create("/dev/full").unwrap();
    let output = shell.command("consume q").stdout(full).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("back at the end"), "{output:?}");
    assert_eq!(shell.run("consume q --all"), "3\n2\n");
}

#[test]
fn peek_shows_more_than_one_answer_holds() {
    let shell = Shell::start();
    let mut client = Client::open(shell.server.address());
    client.declare("q");
    (0..10_050).for_each(|number| client.publish("q", number.to_string().as_bytes()));
    assert_eq!(client.depth("q"), 10_050);
    let shown = shell.json("peek q --skip 5 --count 100000");
    let shown = shown.as_array().unwrap();
    assert_eq!((shown.len(), &shown[10_044]["payload"]), (10_045, &json!("10049")));
    assert!(shell.run("peek q --skip 100 -n 1 --truncate 2").contains("3, cut to 2"));
}

#[test]
fn base64_may_have_line_breaks() {
    let shell = Shell::start();
    shell.run("queues declare q");
    shell.pipe("publish q --base64", b"/wBh\r\nYg==\n");
    assert_eq!(shell.pipe("consume q --no-newline", b""), b"\xff\0ab");
    shell.fails("publish q --base64 ?", 1, "not base64");
}

#[test]
fn trace_follows_the_bindings_that_are_added_and_deleted() {
    let shell = Shell::start();
    shell.run_all(&[
        "exchanges declare shop topic alternate-exchange=amq.fanout",
        "exchanges declare inner headers --internal",
        "queues declare q",
        "bindings add shop inner eu.* --to-exchange",
        "bindings add inner q -a size=1",
        "bindings add inner q -a size=2",
    ]);
    assert!(shell.rows("exchanges list").contains(&"/ inner headers true 0".into()));
    assert!(shell.rows("bindings list").contains(&"/ shop eu.* exchange inner".into()));
    assert_eq!(
        shell.run("trace shop eu.new -H size=2"),
        "binding  shop -> exchange inner, by eu.*\nbinding  inner -> queue q, by \"\" size=2\nqueue    q\n"
    );
    assert_eq!(shell.json("trace  q")["queues"], json!(["q"]));

    shell.run("bindings delete inner q -a size=2");
    shell.fails("bindings delete inner q -a size=2", 5, "no binding");
    shell.fails("trace shop eu.new -H size=2", 6, "no queue would");
    shell.run("trace shop eu.new -H size=1");
    shell.run_all(&["bindings delete shop inner eu.* --to-exchange", "bindings add amq.fanout q"]);
    assert!(shell.run("trace shop eu.new").starts_with("no match  shop -> alternate amq.fanout\n"));
    shell.run("exchanges delete shop --if-unused");
    shell.fails("trace shop eu.new", 5, "shop");
}

#[test]
fn clock_releases_delays_and_dead_letters_go_back() {
    let shell = Shell::start();
    shell.run_all(&[
        "exchanges declare later x-delayed-message x-delayed-type=fanout",
        "queues declare work x-dead-letter-exchange= x-dead-letter-routing-key=dead",
        "queues declare dead",
        "bindings add later work",
        "publish -e later key one -H x-delay=3600000 -P expiration=3600000",
    ]);
    assert!(shell.run("exchanges delayed later").contains("due in"));
    shell.fails("test wait work 1 --timeout 1ms", 6, "still 0");
    shell.run_all(&["test advance 1h", "test wait work 1", "test advance 1h", "test wait dead 1"]);

    assert_eq!(shell.run("queues revive dead"), "moved 1\n");
    shell.run("publish work two");
    assert_eq!(shell.run("queues move work dead -n 1"), "moved 1\n");
    assert_eq!(shell.run("consume dead --all") + &shell.run("consume work --all"), "one\ntwo\n");
    shell.run("test reset");
    assert_eq!(shell.json("queues list"), json!([]));
}

#[test]
fn a_stuck_client_is_found_and_closed() {
    let shell = Shell::start();
    let mut client = Client::open(shell.server.address());
    client.declare("q");
    shell.pipe("publish q --lines", b"1\n2\n");
    assert_eq!(shell.json("diagnose q")["code"], "no_consumers");
    client.publish("typo", b"lost");
    client.message("basic.return");
    assert!(
        shell.rows("incidents")[0].ends_with("unroutable and returned: key typo at exchange \"\"")
    );

    client.call(BasicQos { prefetch_count: 1, ..Default::default() });
    client.consume("q", false);
    client.message("basic.deliver");
    let peer = client.stream().local_addr().unwrap();
    assert!(shell.rows("diagnose q").contains(&format!("held by guest@{peer} channel 1")));
    let name = format!("{peer} -> {}", shell.server.address());
    assert_eq!(shell.rows("connections list -p /"), [format!("/ {name} guest running 1")]);
    assert_eq!(shell.rows("channels list -p /"), [format!("/ {name} (1) guest 1 1 1")]);
    let consumer = &shell.rows("consumers list")[0];
    assert!(consumer.starts_with("/ ") && consumer.ends_with(&format!("{name} (1) 1 true")));

    assert!(shell.command("connections close --reason über").arg(name).status().unwrap().success());
    let Method::ConnectionClose(close) = client.method() else { panic!("it is still open") };
    assert_eq!(close.text, "CONNECTION_FORCED - über".as_bytes());
    let mut other = Client::open(shell.server.address());
    shell.run("connections close --of-user guest");
    assert_eq!(other.close_code(), 320);
}

#[test]
fn an_injected_fault_takes_effect() {
    let shell = Shell::start();
    let mut client = Client::confirming(shell.server.address(), "q");
    assert_eq!(shell.run("test fault nack"), "struck 1\n");
    client.publish("q", b"refused");
    assert_eq!(client.method().name(), "basic.nack");
    shell.fails("test fault gremlins", 2, "cancel-consumer");
    Shell { server: Server::start() }.fails("test reset", 4, "test");
}

#[test]
fn users_log_in_with_passwords_that_were_never_arguments() {
    let shell = Shell::start();
    shell.pipe("users add zoë management", "\u{feff}pä:ss word\r\n".as_bytes());
    assert_eq!(shell.status_as("zoë", "pä:ss word"), Some(0));
    shell.fails("users add zoë", 1, "exists");
    shell.fails("users add other", 1, "password is empty");

    shell.run("users set-tags zoë monitoring,policymaker");
    assert_eq!(shell.status_as("zoë", "pä:ss word"), Some(0));
    shell.pipe("users set-password zoë", b"second");
    assert_eq!(shell.status_as("zoë", "pä:ss word"), Some(4));
    shell.pipe("status -u zoë --password-file -", b"second\n");
    assert_eq!(shell.rows("users list"), ["guest administrator", "zoë monitoring,policymaker"]);

    shell.run_all(&["users delete zoë", "users add zoë administrator --no-password"]);
    assert_eq!([shell.status_as("zoë", "second"), shell.status_as("zoë", "")], [Some(4); 2]);
}

#[test]
fn settings_are_listed_exported_imported_and_deleted() {
    const SETTINGS: [(&str, &str, &str); 6] = [
        ("permissions list -p v", "v app ^app .* \"\"", "permissions delete -p v app"),
        ("permissions list-topic", "v app amq.topic a b", "permissions delete-topic -p v app"),
        ("policies list", "v cap ^q all -1 max-length=5", "policies delete -p v cap"),
        (
            "policies list --operator",
            "v cap . queues 0 expires=9",
            "policies delete -p v cap --operator",
        ),
        ("limits list", "v max-queues=7", "limits delete -p v max-queues"),
        ("limits list --users", "app max-channels=3", "limits delete max-channels --of-user app"),
    ];
    let (old, new) = (Shell::start(), Shell::start());
    old.run_all(&[
        "vhosts add v --default-queue-type quorum --description ours",
        "users add app --no-password",
        "permissions set -p v app ^app .* ",
        "permissions set-topic -p v app amq.topic a b",
        "policies set -p v cap ^q max-length=5 --priority -1",
        "policies set -p v cap . expires=9 --operator",
        "limits set -p v max-queues 7",
        "limits set max-channels 3 --of-user app",
        "queues declare clash",
    ]);
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("export.json");
    assert!(old.command("definitions export").arg(&file).status().unwrap().success());
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    new.run("queues declare clash x-max-length=1");
    let report = new.pipe("definitions import -", &fs::read(file).unwrap());
    assert!(report.starts_with(b"skipped: "), "{}", report.escape_ascii());
    assert!(new.rows("vhosts list").contains(&"v quorum 0 ours".into()));
    for (list, row, delete) in SETTINGS {
        assert!(new.rows(list).contains(&row.into()), "{list}: {:?}", new.rows(list));
        new.run(delete);
        assert!(!new.rows(list).contains(&row.into()), "{delete}");
    }
    new.run("vhosts delete v");
    new.fails("queues list -p v", 5, "v");
}

#[test]
fn a_broker_that_cannot_be_reached_is_explained() {
    let shell = Shell::start();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    shell.fails(&format!("status --api http://{closed}"), 3, &closed.to_string());
    shell.fails(&format!("status --api http://{}", shell.server.address()), 3, "no answer");
    shell.fails(&format!("status --api amqp://{closed}"), 1, "such as http://");
    shell.fails(&format!("status --api http://me:secret@{closed}"), 1, "give --user");
}

#[test]
fn https_needs_a_trusted_certificate() {
    let (ours, other) = (Authority::named("ours"), Authority::named("other"));
    let (cert, key) = (ours.path("cert.pem"), ours.path("key.pem"));
    let args = ["--https-listen", "127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key];
    let shell = Shell { server: Server::with_args(&args) };
    for (authority, status) in [(ours, 0), (other, 3)] {
        let output =
            shell.command("status --ca-file").arg(authority.path("ca.pem")).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
}

#[test]
fn completions_know_the_subcommands() {
    let script = leveret(&["completions", "bash"]).output().unwrap().stdout;
    assert!(String::from_utf8(script).unwrap().contains("set-password"));
}

#[test]
fn a_vhost_is_protected_and_given_lavinmqs_rules() {
    let shell = Shell::start();
    shell.run_all(&[
        "vhosts add v --description kept",
        "vhosts protect v",
        "vhosts set-rules v lavinmq",
    ]);
    let shown = shell.rows("vhosts show v");
    for row in ["description kept", "lavinmq_rules true", "protected_from_deletion true"] {
        assert!(shown.contains(&row.into()), "{shown:?}");
    }
    shell.fails("vhosts delete v", 1, "protected");
    shell.run_all(&["vhosts unprotect v", "vhosts delete v"]);
}

#[test]
fn a_move_that_stops_early_says_how_many_remain() {
    let shell = Shell::start();
    shell.run_all(&["queues declare from", "queues declare to x-max-length=1"]);
    shell.pipe("publish from --lines", b"1\n2\n3\n");
    shell.fails(
        "queues move from to",
        0,
        "2 remain. The rest was not moved, because the queue 'to' is full.",
    );
}

/// Starts a broker as the package or the image would, with `home` for /var/lib/leveret.
fn packaged(home: &Path, is_image: bool) -> Shell {
    let at_home = |text: &str| text.replace("/var/lib/leveret", home.to_str().unwrap());
    let mut command = leveret(&["--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
    if is_image {
        let file = at_home(include_str!("../Containerfile"));
        let pairs =
            file.lines().filter_map(|it| it.strip_prefix("ENV ")).flat_map(|it| it.split(' '));
        command.envs(pairs.filter_map(|it| it.split_once('=')));
    } else {
        let file = home.join("leveret.toml");
        fs::write(&file, at_home(include_str!("../packaging/leveret.toml"))).unwrap();
        command.env("LEVERET_CONFIG", file);
    }
    Shell { server: Server::spawn(&mut command) }
}

#[test]
fn the_package_and_the_image_make_no_guest() {
    for is_image in [false, true] {
        let home = tempfile::tempdir().unwrap();
        let shell = packaged(home.path(), is_image);
        let file = home.path().join("admin-password");
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(shell.status_as("guest", "guest"), Some(4));
        assert_eq!(shell.status_as("admin", fs::read_to_string(&file).unwrap().trim()), Some(0));
    }
}

#[test]
fn an_upgraded_package_keeps_its_users() {
    let home = tempfile::tempdir().unwrap();
    let data = home.path().join("data");
    Server::spawn(leveret(&["--listen", "127.0.0.1:0", "--data-dir"]).arg(data)).stop();
    let shell = packaged(home.path(), false);
    assert_eq!(shell.rows("users list"), ["guest administrator"]);
    assert!(!home.path().join("admin-password").exists());
}

const HOLDING: &str = "x-dead-letter-exchange=amq.direct x-dead-letter-strategy=at-least-once \
    x-overflow=reject-publish x-queue-type=quorum x-message-ttl=0";

#[test]
fn a_held_dead_letter_is_seen_moved_and_purged_and_holds_up_no_other() {
    let shell = Shell::start();
    shell.run_all(&[
        &format!("queues declare q {HOLDING}"),
        "queues declare dead",
        "queues declare saved",
        "bindings add amq.fanout q",
        "bindings add amq.direct dead live",
        "publish -e amq.fanout retired first",
        "publish -e amq.fanout retired second",
    ]);
    shell.pipe("publish -e amq.fanout live --lines", "next\n".repeat(100).as_bytes());
    shell.run("test wait dead 100");
    assert!(shell.rows("peek q").contains(&"held dead letter expired".into()));
    let diagnosis = shell.run("diagnose q");
    assert!(diagnosis.contains("amq.direct") && diagnosis.contains("retired"), "{diagnosis}");
    assert_eq!(shell.run("consume q --all"), "");
    assert_eq!(shell.run("queues move q saved -n 1"), "moved 1\n");
    assert_eq!(shell.run("consume saved --all"), "first\n");
    shell.run_all(&["queues purge q", "peek q"]);
    assert!(shell.rows("queues show q").contains(&"messages_dropped purged=1".into()));
}

#[test]
fn moved_dead_letters_wait_again_and_expired_messages_stay_dead() {
    let shell = Shell::start();
    shell.run_all(&[
        "queues declare wait x-message-ttl=60000 x-dead-letter-exchange= x-dead-letter-routing-key=work",
        "queues declare work x-message-ttl=60000 x-dead-letter-exchange= x-dead-letter-routing-key=dead",
        "queues declare dead",
        "publish work again",
    ]);
    shell.run("test advance 61s");
    shell.fails("queues move dead wait", 0, "In 'wait' a message is dead-lettered after 1m.");
    shell.run("test advance 61s");
    assert_eq!(shell.run("consume work --all"), "again\n");

    shell.run_all(&["publish dead lasting", "publish dead brief -P expiration=60000"]);
    shell.run("test advance 61s");
    assert_eq!(shell.feed("queues move dead work", b"").stdout, b"moved 1\n");
    assert_eq!(shell.run("consume work --all") + &shell.run("consume dead --all"), "lasting\n");
}

#[test]
fn dropped_messages_are_counted_and_listed() {
    let shell = Shell::start();
    shell.run_all(&[
        "queues declare q x-message-ttl=0 x-dead-letter-exchange=amq.direct",
        "publish q x",
    ]);
    shell.fails("publish -e amq.topic typo x", 6, "no queue took");
    let incidents = shell.run("incidents");
    for text in [
        "dropped from queue q for no_route: key q at exchange amq.direct",
        "unroutable over HTTP: key typo at exchange amq.topic",
    ] {
        assert!(incidents.contains(text), "{incidents}");
    }
    assert!(shell.rows("status").contains(&"dropped no_route=1".into()));
}

#[test]
fn readiness_is_checked_without_a_login() {
    let shell = Shell::start();
    shell.run_all(&[
        "users delete guest --remove-last-administrator",
        "status --ready",
        "status --ready -u nobody",
    ]);
}

#[test]
fn the_systemd_unit_waits_for_the_network_never_gives_up_and_reloads_with_a_shell_alone() {
    let unit = include_str!("../packaging/leveret.service");
    let (general, service) = unit.split_once("[Service]").unwrap();
    for line in
        ["Wants=network-online.target", "After=network-online.target", "StartLimitIntervalSec=0"]
    {
        assert!(general.lines().any(|it| it == line), "{line}");
    }
    let reload = service.lines().find_map(|it| it.strip_prefix("ExecReload=/bin/sh -c ")).unwrap();
    let server = Server::start();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &reload.trim_matches('\'').replace("$$", "$")]);
    shell.env("PATH", "/nowhere").env("MAINPID", server.id().to_string());
    assert!(shell.status().unwrap().success());
    server.log_line("SIGHUP");
}
