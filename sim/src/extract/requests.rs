//! Management requests, as the steps that make them.

use leveret_core::manage::*;
use leveret_core::wire::Properties;

use super::methods::text;
use super::tape::Management;
use crate::scenario::definitions::{limited_resource, put, put_binding, put_policy, vhost_field};
use crate::scenario::op::{self, *};
use crate::scenario::{Fields, Table, Value};

/// The last of the steps makes the request, and those before it gather its parts.
pub(super) fn ops(it: &Management) -> Vec<Op> {
    let mut ops = match &it.request {
        Request::Import(all) => import(all, Import::default()),
        Request::Test(TestControl::Reset { definitions }) => {
            import(definitions, Import { reset: true, ..Import::default() })
        }
        // It depends on the settings at its time, so only its effect is kept.
        Request::Replace { .. } if it.is_refused => vec![view(View::Oneself, None, None)],
        Request::Replace { new, .. } if !new.is_empty() => {
            return import(
                &Vec::from_iter(new.iter().cloned().map(Definition::Setting)),
                Import::default(),
            );
        }
        // No step can name an epoch that is over.
        Request::Remove { selection: Selection { epoch: Some(_), .. }, .. }
        | Request::Search { selection: Selection { epoch: Some(_), .. }, .. }
            if it.is_refused =>
        {
            vec![view(View::Oneself, None, None)]
        }
        Request::Search { selection, .. } | Request::Remove { selection, .. } => {
            vec![select(selection).into(), single(it.request.clone())]
        }
        Request::Ack { vhost, queue, ids } => {
            let select = select(&Selection { ids: Some(ids.clone()), ..Selection::default() });
            vec![
                select.into(),
                AdminAck { by: None, vhost: vhost_field(vhost), queue: queue.clone() }.into(),
            ]
        }
        Request::PublishMany { vhost, into, messages } => {
            let kept = messages.iter().map(|it| {
                let message = publish(vhost, &it.routing_key, &it.properties, it.body.len());
                AdminPublish { exchange: it.exchange.clone(), keep: true, ..message }.into()
            });
            let last = PublishMany { by: None, vhost: vhost_field(vhost), to: into.clone() };
            kept.chain([last.into()]).collect()
        }
        request => vec![single(request.clone())],
    };
    if let Actor::Bearer(token) = &it.actor {
        ops.insert(
            ops.len() - 1,
            AdminToken { scopes: token.scopes.iter().map(text).collect() }.into(),
        );
    }
    if let (Some(name), Some(last)) = (it.actor.user(), ops.last_mut()) {
        for (_, field) in last.fields().into_iter().filter(|it| it.0 == "by") {
            field.set(Some(&Value::Text(text(name)))).expect("a user's name is text");
        }
    }
    ops
}

fn import(all: &[Definition], import: Import) -> Vec<Op> {
    [Draft {}.into()].into_iter().chain(all.iter().map(put)).chain([import.into()]).collect()
}

/// An id loses its checksum, which is that of a body that no step has.
fn select(Selection { filter, ids, within, .. }: &Selection) -> Select {
    let condition = |name: &String, value: Option<&String>| {
        (text(name), value.map_or(Value::Void, |it| Value::Text(text(it))))
    };
    Select {
        text: text(&filter.text),
        body: text(&filter.body),
        ignore_case: filter.ignore_case,
        exchange: filter.exchange.clone(),
        key: filter.routing_key.clone(),
        properties: Table(
            filter.properties.iter().map(|it| condition(&it.0, Some(&it.1))).collect(),
        ),
        headers: Table(filter.headers.iter().map(|it| condition(&it.0, it.1.as_ref())).collect()),
        died_in: filter.died_in.clone(),
        died_of: filter.died_of.clone(),
        states: filter.states.iter().map(|&it| it.into()).collect(),
        positions: ids.as_ref().map(|all| all.iter().map(|it| it.position).collect()),
        spans: within.as_ref().map(|all| all.iter().flat_map(|it| [it.start, it.end]).collect()),
        ..Select::default()
    }
}

fn view(what: View, vhost: Option<String>, name: Option<String>) -> Op {
    AdminView { by: None, what, vhost, name }.into()
}

