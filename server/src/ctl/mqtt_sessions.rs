//! `leveret mqtt-sessions`

use anyhow::Result;

use super::api::route;
use super::session::Listing;
use super::{Run, Session};

const COLUMNS: &str = "vhost client_id user connected ready_messages unacked_messages";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List sessions, also those whose clients are away
    List(Listing),
    /// End a session with its subscriptions and its backlog, and close its connection
    Delete { client_id: String },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let sessions = route(&["mqtt", "sessions"]);
        match self {
            Self::List(listing) => {
                let all = session.scope.iter().fold(sessions, |route, vhost| route.and(vhost));
                session.list_with(all, COLUMNS, ("expires_in_ms", |it| it.is_number()), listing)
            }
            Self::Delete { client_id } => {
                session.api.delete(sessions.and(session.vhost()).and(&client_id))
            }
        }
    }
}
