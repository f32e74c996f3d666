//! What an operator defines, as plain data.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};

use super::Secret;
use super::link::LinkSpec;
use crate::wire::OwnedTable;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    Setting(Setting),
    Exchange(ExchangeSpec),
    Queue(QueueSpec),
    Binding(BindingSpec),
}

/// A definition that AMQP clients cannot make. Putting one replaces any with the same key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setting {
    Vhost(VhostSpec),
    User(UserSpec),
    Permission(PermissionSpec),
    TopicPermission(TopicPermissionSpec),
    Limit(LimitSpec),
    Policy(PolicySpec),
    Parameter(ParameterSpec),
}

/// Names one [`Setting`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SettingKey {
    Vhost { name: String },
    User { name: String },
    Permission { user: String, vhost: String },
    TopicPermission { user: String, vhost: String, exchange: String },
    Limit { kind: LimitKind, owner: String },
    Policy { vhost: String, is_operator: bool, name: String },
    Parameter { vhost: String, component: String, name: String },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VhostSpec {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// `classic` or `quorum`: the type of a durable queue that is declared without one.
    pub default_queue_type: Option<String>,
    /// It cannot be deleted.
    pub is_protected: bool,
    /// All of its exchanges and queues are traced.
    pub tracing: bool,
    /// Where LavinMQ and RabbitMQ differ, it behaves as LavinMQ does.
    pub lavinmq_rules: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserSpec {
    pub name: String,
    /// `None` for a user who can log in only with a certificate.
    pub password: Option<PasswordHash>,
    pub tags: Vec<String>,
}

/// A password as the host hashed it. The core stores it and hands it back, and never looks inside.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    /// Such as `rabbit_password_hashing_sha256`.
    pub algorithm: String,
    pub bytes: Secret,
}

/// How the regular expressions of a setting are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatternSyntax {
    /// As RabbitMQ does.
    #[default]
    Pcre,
    /// As Rust's `regex` crate does, and version 0.1 did.
    Rust,
}

impl PatternSyntax {
    /// The syntax of a setting that was stored or recorded without one.
    pub(crate) fn when_absent() -> Self {
        Self::Rust
    }
}

/// Regular expressions over the names of exchanges and queues. An empty one allows nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PermissionSpec {
    pub user: String,
    pub vhost: String,
    pub configure: String,
    pub write: String,
    pub read: String,
    #[serde(default = "PatternSyntax::when_absent")]
    pub syntax: PatternSyntax,
}

/// Regular expressions over the routing keys of one topic exchange. `{username}` and `{vhost}`
/// stand for those names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicPermissionSpec {
    pub user: String,
    pub vhost: String,
    pub exchange: String,
    pub write: String,
    pub read: String,
    #[serde(default = "PatternSyntax::when_absent")]
    pub syntax: PatternSyntax,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitKind {
    VhostConnections,
    VhostQueues,
    UserConnections,
    UserChannels,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitSpec {
    pub kind: LimitKind,
    /// The name of the vhost or of the user.
    pub owner: String,
    /// A negative value is no limit.
    pub value: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicySpec {
    pub vhost: String,
    pub name: String,
    pub is_operator: bool,
    pub pattern: String,
    #[serde(default = "PatternSyntax::when_absent")]
    pub syntax: PatternSyntax,
    /// `all`, `queues`, `exchanges`, `classic_queues`, `quorum_queues` or `streams`.
    pub apply_to: String,
    pub priority: i64,
    /// Keys such as `max-length`. Those that mean nothing here are kept and ignored.
    pub definition: OwnedTable,
}

/// The policies that apply to an exchange or a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PolicyReport {
    pub policy: Option<String>,
    pub operator_policy: Option<String>,
    pub effective_definition: OwnedTable,
}

/// A value that is kept for others to read. A global one has an empty vhost and component, and one
/// that the host keeps for itself has only an empty vhost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ParameterSpec {
    pub vhost: String,
    pub component: String,
    pub name: String,
    /// Opaque to the core, and hidden from `Debug` because parameters often hold passwords.
    pub value: Secret,
    /// Set if it defines a shovel or federation, which is not run without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<LinkSpec>>,
}

