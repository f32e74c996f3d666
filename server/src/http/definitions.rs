//! Exporting and importing definitions.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use leveret_core::manage::{Answer, Definition, Request};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::SemaphorePermit;
use tracing::info;

use super::body;
use super::caller::Caller;
use super::error::{Error, Result};
use super::scope::MaybeVhost;
use crate::definitions::{self, Changes, Parsed};

const MAX_BYTES: usize = 64 * 1024 * 1024;
/// Each takes a pass over the queues of its vhost.
const MAX_PREVIEWED_POLICIES: usize = 100;

pub(super) async fn export(caller: Caller, vhost: MaybeVhost) -> Result {
    let (is_one_vhost, vhost) = (vhost.is_some(), vhost.map(|Path(vhost)| vhost));
    let all = with_passwords(&caller, vhost).await?;
    let text = definitions::export(&all, is_one_vhost, &caller.api.node.rabbitmq_version);
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

/// The broker's definitions, with the real passwords of links. Only an administrator gets them.
async fn with_passwords(caller: &Caller, vhost: Option<String>) -> Result<Vec<Definition>> {
    let mut all: Vec<Definition> = caller.ask(Request::Export { vhost }).await?;
    caller.api.sealer.open_all(&mut all);
    Ok(all)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    /// Answer with a report even if there is nothing to remark, where RabbitMQ answers 204.
    report: bool,
}

pub(super) async fn import(
    caller: Caller,
    vhost: MaybeVhost,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let (parsed, existing, _permit) = read(&caller, vhost, headers, body).await?;
    let (all, mut report) = parsed.prepare(&existing);
    drop(existing);
    let all = caller.api.sealer.seal_all(all).map_err(Error::internal)?;
    let answer = caller.ask(Request::Import(all)).await.map_err(Error::missing_is_invalid)?;
    let imported = report.complete(answer);
    let summary = definitions::summary(imported.clone());
    info!("user {:?} imported {summary}", caller.name);
    let (skipped, notes) = (report.skipped.sentences(), report.notes.sentences());
    let header = [("leveret-imported", summary)];
    Ok(if skipped.is_empty() && notes.is_empty() && !options.report {
        (StatusCode::NO_CONTENT, header).into_response()
    } else {
        (header, Json(report.to_json(&imported))).into_response()
    })
}

/// It has a route of its own, since a broker that knew no such parameter would import the file.
pub(super) async fn preview(
    caller: Caller,
    vhost: MaybeVhost,
    headers: HeaderMap,
    body: Body,
) -> Result {
    let (parsed, existing, _permit) = read(&caller, vhost, headers, body).await?;
    let (all, report) = parsed.prepare(&existing);
    let Changes { mut sentences, mut policies } = Changes::between(&existing, &all);
    if policies.len() > MAX_PREVIEWED_POLICIES {
        let rest = policies.split_off(MAX_PREVIEWED_POLICIES).len();
        sentences.push(format!("what {rest} more policies would drop is not counted"));
    }
    for policy in policies {
        let what = format!("policy {:?} in vhost {:?}", policy.name, policy.vhost);
        let request = Request::PreviewPolicy { policy, is_deletion: false };
        let effects = match caller.ask::<Answer>(request).await {
            Ok(Answer::PolicyEffects(effects)) => effects,
            Err(error) if error.status.is_server_error() => return Err(error),
            // Its vhost is still to be made, or the import will refuse it too.
            _ => continue,
        };
        let lost: u64 = effects.iter().filter_map(|it| Some(it.queue.as_ref()?.over_limit)).sum();
        if lost > 0 {
            sentences
                .push(format!("{what}: it drops or dead-letters {lost} of the messages at once"));
        }
    }
    let (skipped, notes) = (report.skipped.sentences(), report.notes.sentences());
    let answer = json!({"changes": sentences.sentences(), "skipped": skipped, "notes": notes});
    Ok(Json(answer).into_response())
}

/// The file, what the broker has already, and the permit to keep for as long as the file.
async fn read(
    caller: &Caller,
    vhost: MaybeVhost,
    headers: HeaderMap,
    body: Body,
) -> Result<(Parsed, Vec<Definition>, Option<SemaphorePermit<'_>>)> {
    // The core would refuse too, but only after the whole file had been read.
    caller.must_be_administrator()?;
    let (body, permit) = body::read_large(&caller.api, body, MAX_BYTES).await?;
    let vhost = vhost.map(|Path(vhost)| vhost);
    let file = file_in(headers, body).await?;
    let parsed = definitions::parse(&file, vhost.as_deref()).map_err(Error::invalid)?;
    drop(file);
    Ok((parsed, with_passwords(caller, vhost).await?, permit))
}

/// The body, or if that is a form as `curl -F file=@…` sends it, the field `file`.
async fn file_in(headers: HeaderMap, body: Bytes) -> Result<Bytes> {
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if !kind.to_ascii_lowercase().starts_with("multipart/form-data") {
        return Ok(body);
    }
    let mut request = axum::extract::Request::new(body.into());
    *request.headers_mut() = headers;
    DefaultBodyLimit::max(MAX_BYTES).apply(&mut request);
    let mut form = Multipart::from_request(request, &()).await.map_err(Error::invalid)?;
    while let Some(field) = form.next_field().await.map_err(|it| Error::invalid(it.body_text()))? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(|it| Error::invalid(it.body_text()));
        }
    }
    Err(Error::invalid("the form has no field named 'file'"))
}
