//! `leveret manual`: man pages, made from the same text as `--help`.

use std::path::PathBuf;

use anyhow::Context;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The directory that gets a page for each command
    directory: PathBuf,
}

pub(crate) fn write(Args { directory }: &Args, program: clap::Command) -> anyhow::Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(program, directory))
        .with_context(|| format!("cannot write man pages in {directory:?}"))
}
