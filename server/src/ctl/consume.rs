//! `leveret consume`
//!
//! The API cannot hold a message while it is printed. So the first message is looked at, printed,
//! and only then taken. Beside another consumer that would print the other's messages too, and
//! RabbitMQ has no way to look. There a message is taken first, and published again if need be.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::api::Route;
use super::failure::Exit;
use super::output::Output;
use super::text::{self, items, printable};
use super::{Run, Session, input};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Consume {
    queue: String,
    /// How many to take
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1)]
    count: u64,
    /// Go on until the queue is empty, or with --wait until interrupted
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Wait for messages when the queue is empty
    #[arg(long)]
    wait: bool,
    /// Put no newline after a body
    #[arg(long, conflicts_with = "json")]
    no_newline: bool,
}

impl Run for Consume {
    fn run(self, session: &Session) -> Result<()> {
        let output = Output::new()?;
        let mut consumer =
            Consumer { args: &self, session, output, looks_first: false, printed: 0 };
        consumer.looks_first = consumer.is_alone();
        while self.all || consumer.printed < self.count {
            consumer.output.check().map_err(print_error)?;
            match consumer.next()? {
                true => {}
                false if self.wait => thread::sleep(POLL_INTERVAL),
                false if self.all => break,
                false => {
                    let (printed, count) = (consumer.printed, self.count);
                    return Err(
                        Exit::ConditionNotMet.because(format!("empty after {printed} of {count}"))
                    );
                }
            }
        }
        Ok(())
    }
}

struct Consumer<'a> {
    args: &'a Consume,
    session: &'a Session,
    output: Output,
    looks_first: bool,
    printed: u64,
}

impl Consumer<'_> {
    fn queue(&self) -> Route {
        self.session.object("queues", &self.args.queue)
    }

    /// Whether the queue can be looked at, and has no consumer.
    fn is_alone(&self) -> bool {
        let api = &self.session.api;
        api.get(self.queue().and("messages").with("count", 1).with("truncate", 0)).is_ok()
            && api.get(self.queue()).is_ok_and(|queue| queue["consumers"] == 0)
    }

    /// Returns whether there was a message.
    fn next(&mut self) -> Result<bool> {
        let mut seen = None;
        if self.looks_first {
            let first = self.queue().and("messages").with("count", 1).with("truncate", u32::MAX);
            let answer = self.session.api.get(first)?;
            // Held dead letters are listed last, and cannot be consumed.
            seen = items(&answer).first().filter(|it| it["held"].is_null()).cloned();
            let Some(message) = &seen else { return Ok(false) };
            self.print(message).map_err(print_error)?;
        }
        let request = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
        let answer = self.session.api.post(self.queue().and("get"), request)?;
        let taken = items(&answer).first();
        if seen.as_ref().zip(taken).is_some_and(|(seen, taken)| is_same(seen, taken)) {
            return Ok(true);
        }
        self.looks_first = false;
        let Some(message) = taken else { return Ok(seen.is_some()) };
        self.print(message).map(|()| true).map_err(|error| self.put_back(message, &error))
    }

    fn print(&mut self, message: &Value) -> Result<()> {
        let payload = message["payload"].as_str().unwrap_or_default();
        let wants_json = self.session.wants_json;
        let mut bytes = match message["payload_encoding"] == "base64" {
            _ if wants_json => text::json(message, false).into_bytes(),
            true => input::base64(payload.as_bytes())?,
            false => payload.into(),
        };
        if io::stdout().is_terminal() && !wants_json {
            bytes = printable(&String::from_utf8_lossy(&bytes)).into_bytes();
        }
        if !(self.args.no_newline || wants_json) {
            bytes.push(b'\n');
        }
        self.output.deliver(&bytes)?;
        self.printed += 1;
        Ok(())
    }

    fn put_back(&self, message: &Value, cause: &anyhow::Error) -> anyhow::Error {
        let mut properties = message["properties"].as_object().cloned().unwrap_or_default();
        // It would send copies to other queues.
        if let Some(headers) = properties.get_mut("headers").and_then(Value::as_object_mut) {
            headers.remove("CC");
        }
        let copy = json!({
            "routing_key": self.args.queue,
            "properties": properties,
            "payload": message["payload"],
            "payload_encoding": message["payload_encoding"],
        });
        match self.session.api.post(self.session.object("exchanges", "").and("publish"), copy) {
            Ok(answer) if answer["routed"] == true => {
                anyhow!("cannot print a message, so it is back at the end of the queue: {cause}")
            }
            _ => anyhow!("cannot print a message ({cause}) or put it back; here it is: {message}"),
        }
    }
}

fn print_error(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot print, so the rest stays in the queue: {cause}")
}

/// A delivery may add a count to the headers that a look does not show.
fn is_same(seen: &Value, taken: &Value) -> bool {
    let properties = |message: &Value| {
        let mut properties = message["properties"].as_object().cloned().unwrap_or_default();
        let headers = properties.remove("headers");
        let mut headers = headers.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
        headers.remove("x-delivery-count");
        (properties, headers)
    };
    ["payload", "exchange", "routing_key"].iter().all(|key| seen[key] == taken[key])
        && properties(seen) == properties(taken)
}
