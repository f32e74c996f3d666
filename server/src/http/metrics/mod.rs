//! Prometheus metrics, under RabbitMQ's names wherever the meaning is the same.

mod broker;
mod discards;
mod queues;
mod text;

use axum::extract::Query;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use leveret_core::manage::{ExchangeReport, Overview, QueueReport, Request, Scope};

use self::text::Page;
use super::caller::Caller;
use super::error::Result;
use super::node;

/// Totals only, so its size does not grow with the number of queues.
pub(super) async fn aggregated(caller: Caller) -> Result {
    let mut page = identified(&caller, "aggregated").await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    broker::write(&mut page, &overview, &caller.api.node.host_stats);
    queues::write_totals(&mut page, &overview);
    send(page)
}

pub(super) async fn per_object(caller: Caller) -> Result {
    let mut page = identified(&caller, "per-object").await?;
    let overview: Overview = caller.ask(Request::Overview).await?;
    let all: Vec<QueueReport> = caller.ask(Request::Queues(Scope::default())).await?;
    broker::write(&mut page, &overview, &caller.api.node.host_stats);
    queues::write_each(&mut page, "rabbitmq", &all, |_| true);
    discards::write_each(&mut page, &all, &exchanges(&caller).await?);
    send(page)
}

/// Only the groups and vhosts that `family` and `vhost` name. Both may be repeated.
pub(super) async fn detailed(caller: Caller, Query(query): Query<Vec<(String, String)>>) -> Result {
    let mut page = identified(&caller, "detailed").await?;
    let asks_for = |key: &str, value: &str| query.iter().any(|it| it.0 == key && it.1 == value);
    let mut all: Vec<QueueReport> = caller.ask(Request::Queues(Scope::default())).await?;
    let has_vhosts = query.iter().any(|(key, _)| key == "vhost");
    let wants = |vhost: &str| !has_vhosts || asks_for("vhost", vhost);
    all.retain(|queue| wants(&queue.spec.vhost));
    queues::write_each(&mut page, "rabbitmq_detailed", &all, |group| asks_for("family", group));
    if asks_for("family", discards::GROUP) {
        let mut exchanges = exchanges(&caller).await?;
        exchanges.retain(|exchange| wants(&exchange.spec.vhost));
        discards::write_each(&mut page, &all, &exchanges);
    }
    send(page)
}

async fn exchanges(caller: &Caller) -> Result<Vec<ExchangeReport>> {
    caller.ask(Request::Exchanges(Scope::default())).await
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

fn send(page: Page) -> Result {
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0).into_response())
}