const BROKER_COMPONENT: &str = "broker";
const BROKER_NAME: &str = "name";

/// The name by which federation tells this broker from others. Two brokers with the same name take each
/// other's messages for loops.
pub fn broker_name(text: &str) -> Setting {
    Setting::Parameter(ParameterSpec {
        component: BROKER_COMPONENT.into(),
        name: BROKER_NAME.into(),
        value: Secret(text.into()),
        ..ParameterSpec::default()
    })
}

pub fn broker_name_key() -> SettingKey {
    SettingKey::parameter("", BROKER_COMPONENT, BROKER_NAME)
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExchangeSpec {
    pub vhost: String,
    pub name: String,
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: OwnedTable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSpec {
    pub vhost: String,
    pub name: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: OwnedTable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BindingSpec {
    pub vhost: String,
    pub source: String,
    pub destination: String,
    pub to_queue: bool,
    #[serde(with = "serde_bytes")]
    pub routing_key: Vec<u8>,
    pub arguments: OwnedTable,
}

impl Setting {
    pub fn key(&self) -> SettingKey {
        match self.clone() {
            Self::Vhost(VhostSpec { name, .. }) => SettingKey::Vhost { name },
            Self::User(UserSpec { name, .. }) => SettingKey::User { name },
            Self::Permission(PermissionSpec { user, vhost, .. }) => {
                SettingKey::Permission { user, vhost }
            }
            Self::TopicPermission(TopicPermissionSpec { user, vhost, exchange, .. }) => {
                SettingKey::TopicPermission { user, vhost, exchange }
            }
            Self::Limit(LimitSpec { kind, owner, .. }) => SettingKey::Limit { kind, owner },
            Self::Policy(PolicySpec { vhost, is_operator, name, .. }) => {
                SettingKey::Policy { vhost, is_operator, name }
            }
            Self::Parameter(ParameterSpec { vhost, component, name, .. }) => {
                SettingKey::Parameter { vhost, component, name }
            }
        }
    }
}

impl SettingKey {
    pub fn parameter(vhost: &str, component: &str, name: &str) -> Self {
        Self::Parameter { vhost: vhost.into(), component: component.into(), name: name.into() }
    }

    /// The vhost that the setting belongs to, and is deleted with.
    pub fn vhost(&self) -> Option<&str> {
        match self {
            Self::Vhost { name: vhost }
            | Self::Permission { vhost, .. }
            | Self::TopicPermission { vhost, .. }
            | Self::Policy { vhost, .. }
            | Self::Limit {
                kind: LimitKind::VhostConnections | LimitKind::VhostQueues,
                owner: vhost,
            } => Some(vhost),
            Self::Parameter { vhost, .. } => Some(vhost.as_str()).filter(|vhost| !vhost.is_empty()),
            Self::User { .. } | Self::Limit { .. } => None,
        }
    }

    /// The user that the setting belongs to, and is deleted with.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::User { name: user }
            | Self::Permission { user, .. }
            | Self::TopicPermission { user, .. }
            | Self::Limit {
                kind: LimitKind::UserConnections | LimitKind::UserChannels,
                owner: user,
            } => Some(user),
            _ => None,
        }
    }
}

impl fmt::Display for SettingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vhost { name } => write!(f, "vhost {name:?}"),
            Self::User { name } => write!(f, "user {name:?}"),
            Self::Permission { user, vhost } => {
                write!(f, "the permission of {user:?} in vhost {vhost:?}")
            }
            Self::TopicPermission { user, vhost, exchange } => {
                write!(f, "the topic permission of {user:?} for {exchange:?} in vhost {vhost:?}")
            }
            Self::Limit { owner, .. } => write!(f, "a limit of {owner:?}"),
            Self::Policy { vhost, name, .. } => write!(f, "policy {name:?} in vhost {vhost:?}"),
            Self::Parameter { name, .. } => write!(f, "parameter {name:?}"),
        }
    }
}
