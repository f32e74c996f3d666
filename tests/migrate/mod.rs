//! `leveret migrate` between two Leverets. `tests/management/migrate` does it from a real RabbitMQ.

mod lavinmq;
mod messages;
mod runs;

use std::process::{Child, Command, Output, Stdio};

use leveret_core::wire::Properties;
use serde_json::{Value, json};

use crate::harness::{Client, Shell, body, leveret};
use crate::http::{Api, column};

struct Brokers {
    old: Shell,
    new: Shell,
    old_api: Api,
    new_api: Api,
    /// Where the command finds the old one.
    from: String,
}

impl Brokers {
    fn start() -> Self {
        let (old, new) = (Shell::start(), Shell::start());
        let (old_api, new_api) = (Api::guest(&old.server), Api::guest(&new.server));
        Self { from: format!("http://{}", old.server.http_address()), old, new, old_api, new_api }
    }

    fn client(&self) -> Client {
        Client::open(self.old.server.address())
    }

    /// Declares a queue at the source, with numbered messages.
    fn fill(&self, queue: &str, arguments: Value, count: u64) {
        self.old_api
            .put(&format!("queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
        let mut client = self.client();
        (0..count)
            .for_each(|it| client.publish_with("", queue, &body(it, 16), Properties::default()));
        client.depth(queue);
    }

    fn command(&self, args: &[&str]) -> Command {
        let to = format!("http://{}", self.new.server.http_address());
        let mut command = leveret(&["migrate", "--from", &self.from, "--to", &to]);
        command
            .args(args)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Returns the JSON of a run that must end with this status.
    #[track_caller]
    fn migrate(&self, args: &[&str], status: i32) -> Value {
        report(self.command(args).arg("--json").output().unwrap(), status)
    }

    fn new_bodies(&self, queue: &str) -> Vec<String> {
        let messages = self.new_api.get(&format!("queues/%2F/{queue}/messages?count=10000"));
        serde_json::from_value(column(&messages, "payload")).unwrap()
    }
}

#[track_caller]
fn report(output: Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Some fields of a queue's line in a report.
#[track_caller]
fn line(report: &Value, queue: &str, fields: &str) -> Value {
    let line = report["queues"].as_array().unwrap().iter().find(|it| it["queue"] == queue);
    let line = line.unwrap_or_else(|| panic!("no {queue} in {report}"));
    fields.split(' ').map(|it| line[it].clone()).collect()
}

fn bodies(numbers: impl Iterator<Item = u64>) -> Vec<String> {
    numbers.map(|it| String::from_utf8(body(it, 16)).unwrap()).collect()
}

/// A count of a queue in the vhost `/`, or 0 if there is no such queue.
fn count(api: &Api, queue: &str, field: &str) -> u64 {
    api.send(&format!("GET /api/queues/%2F/{queue}"), "").json()[field].as_u64().unwrap_or(0)
}

fn stream() -> Value {
    json!({"x-queue-type": "stream"})
}

/// A run that a failing test does not leave behind.
struct Running(Option<Child>);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    fn interrupt(mut self) -> Output {
        let child = self.0.take().unwrap();
        let script = format!("kill -s INT {}", child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        child.wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}
