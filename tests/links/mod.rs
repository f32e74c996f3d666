//! Shovels and federation between real brokers. The simulator judges what links do with messages.

mod commands;
mod dialling;
mod imports;
mod passwords;
mod routes;

use std::cell::RefCell;
use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::{Client, Server, body, wait_until};
use crate::http::Api;

/// That of the user `ann`. A URI must escape a part of it.
pub const PASSWORD: &str = "swordfish/42";
const ESCAPED_PASSWORD: &str = "swordfish%2F42";
/// No spelling of the password lacks this.
const SECRET: &str = "swordfish";

/// Adds a user who may do anything in the vhost `/`.
pub fn add_user(server: &Server, name: &str, tags: &str) -> Api {
    let all = json!({"/": {"configure": ".*", "write": ".*", "read": ".*"}});
    let user = json!({"password": PASSWORD, "tags": tags, "permissions": all});
    Api::guest(server).put(&format!("users/{name}"), user);
    Api::user(server, name, PASSWORD)
}

/// A broker at which `ann` can log in.
pub fn peer(args: &[&str]) -> Server {
    let server = Server::with_args(args);
    add_user(&server, "ann", "");
    server
}

pub fn uri(address: SocketAddr) -> String {
    format!("amqp://ann:{ESCAPED_PASSWORD}@{address}")
}

/// A shovel from the queue `in` to the queue `out`, which retries soon.
pub fn shovel(from: impl Into<Value>, to: impl Into<Value>) -> Value {
    json!({"value": {
        "src-uri": from.into(), "src-queue": "in", "dest-uri": to.into(), "dest-queue": "out",
        "reconnect-delay": 1,
    }})
}

pub fn put_shovel(api: &Api, name: &str, from: impl Into<Value>, to: impl Into<Value>) {
    api.put(&format!("parameters/shovel/%2F/{name}"), shovel(from, to));
}

/// Waits for a link that has this name and passes the test, and returns it.
pub fn await_link(api: &Api, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let found = RefCell::new(None);
    wait_until(&format!("the link {name} is as expected"), || {
        let all = api.get("links");
        let link = all.as_array().unwrap().iter().find(|it| it["name"] == name && holds(it));
        found.replace(link.cloned());
        link.is_some()
    });
    found.take().unwrap()
}

pub fn await_state(api: &Api, name: &str, state: &str) -> Value {
    await_link(api, name, |it| it["state"] == state)
}

/// The first error of a link.
fn await_error(api: &Api, name: &str) -> String {
    let link = await_link(api, name, |it| it["last_error"].is_object());
    link["last_error"]["text"].as_str().unwrap().into()
}

/// Publishes to the queue `in` of one broker, and takes just that from the queue `out` of another.
#[track_caller]
pub fn assert_moves(from: &Server, to: &Server, count: u64, size: usize) {
    let mut consumer = Client::confirming(to.address(), "out");
    consumer.consume("out", true);
    let mut publisher = Client::confirming(from.address(), "in");
    (0..count).for_each(|number| publisher.publish_persistent("in", &body(number, size)));
    publisher.await_confirms(count);
    for number in 0..count {
        assert!(consumer.message("basic.deliver") == body(number, size), "message {number}");
    }
    // A crash before the source has the acks would bring the messages again.
    let source = Api::guest(from);
    wait_until("the source has the acks", || source.get("queues/%2F/in")["messages"] == 0);
}

fn has_secret(bytes: impl AsRef<[u8]>) -> bool {
    bytes.as_ref().windows(SECRET.len()).any(|it| it == SECRET.as_bytes())
}
