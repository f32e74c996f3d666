//! What tools ask to learn which features the broker has.

use axum::extract::Path;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::error::{Error, Result};
use super::list::View;

/// Those of RabbitMQ 4.2. NServiceBus and others refuse to start unless the ones that they know are
/// enabled.
const FEATURE_FLAGS: [&str; 28] = [
    "classic_mirrored_queue_version",
    "classic_queue_type_delivery_support",
    "detailed_queues_endpoint",
    "direct_exchange_routing_v2",
    "drop_unroutable_metric",
    "empty_basic_get_metric",
    "feature_flags_v2",
    "implicit_default_bindings",
    "khepri_db",
    "listener_records_in_ets",
    "maintenance_mode_status",
    "message_containers",
    "message_containers_deaths_v2",
    "quorum_queue",
    "quorum_queue_non_voters",
    "rabbit_exchange_type_local_random",
    "rabbitmq_4.0.0",
    "rabbitmq_4.1.0",
    "rabbitmq_4.2.0",
    "restart_streams",
    "stream_filtering",
    "stream_queue",
    "stream_sac_coordinator_unblock_group",
    "stream_single_active_consumer",
    "stream_update_config_command",
    "tracking_records_in_ets",
    "user_limits",
    "virtual_host_metadata",
];

const EXCHANGE_TYPES: [(&str, &str); 7] = [
    ("direct", "Routes by the whole routing key"),
    ("fanout", "Routes to every binding"),
    ("headers", "Routes by headers"),
    ("topic", "Routes by patterns over the words of the routing key"),
    ("x-consistent-hash", "Spreads routing keys over its bindings"),
    ("x-delayed-message", "Holds each message for its x-delay"),
    ("x-message-deduplication", "Drops duplicates, and routes the rest to every binding"),
];

pub(super) fn exchange_types() -> Value {
    let describe = |(name, text)| json!({"name": name, "description": text, "enabled": true});
    EXCHANGE_TYPES.into_iter().map(describe).collect()
}

pub(super) async fn flags(view: View) -> Result {
    view.values(FEATURE_FLAGS.map(|name| {
        json!({
            "name": name, "desc": "", "doc_url": "", "provided_by": "leveret", "callbacks": [],
            "state": "enabled", "stability": "required",
            "require_level": "hard", "experiment_level": "supported",
        })
    }))
}

/// Every flag is enabled already.
pub(super) async fn enable_flag(Path(name): Path<String>) -> Result<StatusCode> {
    if !FEATURE_FLAGS.contains(&&*name) {
        return Err(Error::invalid(format!("there is no feature flag '{name}'")));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Leveret has no deprecated features, and no extensions of the console.
pub(super) async fn none(view: View) -> Result {
    view.values([])
}
