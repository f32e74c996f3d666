//! Moving messages, sending dead letters back, and deleting or acking chosen ones.

use axum::Json;
use axum::extract::Path;
use leveret_core::manage::{MessageFilter, MoveTarget, RemovalReport, Request, Selection};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::selection::{Filter, Id, QueuePath, Token, selection};
use crate::definitions::lenient;
use crate::http::body::JsonBody;
use crate::http::caller::Caller;
use crate::http::error::{Error, JsonResult};
use crate::message_json::obstacle;

/// A misspelt `count` must not move everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Removal {
    to: Option<String>,
    #[serde(default, deserialize_with = "lenient::optional")]
    count: Option<u64>,
    filter: Option<Filter>,
    #[serde(default, deserialize_with = "not_null")]
    ids: Option<Vec<Id>>,
    within: Option<Token>,
}

/// A list that a script has failed to make must not stand for all messages.
fn not_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Id>>, D::Error> {
    Vec::deserialize(from).map(Some)
}

pub(crate) async fn move_to_queue(
    caller: Caller,
    Path(from): QueuePath,
    JsonBody(mut removal): JsonBody<Removal>,
) -> JsonResult {
    let to = removal.to.take().ok_or_else(|| Error::invalid("the field 'to' is missing"))?;
    transfer(&caller, from, MoveTarget::Queue(to), removal).await
}

pub(crate) async fn revive(
    caller: Caller,
    Path(from): QueuePath,
    JsonBody(removal): JsonBody<Removal>,
) -> JsonResult {
    if removal.to.is_some() {
        return Err(Error::invalid("a dead letter goes back to where it died; `to` is for move"));
    }
    transfer(&caller, from, MoveTarget::Origin, removal).await
}

async fn transfer(
    caller: &Caller,
    (vhost, queue): (String, String),
    to: MoveTarget,
    Removal { count, filter, ids, within, .. }: Removal,
) -> JsonResult {
    let count = count.unwrap_or(u64::MAX);
    if let Some(selection) = selection(filter, ids, within) {
        if !is_narrowed(&selection) {
            return Err(Error::invalid("the filter has no condition; leave it out to take all"));
        }
        let request = Request::Remove { vhost, queue, selection, to: Some(to), count };
        return Ok(Json(render(caller.ask(request).await?, "moved")));
    }
    let mut whole = render(caller.ask(Request::Move { vhost, queue, to, count }).await?, "moved");
    let fields = ["moved", "skipped", "stopped_by"].map(|name| (name, whole[name].take()));
    Ok(Json(fields.into_iter().filter(|(_, it)| !it.is_null() && *it != json!([])).collect()))
}

pub(crate) async fn discard(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    JsonBody(Removal { to, count, filter, ids, within }): JsonBody<Removal>,
) -> JsonResult {
    if to.is_some() {
        return Err(Error::invalid("this deletes messages; `to` is for move"));
    }
    let selection = selection(filter, ids, within).filter(is_narrowed).ok_or_else(|| {
        Error::invalid("give `ids`, `within` or a condition in `filter`; a purge deletes all")
    })?;
    let count = count.unwrap_or(u64::MAX);
    let request = Request::Remove { vhost, queue, selection, to: None, count };
    Ok(Json(render(caller.ask(request).await?, "deleted")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ack {
    ids: Vec<Id>,
}

pub(crate) async fn ack(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    JsonBody(Ack { ids }): JsonBody<Ack>,
) -> JsonResult {
    let ids = ids.into_iter().map(|id| id.0).collect();
    Ok(Json(render(caller.ask(Request::Ack { vhost, queue, ids }).await?, "acked")))
}

fn is_narrowed(Selection { filter, ids, within, .. }: &Selection) -> bool {
    let no_condition = MessageFilter { ignore_case: filter.ignore_case, ..Default::default() };
    ids.is_some() || within.is_some() || *filter != no_condition
}

/// `done` is such as "moved".
fn render(report: RemovalReport, done: &str) -> Value {
    let RemovalReport { count, targets, skipped, stopped_by, progress } = report;
    let targets = targets.iter().map(|(queue, count)| json!({"queue": queue, "count": count}));
    let skipped = skipped.iter().map(|(cause, count)| {
        let (cause, queue) = obstacle::cause(cause);
        obstacle::skipped(cause, queue, *count, done)
    });
    json!({
        done: count,
        "targets": targets.collect::<Value>(),
        "skipped": skipped.collect::<Value>(),
        "stopped_by": stopped_by.map(|it| obstacle::stopped_by(&it, done)),
        "seen": progress.seen, "total": progress.total, "next": Token::next(&progress),
    })
}
