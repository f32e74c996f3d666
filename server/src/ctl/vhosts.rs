//! `leveret vhosts`

use anyhow::Result;
use serde_json::{Value, json};

use super::api::route;
use super::session::Listing;
use super::{Run, Session, text};

const COLUMNS: &str = "name default_queue_type messages description";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List vhosts
    List(Listing),
    /// Show all that is known about a vhost
    Show { name: String },
    /// Add a vhost, or replace the description and queue type of one
    Add {
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// The type of a queue that is declared without one
        #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
        default_queue_type: Option<String>,
    },
    /// Protect a vhost from deletion
    Protect { name: String },
    /// Let a vhost be deleted again
    Unprotect { name: String },
    /// Choose whose rules a vhost follows where RabbitMQ and LavinMQ differ
    SetRules {
        name: String,
        #[arg(value_parser = ["rabbitmq", "lavinmq"])]
        rules: String,
    },
    /// Record what becomes of a vhost's messages, for `leveret life` and amq.rabbitmq.trace
    TraceOn { name: String },
    /// Stop that, except where a policy has tracing=true
    TraceOff { name: String },
    /// Delete a vhost with all that is in it, and close its connections
    Delete { name: String },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let protection = |name: &str| route(&["vhosts", name, "deletion", "protection"]);
        match self {
            Self::Show { name } => {
                session.show(&session.api.get(route(&["vhosts", &name]))?, text::fields)
            }
            Self::Protect { name } => session.api.post(protection(&name), json!({})).map(drop),
            Self::Unprotect { name } => session.api.delete(protection(&name)),
            Self::SetRules { name, rules } => {
                set_flag(session, &name, "lavinmq_rules", rules == "lavinmq")
            }
            Self::TraceOn { name } => set_flag(session, &name, "tracing", true),
            Self::TraceOff { name } => set_flag(session, &name, "tracing", false),
            Self::List(listing) => session.list(route(&["vhosts"]), COLUMNS, listing),
            Self::Add { name, description, default_queue_type } => {
                let fields =
                    [("description", description), ("default_queue_type", default_queue_type)];
                let given = fields.into_iter().filter_map(|(key, value)| Some((key, value?)));
                session.api.put(route(&["vhosts", &name]), given.collect::<Value>())
            }
            Self::Delete { name } => session.api.delete(route(&["vhosts", &name])),
        }
    }
}

fn set_flag(session: &Session, name: &str, flag: &str, is_on: bool) -> Result<()> {
    let old = session.api.get(route(&["vhosts", name]).with("etag", true))?;
    let kept = ["description", "tags", "default_queue_type"].map(|it| (it, old[it].clone()));
    let mut body: Value = kept.into_iter().filter(|it| !it.1.is_null()).collect();
    body[flag] = is_on.into();
    session.api.replace(route(&["vhosts", name]), &old, body)
}
