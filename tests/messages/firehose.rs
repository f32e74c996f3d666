//! The copies in `amq.rabbitmq.trace`, where they were compared with RabbitMQ's.

use serde_json::{Value, json};

use crate::harness::{Client, Shell};

#[test]
fn a_copy_has_a_plain_timestamp_and_the_header_that_a_delivery_adds() {
    let shell = Shell::start();
    shell.run_all(&[
        "queues declare q x-queue-type=quorum",
        "queues declare log",
        "bindings add amq.rabbitmq.trace log deliver.q",
        "vhosts trace-on /",
        "publish q x -P timestamp=5",
    ]);
    for _ in 0..2 {
        let mut client = Client::open(shell.server.address());
        client.consume("q", false);
        client.message("basic.deliver");
    }
    shell.run("test wait log 2");
    let copy = shell.run("queues export log -H redelivered=1");
    let copy: Value = serde_json::from_str(&copy).unwrap();
    let number = |value: &str| json!({"type": "i32", "value": value});
    let expected = json!({
        "delivery_mode": number("2"), "timestamp": number("5"), "headers": {"x-delivery-count": 1},
    });
    assert_eq!(copy["properties"]["headers"]["properties"], expected);
}
