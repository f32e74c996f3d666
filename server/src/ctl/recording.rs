//! `leveret recording`

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::NamedTempFile;

use super::{Run, Session, route};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Fetch what the flight recorder holds, for `leveret-sim extract`
    Save {
        /// It is readable by you alone, since it holds message bodies; - is standard output
        file: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
}

impl Run for Verb {
    fn run(self, session: &Session) -> Result<()> {
        let Self::Save { file, force } = self;
        if file == *"-" {
            let mut output = io::stdout().lock();
            ensure!(!output.is_terminal(), "a recording is binary; name a file, or redirect it");
            let summary = download(session, |bytes| Ok(output.write_all(bytes)?))?;
            output.flush()?;
            eprint!("{}", describe(&summary));
            return Ok(());
        }
        if let Ok(existing) = fs::symlink_metadata(&file) {
            ensure!(existing.is_file(), "{file:?} exists and is not a plain file; name another");
            ensure!(force, "{file:?} exists; name another file, or replace it with --force");
        }
        let context = || format!("cannot write {file:?}");
        let mut draft = create_beside(&file).with_context(context)?;
        let summary =
            download(session, |bytes| draft.as_file_mut().write_all(bytes).with_context(context))?;
        draft.as_file().sync_all().with_context(context)?;
        let persisted = if force { draft.persist(&file) } else { draft.persist_noclobber(&file) };
        persisted.map_err(io::Error::from).with_context(context)?;
        session.show(&summary, describe)
    }
}

/// Returns what the broker says of the recording.
fn download(session: &Session, write: impl FnMut(&[u8]) -> Result<()>) -> Result<Value> {
    session.api.download(route(&["recording"]), "leveret-recording", write)
}

/// A file with mode 0600 under another name, which a failure or a signal removes.
fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let directory = path.parent().unwrap_or(path);
    let draft = NamedTempFile::with_prefix_in(".leveret-recording-", directory)?;
    let draft_path = draft.path().to_owned();
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            _ = fs::remove_file(draft_path);
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(draft)
}

fn describe(summary: &Value) -> String {
    let number = |name| summary[name].as_u64().unwrap_or(0);
    let time = |name| {
        // Later years have no such form.
        const LAST_MS: u64 = 253_402_300_799_999;
        let since_epoch = Duration::from_millis(number(name).min(LAST_MS));
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch)
    };
    let mut text = format!(
        "saved {} that cover {}, from {} to {}\n",
        ByteSize(number("bytes")),
        humantime::format_duration(Duration::from_millis(number("duration_ms"))),
        time("from"),
        time("to")
    );
    if summary["paused"] == true {
        text += "the recorder paused at that time, and the broker's log says why\n";
    }
    text + match summary["starts_with_broker"] == true {
        true => "it starts with the broker, so `leveret-sim replay` and `extract` both read it\n",
        false => "it starts at a checkpoint, so read it with `leveret-sim extract`\n",
    }
}
