//! `leveret cluster`

use anyhow::Result;
use serde_json::{Value, json};

use super::failure::Exit;
use super::{Run, Session, route, text};
use crate::survivor;

const COLUMNS: [&str; 5] = ["name", "role", "up", "caught_up", "lag_entries"];

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Show the leader and the members, as one node sees them
    Status,
    /// Restart the broker cleanly on another member
    Handover {
        /// The next leader [default: the follower with the longest log]
        name: Option<String>,
    },
    /// Let a node of this name join
    Add { name: String },
    /// Take a member out of the cluster
    Remove { name: String },
    /// Turn a stopped member's data directory into a single node's, once a majority is lost for good
    Recover(survivor::Args),
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let (api, member) = (&session.api, |name: &str| route(&["cluster", "members", name]));
        match self {
            Self::Status => {
                let status = api.get(route(&["cluster"]))?;
                session.show(&status, describe)?;
                match status["unavailable"].as_str() {
                    Some(reason) => Err(Exit::Unavailable.because(reason)),
                    None => Ok(()),
                }
            }
            Self::Handover { name } => {
                api.post(route(&["cluster", "handover"]), json!({"to": name})).map(drop)
            }
            Self::Add { name } => api.put(member(&name), json!({})),
            Self::Remove { name } => api.delete(member(&name)),
            Self::Recover(args) => survivor::recover(&args),
        }
    }

    fn needs_login(&self) -> bool {
        !matches!(self, Self::Status | Self::Recover(_))
    }
}

fn describe(status: &Value) -> String {
    let facts =
        [("node", "name"), ("leader", "leader"), ("term", "term"), ("feature level", "level")];
    let facts = text::labelled(facts.map(|(label, key)| (label, text::cell(&status[key]))));
    format!("{facts}\n{}", text::table_of(text::items(&status["members"]), &COLUMNS))
}
