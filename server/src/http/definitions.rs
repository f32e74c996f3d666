//! Exporting and importing definitions.

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use leveret_core::manage::{Answer, Definition, Request};
use serde_json::json;

use super::body;
use super::caller::Caller;
use super::error::{Error, Result};
use super::queues::MaybeVhost;
use crate::definitions::{self, Parsed};

const MAX_BYTES: usize = 64 * 1024 * 1024;

pub(super) async fn export(caller: Caller, vhost: MaybeVhost) -> Result {
    let (is_one_vhost, vhost) = (vhost.is_some(), vhost.map(|Path(vhost)| vhost));
    let all: Vec<Definition> = caller.ask(Request::Export { vhost }).await?;
    let text = definitions::export(&all, is_one_vhost, &caller.api.node.rabbitmq_version);
    Ok(([(CONTENT_TYPE, "application/json")], text).into_response())
}

pub(super) async fn import(caller: Caller, vhost: MaybeVhost, json: Body) -> Result {
    // The core would refuse too, but only after the whole file had been read.
    caller.must_be_administrator()?;
    let (json, _permit) = body::read_large(&caller.api, json, MAX_BYTES).await?;
    let into = vhost.as_ref().map(|Path(vhost)| &**vhost);
    let Parsed { definitions, mut skipped } =
        definitions::parse(&json, into).map_err(Error::invalid)?;
    let answer =
        caller.ask(Request::Import(definitions)).await.map_err(Error::missing_is_invalid)?;
    if let Answer::Imported { skipped: existing } = answer {
        skipped.extend(existing);
    }
    Ok(if skipped.is_empty() {
        StatusCode::NO_CONTENT.into_response()
    } else {
        Json(json!({"skipped": skipped})).into_response()
    })
}
