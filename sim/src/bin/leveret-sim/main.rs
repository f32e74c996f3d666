//! The simulator's command line.

mod campaign;
mod compare;
mod replay;
mod summary;
mod wide;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser};
use leveret_sim::wide::CountingAllocator;
use leveret_sim::{Scenario, Violation, run, shrink};

/// A run allocates so much that the system's allocator would take a fifth of its time.
#[global_allocator]
static ALLOCATOR: CountingAllocator<mimalloc::MiMalloc> = CountingAllocator(mimalloc::MiMalloc);

/// The commit that this was built from. A seed means the same only there.
const COMMIT: &str =
    git_version::git_version!(args = ["--always", "--dirty"], fallback = "unknown");

/// Runs Leveret's real core against virtual clients, a faulty network and a virtual clock.
///
/// Exit status: 0 if all checks hold, 1 if one does not, 2 for a mistake in the command or a file.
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
    /// Print the smallest scenario that fails in the same way
    Shrink {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        overrides: wide::Overrides,
    },
    /// Print a scenario in its text form
    Show {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        overrides: wide::Overrides,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Source {
    /// A scenario file
    file: Option<PathBuf>,
    /// The scenario that this seed generates
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The scenario that a fuzzer's input generates
    #[arg(long, value_name = "FILE")]
    bytes: Option<PathBuf>,
    /// The wide seed with this number: a workload that is large in one dimension
    #[arg(long, value_name = "N")]
    wide: Option<u64>,
}

impl Source {
    fn load(&self) -> Result<Scenario> {
        match (&self.file, &self.bytes) {
            (Some(path), _) => read_scenario(path),
            (_, Some(path)) => Ok(Scenario::from_bytes(&read_file(path)?)),
            _ => Ok(Scenario::from_seed(self.seed.expect("clap requires one source"))),
        }
    }

    /// The arguments that name it again.
    fn arguments(&self) -> String {
        match (&self.file, &self.bytes) {
            (Some(path), _) => quote(path),
            (_, Some(path)) => format!("--bytes {}", quote(path)),
            _ => format!("--seed {}", self.seed.unwrap_or_default()),
        }
    }
}

fn quote(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).expect("a path has no NUL").into_owned()
}

fn repeat_command(arguments: &str) -> String {
    format!("cargo sim run {arguments}")
}

fn main() -> ExitCode {
    match execute(Command::parse(), &mut io::stdout().lock()) {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            let cause = error.downcast_ref().map(io::Error::kind);
            if cause != Some(io::ErrorKind::BrokenPipe) {
                eprintln!("error: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {path:?}"))
}

fn read_scenario(path: &Path) -> Result<Scenario> {
    let text = String::from_utf8(read_file(path)?)
        .with_context(|| format!("{path:?} is not UTF-8 text"))?;
    text.parse().with_context(|| format!("{path:?}"))
}

fn write_file(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("cannot write {path:?}"))
}

/// A shrunk scenario as a file, headed by how it fails.
fn annotate(scenario: &Scenario, violation: &Violation) -> String {
    format!("# {violation}\n{scenario}")
}

/// Returns whether all checks held.
fn execute(command: Command, out: &mut impl Write) -> Result<bool> {
    match command {
        Command::Run { source: Source { wide: Some(seed), .. }, overrides, .. } => {
            wide::run(&overrides.apply(seed), out)
        }
        Command::Shrink { source: Source { wide: Some(seed), .. }, overrides } => {
            wide::shrink(&overrides.apply(seed), out)
        }
        Command::Show { source: Source { wide: Some(seed), .. }, overrides } => {
            writeln!(out, "{}", overrides.apply(seed))?;
            Ok(true)
        }
        Command::Run { source, trace, html, .. } => {
            let (scenario, arguments) = (source.load()?, source.arguments());
            let outcome = run(&scenario);
            if trace {
                write!(out, "{}", outcome.trace())?;
            }
            if let Some(path) = html {
                write_file(
                    &path,
                    &outcome.html(&format!("leveret-sim run {arguments}, at {COMMIT}")),
                )?;
            }
            if let Some(violation) = &outcome.violation {
                writeln!(
                    out,
                    "{violation}\ncommit: {COMMIT}\nrepeat: {}",
                    repeat_command(&arguments)
                )?;
            }
            writeln!(
                out,
                "{}: {} steps, {} core inputs, {} ms simulated, digest {:016x}",
                if outcome.violation.is_some() { "FAILED" } else { "passed" },
                scenario.step_count(),
                outcome.inputs(),
                outcome.simulated_ms(),
                outcome.digest()
            )?;
            Ok(outcome.violation.is_none())
        }
        Command::Campaign(options) => {
            let summary = campaign::run(&options)?;
            if options.json {
                writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
            } else {
                write!(out, "{summary}")?;
            }
            Ok(summary.failures.is_empty())
        }
        Command::Compare(options) => compare::run(&options, out),
        Command::Replay(options) => replay::run(options, out),
        Command::Shrink { source, .. } => {
            let (small, violation) = shrink(&source.load()?)
                .context("the scenario passes, so there is nothing to shrink")?;
            write!(out, "{}", annotate(&small, &violation))?;
            Ok(true)
        }
        Command::Show { source, .. } => {
            write!(out, "{}", source.load()?)?;
            Ok(true)
        }
    }
}