pub(super) fn single(request: Request) -> Op {
    let (by, at) = (None, |vhost: String| vhost_field(&vhost));
    let limit = |bytes: usize| (bytes < usize::MAX).then_some(bytes as u64);
    match request {
        Request::Put(it) => put(&it),
        Request::DeleteSetting(key) | Request::Replace { key, .. } => delete_setting(key),
        Request::Unbind(it) => PutBinding { remove: true, ..put_binding(&it) }.into(),
        Request::DeleteExchange { vhost, name: exchange, if_unused } => PutExchange {
            vhost: at(vhost),
            exchange,
            if_unused,
            remove: true,
            ..Default::default()
        }
        .into(),
        Request::DeleteQueue { vhost, name: queue, if_unused, if_empty } => {
            AdminDelete { by, vhost: at(vhost), queue, if_unused, if_empty }.into()
        }
        Request::Purge { vhost, queue, count } => {
            AdminPurge { by, vhost: at(vhost), queue, count }.into()
        }
        Request::CloseConnection { reason, .. } => {
            AdminClose { by, reason: Some(text(reason)) }.into()
        }
        Request::Publish { vhost, exchange, routing_key, properties, body } => {
            AdminPublish { exchange, ..publish(&vhost, &routing_key, &properties, body.len()) }
                .into()
        }
        Request::Get { vhost, queue, count, then, max_body_bytes } => {
            let then = match then {
                Settlement::Ack => GetSettlement::Ack,
                Settlement::Reject => GetSettlement::Reject,
                Settlement::Requeue => GetSettlement::Requeue,
            };
            let (count, max_body) = (count as u64, limit(max_body_bytes));
            AdminGet { by, vhost: at(vhost), queue, count, then, max_body }.into()
        }
        Request::Browse { ref vhost, ref queue, skip, count, max_body_bytes }
        | Request::BrowseDelayed { ref vhost, exchange: ref queue, skip, count, max_body_bytes } => {
            let (vhost, queue, max_body) =
                (vhost_field(vhost), queue.clone(), limit(max_body_bytes));
            let delayed = matches!(request, Request::BrowseDelayed { .. });
            Browse { by, vhost, queue, skip, count: count as u64, max_body, delayed }.into()
        }
        Request::BrowseStream { vhost, queue, from, count, max_body_bytes } => {
            let (vhost, count, max_body) = (at(vhost), count as u64, limit(max_body_bytes));
            let (from, at) = match from {
                StreamOffset::First => (StreamStart::First, 0),
                StreamOffset::Last(count) => (StreamStart::Last, count),
                StreamOffset::Next => (StreamStart::Next, 0),
                StreamOffset::Offset(offset) => (StreamStart::Offset, offset),
                StreamOffset::Time { unix_ms } => (StreamStart::Time, unix_ms),
                StreamOffset::Age { ms } => (StreamStart::Age, ms),
            };
            BrowseStream { by, vhost, queue, from, at, count, max_body }.into()
        }
        Request::Pause { vhost, queue, is_paused } => {
            PauseQueue { by, vhost: at(vhost), queue, resume: !is_paused }.into()
        }
        Request::Move { vhost, queue, to, count } => {
            let to = if let MoveTarget::Queue(name) = to { Some(name) } else { None };
            Move { by, vhost: at(vhost), queue, to, count }.into()
        }
        Request::Search { vhost, source, count, max_body_bytes, .. } => {
            let delayed = matches!(source, Source::DelayedExchange(_));
            let (Source::Queue(queue) | Source::DelayedExchange(queue)) = source;
            let (count, max_body) = (count as u64, limit(max_body_bytes));
            Search { by, vhost: at(vhost), queue, count, max_body, delayed }.into()
        }
        Request::Remove { vhost, queue, to, count, .. } => {
            let (back, count) =
                (to == Some(MoveTarget::Origin), (count < u64::MAX).then_some(count));
            let to = if let Some(MoveTarget::Queue(name)) = to { Some(name) } else { None };
            Remove { by, vhost: at(vhost), queue, to, back, count }.into()
        }
        Request::Life { vhost, id } => Life { by, vhost: at(vhost), id: text(id) }.into(),
        Request::PreviewPolicy { policy, is_deletion: remove } => {
            PutPolicy { preview: true, remove, ..put_policy(policy) }.into()
        }
        Request::Test(TestControl::AdvanceClock { by_ms: ms }) => Advance { by, ms }.into(),
        Request::Test(TestControl::AwaitDepth { vhost, queue, depth, timeout_ms: ms }) => {
            AwaitDepth { by, vhost: at(vhost), queue, depth, ms }.into()
        }
        Request::Test(TestControl::Inject { fault, queue }) => {
            Inject { by, fault: fault.into(), queue }.into()
        }
        Request::Trace { vhost, exchange, routing_key, headers } => {
            let (key, headers) = (text(routing_key), Table::of_wire(headers.view()));
            op::Trace { by, vhost: at(vhost), exchange, key, headers }.into()
        }
        Request::BeginBackup { id } => Backup { by, id, end: false }.into(),
        Request::EndBackup { id } => Backup { by, id, end: true }.into(),
        Request::Reconfigure(it) => Reconfigure {
            by,
            heartbeat_s: Some(it.heartbeat_s),
            max_message_bytes: Some(it.max_message_bytes as u64),
            memory_limit_bytes: Some(it.memory_limit_bytes as u64),
            free_limit_bytes: Some(it.free_limit_bytes),
            page_out_bytes: Some(it.page_out_bytes as u64),
            consumer_timeout_ms: Some(it.consumer_timeout_ms.unwrap_or(0)),
            logged_connections: Some(it.logged_connections.iter().map(text).collect()),
        }
        .into(),
        other => report(other),
    }
}

