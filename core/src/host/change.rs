//! What has changed, for the audit log and the event exchange.

use alloc::string::{String, ToString};
use core::fmt;
use core::net::IpAddr;

use crate::wire::{OwnedTable, Value};

/// The exchange to which changes are published.
pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";

/// It never holds a password, a hash or the value of a parameter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Such as `user.created`. It is the routing key of the event.
    pub action: &'static str,
    /// The headers of the event.
    pub details: OwnedTable,
}

impl Change {
    pub fn new(action: &'static str) -> Self {
        Self { action, details: OwnedTable::new() }
    }

    pub fn with(self, key: &str, value: Value) -> Self {
        Self { details: self.details.with(key, value), ..self }
    }

    pub fn text(self, key: &str, text: &str) -> Self {
        self.with(key, Value::text(text))
    }

    pub fn count(self, key: &str, count: u64) -> Self {
        self.with(key, Value::I64(count.try_into().unwrap_or(i64::MAX)))
    }
}

/// Who made a change, and from where. `Display` gives one line, with users' text escaped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditEntry {
    /// By the wall clock.
    pub at_ms: u64,
    /// `None` for the broker's own process.
    pub user: Option<String>,
    pub from: Option<IpAddr>,
    pub change: Change,
}

impl fmt::Display for AuditEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "audit: {}", self.change.action)?;
        for (key, value) in self.change.details.view().iter() {
            match value {
                Value::Bool(_) | Value::I64(_) => write!(f, " {}={value}", key.escape_ascii())?,
                _ => write!(f, " {}={:?}", key.escape_ascii(), value.to_string())?,
            }
        }
        match &self.user {
            Some(user) => write!(f, ", by user {user:?}")?,
            None => f.write_str(", by the broker")?,
        }
        self.from.map_or(Ok(()), |address| write!(f, " from {address}"))
    }
}
