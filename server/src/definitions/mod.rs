//! Definitions as JSON, in RabbitMQ's form: whole files, and the single objects of the HTTP API.

mod export;
mod import;
pub(crate) mod loose;
pub(crate) mod read;
pub(crate) mod table;
pub(crate) mod write;

use std::fs;
use std::path::Path;

use anyhow::Context;
use leveret_core::manage::{Definition, LimitKind};

pub(crate) use self::export::export;
pub(crate) use self::import::parse;

/// RabbitMQ keeps these two kinds of setting among its parameters.
pub(crate) const VHOST_LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

/// What a file of definitions holds.
#[derive(Debug, Default)]
pub(crate) struct Parsed {
    pub definitions: Vec<Definition>,
    /// A sentence for each thing that Leveret cannot take.
    pub skipped: Vec<String>,
}

pub(crate) fn load(path: &Path) -> anyhow::Result<Parsed> {
    let context = || format!("cannot load definitions from {}", path.display());
    parse(&fs::read(path).with_context(context)?, None)
        .map_err(anyhow::Error::msg)
        .with_context(context)
}

/// What can have limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limited {
    Vhost,
    User,
}

impl Limited {
    pub fn kinds(self) -> [(&'static str, LimitKind); 2] {
        match self {
            Self::Vhost => [
                ("max-connections", LimitKind::VhostConnections),
                ("max-queues", LimitKind::VhostQueues),
            ],
            Self::User => [
                ("max-connections", LimitKind::UserConnections),
                ("max-channels", LimitKind::UserChannels),
            ],
        }
    }

    pub fn kind(self, name: &str) -> Result<LimitKind, String> {
        let [first, second] = self.kinds();
        let found = [first, second].into_iter().find(|(known, _)| *known == name);
        found
            .map(|(_, kind)| kind)
            .ok_or_else(|| format!("{name:?} is not a limit; use {} or {}", first.0, second.0))
    }
}
