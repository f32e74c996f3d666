//! The latest entries of the audit log.

use serde_json::json;

use super::caller::Caller;
use super::error::Result;
use super::list::View;
use crate::definitions::table;

pub(super) async fn list(caller: Caller, view: View) -> Result {
    caller.must_be_administrator()?;
    view.values(caller.api.node.host_stats.audit.latest().into_iter().map(|it| {
        json!({
            "at": it.at_ms, "user": it.user, "from": it.from, "action": it.change.action,
            "details": table::to_json(it.change.details.view()),
        })
    }))
}
