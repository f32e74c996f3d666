//! `leveret check` and `leveret repair`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use leveret_core::{Event, StartMode};

use crate::disk::{DataDirectory, Purpose};
use crate::host::run_offline;
use crate::settings::DEFAULT_DATA_DIR;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The data directory of a broker that is not running
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

/// Reads everything and changes nothing. Damage is an error.
pub(crate) fn check(args: &Args) -> anyhow::Result<()> {
    let directory = open(args, Purpose::Read)?;
    ensure!(
        is_sound(&directory)?,
        "{directory} is damaged; nothing was changed. Restore a backup, or save all that is \
         intact with `leveret repair --data-dir {directory}`"
    );
    Ok(writeln!(io::stdout(), "{directory} is sound")?)
}

/// Prints what it finds.
pub(crate) fn is_sound(directory: &Arc<DataDirectory>) -> anyhow::Result<bool> {
    let findings = run_offline(directory, StartMode::Check)?;
    print(&findings)?;
    Ok(!is_damaged(&findings))
}

/// Stores all that is intact in new files, and keeps the old ones in a subdirectory.
pub(crate) fn repair(args: &Args) -> anyhow::Result<()> {
    let directory = open(args, Purpose::Write)?;
    let mut out = io::stdout();
    if !is_damaged(&run_offline(&directory, StartMode::Check)?) {
        return Ok(writeln!(out, "{directory} is sound; nothing was changed")?);
    }
    let aside = directory.back_up_files().with_context(|| {
        format!("cannot keep the files of {directory} aside, so nothing was repaired")
    })?;
    writeln!(out, "the files as they were are in {aside:?}; delete it when you are satisfied")?;
    print(&run_offline(&directory, StartMode::Repair)?)?;
    Ok(writeln!(out, "{directory} is repaired")?)
}

/// To the core an empty directory is a new one, but here it is more likely the wrong one.
pub(crate) fn open(args: &Args, purpose: Purpose) -> anyhow::Result<Arc<DataDirectory>> {
    let directory = DataDirectory::open(&args.data_dir, purpose)?;
    let files = directory.list().with_context(|| format!("cannot list {directory}"))?;
    ensure!(!files.is_empty(), "{directory} holds no Leveret data; name another with --data-dir");
    Ok(Arc::new(directory))
}

fn is_damaged(findings: &[Event]) -> bool {
    findings.iter().any(|event| matches!(event, Event::Corruption(_) | Event::MessagesLost { .. }))
}

/// The core's own words for these two would claim changes that a check does not make.
fn print(findings: &[Event]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    findings.iter().try_for_each(|event| match event {
        Event::Recovered { queues, messages, .. } => {
            writeln!(out, "found {messages} messages in {queues} queues")
        }
        Event::TornTail { file, offset, .. } => writeln!(
            out,
            "{file} ends at offset {offset} in a write that a crash cut short; that is harmless"
        ),
        event => writeln!(out, "{event}"),
    })
}
