//! What a data directory keeps across stops and kills, and what it lets go.

mod directory;

use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, Sender};
use std::{fs, thread};

use leveret_core::wire::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::harness::{Client, Data, Server, TIMEOUT, body, failure, leveret, wait_until};

const SMALL_MEMORY: [&str; 2] = ["--memory-limit", "32MiB"];

fn keeps_what_is_durable(end: fn(Server)) {
    let data = Data::default();
    let server = data.serve();
    let mut client = Client::confirming(server.address(), "q");
    let (queue, exchange) = ("q", "events");
    client.call(ExchangeDeclare { exchange, kind: "topic", durable: true, ..Default::default() });
    client.call(QueueBind { queue, exchange, routing_key: b"a.*", ..Default::default() });
    client.declare("transient");
    client.publish_persistent("q", b"first");
    client.publish("q", b"transient");
    client.publish_persistent("q", &body(1, 300_000));
    client.await_confirms(3);
    drop(client);
    end(server);

    let server = data.serve();
    let mut client = Client::open(server.address());
    client.publish_with(exchange, "a.b", b"routed", Properties::default());
    assert!(client.drain("q") == [b"first".to_vec(), body(1, 300_000), b"routed".to_vec()]);
    client.send(QueueDeclare { queue: "transient", passive: true, ..Default::default() });
    assert_eq!(client.close_code(), 404);
}

#[test]
fn stop_keeps_durable_topology_and_persistent_messages() {
    keeps_what_is_durable(Server::stop);
}

#[test]
fn kill_keeps_durable_topology_and_persistent_messages() {
    keeps_what_is_durable(Server::crash);
}

#[test]
fn after_a_stop_acked_messages_stay_gone_and_unacked_ones_are_redelivered() {
    let data = Data::with_messages(3, 16);
    let server = data.serve();
    let mut client = Client::open(server.address());
    for _ in 0..2 {
        client.call(BasicGet { queue: "q", ..Default::default() });
    }
    client.send(BasicAck { delivery_tag: 1, multiple: false });
    assert_eq!(client.depth("q"), 1);
    drop(client);
    server.stop();

    let server = data.serve();
    let mut client = Client::open(server.address());
    for (number, redelivered) in [(1, true), (2, false)] {
        let reply = client.call(BasicGet { queue: "q", ..Default::default() });
        assert!(matches!(reply, Method::BasicGetOk(ok) if ok.redelivered == redelivered));
        assert_eq!(client.content(), body(number, 16));
    }
}

/// Publishes from `first` on until the broker dies, and returns the first number not confirmed.
fn publish_until_killed(
    mut client: Client,
    (queue, size): (&str, usize),
    first: u64,
    progress: &Sender<usize>,
) -> u64 {
    let window = (1_000_000 / size as u64).min(500);
    let (mut sent, mut confirmed) = (0, 0);
    loop {
        while sent < confirmed + window {
            client.publish_persistent(queue, &body(first + sent, size));
            sent += 1;
        }
        let Ok(tag) = client.confirm() else { return first + confirmed };
        progress.send((tag - confirmed) as usize * size).unwrap();
        confirmed = tag;
    }
}

