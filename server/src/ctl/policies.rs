//! `leveret policies`

use anyhow::Result;
use serde_json::{Value, json};

use super::api::Route;
use super::input::{self, Pair};
use super::session::Listing;
use super::text::{cell, items};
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
    /// Add or replace a policy, and warn of what it drops or displaces
    Set {
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// Such as max-length=10000, dead-letter-exchange=failed or tracing=true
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
        #[command(flatten)]
        mode: Mode,
    },
    /// Delete a policy
    Delete {
        name: String,
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        mode: Mode,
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

#[derive(Debug, clap::Args)]
pub(crate) struct Mode {
    /// Say what it would do to queues and their messages, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Mode {
    /// Makes the change and prints the warnings of its preview, or only prints the whole preview.
    fn apply(
        self,
        session: &Session,
        (preview, body): (Route, Value),
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let preview = session.api.try_post(preview, body);
        if self.dry_run {
            return session.show(&preview?, |it| remarks(it, |_| true) + "Nothing was changed.\n");
        }
        change()?;
        // RabbitMQ has no previews.
        match preview {
            Ok(preview) => session.show(&preview, |it| remarks(it, is_warning)),
            Err(_) => Ok(()),
        }
    }
}

fn is_warning(remark: &&Value) -> bool {
    remark["warning"] == true
}

fn remarks(preview: &Value, is_wanted: fn(&&Value) -> bool) -> String {
    let lines = items(&preview["remarks"]).iter().filter(is_wanted).map(|it| {
        format!("{}{}\n", if is_warning(&it) { "warning: " } else { "" }, cell(&it["sentence"]))
    });
    lines.collect()
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { listing, kind } => {
                session.list(session.all(kind.name()), COLUMNS, listing)
            }
            Self::Set { name, pattern, definition, apply_to, priority, kind, mode } => {
                let everything = if kind.operator { "queues" } else { "all" };
                let body = json!({
                    "pattern": pattern,
                    "definition": input::object(definition),
                    "apply-to": apply_to.as_deref().unwrap_or(everything),
                    "priority": priority,
                });
                let policy = session.object(kind.name(), &name);
                let preview = (policy.clone().and("preview"), body.clone());
                mode.apply(session, preview, || session.api.put(policy, body))
            }
            Self::Delete { name, kind, mode } => {
                let policy = session.object(kind.name(), &name);
                let preview = (policy.clone().and("preview").with("delete", true), json!({}));
                mode.apply(session, preview, || session.api.delete(policy))
            }
        }
    }
}
