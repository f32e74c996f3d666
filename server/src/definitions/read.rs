//! What users write for one object. Its vhost and name come from elsewhere: the path of a request,
//! or the other fields of an entry in a file.

use std::collections::BTreeMap;

use leveret_core::manage::*;
use leveret_core::wire::{self, OwnedTable};
use serde::Deserialize;

use super::lenient::{self, ShortString};
use super::password_hash::{self, HashError};
use super::{Limited, table};
use crate::password;

pub(crate) type Limits = BTreeMap<String, Limit>;

#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Limit(#[serde(deserialize_with = "lenient::scalar")] pub i64);

pub(crate) fn limits(of: Limited, owner: &str, limits: &Limits) -> Result<Vec<Setting>, String> {
    let settings = limits.iter().map(|(name, &Limit(value))| {
        Ok(Setting::Limit(LimitSpec { kind: of.kind(name)?, owner: owner.into(), value }))
    });
    settings.collect()
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Vhost {
    description: Option<String>,
    #[serde(deserialize_with = "lenient::tags")]
    tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    #[serde(deserialize_with = "lenient::optional")]
    protected_from_deletion: Option<bool>,
    #[serde(deserialize_with = "lenient::optional")]
    tracing: Option<bool>,
    #[serde(deserialize_with = "lenient::optional")]
    lavinmq_rules: Option<bool>,
    /// Exports have the same fields in here, and some versions have them only here.
    #[serde(deserialize_with = "lenient::object")]
    metadata: Option<Box<Vhost>>,
    #[serde(deserialize_with = "lenient::object")]
    pub(super) limits: Limits,
}

/// The fields of a vhost that stay as they are unless they are given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct VhostFlags {
    pub is_protected: Option<bool>,
    pub tracing: Option<bool>,
    pub lavinmq_rules: Option<bool>,
}

impl Vhost {
    pub fn vhost_flags(&self) -> VhostFlags {
        let inner = self.metadata.as_ref().map(|it| it.vhost_flags()).unwrap_or_default();
        VhostFlags {
            is_protected: self.protected_from_deletion.or(inner.is_protected),
            tracing: self.tracing.or(inner.tracing),
            lavinmq_rules: self.lavinmq_rules.or(inner.lavinmq_rules),
        }
    }

    /// With every flag off.
    pub fn spec(self, name: String) -> VhostSpec {
        let metadata = self.metadata.unwrap_or_default();
        let queue_type = self.default_queue_type.or(metadata.default_queue_type);
        VhostSpec {
            name,
            description: self.description.or(metadata.description).unwrap_or_default(),
            tags: self.tags.or(metadata.tags).unwrap_or_default(),
            default_queue_type: queue_type.filter(|it| !matches!(&**it, "" | "undefined")),
            ..VhostSpec::default()
        }
    }
}

impl VhostFlags {
    pub(super) fn only_on(self) -> Self {
        let [is_protected, tracing, lavinmq_rules] =
            [self.is_protected, self.tracing, self.lavinmq_rules].map(|it| it.filter(|&on| on));
        Self { is_protected, tracing, lavinmq_rules }
    }

    /// Gives `spec` these flags, and for the others those of `old`.
    pub fn set(self, spec: &mut VhostSpec, old: Option<&VhostSpec>) {
        spec.is_protected = self.is_protected.unwrap_or(old.is_some_and(|it| it.is_protected));
        spec.tracing = self.tracing.unwrap_or(old.is_some_and(|it| it.tracing));
        spec.lavinmq_rules = self.lavinmq_rules.unwrap_or(old.is_some_and(|it| it.lavinmq_rules));
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    #[serde(deserialize_with = "lenient::secret")]
    password: Option<String>,
    #[serde(deserialize_with = "lenient::secret")]
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    #[serde(deserialize_with = "lenient::tags")]
    pub tags: Option<Vec<String>>,
    #[serde(deserialize_with = "lenient::object")]
    limits: Limits,
    /// By vhost.
    #[serde(deserialize_with = "lenient::object")]
    permissions: BTreeMap<String, Permission>,
}

pub(super) fn is_password_key(key: &str) -> bool {
    key.starts_with("password")
}

impl User {
    pub fn password(&self) -> Result<Option<PasswordHash>, HashError> {
        match (&self.password, &self.password_hash) {
            (Some(_), Some(_)) => {
                Err(HashError::Malformed("it has both a password and a password_hash".into()))
            }
            (_, Some(hash)) => {
                password_hash::parse(hash, self.hashing_algorithm.as_deref()).map(Some)
            }
            (text, None) => Ok(text.as_ref().map(|text| password::hash(text.as_bytes()))),
        }
    }

