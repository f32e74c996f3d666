//! The file, the variables and the flags, and what a starting broker announces.

use std::fs;
use std::process::Command;

use leveret_core::wire::{ConnectionTune, Method};
use tempfile::TempDir;

use crate::harness::{Client, Server, failure, leveret};

const SERVE: &str = "in_memory = true\nlisten = ['127.0.0.1:0']\n";

/// A directory with `leveret.toml` in it.
struct Setup(TempDir);

impl Setup {
    fn new(text: &str) -> Self {
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("leveret.toml"), text).unwrap();
        Self(directory)
    }

    fn command(&self, args: &[&str], variables: &[(&str, &str)]) -> Command {
        let mut command = leveret(args);
        command.env("LEVERET_CONFIG", self.0.path().join("leveret.toml"));
        command.envs(variables.iter().copied());
        command
    }

    /// What `leveret config` prints, or its error.
    fn show(&self, flags: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
        let output = self.command(&["config"], variables).args(flags).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

fn assert_contains(text: &str, parts: &[&str]) {
    let text = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}

fn log_in(server: &Server, user: &str, password: &str) -> Option<ConnectionTune> {
    let mut client = Client::connect(server.address());
    client.log_in(user, password);
    if let Method::ConnectionTune(tune) = client.method() { Some(tune) } else { None }
}

#[test]
fn flags_override_variables_and_those_the_file() {
    let setup = Setup::new(&format!("{SERVE}heartbeat = 1\nchannel_max = 1\nframe-max = '9KiB'"));
    let variables = [("LEVERET_HEARTBEAT", "2"), ("LEVERET_CHANNEL_MAX", "2")];
    let server = Server::spawn(&mut setup.command(&["--heartbeat", "3s"], &variables));
    let expected = ConnectionTune { heartbeat: 3, channel_max: 2, frame_max: 9216 };
    assert_eq!(log_in(&server, "guest", "guest"), Some(expected));
    assert_contains(
        &setup.show(&["--heartbeat", "3s"], &variables).unwrap(),
        &[
            "heartbeat = \"3s\" # the command line",
            "channel_max = \"2\" # LEVERET_CHANNEL_MAX",
            "leveret.toml\", line 5",
            "max_message_size = \"128MiB\" # the default",
        ],
    );
}

#[test]
fn later_source_overrides_a_conflicting_setting() {
    let setup = Setup::new("in_memory = true");
    assert_contains(&setup.show(&["--data-dir", "d"], &[]).unwrap(), &["in_memory = false"]);
    let off = [("LEVERET_IN_MEMORY", "no")];
    assert_contains(&setup.show(&[], &off).unwrap(), &["data_dir = \"./leveret-data\""]);
    let shown = setup.show(&["--in-memory"], &[("LEVERET_DATA_DIR", "d")]).unwrap();
    assert_contains(&shown, &["in_memory = true", "# data_dir is not set"]);
}

#[test]
fn printed_configuration_loads_as_itself() {
    let values = |shown: &str| -> Vec<String> {
        let lines = shown.lines().filter_map(|line| line.split_once(" # "));
        lines.map(|(setting, _)| setting.trim().into()).collect()
    };
    let shown = Setup::new("no_http = true\nin_memory = true").show(&[], &[]).unwrap();
    assert_eq!(values(&Setup::new(&shown).show(&[], &[]).unwrap()), values(&shown));
}

#[test]
fn mistakes_name_the_file_the_line_and_what_is_allowed() {
    for (line, parts) in [
        ("memory_limt = '1GiB'", ["unknown key", "did you mean memory_limit?"]),
        ("[cluster]", ["unknown key", "listen, tls_listen"]),
        ("memory_limit = 'lots'", ["bad memory_limit", "such as 65536"]),
        ("log_format = 'xml'", ["bad log_format", "text, json"]),
        ("channel_max = 0", ["bad channel_max", "1..=65535"]),
        ("consumer_timeout = 1800", ["bad consumer_timeout", "its unit"]),
        ("test_controls = 'maybe'", ["bad test_controls", "true or false"]),
        ("heartbeat = [1, 2]", ["bad heartbeat", "no array"]),
        ("data_dir = 'd'", ["cannot be used with in_memory", "line 2"]),
        ("in-memory = true", ["set already", "line 2"]),
        ("default_password = swordfish", ["not TOML", "quoted"]),
    ] {
        let error = Setup::new(&format!("#\nin_memory = true\n{line}")).show(&[], &[]).unwrap_err();
        assert_contains(&error, &["leveret.toml\", line 3", parts[0], parts[1]]);
        assert!(!error.contains("swordfish"), "{error}");
    }
}

#[test]
fn variables_are_checked_like_flags_and_unknown_ones_are_ignored() {
    let setup = Setup::new("");
    let error = setup.show(&[], &[("LEVERET_FRAME_MAX", "1")]).unwrap_err();
    assert_contains(&error, &["LEVERET_FRAME_MAX: bad frame_max", "from 8.0 KiB"]);
    let variables = [("LEVERET_PORT", "x"), ("LEVERET_HEARTBEAT", ""), ("LEVERET_DATADIR", "d")];
    let shown = setup.show(&[], &variables).unwrap();
    assert_contains(&shown, &["did you mean LEVERET_DATA_DIR?"]);
    assert_eq!(shown.matches("warning").count(), 1, "{shown}");
}

#[test]
fn file_from_windows_with_other_scripts_loads() {
    let text = format!("\u{feff}{SERVE}default_user = 'Зоя'\ndefault_password = '合言葉'\n");
    let server = Server::spawn(&mut Setup::new(&text.replace('\n', "\r\n")).command(&[], &[]));
    assert!(log_in(&server, "Зоя", "合言葉").is_some());
}

#[test]
fn relative_paths_start_at_the_file() {
    let setup = Setup::new("listen = '127.0.0.1:0'\ndata_dir = 'data'");
    Server::spawn(&mut setup.command(&[], &[])).stop();
    assert!(setup.0.path().join("data").is_dir());
}

#[test]
fn rabbitmq_variables_replace_guest_and_stay_secret() {
    let variables = [("RABBITMQ_DEFAULT_USER", "app"), ("RABBITMQ_DEFAULT_PASS", "swordfish")];
    let setup = Setup::new(SERVE);
    let server = Server::spawn(&mut setup.command(&[], &variables));
    assert!(log_in(&server, "app", "swordfish").is_some());
    assert!(log_in(&server, "guest", "guest").is_none());
    let shown = setup.show(&[], &variables).unwrap();
    assert_contains(&shown, &["default_password is from RABBITMQ_DEFAULT_PASS"]);
    assert!(!shown.contains("swordfish") && !server.start_log.contains("swordfish"));
}

#[test]
fn json_log_is_one_object_a_line() {
    let server = Server::with_args(&["--log-format", "json"]);
    Client::connect(server.address()).log_in("\"}\n", "wrong");
    let line: serde_json::Value = serde_json::from_str(&server.log_line("refused")).unwrap();
    assert_eq!(line["level"], "WARN");
    assert!(line["timestamp"].is_string() && line["message"].is_string());
}

#[test]
fn ready_line_has_the_real_ports() {
    let server = Server::start();
    assert_eq!(server.ready["amqp_url"], format!("amqp://{}", server.address()));
    assert_eq!(server.ready["amqp_port"], server.address().port());
    assert_eq!(server.ready["pid"], server.id());
    std::net::TcpStream::connect(server.http_address()).unwrap();
    assert!(Server::with_args(&["--no-http"]).ready.get("http_port").is_none());
}

#[test]
fn test_controls_are_announced_and_stay_on_loopback() {
    assert_contains(&Server::with_args(&["--test-controls"]).start_log, &["test controls are on"]);
    for flag in ["--listen", "--http-listen"] {
        let error = failure(&["config", "--test-controls", flag, "0.0.0.0:0"]);
        assert_contains(&error, &["cannot listen on 0.0.0.0:0"]);
    }
}

#[test]
fn definitions_are_there_for_the_first_client_or_stop_the_start() {
    let setup = Setup::new(&format!("{SERVE}definitions = 'definitions.json'"));
    let define = |vhost: &str| {
        let text =
            format!(r#"{{"queues": [{{"vhost": "{vhost}", "name": "q", "durable": true}}]}}"#);
        fs::write(setup.0.path().join("definitions.json"), text).unwrap();
    };
    define("/");
    let server = Server::spawn(&mut setup.command(&[], &[]));
    assert_eq!(Client::open(server.address()).depth("q"), 0);
    define("absent");
    let output = setup.command(&[], &[]).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty());
    assert_contains(&String::from_utf8_lossy(&output.stderr), &["cannot import", "absent"]);
}

#[test]
fn chaos_is_logged_and_summed_up() {
    let server = Server::with_args(&["--chaos", "5", "--chaos-faults", "nack=1"]);
    assert_contains(&server.start_log, &["seed 5", "nack=1"]);
    let mut client = Client::confirming(server.address(), "q");
    client.publish("q", b"");
    assert_eq!(client.method().name(), "basic.nack");
    server.log_line("chaos: nack at publish 1 to queue \"q\"");
    drop(client);
    server.signal("TERM");
    server.log_line("chaos summary for seed 5: 1 faults, nack 1");
}

#[test]
fn systemd_is_notified_when_the_broker_is_ready() {
    let setup = Setup::new(SERVE);
    let path = setup.0.path().join("notify");
    let socket = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
    socket.set_read_timeout(Some(crate::harness::TIMEOUT)).unwrap();
    let _server = Server::spawn(setup.command(&[], &[]).env("NOTIFY_SOCKET", path));
    let mut message = [0; 7];
    socket.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
}

#[test]
fn packaged_file_is_valid_and_names_every_key_for_production() {
    let packaged = include_str!("../packaging/leveret.toml");
    let shown = Setup::new(packaged).show(&[], &[]).unwrap();
    let keys = shown.lines().map(|line| line.trim_start_matches("# ").split_once(' ').unwrap().0);
    let missing: Vec<_> = keys.filter(|key| !packaged.contains(&format!("{key} = "))).collect();
    assert_eq!(missing, ["test_controls", "chaos", "chaos_faults"]);
}
