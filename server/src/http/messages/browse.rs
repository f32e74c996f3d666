//! Getting and browsing the messages at the head of a queue.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use leveret_core::manage::{MessageReport, Request, Settlement};
use serde::Deserialize;

use super::selection::QueuePath;
use super::shown::{Form, USUAL_BODY_BYTES, USUAL_COUNT};
use crate::definitions::lenient;
use crate::http::body::JsonBody;
use crate::http::caller::Caller;
use crate::http::error::{Error, Result};
use crate::http::exchanges::ExchangePath;
use crate::http::stream_start::StreamStart;
use crate::message_json::Encoding;

#[derive(Deserialize)]
pub(crate) struct Get {
    #[serde(default, deserialize_with = "lenient::optional")]
    count: Option<usize>,
    /// LavinMQ's default is `get`. There is none here, so that a misspelt name destroys nothing.
    #[serde(alias = "ack_mode")]
    ackmode: Option<AckMode>,
    /// LavinMQ's, and RabbitMQ's before 3.7.
    #[serde(default, deserialize_with = "lenient::optional")]
    requeue: Option<bool>,
    #[serde(default)]
    encoding: Encoding,
    #[serde(default, deserialize_with = "lenient::optional")]
    truncate: Option<usize>,
    #[serde(default)]
    exact: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    #[serde(alias = "get")]
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
    Peek,
}

pub(crate) async fn get(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    JsonBody(get): JsonBody<Get>,
) -> Result {
    let (count, max_body_bytes) = (get.count.unwrap_or(1), get.truncate.unwrap_or(usize::MAX));
    let form = Form { encoding: get.encoding, is_exact: get.exact };
    let then = match (get.ackmode, get.requeue == Some(true)) {
        (Some(AckMode::Peek), _) => {
            let request = Request::Browse { vhost, queue, skip: 0, count, max_body_bytes };
            return show(&caller, request, form).await;
        }
        (None, false) => return Err(Error::invalid("the field 'ackmode' is missing")),
        (Some(AckMode::AckRequeueFalse), true) => {
            return Err(Error::invalid("this ackmode removes messages, and `requeue` is true"));
        }
        (Some(AckMode::AckRequeueFalse), false) => Settlement::Ack,
        (Some(AckMode::RejectRequeueFalse), false) => Settlement::Reject,
        (Some(AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue), _) | (_, true) => {
            Settlement::Requeue
        }
    };
    show(&caller, Request::Get { vhost, queue, count, then, max_body_bytes }, form).await
}

#[derive(Deserialize)]
#[serde(default)]
pub(crate) struct Browse {
    skip: u64,
    count: usize,
    truncate: usize,
    encoding: Encoding,
    exact: bool,
}

impl Default for Browse {
    fn default() -> Self {
        Self {
            skip: 0,
            count: USUAL_COUNT,
            truncate: USUAL_BODY_BYTES,
            encoding: Encoding::Auto,
            exact: false,
        }
    }
}

pub(crate) async fn browse(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    Query(Browse { skip, count, truncate: max_body_bytes, encoding, exact }): Query<Browse>,
    Query(start): Query<StreamStart>,
) -> Result {
    let request = match start.parse()? {
        None => Request::Browse { vhost, queue, skip, count, max_body_bytes },
        Some(from) if skip == 0 => {
            Request::BrowseStream { vhost, queue, from, count, max_body_bytes }
        }
        Some(_) => return Err(Error::invalid("`skip` cannot go with `from` or `from_time`")),
    };
    show(&caller, request, Form { encoding, is_exact: exact }).await
}

pub(crate) async fn browse_delayed(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    Query(Browse { skip, count, truncate: max_body_bytes, encoding, exact }): Query<Browse>,
) -> Result {
    let exchange = exchange.0;
    let request = Request::BrowseDelayed { vhost, exchange, skip, count, max_body_bytes };
    show(&caller, request, Form { encoding, is_exact: exact }).await
}

async fn show(caller: &Caller, request: Request, form: Form) -> Result {
    let messages: Vec<MessageReport> = caller.ask(request).await?;
    let shown = messages.iter().map(|it| form.show(it).with_count_behind(it.remaining));
    Ok(Json(shown.collect::<Vec<_>>()).into_response())
}
