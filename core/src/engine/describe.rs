//! Changes of settings and topology, under RabbitMQ's names for its events and their headers.

use alloc::vec::Vec;

use crate::host::manage::*;
use crate::ids::{Destination, ExchangeId, QueueId};
use crate::routing::Rule;
use crate::topology::Topology;
use crate::wire::{OwnedArray, Value};

/// What `new` changes of `old`.
pub(super) fn setting(old: Option<&Setting>, new: &Setting) -> Vec<Change> {
    let of = |action| named(action, &new.key());
    let change = match new {
        _ if old == Some(new) || is_the_hosts(&new.key()) => return Vec::new(),
        Setting::User(user) => {
            let old = if let Some(Setting::User(old)) = old { Some(old) } else { None };
            return user_changes(old, user, of);
        }
        Setting::Vhost(it) => {
            tags(of(if old.is_some() { "vhost.updated" } else { "vhost.created" }), &it.tags)
                .text("description", &it.description)
                .text("default_queue_type", it.default_queue_type.as_deref().unwrap_or("classic"))
                .with("protected_from_deletion", Value::Bool(it.is_protected))
        }
        Setting::Permission(it) => of("permission.created")
            .text("configure", &it.configure)
            .text("write", &it.write)
            .text("read", &it.read),
        Setting::TopicPermission(it) => {
            of("topic.permission.created").text("write", &it.write).text("read", &it.read)
        }
        Setting::Limit(it) => {
            of(if new.key().user().is_some() { "user.limits.set" } else { "vhost.limits.set" })
                .with(limit_name(it.kind), Value::I64(it.value))
        }
        Setting::Policy(it) => {
            of(if it.is_operator { "operator.policy.set" } else { "policy.set" })
                .text("pattern", &it.pattern)
                .text("apply-to", &it.apply_to)
                .with("priority", Value::I64(it.priority))
                .with("definition", Value::Table(it.definition.view()))
        }
        Setting::Parameter(_) => of("parameter.set"),
    };
    [change].into()
}

fn user_changes(
    old: Option<&UserSpec>,
    new: &UserSpec,
    of: impl Fn(&'static str) -> Change,
) -> Vec<Change> {
    let account = match old {
        None => Some("user.created"),
        Some(old) if old.password == new.password => None,
        Some(_) if new.password.is_some() => Some("user.password.changed"),
        Some(_) => Some("user.password.cleared"),
    };
    let has_other_tags = old.is_none_or(|old| old.tags != new.tags);
    let tagged = has_other_tags.then(|| tags(of("user.tags.set"), &new.tags));
    account.map(&of).into_iter().chain(tagged).collect()
}

/// `None` for what the host keeps for itself.
pub(super) fn deleted_setting(key: &SettingKey) -> Option<Change> {
    Some(match key {
        _ if is_the_hosts(key) => return None,
        SettingKey::Vhost { .. } => named("vhost.deleted", key),
        SettingKey::User { .. } => named("user.deleted", key),
        SettingKey::Permission { .. } => named("permission.deleted", key),
        SettingKey::TopicPermission { .. } => named("topic.permission.deleted", key),
        SettingKey::Limit { kind, .. } => {
            let is_of_user = key.user().is_some();
            named(if is_of_user { "user.limits.cleared" } else { "vhost.limits.cleared" }, key)
                .text("limit", limit_name(*kind))
        }
        SettingKey::Policy { is_operator: true, .. } => named("operator.policy.cleared", key),
        SettingKey::Policy { .. } => named("policy.cleared", key),
        SettingKey::Parameter { .. } => named("parameter.cleared", key),
    })
}

fn is_the_hosts(key: &SettingKey) -> bool {
    matches!(key, SettingKey::Parameter { vhost, component, .. }
        if vhost.is_empty() && !component.is_empty())
}

/// With the details that tell which setting it concerns.
fn named(action: &'static str, key: &SettingKey) -> Change {
    let it = Change::new(action);
    match key {
        SettingKey::Vhost { name } | SettingKey::User { name } => it.text("name", name),
        SettingKey::Permission { user, vhost } => it.text("user", user).text("vhost", vhost),
        SettingKey::TopicPermission { user, vhost, exchange } => {
            it.text("user", user).text("vhost", vhost).text("exchange", exchange)
        }
        SettingKey::Limit { owner, .. } => {
            it.text(if key.user().is_some() { "username" } else { "vhost" }, owner)
        }
        SettingKey::Policy { vhost, name, .. } => it.text("vhost", vhost).text("name", name),
        SettingKey::Parameter { vhost, name, .. } if vhost.is_empty() => {
            it.text("component", "global").text("name", name)
        }
        SettingKey::Parameter { vhost, component, name } => {
            it.text("vhost", vhost).text("component", component).text("name", name)
        }
    }
}

fn tags(change: Change, tags: &[alloc::string::String]) -> Change {
    let tags: OwnedArray = tags.iter().map(|it| Value::text(it)).collect();
    change.with("tags", Value::Array(tags.view()))
}

fn limit_name(kind: LimitKind) -> &'static str {
    match kind {
        LimitKind::VhostConnections | LimitKind::UserConnections => "max-connections",
        LimitKind::VhostQueues => "max-queues",
        LimitKind::UserChannels => "max-channels",
    }
}

pub(super) fn exchange(action: &'static str, topology: &Topology, id: ExchangeId) -> Change {
    let (exchange, it) = (topology.exchange(id), &topology.exchange(id).definition);
    Change::new(action)
        .text("vhost", &topology.vhost(exchange.vhost).name)
        .text("name", &it.name)
        .text("type", &it.kind)
        .with("durable", Value::Bool(it.durable))
        .with("auto_delete", Value::Bool(it.auto_delete))
        .with("internal", Value::Bool(it.internal))
        .with("arguments", Value::Table(it.arguments.view()))
}

pub(super) fn queue(action: &'static str, topology: &Topology, id: QueueId) -> Change {
    let entry = topology.queue(id);
    Change::new(action)
        .text("vhost", &topology.vhost(entry.vhost).name)
        .text("name", &entry.definition.name)
}

pub(super) fn new_queue(topology: &Topology, id: QueueId) -> Change {
    let it = &topology.queue(id).definition;
    queue("queue.created", topology, id)
        .with("durable", Value::Bool(it.durable))
        .with("auto_delete", Value::Bool(it.auto_delete))
        .with("exclusive", Value::Bool(it.owner.is_some()))
        .with("arguments", Value::Table(it.arguments.view()))
}

pub(super) fn binding(
    action: &'static str,
    topology: &Topology,
    (source, destination, rule): (ExchangeId, Destination, &Rule),
) -> Change {
    let source = topology.exchange(source);
    let kind = if matches!(destination, Destination::Queue(_)) { "queue" } else { "exchange" };
    Change::new(action)
        .text("vhost", &topology.vhost(source.vhost).name)
        .text("source_kind", "exchange")
        .text("source_name", &source.definition.name)
        .text("destination_kind", kind)
        .text("destination_name", topology.destination_name(destination))
        .with("routing_key", Value::String(&rule.key))
        .with("arguments", Value::Table(rule.arguments.view()))
}
