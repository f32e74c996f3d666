//! Why a message is not moving: the state of a queue, the route of a key, and recent incidents.

use std::collections::HashMap;
use std::net::SocketAddr;

use axum::Json;
use axum::extract::Path;
use leveret_core::manage::*;
use leveret_core::wire::OwnedTable;
use serde::Deserialize;
use serde_json::{Value, json};

use super::bindings;
use super::body::JsonBody;
use super::caller::Caller;
use super::error::{JsonResult, Result};
use super::exchanges::ExchangePath;
use super::list::View;
use super::scope::MaybeVhost;
use crate::definitions::lenient::ShortString;
use crate::definitions::table;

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
        caller.ask(Request::Diagnose { vhost: vhost.clone(), queue }).await?;
    let mut answer = json!({"code": code, "sentence": sentence, "oldest_unacked": null});
    if let Some(Holder { client, consumer_tag, age_ms }) = oldest_unacked {
        let client = Names::new(&caller, Some(vhost)).await?.client(&client);
        answer["oldest_unacked"] =
            json!({"age_ms": age_ms, "consumer_tag": consumer_tag, "client": client});
    }
    Ok(Json(answer))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Trace {
    routing_key: ShortString,
    #[serde(deserialize_with = "table::deserialize")]
    headers: OwnedTable,
}

pub(super) async fn trace(
    caller: Caller,
    Path((vhost, exchange)): ExchangePath,
    JsonBody(Trace { routing_key, headers }): JsonBody<Trace>,
) -> JsonResult {
    let (exchange, routing_key) = (exchange.0, routing_key.0.into_bytes());
    let route: RouteReport =
        caller.ask(Request::Trace { vhost, exchange, routing_key, headers }).await?;
    let alternates = (route.alternates.iter())
        .map(|(exchange, alternate)| json!({"exchange": exchange, "alternate": alternate}));
    Ok(Json(json!({
        "queues": route.queues,
        "bindings": route.bindings.iter().map(bindings::render).collect::<Value>(),
        "alternates": alternates.collect::<Value>(),
        "delayed_in": route.delayed_in,
    })))
}

pub(super) async fn incidents(caller: Caller, vhost: MaybeVhost, view: View) -> Result {
    let vhost = vhost.map(|Path(vhost)| vhost);
    let incidents: Vec<Incident> = caller.ask(Request::Incidents { vhost: vhost.clone() }).await?;
    let names = Names::new(&caller, vhost).await?;
    view.values(incidents.into_iter().map(|incident| {
        let mut answer = match incident.kind {
            IncidentKind::Unroutable { exchange, routing_key, returned } => json!({
                "kind": "unroutable", "returned": returned,
                "exchange": String::from_utf8_lossy(&exchange),
                "routing_key": String::from_utf8_lossy(&routing_key),
            }),
            IncidentKind::ChannelError { code, text } => {
                json!({"kind": "channel_error", "code": code, "text": text})
            }
            IncidentKind::UnroutableRequest { exchange, routing_key } => json!({
                "kind": "unroutable", "returned": true, "protocol": "http",
                "exchange": String::from_utf8_lossy(&exchange),
                "routing_key": String::from_utf8_lossy(&routing_key),
            }),
            IncidentKind::Dropped { queue, is_delayed_exchange, reason, route } => {
                let (exchange, routing_key) = route.unzip();
                json!({
                    "kind": "dropped", "reason": reason.name(),
                    "queue": queue, "delayed": is_delayed_exchange,
                    "exchange": exchange.as_deref().map(String::from_utf8_lossy),
                    "routing_key": routing_key.as_deref().map(String::from_utf8_lossy),
                })
            }
        };
        answer["at"] = incident.at_ms.into();
        answer["count"] = incident.count.into();
        answer["vhost"] = incident.vhost.into();
        answer["client"] = incident.client.map(|it| names.client(&it)).into();
        answer
    }))
}
