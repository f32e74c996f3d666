//! This process, as the only node of a cluster.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::{process, thread};

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use leveret_core::manage::{Actor, Overview, Request, Setting, SettingKind};
use leveret_core::{ConnectionId, Shortage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::View;
use crate::definitions::read;
use crate::vitals::{Protocol, Vitals};

/// The global parameter that holds it.
const CLUSTER_NAME: &str = "cluster_name";
/// Flags that clients look for before they use a feature, and whose features Leveret has.
const FEATURE_FLAGS: [&str; 6] = [
    "detailed_queues_endpoint",
    "drop_unroutable_metric",
    "implicit_default_bindings",
    "quorum_queue",
    "user_limits",
    "virtual_host_metadata",
];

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
    view.values([describe(&caller).await?])
}

pub(super) async fn get(caller: Caller, Path(name): Path<String>, view: View) -> JsonResult {
    let node = describe(&caller).await?;
    if name == caller.api.node.name { view.one(node) } else { Err(Error::no("node", &name)) }
}

async fn describe(caller: &Caller) -> Result<Value> {
    caller.must_be_monitor()?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let Node { name, rabbitmq_version, vitals } = &caller.api.node;
    Ok(json!({
        "name": name, "running": true, "being_drained": false, "partitions": [],
        "type": if vitals.data_dir.is_some() { "disc" } else { "ram" },
        "db_dir": vitals.data_dir.as_ref().map(|path| path.to_string_lossy()),
        "os_pid": process::id().to_string(),
        "uptime": vitals.uptime().as_millis() as u64,
        "processors": thread::available_parallelism().map_or(1, NonZero::get),
        "mem_used": overview.memory_bytes, "mem_limit": overview.memory_limit_bytes,
        "mem_alarm": overview.shortage == Some(Shortage::Memory),
        "disk_free": overview.disk_free_bytes, "disk_free_limit": overview.disk_free_limit_bytes,
        "disk_free_alarm": overview.shortage == Some(Shortage::Disk),
        "fd_used": vitals.descriptors_used(), "fd_total": vitals.descriptor_limit(),
        "sockets_used": vitals.connections(), "sockets_total": vitals.max_connections,
        "io_sync_count": vitals.syncs().count,
        "rabbitmq_version": rabbitmq_version, "rates_mode": "basic",
        "enabled_plugins": [], "cluster_links": [],
    }))
}

pub(super) async fn feature_flags(view: View) -> Result {
    view.values(FEATURE_FLAGS.map(|name| {
        json!({
            "name": name, "desc": "", "doc_url": "",
            "state": "enabled", "stability": "required", "provided_by": "leveret",
        })
    }))
}

pub(super) async fn version(caller: Caller) -> Json<String> {
    Json(caller.api.node.rabbitmq_version.clone())
}
