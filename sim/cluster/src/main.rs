//! The command line of the cluster's simulator.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser};
use leveret_cluster::Action;
use leveret_cluster_sim::{Campaign, Detail, ReplayError, Scenario, generate, replay, run, shrink};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a cluster of Leveret nodes under faults. The exit status is 1 for a broken promise, and 2 for a
/// mistake in the command or a file.
#[derive(Parser)]
enum Command {
    /// Run one scenario
    Run {
        #[command(flatten)]
        source: Source,
        /// Print the steps and what the nodes log, with a lane for each node
        #[arg(long)]
        timeline: bool,
        /// Also print each disk request, link and frame
        #[arg(long)]
        trace: bool,
    },
    /// Run many seeds, and count the rare events that they reach
    #[command(group = clap::ArgGroup::new("extent").required(true).multiple(true))]
    Campaign {
        /// Such as 0..1000, which ends with 999
        #[arg(long, group = "extent", value_parser = parse_seeds, value_name = "A..B")]
        seeds: Option<Range<u64>>,
        /// Stop after this time, such as 10m
        #[arg(long = "for", group = "extent", value_parser = humantime::parse_duration, value_name = "TIME")]
        time_limit: Option<Duration>,
        /// How many threads [default: one for each core]
        #[arg(long)]
        jobs: Option<NonZero<usize>>,
        /// Stop at the first failure
        #[arg(long)]
        fail_fast: bool,
    },
    /// Print the smallest scenario found that breaks the same promise
    Shrink(Source),
    /// Print a scenario
    Show(Source),
    /// Repeat what a real node did, and print its log
    Replay {
        /// FILE.node, of `leveret --record FILE`
        recording: PathBuf,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Source {
    /// A scenario file
    file: Option<PathBuf>,
    /// The scenario of this seed
    #[arg(long)]
    seed: Option<u64>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    bounds.filter(|it| !it.is_empty()).ok_or("seeds are written as 0..1000, the lower number first")
}

impl Source {
    fn load(&self) -> Result<Scenario, String> {
        let Some(file) = &self.file else { return Ok(generate(self.seed.unwrap_or_default())) };
        let name = file.display();
        let text =
            std::fs::read_to_string(file).map_err(|it| format!("cannot read {name}: {it}"))?;
        text.parse().map_err(|it| format!("{name}, {it}"))
    }
}

fn replay_file(path: &Path) -> Result<(String, bool), String> {
    let name = path.display();
    let file = File::open(path).map_err(|it| format!("cannot read {name}: {it}"))?;
    let mut start_ms = None;
    let outcome = replay(BufReader::new(file), |now_ms, action| {
        let ms = now_ms.saturating_sub(*start_ms.get_or_insert(now_ms));
        // Printed at once, since the node may be about to panic.
        _ = match action {
            Action::Log(event) => writeln!(io::stdout(), "{ms:8} ms  {event}"),
            Action::Failed(failure) => writeln!(io::stdout(), "{ms:8} ms  fails: {failure}"),
            _ => Ok(()),
        };
    });
    match outcome {
        Ok(count) => Ok((format!("identical: {count} inputs\n"), true)),
        Err(ReplayError::Node(it @ leveret_cluster::recording::ReplayError::Differs(_))) => {
            Ok((format!("{it}\n"), false))
        }
        Err(error) => Err(format!("cannot replay {name}: {error}")),
    }
}

/// Returns what to print, and whether all promises held.
fn execute(command: Command) -> Result<(String, bool), String> {
    Ok(match command {
        Command::Run { source, timeline, trace } => {
            let detail = match (trace, timeline) {
                (true, _) => Detail::All,
                (_, true) => Detail::Events,
                _ => Detail::None,
            };
            let outcome = run(&source.load()?, detail);
            let verdict = outcome.violation.as_ref().map_or("Passed.".into(), ToString::to_string);
            let text = format!(
                "{}{verdict}\n{} ms, {} events, {} confirmed messages, digest {:016x}\n",
                outcome.timeline,
                outcome.simulated_ms,
                outcome.events,
                outcome.confirmed_messages,
                outcome.digest
            );
            (text, outcome.violation.is_none())
        }
        Command::Campaign { seeds, time_limit, jobs, fail_fast } => {
            let jobs = jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
            let seeds = seeds.unwrap_or(0..u64::MAX);
            let campaign = Campaign { seeds, time_limit, jobs, stops_at_failure: fail_fast };
            let summary = campaign.run(|seed, violation| eprintln!("seed {seed}: {violation}"));
            (format!("{summary}\n"), summary.failures.is_empty())
        }
        Command::Shrink(source) => {
            let (scenario, violation) = shrink(&source.load()?)
                .ok_or("the scenario passes, so there is nothing to shrink")?;
            (format!("# {violation}\n{scenario}"), true)
        }
        Command::Show(source) => (source.load()?.to_string(), true),
        Command::Replay { recording } => replay_file(&recording)?,
    })
}

fn main() -> ExitCode {
    let printed = execute(Command::parse()).and_then(|(text, has_passed)| {
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(format!("cannot print: {error}"))
            }
            _ => Ok(has_passed),
        }
    });
    match printed {
        Ok(has_passed) => ExitCode::from(u8::from(!has_passed)),
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::from(2)
        }
    }
}
