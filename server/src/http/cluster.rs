//! RabbitMQ's routes for running a cluster, as far as they have an answer here.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use leveret_core::manage::{Answer, Request, Scope};
use serde_json::json;

use super::caller::Caller;
use super::error::{Error, Result};
use super::{health, placeholders, queues};

/// A member answers this route by itself, so only a single node comes here.
pub(super) async fn not_a_member() -> Error {
    let reason = "this broker is a single node; a member of a cluster starts with --cluster-peers";
    Error::new(StatusCode::NOT_FOUND, reason)
}

/// Every queue is on every node, so they are balanced.
pub(super) async fn rebalance() -> StatusCode {
    StatusCode::NO_CONTENT
}

/// A vhost runs for as long as the broker does.
pub(super) async fn start_vhost(
    caller: Caller,
    Path((vhost, node)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.api.node.must_be(&node).map_err(Error::missing_is_invalid)?;
    let default_exchange = Scope { vhost: Some(vhost), name: Some(String::new()) };
    let found = caller.ask::<Answer>(Request::Exchanges(default_exchange)).await;
    found.map(|_| StatusCode::NO_CONTENT).map_err(Error::missing_is_invalid)
}

pub(super) async fn quorum_status(
    caller: Caller,
    Path((vhost, name)): Path<(String, String)>,
) -> Result {
    if queues::find(&caller, &vhost, &name).await?.kind != "quorum" {
        return health::check_result(Some(format!("'{name}' is not a quorum queue")), json!({}));
    }
    let node = &caller.api.node;
    let members = node.members().into_iter().map(|it| placeholders::quorum_member(&it, node));
    Ok(Json(Vec::from_iter(members)).into_response())
}
