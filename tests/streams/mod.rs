//! Streams, deduplication and pausing, as clients and operators meet them.

mod api;
mod commands;
mod imports;
mod restarts;

use leveret_core::wire::{BasicConsume, BasicQos, OwnedTable, Properties, Value};
use serde_json::json;

use crate::harness::{Client, Server};
use crate::http::Api;

/// Declares a durable queue in the default vhost.
fn declare(server: &Server, name: &str, arguments: serde_json::Value) {
    let queue = json!({"durable": true, "arguments": arguments});
    Api::guest(server).put(&format!("queues/%2F/{name}"), queue);
}

/// Publishes, and returns once the broker has answered.
fn publish(server: &Server, queue: &str, payload: &str, headers: serde_json::Value) {
    let message =
        json!({"routing_key": queue, "payload": payload, "properties": {"headers": headers}});
    Api::guest(server).post("exchanges/%2F/amq.default/publish", message);
}

/// Declares the stream `log` with the messages `m0`, `m1` and so on.
fn fill_log(server: &Server, count: u64) {
    declare(server, "log", json!({"x-queue-type": "stream"}));
    (0..count).for_each(|number| publish(server, "log", &format!("m{number}"), json!({})));
}

/// A consumer of `log` that has been promised so many messages.
fn read_log(server: &Server, tag: &str, prefetch_count: u16, arguments: &OwnedTable) -> Client {
    let (mut client, arguments) = (Client::open(server.address()), arguments.view());
    client.call(BasicQos { prefetch_count, ..Default::default() });
    client.call(BasicConsume { queue: "log", consumer_tag: tag, arguments, ..Default::default() });
    client
}

fn from_offset(offset: i64) -> OwnedTable {
    OwnedTable::new().with("x-stream-offset", Value::I64(offset))
}

/// The offset and the body of the next delivery.
fn delivery(client: &mut Client) -> (i64, String) {
    let body = String::from_utf8(client.message("basic.deliver")).unwrap();
    let headers = Properties::decode(&client.properties).unwrap().headers.unwrap();
    (headers.get("x-stream-offset").unwrap().as_integer().unwrap(), body)
}
