//! Publishing, getting, browsing and moving messages.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use base64::alphabet;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::{Answer, MessageReport, MoveTarget, Overview, Request, Settlement};
use leveret_core::wire::{OwnedTable, Properties};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::body::{self, JsonBody};
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::exchanges::ExchangePath;
use super::stream_start::StreamStart;
use crate::definitions::lenient::{self, ShortString};
use crate::definitions::table;

/// Like RabbitMQ, it ignores the unused bits of the last character.
const LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

type QueuePath = Path<(String, String)>;

#[derive(Deserialize)]
struct Publish {
    routing_key: ShortString,
    #[serde(default, deserialize_with = "lenient::object")]
    properties: GivenProperties,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    /// Text, wherever the bytes are UTF-8.
    #[default]
    #[serde(alias = "string")]
    Auto,
    Base64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenProperties {
    content_type: Option<ShortString>,
    content_encoding: Option<ShortString>,
    headers: Option<Headers>,
    #[serde(deserialize_with = "lenient::optional")]
    delivery_mode: Option<u8>,
    #[serde(deserialize_with = "lenient::optional")]
    priority: Option<u8>,
    correlation_id: Option<ShortString>,
    reply_to: Option<ShortString>,
    expiration: Option<ShortString>,
    message_id: Option<ShortString>,
    #[serde(deserialize_with = "lenient::optional")]
    timestamp: Option<u64>,
    r#type: Option<ShortString>,
    user_id: Option<ShortString>,
    app_id: Option<ShortString>,
    cluster_id: Option<ShortString>,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Headers(#[serde(deserialize_with = "table::deserialize")] OwnedTable);

impl GivenProperties {
    fn encode(&self) -> Vec<u8> {
        fn bytes(text: &Option<ShortString>) -> Option<&[u8]> {
            text.as_ref().map(|text| text.0.as_bytes())
        }
        let properties = Properties {
            content_type: bytes(&self.content_type),
            content_encoding: bytes(&self.content_encoding),
            headers: self.headers.as_ref().map(|headers| headers.0.view()),
            delivery_mode: self.delivery_mode,
            priority: self.priority,
            correlation_id: bytes(&self.correlation_id),
            reply_to: bytes(&self.reply_to),
            expiration: bytes(&self.expiration),
            message_id: bytes(&self.message_id),
            timestamp: self.timestamp,
            kind: bytes(&self.r#type),
            user_id: bytes(&self.user_id),
            app_id: bytes(&self.app_id),
            cluster_id: bytes(&self.cluster_id),
        };
        properties.encode()
    }
}

pub(super) async fn publish(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    json: Body,
) -> JsonResult {
    let limit =
        if body::is_small(&json) { body::SMALL_BYTES } else { max_body_bytes(&caller).await? };
    let (json, _permit) = body::read_large(&caller.api, json, limit).await?;
    // A shell leaves them there in `"payload": "$(base64 file)"`.
    let json = crate::json::escape_line_breaks(&json).map_or(json, Into::into);
    check_all_but_payload(&json)?;
    let Publish { routing_key, properties, payload, payload_encoding } = body::parse(&json)?;
    drop(json);
    let mut body = payload.into_bytes();
    if payload_encoding == Encoding::Base64 {
        body.retain(|byte| !byte.is_ascii_whitespace());
        let decoded = LENIENT_BASE64.decode(body);
        body =
            decoded.map_err(|error| Error::invalid(format!("payload is not base64: {error}")))?;
    }
    let (routing_key, properties) = (routing_key.0.into_bytes(), properties.encode());
    let request = Request::Publish { vhost, exchange: exchange.0, routing_key, properties, body };
    match caller.ask(request).await? {
        Answer::Published { routed, accepted: true, .. } => Ok(Json(json!({"routed": routed}))),
        _ => Err(Error::invalid("a queue is full and refused the message")),
    }
}

/// Enough for the largest message that the core takes, as base64 in lines of 64 characters or more.
async fn max_body_bytes(caller: &Caller) -> Result<usize> {
    let overview: Overview = caller.ask(Request::Overview).await?;
    let message_bytes =
        caller.api.node.host_stats.max_message_bytes().min(overview.memory_limit_bytes / 2);
    let base64_bytes = message_bytes.div_ceil(3) * 4;
    Ok(base64_bytes + base64_bytes / 64 * r"\r\n".len() + body::SMALL_BYTES)
}

/// Only the payload may be large. The rest becomes a tree, and is copied more than once.
fn check_all_but_payload(json: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Unparsed<'a> {
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    if json.len() > body::SMALL_BYTES
        && json.len() - body::parse::<Unparsed>(json)?.payload.get().len() > body::SMALL_BYTES
    {
        return Err(Error::invalid(
            "the properties and headers of a message are larger than 1 MiB",
        ));
    }
    Ok(())
}

#[derive(Deserialize)]
pub(super) struct Get {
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

pub(super) async fn get(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    JsonBody(get): JsonBody<Get>,
) -> Result<Json<Vec<Value>>> {
    let (count, max_body_bytes) = (get.count.unwrap_or(1), get.truncate.unwrap_or(usize::MAX));
    let then = match (get.ackmode, get.requeue == Some(true)) {
        (Some(AckMode::Peek), _) => {
            let request = Request::Browse { vhost, queue, skip: 0, count, max_body_bytes };
            return show(&caller, request, get.encoding).await;
        }
        (None, false) => return Err(Error::invalid("missing field `ackmode`")),
        (Some(AckMode::AckRequeueFalse), true) => {
            return Err(Error::invalid("this ackmode removes messages, and `requeue` is true"));
        }
        (Some(AckMode::AckRequeueFalse), false) => Settlement::Ack,
        (Some(AckMode::RejectRequeueFalse), false) => Settlement::Reject,
        (Some(AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue), _) | (_, true) => {
            Settlement::Requeue
        }
    };
    show(&caller, Request::Get { vhost, queue, count, then, max_body_bytes }, get.encoding).await
}

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Browse {
    skip: u64,
    count: usize,
    truncate: usize,
    encoding: Encoding,
}

impl Default for Browse {
    fn default() -> Self {
        Self { skip: 0, count: 20, truncate: 50_000, encoding: Encoding::Auto }
    }
}

pub(super) async fn browse(
    caller: Caller,
    Path((vhost, queue)): QueuePath,
    Query(Browse { skip, count, truncate: max_body_bytes, encoding }): Query<Browse>,
    Query(start): Query<StreamStart>,
) -> Result<Json<Vec<Value>>> {
    let request = match start.parse()? {
        None => Request::Browse { vhost, queue, skip, count, max_body_bytes },
        Some(from) if skip == 0 => {
            Request::BrowseStream { vhost, queue, from, count, max_body_bytes }
        }
        Some(_) => return Err(Error::invalid("`skip` cannot go with `from` or `from_time`")),
    };
    show(&caller, request, encoding).await
}

pub(super) async fn browse_delayed(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    Query(Browse { skip, count, truncate: max_body_bytes, encoding }): Query<Browse>,
) -> Result<Json<Vec<Value>>> {
    let exchange = exchange.0;
    let request = Request::BrowseDelayed { vhost, exchange, skip, count, max_body_bytes };
    show(&caller, request, encoding).await
}

async fn show(caller: &Caller, request: Request, encoding: Encoding) -> Result<Json<Vec<Value>>> {
    let messages: Vec<MessageReport> = caller.ask(request).await?;
    Ok(Json(messages.into_iter().map(|message| render(&message, encoding)).collect()))
}

fn render(message: &MessageReport, encoding: Encoding) -> Value {
    let (payload, payload_encoding) = match as_text(message).filter(|_| encoding == Encoding::Auto)
    {
        Some(text) => (text.to_owned(), "string"),
        None => (BASE64_STANDARD.encode(&message.body), "base64"),
    };
    let mut answer = json!({
        "exchange": String::from_utf8_lossy(&message.exchange),
        "routing_key": String::from_utf8_lossy(&message.routing_key),
        "redelivered": message.redelivered, "message_count": message.remaining,
        "properties": render_properties(&message.properties),
        "payload_bytes": message.body_bytes, "payload_encoding": payload_encoding,
    });
    answer["payload"] = payload.into();
    if let Some(due_in_ms) = message.due_in_ms {
        answer["due_in_ms"] = due_in_ms.into();
    }
    if let Some(place) = &message.stream {
        answer["offset"] = place.offset.into();
        answer["arrived_at"] = place.arrived_at_ms.into();
    }
    if let Some(reason) = message.held_as {
        answer["held"] = reason.name().into();
    }
    answer
}

/// A text that was cut in the middle of a character is still a text.
fn as_text(message: &MessageReport) -> Option<&str> {
    let is_cut = message.body.len() < message.body_bytes;
    match str::from_utf8(&message.body) {
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&message.body[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    }
}

fn render_properties(encoded: &[u8]) -> Value {
    let properties = Properties::decode(encoded).unwrap_or_default();
    let text = |bytes: Option<&[u8]>| bytes.map(|it| String::from_utf8_lossy(it).into());
    let fields: [(&str, Option<Value>); 14] = [
        ("content_type", text(properties.content_type)),
        ("content_encoding", text(properties.content_encoding)),
        ("headers", properties.headers.map(table::to_json)),
        ("delivery_mode", properties.delivery_mode.map(Into::into)),
        ("priority", properties.priority.map(Into::into)),
        ("correlation_id", text(properties.correlation_id)),
        ("reply_to", text(properties.reply_to)),
        ("expiration", text(properties.expiration)),
        ("message_id", text(properties.message_id)),
        ("timestamp", properties.timestamp.map(Into::into)),
        ("type", text(properties.kind)),
        ("user_id", text(properties.user_id)),
        ("app_id", text(properties.app_id)),
        ("cluster_id", text(properties.cluster_id)),
    ];
    let present: Map<_, _> =
        fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
    if present.is_empty() { json!([]) } else { present.into() }
}

/// A misspelt `count` must not move everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Move {
    to: Option<String>,
    #[serde(default, deserialize_with = "lenient::optional")]
    count: Option<u64>,
}

pub(super) async fn move_to_queue(
    caller: Caller,
    Path(from): QueuePath,
    JsonBody(Move { to, count }): JsonBody<Move>,
) -> JsonResult {
    let to = to.ok_or_else(|| Error::invalid("missing field `to`"))?;
    transfer(&caller, from, MoveTarget::Queue(to), count).await
}

pub(super) async fn revive(
    caller: Caller,
    Path(from): QueuePath,
    JsonBody(Move { to, count }): JsonBody<Move>,
) -> JsonResult {
    if to.is_some() {
        return Err(Error::invalid("a dead letter goes back to where it died; `to` is for move"));
    }
    transfer(&caller, from, MoveTarget::Origin, count).await
}

async fn transfer(
    caller: &Caller,
    (vhost, queue): (String, String),
    to: MoveTarget,
    count: Option<u64>,
) -> JsonResult {
    let count = count.unwrap_or(u64::MAX);
    let Answer::Removed(removed) = caller.ask(Request::Move { vhost, queue, to, count }).await?
    else {
        unreachable!("a move has this answer")
    };
    Ok(Json(json!({"moved": removed.count})))
}
