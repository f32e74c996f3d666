//! Prometheus metrics, under RabbitMQ's names wherever the meaning is the same.

mod broker;
#[cfg(feature = "cluster")]
mod cluster;
mod deduplication;
mod discards;
mod links;
mod mqtt;
mod process;
mod queues;
mod series;
mod streams;
mod text;

use std::iter;
use std::sync::Arc;

use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use leveret_core::manage::{
    ConsumerReport, ExchangeReport, LinkReport, MqttCounts, Overview, QueueReport, Request, Scope,
};

use self::series::Family;
use self::streams::Lags;
use self::text::Page;
use super::caller::Caller;
use super::error::Result;
use super::node_info::NodeInfo;
use super::{answers, node};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Totals only, so its size does not grow with the number of queues.
pub(super) async fn aggregated(caller: Caller) -> Result {
    let mut page = identified(&caller, "aggregated").await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    write_totals(&mut page, &overview, &caller.api.node);
    queues::write_totals(&mut page, &overview);
    links::write_totals(&mut page, &links_in(&caller, |_| true).await?);
    mqtt::write_totals(&mut page, &mqtt_in(&caller, |_| true).await?);
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], page.0).into_response())
}

pub(super) async fn per_object(caller: Caller) -> Result {
    let mut page = identified(&caller, "per-object").await?;
    let (all, exchanges) =
        (queues_in(&caller, |_| true).await?, exchanges_in(&caller, |_| true).await?);
    let lags = lags_in(&caller, &all, |_| true).await?;
    let links = links_in(&caller, |_| true).await?;
    // After the lists, so that it is within their turn: it visits every queue too.
    let overview: Overview = caller.ask(Request::Overview).await?;
    write_totals(&mut page, &overview, &caller.api.node);
    links::write_totals(&mut page, &links);
    mqtt::write_each(&mut page, &mqtt_in(&caller, |_| true).await?);
    let mut families = queues::each("rabbitmq", &all, |_| true);
    families.extend(discards::each(&all, &exchanges));
    families.extend(deduplication::keys(&all, &exchanges));
    families.extend(streams::each(&all, &lags));
    families.extend(links::each(&links));
    send(page, families, held_bytes(&all, &exchanges, &lags) + links::held_bytes(&links))
}

/// Only the groups and vhosts that `family` and `vhost` name. Both may be repeated.
pub(super) async fn detailed(caller: Caller, Query(query): Query<Vec<(String, String)>>) -> Result {
    let mut page = identified(&caller, "detailed").await?;
    let asks_for = |key: &str, value: &str| query.iter().any(|it| it.0 == key && it.1 == value);
    let has_vhosts = query.iter().any(|(key, _)| key == "vhost");
    let wants = |vhost: &str| !has_vhosts || asks_for("vhost", vhost);
    let wants_group = |group: &str| asks_for("family", group);
    let all = queues_in(&caller, wants).await?;
    let (mut exchanges, mut lags, mut links) = Default::default();
    if wants_group(discards::GROUP) || wants_group(deduplication::EXCHANGE_GROUP) {
        exchanges = exchanges_in(&caller, wants).await?;
    }
    let mut families = queues::each("rabbitmq_detailed", &all, wants_group);
    families.extend(deduplication::as_in_lavinmq(&all, &exchanges, wants_group));
    if wants_group(discards::GROUP) {
        families.extend(discards::each(&all, &exchanges));
        families.extend(deduplication::keys(&all, &exchanges));
    }
    if wants_group(streams::GROUP) {
        lags = lags_in(&caller, &all, wants).await?;
        families.extend(streams::each(&all, &lags));
    }
    if wants_group(mqtt::GROUP) {
        mqtt::write_each(&mut page, &mqtt_in(&caller, wants).await?);
    }
    if wants_group(links::GROUP) {
        links = links_in(&caller, wants).await?;
        families.extend(links::each(&links));
    }
    send(page, families, held_bytes(&all, &exchanges, &lags) + links::held_bytes(&links))
}

/// All that a member without a broker has.
#[cfg(feature = "cluster")]
pub(super) fn of_follower(
    status: &leveret_cluster::Status,
    host_stats: &crate::host_stats::HostStats,
) -> axum::response::Response {
    let mut page = Page::default();
    process::write(&mut page, host_stats, status.members.iter().filter(|it| !it.is_up).count());
    cluster::write(&mut page, status);
    ([(CONTENT_TYPE, TEXT_FORMAT)], page.0).into_response()
}

