//! `leveret limits`

use anyhow::Result;
use serde_json::json;

use super::api::{Route, route};
use super::session::Listing;
use super::{Run, Session};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List the limits of vhosts
    List {
        #[command(flatten)]
        listing: Listing,
        /// Those of users instead
        #[arg(long)]
        users: bool,
    },
    /// Set a limit of a vhost or a user
    Set {
        #[command(flatten)]
        limit: Limit,
        value: u64,
    },
    /// Lift a limit of a vhost or a user
    Delete(Limit),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Limit {
    /// max-queues is for vhosts, and max-channels for users
    #[arg(value_parser = ["max-connections", "max-queues", "max-channels"])]
    name: String,
    /// The limit is this user's, not the vhost's
    #[arg(long, value_name = "NAME", conflicts_with = "vhost")]
    of_user: Option<String>,
}

impl Limit {
    fn route(&self, session: &Session) -> Route {
        match &self.of_user {
            Some(user) => route(&["user-limits", user, &self.name]),
            None => session.object("vhost-limits", &self.name),
        }
    }
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { listing, users: true } => {
                session.list(route(&["user-limits"]), "user value", listing)
            }
            Self::List { listing, users: false } => {
                session.list(session.all("vhost-limits"), "vhost value", listing)
            }
            Self::Set { limit, value } => {
                session.api.put(limit.route(session), json!({"value": value}))
            }
            Self::Delete(limit) => session.api.delete(limit.route(session)),
        }
    }
}
