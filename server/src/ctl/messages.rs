//! `leveret publish` and `peek`

use std::ffi::OsString;
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};

use super::api::Route;
use super::failure::Exit;
use super::input::{self, Pair};
use super::stream::{START_HELP, Start};
use super::text::{cell, items, labelled, precise_time};
use super::{Run, Session};

#[derive(Debug, clap::Args)]
pub(crate) struct Publish {
    /// Without --exchange, the name of a queue
    routing_key: String,
    /// The body [default: standard input]
    body: Option<OsString>,
    /// The exchange to publish to
    #[arg(long, short, value_name = "NAME", default_value = "", hide_default_value = true)]
    exchange: String,
    /// A header, such as x-delay=5000; may be repeated
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = input::pair)]
    headers: Vec<Pair>,
    /// A property, such as content_type=text/plain or priority=5; may be repeated
    #[arg(long = "property", short = 'P', value_name = "KEY=VALUE", value_parser = property)]
    properties: Vec<Pair>,
    /// Do not make it persistent
    #[arg(long)]
    transient: bool,
    /// Publish each line of standard input as a message
    #[arg(long, conflicts_with = "body")]
    lines: bool,
    /// Decode the body from base64, which may have line breaks
    #[arg(long)]
    base64: bool,
}

/// Each property has one type, so `message_id=7` is a string.
fn property(text: &str) -> Result<Pair, String> {
    const STRINGS: &str = "app_id content_encoding content_type correlation_id expiration message_id reply_to type user_id";
    let (key, value) = text.split_once('=').ok_or("give KEY=VALUE")?;
    let value = match key {
        "priority" => value.parse::<u8>().or(Err("give a priority from 0 to 255"))?.into(),
        "timestamp" => value.parse::<u64>().or(Err("give the seconds since 1970"))?.into(),
        _ if STRINGS.split(' ').any(|it| it == key) => value.into(),
        _ => return Err(format!("the properties are: priority timestamp {STRINGS}")),
    };
    Ok((key.into(), value))
}

impl Run for Publish {
    fn run(self, session: &Session) -> Result<()> {
        let mut properties = input::object(self.properties);
        properties["delivery_mode"] = if self.transient { 1 } else { 2 }.into();
        if !self.headers.is_empty() {
            properties["headers"] = input::object(self.headers);
        }
        let publish = |body: &[u8]| {
            let decoded = self.base64.then(|| input::base64(body)).transpose()?;
            let body = decoded.as_deref().unwrap_or(body);
            let message = json!({
                "routing_key": self.routing_key,
                "properties": properties,
                "payload": BASE64_STANDARD.encode(body),
                "payload_encoding": "base64",
            });
            let route = session.object("exchanges", &self.exchange).and("publish");
            if session.api.post(route, message)?["routed"] != true {
                return Err(Exit::ConditionNotMet.because("no queue took the message"));
            }
            Ok(())
        };
        match self.body {
            Some(body) => publish(&body.into_vec()),
            None if self.lines => (1..).zip(io::stdin().lock().split(b'\n')).try_for_each(|it| {
                let (number, line): (u64, _) = (it.0, it.1?);
                let mut body = line.strip_suffix(b"\r").unwrap_or(&line);
                if number == 1 {
                    body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
                }
                publish(body).with_context(|| format!("stopped at line {number}"))
            }),
            None => publish(&input::read(Path::new("-"))?),
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Peek {
    queue: String,
    #[arg(long, value_name = "PLACE", help = START_HELP, value_parser = Start::parse)]
    #[arg(allow_hyphen_values = true, conflicts_with = "skip")]
    from: Option<Start>,
    #[command(flatten)]
    window: Window,
}

impl Run for Peek {
    fn run(self, session: &Session) -> Result<()> {
        self.window.show(session, session.object("queues", &self.queue).and("messages"), self.from)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Window {
    /// How many to show
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    count: u64,
    /// How many to pass over first
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: u64,
    /// Cut each body to this size
    #[arg(long, value_name = "BYTES", default_value_t = 50_000)]
    truncate: u64,
}

impl Window {
    pub(super) fn show(
        self,
        session: &Session,
        messages: Route,
        from: Option<Start>,
    ) -> Result<()> {
        let Self { count, skip, truncate } = self;
        // One answer holds at most 10,000 messages or 16 MiB.
        let mut found = Vec::new();
        while let missing @ 1.. = count.saturating_sub(found.len() as u64) {
            // Retention shifts the places in a stream, and not its offsets.
            let route = match Start::after(&found).or(from.clone()) {
                Some(start) => start.add_to(messages.clone()),
                None => messages.clone().with("skip", skip.saturating_add(found.len() as u64)),
            };
            let page = session.api.get(route.with("count", missing).with("truncate", truncate))?;
            if items(&page).is_empty() {
                break;
            }
            found.extend_from_slice(items(&page));
        }
        session.show(&found.into(), |messages| {
            let each =
                (skip..).zip(items(messages)).map(|(index, it)| describe(index + 1, it, truncate));
            each.collect::<Vec<_>>().join("\n")
        })
    }
}

fn describe(place: u64, message: &Value, truncate: u64) -> String {
    let due = message["due_in_ms"].as_u64().map(Duration::from_millis);
    let mut facts = match &message["offset"] {
        Value::Null => vec![("message", place.to_string())],
        offset => vec![("offset", cell(offset)), ("arrived", precise_time(&message["arrived_at"]))],
    };
    facts.extend(due.map(|it| ("due in", humantime::format_duration(it).to_string())));
    facts.push(("held dead letter", cell(&message["held"])));
    facts.extend(["exchange", "routing_key", "redelivered"].map(|key| (key, cell(&message[key]))));
    let properties = message["properties"].as_object().into_iter().flatten();
    facts.extend(properties.map(|(key, value)| (key.as_str(), cell(value))));
    let body = if message["payload_encoding"] == "base64" { "body, base64" } else { "body" };
    let bytes = message["payload_bytes"].as_u64().unwrap_or(0);
    let cut =
        if bytes > truncate { format!(", cut to {truncate} by --truncate") } else { "".into() };
    facts.extend([("bytes", format!("{bytes}{cut}")), (body, cell(&message["payload"]))]);
    labelled(facts)
}
