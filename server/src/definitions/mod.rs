//! Definitions as JSON, in RabbitMQ's form: whole files, and the single objects of the HTTP API.

mod changes;
mod deduplication;
mod exact;
mod existing;
mod export;
mod file;
mod import;
mod imported_links;
pub(crate) mod last_import;
mod lavinmq;
pub(crate) mod lenient;
mod limits;
pub(crate) mod link;
pub(crate) mod link_uri;
mod lists;
mod parsed;
mod password_hash;
pub(crate) mod read;
mod remarks;
mod report;
pub(crate) mod syntax;
pub(crate) mod table;
pub(crate) mod write;

use std::fs;
use std::path::Path;

use anyhow::Context;
use leveret_core::manage::{Definition, Setting};

pub(crate) use self::changes::Changes;
pub(crate) use self::export::{export, parameters};
pub(crate) use self::file::decode;
pub(crate) use self::import::parse;
pub(crate) use self::limits::Limited;
pub(crate) use self::lists::{OPERATOR_POLICY, VHOST_LIMITS};
pub(crate) use self::parsed::Parsed;
pub(crate) use self::report::{Report, summary};

impl Parsed {
    pub fn has_users(&self) -> bool {
        self.definitions.iter().any(|it| matches!(it, Definition::Setting(Setting::User(_))))
    }

    /// What to import into a broker whose export is `existing`, and the report to complete with
    /// its answer. In both, the passwords of links are in the clear.
    pub fn prepare(mut self, existing: &[Definition]) -> (Vec<Definition>, Report) {
        lavinmq::note_rules(&mut self);
        existing::adapt(&mut self, existing);
        imported_links::note(&mut self, existing);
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

/// What an import of the file would put into a new broker, and a sentence for each thing that it
/// would leave out.
pub fn read_definitions(path: &Path) -> anyhow::Result<(Vec<Definition>, Vec<String>)> {
    let (definitions, report) = load(path)?.prepare(&[]);
    Ok((definitions, report.skipped.sentences()))
}
