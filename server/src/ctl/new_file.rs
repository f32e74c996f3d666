//! Saving a download, as a file that appears whole or not at all, or to standard output.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tempfile::NamedTempFile;

/// One sync of gigabytes would hold up a broker on the same disk.
const SYNC_INTERVAL_BYTES: usize = 4 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Target {
    /// It is readable by you alone, since it holds message bodies; - is standard output
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub(super) struct NewFile {
    target: Target,
    /// `None` for standard output.
    draft: Option<NamedTempFile>,
    unsynced_bytes: usize,
}

impl NewFile {
    /// `what` is such as "a recording".
    pub fn create(target: Target, what: &str) -> Result<Self> {
        let Target { file, force } = &target;
        if file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "{what} is binary; name a file, or redirect it");
            return Ok(Self { target, draft: None, unsynced_bytes: 0 });
        }
        if let Ok(existing) = fs::symlink_metadata(file) {
            ensure!(existing.is_file(), "{file:?} exists and is not a plain file; name another");
            ensure!(force, "{file:?} exists; name another file, or replace it with --force");
        }
        let draft = create_beside(file).with_context(|| format!("cannot write {file:?}"))?;
        Ok(Self { target, draft: Some(draft), unsynced_bytes: 0 })
    }

    pub fn is_standard_output(&self) -> bool {
        self.draft.is_none()
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.unsynced_bytes += bytes.len();
        let outcome = match self.draft.as_mut().map(NamedTempFile::as_file_mut) {
            None => io::stdout().write_all(bytes),
            Some(file) if self.unsynced_bytes < SYNC_INTERVAL_BYTES => file.write_all(bytes),
            Some(file) => {
                self.unsynced_bytes = 0;
                file.write_all(bytes).and_then(|()| file.sync_data())
            }
        };
        outcome.map_err(|error| self.target.failure(&error))
    }

    pub fn finish(self) -> Result<()> {
        let Target { file, force } = &self.target;
        let keep = |draft: NamedTempFile| {
            draft.as_file().sync_all()?;
            if *force { draft.persist(file) } else { draft.persist_noclobber(file) }?;
            fs::File::open(std::path::absolute(file)?.parent().unwrap_or(file))?.sync_all()
        };
        let outcome = self.draft.map_or_else(|| io::stdout().flush(), keep);
        outcome.map_err(|error| self.target.failure(&error))
    }
}

impl Target {
    /// As text, since a reader that has left early is a failure here.
    fn failure(&self, error: &io::Error) -> anyhow::Error {
        anyhow!("cannot write {:?}: {error}", self.file)
    }
}

/// A file with mode 0600 under another name, which a failure or a signal removes.
fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let directory = path.parent().unwrap_or(path);
    let draft = NamedTempFile::with_prefix_in(".leveret-download-", directory)?;
    let draft_path = draft.path().to_owned();
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            _ = fs::remove_file(draft_path);
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(draft)
}
