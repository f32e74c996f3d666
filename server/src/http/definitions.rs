//! Exporting and importing definitions.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Path, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use leveret_core::manage::{Definition, Request};
use serde::Deserialize;
use tracing::info;

use super::body;
use super::caller::Caller;
use super::error::{Error, Result};
use super::scope::MaybeVhost;
use crate::definitions;

const MAX_BYTES: usize = 64 * 1024 * 1024;

pub(super) async fn export(caller: Caller, vhost: MaybeVhost) -> Result {
    let (is_one_vhost, vhost) = (vhost.is_some(), vhost.map(|Path(vhost)| vhost));
    let all: Vec<Definition> = caller.ask(Request::Export { vhost }).await?;
    let text = definitions::export(&all, is_one_vhost, &caller.api.node.rabbitmq_version);
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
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
    // The core would refuse too, but only after the whole file had been read.
    caller.must_be_administrator()?;
    let (body, _permit) = body::read_large(&caller.api, body, MAX_BYTES).await?;
    let vhost = vhost.map(|Path(vhost)| vhost);
    let file = file_in(headers, body).await?;
    let parsed = definitions::parse(&file, vhost.as_deref()).map_err(Error::invalid)?;
    drop(file);
    let existing = caller.ask::<Vec<Definition>>(Request::Export { vhost });
    let (all, mut report) = parsed.prepare(&existing.await?);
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
