//! Health checks: 200 if all is well, and 503 with the reason if not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Request as HttpRequest, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use leveret_core::manage::{Answer, Overview, Request, Scope};
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::error::{Error, Result};
use super::{Api, node, overview};

pub(super) fn check_result(failure: Option<String>, mut details: Value) -> Result {
    details["status"] = if failure.is_some() { "failed" } else { "ok" }.into();
    let Some(reason) = failure else { return Ok(Json(details).into_response()) };
    details["reason"] = reason.into();
    Ok((StatusCode::SERVICE_UNAVAILABLE, Json(details)).into_response())
}

/// Runs before every route of the API, and before the login, which needs the core too.
pub(super) async fn while_serving(
    State(api): State<Arc<Api>>,
    request: HttpRequest,
    next: Next,
) -> Result {
    match api.core.must_be_serving().await {
        Ok(()) => Ok(next.run(request).await),
        Err(error) => unavailable(request.uri().path(), error.reason),
    }
}

/// A 503, in the form that the route has for it.
pub(super) fn unavailable(path: &str, reason: String) -> Result {
    if ["/api/health", "/api/aliveness-test/"].iter().any(|it| path.starts_with(it)) {
        return check_result(Some(reason), json!({}));
    }
    Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, reason))
}

/// For a check that holds whenever [`while_serving`] lets it through.
pub(super) async fn serving() -> Result {
    check_result(None, json!({}))
}

pub(super) async fn vhost_is_alive(caller: Caller, Path(vhost): Path<String>) -> Result {
    let default_exchange = Scope { vhost: Some(vhost), name: Some(String::new()) };
    caller.ask::<Answer>(Request::Exchanges(default_exchange)).await?;
    serving().await
}

pub(super) async fn alarms(caller: Caller) -> Result {
    let Some(shortage) = caller.ask::<Overview>(Request::Overview).await?.shortage else {
        return serving().await;
    };
    let alarm = json!({"node": caller.api.node.name, "resource": overview::resource(shortage)});
    check_result(Some(format!("publishers are blocked: {shortage}")), json!({"alarms": [alarm]}))
}

pub(super) async fn node_is_serving(caller: Caller, Path(name): Path<String>) -> Result {
    let follower = caller.api.node.followers().find(|it| it.name == name);
    if let Some(follower) = follower {
        return check_result((!follower.is_up).then(|| format!("{name} is down")), json!({}));
    }
    caller.api.node.must_be(&name)?;
    serving().await
}

/// The follower that has passed a request on.
#[derive(Clone)]
pub(super) struct Via(pub String);

/// Judges the node that the client has asked, which need not be this one.
pub(super) async fn quorum_critical(caller: Caller, via: Option<Extension<Via>>) -> Result {
    let (members, own) = (caller.api.node.members(), &caller.api.node.name);
    if members.len() == 1 {
        return check_result(None, json!({"reason": "single node cluster"}));
    }
    let name = via.as_ref().map_or(own, |Extension(Via(name))| name);
    let voters = Vec::from_iter(members.iter().filter(|it| it.is_voter));
    let others = voters.iter().filter(|it| it.name != *name && it.is_caught_up).count();
    let is_critical = voters.iter().any(|it| it.name == *name) && 2 * others <= voters.len();
    if !is_critical {
        return serving().await;
    }
    let reason = format!(
        "without {name}, only {others} of the {} voters would be up and caught up, so every queue \
         would lose its majority",
        voters.len()
    );
    check_result(Some(reason), json!({"queues": []}))
}

pub(super) async fn in_service(State(api): State<Arc<Api>>) -> Result {
    let is_draining = api.node.host_stats.is_draining();
    check_result(is_draining.then(|| "the broker is draining".into()), json!({}))
}

pub(super) async fn ready_for_clients(api: State<Arc<Api>>) -> Result {
    match api.node.host_stats.is_draining() {
        true => in_service(api).await,
        false => below_connection_limit(api).await,
    }
}

pub(super) async fn below_connection_limit(State(api): State<Arc<Api>>) -> Result {
    let host_stats = &api.node.host_stats;
    let is_full = host_stats.connections() >= host_stats.max_connections;
    check_result(is_full.then(|| "the limit on connections is reached".into()), json!({}))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    Days,
    Weeks,
    Months,
    Years,
}

/// Looks at the certificates that are being served, since a renewed file counts only once reloaded.
pub(super) async fn certificate_expiration(
    caller: Caller,
    Path((count, unit)): Path<(u32, Unit)>,
) -> Result {
    let hours = match unit {
        Unit::Days => 24,
        Unit::Weeks => 7 * 24,
        Unit::Months => 365 * 24 / 12,
        Unit::Years => 365 * 24,
    };
    let within = Duration::from_secs(u64::from(count) * hours * 3600);
    let Some(left) = time_to_expiry(&caller.api).filter(|&left| left <= within) else {
        return serving().await;
    };
    let node = &caller.api.node;
    let secured = node.host_stats.listeners.iter().filter(|it| it.protocol.has_tls());
    let expired = secured.map(|it| {
        json!({
            "node": node.name, "protocol": node::protocol_name(it.protocol),
            "interface": it.address.ip(), "port": it.address.port(),
        })
    });
    let reason = match left.as_secs() {
        0 => "a certificate has expired".into(),
        seconds => format!("a certificate expires within {} days", seconds.div_ceil(86_400)),
    };
    check_result(Some(reason), json!({"expired": expired.collect::<Value>()}))
}

#[cfg(feature = "tls")]
fn time_to_expiry(api: &Api) -> Option<Duration> {
    let expires_at = api.tls.as_ref()?.expires_at()?;
    Some(expires_at.duration_since(std::time::SystemTime::now()).unwrap_or_default())
}

#[cfg(not(feature = "tls"))]
fn time_to_expiry(_: &Api) -> Option<Duration> {
    None
}

pub(super) async fn port_listener(caller: Caller, Path(port): Path<u16>) -> Result {
    let listeners = &caller.api.node.host_stats.listeners;
    let ports: BTreeSet<_> = listeners.iter().map(|listener| listener.address.port()).collect();
    if ports.contains(&port) {
        return check_result(None, json!({"port": port}));
    }
    check_result(Some("No active listener".into()), json!({"missing": port, "ports": ports}))
}

pub(super) async fn protocol_listener(caller: Caller, Path(wanted): Path<String>) -> Result {
    let listeners = &caller.api.node.host_stats.listeners;
    let active: BTreeSet<_> = listeners.iter().map(|it| node::protocol_name(it.protocol)).collect();
    let wanted = wanted.to_lowercase();
    let is_active = |name: &str| match name {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" | "amqp-0-9-1" => {
            active.contains("amqp")
        }
        "amqps" | "amqp+tls" | "amqp/tls" => active.contains("amqp/ssl"),
        "mqtts" | "mqtt+tls" | "mqtt/tls" => active.contains("mqtt/ssl"),
        "http1" | "http1.1" | "http_api" | "management" | "management_ui" | "ui" => {
            active.contains("http")
        }
        "prometheus" => active.contains("http/prometheus"),
        name => active.contains(name),
    };
    let missing: Vec<_> = wanted.split(',').filter(|name| !is_active(name)).collect();
    if missing.is_empty() {
        return check_result(None, json!({"protocols": active}));
    }
    check_result(
        Some("No active listener".into()),
        json!({"missing": missing, "protocols": active}),
    )
}