/// A request that no step makes, and that changes nothing, becomes the cheapest that there is.
fn report(request: Request) -> Op {
    match request {
        Request::Overview => view(View::Overview, None, None),
        Request::Exchanges(it) => view(View::Exchanges, it.vhost, it.name),
        Request::Queues(it) => view(View::Queues, it.vhost, it.name),
        Request::Bindings(it) => view(View::Bindings, it.vhost, it.name),
        Request::Connections(it) => view(View::Connections, it.vhost, it.name),
        Request::Consumers(it) => view(View::Consumers, it.vhost, it.name),
        Request::Export { vhost } => view(View::Export, vhost, None),
        Request::Incidents { vhost } => view(View::Incidents, vhost, None),
        Request::Diagnose { vhost, queue } => view(View::Diagnosis, Some(vhost), Some(queue)),
        Request::Unacked { vhost, queue } => view(View::Unacked, Some(vhost), Some(queue)),
        Request::Settings { kind, vhost } => {
            let what = match kind {
                SettingKind::Vhost => View::Vhosts,
                SettingKind::User => View::Users,
                SettingKind::Permission => View::Permissions,
                SettingKind::TopicPermission => View::TopicPermissions,
                SettingKind::Limit => View::Limits,
                SettingKind::Policy => View::Policies,
                SettingKind::Parameter => View::Parameters,
            };
            view(what, vhost, None)
        }
        _ => view(View::Oneself, None, None),
    }
}

/// A publish to the default exchange.
pub(super) fn publish(vhost: &str, key: &[u8], properties: &[u8], size: usize) -> AdminPublish {
    let it = Properties::decode(properties).unwrap_or_default();
    AdminPublish {
        vhost: vhost_field(vhost),
        key: text(key),
        size: size as u32,
        persistent: it.delivery_mode == Some(Properties::PERSISTENT),
        id: Some(text(it.message_id.unwrap_or_default())),
        correlation_id: it.correlation_id.map(text),
        reply_to: it.reply_to.map(text),
        user_id: it.user_id.map(text),
        priority: it.priority,
        expiration: it.expiration.map(text),
        headers: it.headers.map(Table::of_wire),
        ..AdminPublish::default()
    }
}

pub(super) fn delete_setting(key: SettingKey) -> Op {
    let (remove, vhost) = (true, vhost_field(key.vhost().unwrap_or_default()));
    match key {
        SettingKey::Vhost { .. } => PutVhost { vhost, remove, ..Default::default() }.into(),
        SettingKey::User { name: user } => PutUser { user, remove, ..Default::default() }.into(),
        SettingKey::Permission { user, .. } => {
            Permit { vhost, user, remove, ..Default::default() }.into()
        }
        SettingKey::TopicPermission { user, exchange, .. } => {
            Permit { vhost, user, exchange: Some(exchange), remove, ..Default::default() }.into()
        }
        SettingKey::Limit { kind, owner } => {
            PutLimit { of: limited_resource(kind), owner, remove, ..Default::default() }.into()
        }
        SettingKey::Policy { is_operator: operator, name, .. } => {
            PutPolicy { vhost, name, operator, remove, ..Default::default() }.into()
        }
        SettingKey::Parameter { name, .. } => {
            PutParameter { vhost, name, remove, ..Default::default() }.into()
        }
    }
}
