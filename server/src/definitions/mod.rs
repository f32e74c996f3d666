//! Definitions as JSON, in RabbitMQ's form: whole files, and the single objects of the HTTP API.

mod exact;
mod existing;
mod export;
mod file;
mod import;
pub(crate) mod last_import;
mod lavinmq;
mod lists;
pub(crate) mod loose;
mod password_hash;
pub(crate) mod read;
mod report;
pub(crate) mod syntax;
pub(crate) mod table;
pub(crate) mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Context;
use leveret_core::Secret;
use leveret_core::manage::{Definition, LimitKind, Setting};

pub(crate) use self::export::{export, parameters};
pub(crate) use self::import::parse;
use self::report::Remarks;
pub(crate) use self::report::{Report, summary};

/// RabbitMQ keeps these two kinds of setting among its parameters.
pub(crate) const VHOST_LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

/// What a file of definitions holds.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parsed {
    definitions: Vec<Definition>,
    /// A sentence for each thing that Leveret cannot take.
    skipped: Remarks,
    /// A sentence for each thing that it takes in another form, or with another effect.
    notes: Remarks,
    /// Whether a broker wrote it.
    is_export: bool,
    is_from_lavinmq: bool,
    /// By vhost.
    switches: BTreeMap<String, read::Switches>,
    /// By user. Their hashes have a new salt each time that the file is read.
    plain_passwords: BTreeMap<String, Secret>,
    /// The users whose hash is of a kind that Leveret lacks.
    unreadable_passwords: BTreeSet<String>,
}

impl Parsed {
    pub fn has_users(&self) -> bool {
        self.definitions.iter().any(|it| matches!(it, Definition::Setting(Setting::User(_))))
    }

    /// What to import into a broker whose export is `existing`, and the report to complete with
    /// its answer.
    pub fn prepare(mut self, existing: &[Definition]) -> (Vec<Definition>, Report) {
        existing::adapt(&mut self, existing);
        let report = Report::new(&self.definitions, self.skipped, self.notes);
        (self.definitions, report)
    }

    /// The same for a start, which imports only the settings that have changed in the file.
    pub fn prepare_start(mut self, existing: &[Definition]) -> (Vec<Definition>, Report) {
        last_import::keep_changes(&mut self, existing);
        self.prepare(existing)
    }
}

/// What a reset without the definitions still needs of them. If they have users the broker has no
/// others, so those stay, with their vhosts and permissions.
pub(crate) fn logins(all: &[Definition]) -> Vec<Definition> {
    let has_users = all.iter().any(|it| matches!(it, Definition::Setting(Setting::User(_))));
    let is_needed = |it: &&Definition| {
        matches!(
            it,
            Definition::Setting(
                Setting::User(_)
                    | Setting::Vhost(_)
                    | Setting::Permission(_)
                    | Setting::TopicPermission(_)
            )
        )
    };
    all.iter().filter(|_| has_users).filter(is_needed).cloned().collect()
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
