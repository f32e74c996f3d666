//! `leveret vhosts`

use anyhow::Result;
use serde_json::Value;

use super::api::route;
use super::session::Listing;
use super::{Run, Session};

const COLUMNS: &str = "name default_queue_type messages description";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List vhosts
    List(Listing),
    /// Add a vhost, or replace the description and queue type of one
    Add {
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// The type of a queue that is declared without one
        #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum"])]
        default_queue_type: Option<String>,
    },
    /// Delete a vhost with all that is in it, and close its connections
    Delete { name: String },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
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
