//! Every route.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Router, middleware};
use leveret_core::manage::SettingKind;

#[cfg(feature = "cluster")]
use super::member::commands;
use super::{
    Api, audit, backup, bindings, cluster, connections, dead_letter_sources, definitions,
    diagnosis, drain, exchanges, features, federation, health, limits, links, login, memory,
    messages, metrics, mqtt, node, overview, parameters, permissions, policies, precheck, queues,
    recording, shovels, test_controls, users, vhosts,
};
use crate::definitions::Limited;

#[rustfmt::skip]
pub(super) fn router(api: &Arc<Api>) -> Router {
    let plain = Extension(SettingKind::Permission);
    let topic = Extension(SettingKind::TopicPermission);
    let policy = Extension(policies::Kind { is_operator: false });
    let operator = Extension(policies::Kind { is_operator: true });
    let (of_vhost, of_user) = (Extension(Limited::Vhost), Extension(Limited::User));
    let one_policy = || get(policies::get).put(policies::put).delete(policies::delete);
    let one_parameter = || get(parameters::get).put(parameters::put).delete(parameters::delete);
    let one_limit = || put(limits::put).delete(limits::delete);

    Router::new()
        .route("/api/overview", get(overview::get))
        .route("/api/whoami", get(users::whoami))
        .route("/api/cluster-name", get(node::get_cluster_name).put(node::put_cluster_name))
        .route("/api/nodes", get(node::list))
        .route("/api/nodes/{node}", get(node::get))
        .route("/api/nodes/{node}/memory", get(memory::absolute))
        .route("/api/nodes/{node}/memory/relative", get(memory::relative))
        .route("/api/nodes/{node}/memory/ets", get(memory::tables))
        .route("/api/nodes/{node}/memory/ets/relative", get(memory::tables))
        .route("/api/nodes/{node}/memory/ets/{filter}", get(memory::tables))
        .route("/api/nodes/{node}/memory/ets/{filter}/relative", get(memory::tables))
        .route("/api/reset", delete(node::reset_statistics))
        .route("/api/reset/{node}", delete(node::reset_statistics))
        .route("/api/auth/hash_password/{password}", get(node::hash_password))

        .route("/api/feature-flags", get(features::flags))
        .route("/api/feature-flags/{flag}/enable", put(features::enable_flag))
        .route("/api/deprecated-features", get(features::none))
        .route("/api/deprecated-features/used", get(features::none))
        .route("/api/extensions", get(features::none))

        .route("/api/rebalance/queues", post(cluster::rebalance))
        .route("/api/vhosts/{vhost}/start/{node}", post(cluster::start_vhost))
        .route("/api/queues/quorum/{vhost}/{queue}/status", get(cluster::quorum_status))

        .route("/api/aliveness-test/{vhost}", get(health::vhost_is_alive))
        .route("/api/healthchecks/node", get(health::serving))
        .route("/api/healthchecks/node/{node}", get(health::node_is_serving))
        .route("/api/health/checks/alarms", get(health::alarms))
        .route("/api/health/checks/local-alarms", get(health::alarms))
        .route("/api/health/checks/virtual-hosts", get(health::serving))
        .route("/api/health/checks/metadata-store/initialized", get(health::serving))
        .route("/api/health/checks/metadata-store/initialized/with-data", get(health::serving))
        .route("/api/health/checks/node-is-quorum-critical", get(health::quorum_critical))
        .route("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", get(health::serving))
        .route("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", get(health::serving))
        .route("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", get(health::serving))
        .route("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", get(health::serving))
        .route("/api/health/checks/certificate-expiration/{count}/{unit}", get(health::certificate_expiration))
        .route("/api/health/checks/port-listener/{port}", get(health::port_listener))
        .route("/api/health/checks/protocol-listener/{protocol}", get(health::protocol_listener))

        .route("/api/connections", get(connections::list))
        .route("/api/connections/{connection}", get(connections::get).delete(connections::close))
        .route("/api/connections/{connection}/channels", get(connections::channels_of_one))
        .route("/api/connections/username/{user}", get(connections::list_of_user).delete(connections::close_of_user))
        .route("/api/channels", get(connections::channels))
        .route("/api/channels/{channel}", get(connections::channel))
        .route("/api/consumers", get(connections::consumers))
        .route("/api/consumers/{vhost}", get(connections::consumers))
        .route("/api/mqtt/sessions", get(mqtt::list))
        .route("/api/mqtt/sessions/{vhost}", get(mqtt::list))
        .route("/api/mqtt/sessions/{vhost}/{client_id}", get(mqtt::get).delete(mqtt::delete))

        .route("/api/exchanges", get(exchanges::list))
        .route("/api/exchanges/{vhost}", get(exchanges::list))
        .route("/api/exchanges/{vhost}/{exchange}", get(exchanges::get).put(exchanges::put).delete(exchanges::delete))
        .route("/api/exchanges/{vhost}/{exchange}/bindings/source", get(bindings::from_exchange))
        .route("/api/exchanges/{vhost}/{exchange}/bindings/destination", get(bindings::to_exchange))
        .route("/api/exchanges/{vhost}/{exchange}/publish", post(messages::publish))
        .route("/api/exchanges/{vhost}/{exchange}/publish-many", post(messages::publish_many))
        .route("/api/exchanges/{vhost}/{exchange}/delayed", get(messages::browse_delayed))
        .route("/api/exchanges/{vhost}/{exchange}/delayed/search", post(messages::search_delayed))
        .route("/api/exchanges/{vhost}/{exchange}/delayed/{id}/body", get(messages::delayed_body))
        .route("/api/exchanges/{vhost}/{exchange}/trace", post(diagnosis::trace))

        .route("/api/queues", get(queues::list))
        .route("/api/queues/detailed", get(queues::list_detailed))
        .route("/api/queues/{vhost}", get(queues::list))
        .route("/api/queues/{vhost}/{queue}", get(queues::get).put(queues::put).delete(queues::delete))
        .route("/api/queues/{vhost}/{queue}/bindings", get(bindings::to_queue))
        .route("/api/queues/{vhost}/{queue}/contents", delete(queues::purge))
        .route("/api/queues/{vhost}/{queue}/pause", put(queues::pause))
        .route("/api/queues/{vhost}/{queue}/resume", put(queues::resume))
        .route("/api/queues/{vhost}/{queue}/get", post(messages::get))
        .route("/api/queues/{vhost}/{queue}/messages", get(messages::browse))
        .route("/api/queues/{vhost}/{queue}/messages/{id}/body", get(messages::body))
        .route("/api/queues/{vhost}/{queue}/search", post(messages::search))
        .route("/api/queues/{vhost}/{queue}/import", post(messages::import))
        .route("/api/traces/{vhost}/messages", get(messages::life))
        .route("/api/queues/{vhost}/{queue}/unacked", get(queues::unacked))
        .route("/api/queues/{vhost}/{queue}/move", post(messages::move_to_queue))
        .route("/api/queues/{vhost}/{queue}/discard", post(messages::discard))
        .route("/api/queues/{vhost}/{queue}/ack", post(messages::ack))
        .route("/api/queues/{vhost}/{queue}/revive", post(messages::revive))
        .route("/api/queues/{vhost}/{queue}/diagnosis", get(diagnosis::queue))
        .route("/api/queues/{vhost}/{queue}/dead-letter-sources", get(dead_letter_sources::list))
        .route("/api/incidents", get(diagnosis::incidents))
        .route("/api/incidents/{vhost}", get(diagnosis::incidents))

        .route("/api/bindings", get(bindings::list))
        .route("/api/bindings/{vhost}", get(bindings::list))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}", get(bindings::between).post(bindings::post))
        .route("/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", get(bindings::get).delete(bindings::delete))

        .route("/api/vhosts", get(vhosts::list))
        .route("/api/vhosts/{vhost}", get(vhosts::get).put(vhosts::put).delete(vhosts::delete))
        .route("/api/vhosts/{vhost}/deletion/protection", post(vhosts::protect).delete(vhosts::protect))
        .route("/api/vhosts/{vhost}/connections", get(connections::list))
        .route("/api/vhosts/{vhost}/queues", get(queues::list))
        .route("/api/vhosts/{vhost}/channels", get(connections::channels))
        .route("/api/vhosts/{vhost}/permissions", get(permissions::list).layer(plain))
        .route("/api/vhosts/{vhost}/topic-permissions", get(permissions::list).layer(topic))

        .route("/api/users", get(users::list))
        .route("/api/users/without-permissions", get(users::without_permissions))
        .route("/api/users/bulk-delete", post(users::bulk_delete))
        .route("/api/users/{user}", get(users::get).put(users::put).delete(users::delete))
        .route("/api/users/{user}/permissions", get(permissions::of_user).layer(plain))
        .route("/api/users/{user}/topic-permissions", get(permissions::of_user).layer(topic))

        .route("/api/permissions", get(permissions::list).layer(plain))
        .route("/api/permissions/{vhost}/{user}", get(permissions::get).put(permissions::put).delete(permissions::delete).layer(plain))
        .route("/api/topic-permissions", get(permissions::list).layer(topic))
        .route("/api/topic-permissions/{vhost}/{user}", get(permissions::get_topics).put(permissions::put_topic).delete(permissions::delete).layer(topic))
        .route("/api/topic-permissions/{vhost}/{user}/{exchange}", get(permissions::get_topics).put(permissions::put_topic).delete(permissions::delete_topic))

        .route("/api/vhost-limits", get(limits::list).layer(of_vhost))
        .route("/api/vhost-limits/{vhost}", get(limits::list).layer(of_vhost))
        .route("/api/vhost-limits/{vhost}/{limit}", one_limit().layer(of_vhost))
        .route("/api/user-limits", get(limits::list).layer(of_user))
        .route("/api/user-limits/{user}", get(limits::list).layer(of_user))
        .route("/api/user-limits/{user}/{limit}", one_limit().layer(of_user))

        .route("/api/policies", get(policies::list).layer(policy))
        .route("/api/policies/{vhost}", get(policies::list).layer(policy))
        .route("/api/policies/{vhost}/{name}", one_policy().layer(policy))
        .route("/api/policies/{vhost}/{name}/preview", post(policies::preview).layer(policy))
        .route("/api/operator-policies", get(policies::list).layer(operator))
        .route("/api/operator-policies/{vhost}", get(policies::list).layer(operator))
        .route("/api/operator-policies/{vhost}/{name}", one_policy().layer(operator))
        .route("/api/operator-policies/{vhost}/{name}/preview", post(policies::preview).layer(operator))

        .route("/api/parameters", get(parameters::list))
        .route("/api/parameters/{component}", get(parameters::list))
        .route("/api/parameters/{component}/{vhost}", get(parameters::list))
        .route("/api/parameters/{component}/{vhost}/{name}", one_parameter())
        .route("/api/global-parameters", get(parameters::list_global))
        .route("/api/global-parameters/{name}", one_parameter())

        .route("/api/links", get(links::list))
        .route("/api/links/{vhost}", get(links::list))
        .route("/api/links/{component}/{vhost}/{name}/pause", put(links::pause))
        .route("/api/links/{component}/{vhost}/{name}/resume", put(links::resume))
        .route("/api/links/{component}/{vhost}/{name}/restart", put(links::restart))
        .route("/api/shovels", get(shovels::list))
        .route("/api/shovels/{vhost}", get(shovels::list))
        .route("/api/shovels/vhost/{vhost}/{name}", get(shovels::get).delete(shovels::delete))
        .route("/api/shovels/vhost/{vhost}/{name}/restart", delete(shovels::restart))
        .route("/api/shovels/{vhost}/{name}/pause", put(shovels::pause))
        .route("/api/shovels/{vhost}/{name}/resume", put(shovels::resume))
        .route("/api/federation-links", get(federation::list))
        .route("/api/federation-links/{vhost}", get(federation::list))
        .route("/api/federation-links/state/down", get(federation::list_down))
        .route("/api/federation-links/{vhost}/state/down", get(federation::list_down))
        .route("/api/federation-links/vhost/{vhost}/{id}/{node}/restart", delete(federation::restart))

        .route("/api/definitions", get(definitions::export).post(definitions::import))
        .route("/api/all-configuration", get(definitions::export).post(definitions::import))
        .route("/api/definitions/{vhost}", get(definitions::export).post(definitions::import))
        .route("/api/definitions-preview", post(definitions::preview))
        .route("/api/definitions-preview/{vhost}", post(definitions::preview))

        .route("/api/audit", get(audit::list))
        .route("/api/backup", get(backup::get))
        .route("/api/drain", get(drain::get).post(drain::begin).delete(drain::cancel))
        .route("/api/recording", get(recording::get))

        .route("/api/test/clock", post(test_controls::clock))
        .route("/api/test/reset", post(test_controls::reset))
        .route("/api/test/wait", post(test_controls::wait))
        .route("/api/test/fault", post(test_controls::fault))

        .merge(metric_routes())
        .merge(cluster_commands())

        // Each layer wraps all that is above it, so a request meets the last one first.
        .route_layer(middleware::from_fn(precheck::check))
        .route_layer(middleware::from_fn_with_state(api.clone(), login::log_in))

        // As in RabbitMQ, these need no login. Kubernetes's probes have none.
        .route("/api/health/checks/is-in-service", get(health::in_service))
        .route("/api/health/checks/reached-target-cluster-size", get(health::serving))
        .route("/api/health/checks/ready-to-serve-clients", get(health::ready_for_clients))
        .route("/api/health/checks/below-node-connection-limit", get(health::below_connection_limit))
        .route("/api/cluster", get(cluster::not_a_member))
        .route("/api/version", get(node::version))
        .route("/api/auth", get(login::methods))

        .route_layer(middleware::from_fn_with_state(api.clone(), health::while_serving))
        .method_not_allowed_fallback(async || StatusCode::METHOD_NOT_ALLOWED)
        .with_state(api.clone())
}

/// All that there is on the port that asks for no login.
pub(super) fn metrics(api: &Arc<Api>) -> Router {
    metric_routes()
        .route_layer(middleware::from_fn_with_state(api.clone(), login::as_monitor))
        .route_layer(middleware::from_fn_with_state(api.clone(), health::while_serving))
        .with_state(api.clone())
}

fn metric_routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/metrics", get(metrics::aggregated))
        .route("/metrics/per-object", get(metrics::per_object))
        .route("/metrics/detailed", get(metrics::detailed))
}

fn cluster_commands() -> Router<Arc<Api>> {
    #[cfg(feature = "cluster")]
    return Router::new()
        .route("/api/cluster/handover", post(commands::handover))
        .route("/api/cluster/members/{name}", put(commands::add).delete(commands::remove));
    #[cfg(not(feature = "cluster"))]
    Router::new()
}
