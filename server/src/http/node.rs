//! This process, as the only node of a cluster.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::{process, thread};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::{Actor, Overview, Request, Setting, SettingKind};
use leveret_core::{ConnectionId, Shortage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View};
use super::rates::{self, Subject};
use super::{Api, features, memory, neutral};
use crate::definitions::read;
use crate::password;
use crate::vitals::{Protocol, Vitals};

/// The global parameter that holds it.
const CLUSTER_NAME: &str = "cluster_name";

pub(super) struct Node {
    pub name: String,
    /// Clients choose their behaviour by it.
    pub rabbitmq_version: String,
    pub vitals: Arc<Vitals>,
}

impl Node {
    pub fn new(vitals: Arc<Vitals>, rabbitmq_version: String) -> Self {
        let host = sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into());
        Self { name: format!("leveret@{host}"), rabbitmq_version, vitals }
    }

    /// Checks a name from a path. Nagios's checks and others do not ask for the name, but put
    /// `rabbit@` before the host that they were given, up to its first dot.
    pub fn must_be(&self, name: &str) -> Result<()> {
        let own_host = self.name.trim_start_matches("leveret@");
        let short = own_host.split('.').next().unwrap_or_default();
        let is_own = |host: &str| [own_host, short, "localhost", "127"].contains(&host);
        if name == self.name || name.strip_prefix("rabbit@").is_some_and(is_own) {
            return Ok(());
        }
        let reason = format!("no node '{name}'; the only one is '{}'", self.name);
        Err(Error::new(StatusCode::NOT_FOUND, reason))
    }

    /// It lacks its second half if the connection has just closed.
    pub fn connection_name(&self, connection: ConnectionId, peer: SocketAddr) -> String {
        match self.vitals.link(connection) {
            Some(link) => format!("{peer} -> {}", link.local),
            None => peer.to_string(),
        }
    }
}

pub(super) fn protocol_name(protocol: Protocol) -> &'static str {
    if protocol == Protocol::Amqps { "amqp/ssl" } else { protocol.scheme() }
}

pub(super) fn has_tls(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::Amqps | Protocol::Https)
}

pub(super) async fn cluster_name(api: &Api) -> Result<String> {
    let request = Request::Settings { kind: SettingKind::Parameter, vhost: None };
    let parameters: Vec<Setting> = api.core.ask(Actor::Host, request).await?;
    let name = parameters.iter().find_map(|setting| match setting {
        Setting::Parameter(it) if it.vhost.is_empty() && it.name == CLUSTER_NAME => {
            serde_json::from_slice(it.value.expose()).ok()
        }
        _ => None,
    });
    Ok(name.unwrap_or_else(|| api.node.name.clone()))
}

pub(super) async fn get_cluster_name(caller: Caller) -> JsonResult {
    Ok(Json(json!({"name": cluster_name(&caller.api).await?})))
}

#[derive(Deserialize)]
pub(super) struct Named {
    name: String,
}

pub(super) async fn put_cluster_name(
    caller: Caller,
    JsonBody(Named { name }): JsonBody<Named>,
) -> Result<StatusCode> {
    let parameter = read::Parameter { value: name.into() };
    caller.put(parameter.setting(String::new(), String::new(), CLUSTER_NAME.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn list(caller: Caller, view: View) -> Result {
    caller.must_be_monitor()?;
    view.values([describe(&caller.api, &caller.ask(Request::Overview).await?)])
}

#[derive(Deserialize)]
pub(super) struct Extras {
    memory: Option<String>,
}

pub(super) async fn get(
    caller: Caller,
    Path(name): Path<String>,
    Query(extras): Query<Extras>,
    view: View,
) -> JsonResult {
    caller.must_be_monitor()?;
    caller.api.node.must_be(&name)?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let mut node = describe(&caller.api, &overview);
    if extras.memory.is_some_and(|it| it == "true") {
        node["memory"] = memory::breakdown(&overview);
    }
    view.one(node)
}

fn describe(api: &Api, overview: &Overview) -> Value {
    let (Node { name, rabbitmq_version, vitals }, samples) = (&api.node, api.samples.totals());
    let (listeners, syncs) = (vitals.listeners.len(), vitals.syncs());
    let mut node = json!({
        "name": name, "running": true,
        "type": if vitals.data_dir.is_some() { "disc" } else { "ram" },
        "db_dir": vitals.data_dir.clone().unwrap_or_default().to_string_lossy(),
        "os_pid": process::id().to_string(),
        "uptime": vitals.uptime().as_millis() as u64,
        "processors": thread::available_parallelism().map_or(1, NonZero::get),
        "mem_limit": overview.memory_limit_bytes,
        "mem_alarm": overview.shortage == Some(Shortage::Memory),
        "disk_free_limit": overview.disk_free_limit_bytes.unwrap_or(0),
        "disk_free_alarm": overview.shortage == Some(Shortage::Disk),
        "fd_total": vitals.descriptor_limit().unwrap_or(0),
        "sockets_total": vitals.max_connections.saturating_add(listeners),
        "io_sync_avg_time": syncs.sum.as_secs_f64() * 1000.0 / syncs.count.max(1) as f64,
        "io_sync_avg_time_details": {"rate": 0.0},
        "rabbitmq_version": rabbitmq_version, "rates_mode": "basic",
        "exchange_types": features::exchange_types(),
    });
    let levels = [
        // Nagios's check takes a 0 for a missing value, and fails.
        ("mem_used", overview.memory_bytes.max(1) as u64),
        ("disk_free", overview.disk_free_bytes.unwrap_or(neutral::DISK_FREE_BYTES)),
        ("fd_used", vitals.descriptors_used().unwrap_or(0) as u64),
        ("sockets_used", (vitals.connections() + listeners) as u64),
    ];
    rates::add(&mut node, &Columns::default(), &levels, |_| 0.0);
    let counters = [&rates::churn(overview)[..], &rates::syncs(vitals)].concat();
    samples.add(&mut node, &Columns::default(), Subject::Broker, &counters);
    neutral::node(&mut node);
    node
}

pub(super) async fn version(State(api): State<Arc<Api>>) -> Json<String> {
    Json(api.node.rabbitmq_version.clone())
}

/// Forgets the history of rates. Counters belong to the core, and go on.
pub(super) async fn reset_statistics(
    caller: Caller,
    node: Option<Path<String>>,
) -> Result<StatusCode> {
    node.map_or(Ok(()), |Path(name)| caller.api.node.must_be(&name))?;
    caller.api.samples.forget_history();
    Ok(StatusCode::NO_CONTENT)
}

/// For a file of definitions.
pub(super) async fn hash_password(caller: Caller, Path(text): Path<String>) -> JsonResult {
    caller.must_be_administrator()?;
    let hash = password::hash(text.as_bytes());
    Ok(Json(json!({"ok": BASE64_STANDARD.encode(hash.bytes.expose())})))
}
