//! `leveret permissions`

use anyhow::Result;
use serde_json::json;

use super::session::Listing;
use super::{Run, Session};

const PLAIN: &str = "permissions";
const TOPIC: &str = "topic-permissions";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List permissions
    List(Listing),
    /// Let a user into a vhost. Each pattern is a regular expression; '' allows nothing
    Set {
        user: String,
        /// The names that the user may declare and delete
        configure: String,
        /// The names that the user may publish to
        write: String,
        /// The names that the user may consume from
        read: String,
    },
    /// Shut a user out of a vhost
    Delete { user: String },
    /// List topic permissions
    ListTopic(Listing),
    /// Limit the routing keys that a user may use with a topic exchange
    SetTopic {
        user: String,
        exchange: String,
        /// The routing keys that the user may publish with
        write: String,
        /// The keys that the user may bind with
        read: String,
    },
    /// Lift a user's topic permissions for one exchange, or for all
    DeleteTopic { user: String, exchange: Option<String> },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let api = &session.api;
        let list = |kind, usual, how| session.list(session.all_under_vhost(kind), usual, how);
        match self {
            Self::List(listing) => list(PLAIN, "vhost user configure write read", listing),
            Self::Set { user, configure, write, read } => {
                let body = json!({"configure": configure, "write": write, "read": read});
                api.put(session.object(PLAIN, &user), body)
            }
            Self::Delete { user } => api.delete(session.object(PLAIN, &user)),
            Self::ListTopic(listing) => list(TOPIC, "vhost user exchange write read", listing),
            Self::SetTopic { user, exchange, write, read } => {
                let body = json!({"exchange": exchange, "write": write, "read": read});
                api.put(session.object(TOPIC, &user), body)
            }
            Self::DeleteTopic { user, exchange } => api
                .delete(exchange.iter().fold(session.object(TOPIC, &user), |all, it| all.and(it))),
        }
    }
}
