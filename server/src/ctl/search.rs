//! `leveret queues search` and `deaths`

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Route;
use super::failure::Exit;
use super::interruption::Interruption;
use super::messages::describe;
use super::selection::Conditions;
use super::slices::Slices;
use super::text::{items, table_of};
use super::{Run, Session};

const EXCERPT_CHARACTERS: usize = 60;

#[derive(Debug, clap::Args)]
pub(crate) struct Source {
    /// A queue or a stream
    name: String,
    /// NAME is a delayed exchange
    #[arg(long)]
    delayed: bool,
}

impl Source {
    pub(super) fn search_route(&self, session: &Session) -> Route {
        match self.delayed {
            true => session.object("exchanges", &self.name).and("delayed").and("search"),
            false => session.object("queues", &self.name).and("search"),
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Search {
    #[command(flatten)]
    source: Source,
    /// Stop after this many matches; 0 counts them all
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20)]
    count: u64,
    /// Show each message as `peek` does, instead of a line for each
    #[arg(long)]
    full: bool,
    /// Cut each body to this size
    #[arg(long, value_name = "BYTES", default_value_t = 50_000)]
    truncate: u64,
    #[command(flatten)]
    conditions: Conditions,
}

impl Run for Search {
    fn run(self, session: &Session) -> Result<()> {
        let (interruption, mut request) = (Interruption::catch()?, self.conditions.request()?);
        request["truncate"] = self.truncate.into();
        let route = self.source.search_route(session);
        let mut slices = Slices::new(&session.api, route, request, "searching");
        let matched = if self.count == 0 {
            let groups = slices.count(&interruption, |_| false)?;
            let matched: u64 = groups.values().map(|it| it.count).sum();
            session.show(&json!({"matched": matched}), |_| format!("{matched}\n"))?;
            matched
        } else {
            self.list(session, &mut slices, &interruption)?
        };
        interruption.set_report(slices.how_far());
        interruption.end_if_raised();
        if matched == 0 {
            let why = format!("no message matches, {}", slices.how_far());
            return Err(Exit::ConditionNotMet.because(why));
        } else if !slices.is_done {
            eprintln!("stopped {}; a larger --count may find more", slices.how_far());
        }
        Ok(())
    }
}

impl Search {
    /// Returns how many it has shown.
    fn list(&self, session: &Session, slices: &mut Slices, stop: &Interruption) -> Result<u64> {
        let mut found = Vec::new();
        while !slices.is_done && (found.len() as u64) < self.count && !stop.is_raised() {
            let slice = slices.next(self.count - found.len() as u64)?;
            found.extend_from_slice(items(&slice["messages"]));
        }
        slices.bar.finish_and_clear();
        let count = found.len() as u64;
        session.show(&found.into(), |found| match items(found) {
            [] => String::new(),
            found if self.full => {
                let each = (1..).zip(found).map(|(place, it)| describe(place, it, self.truncate));
                each.collect::<Vec<_>>().join("\n")
            }
            found => table(found),
        })?;
        Ok(count)
    }
}

fn table(messages: &[Value]) -> String {
    let row = |it: &Value| {
        let payload = it["payload"].as_str().unwrap_or_default();
        let mut body: String = payload.chars().take(EXCERPT_CHARACTERS).collect();
        if it["payload_encoding"] == "base64" {
            body = "(binary)".into();
        } else if Some(body.len() as u64) < it["payload_bytes"].as_u64() {
            body += "...";
        }
        json!({
            "id": it["id"], "offset": it["offset"], "state": it["state"],
            "died_in": it["death"]["queue"], "died_of": it["death"]["reason"],
            "routing_key": it["routing_key"], "message_id": it["properties"]["message_id"],
            "bytes": it["payload_bytes"], "body": body,
        })
    };
    let rows: Vec<_> = messages.iter().map(row).collect();
    let columns = "id offset state died_in died_of routing_key message_id bytes body".split(' ');
    let used = columns.filter(|name| rows.iter().any(|row| !row[name].is_null()));
    table_of(&rows, &used.collect::<Vec<_>>())
}

#[derive(Debug, clap::Args)]
pub(crate) struct Deaths {
    /// A dead-letter queue
    name: String,
    #[command(flatten)]
    conditions: Conditions,
}

impl Run for Deaths {
    fn run(self, session: &Session) -> Result<()> {
        let (interruption, request) = (Interruption::catch()?, self.conditions.request()?);
        let route = session.object("queues", &self.name).and("search");
        let mut slices = Slices::new(&session.api, route, request, "counting");
        let mut groups = Vec::from_iter(slices.count(&interruption, |_| false)?);
        groups.sort_by_key(|(_, sum)| Reverse(sum.count));
        let rows = groups.into_iter().map(|(kind, sum)| {
            let (queue, reason) = kind.death.unzip();
            json!({
                "died_in": queue, "died_of": reason, "state": kind.state,
                "count": sum.count, "bytes": sum.bytes,
            })
        });
        let columns = ["count", "died_in", "died_of", "state", "bytes"];
        session.show(&rows.collect(), |rows| table_of(items(rows), &columns))?;
        interruption.set_report(slices.how_far());
        interruption.end_if_raised();
        Ok(())
    }
}
