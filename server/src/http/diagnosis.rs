//! Why a message is not moving: the state of a queue, the route of a key, and recent incidents.

use std::collections::HashMap;
use std::net::SocketAddr;

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use leveret_core::manage::*;
use leveret_core::wire::OwnedTable;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::exchanges::ExchangePath;
use super::list::View;
use super::past::Past;
use super::ranges::Ranges;
use super::rates::{self, Subject};
use super::scope::MaybeVhost;
use super::{bindings, queues};
use crate::definitions::lenient::ShortString;
use crate::definitions::table;
use crate::message_json::{self, ExactTable};
use crate::parse_error;

/// Over how long the rate of a full queue's losses is taken.
const LOSS_SPAN_MS: u64 = 10_000;

/// The names of the open connections that the caller may see.
struct Names(HashMap<SocketAddr, String>);

impl Names {
    async fn new(caller: &Caller, vhost: Option<String>) -> Result<Self> {
        let open: Vec<ConnectionReport> =
            caller.ask(Request::Connections(Scope { vhost, name: None })).await?;
        let node = &caller.api.node;
        Ok(Self(open.iter().map(|it| (it.peer, node.connection_name(it.id, it.peer))).collect()))
    }

    fn client(&self, Client { peer, user, name, channel }: &Client) -> Value {
        let connection = self.0.get(peer);
        json!({"connection": connection, "peer": peer, "user": user, "name": name, "channel": channel})
    }
}

pub(super) async fn queue(
    caller: Caller,
    Path((vhost, queue)): Path<(String, String)>,
) -> JsonResult {
    let Diagnosis { code, sentence, oldest_unacked } =
        caller.ask(Request::Diagnose { vhost: vhost.clone(), queue: queue.clone() }).await?;
    let mut answer = json!({"code": code, "sentence": sentence, "oldest_unacked": null});
    if code == "full" {
        let (rate, words) = loss(&caller, &queues::find(&caller, &vhost, &queue).await?);
        answer["loss_rate"] = rate.into();
        answer["sentence"] = format!("{sentence}{words}").into();
    }
    if let Some(Holder { client, consumer_tag, age_ms }) = oldest_unacked {
        let client = Names::new(&caller, Some(vhost)).await?.client(&client);
        answer["oldest_unacked"] =
            json!({"age_ms": age_ms, "consumer_tag": consumer_tag, "client": client});
    }
    Ok(Json(answer))
}

/// How many messages a second a full queue has lately refused or pushed out, and a sentence on that.
fn loss(caller: &Caller, queue: &QueueReport) -> (Option<f64>, String) {
    let (rates, now) = (caller.api.samples.objects(), Ranges::default());
    let past = Past::new(&rates, &now, [(Subject::of_queue(queue), rates::queue(queue))]);
    let (rate, span_ms) = past.recent_rate(rates::OVERFLOWED, LOSS_SPAN_MS);
    if span_ms == 0 {
        return (None, String::new());
    }
    let verb = match (queue.terms.overflow, &queue.terms.dead_letter_exchange) {
        (Overflow::DropHead, None) => "dropped",
        (Overflow::DropHead, Some(_)) => "dead-lettered",
        _ => "refused",
    };
    let amount = if rate > 0.0 { format!("{rate:.1} messages a second") } else { "none".into() };
    (
        Some(rate),
        format!(" In the last {} s the queue has {verb} {amount}.", span_ms.div_ceil(1000)),
    )
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Trace {
    routing_key: ShortString,
    headers: Option<Box<RawValue>>,
    /// The headers are in the exact form.
    exact: bool,
}

impl Trace {
    fn headers(&self) -> Result<OwnedTable> {
        let table = match self.headers.as_deref() {
            None => Ok(OwnedTable::new()),
            Some(json) if self.exact => message_json::deserialize_table(json),
            Some(json) => table::deserialize(json),
        };
        table.map_err(|it| Error::invalid(format!("headers: {}", parse_error::of_json(&it))))
    }
}

pub(super) async fn trace(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    JsonBody(message): JsonBody<Trace>,
) -> JsonResult {
    let headers = message.headers()?;
    let (exchange, routing_key) = (exchange.0, message.routing_key.0.into_bytes());
    let route: RouteReport =
        caller.ask(Request::Trace { vhost, exchange, routing_key, headers }).await?;
    let alternates = (route.alternates.iter())
        .map(|(exchange, alternate)| json!({"exchange": exchange, "alternate": alternate}));
    let full = route.full_queues.iter().map(|(queue, overflow)| {
        let sentence = match overflow {
            Overflow::DropHead => "It would take the message, and push its oldest out.",
            Overflow::RejectPublish => "It would refuse the message.",
            Overflow::RejectPublishAndDeadLetter => {
                "It would refuse the message, and dead-letter it if it can."
            }
        };
        json!({"queue": queue, "overflow": overflow.name(), "sentence": sentence})
    });
    Ok(Json(json!({
        "queues": route.queues,
        "full_queues": full.collect::<Value>(),
        "internal": route.is_internal,
        "bindings": route.bindings.iter().map(bindings::render).collect::<Value>(),
        "alternates": alternates.collect::<Value>(),
        "delayed_in": route.delayed_in,
    })))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Form {
    /// An object that also says how far back the list goes.
    report: bool,
}

pub(super) async fn incidents(
    caller: Caller,
    vhost: MaybeVhost,
    Query(Form { report }): Query<Form>,
    view: View,
) -> Result {
    let vhost = vhost.map(|Path(vhost)| vhost);
    let IncidentReport { incidents, since_ms } =
        caller.ask(Request::Incidents { vhost: vhost.clone() }).await?;
    let names = Names::new(&caller, vhost).await?;
    if report {
        let incidents: Value = incidents.iter().map(|it| incident(it, &names)).collect();
        return Ok(view.one(json!({"since": since_ms, "incidents": incidents}))?.into_response());
    }
    view.list(incidents, move |it, _| incident(it, &names))
}

fn incident(incident: &Incident, names: &Names) -> Value {
    let unroutable = |exchange: &[u8], key: &[u8], returned: bool| {
        json!({
            "kind": "unroutable", "returned": returned,
            "exchange": String::from_utf8_lossy(exchange), "routing_key": String::from_utf8_lossy(key),
            "headers": incident.headers.as_ref().map(|it| ExactTable(it.view())),
        })
    };
    let mut answer = match &incident.kind {
        IncidentKind::Unroutable { exchange, routing_key, returned } => {
            unroutable(exchange, routing_key, *returned)
        }
        IncidentKind::UnroutableRequest { exchange, routing_key } => {
            let mut answer = unroutable(exchange, routing_key, true);
            answer["protocol"] = "http".into();
            answer
        }
        IncidentKind::ChannelError { code, text } => {
            json!({"kind": "channel_error", "code": code, "text": text})
        }
        IncidentKind::Dropped { queue, is_delayed_exchange, reason, route } => json!({
            "kind": "dropped", "reason": reason.name(),
            "queue": queue, "delayed": is_delayed_exchange,
            "exchange": route.as_ref().map(|it| String::from_utf8_lossy(&it.0)),
            "routing_key": route.as_ref().map(|it| String::from_utf8_lossy(&it.1)),
        }),
    };
    answer["at"] = incident.at_ms.into();
    answer["first_at"] = incident.first_at_ms.into();
    answer["count"] = incident.count.into();
    answer["vhost"] = json!(incident.vhost);
    answer["client"] = incident.client.as_ref().map(|it| names.client(it)).into();
    answer
}
