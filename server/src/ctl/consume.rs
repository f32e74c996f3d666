//! `leveret consume`
//!
//! The API cannot hold a message while it is printed. So the first message is looked at, printed,
//! and only then taken. Beside another consumer that would print the other's messages too, and
//! RabbitMQ has no way to look. There a message is taken first, and published again if need be.
//! A stream is only ever looked at.

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};

use super::api::Route;
use super::failure::Exit;
use super::output::Output;
use super::stream::{START_HELP, Start, StreamReader};
use super::text::{self, items, printable};
use super::{Run, Session, input};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Consume {
    queue: String,
    #[arg(long, value_name = "PLACE", help = format!("{START_HELP} [default: first]"))]
    #[arg(value_parser = Start::parse, allow_hyphen_values = true)]
    from: Option<Start>,
    /// How many to take
    #[arg(long, short = 'n', value_name = "N", default_value_t = 1)]
    count: u64,
    /// Go on until the queue is empty or the stream ends, or with --wait until interrupted
    #[arg(long, conflicts_with = "count")]
    all: bool,
    /// Wait for messages when there are no more
    #[arg(long)]
    wait: bool,
    /// Put no newline after a body
    #[arg(long, conflicts_with = "json")]
    no_newline: bool,
}

impl Run for Consume {
    fn run(self, session: &Session) -> Result<()> {
        let route = session.object("queues", &self.queue);
        let queue = session.api.get(route.clone())?;
        let printed = if queue["type"] == "stream" {
            self.read_stream(session, route, &queue)?
        } else {
            ensure!(self.from.is_none(), "--from is for streams, and '{}' is none", self.queue);
            self.take_messages(session, route, &queue)?
        };
        if !self.all && printed < self.count {
            let count = self.count;
            return Err(Exit::ConditionNotMet.because(format!("empty after {printed} of {count}")));
        }
        Ok(())
    }
}

impl Consume {
    /// How many more are wanted.
    fn missing(&self, printed: u64) -> u64 {
        if self.all { u64::MAX } else { self.count - printed }
    }

    /// Returns how many it has printed.
    fn take_messages(&self, session: &Session, route: Route, queue: &Value) -> Result<u64> {
        let first = route.clone().and("messages").with("count", 1).with("truncate", 0);
        let is_alone = queue["consumers"] == 0 && queue["state"] != "paused";
        let mut consumer = Consumer {
            args: self,
            session,
            output: Output::new()?,
            looks_first: is_alone && session.api.get(first).is_ok(),
            drops_duplicates: queue["deduplication_keys"].is_number(),
            printed: 0,
        };
        while self.missing(consumer.printed) > 0 {
            consumer.output.check().map_err(print_error)?;
            match consumer.next()? {
                true => {}
                false if self.wait => thread::sleep(POLL_INTERVAL),
                false if session.api.get(route.clone())?["state"] == "paused" => {
                    let why = "the queue is paused; `leveret queues resume` lets it deliver again";
                    return Err(Exit::ConditionNotMet.because(why));
                }
                false => break,
            }
        }
        Ok(consumer.printed)
    }

    /// Returns how many it has printed.
    fn read_stream(&self, session: &Session, route: Route, stream: &Value) -> Result<u64> {
        let end = stream["next_offset"].as_u64();
        let end = end.context("this broker's API cannot read a stream; use an AMQP client")?;
        let start = self.from.clone().unwrap_or(Start::Offset(0));
        let mut reader = StreamReader::new(route.and("messages"), start, end, self.wait);
        let (output, mut printed) = (Output::new()?, 0);
        while let missing @ 1.. = self.missing(printed) {
            output.check()?;
            let messages = reader.read(&session.api, missing)?;
            let lines = messages.iter().map(|it| self.format(it, session.wants_json));
            let mut out = io::stdout().lock();
            out.write_all(&lines.collect::<Result<Vec<_>>>()?.concat())?;
            out.flush()?;
            printed += messages.len() as u64;
            match messages.is_empty() {
                true if self.wait => thread::sleep(POLL_INTERVAL),
                true => break,
                false => {}
            }
        }
        Ok(printed)
    }

    fn format(&self, message: &Value, wants_json: bool) -> Result<Vec<u8>> {
        let payload = message["payload"].as_str().unwrap_or_default();
        let mut bytes = match message["payload_encoding"] == "base64" {
            _ if wants_json => text::json(message, false).into_bytes(),
            true => input::base64(payload.as_bytes())?,
            false => payload.into(),
        };
        if io::stdout().is_terminal() && !wants_json {
            bytes = printable(&String::from_utf8_lossy(&bytes)).into_bytes();
        }
        if !(self.no_newline || wants_json) {
            bytes.push(b'\n');
        }
        Ok(bytes)
    }
}

struct Consumer<'a> {
    args: &'a Consume,
    session: &'a Session,
    output: Output,
    looks_first: bool,
    /// The queue would take a message that is put back for a duplicate.
    drops_duplicates: bool,
    printed: u64,
}

impl Consumer<'_> {
    fn queue(&self) -> Route {
        self.session.object("queues", &self.args.queue)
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
        self.output.deliver(&self.args.format(message, self.session.wants_json)?)?;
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
        let route = self.session.object("exchanges", "").and("publish");
        let is_back = !self.drops_duplicates
            && self.session.api.post(route, copy).is_ok_and(|answer| answer["routed"] == true);
        if is_back {
            anyhow!("cannot print a message, so it is back at the end of the queue: {cause}")
        } else {
            anyhow!("cannot print a message ({cause}) or put it back; here it is: {message}")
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
