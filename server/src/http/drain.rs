//! Drain mode: new AMQP and MQTT clients are turned away, and the others are closed one after the other.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use leveret_core::ConnectionId;
use leveret_core::manage::{Actor, Answer, Change, ConnectionReport, Request, Scope};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::Api;
use super::body::JsonBody;
use super::caller::Caller;
use super::error::{Error, JsonResult, Result};

const REASON: &str = "Node was put into maintenance mode";
const DEFAULT_OVER_MS: u64 = 30_000;
const MAX_OVER_MS: u64 = 24 * 3600 * 1000;
/// How often to look for those that were in their handshakes.
const LATECOMER_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn get(caller: Caller) -> JsonResult {
    caller.must_be_monitor()?;
    let stats = &caller.api.node.host_stats;
    Ok(Json(json!({"draining": stats.is_draining(), "connections": stats.connections()})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    over_ms: Option<u64>,
}

/// During a drain, it sets the pace anew for those that are left.
pub(super) async fn begin(
    caller: Caller,
    JsonBody(options): JsonBody<Options>,
) -> Result<StatusCode> {
    caller.must_be_administrator()?;
    let over_ms = options.over_ms.unwrap_or(DEFAULT_OVER_MS);
    if over_ms > MAX_OVER_MS {
        return Err(Error::invalid(format!("over_ms is {MAX_OVER_MS} at most")));
    }
    caller.api.node.host_stats.set_draining(true);
    let task = tokio::spawn(close_all(caller.api.clone(), Duration::from_millis(over_ms)));
    caller.api.drain.replace(Some(task.abort_handle()));
    caller.audit(Change::new("drain.started").count("over_ms", over_ms));
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn cancel(caller: Caller) -> Result<StatusCode> {
    caller.must_be_administrator()?;
    caller.api.drain.replace(None);
    if caller.api.node.host_stats.set_draining(false) {
        caller.audit(Change::new("drain.cancelled"));
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn close_all(api: Arc<Api>, over: Duration) {
    let end = Instant::now() + over;
    loop {
        let open = api
            .core
            .ask::<Vec<ConnectionReport>>(Actor::Host, Request::Connections(Scope::default()));
        // Links are no clients, and go on emptying queues.
        let ids = open.await.into_iter().flatten().map(|it| it.id);
        let ids = Vec::from_iter(ids.filter(|&it| it < ConnectionId::FIRST_LOCAL));
        let (start, count) = (Instant::now(), ids.len() as f64);
        for (nth, connection) in ids.into_iter().enumerate() {
            sleep_until(start + end.saturating_duration_since(start).mul_f64(nth as f64 / count))
                .await;
            // It may have closed by itself.
            let request = Request::CloseConnection { connection, reason: REASON.into() };
            _ = api.core.ask::<Answer>(Actor::Host, request).await;
        }
        sleep(LATECOMER_INTERVAL).await;
        if api.node.host_stats.connections() == 0 {
            return;
        }
    }
}
