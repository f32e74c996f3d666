//! `leveret-sim replay`

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use leveret_core::recording::BUILD;

#[derive(clap::Args)]
pub struct Options {
    /// What `leveret --record` wrote
    file: PathBuf,
    /// Print frames, disk requests and timers against the broker's time
    #[arg(long)]
    trace: bool,
    /// Write the run as a page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// Returns whether the core did the same again, without a panic.
pub fn run(Options { file, trace, html }: Options, out: &mut impl Write) -> Result<bool> {
    let reader =
        BufReader::new(File::open(&file).with_context(|| format!("cannot read {file:?}"))?);
    let replay = leveret_sim::replay(reader, trace || html.is_some())
        .with_context(|| format!("cannot replay {file:?}"))?;
    let outcome = &replay.outcome;
    if trace {
        write!(out, "{}", outcome.trace())?;
    }
    if let Some(path) = html {
        let title = format!("leveret-sim replay {}", crate::source::quote(&file));
        super::write_file(&path, &outcome.html(&title))?;
    }
    if replay.build != BUILD {
        let build = replay.build.escape_debug();
        writeln!(out, "note: build {build} made the recording, and this is {BUILD}")?;
    }
    match (&outcome.violation, replay.ending) {
        (Some(violation), _) => writeln!(out, "{violation}"),
        (None, Some(ending)) => writeln!(out, "the recording ends because {ending}"),
        (None, None) => writeln!(out, "the recording is cut off, as by a kill or a full disk"),
    }?;
    writeln!(
        out,
        "{}: {} core inputs, {} ms recorded, digest {:016x}",
        match (&outcome.violation, replay.is_compared) {
            (Some(_), _) => "FAILED",
            (None, true) => "identical",
            (None, false) => "replayed, with no digest to compare",
        },
        outcome.inputs(),
        replay.duration_ms,
        replay.digest
    )?;
    Ok(outcome.violation.is_none())
}