fn write_totals(page: &mut Page, overview: &Overview, node: &NodeInfo) {
    broker::write(page, overview, &node.host_stats);
    process::write(page, &node.host_stats, node.followers().filter(|it| !it.is_up).count());
    #[cfg(feature = "cluster")]
    if let Some(run) = &node.run {
        cluster::write(page, &run.cluster.status());
    }
}

async fn queues_in(
    caller: &Caller,
    wants_vhost: impl Fn(&str) -> bool,
) -> Result<Arc<Vec<QueueReport>>> {
    let mut all: Vec<QueueReport> = caller.ask(Request::Queues(Scope::default())).await?;
    all.retain(|it| wants_vhost(&it.spec.vhost));
    for queue in &mut all {
        // No metric shows these, and they can be large.
        (queue.spec.arguments, queue.policies) = Default::default();
    }
    all.shrink_to_fit();
    Ok(all.into())
}

async fn exchanges_in(
    caller: &Caller,
    wants_vhost: impl Fn(&str) -> bool,
) -> Result<Arc<Vec<ExchangeReport>>> {
    let mut all: Vec<ExchangeReport> = caller.ask(Request::Exchanges(Scope::default())).await?;
    all.retain(|it| wants_vhost(&it.spec.vhost) && discards::concerns(it));
    for exchange in &mut all {
        (exchange.spec.arguments, exchange.policies) = Default::default();
    }
    all.shrink_to_fit();
    Ok(all.into())
}

async fn links_in(
    caller: &Caller,
    wants_vhost: impl Fn(&str) -> bool,
) -> Result<Arc<Vec<LinkReport>>> {
    let mut all: Vec<LinkReport> = caller.ask(Request::Links { vhost: None }).await?;
    all.retain(|it| wants_vhost(&it.name.vhost));
    Ok(all.into())
}

async fn mqtt_in(caller: &Caller, wants_vhost: impl Fn(&str) -> bool) -> Result<Vec<MqttCounts>> {
    let mut all: Vec<MqttCounts> = caller.ask(Request::MqttCounts).await?;
    all.retain(|it| wants_vhost(&it.vhost));
    Ok(all)
}

/// Consumers are listed only if one of `queues` is a stream that has some.
async fn lags_in(
    caller: &Caller,
    queues: &[QueueReport],
    wants_vhost: impl Fn(&str) -> bool,
) -> Result<Arc<Vec<Lags>>> {
    if !queues.iter().any(|it| it.stream.is_some() && it.consumers > 0) {
        return Ok(Arc::default());
    }
    let all: Vec<ConsumerReport> = caller.ask(Request::Consumers(Scope::default())).await?;
    Ok(Lags::of_each_stream(all.into_iter().filter(|it| wants_vhost(&it.vhost))).into())
}

fn held_bytes(queues: &[QueueReport], exchanges: &[ExchangeReport], lags: &[Lags]) -> usize {
    let names = (queues.iter().map(|it| it.spec.vhost.len() + it.spec.name.len()))
        .chain(exchanges.iter().map(|it| it.spec.vhost.len() + it.spec.name.len()));
    size_of_val(queues)
        + size_of_val(exchanges)
        + names.chain(lags.iter().map(Lags::held_bytes)).sum::<usize>()
}

/// RabbitMQ's dashboards join every series with `rabbitmq_identity_info`.
async fn identified(caller: &Caller, endpoint: &str) -> Result<Page> {
    caller.must_be_monitor()?;
    let (node, cluster) = (&caller.api.node, node::cluster_name(&caller.api).await?);
    let identity = [
        ("rabbitmq_node", &*node.name),
        ("rabbitmq_cluster", &cluster),
        ("rabbitmq_endpoint", endpoint),
    ];
    let versions = [
        ("rabbitmq_version", &*node.rabbitmq_version),
        ("leveret_version", env!("CARGO_PKG_VERSION")),
    ];
    let mut page = Page::default();
    page.single("rabbitmq_identity_info", "The names of this broker.", &identity, 1);
    page.single("rabbitmq_build_info", "The versions of this broker.", &versions, 1);
    Ok(page)
}

fn send(first: Page, families: Vec<Family>, held_bytes: usize) -> Result {
    let pages = iter::once(first).chain(families.into_iter().flatten());
    Ok(answers::streamed(TEXT_FORMAT, held_bytes, pages.map(|it| it.0.into_bytes())))
}
