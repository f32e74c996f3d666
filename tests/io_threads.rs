//! Sockets that are served by I/O threads. CI also runs the other tests of sockets with those on.

use std::net::Shutdown;
use std::{fs, thread};

use leveret_core::client::{Event, Heartbeats, Options};
use leveret_core::wire::QueueDeclare;

use crate::harness::{Client, Server, failure};

fn numbered(number: u32, size_bytes: usize) -> Vec<u8> {
    number.to_be_bytes().repeat(size_bytes / 4)
}

#[test]
fn clients_on_different_threads_keep_their_order_and_the_recording_replays() {
    const CLIENTS: usize = 7;
    const COUNT: u32 = 300;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("recording");
    let server = Server::with_args(&["--io-threads", "3", "--record", path.to_str().unwrap()]);
    let size_bytes = |number| [4, 1_000, 20_000][number as usize % 3];
    thread::scope(|scope| {
        for nth in 0..CLIENTS {
            let (mut publisher, mut consumer) =
                (Client::open(server.address()), Client::open(server.address()));
            let queue = format!("q{nth}");
            consumer.declare(&queue);
            consumer.consume(&queue, true);
            scope.spawn(move || {
                (0..COUNT).for_each(|n| publisher.publish(&queue, &numbered(n, size_bytes(n))));
                publisher.declare(&queue);
            });
            scope.spawn(move || {
                for number in 0..COUNT {
                    assert!(
                        consumer.message("basic.deliver") == numbered(number, size_bytes(number))
                    );
                }
            });
        }
    });
    server.stop();
    let replay = leveret_sim::replay(&fs::read(path).unwrap()[..], false).unwrap();
    assert!(replay.outcome.violation.is_none());
}

#[test]
fn consumers_that_do_not_read_leave_the_backlog_queued_and_hold_up_nobody() {
    const COUNT: u32 = 1_500;
    const SIZE_BYTES: usize = 16 << 10;
    let server = Server::with_args(&["--io-threads", "1"]);
    let [mut stalled, mut other] = [(); 2].map(|()| Client::open(server.address()));
    stalled.declare("q");
    stalled.consume("q", true);
    (0..COUNT).for_each(|n| other.publish("q", &numbered(n, SIZE_BYTES)));
    other.declare("q");
    server.wait_until_asleep();
    assert!(other.declare("q") > COUNT / 2);

    other.declare("own");
    other.consume("own", true);
    other.publish("own", &numbered(7, 4 << 20));
    assert!(other.message("basic.deliver") == numbered(7, 4 << 20));
    (0..COUNT).for_each(|n| assert!(stalled.message("basic.deliver") == numbered(n, SIZE_BYTES)));
}

/// A second broker's heartbeats are the test's clock: six of them outlast the first one's timeout.
#[test]
fn broker_that_has_stood_still_reads_heartbeats_before_it_misses_them() {
    let (server, clock) = (Server::with_args(&["--io-threads", "2"]), Server::start());
    let open = |server: &Server| {
        let heartbeats = Heartbeats::Both { timeout_s: 1 };
        Client::open_with(server.address(), Options { heartbeats, ..Options::default() })
    };
    let (mut client, mut ticks) = (open(&server), open(&clock));
    server.signal("STOP");
    for _ in 0..6 {
        assert_eq!(ticks.event(), Event::Heartbeat);
    }
    client.send(QueueDeclare { queue: "q", ..Default::default() });
    client.flush();
    server.signal("CONT");
    loop {
        if let Event::Method { method, .. } = client.event() {
            break assert_eq!(method.name(), "queue.declare-ok");
        }
    }
    assert_eq!(client.event(), Event::Heartbeat);
}

#[test]
fn too_many_threads_are_refused() {
    assert!(failure(&["--io-threads", "65"]).contains("--io-threads"));
}

/// They are more than the core takes in one input.
#[test]
fn requests_that_arrive_with_the_fin_are_all_answered() {
    const COUNT: usize = 600;
    let server = Server::with_args(&["--io-threads", "1"]);
    let mut client = Client::open(server.address());
    server.signal("STOP");
    (0..COUNT).for_each(|_| client.send(QueueDeclare { queue: "q", ..Default::default() }));
    client.flush();
    client.stream().shutdown(Shutdown::Write).unwrap();
    server.signal("CONT");
    (0..COUNT).for_each(|_| assert_eq!(client.method().name(), "queue.declare-ok"));
}
