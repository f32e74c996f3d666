//! What to say of queues that RabbitMQ's deduplication plugin served.

use leveret_core::manage::{Definition, Setting};
use leveret_core::wire::{Table, Value};

use super::Parsed;

pub(super) const FLAG: &str = "x-message-deduplication";

pub(super) fn is_on(arguments: Table) -> bool {
    arguments.get(FLAG) == Some(Value::Bool(true))
}

/// A program that relies on the plugin to free a key would have its later messages dropped.
pub(super) fn note_lasting_keys(Parsed { definitions, notes, .. }: &mut Parsed) {
    for definition in definitions {
        let (noun, name, vhost) = match definition {
            Definition::Queue(it) if is_on(it.arguments.view()) => ("queue", &it.name, &it.vhost),
            Definition::Setting(Setting::Policy(it))
                if it.apply_to != "exchanges" && is_on(it.definition.view()) =>
            {
                ("policy", &it.name, &it.vhost)
            }
            _ => continue,
        };
        notes.push(format!(
            "{noun} {name:?} in vhost {vhost:?}: a queue's deduplication keys outlive consumption \
             here, for ten minutes unless x-cache-ttl or x-cache-size says otherwise; RabbitMQ's \
             plugin frees a key when its message leaves"
        ));
    }
}
