//! `leveret connections`, `channels` and `consumers`

use anyhow::Result;
use serde_json::Value;

use super::api::route;
use super::session::Listing;
use super::{Run, Session};

const CONNECTION_COLUMNS: &str = "vhost name user state channels user_provided_name";
const CHANNEL_COLUMNS: &str =
    "vhost name user consumer_count prefetch_count messages_unacknowledged";
const CONSUMER_COLUMNS: &str =
    "queue.vhost queue.name consumer_tag channel_details.name prefetch_count active";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List connections
    List(Listing),
    /// Close a connection, which requeues what it holds
    Close {
        /// As listed, such as '10.0.0.7:51234 -> 10.0.0.2:5672'
        #[arg(required_unless_present = "of_user", conflicts_with = "of_user")]
        name: Option<String>,
        /// Close all connections of this user, in every vhost
        #[arg(long, value_name = "NAME", conflicts_with = "vhost")]
        of_user: Option<String>,
        /// What the client is told
        #[arg(long, value_name = "TEXT", default_value = "closed from the command line")]
        reason: String,
    },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List(listing) => {
                let is_other = |it: &Value| it.as_str().is_some_and(|it| it != "AMQP 0-9-1");
                let all = session.all_under_vhost("connections");
                session.list_with(all, CONNECTION_COLUMNS, ("protocol", is_other), listing)
            }
            Self::Close { name, of_user, reason } => {
                let connections = match of_user {
                    Some(user) => route(&["connections", "username", &user]),
                    None => route(&["connections", &name.unwrap_or_default()]),
                };
                session.api.delete_because(connections, &reason)
            }
        }
    }
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum ChannelVerb {
    /// List channels with what they hold
    List(Listing),
}

impl Run for ChannelVerb {
    fn run(self, session: &Session) -> Result<()> {
        let Self::List(listing) = self;
        session.list(session.all_under_vhost("channels"), CHANNEL_COLUMNS, listing)
    }
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum ConsumerVerb {
    /// List consumers with their queues
    List(Listing),
}

impl Run for ConsumerVerb {
    fn run(self, session: &Session) -> Result<()> {
        let Self::List(listing) = self;
        let (all, of_streams) = (session.all("consumers"), "offset offset_lag");
        session.list_with(all, CONSUMER_COLUMNS, (of_streams, Value::is_number), listing)
    }
}
