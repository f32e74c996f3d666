//! The simulator's command line.

mod campaign;
mod compare;
mod extract;
mod replay;
mod run;
mod shrink;
mod source;
mod summary;
mod wide;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use leveret_sim::wide::CountingAllocator;
use leveret_sim::{Scenario, Violation};
use source::Source;

/// A run allocates so much that the system's allocator would take a fifth of its time.
#[global_allocator]
static ALLOCATOR: CountingAllocator<mimalloc::MiMalloc> = CountingAllocator(mimalloc::MiMalloc);

/// The commit that this was built from. A seed means the same only there.
const COMMIT: &str =
    git_version::git_version!(args = ["--always", "--dirty"], fallback = "unknown");

/// Runs Leveret's real core against virtual clients, a faulty network and a virtual clock.
///
/// Exit status: 0 if all checks hold, 1 if one does not, 2 for a mistake in the command or a file,
/// 3 if the model cannot judge a scenario.
#[derive(Parser)]
#[command(name = "leveret-sim", version)]
enum Command {
    /// Run one scenario and judge it
    Run {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        overrides: wide::Overrides,
        /// Print steps, frames, faults and timers against virtual time
        #[arg(long, conflicts_with = "wide")]
        trace: bool,
        /// Write the run as a page
        #[arg(long, value_name = "FILE", conflicts_with = "wide")]
        html: Option<PathBuf>,
    },
    /// Run many seeds on all cores, and shrink one failure of each kind
    Campaign(campaign::Options),
    /// Play scenarios against two real brokers, and shrink each difference in what clients see
    Compare(compare::Options),
    /// Run a real broker's recording again, and verify that the core does the same
    Replay(replay::Options),
    /// Print a real broker's recording as a scenario
    Extract(extract::Options),
    /// Print the few steps of a scenario or a recording that cause a failure, or answer a question
    Shrink {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        options: shrink::Options,
        #[command(flatten)]
        overrides: wide::Overrides,
    },
    /// Print a scenario in its text form
    Show {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        overrides: wide::Overrides,
        /// Rename all names, keys, ids and headers, consistently
        #[arg(long, alias = "anonymize", conflicts_with = "wide")]
        anonymise: bool,
    },
}

/// The exit status, apart from the 2 of a mistake.
#[derive(Debug, Clone, Copy)]
enum Status {
    Passed = 0,
    Failed = 1,
    Unjudged = 3,
}

fn repeat_command(arguments: &str) -> String {
    format!("cargo sim run {arguments}")
}

fn main() -> ExitCode {
    match execute(Command::parse(), &mut io::stdout().lock()) {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            let cause = error.downcast_ref().map(io::Error::kind);
            if cause != Some(io::ErrorKind::BrokenPipe) {
                eprintln!("error: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}

fn write_file(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))
}

/// A shrunk scenario as a file, headed by how it fails.
fn annotate(scenario: &Scenario, violation: &Violation) -> String {
    format!("# {violation}\n{scenario}")
}

fn execute(command: Command, out: &mut impl Write) -> Result<Status> {
    let has_passed = match command {
        Command::Run { source: Source { wide: Some(seed), .. }, overrides, .. } => {
            wide::run(&overrides.apply(seed), out)?
        }
        Command::Shrink { source: Source { wide: Some(seed), .. }, overrides, .. } => {
            wide::shrink(&overrides.apply(seed), out)?
        }
        Command::Show { source: Source { wide: Some(seed), .. }, overrides, .. } => {
            writeln!(out, "{}", overrides.apply(seed))?;
            true
        }
        Command::Run { source, trace, html, .. } => {
            return run::run(&source, trace, html.as_deref(), out);
        }
        Command::Campaign(options) => {
            let summary = campaign::run(&options)?;
            if options.json {
                writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
            } else {
                write!(out, "{summary}")?;
            }
            summary.failures.is_empty()
        }
        Command::Compare(options) => compare::run(&options, out)?,
        Command::Replay(options) => replay::run(options, out)?,
        Command::Extract(options) => extract::run(&options, out).map(|()| true)?,
        Command::Shrink { source, options, .. } => {
            shrink::run(&source, &options, out).map(|()| true)?
        }
        Command::Show { source, anonymise, .. } => {
            extract::print(&source.load()?, Vec::new(), anonymise, out).map(|()| true)?
        }
    };
    Ok(if has_passed { Status::Passed } else { Status::Failed })
}
