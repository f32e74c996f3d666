//! `leveret test`

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use leveret_core::manage::Fault;
use serde_json::json;

use super::api::route;
use super::failure::Exit;
use super::text::cell;
use super::{Run, Session, input};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Move the clock of TTLs, delays and retries, and wait for all that falls due
    Advance {
        /// Such as 500ms or 1h30m
        #[arg(value_name = "TIME", value_parser = input::duration_ms)]
        by_ms: u64,
    },
    /// Close every connection, and go back to the definitions loaded at the start
    Reset {
        /// Leave those out as well
        #[arg(long)]
        empty: bool,
    },
    /// Wait until a queue has this many ready messages
    Wait {
        queue: String,
        depth: u64,
        /// Exit with status 6 after this long
        #[arg(long = "timeout", value_name = "TIME", default_value = "5s")]
        #[arg(value_parser = input::duration_ms)]
        timeout_ms: u64,
    },
    /// Inject a fault now, or at the next chance
    Fault {
        #[arg(value_parser = PossibleValuesParser::new(Fault::ALL.map(Fault::name)))]
        fault: String,
        /// Inject it only at this queue
        #[arg(long, value_name = "NAME")]
        queue: Option<String>,
    },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let post = |control, body| session.api.post(route(&["test", control]), body);
        match self {
            Self::Advance { by_ms } => post("clock", json!({"advance_ms": by_ms})).map(drop),
            Self::Reset { empty } => post("reset", json!({"empty": empty})).map(drop),
            Self::Wait { queue, depth, timeout_ms } => {
                let vhost = session.vhost();
                let body = json!({"vhost": vhost, "queue": queue, "depth": depth, "timeout_ms": timeout_ms});
                let answer = post("wait", body)?;
                session.show(&answer, |_| String::new())?;
                if answer["reached"] != true {
                    let found = &answer["depth"];
                    let why = format!("the depth of queue '{queue}' is still {found}, not {depth}");
                    return Err(Exit::ConditionNotMet.because(why));
                }
                Ok(())
            }
            Self::Fault { fault, queue } => {
                let answer = post("fault", json!({"fault": fault, "queue": queue}))?;
                session.show(&answer, |it| format!("struck {}\n", cell(&it["struck"])))
            }
        }
    }
}
