//! `leveret audit`

use anyhow::Result;
use serde_json::{Value, json};

use super::text::{items, precise_time, table_of};
use super::{Run, Session, route};

#[derive(Debug, clap::Args)]
pub(crate) struct Audit {}

impl Run for Audit {
    fn run(self, session: &Session) -> Result<()> {
        let all = session.api.get(route(&["audit"]))?;
        let is_wanted =
            |it: &&Value| session.scope.as_deref().is_none_or(|vhost| vhost_of(it) == vhost);
        session.show(&items(&all).iter().filter(is_wanted).cloned().collect(), |entries| {
            let rows: Vec<_> = items(entries).iter().map(row).collect();
            table_of(&rows, &["time", "user", "from", "action", "details"])
        })
    }
}

fn vhost_of(entry: &Value) -> &Value {
    let is_of_vhost =
        ["vhost.created", "vhost.updated", "vhost.deleted"].iter().any(|it| entry["action"] == *it);
    &entry["details"][if is_of_vhost { "name" } else { "vhost" }]
}

fn row(entry: &Value) -> Value {
    let mut row = entry.clone();
    row["time"] = json!(precise_time(&entry["at"]));
    row
}
