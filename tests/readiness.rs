//! Edge-triggered polling. A forgotten edge shows as a hang, and one never cleared as a spin.

use std::io::Write;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use leveret_core::client::{Event, Heartbeats, Options};
use leveret_core::wire::{PROTOCOL_HEADER, QueueDeclare};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use socket2::SockRef;

use crate::harness::{Client, Server};

fn noise(seed: u64, size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

#[test]
fn body_larger_than_every_buffer_comes_back_whole() {
    let server = Server::start();
    let mut client = Client::open(server.address());
    client.declare("q");
    client.consume("q", true);
    let body = noise(1, 48 << 20);
    client.publish("q", &body);
    assert!(client.message("basic.deliver") == body);
    server.wait_until_asleep();
}

#[test]
fn burst_of_connections_is_accepted_after_one_readiness_event() {
    let server = Server::start();
    server.signal("STOP");
    let mut clients: Vec<_> = (0..120).map(|_| Client::connect(server.address())).collect();
    server.signal("CONT");
    for client in clients.iter_mut().rev() {
        client.log_in("guest", "guest");
        assert_eq!(client.method().name(), "connection.tune");
    }
}

#[test]
fn backlog_of_many_slices_is_delivered_and_requeued_with_no_more_input() {
    const COUNT: u32 = 100_000;
    let server = Server::start();
    let mut publisher = Client::open(server.address());
    publisher.declare("q");
    (0..COUNT).for_each(|n| publisher.publish("q", &n.to_be_bytes()));
    assert_eq!(publisher.declare("q"), COUNT);

    for _ in 0..2 {
        let mut consumer = Client::open(server.address());
        consumer.consume("q", false);
        (0..COUNT).for_each(|n| assert_eq!(consumer.message("basic.deliver"), n.to_be_bytes()));
    }
}

#[test]
fn stalled_consumer_leaves_the_backlog_queued_and_later_gets_all_of_it() {
    const COUNT: u64 = 2_000;
    const SIZE_BYTES: usize = 16 << 10;
    let server = Server::start();
    let mut consumer = Client::open(server.address());
    consumer.declare("q");
    consumer.consume("q", true);

    let mut publisher = Client::open(server.address());
    (0..COUNT).for_each(|n| publisher.publish("q", &noise(n, SIZE_BYTES)));
    publisher.declare("q");
    server.wait_until_asleep();
    assert!(u64::from(publisher.declare("q")) > COUNT / 2);

    (0..COUNT).for_each(|n| assert!(consumer.message("basic.deliver") == noise(n, SIZE_BYTES)));
}

#[test]
fn flood_does_not_starve_another_client() {
    let server = Server::start();
    let (mut flooder, mut other) = (Client::open(server.address()), Client::open(server.address()));
    let done = AtomicBool::new(false);
    other.declare("q");
    thread::scope(|scope| {
        scope.spawn(|| {
            flooder.publish("q", b"the flood has begun");
            while !done.load(Ordering::Relaxed) {
                for _ in 0..10_000 {
                    flooder.send(QueueDeclare { queue: "q", no_wait: true, ..Default::default() });
                }
                flooder.flush();
            }
        });
        let round_trips = scope.spawn(|| {
            while other.declare("q") == 0 {}
            (0..100).for_each(|_| assert_eq!(other.declare("q"), 1));
        });
        let outcome = round_trips.join();
        done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

/// A client that the broker has stopped reading, because it does not read its returned messages.
struct Paused {
    client: Client,
    observer: Client,
    /// How many messages were returned, and how many sent to the queue `marks`.
    count: u32,
}

impl Paused {
    fn new(server: &Server) -> Self {
        let mut client = Client::open(server.address());
        let mut observer = Client::open(server.address());
        observer.declare("marks");
        for count in 1..10_000 {
            client.publish("nowhere", &[0; 8 << 10]);
            client.publish("marks", b"");
            client.flush();
            // Each round trip is a turn of the loop, in which a socket that is not paused is read.
            if (0..100).all(|_| observer.declare("marks") < count) {
                server.wait_until_asleep();
                return Self { client, observer, count };
            }
        }
        panic!("the broker never stopped reading");
    }
}

#[test]
fn reading_resumes_with_no_new_bytes() {
    let server = Server::start();
    let Paused { mut client, mut observer, count } = Paused::new(&server);
    observer.consume("marks", true);
    (0..count).for_each(|_| assert_eq!(client.message("basic.return").len(), 8 << 10));
    (0..count).for_each(|_| assert_eq!(observer.message("basic.deliver"), b""));
}

#[test]
fn hang_up_while_paused_is_noticed_and_loses_nothing() {
    let server = Server::start();
    let Paused { mut client, mut observer, count } = Paused::new(&server);
    client.publish("marks", b"last words");
    client.flush();
    client.stream().shutdown(Shutdown::Write).unwrap();
    server.log_line(&format!("{} closed", client.name()));
    assert_eq!(observer.declare("marks"), count + 1);
}

#[test]
fn reset_while_paused_is_noticed() {
    let server = Server::start();
    let Paused { client, .. } = Paused::new(&server);
    let name = client.name();
    SockRef::from(client.stream()).set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    assert!(server.log_line(&format!("{name} closed")).contains("without connection.close"));
    server.wait_until_asleep();
}

#[test]
fn messages_sent_just_before_hanging_up_all_arrive() {
    const COUNT: u32 = 200_000;
    let server = Server::start();
    let mut publisher = Client::open(server.address());
    publisher.declare("q");
    (0..COUNT).for_each(|_| publisher.publish("q", b"x"));
    publisher.flush();
    let name = publisher.name();
    drop(publisher);
    server.log_line(&format!("{name} closed"));
    assert_eq!(Client::open(server.address()).declare("q"), COUNT);
}

#[test]
fn request_that_arrives_with_the_fin_is_answered() {
    let server = Server::start();
    let mut client = Client::open(server.address());
    server.signal("STOP");
    client.send(QueueDeclare { queue: "q", ..Default::default() });
    client.flush();
    client.stream().shutdown(Shutdown::Write).unwrap();
    server.signal("CONT");
    assert_eq!(client.method().name(), "queue.declare-ok");
    assert_eq!(client.rest(), b"");
}

#[test]
fn last_bytes_reach_a_peer_that_is_still_sending() {
    let server = Server::start();
    let mut client = Client::connect(server.address());
    client.stream().write_all(&vec![b'?'; 16 << 20]).unwrap();
    assert_eq!(client.rest(), PROTOCOL_HEADER);
}

#[test]
fn timers_fire_on_a_silent_socket() {
    let server = Server::start();
    let heartbeats = Heartbeats::Both { timeout_s: 1 };
    let mut client =
        Client::open_with(server.address(), Options { heartbeats, ..Options::default() });
    assert_eq!(client.event(), Event::Heartbeat);
    assert!(server.log_line(&format!("{} closed", client.name())).contains("missed heartbeats"));
}
