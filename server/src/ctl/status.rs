//! `leveret status`

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::Value;

use super::api::route;
use super::failure::Exit;
use super::text::{cell, field, items, labelled};
use super::{Run, Session};

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// Exit with status 6 if publishers are blocked
    #[arg(long)]
    check: bool,
    /// Print nothing, and only check that clients are served. This needs no login
    #[arg(long, conflicts_with = "check")]
    ready: bool,
}

impl Run for Status {
    fn run(self, session: &Session) -> Result<()> {
        if self.ready {
            return session
                .api
                .get(route(&["health", "checks", "ready-to-serve-clients"]))
                .map(drop);
        }
        let overview = session.api.get(route(&["overview"]))?;
        session.show(&overview, describe)?;
        match field(&overview, "leveret.blocked.reason").as_str().filter(|_| self.check) {
            Some(reason) => {
                Err(Exit::ConditionNotMet.because(format!("publishers are blocked: {reason}")))
            }
            None => Ok(()),
        }
    }

    fn needs_login(&self) -> bool {
        !self.ready
    }
}

fn describe(overview: &Value) -> String {
    let own = &overview["leveret"];
    let number = |path: String| field(overview, &path).as_f64().unwrap_or(0.0);
    let total = |name| (name, number(format!("object_totals.{name}")).to_string());
    let depth = |name| number(format!("queue_totals.messages_{name}"));
    let rate = |name| number(format!("message_stats.{name}_details.rate"));
    let size = |name: &str| own[name].as_u64().map(ByteSize);
    let against = |name: &str, limit: &str, words: &str| {
        let both = size(name).zip(size(limit));
        both.map(|(now, limit)| format!("{now} {words} {limit}")).unwrap_or_default()
    };
    let version = match own.is_null() {
        true => format!("RabbitMQ {}", cell(&overview["rabbitmq_version"])),
        false => format!("Leveret {}", cell(&own["version"])),
    };
    let uptime = own["uptime_ms"].as_u64().map(|ms| Duration::from_secs(ms / 1000));
    let listeners = items(&overview["listeners"]).iter().map(|it| {
        format!("{} {}:{}", cell(&it["protocol"]), cell(&it["ip_address"]), cell(&it["port"]))
    });
    let (published, delivered, acked) = (rate("publish"), rate("deliver_get"), rate("ack"));
    labelled([
        ("version", version),
        ("uptime", uptime.map(|it| humantime::format_duration(it).to_string()).unwrap_or_default()),
        ("listeners", listeners.collect::<Vec<_>>().join(", ")),
        ("BLOCKED", cell(&own["blocked"]["reason"])),
        ("memory", against("memory_bytes", "memory_limit_bytes", "of")),
        ("disk", against("disk_free_bytes", "disk_free_limit_bytes", "free, and must keep")),
        total("connections"),
        total("channels"),
        total("consumers"),
        total("exchanges"),
        total("queues"),
        ("messages", format!("{} ready, {} unacked", depth("ready"), depth("unacknowledged"))),
        ("dropped", cell(&own["messages_dropped"])),
        ("dead-lettered", cell(&own["messages_dead_lettered"])),
        (
            "a second",
            format!("{published:.0} published, {delivered:.0} delivered, {acked:.0} acked"),
        ),
    ])
}
