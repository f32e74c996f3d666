//! One object as JSON, the same in an export and in the HTTP API.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::*;
use serde_json::{Value, json};

use super::table::to_json;
use super::{Limited, syntax};
use crate::password;

/// A limit is `null` here, for RabbitMQ shows those of one owner together: see [`limits`].
pub(crate) fn setting(setting: &Setting) -> Value {
    let mut object = fields(setting);
    if syntax::needs_rust(setting) {
        object["pattern_syntax"] = "rust".into();
    }
    object
}

/// A flag that is off is left out.
fn vhost(spec: &VhostSpec) -> Value {
    let queue_type = spec.default_queue_type.as_deref().unwrap_or("classic");
    let mut object = json!({
        "description": spec.description, "tags": spec.tags, "default_queue_type": queue_type,
    });
    object["metadata"] = object.clone();
    object["name"] = spec.name.clone().into();
    if spec.is_protected {
        object["metadata"]["protected_from_deletion"] = true.into();
    }
    for (key, is_on) in [("tracing", spec.tracing), ("lavinmq_rules", spec.lavinmq_rules)] {
        if is_on {
            object[key] = true.into();
        }
    }
    object
}

fn fields(setting: &Setting) -> Value {
    match setting {
        Setting::Vhost(spec) => vhost(spec),
        Setting::User(UserSpec { name, password, tags }) => {
            let (algorithm, hash) = password
                .as_ref()
                .map_or((password::SHA256, &[][..]), |it| (&it.algorithm, it.bytes.expose()));
            json!({
                "name": name, "tags": tags, "limits": {},
                "password_hash": BASE64_STANDARD.encode(hash), "hashing_algorithm": algorithm,
            })
        }
        Setting::Permission(PermissionSpec { user, vhost, configure, write, read, .. }) => json!({
            "user": user, "vhost": vhost, "configure": configure, "write": write, "read": read,
        }),
        Setting::TopicPermission(TopicPermissionSpec {
            user,
            vhost,
            exchange,
            write,
            read,
            ..
        }) => {
            json!({
                "user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read,
            })
        }
        Setting::Policy(policy) => json!({
            "vhost": policy.vhost, "name": policy.name, "pattern": policy.pattern,
            "apply-to": policy.apply_to, "priority": policy.priority,
            "definition": to_json(policy.definition.view()),
        }),
        Setting::Parameter(ParameterSpec { vhost, component, name, value, .. }) => {
            let value: Value = serde_json::from_slice(value.expose()).unwrap_or_default();
            if vhost.is_empty() {
                json!({"name": name, "value": value})
            } else {
                json!({"vhost": vhost, "component": component, "name": name, "value": value})
            }
        }
        Setting::Limit(_) => Value::Null,
    }
}

/// For each vhost or user that has limits, an object such as `{"max-queues": 10}`.
pub(crate) fn limits<'a>(
    of: Limited,
    settings: impl IntoIterator<Item = &'a Setting>,
) -> BTreeMap<String, Value> {
    let mut owners = BTreeMap::<String, Value>::new();
    for setting in settings {
        if let Setting::Limit(limit) = setting
            && let Some((name, _)) = of.kinds().into_iter().find(|(_, kind)| *kind == limit.kind)
        {
            owners.entry(limit.owner.clone()).or_default()[name] = limit.value.into();
        }
    }
    owners
}

pub(crate) fn exchange(spec: &ExchangeSpec) -> Value {
    json!({
        "vhost": spec.vhost, "name": spec.name, "type": spec.kind, "durable": spec.durable,
        "auto_delete": spec.auto_delete, "internal": spec.internal,
        "arguments": to_json(spec.arguments.view()),
    })
}

pub(crate) fn queue(spec: &QueueSpec) -> Value {
    json!({
        "vhost": spec.vhost, "name": spec.name, "durable": spec.durable,
        "auto_delete": spec.auto_delete, "arguments": to_json(spec.arguments.view()),
    })
}

pub(crate) fn binding(spec: &BindingSpec) -> Value {
    json!({
        "vhost": spec.vhost, "source": spec.source, "destination": spec.destination,
        "destination_type": if spec.to_queue { "queue" } else { "exchange" },
        "routing_key": String::from_utf8_lossy(&spec.routing_key),
        "arguments": to_json(spec.arguments.view()),
    })
}
