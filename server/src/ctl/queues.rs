//! `leveret queues`

use anyhow::Result;
use serde_json::{Value, json};

use super::input::{self, Pair};
use super::session::Listing;
use super::text::{self, cell};
use super::{Run, Session};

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
    /// Move ready messages and held dead letters to another queue, losing none
    Move {
        from: String,
        to: String,
        #[command(flatten)]
        batch: Batch,
    },
    /// Send dead letters back to the queues in which they died
    Revive {
        name: String,
        #[command(flatten)]
        batch: Batch,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Batch {
    /// At most this many [default: all that are ready now]
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
}

impl Batch {
    fn send(self, session: &Session, queue: &str, how: &str, mut body: Value) -> Result<()> {
        if let Some(count) = self.count {
            body["count"] = count.into();
        }
        let answer = session.api.post(session.object("queues", queue).and(how), body)?;
        session.show(&answer, |it| format!("moved {}\n", cell(&it["moved"])))?;
        if self.count.is_none_or(|count| answer["moved"] != count) {
            let queue = session.api.get(session.object("queues", queue))?;
            let left: u64 =
                ["messages_ready", "messages_dlx"].iter().filter_map(|it| queue[it].as_u64()).sum();
            if left != 0 {
                eprintln!("{left} remain: they came later, or no queue had room for them");
            }
        }
        Ok(())
    }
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
                api.delete(queue(&name).with("if-empty", if_empty).with("if-unused", if_unused))
            }
            Self::Pause { name } => api.put(queue(&name).and("pause"), json!({})),
            Self::Resume { name } => api.put(queue(&name).and("resume"), json!({})),
            Self::Purge { name } => api.delete(queue(&name).and("contents")),
            Self::Move { from, to, batch } => batch.send(session, &from, "move", json!({"to": to})),
            Self::Revive { name, batch } => batch.send(session, &name, "revive", json!({})),
        }
    }
}
