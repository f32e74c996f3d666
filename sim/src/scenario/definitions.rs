//! Definitions as the steps that put them.

use leveret_core::manage::{
    BindingSpec, Definition, LimitKind, PatternSyntax, PolicySpec, Setting,
};

use super::op::*;
use super::{Step, Table, VHOSTS};

/// A vhost as a step's field, which leaves out the default one.
pub(crate) fn vhost_field(name: &str) -> Option<String> {
    (name != VHOSTS[0]).then(|| name.into())
}

/// The steps of one import.
pub(crate) fn import(all: &[Definition]) -> impl Iterator<Item = Step> {
    let ops = [Draft {}.into()].into_iter().chain(all.iter().map(put));
    ops.chain([Import::default().into()]).map(Step::of_world)
}

pub(crate) fn put(definition: &Definition) -> Op {
    match definition {
        Definition::Setting(it) => put_setting(it.clone()),
        Definition::Exchange(it) => Op::from(PutExchange {
            vhost: vhost_field(&it.vhost),
            exchange: it.name.clone(),
            kind: Some(it.kind.clone()),
            durable: it.durable,
            auto_delete: it.auto_delete,
            internal: it.internal,
            args: Table::of_wire(it.arguments.view()),
            ..Default::default()
        }),
        Definition::Queue(it) => Op::from(PutQueue {
            by: None,
            vhost: vhost_field(&it.vhost),
            queue: it.name.clone(),
            durable: it.durable,
            auto_delete: it.auto_delete,
            args: Table::of_wire(it.arguments.view()),
        }),
        Definition::Binding(it) => put_binding(it).into(),
    }
}

pub(crate) fn put_binding(it: &BindingSpec) -> PutBinding {
    PutBinding {
        vhost: vhost_field(&it.vhost),
        source: it.source.clone(),
        destination: it.destination.clone(),
        to_exchange: !it.to_queue,
        key: String::from_utf8_lossy(&it.routing_key).into(),
        args: Table::of_wire(it.arguments.view()),
        ..Default::default()
    }
}

pub(crate) fn put_policy(it: PolicySpec) -> PutPolicy {
    PutPolicy {
        vhost: vhost_field(&it.vhost),
        name: it.name,
        pattern: it.pattern,
        apply_to: Some(it.apply_to).filter(|it| it != "all"),
        priority: it.priority,
        operator: it.is_operator,
        args: Table::of_wire(it.definition.view()),
        ..Default::default()
    }
}

pub(crate) fn limited_resource(kind: LimitKind) -> LimitedResource {
    match kind {
        LimitKind::VhostConnections => LimitedResource::Connections,
        LimitKind::VhostQueues => LimitedResource::Queues,
        LimitKind::UserConnections => LimitedResource::UserConnections,
        LimitKind::UserChannels => LimitedResource::UserChannels,
    }
}

/// Neither a password's hash nor a parameter's value goes into a step.
fn put_setting(setting: Setting) -> Op {
    match setting {
        Setting::Vhost(it) => Op::from(PutVhost {
            vhost: vhost_field(&it.name),
            queue_type: it.default_queue_type,
            protected: it.is_protected,
            lavinmq: it.lavinmq_rules,
            tracing: it.tracing,
            ..Default::default()
        }),
        Setting::User(it) => Op::from(PutUser {
            user: it.name,
            tag: it.tags.join(","),
            no_password: it.password.is_none(),
            ..Default::default()
        }),
        Setting::Permission(it) => Op::from(Permit {
            vhost: vhost_field(&it.vhost),
            user: it.user,
            configure: it.configure,
            write: it.write,
            read: it.read,
            old_syntax: it.syntax == PatternSyntax::Rust,
            ..Default::default()
        }),
        Setting::TopicPermission(it) => Op::from(Permit {
            vhost: vhost_field(&it.vhost),
            user: it.user,
            exchange: Some(it.exchange),
            write: it.write,
            read: it.read,
            old_syntax: it.syntax == PatternSyntax::Rust,
            ..Default::default()
        }),
        Setting::Limit(it) => Op::from(PutLimit {
            of: limited_resource(it.kind),
            owner: it.owner,
            value: it.value,
            ..Default::default()
        }),
        Setting::Policy(it) => put_policy(it).into(),
        Setting::Parameter(it) => Op::from(PutParameter {
            vhost: vhost_field(&it.vhost),
            name: it.name,
            value: "x".repeat(it.value.expose().len()),
            ..Default::default()
        }),
    }
}
