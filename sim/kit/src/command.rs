//! The commands that every simulator has.

use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};

use crate::campaign::Campaign;
use crate::shrink::shrink;
use crate::simulator::{Detail, ScenarioOf, Simulator};

/// What to print and whether all promises held, or the mistake in the command or a file.
pub type Printed = Result<(String, bool), String>;

#[derive(Subcommand)]
pub enum Command {
    /// Run one scenario
    Run {
        #[command(flatten)]
        source: Source,
        /// Print the steps and what is logged
        #[arg(long)]
        timeline: bool,
        /// Also print each disk request, connection and frame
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
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Source {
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
    fn load<S: Simulator>(&self) -> Result<ScenarioOf<S>, String> {
        let Some(file) = &self.file else { return Ok(S::generate(self.seed.unwrap_or_default())) };
        let name = file.display();
        let text =
            std::fs::read_to_string(file).map_err(|it| format!("cannot read {name}: {it}"))?;
        text.parse().map_err(|it| format!("{name}, {it}"))
    }
}

impl Command {
    pub fn execute<S: Simulator>(self) -> Printed {
        Ok(match self {
            Self::Run { source, timeline, trace } => {
                let detail = match (trace, timeline) {
                    (true, _) => Detail::All,
                    (_, true) => Detail::Events,
                    _ => Detail::None,
                };
                let outcome = S::run(&source.load::<S>()?, detail);
                let verdict =
                    outcome.violation.as_ref().map_or("Passed.".into(), ToString::to_string);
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
            Self::Campaign { seeds, time_limit, jobs, fail_fast } => {
                let jobs =
                    jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZero::get);
                let seeds = seeds.unwrap_or(0..u64::MAX);
                let campaign = Campaign { seeds, time_limit, jobs, stops_at_failure: fail_fast };
                let summary =
                    campaign.run::<S>(|seed, violation| eprintln!("seed {seed}: {violation}"));
                (format!("{summary}\n"), summary.failures.is_empty())
            }
            Self::Shrink(source) => {
                let (scenario, violation) = shrink::<S>(&source.load::<S>()?)
                    .ok_or("the scenario passes, so there is nothing to shrink")?;
                (format!("# {violation}\n{scenario}"), true)
            }
            Self::Show(source) => (source.load::<S>()?.to_string(), true),
        })
    }
}

/// The status is 1 for a broken promise, and 2 for a mistake.
pub fn exit_with(printed: Printed) -> ExitCode {
    let printed =
        printed.and_then(|(text, has_passed)| match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(format!("cannot print: {error}"))
            }
            _ => Ok(has_passed),
        });
    match printed {
        Ok(has_passed) => ExitCode::from(u8::from(!has_passed)),
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::from(2)
        }
    }
}
