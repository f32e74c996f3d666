//! Publishing one message.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use leveret_core::manage::{Answer, Arrival, NewMessage, Overview, Request};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::names::names;
use crate::definitions::lenient::{self, ShortString};
use crate::http::body;
use crate::http::caller::Caller;
use crate::http::error::{Error, JsonResult, Result};
use crate::http::exchanges::ExchangePath;
use crate::message_json::nearest::GivenProperties;
use crate::message_json::{Encoding, Line};

/// What must be known before the message is parsed.
#[derive(Deserialize)]
struct Options<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
    #[serde(default)]
    exact: bool,
    #[serde(default)]
    details: bool,
}

#[derive(Deserialize)]
struct Publish {
    routing_key: ShortString,
    #[serde(default, deserialize_with = "lenient::object")]
    properties: GivenProperties,
    payload: String,
    #[serde(default)]
    payload_encoding: Encoding,
}

pub(crate) async fn publish(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    json: Body,
) -> JsonResult {
    let (json, _permit) = read_messages(&caller, json).await?;
    // A shell leaves them there in `"payload": "$(base64 file)"`.
    let json = crate::json::escape_line_breaks(&json).map_or(json, Into::into);
    let Options { payload, exact, details } = body::parse(&json)?;
    // Only the payload may be large. The rest becomes a tree, and is copied more than once.
    if json.len() - payload.get().len() > body::SMALL_BYTES {
        return Err(Error::invalid(
            "the properties and headers of a message are larger than 1 MiB",
        ));
    }
    let NewMessage { routing_key, properties, body, .. } =
        if exact { parse_exact(json)? } else { parse_nearest(json)? };
    let request = Request::Publish { vhost, exchange: exchange.0, routing_key, properties, body };
    let Answer::Published { routed, accepted, queues } = caller.ask(request).await? else {
        unreachable!("each request has its kind of answer");
    };
    if details {
        let outcomes =
            queues.iter().map(|(name, it)| json!({"name": name, "outcome": name_of(*it)}));
        let (outcomes, sentence) = (outcomes.collect::<Value>(), describe(&queues));
        return Ok(Json(json!({"routed": routed, "queues": outcomes, "sentence": sentence})));
    } else if !accepted {
        return Err(Error::invalid(Arrival::explain_refusal(&queues)));
    }
    Ok(Json(json!({"routed": routed})))
}

fn parse_exact(json: Bytes) -> Result<NewMessage> {
    let line: Line = body::parse(&json)?;
    if !line.has_routing_key() {
        return Err(Error::invalid("the field 'routing_key' is missing"));
    }
    line.into_message().map_err(Error::invalid)
}

fn parse_nearest(json: Bytes) -> Result<NewMessage> {
    let Publish { routing_key, properties, payload, payload_encoding } = body::parse(&json)?;
    drop(json);
    Ok(NewMessage {
        exchange: String::new(),
        routing_key: routing_key.0.into_bytes(),
        properties: properties.encode(),
        body: payload_encoding.decode(payload).map_err(Error::invalid)?,
    })
}

/// Keep the permit for as long as the body, or what was made of it.
pub(super) async fn read_messages(
    caller: &Caller,
    json: Body,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>)> {
    let limit =
        if body::is_small(&json) { body::SMALL_BYTES } else { max_body_bytes(caller).await? };
    body::read_large(&caller.api, json, limit).await
}

/// Enough for the largest message that the core takes, as base64 in lines of 64 characters or more.
async fn max_body_bytes(caller: &Caller) -> Result<usize> {
    let overview: Overview = caller.ask(Request::Overview).await?;
    let message_bytes =
        caller.api.node.host_stats.max_message_bytes().min(overview.memory_limit_bytes / 2);
    let base64_bytes = message_bytes.div_ceil(3) * 4;
    Ok(base64_bytes + base64_bytes / 64 * r"\r\n".len() + body::SMALL_BYTES)
}

fn name_of(arrival: Arrival) -> &'static str {
    match arrival {
        Arrival::Taken => "taken",
        Arrival::TakenOverLimit => "taken_over_limit",
        Arrival::Delayed => "delayed",
        Arrival::Refused => "refused",
        Arrival::Duplicate => "duplicate",
    }
}

/// Such as "Refused by 'a', which is full. Taken by 'b' and 'c'. ..."
fn describe(queues: &[(String, Arrival)]) -> String {
    const MAX_NAMES: usize = 10;
    let has = |arrival| queues.iter().any(|it| it.1 == arrival);
    let mut sentences = Vec::new();
    for arrival in [
        Arrival::Refused,
        Arrival::Taken,
        Arrival::TakenOverLimit,
        Arrival::Delayed,
        Arrival::Duplicate,
    ] {
        let all: Vec<_> = queues.iter().filter(|it| it.1 == arrival).map(|it| &*it.0).collect();
        let names = names(&all[..all.len().min(MAX_NAMES)], all.len());
        let is = if all.len() == 1 { "is" } else { "are" };
        sentences.push(match arrival {
            _ if all.is_empty() => continue,
            Arrival::Refused => format!("Refused by {names}, which {is} full."),
            Arrival::Taken => format!("Taken by {names}."),
            Arrival::TakenOverLimit => {
                format!("Taken by {names}, which {is} full, so the oldest message there gives way.")
            }
            Arrival::Delayed => format!("Delayed in the exchange {names}."),
            Arrival::Duplicate => format!("Dropped as a duplicate by {names}."),
        });
    }
    if has(Arrival::Refused) && (has(Arrival::Taken) || has(Arrival::TakenOverLimit)) {
        sentences.push("To publish it again would duplicate it where it was taken.".into());
    } else if queues.is_empty() {
        sentences.push("No queue took the message, because no binding matches.".into());
    }
    sentences.join(" ")
}
