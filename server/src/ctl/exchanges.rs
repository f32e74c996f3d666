//! `leveret exchanges`

use anyhow::Result;
use serde_json::json;

use super::input::{self, Pair};
use super::messages::Window;
use super::session::Listing;
use super::{Run, Session};

const COLUMNS: &str = "vhost name type durable messages_delayed arguments";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List exchanges
    List(Listing),
    /// Create a durable exchange, unless the same one exists
    Declare {
        name: String,
        /// direct, fanout, topic, headers, x-consistent-hash, x-delayed-message or
        /// x-message-deduplication
        #[arg(value_name = "TYPE")]
        kind: String,
        /// Such as alternate-exchange=unrouted or x-message-deduplication=true
        #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
        arguments: Vec<Pair>,
        /// Do not keep it across a restart
        #[arg(long)]
        transient: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        /// Take messages only from other exchanges
        #[arg(long)]
        internal: bool,
    },
    /// Delete an exchange and its bindings
    Delete {
        name: String,
        /// Fail if a binding leads from it
        #[arg(long)]
        if_unused: bool,
    },
    /// Show the messages that wait in a delayed exchange, and when each is due
    Delayed {
        name: String,
        #[command(flatten)]
        window: Window,
    },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let (api, exchange) = (&session.api, |name: &str| session.object("exchanges", name));
        match self {
            Self::List(listing) => session.list(session.all("exchanges"), COLUMNS, listing),
            Self::Declare { name, kind, arguments, transient, auto_delete, internal } => {
                let body = json!({
                    "type": kind,
                    "durable": !transient,
                    "auto_delete": auto_delete,
                    "internal": internal,
                    "arguments": input::object(arguments),
                });
                api.put(exchange(&name), body)
            }
            Self::Delete { name, if_unused } => {
                api.delete(exchange(&name).with("if-unused", if_unused))
            }
            Self::Delayed { name, window } => {
                window.show(session, exchange(&name).and("delayed"), None)
            }
        }
    }
}
