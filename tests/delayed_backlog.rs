//! Delayed messages are limited by the disk, not by memory.

use leveret_core::wire::*;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::harness::{Client, Data, body};

const MESSAGES: u64 = 1_000_000;
const BODY_BYTES: usize = 100;
const HOUR_MS: i64 = 3_600_000;
const LIMIT_MIB: u64 = 32;

#[test]
#[ignore = "a measurement, which takes minutes without optimisation"]
fn a_million_delayed_messages_fit_under_the_smallest_memory_limit() {
    let (data, limit) = (Data::default(), format!("--memory-limit={LIMIT_MIB}MiB"));
    let server = data.serve_with(&[&limit]);
    let mut client = Client::confirming(server.address(), "q");
    let arguments = OwnedTable::new().with("x-delayed-type", Value::text("fanout"));
    client.call(ExchangeDeclare {
        exchange: "later",
        kind: "x-delayed-message",
        durable: true,
        arguments: arguments.view(),
        ..Default::default()
    });
    client.call(QueueBind { queue: "q", exchange: "later", ..Default::default() });

    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut publish = |client: &mut Client, number, delay_ms| {
        let delay = Value::I64(delay_ms + random.random_range(0..delay_ms));
        let headers = OwnedTable::new().with("x-delay", delay);
        let properties = Properties { headers: Some(headers.view()), ..Default::default() };
        client.publish_with("later", "", &body(number, BODY_BYTES), properties);
    };
    for number in 1..=MESSAGES {
        publish(&mut client, number, HOUR_MS);
        if number % 20_000 == 0 {
            client.await_confirms(number);
        }
    }
    let fill_mib = server.peak_memory_bytes() >> 20;
    server.crash();

    // One that is due soon does not wait for the million.
    let server = data.serve_with(&[&limit]);
    let mut client = Client::open(server.address());
    publish(&mut client, 0, 1);
    client.consume("q", true);
    assert_eq!(client.message("basic.deliver"), body(0, BODY_BYTES));

    let (restart_mib, disk_bytes) = (server.peak_memory_bytes() >> 20, data.size_bytes());
    println!("peak MiB: {fill_mib} filling, {restart_mib} after a crash; {disk_bytes} B on disk");
    assert!(disk_bytes > MESSAGES * BODY_BYTES as u64);
    // The limit is for messages and buffers. With the program itself, the promise is 1.5 times it.
    assert!(fill_mib.max(restart_mib) < LIMIT_MIB * 3 / 2);
}
