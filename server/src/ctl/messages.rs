//! `leveret peek`

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::api::Route;
use super::stream::{START_HELP, Start};
use super::text::{cell, items, labelled, precise_time};
use super::{Run, Session};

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

pub(super) fn describe(place: u64, message: &Value, truncate: u64) -> String {
    let due = message["due_in_ms"].as_u64().map(Duration::from_millis);
    let mut facts = match &message["offset"] {
        Value::Null => vec![("message", place.to_string())],
        offset => vec![("offset", cell(offset)), ("arrived", precise_time(&message["arrived_at"]))],
    };
    facts.push(("id", cell(&message["id"])));
    if !matches!(message["state"].as_str(), Some("ready" | "held" | "delayed")) {
        facts.push(("state", cell(&message["state"])));
    }
    facts.extend(due.map(|it| ("due in", humantime::format_duration(it).to_string())));
    facts.push(("held dead letter", cell(&message["held"])));
    if message["held"].is_null() {
        let death = &message["death"];
        facts.extend([("died in", cell(&death["queue"])), ("died of", cell(&death["reason"]))]);
    }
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
