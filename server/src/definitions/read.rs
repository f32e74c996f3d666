//! What users write for one object. Its vhost and name come from elsewhere: the path of a request,
//! or the other fields of an entry in a file.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::manage::*;
use leveret_core::wire::{self, OwnedTable};
use serde::Deserialize;

use super::loose::{self, Short};
use super::table;
use crate::password;

pub(super) type Limits = BTreeMap<String, Limit>;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Limit(#[serde(deserialize_with = "loose::scalar")] pub i64);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Vhost {
    description: Option<String>,
    #[serde(deserialize_with = "loose::tags")]
    tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    /// Exports have the same fields in here, and some versions have them only here.
    #[serde(deserialize_with = "loose::object")]
    metadata: Option<Box<Vhost>>,
    #[serde(deserialize_with = "loose::object")]
    pub(super) limits: Limits,
}

impl Vhost {
    pub fn spec(self, name: String) -> VhostSpec {
        let metadata = self.metadata.unwrap_or_default();
        let queue_type = self.default_queue_type.or(metadata.default_queue_type);
        VhostSpec {
            name,
            description: self.description.or(metadata.description).unwrap_or_default(),
            tags: self.tags.or(metadata.tags).unwrap_or_default(),
            default_queue_type: queue_type.filter(|it| !matches!(&**it, "" | "undefined")),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    #[serde(deserialize_with = "loose::secret")]
    password: Option<String>,
    #[serde(deserialize_with = "loose::secret")]
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    #[serde(deserialize_with = "loose::tags")]
    pub tags: Option<Vec<String>>,
    #[serde(deserialize_with = "loose::object")]
    pub(super) limits: Limits,
}

impl User {
    pub fn password(&self) -> Result<Option<PasswordHash>, String> {
        let Some(hash) = &self.password_hash else {
            return Ok(self.password.as_ref().map(|text| password::hash(text.as_bytes())));
        };
        if self.password.is_some() {
            return Err("it has both a password and a password_hash".into());
        }
        let bytes = BASE64_STANDARD.decode(hash).unwrap_or_default();
        let named = self.hashing_algorithm.as_deref().unwrap_or_default().to_lowercase();
        let is = |digest| named.is_empty() || named.ends_with(digest);
        let algorithm = match bytes.len() {
            36 if is("sha256") => password::SHA256,
            68 if is("sha512") => password::SHA512,
            _ => return Err("its password_hash is not a salted SHA-256 or SHA-512 hash".into()),
        };
        Ok(Some(PasswordHash { algorithm: algorithm.into(), bytes: bytes.into() }))
    }
}

#[derive(Deserialize)]
pub(crate) struct Permission {
    configure: String,
    write: String,
    read: String,
}

impl Permission {
    pub fn setting(self, vhost: String, user: String) -> Setting {
        let Self { configure, write, read } = self;
        Setting::Permission(PermissionSpec { user, vhost, configure, write, read })
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicPermission {
    exchange: String,
    write: String,
    read: String,
}

impl TopicPermission {
    pub fn setting(self, vhost: String, user: String) -> Setting {
        let Self { exchange, write, read } = self;
        Setting::TopicPermission(TopicPermissionSpec { user, vhost, exchange, write, read })
    }
}

#[derive(Deserialize)]
pub(crate) struct Policy {
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
    #[serde(default, deserialize_with = "loose::scalar")]
    priority: i64,
    #[serde(deserialize_with = "table::deserialize")]
    definition: OwnedTable,
}

impl Policy {
    pub fn setting(self, vhost: String, name: String, is_operator: bool) -> Setting {
        let Self { pattern, apply_to, priority, definition } = self;
        let apply_to =
            apply_to.unwrap_or_else(|| if is_operator { "queues" } else { "all" }.into());
        let spec = PolicySpec { vhost, name, is_operator, pattern, apply_to, priority, definition };
        Setting::Policy(spec)
    }
}

#[derive(Deserialize)]
pub(crate) struct Parameter {
    pub value: serde_json::Value,
}

impl Parameter {
    pub fn setting(self, vhost: String, component: String, name: String) -> Setting {
        let value = self.value.to_string().into_bytes().into();
        Setting::Parameter(ParameterSpec { vhost, component, name, value })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Exchange {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(deserialize_with = "loose::scalar")]
    durable: bool,
    #[serde(deserialize_with = "loose::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "loose::scalar")]
    internal: bool,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

impl Exchange {
    pub fn spec(self, vhost: String, name: Short) -> ExchangeSpec {
        let Self { kind, durable, auto_delete, internal, arguments } = self;
        let kind = match kind.as_deref() {
            None => "direct",
            // The name in LavinMQ's exports.
            Some("x-delayed-exchange") => "x-delayed-message",
            Some(kind) => kind,
        };
        let (name, kind) = (name.0, kind.to_owned());
        ExchangeSpec { vhost, name, kind, durable, auto_delete, internal, arguments }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Queue {
    /// `rabbitmqctl export_definitions` writes the type here, and not always among the arguments.
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(deserialize_with = "loose::scalar")]
    durable: bool,
    #[serde(deserialize_with = "loose::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

impl Queue {
    pub fn spec(self, vhost: String, name: Short) -> QueueSpec {
        let Self { kind, durable, auto_delete, mut arguments } = self;
        if let Some(kind) = kind
            && arguments.view().get("x-queue-type").is_none()
        {
            let kind = kind.trim_start_matches("rabbit_").trim_end_matches("_queue");
            arguments.push("x-queue-type", wire::Value::text(kind));
        }
        QueueSpec { vhost, name: name.0, durable, auto_delete, arguments }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Binding {
    routing_key: Option<Short>,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

/// What a binding joins.
#[derive(Deserialize)]
pub(crate) struct Ends {
    pub source: String,
    pub destination_type: DestinationType,
    pub destination: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DestinationType {
    #[serde(alias = "q")]
    Queue,
    #[serde(alias = "e")]
    Exchange,
}

impl Binding {
    pub fn spec(self, vhost: String, ends: Ends) -> BindingSpec {
        BindingSpec {
            vhost,
            source: ends.source,
            destination: ends.destination,
            to_queue: ends.destination_type == DestinationType::Queue,
            routing_key: self.routing_key.unwrap_or_default().0.into_bytes(),
            arguments: self.arguments,
        }
    }
}
