//! `leveret bindings`

use anyhow::Result;
use serde_json::{Value, json};

use super::api::{Route, route};
use super::failure::Exit;
use super::input::{self, Pair};
use super::session::Listing;
use super::text::items;
use super::{Run, Session};

const COLUMNS: &str = "vhost source routing_key destination_type destination arguments";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List bindings, those of the default exchange included
    List(Listing),
    /// Bind a queue or an exchange to an exchange
    Add(Binding),
    /// Delete the binding that has this key and these arguments
    Delete(Binding),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Binding {
    /// The exchange that messages come from
    source: String,
    /// The queue that they go to
    destination: String,
    /// The binding's key or pattern
    #[arg(default_value = "", hide_default_value = true)]
    key: String,
    /// An argument, such as x-match=any; may be repeated
    #[arg(long = "argument", short, value_name = "KEY=VALUE", value_parser = input::pair)]
    arguments: Vec<Pair>,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
}

impl Binding {
    /// The route of all bindings between its two ends, and what tells it from the others.
    fn locate(self, session: &Session) -> (Route, Value) {
        let kind = if self.to_exchange { "e" } else { "q" };
        let ends = ["bindings", session.vhost(), "e", &self.source, kind, &self.destination];
        (route(&ends), json!({"routing_key": self.key, "arguments": input::object(self.arguments)}))
    }
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List(listing) => session.list(session.all("bindings"), COLUMNS, listing),
            Self::Add(binding) => {
                let (ends, rule) = binding.locate(session);
                session.api.post(ends, rule).map(drop)
            }
            Self::Delete(binding) => {
                let (ends, rule) = binding.locate(session);
                let candidates = session.api.get(ends.clone())?;
                let is_meant = |it: &&Value| {
                    ["routing_key", "arguments"].iter().all(|key| it[key] == rule[key])
                };
                let found = items(&candidates).iter().find(is_meant);
                let id = found.and_then(|it| it["properties_key"].as_str()).ok_or_else(|| {
                    Exit::NotFound
                        .because("no binding between them has this key and these arguments")
                })?;
                session.api.delete(ends.and(id))
            }
        }
    }
}
