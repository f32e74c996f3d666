//! `leveret consume`
//!
//! The API cannot hold a message while it is printed. So the first messages are looked at, printed,
//! and only then acked. Beside another consumer that would print the other's messages too, and
//! RabbitMQ has no way to look. There a message is taken first, and published again if need be.
//! A stream is only ever looked at.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::api::{Api, Route};
use super::failure::Exit;
use super::interruption::Interruption;
use super::output::{Output, PIPE_BYTES};
use super::stream::{START_HELP, Start, StreamReader};
use super::text::{self, items, printable, warn};
use super::{Run, Session, input};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// So many messages at most, and those of so long, are printed and not yet acked.
const MAX_BATCH: u64 = 2_000;
const MAX_BATCH_TIME: Duration = Duration::from_millis(100);
/// So many go into a pipe one at a time, which is slow, but lets `head` take just those that it prints.
const SINGLE_MESSAGES: u64 = 1_000;

static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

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
        let first = route.clone().and("messages").with("count", 0);
        let mut consumer = Consumer {
            args: self,
            session,
            output: Output::new()?,
            interruption: Interruption::catch()?,
            looks_first: queue["consumers"] == 0 && session.api.get(first).is_ok(),
            batch: 1,
            drops_duplicates: queue["deduplication_keys"].is_number(),
            printed: 0,
            doubled: 0,
        };
        while self.missing(consumer.printed) > 0 {
            consumer.interruption.end_if_raised();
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
        if consumer.doubled > 0 {
            let why = format!("{} may have been handled twice", text::messages(consumer.doubled));
            return Err(Exit::ConditionNotMet.because(why));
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
        if *IS_TERMINAL && !wants_json {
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
    interruption: Interruption,
    looks_first: bool,
    /// How many to look at next. It grows while the reader keeps up.
    batch: u64,
    /// The queue would take a message that is put back for a duplicate.
    drops_duplicates: bool,
    printed: u64,
    /// How many of those were no longer there to be acked.
    doubled: u64,
}

impl Consumer<'_> {
    fn queue(&self) -> Route {
        self.session.object("queues", &self.args.queue)
    }

    /// Returns whether there was a message.
    fn next(&mut self) -> Result<bool> {
        if self.looks_first {
            let messages = self.look()?;
            let Some(first) = messages.first() else { return Ok(false) };
            let queue = self.session.api.get(self.queue())?;
            if queue["state"] == "paused" {
                return Ok(false);
            }
            // An older broker shows no ids.
            self.looks_first = queue["consumers"] == 0 && first["id"].is_string();
            if self.looks_first {
                return self.print_and_ack(&messages).map(|()| true);
            }
        }
        let request = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
        let answer = self.session.api.post(self.queue().and("get"), request)?;
        let Some(message) = items(&answer).first() else { return Ok(false) };
        self.print(message).map(|()| true).map_err(|error| self.put_back(message, &error))
    }

    /// The next messages that a consumer would get.
    fn look(&self) -> Result<Vec<Value>> {
        let (mut skip, mut count) = (0, self.batch.min(self.args.missing(self.printed)));
        loop {
            let route = self.queue().and("messages").with("skip", skip).with("count", count);
            let Value::Array(mut messages) =
                self.session.api.get(route.with("truncate", u32::MAX))?
            else {
                bail!("the API did not answer with a list");
            };
            // Held dead letters are listed last, and cannot be consumed.
            messages.retain(|it| it["held"].is_null());
            let shown = messages.len();
            messages.retain(|it| it["state"] != "expired");
            if shown == 0 || !messages.is_empty() {
                messages.truncate(self.args.missing(self.printed).min(MAX_BATCH) as usize);
                return Ok(messages);
            }
            (skip, count) = (skip + shown, MAX_BATCH.min(count * 2));
        }
    }

    fn print_and_ack(&mut self, messages: &[Value]) -> Result<()> {
        let (api, route) = (&self.session.api, self.queue().and("ack"));
        let mut printed = Printed { api, route, ids: Vec::new(), missed: Ok(0) };
        let (began, before) = (Instant::now(), self.printed);
        let outcome = self.print_batch(messages, &mut printed);
        let (count, is_slow) = (self.printed - before, began.elapsed() > MAX_BATCH_TIME);
        self.batch = if is_slow { count / 2 } else { count * 2 }.clamp(1, MAX_BATCH);
        printed.ack();
        self.doubled = printed.missed.context("printed messages may still be queued")?;
        if self.doubled > 0 {
            // Someone else takes messages too, perhaps with gets.
            self.looks_first = false;
            let count = text::messages(self.doubled);
            warn(&format!(
                "of those printed, {count} also went to another consumer or left the queue"
            ));
        }
        self.interruption.end_if_raised();
        outcome.map_err(print_error)
    }

    /// It stops early if the reader is slow, since what was looked at grows stale.
    ///
    /// A reader such as `head` takes all that is in a pipe, and may use only a part. So several messages
    /// that are written together count as printed only once it has come back for more.
    fn print_batch<'a>(&mut self, mut rest: &'a [Value], printed: &mut Printed<'a>) -> Result<()> {
        let (began, mut in_doubt) = (Instant::now(), &rest[..0]);
        while !rest.is_empty() {
            let is_over = began.elapsed() > MAX_BATCH_TIME
                || self.interruption.is_raised()
                || !matches!(printed.missed, Ok(0));
            if is_over && in_doubt.is_empty() {
                break;
            }
            let may_join = self.output.is_pipe && self.printed >= SINGLE_MESSAGES && !is_over;
            let (bytes, count) = self.join(&rest[..if may_join { rest.len() } else { 1 }])?;
            self.output.deliver(&bytes, || {
                printed.ack();
                self.interruption.end_if_raised();
            })?;
            let written = rest.split_off(..count).unwrap_or_default();
            let (sure, unsure) = written.split_at(usize::from(count == 1));
            let used = mem::replace(&mut in_doubt, unsure);
            printed.ids.extend(used.iter().chain(sure).map(|it| &it["id"]));
            self.printed += (used.len() + sure.len()) as u64;
        }
        Ok(())
    }

    /// The text of as many as a pipe takes at once, and their number. The last one always goes alone.
    fn join(&self, messages: &[Value]) -> Result<(Vec<u8>, usize)> {
        let (mut bytes, mut count) = (Vec::new(), 0);
        for message in &messages[..messages.len().max(2) - 1] {
            let text = self.args.format(message, self.session.wants_json)?;
            if count > 0 && bytes.len() + text.len() > PIPE_BYTES {
                break;
            }
            bytes.extend(text);
            count += 1;
        }
        Ok((bytes, count))
    }

    fn print(&mut self, message: &Value) -> Result<()> {
        self.output.deliver(&self.args.format(message, self.session.wants_json)?, || {})?;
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

/// The messages that have been printed, and are still in the queue.
struct Printed<'a> {
    api: &'a Api,
    route: Route,
    ids: Vec<&'a Value>,
    /// How many were not there to be acked.
    missed: Result<u64>,
}

impl Printed<'_> {
    fn ack(&mut self) {
        let ids = mem::take(&mut self.ids);
        if let (false, Ok(so_far)) = (ids.is_empty(), &self.missed) {
            let answer = self.api.post(self.route.clone(), json!({"ids": ids}));
            let acked = answer.map(|it| it["acked"].as_u64().unwrap_or(0));
            self.missed = acked.map(|acked| so_far + (ids.len() as u64).saturating_sub(acked));
        }
    }
}

fn print_error(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot print, so the rest stays in the queue: {cause}")
}
