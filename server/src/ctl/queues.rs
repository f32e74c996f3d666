//! `leveret queues`

use anyhow::Result;
use serde_json::{Value, json};

use super::export::Export;
use super::import::Import;
use super::input::{self, Pair};
use super::removal::Chosen;
use super::removal_plan::Action;
use super::search::{Deaths, Search};
use super::session::Listing;
use super::{Run, Session, text};

const COLUMNS: &str =
    "vhost name type durable messages_ready messages_unacknowledged consumers policy";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List queues with their depths
    List(Listing),
    /// Show all that is known about a queue
    Show { name: String },
    /// Create a durable queue, unless the same one exists
    Declare {
        name: String,
        /// Such as x-message-ttl=60000, x-queue-type=stream or x-message-deduplication=true
        #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
        arguments: Vec<Pair>,
        /// Do not keep it across a restart
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer goes
        #[arg(long)]
        auto_delete: bool,
    },
    /// Delete a queue and its messages
    Delete {
        name: String,
        /// Fail if it has messages
        #[arg(long)]
        if_empty: bool,
        /// Fail if it has consumers
        #[arg(long)]
        if_unused: bool,
    },
    /// Stop delivering from a queue, which still takes messages
    Pause { name: String },
    /// Deliver from a paused queue again
    Resume { name: String },
    /// Drop all messages but those that consumers hold
    Purge { name: String },
    /// Find messages by body, header, property, cause of death or state, changing nothing
    Search(Search),
    /// Count dead letters by the queue in which they died and the reason
    Deaths(Deaths),
    /// Move ready messages and held dead letters, or chosen messages, to another queue, losing none
    Move {
        from: String,
        to: String,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Send dead letters back to the queues in which they died
    Revive {
        name: String,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Delete chosen messages
    Discard {
        name: String,
        #[command(flatten)]
        chosen: Chosen,
    },
    /// Print all messages or chosen ones as JSON Lines, exactly, and take none
    Export(Export),
    /// Load messages that were exported
    Import(Import),
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let (api, queue) = (&session.api, |name: &str| session.object("queues", name));
        match self {
            Self::List(listing) => {
                let is_unusual = |state: &Value| state.is_string() && state != "running";
                session.list_with(session.all("queues"), COLUMNS, ("state", is_unusual), listing)
            }
            Self::Show { name } => session.show(&api.get(queue(&name))?, text::fields),
            Self::Declare { name, arguments, transient, auto_delete } => {
                let arguments = input::object(arguments);
                let body = json!({"durable": !transient, "auto_delete": auto_delete, "arguments": arguments});
                api.put(queue(&name), body)
            }
            Self::Delete { name, if_empty, if_unused } => {
                // RabbitMQ has no such route, and the deletion reports any other failure.
                let sources = api.get(queue(&name).and("dead-letter-sources")).unwrap_or_default();
                text::items(&sources).iter().for_each(|it| warn_of_dead_letters(&name, it));
                api.delete(queue(&name).with("if-empty", if_empty).with("if-unused", if_unused))
            }
            Self::Pause { name } => api.put(queue(&name).and("pause"), json!({})),
            Self::Resume { name } => api.put(queue(&name).and("resume"), json!({})),
            Self::Purge { name } => api.delete(queue(&name).and("contents")),
            Self::Search(search) => search.run(session),
            Self::Deaths(deaths) => deaths.run(session),
            Self::Move { from, to, chosen } => chosen.remove(session, from, Action::Move { to }),
            Self::Revive { name, chosen } => chosen.remove(session, name, Action::Revive),
            Self::Discard { name, chosen } => chosen.remove(session, name, Action::Discard),
            Self::Export(export) => export.run(session),
            Self::Import(import) => import.run(session),
        }
    }
}

fn warn_of_dead_letters(queue: &str, source: &Value) {
    let fate = match (source["is_only_route"] == true, source["at_least_once"] == true) {
        (false, _) => "they reach only its other queues",
        (true, true) => "it holds them",
        (true, false) => "they are dropped",
    };
    let source = source["queue"].as_str().unwrap_or_default();
    text::warn(&format!("'{source}' sends dead letters to '{queue}'. Without that queue, {fate}."));
}
