//! The flight recorder, and `leveret recording save`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use leveret_core::recording::{
    BLOCK_HEAD_BYTES, BlockHead, Checkpoint, Ending, Entry, Format, PREAMBLE_BYTES,
};
use leveret_core::wire::{self, OwnedTable, Properties, QueueDeclare};
use leveret_sim::ReplayError;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Client, Server, failure, leveret, login, wait_until};
use crate::http::Api;

const MIB: usize = 1 << 20;

fn start() -> (Server, TempDir) {
    (Server::with_args(&["--flight-recorder", "1MiB"]), TempDir::new().unwrap())
}

fn save_from(url: &str, directory: &TempDir, args: &[&str]) -> Command {
    let mut command = leveret(&["recording", "save", "--api", url]);
    command.args(args).env_clear().current_dir(directory);
    command
}

fn save(server: &Server, directory: &TempDir, args: &[&str]) -> Output {
    save_from(server.ready["http_url"].as_str().unwrap(), directory, args).output().unwrap()
}

fn fetch(server: &Server, directory: &TempDir) -> Vec<u8> {
    let output = save(server, directory, &["-"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn assert_fails(output: Output, status: i32, words: &str) {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    assert!(holds(&output.stderr, words), "{output:?}");
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

fn file_count(directory: &TempDir) -> usize {
    fs::read_dir(directory).unwrap().count()
}

/// The checkpoint and the ending of a file whose blocks must all be intact.
fn read(file: &[u8]) -> (Option<Checkpoint>, Ending) {
    let format = Format::of_preamble(&file[..PREAMBLE_BYTES]).unwrap();
    let (mut rest, mut payloads) = (&file[PREAMBLE_BYTES..], Vec::new());
    while let Some((&head, after)) = rest.split_first_chunk::<BLOCK_HEAD_BYTES>() {
        let payload;
        (payload, rest) = after.split_at(BlockHead(head).payload_bytes().unwrap() as usize);
        BlockHead(head).check(payload).unwrap();
        payloads.push(format.upgrade(payload.into(), payloads.is_empty()).unwrap());
    }
    let entries: Vec<_> =
        payloads[1..].iter().flat_map(|it| Entry::parse_all(it).unwrap()).collect();
    let Some(&Entry::End(ending)) = entries.last() else { panic!("it has no end") };
    (if let Entry::Checkpoint(it) = &entries[0] { Some((**it).clone()) } else { None }, ending)
}

/// Publishes about so many MiB to a queue that drops them, and waits until they are read.
fn flood(client: &mut Client, mib: usize) {
    let arguments = OwnedTable::new().with("x-max-length", wire::Value::I32(0));
    client.call(QueueDeclare { queue: "sink", arguments: arguments.view(), ..Default::default() });
    // In a header, since the recorder leaves most of a body out.
    let headers = OwnedTable::new().with("filler", wire::Value::text(&".".repeat(10_000)));
    let properties = Properties { headers: Some(headers.view()), ..Default::default() };
    (0..mib * 100).for_each(|_| client.publish_with("", "sink", b"", properties));
    client.declare("q");
}

#[test]
fn young_brokers_recording_is_private_and_replays() {
    let directory = TempDir::new().unwrap();
    let server =
        Server::with_args(&["--flight-recorder", "1MiB", "--default-password", "swordfish"]);
    let mut client = Client::open_with(server.address(), login("guest", "swordfish", "/"));
    client.declare("q");
    client.publish("q", b"a body");
    assert_eq!(client.declare("q"), 1);

    let mut command = save_from(server.ready["http_url"].as_str().unwrap(), &directory, &["a.rec"]);
    let output = command.env("LEVERET_API_PASSWORD", "swordfish").output().unwrap();
    assert!(holds(&output.stdout, "it starts with the broker"), "{output:?}");
    assert!(
        server.log_line("audit: recording.fetched").ends_with("by user \"guest\" from 127.0.0.1")
    );
    let path = directory.path().join("a.rec");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let file = fs::read(path).unwrap();
    assert!(holds(&file, "a body") && !holds(&file, "swordfish"));
    let replay = leveret_sim::replay(&file[..], true).unwrap();
    assert_eq!((&replay.outcome.violation, replay.ending), (&None, Some(Ending::Saved)));
    assert!(replay.outcome.trace().contains("queue.declare-ok"));
    assert_eq!(file_count(&directory), 1);
}

#[test]
fn old_input_gives_way_to_a_checkpoint_beside_a_whole_recording() {
    let directory = TempDir::new().unwrap();
    let whole = directory.path().join("whole.rec");
    let server =
        Server::with_args(&["--flight-recorder", "1MiB", "--record", whole.to_str().unwrap()]);
    let mut client = Client::open(server.address());
    client.declare("q");
    client.publish("q", b"first words");
    flood(&mut client, 3);
    client.publish("sink", b"last words");
    client.declare("q");

    let file = fetch(&server, &directory);
    assert!((MIB / 2..=MIB).contains(&file.len()), "{}", file.len());
    assert!(holds(&file, "last words") && !holds(&file, "first words"));
    let (Some(checkpoint), Ending::Saved) = read(&file) else { panic!("no checkpoint") };
    let backlog = &checkpoint.backlogs[0];
    assert_eq!((&*backlog.name, backlog.messages, backlog.body_bytes), ("q", 1, 11));
    assert_eq!(checkpoint.connections[0].peer, client.stream().local_addr().unwrap());
    let refusal = leveret_sim::replay(&file[..], false).unwrap_err();
    assert!(matches!(refusal, ReplayError::StartsAtCheckpoint));

    drop(client);
    server.stop();
    let replay = leveret_sim::replay(fs::File::open(whole).unwrap(), false).unwrap();
    assert_eq!((replay.outcome.violation, replay.ending), (None, Some(Ending::Stopped)));
}

#[test]
fn long_bodies_take_little_room_once_the_start_is_gone() {
    let (server, directory) = start();
    let mut client = Client::open(server.address());
    flood(&mut client, 2);
    for number in 0..100 {
        client.publish("sink", format!("number {number}.{:>60000}", "the end").as_bytes());
    }
    client.declare("q");
    let file = fetch(&server, &directory);
    assert!(holds(&file, "number 0.") && holds(&file, "number 99.") && !holds(&file, "the end"));
    assert_eq!(read(&file).1, Ending::Saved);
}

#[test]
fn parameters_value_stays_out_also_after_a_restart() {
    let (data, directory) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    for is_first in [true, false] {
        let mut command = leveret(&["--listen", "127.0.0.1:0", "--flight-recorder", "1MiB"]);
        let server = Server::spawn(command.arg("--data-dir").arg(data.path()));
        if is_first {
            let value = json!({"value": {"uri": "amqp://me:swordfish@localhost"}});
            Api::guest(&server).put("global-parameters/upstream", value);
        }
        let file = fetch(&server, &directory);
        assert!(holds(&file, "upstream") && !holds(&file, "swordfish") && read(&file).0.is_some());
        server.stop();
    }
}

#[test]
fn input_that_does_not_fit_starts_the_recording_anew() {
    let (server, directory) = start();
    Client::open(server.address()).declare("q");
    let message = json!({"routing_key": "q", "payload": "x".repeat(2 * MIB)});
    Api::guest(&server).post("exchanges/%2F/amq.default/publish", message);
    server.log_line("a single input needs over a quarter of its size");
    let (checkpoint, ending) = read(&fetch(&server, &directory));
    assert_eq!((checkpoint.unwrap().backlogs[0].messages, ending), (1, Ending::Saved));
}

#[test]
fn topology_that_does_not_fit_pauses_the_recorder_and_not_the_broker() {
    let (server, directory) = start();
    let mut client = Client::open(server.address());
    (0..1500).for_each(|number| _ = client.declare(&format!("{number:0200}")));
    // How much that takes depends on when the next checkpoint is allowed.
    let is_paused = || {
        flood(&mut Client::open(server.address()), 1);
        let output = save(&server, &directory, &["a.rec", "--force", "--json"]);
        serde_json::from_slice::<Value>(&output.stdout).map_or(true, |it| it["paused"] == true)
    };
    wait_until("the recorder pauses", is_paused);
    server.log_line("the flight recorder pauses until its next checkpoint");
    assert_eq!(client.declare("q"), 0);
}

#[test]
fn reader_that_stalls_holds_up_neither_traffic_nor_the_next_save() {
    let directory = TempDir::new().unwrap();
    let server = Server::with_args(&["--flight-recorder", "32MiB"]);
    let mut client = Client::open(server.address());
    flood(&mut client, 32);
    let _stalled = Api::guest(&server).start("GET /api/recording", 0);
    server.log_line("audit: recording.fetched");
    flood(&mut client, 40);
    assert_eq!(read(&fetch(&server, &directory)).1, Ending::Saved);
    server.log_line("was cut off");
}

#[test]
fn existing_file_is_replaced_only_by_force() {
    let (server, directory) = start();
    let path = directory.path().join("a.rec");
    fs::write(&path, "precious").unwrap();
    assert_fails(save(&server, &directory, &["a.rec"]), 1, "replace it with --force");
    assert_fails(save(&server, &directory, &[".", "--force"]), 1, "not a plain file");
    assert_fails(save(&server, &directory, &["missing/a.rec"]), 1, "cannot write");
    assert_eq!(fs::read(&path).unwrap(), b"precious");
    assert!(save(&server, &directory, &["a.rec", "--force"]).status.success());
    assert_eq!(read(&fs::read(&path).unwrap()), (None, Ending::Saved));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn save_says_how_to_switch_the_recorder_on() {
    let directory = TempDir::new().unwrap();
    assert_fails(save(&Server::start(), &directory, &["a.rec"]), 5, "--flight-recorder SIZE");
    assert_eq!(file_count(&directory), 0);
}

#[test]
fn save_that_breaks_off_or_is_interrupted_leaves_no_file() {
    for is_interrupted in [false, true] {
        let (listener, directory) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), TempDir::new().unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut command = save_from(&url, &directory, &["a.rec"]);
        let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
        let (mut socket, _) = listener.accept().unwrap();
        BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
        let half = "HTTP/1.1 200 OK\r\nleveret-recording: {}\r\ncontent-length: 8\r\n\r\nhalf";
        socket.write_all(half.as_bytes()).unwrap();
        assert_eq!(file_count(&directory), 1);
        if is_interrupted {
            let script = format!("kill -s TERM {}", child.id());
            assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
            assert_eq!(child.wait().unwrap().code(), None);
        } else {
            drop(socket);
            assert_fails(child.wait_with_output().unwrap(), 3, "broke off");
        }
        assert_eq!(file_count(&directory), 0);
    }
}

#[test]
fn directory_for_a_panic_is_checked_at_the_start() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    for path in [file, directory.path().join("missing")] {
        let flags = "--in-memory --listen 127.0.0.1:0 --flight-recorder 1MiB --flight-recorder-dir";
        let args: Vec<_> = flags.split(' ').chain(path.to_str()).collect();
        assert!(failure(&args).contains("a panic could not leave its flight recording"));
    }
}
