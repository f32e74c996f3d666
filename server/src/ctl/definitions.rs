//! `leveret definitions`

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::http::Method;

use super::text::{self, cell, items};
use super::{Run, Session, input};
use crate::definitions::summary;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Write the definitions of the broker, or of one vhost, as JSON
    Export {
        /// A new file is readable by you alone, since it holds password hashes
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Add all definitions in a file or none, and say what was imported and what was left out
    Import {
        /// An export from Leveret, RabbitMQ or LavinMQ; - is standard input
        file: PathBuf,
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
            Self::Import { file } => {
                let route = route.with("report", true);
                let answer = session.api.send(Method::POST, route, input::read(&file)?)?;
                session.show(&answer, describe)
            }
        }
    }
}

/// RabbitMQ answers with no report.
fn describe(report: &Value) -> String {
    let imported = report["imported"].as_object().map(|counts| {
        let counts = counts.iter().map(|(kind, count)| (&**kind, count.as_u64().unwrap_or(0)));
        format!("imported {}\n", cell(&summary(counts).into()))
    });
    let lines =
        [("skipped", "skipped"), ("notes", "note")].into_iter().flat_map(|(list, label)| {
            items(&report[list])
                .iter()
                .map(move |sentence| format!("{label}: {}\n", cell(sentence)))
        });
    lines.chain(imported).collect()
}
