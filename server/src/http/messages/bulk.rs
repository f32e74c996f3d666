//! Publishing many messages, given as JSON Lines in the exact form.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{Answer, NewMessage, Refusal, RefusalKind, Request};
use serde_json::json;

use super::publish::read_messages;
use super::selection::QueuePath;
use crate::http::caller::Caller;
use crate::http::error::{Error, JsonResult, Result};
use crate::http::exchanges::ExchangePath;
use crate::message_json::read_line;

const MAX_MESSAGES: usize = 10_000;
/// One request to the core has no further message once it has this many, or this many bytes.
const BATCH_MESSAGES: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

pub(crate) async fn import(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    lines: Body,
) -> JsonResult {
    let (lines, _permit) = read_messages(&caller, lines).await?;
    let messages = parse(&lines)?;
    drop(lines);
    publish_all(&caller, &vhost, Some(&queue), &messages).await
}

pub(crate) async fn publish_many(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    lines: Body,
) -> JsonResult {
    let (lines, _permit) = read_messages(&caller, lines).await?;
    let mut messages = parse(&lines)?;
    drop(lines);
    messages.iter_mut().for_each(|it| it.exchange.clone_from(&exchange.0));
    publish_all(&caller, &vhost, None, &messages).await
}

fn parse(lines: &[u8]) -> Result<Vec<NewMessage>> {
    let mut messages = Vec::new();
    for (index, line) in lines.split(|&byte| byte == b'\n').enumerate() {
        let at_line = |cause| Error::invalid(format!("line {}: {cause}", index + 1));
        messages.extend(read_line(line).map_err(at_line)?);
        if messages.len() > MAX_MESSAGES {
            return Err(Error::invalid(format!("a request may have {MAX_MESSAGES} messages")));
        }
    }
    Ok(messages)
}

/// An error means that none was published, unless its status is 503.
async fn publish_all(
    caller: &Caller,
    vhost: &str,
    into: Option<&str>,
    all: &[NewMessage],
) -> JsonResult {
    let (mut published, mut all_unroutable) = (0, 0);
    let stopped_by = loop {
        let (into, messages) = (into.map(String::from), batch(&all[published..]));
        let request = Request::PublishMany { vhost: vhost.into(), into, messages };
        let (count, unroutable, refusal) = match caller.ask(request).await {
            Ok(Answer::PublishedMany { count, unroutable, refusal }) => {
                (count, unroutable, refusal)
            }
            Ok(_) => unreachable!("each request has its kind of answer"),
            Err(error) if published == 0 => return Err(error),
            Err(Error { status, reason }) => {
                let kind = match status {
                    StatusCode::UNAUTHORIZED => RefusalKind::Denied,
                    StatusCode::NOT_FOUND => RefusalKind::NotFound,
                    StatusCode::BAD_REQUEST => RefusalKind::Invalid,
                    _ => return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, reason)),
                };
                break Some(Refusal { kind, reason });
            }
        };
        (published, all_unroutable) = (published + count, all_unroutable + unroutable);
        if refusal.is_some() || published == all.len() {
            break refusal;
        }
    };
    let stopped_by = stopped_by.map(|Refusal { kind, reason }| {
        let cause = match kind {
            RefusalKind::Denied => "denied",
            RefusalKind::NotFound => "not_found",
            RefusalKind::Invalid => "invalid",
            RefusalKind::Conflict => "full",
            RefusalKind::Unavailable | RefusalKind::Interrupted => "blocked",
        };
        json!({"cause": cause, "sentence": reason})
    });
    Ok(Json(
        json!({"published": published, "unroutable": all_unroutable, "stopped_by": stopped_by}),
    ))
}

/// Copies, since the core may not take them all.
fn batch(rest: &[NewMessage]) -> Vec<NewMessage> {
    let mut bytes = 0;
    let fits = |it: &&NewMessage| {
        let has_room = bytes < BATCH_BYTES;
        bytes += it.properties.len() + it.body.len();
        has_room
    };
    rest.iter().take(BATCH_MESSAGES).take_while(fits).cloned().collect()
}
