//! `leveret definitions`

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use leveret_core::Config;
use serde_json::Value;
use ureq::http::Method;

use super::failure::Exit;
use super::text::{self, cell, items};
use super::{Run, Session, input};
use crate::definitions::{self, summary};
use crate::node::{Node, Plan};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Write the definitions of the broker, or of one vhost, as JSON
    Export {
        /// A new file is readable by you alone, since it holds password hashes and the passwords of links
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Add all definitions in a file or none, and say what was imported and what was left out
    Import {
        /// An export from Leveret, RabbitMQ or LavinMQ; - is standard input
        file: PathBuf,
        /// Change nothing, and say which settings would be replaced and which messages dropped
        #[arg(long)]
        dry_run: bool,
    },
    /// Say what an import into a new broker would leave out, and exit with status 6 if anything. This
    /// needs no broker
    Check {
        /// An export from Leveret, RabbitMQ or LavinMQ; - is standard input
        file: PathBuf,
        /// Assume a broker with --event-exchange
        #[arg(long)]
        event_exchange: bool,
    },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let route = session.all("definitions");
        match self {
            Self::Export { file } => {
                let export = text::json(&session.api.get(route)?, true);
                if file == *"-" {
                    return Ok(io::stdout().write_all(export.as_bytes())?);
                }
                let mut options = OpenOptions::new();
                (options.write(true).create(true).truncate(true).mode(0o600).open(&file))
                    .and_then(|mut it| it.write_all(export.as_bytes()))
                    .with_context(|| format!("cannot write {}", file.display()))
            }
            Self::Import { file, dry_run } => {
                let route = match dry_run {
                    true => session.all("definitions-preview"),
                    false => route.with("report", true),
                };
                let answer = session.api.send(Method::POST, route, input::read(&file)?)?;
                let skipped = if dry_run { "would skip" } else { "skipped" };
                session.show(&answer, |it| describe(it, [skipped, "imported"]))
            }
            Self::Check { file, event_exchange } => {
                let report =
                    try_import(&input::read(&file)?, session.scope.as_deref(), event_exchange)
                        .with_context(|| format!("an import of {} would fail", file.display()))?;
                session.show(&report, |it| describe(it, ["would skip", "would import"]))?;
                match items(&report["skipped"]) {
                    [] => Ok(()),
                    _ => Err(Exit::ConditionNotMet.because("an import would leave some of it out")),
                }
            }
        }
    }

    fn needs_login(&self) -> bool {
        !matches!(self, Self::Check { .. })
    }
}

/// Imports into a broker in this process, and reports as the API would.
pub(crate) fn try_import(file: &[u8], vhost: Option<&str>, has_events: bool) -> Result<Value> {
    let parsed = definitions::parse(file, vhost).map_err(anyhow::Error::msg)?;
    let mut config = Config::default();
    config.event_vhost = config.vhosts.first().filter(|_| has_events).cloned();
    config.vhosts.extend(vhost.map(String::from));
    let mut node = Node::open(Plan::new(config, Vec::new()))?;
    let imported = node.import(|existing| parsed.prepare(existing))?;
    let (imported, report) = imported.context("the broker has stopped")?;
    Ok(report.to_json(&imported))
}

/// RabbitMQ answers with no report.
fn describe(report: &Value, [skipped, imported]: [&str; 2]) -> String {
    let imported = report["imported"].as_object().map(|counts| {
        let counts = counts.iter().map(|(kind, count)| (&**kind, count.as_u64().unwrap_or(0)));
        format!("{imported} {}\n", cell(&summary(counts).into()))
    });
    let lists = [("changes", "would change"), ("skipped", skipped), ("notes", "note")];
    let lines = lists.into_iter().flat_map(|(list, label)| {
        items(&report[list]).iter().map(move |sentence| format!("{label}: {}\n", cell(sentence)))
    });
    lines.chain(imported).collect()
}
