//! `leveret restore`

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use crate::backup::{Description, Unreadable, read};
use crate::disk::DataDirectory;
use crate::settings::DEFAULT_DATA_DIR;
use crate::{inspect, progress};

/// A directory counts as empty with these: a new file system has the first, and this process the second.
const HARMLESS: [&str; 2] = ["lost+found", "lock"];
/// Later years have no form to print.
const LAST_TIME_S: u64 = 253_402_300_799;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What `leveret backup` has saved; - is standard input
    file: PathBuf,
    /// The data directory to make. It must be missing or empty
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

pub(crate) fn run(Args { file, data_dir }: &Args) -> Result<()> {
    let (source, size_bytes): (Box<dyn Read>, _) = if file == Path::new("-") {
        (Box::new(io::stdin().lock()), None)
    } else {
        let opened = File::open(file).with_context(|| format!("cannot read {file:?}"))?;
        let size_bytes = opened.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        (Box::new(opened), size_bytes)
    };
    let (is_new, directory) =
        (!data_dir.exists(), Arc::new(DataDirectory::create_for_owner(data_dir)?));
    let mut names = fs::read_dir(data_dir)?.map(|it| it.map(|it| it.file_name()));
    if let Some(name) =
        names.find(|it| !it.as_ref().is_ok_and(|it| HARMLESS.iter().any(|name| it == name)))
    {
        anyhow::bail!(
            "{directory} is not empty: it holds {:?}. A restore overwrites nothing; name a new directory with --data-dir",
            name?
        );
    }

    let (bar, mut unpacked) = (progress::of_bytes(size_bytes), Unpacked::new(&directory));
    let outcome = unpacked.fill(bar.wrap_read(source));
    bar.finish_and_clear();
    let description = match outcome {
        Ok(description) => description,
        Err(error) => {
            _ = unpacked.remove();
            drop(directory);
            if is_new {
                _ = fs::remove_dir(data_dir);
            }
            let subject = if error.is::<Unreadable>() { file } else { data_dir };
            return Err(error.context(format!("nothing was restored: {subject:?}")));
        }
    };
    ensure!(
        inspect::is_sound(&directory)?,
        "the backup is whole, but the data in it was damaged when it was taken. Restore another, or \
         save all that is intact with `leveret repair --data-dir {directory}`"
    );
    let created_at = UNIX_EPOCH + Duration::from_secs(description.created_at.min(LAST_TIME_S));
    let created_at = humantime::format_rfc3339_seconds(created_at);
    Ok(writeln!(io::stdout(), "{directory} is restored as it was at {created_at}")?)
}

/// The files so far.
struct Unpacked<'a> {
    directory: &'a DataDirectory,
    names: BTreeSet<String>,
    open: Option<File>,
}

impl<'a> Unpacked<'a> {
    fn new(directory: &'a DataDirectory) -> Self {
        Self { directory, names: BTreeSet::new(), open: None }
    }

    fn fill(&mut self, source: impl Read) -> Result<Description> {
        self.directory.set_incomplete(true)?;
        let description = read(source, |file, bytes| {
            self.append(file, bytes).with_context(|| format!("cannot write {file}"))
        })?;
        self.open.take().map(|it| it.sync_all()).transpose()?;
        self.directory.set_incomplete(false)?;
        Ok(description)
    }

    fn append(&mut self, file: &str, bytes: &[u8]) -> io::Result<()> {
        if !self.names.contains(file) {
            let new = self.directory.create_file(file)?;
            self.names.insert(file.into());
            self.open.replace(new).map(|last| last.sync_all()).transpose()?;
        }
        self.open.as_mut().expect("a file's pieces come together").write_all(bytes)
    }

    fn remove(self) -> io::Result<()> {
        self.names.iter().try_for_each(|file| self.directory.remove_file(file))?;
        self.directory.set_incomplete(false)
    }
}
