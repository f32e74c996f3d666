//! `leveret queues export`

use std::io::{self, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::interruption::Interruption;
use super::search::Source;
use super::selection::Conditions;
use super::slices::Slices;
use super::text::{escape_json, messages};
use super::{Run, Session};

const BATCH: u64 = 2_000;

#[derive(Debug, clap::Args)]
pub(crate) struct Export {
    #[command(flatten)]
    source: Source,
    /// At most this many [default: all that are there now]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Deserialize)]
struct Slice<'a> {
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
}

/// Its parts stay text, because a parsed object has lost the order of its keys.
#[derive(Deserialize, Serialize)]
struct Message<'a> {
    #[serde(skip_serializing)]
    state: &'a str,
    exchange: &'a RawValue,
    routing_key: &'a RawValue,
    properties: &'a RawValue,
    payload: &'a RawValue,
    payload_encoding: &'a str,
}

impl Run for Export {
    fn run(self, session: &Session) -> Result<()> {
        let (interruption, mut request) = (Interruption::catch()?, self.conditions.request()?);
        (request["exact"], request["truncate"]) = (true.into(), u32::MAX.into());
        let route = self.source.search_route(session);
        let mut slices = Slices::new(&session.api, route, request, "exporting");
        // An import would bring them back to life.
        let leaves_expired = !self.conditions.names_ids_or_states();
        let (most, mut printed, mut expired) = (self.count.unwrap_or(u64::MAX), 0, 0);
        while !slices.is_done && printed < most && !interruption.is_raised() {
            let incomplete = format!("the export is incomplete, with {}", messages(printed));
            interruption.set_report(incomplete.clone());
            let answer = slices.next_unparsed(BATCH.min(most - printed));
            let answer =
                answer.map_err(|it| if printed > 0 { it.context(incomplete) } else { it })?;
            let mut lines = String::with_capacity(answer.len());
            for message in serde_json::from_slice::<Slice>(&answer)?.messages {
                if leaves_expired && message.state == "expired" {
                    expired += 1;
                } else {
                    lines += &escape_json(serde_json::to_string(&message)?);
                    lines.push('\n');
                    printed += 1;
                }
            }
            slices.bar.suspend(|| io::stdout().write_all(lines.as_bytes()))?;
        }
        slices.bar.finish_and_clear();
        if !slices.is_done && printed < most {
            interruption
                .set_report(format!("the export is incomplete, with {}", messages(printed)));
            interruption.end_if_raised();
        }
        if expired > 0 {
            eprintln!("left out {} whose time is up; see --state expired", messages(expired));
        }
        Ok(())
    }
}
