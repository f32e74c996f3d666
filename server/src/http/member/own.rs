//! What a member answers by itself. A follower has no users, so none of it needs a login.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use leveret_cluster::{MemberStatus, Role};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::host_stats::HostStats;
use crate::http::error::Result;
use crate::http::health::check_result;
use crate::http::metrics;

const STATUS: &str = "/api/cluster";
const IN_SERVICE: &str = "/api/health/checks/is-in-service";
const READY: &str = "/api/health/checks/ready-to-serve-clients";
const BELOW_LIMIT: &str = "/api/health/checks/below-node-connection-limit";
const COMPLETE: &str = "/api/health/checks/reached-target-cluster-size";

#[derive(Clone)]
struct Own {
    cluster: Cluster,
    host_stats: Arc<HostStats>,
}

/// Whether a path is not for the leader.
pub(super) fn has(path: &str) -> bool {
    let trimmed = path.strip_suffix('/').unwrap_or(path);
    !path.starts_with("/api/")
        || [STATUS, IN_SERVICE, READY, BELOW_LIMIT, COMPLETE].contains(&trimmed)
}

pub(super) fn router(cluster: &Cluster, host_stats: &Arc<HostStats>) -> Router {
    Router::new()
        .route(STATUS, get(status))
        .route(IN_SERVICE, get(in_service))
        .route(READY, get(ready))
        .route(BELOW_LIMIT, get(below_limit))
        .route(COMPLETE, get(complete))
        .with_state(Own { cluster: cluster.clone(), host_stats: host_stats.clone() })
        .merge(only_metrics(cluster, host_stats))
}

pub(super) fn only_metrics(cluster: &Cluster, host_stats: &Arc<HostStats>) -> Router {
    Router::new()
        .route("/metrics", get(all_metrics))
        .route("/metrics/per-object", get(all_metrics))
        .route("/metrics/detailed", get(all_metrics))
        .with_state(Own { cluster: cluster.clone(), host_stats: host_stats.clone() })
}

async fn all_metrics(State(own): State<Own>) -> Response {
    metrics::of_follower(&own.cluster.status(), &own.host_stats)
}

async fn status(State(own): State<Own>) -> Json<Value> {
    let status = own.cluster.status();
    Json(json!({
        "name": status.name, "leader": status.leader, "term": status.term, "level": status.level,
        "unavailable": status.unavailable.map(|it| it.to_string()),
        "members": Value::from_iter(status.members.iter().map(describe)),
    }))
}

fn describe(member: &MemberStatus) -> Value {
    let role = match member.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    };
    json!({
        "name": member.name, "role": role, "up": member.is_up, "caught_up": member.is_caught_up,
        "lag_entries": member.lag_entries,
    })
}

impl Own {
    fn draining(&self) -> Option<String> {
        self.host_stats.is_draining().then(|| "the broker is draining".into())
    }

    fn full(&self) -> Option<String> {
        let connections = self.host_stats.connections() + self.cluster.relay_descriptors();
        (connections >= self.host_stats.max_connections)
            .then(|| "the limit on connections is reached".into())
    }
}

/// It needs no leader, since restarting a node that has none would not help.
async fn in_service(State(own): State<Own>) -> Result {
    check_result(own.draining(), json!({}))
}

async fn ready(State(own): State<Own>) -> Result {
    let status = own.cluster.status();
    let is_caught_up = status.members.iter().any(|it| it.name == status.name && it.is_caught_up);
    let behind = || (!is_caught_up).then(|| "this node has not caught up".into());
    let failure = own.cluster.unavailable().or_else(behind).or_else(|| own.draining());
    check_result(failure.or_else(|| own.full()), json!({}))
}

async fn below_limit(State(own): State<Own>) -> Result {
    check_result(own.full(), json!({}))
}

async fn complete(State(own): State<Own>) -> Result {
    let members = own.cluster.status().members;
    let down = members.iter().find(|it| !it.is_up).map(|it| format!("{} is down", it.name));
    check_result(own.cluster.unavailable().or(down), json!({}))
}
