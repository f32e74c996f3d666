//! Virtual hosts.

use std::collections::HashMap;

use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::*;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View};
use super::rates::{self, Subject};
use crate::definitions::{read, write};

async fn vhosts(caller: &Caller, only: Option<String>) -> Result<Vec<Value>> {
    let settings = caller.settings(SettingKind::Vhost, only).await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let reports: HashMap<_, _> = overview.vhosts.iter().map(|it| (&*it.name, it)).collect();
    let rates = caller.api.samples.totals();
    let vhosts = settings.iter().filter_map(|setting| {
        let report = reports.get(setting.key().vhost()?)?;
        let subject = Subject::Vhost(&report.name);
        let mut answer = write::setting(setting);
        answer["tracing"] = false.into();
        answer["cluster_state"] = json!({&caller.api.node.name: "running"});
        answer["message_stats"] = rates.stats(subject, &rates::traffic(&report.traffic));
        let depth = rates::depth(report.ready_messages, report.unacked_messages);
        rates.add(&mut answer, &Columns::default(), subject, &depth);
        Some(answer)
    });
    Ok(vhosts.collect())
}

pub(super) async fn list(caller: Caller, view: View) -> Result {
    view.values(vhosts(&caller, None).await?)
}

pub(super) async fn get(caller: Caller, Path(name): Path<String>, view: View) -> JsonResult {
    let vhost = vhosts(&caller, Some(name.clone())).await?.pop();
    view.one(vhost.ok_or_else(|| Error::no("vhost", &name))?)
}

pub(super) async fn put(
    caller: Caller,
    Path(name): Path<String>,
    JsonBody(vhost): JsonBody<read::Vhost>,
) -> Result<StatusCode> {
    caller.put(Setting::Vhost(vhost.spec(name))).await
}

pub(super) async fn delete(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    caller.delete(SettingKey::Vhost { name }).await
}
