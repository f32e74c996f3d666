//! `leveret history`

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::route;
use super::text::{field, items, table_of, time};
use super::{Run, Session, input};

/// Without `--step`.
const ROWS: u64 = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct History {
    /// [default: all queues together, or those of --vhost]
    queue: Option<String>,
    /// How far back, up to an hour
    #[arg(long, value_name = "TIME", value_parser = input::duration_ms, default_value = "10m")]
    last: u64,
    /// The time between two rows [default: a twentieth of --last]
    #[arg(long, value_name = "TIME", value_parser = input::duration_ms)]
    step: Option<u64>,
}

impl Run for History {
    fn run(self, session: &Session) -> Result<()> {
        let (target, path) = match (&self.queue, &session.scope) {
            (Some(queue), _) => (session.object("queues", queue), "history"),
            (None, Some(vhost)) => (route(&["vhosts", vhost]), "history"),
            (None, None) => (route(&["overview"]), "leveret.history"),
        };
        let seconds = self.last.div_ceil(1000).clamp(1, 3600);
        let step = self.step.map_or(seconds.div_ceil(ROWS), |ms| ms.div_ceil(1000).max(1));
        let target =
            target.with("columns", path).with("history", seconds).with("history_step", step);
        let answer = session.api.get(target)?;
        let history = field(&answer, path);
        history.as_array().context("this broker keeps no such history")?;
        session.show(history, |points| {
            let rows: Vec<_> = items(points).iter().map(row).collect();
            table_of(&rows, &["time", "ready", "unacked", "publish/s", "deliver/s", "ack/s"])
        })
    }
}

fn row(point: &Value) -> Value {
    json!({
        "time": time(&point["at"]),
        "ready": point["ready"], "unacked": point["unacked"],
        "publish/s": point["publish"], "deliver/s": point["deliver"], "ack/s": point["ack"],
    })
}