    pub(super) fn plain_password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    pub fn limits(&self, name: &str) -> Result<Vec<Setting>, String> {
        limits(Limited::User, name, &self.limits)
    }

    pub fn permissions(&self, name: &str) -> Vec<Setting> {
        let all = self.permissions.clone().into_iter();
        all.map(|(vhost, permission)| permission.setting(vhost, name.into())).collect()
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Syntax {
    #[default]
    Pcre,
    Rust,
}

impl From<Syntax> for PatternSyntax {
    fn from(syntax: Syntax) -> Self {
        match syntax {
            Syntax::Pcre => Self::Pcre,
            Syntax::Rust => Self::Rust,
        }
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct Permission {
    configure: String,
    write: String,
    read: String,
    #[serde(default)]
    pattern_syntax: Syntax,
}

impl Permission {
    pub fn setting(self, vhost: String, user: String) -> Setting {
        let Self { configure, write, read, pattern_syntax } = self;
        let syntax = pattern_syntax.into();
        Setting::Permission(PermissionSpec { user, vhost, configure, write, read, syntax })
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicPermission {
    exchange: String,
    write: String,
    read: String,
    #[serde(default)]
    pattern_syntax: Syntax,
}

impl TopicPermission {
    pub fn setting(self, vhost: String, user: String) -> Setting {
        let Self { exchange, write, read, pattern_syntax } = self;
        let syntax = pattern_syntax.into();
        Setting::TopicPermission(TopicPermissionSpec { user, vhost, exchange, write, read, syntax })
    }
}

#[derive(Deserialize)]
pub(crate) struct Policy {
    pattern: String,
    #[serde(default)]
    pattern_syntax: Syntax,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
    #[serde(default, deserialize_with = "lenient::optional")]
    priority: Option<i64>,
    #[serde(deserialize_with = "table::deserialize")]
    definition: OwnedTable,
}

impl Policy {
    pub fn setting(self, vhost: String, name: String, is_operator: bool) -> Setting {
        let Self { pattern, pattern_syntax, apply_to, priority, definition } = self;
        Setting::Policy(PolicySpec {
            vhost,
            name,
            is_operator,
            pattern,
            syntax: pattern_syntax.into(),
            apply_to: apply_to.unwrap_or_else(|| "all".into()),
            priority: priority.unwrap_or(0),
            definition,
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct Parameter {
    pub value: serde_json::Value,
}

impl Parameter {
    pub fn setting(self, vhost: String, component: String, name: String) -> Setting {
        Setting::Parameter(self.spec(vhost, component, name))
    }

    /// One that defines a link must be sealed before the core gets it.
    pub fn spec(self, vhost: String, component: String, name: String) -> ParameterSpec {
        let value = self.value.to_string().into_bytes().into();
        ParameterSpec { vhost, component, name, value, link: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Exchange {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(deserialize_with = "lenient::scalar")]
    durable: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    internal: bool,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

impl Exchange {
    pub fn spec(self, vhost: String, name: ShortString) -> ExchangeSpec {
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
    #[serde(deserialize_with = "lenient::scalar")]
    durable: bool,
    #[serde(deserialize_with = "lenient::scalar")]
    auto_delete: bool,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

impl Queue {
    pub fn spec(self, vhost: String, name: ShortString) -> QueueSpec {
        let Self { kind, durable, auto_delete, mut arguments } = self;
        // Some versions of RabbitMQ write that for a queue that was declared without a type.
        if arguments.view().get("x-queue-type") == Some(wire::Value::text("undefined")) {
            arguments = arguments.view().replacing("x-queue-type", None);
        }
        if let Some(kind) = kind.filter(|it| !matches!(&**it, "" | "undefined"))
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
    routing_key: Option<ShortString>,
    #[serde(deserialize_with = "table::deserialize")]
    arguments: OwnedTable,
}

/// What a binding joins.
#[derive(Deserialize)]
pub(crate) struct BindingEndpoints {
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
    pub fn spec(self, vhost: String, ends: BindingEndpoints) -> BindingSpec {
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