#[test]
fn kills_under_load_lose_no_confirmed_message() {
    const QUEUES: [(&str, usize); 3] = [("tiny", 16), ("middling", 3_000), ("large", 200_000)];
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let data = Data::default();
    let mut confirmed = [0; QUEUES.len()];
    for _ in 0..8 {
        // With so little memory the kills fall among page writes and checkpoints.
        let server = data.serve_with(&SMALL_MEMORY);
        let (progress, confirmed_bytes) = mpsc::channel();
        thread::scope(|scope| {
            for (queue, confirmed) in QUEUES.into_iter().zip(&mut confirmed) {
                let mut client = Client::confirming(server.address(), queue.0);
                let (depth, progress) = (client.depth(queue.0), &progress);
                assert!(depth >= *confirmed, "{queue:?} has {depth} of {confirmed} confirmed");
                scope.spawn(move || {
                    *confirmed = publish_until_killed(client, queue, depth, progress)
                });
            }
            let mut bytes_to_go: usize = random.random_range(1..24 << 20);
            while bytes_to_go > 0 {
                let bytes = confirmed_bytes.recv_timeout(TIMEOUT).unwrap();
                bytes_to_go = bytes_to_go.saturating_sub(bytes);
            }
            server.crash();
        });
    }

    assert!(data.run("check").contains("is sound"));
    let server = data.serve();
    for ((queue, size), confirmed) in QUEUES.into_iter().zip(confirmed) {
        let bodies = Client::open(server.address()).drain(queue);
        assert!(confirmed > 0 && bodies.len() as u64 >= confirmed, "{queue}");
        for (number, found) in (0..).zip(bodies) {
            assert!(found == body(number, size), "message {number} of {queue} is wrong");
        }
    }
}

#[test]
fn backlog_may_be_far_larger_than_memory() {
    let data = Data::default();
    let server = data.serve_with(&SMALL_MEMORY);
    // Most of this is the code of a debug build.
    let idle_bytes = server.peak_memory_bytes();
    let url = format!("amqp://{}", server.address());
    for mode in [&["--fill", "deep", "--size", "1000"][..], &["--drain", "deep"]] {
        let mut bench = leveret(&["bench", "--url", &url, "--queues", "3", "--messages", "200000"]);
        let output = bench.args(mode).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let growth_bytes = server.peak_memory_bytes() - idle_bytes;
    assert!(growth_bytes < 32 << 20, "{growth_bytes}");
}

#[test]
fn one_old_message_does_not_pin_what_flows_past_it() {
    let data = Data::default();
    let server = data.serve_with(&SMALL_MEMORY);
    let mut keeper = Client::confirming(server.address(), "old");
    let mut client = Client::confirming(server.address(), "busy");
    for number in 0..800 {
        if number == 400 {
            keeper.publish_persistent("old", b"still here");
            keeper.await_confirms(1);
        }
        client.publish_persistent("busy", &body(number, 100_000));
        client.flush();
    }
    client.await_confirms(800);
    assert!(data.size_bytes() > 80_000_000);
    assert_eq!(client.drain("busy").len(), 800);
    wait_until("the space is back", || data.size_bytes() < 2_000_000);
    assert_eq!(server.deleted_files_held_open(), 0);

    server.crash();
    let server = data.serve();
    assert_eq!(Client::open(server.address()).drain("old"), [b"still here"]);
}

#[test]
fn second_process_is_refused_by_name() {
    let data = Data::default();
    let server = data.serve();
    for error in [failure(&data.serve_args()), data.fail("check"), data.fail("repair")] {
        assert!(error.contains(data.name()) && error.contains("in use"), "{error}");
    }
    assert_eq!(Client::confirming(server.address(), "q").depth("q"), 0);
}

#[test]
fn default_directory_is_private_and_in_memory_makes_none() {
    let place = tempfile::tempdir().unwrap();
    let serve = |args: &[&str]| {
        Server::spawn(leveret(&["--listen", "127.0.0.1:0"]).args(args).current_dir(&place)).stop();
    };
    serve(&["--in-memory"]);
    assert_eq!(fs::read_dir(&place).unwrap().count(), 0);
    for (args, path) in [(&[][..], "leveret-data"), (&["--data-dir", "a/b/"], "a/b")] {
        serve(args);
        let mode = fs::metadata(place.path().join(path)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
    }
}

#[test]
fn wrong_path_is_named() {
    let data = Data::default();
    assert!(data.fail("check").contains(data.name()));
    fs::create_dir(&data.path).unwrap();
    assert!(data.fail("repair").contains("holds no Leveret data"));
    fs::remove_dir(&data.path).unwrap();
    fs::write(&data.path, "a file").unwrap();
    let error = failure(&data.serve_args());
    assert!(error.contains(data.name()) && error.contains("not a directory"), "{error}");
}
