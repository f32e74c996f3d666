//! `leveret life`

use anyhow::Result;
use serde_json::{Value, json};

use super::api::route;
use super::failure::Exit;
use super::text::{items, precise_time, table_of, warn};
use super::{Run, Session};

#[derive(Debug, clap::Args)]
pub(crate) struct Life {
    /// A message-id or a correlation-id
    id: String,
}

impl Run for Life {
    fn run(self, session: &Session) -> Result<()> {
        let vhost = session.vhost();
        let life = session.api.get(route(&["traces", vhost, "messages"]).with("id", &self.id))?;
        let steps = items(&life["steps"]);
        session
            .show(&life, |_| if steps.is_empty() { String::new() } else { self.table(steps) })?;
        if life["cut"] == true {
            warn(&format!("these are only the latest {} steps", steps.len()));
        }
        if life["tracing"] != true {
            warn(&format!("tracing is off; `leveret vhosts trace-on {vhost}` turns it on"));
        }
        if steps.is_empty() {
            let since = precise_time(&life["since"]);
            let why = format!("nothing is known of '{}' since {since}", self.id);
            return Err(Exit::ConditionNotMet.because(why));
        }
        Ok(())
    }
}

impl Life {
    fn table(&self, steps: &[Value]) -> String {
        let row = |it: &Value| json!({"time": precise_time(&it["at"]), "message_id": it["message_id"], "step": it["sentence"]});
        let rows: Vec<_> = steps.iter().map(row).collect();
        // A correlation-id finds several messages.
        let is_one = steps.iter().all(|it| it["message_id"] == *self.id);
        table_of(&rows, if is_one { &["time", "step"] } else { &["time", "message_id", "step"] })
    }
}
