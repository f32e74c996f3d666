//! The nodes of the cluster, which are this process alone unless it is a leader.

use std::num::NonZero;
use std::sync::Arc;
use std::{iter, process, thread};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::{Actor, Overview, Request, Setting, SettingKey, broker_name_key};
use leveret_core::{Secret, Shortage};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body::JsonBody;
use super::caller::Caller;
use super::error::{JsonResult, Result};
use super::list::{Columns, View};
use super::node_info::{Member, NodeInfo};
use super::rates::{self, Subject};
use super::{Api, features, memory, placeholders};
use crate::definitions::read;
use crate::host_stats::Protocol;
use crate::password;

/// The global parameter that holds it.
const CLUSTER_NAME: &str = "cluster_name";

pub(super) fn protocol_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Amqps => "amqp/ssl",
        Protocol::Mqtts => "mqtt/ssl",
        Protocol::Metrics => "http/prometheus",
        Protocol::Cluster => "clustering",
        _ => protocol.scheme(),
    }
}

/// The value of a parameter that belongs to no vhost.
async fn parameter(api: &Api, key: SettingKey) -> Result<Option<Secret>> {
    let mut found: Vec<Setting> = api.core.ask(Actor::Host, Request::Setting(key)).await?;
    Ok(if let Some(Setting::Parameter(it)) = found.pop() { Some(it.value) } else { None })
}

/// What federation knows this broker by.
pub(super) async fn broker_name(api: &Api) -> Result<Option<String>> {
    let value = parameter(api, broker_name_key()).await?;
    Ok(value.map(|it| String::from_utf8_lossy(it.expose()).into()))
}

pub(super) async fn cluster_name(api: &Api) -> Result<String> {
    let value = parameter(api, SettingKey::parameter("", "", CLUSTER_NAME)).await?;
    let name = value.and_then(|it| serde_json::from_slice(it.expose()).ok());
    // The leader's name would change at every failover.
    let first = || api.node.members().into_iter().next().map(|it| it.name);
    Ok(name.or_else(first).unwrap_or_default())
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
    let overview = caller.ask(Request::Overview).await?;
    let followers = caller.api.node.followers().map(|it| describe_follower(&it, &overview));
    view.values(Vec::from_iter(iter::once(describe(&caller.api, &overview)).chain(followers)))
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
    let follower = caller.api.node.followers().find(|it| it.name == name);
    if let Some(follower) = follower {
        return view.one(describe_follower(&follower, &caller.ask(Request::Overview).await?));
    }
    caller.api.node.must_be(&name)?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let mut node = describe(&caller.api, &overview);
    if extras.memory.is_some_and(|it| it == "true") {
        node["memory"] = memory::breakdown(&overview);
    }
    view.one(node)
}

fn describe(api: &Api, overview: &Overview) -> Value {
    let (NodeInfo { name, rabbitmq_version, host_stats, .. }, samples) =
        (&api.node, api.samples.totals());
    let (listeners, syncs) = (host_stats.listeners.len(), host_stats.syncs());
    let mut node = json!({
        "name": name, "running": true, "being_drained": host_stats.is_draining(),
        "type": if host_stats.data_dir.is_some() { "disc" } else { "ram" },
        "db_dir": host_stats.data_dir.clone().unwrap_or_default().to_string_lossy(),
        "os_pid": process::id().to_string(),
        "uptime": host_stats.uptime().as_millis() as u64,
        "processors": thread::available_parallelism().map_or(1, NonZero::get),
        "mem_limit": overview.memory_limit_bytes,
        "mem_alarm": overview.shortage == Some(Shortage::Memory),
        "disk_free_limit": overview.disk_free_limit_bytes.unwrap_or(0),
        "disk_free_alarm": overview.shortage == Some(Shortage::Disk),
        "fd_total": host_stats.descriptor_limit().unwrap_or(0),
        "sockets_total": host_stats.max_connections.saturating_add(listeners),
        "io_sync_avg_time": syncs.sum.as_secs_f64() * 1000.0 / syncs.count.max(1) as f64,
        "io_sync_avg_time_details": {"rate": 0.0},
        "rabbitmq_version": rabbitmq_version, "rates_mode": "basic",
        "exchange_types": features::exchange_types(),
    });
    let levels = [
        // Nagios's check takes a 0 for a missing value, and fails.
        ("mem_used", overview.memory_bytes.max(1) as u64),
        ("disk_free", overview.disk_free_bytes.unwrap_or(placeholders::DISK_FREE_BYTES)),
        ("fd_used", host_stats.descriptors_used().unwrap_or(0) as u64),
        ("sockets_used", (host_stats.connections() + listeners) as u64),
    ];
    rates::add(&mut node, &Columns::default(), &levels, |_| 0.0);
    let counters = [&rates::churn(overview)[..], &rates::syncs(host_stats)].concat();
    samples.add(&mut node, &Columns::default(), Subject::Broker, &counters);
    placeholders::node(&mut node);
    node
}

/// A follower holds no messages in memory, and tells the leader of nothing but its disk.
fn describe_follower(member: &Member, overview: &Overview) -> Value {
    let mut node = json!({"name": member.name, "running": member.is_up, "type": "disc"});
    if member.is_up {
        let limit_bytes = overview.disk_free_limit_bytes.unwrap_or(0);
        let fields = json!({
            "being_drained": false, "mem_alarm": false, "disk_free_limit": limit_bytes,
            "disk_free_alarm": member.free_bytes.is_some_and(|it| it < limit_bytes),
        });
        placeholders::extend(&mut node, fields);
        member.free_bytes.into_iter().for_each(|bytes| node["disk_free"] = bytes.into());
        placeholders::node(&mut node);
    }
    node
}

pub(super) async fn version(State(api): State<Arc<Api>>) -> Json<String> {
    Json(api.node.rabbitmq_version.clone())
}

/// Forgets the history of depths and rates. Counters belong to the core, and go on.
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
