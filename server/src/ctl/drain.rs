//! `leveret drain`

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::failure::Exit;
use super::{Run, Session, input, route};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(crate) struct Drain {
    /// Spread the closing of connections over this time
    #[arg(long, value_name = "TIME", value_parser = input::duration_ms, default_value = "30s")]
    over: u64,
    /// Return only once every connection has closed
    #[arg(long)]
    wait: bool,
    /// Take new connections again
    #[arg(long, conflicts_with_all = ["over", "wait"])]
    cancel: bool,
}

impl Run for Drain {
    fn run(self, session: &Session) -> Result<()> {
        anyhow::ensure!(
            session.scope.is_none(),
            "a drain is of all vhosts, so it takes no --vhost"
        );
        let (api, drain) = (&session.api, || route(&["drain"]));
        if self.cancel {
            return api.delete(drain());
        }
        api.post(drain(), json!({"over_ms": self.over}))?;
        while self.wait
            && let state = api.get(drain())?
            && state["connections"] != 0
        {
            if state["draining"] != true {
                return Err(Exit::ConditionNotMet.because("someone has cancelled the drain"));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}
