//! `leveret diagnose`, `trace` and `incidents`

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::failure::Exit;
use super::input::{self, Pair};
use super::text::{cell, items, labelled, table_of, time};
use super::{Run, Session};

#[derive(Debug, clap::Args)]
pub(crate) struct Diagnose {
    queue: String,
}

impl Run for Diagnose {
    fn run(self, session: &Session) -> Result<()> {
        let diagnosis = session.api.get(session.object("queues", &self.queue).and("diagnosis"))?;
        session.show(&diagnosis, |it| {
            let oldest = &it["oldest_unacked"];
            let holder = oldest["age_ms"].as_u64().map(|ms| {
                labelled([
                    (
                        "oldest unacked",
                        humantime::format_duration(Duration::from_millis(ms)).to_string(),
                    ),
                    ("held by", client(&oldest["client"])),
                    ("consumer", cell(&oldest["consumer_tag"])),
                ])
            });
            format!("{}\n{}", cell(&it["sentence"]), holder.unwrap_or_default())
        })
    }
}

/// Such as `app@10.0.0.7:51234 channel 1 (billing)`.
fn client(client: &Value) -> String {
    if client.is_null() {
        return "-".into();
    }
    let [user, peer, channel, name] =
        ["user", "peer", "channel", "name"].map(|it| cell(&client[it]));
    let name = if client["name"] == "" { String::new() } else { format!(" ({name})") };
    format!("{user}@{peer} channel {channel}{name}")
}

#[derive(Debug, clap::Args)]
pub(crate) struct Trace {
    /// '' is the default exchange
    exchange: String,
    #[arg(default_value = "", hide_default_value = true)]
    routing_key: String,
    /// A header of the message; may be repeated
    #[arg(long = "header", short = 'H', value_name = "KEY=VALUE", value_parser = input::pair)]
    headers: Vec<Pair>,
}

impl Run for Trace {
    fn run(self, session: &Session) -> Result<()> {
        let message =
            json!({"routing_key": self.routing_key, "headers": input::object(self.headers)});
        let route = session.object("exchanges", &self.exchange).and("trace");
        let trace = session.api.post(route, message)?;
        session.show(&trace, describe_route)?;
        let refusing =
            items(&trace["full_queues"]).iter().filter(|it| it["overflow"] != "drop-head");
        let obstacle = if trace["internal"] == true {
            "the exchange is internal, so a publish to it would be refused"
        } else if items(&trace["queues"]).is_empty() {
            "no queue would get the message"
        } else if refusing.count() > 0 {
            "a full queue would refuse the message"
        } else {
            return Ok(());
        };
        Err(Exit::ConditionNotMet.because(obstacle))
    }
}

fn describe_route(trace: &Value) -> String {
    let alternates = items(&trace["alternates"]).iter().map(|it| {
        ("no match", format!("{} -> alternate {}", cell(&it["exchange"]), cell(&it["alternate"])))
    });
    let bindings = items(&trace["bindings"]).iter().map(|it| {
        let [from, kind, to, key, arguments] =
            ["source", "destination_type", "destination", "routing_key", "arguments"]
                .map(|key| cell(&it[key]));
        ("binding", format!("{from} -> {kind} {to}, by {key} {arguments}"))
    });
    let full = items(&trace["full_queues"]).iter();
    let full: HashMap<_, _> = full.map(|it| (it["queue"].as_str(), &it["sentence"])).collect();
    let queues = items(&trace["queues"]).iter().map(|it| match full.get(&it.as_str()) {
        Some(sentence) => ("FULL queue", format!("{}  {}", cell(it), cell(sentence))),
        None => ("queue", cell(it)),
    });
    let delay = [("delayed in", cell(&trace["delayed_in"]))];
    labelled(delay.into_iter().chain(alternates).chain(bindings).chain(queues))
}

#[derive(Debug, clap::Args)]
pub(crate) struct Incidents {}

impl Run for Incidents {
    fn run(self, session: &Session) -> Result<()> {
        let report = session.api.get(session.all("incidents").with("report", true))?;
        session.show(&report["incidents"], |incidents| {
            let rows: Vec<_> = items(incidents).iter().map(incident_row).collect();
            let table = table_of(&rows, &["time", "vhost", "count", "first", "client", "incident"]);
            format!("{table}The list goes back to {}.\n", time(&report["since"]))
        })
    }
}

fn incident_row(incident: &Value) -> Value {
    let [exchange, key, code, text] =
        ["exchange", "routing_key", "code", "text"].map(|it| cell(&incident[it]));
    let outcome = if incident["returned"] == true { "returned" } else { "dropped" };
    let what = match incident["kind"].as_str() {
        Some("unroutable") if incident["protocol"] == "http" => {
            format!("unroutable over HTTP: key {key} at exchange {exchange}")
        }
        Some("dropped") => {
            let [reason, queue] = ["reason", "queue"].map(|it| cell(&incident[it]));
            let place = if incident["delayed"] == true { "delayed exchange" } else { "queue" };
            let route = match incident["exchange"].is_null() {
                true => String::new(),
                false => format!(": key {key} at exchange {exchange}"),
            };
            format!("dropped from {place} {queue} for {reason}{route}")
        }
        Some("unroutable") => format!("unroutable and {outcome}: key {key} at exchange {exchange}"),
        _ => format!("{code} {text}"),
    };
    json!({
        "time": time(&incident["at"]),
        "first": time(&incident["first_at"]),
        "vhost": incident["vhost"],
        "count": incident["count"],
        "client": client(&incident["client"]),
        "incident": what,
    })
}
