//! The broker at a glance, as far as the caller may see it.

use axum::extract::Query;
use leveret_core::Shortage;
use leveret_core::manage::{Discards, MqttCounts, Overview, Request, VhostReport};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, JsonResult, Result};
use super::list::{Columns, View};
use super::node;
use super::node_info::NodeInfo;
use super::past::Past;
use super::ranges::Ranges;
use super::rates::{self, Figure, Rates, Subject};
use super::{discards, features, placeholders};
use crate::host_stats::Protocol;

#[derive(Deserialize)]
pub(super) struct Parameters {
    /// Narrows the counts and the history to this one.
    vhost: Option<String>,
}

pub(super) async fn get(
    caller: Caller,
    Query(query): Query<Parameters>,
    ranges: Ranges,
    view: View,
) -> JsonResult {
    let mut overview: Overview = caller.ask(Request::Overview).await?;
    if let Some(name) = &query.vhost {
        overview.vhosts.retain(|it| it.name == *name);
        overview.vhosts.first().ok_or_else(|| Error::no("vhost", name))?;
    }
    let is_whole = caller.is_monitor() && query.vhost.is_none();
    let cluster_name = node::cluster_name(&caller.api).await?;
    let broker_name = node::broker_name(&caller.api).await?;
    let mqtt = mqtt(&caller, query.vhost.as_deref()).await?;
    let (node, samples) = (&caller.api.node, &caller.api.samples);
    let (vhosts, rates) = (&overview.vhosts[..], samples.totals());
    let count = |of: fn(&VhostReport) -> usize| vhosts.iter().map(of).sum::<usize>();
    let version = env!("CARGO_PKG_VERSION");
    let mut answer = json!({
        "product_name": "Leveret", "product_version": version,
        "rabbitmq_version": node.rabbitmq_version, "management_version": node.rabbitmq_version,
        "cluster_name": cluster_name, "node": node.name,
        "rates_mode": "basic", "disable_stats": false, "default_queue_type": "classic",
        "is_op_policy_updating_enabled": true, "exchange_types": features::exchange_types(),
        "message_stats": sum(vhosts, &rates, |it| rates::traffic(&it.traffic)),
        "queue_totals":
            sum(vhosts, &rates, |it| rates::depth(it.ready_messages, it.unacked_messages)),
        "object_totals": {
            "connections": count(|it| it.connections), "channels": count(|it| it.channels),
            "exchanges": count(|it| it.exchanges), "queues": count(|it| it.queues),
            "consumers": count(|it| it.consumers),
        },
    });
    answer["leveret"] = json!({
        "version": version, "uptime_ms": node.host_stats.uptime().as_millis() as u64,
        "memory_bytes": overview.memory_bytes, "memory_limit_bytes": overview.memory_limit_bytes,
        "disk_free_bytes": overview.disk_free_bytes,
        "disk_free_limit_bytes": overview.disk_free_limit_bytes,
        "blocked": overview.shortage.map(|shortage| {
            json!({"resource": resource(shortage), "reason": shortage.to_string()})
        }),
        "broker_name": broker_name,
        "in_memory": node.host_stats.data_dir.is_none(),
        "draining": node.host_stats.is_draining(),
        "mqtt": mqtt,
    });
    // The broker's counts include the queues that are gone, which belong to no vhost.
    let mut discarded = overview.discards;
    if !is_whole {
        discarded = Discards::default();
        vhosts.iter().for_each(|vhost| discarded += vhost.discards);
    }
    discards::add(&mut answer["leveret"], &Columns::default(), &discarded);
    let past = if is_whole {
        answer["message_stats"] = rates.stats(Subject::Broker, &rates::broker(&overview));
        answer["churn_rates"] = rates.stats(Subject::Broker, &rates::churn(&overview));
        Past::new(&rates, &ranges, [(Subject::Broker, rates::totals(&overview))])
    } else {
        // Some tools need these fields, though such a user may not see what is in them.
        let no_churn = rates::churn(&Overview::default());
        answer["churn_rates"] = Rates::new(0).stats(Subject::Broker, &no_churn);
        Past::new(&rates, &ranges, vhosts.iter().map(rates::vhost))
    };
    answer["listeners"] = if caller.is_monitor() { listeners(node) } else { json!([]) };
    answer["leveret"]["history"] = past.history();
    for figures in ["message_stats", "queue_totals", "churn_rates"] {
        past.add_samples(&mut answer[figures]);
    }
    placeholders::overview(&mut answer);
    view.one(answer)
}

/// Null unless there is a listener for MQTT, a session or a retained message.
async fn mqtt(caller: &Caller, vhost: Option<&str>) -> Result<Value> {
    let counts: Vec<MqttCounts> = caller.ask(Request::MqttCounts).await?;
    let mut protocols = caller.api.node.host_stats.listeners.iter().map(|it| it.protocol);
    if counts.is_empty() && !protocols.any(|it| matches!(it, Protocol::Mqtt | Protocol::Mqtts)) {
        return Ok(Value::Null);
    }
    let chosen = counts.iter().filter(|it| vhost.is_none_or(|name| it.vhost == name));
    Ok(json!({"connections": chosen.map(|it| it.connections).sum::<usize>()}))
}

pub(super) fn resource(shortage: Shortage) -> &'static str {
    if shortage == Shortage::Memory { "memory" } else { "disk" }
}

/// Each figure and its rate, added up over `vhosts`.
fn sum<const N: usize>(
    vhosts: &[VhostReport],
    rates: &Rates,
    figures: fn(&VhostReport) -> [Figure; N],
) -> Value {
    let mut totals = figures(&VhostReport::default());
    for vhost in vhosts {
        totals.iter_mut().zip(figures(vhost)).for_each(|(total, (_, count))| total.1 += count);
    }
    let mut stats = json!({});
    rates::add(&mut stats, &Columns::default(), &totals, |name| {
        vhosts.iter().fold(0.0, |sum, vhost| sum + rates.of(Subject::Vhost(&vhost.name), name))
    });
    stats
}

fn listeners(node: &NodeInfo) -> Value {
    let listeners = node.host_stats.listeners.iter().map(|listener| {
        json!({
            "node": node.name, "protocol": node::protocol_name(listener.protocol),
            "ip_address": listener.address.ip(), "port": listener.address.port(),
            "tls": listener.protocol.has_tls() || listener.protocol == Protocol::Cluster,
            "socket_opts": {},
        })
    });
    listeners.collect()
}
