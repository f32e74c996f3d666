//! `leveret policies`

use anyhow::Result;
use serde_json::json;

use super::input::{self, Pair};
use super::session::Listing;
use super::{Run, Session};

const COLUMNS: &str = "vhost name pattern apply-to priority definition";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List policies
    List {
        #[command(flatten)]
        listing: Listing,
        #[command(flatten)]
        kind: Kind,
    },
    /// Add or replace a policy, which applies at once
    Set {
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// Such as max-length=10000 or dead-letter-exchange=failed
        #[arg(value_name = "KEY=VALUE", value_parser = input::pair, required = true)]
        definition: Vec<Pair>,
        /// What it applies to [default: all, or queues for an operator policy]
        #[arg(long, value_name = "KIND")]
        #[arg(value_parser = ["all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams"])]
        apply_to: Option<String>,
        /// Of the policies that match, only the one with the highest priority applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
        #[command(flatten)]
        kind: Kind,
    },
    /// Delete a policy
    Delete {
        name: String,
        #[command(flatten)]
        kind: Kind,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Kind {
    /// Operator policies, which cap what users' policies and arguments ask for
    #[arg(long)]
    operator: bool,
}

impl Kind {
    fn name(&self) -> &'static str {
        if self.operator { "operator-policies" } else { "policies" }
    }
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { listing, kind } => {
                session.list(session.all(kind.name()), COLUMNS, listing)
            }
            Self::Set { name, pattern, definition, apply_to, priority, kind } => {
                let everything = if kind.operator { "queues" } else { "all" };
                let body = json!({
                    "pattern": pattern,
                    "definition": input::object(definition),
                    "apply-to": apply_to.as_deref().unwrap_or(everything),
                    "priority": priority,
                });
                session.api.put(session.object(kind.name(), &name), body)
            }
            Self::Delete { name, kind } => session.api.delete(session.object(kind.name(), &name)),
        }
    }
}
