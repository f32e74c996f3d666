//! What an operator asks of the API and the command line: history, previews, and why things go wrong.

mod diagnosis;
mod history;
mod names;
mod previews;

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Client, Shell, wait_until};
use crate::http::Api;

fn start() -> (Shell, Api) {
    let shell = Shell::start();
    let guest = Api::guest(&shell.server);
    (shell, guest)
}

/// Declares a queue, and publishes to it.
fn fill(shell: &Shell, queue: &str, arguments: Value, messages: usize) {
    Api::guest(&shell.server).put(&format!("queues/%2F/{queue}"), json!({"arguments": arguments}));
    publish(shell, queue, messages);
}

fn publish(shell: &Shell, queue: &str, messages: usize) {
    let mut client = Client::open(shell.server.address());
    (0..messages).for_each(|_| client.publish(queue, b"m"));
    client.depth(queue);
}

/// For what takes seconds, such as the next sample, and is not worth asking for often.
fn wait_long(what: &str, holds: impl Fn() -> bool) {
    wait_until(what, || {
        thread::sleep(Duration::from_millis(100));
        holds()
    });
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
