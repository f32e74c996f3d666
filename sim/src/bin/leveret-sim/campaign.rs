//! Many seeds on many threads.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use leveret_sim::wide::{Case, Shape};
use leveret_sim::{Hazard, Pair, Scenario, shrink};

use crate::summary::{Failure, Smallest, Summary};
use crate::{COMMIT, annotate, repeat_command, wide, write_file};

const HANG_CAUSE: &str = "hang: The core returns from every input";
/// One wide seed follows this many others, which gives wide seeds about a fifth of the time. The
/// share goes by count and not by the clock, so that a range of seeds always means the same runs.
const SEEDS_PER_WIDE_SEED: u64 = 150;
/// A sound wide seed takes seconds, so a shorter `--patience` does not apply to it.
const WIDE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum WideSeeds {
    /// For about a fifth of the time
    Some,
    Only,
    None,
}

#[derive(Clone, Copy)]
enum Run {
    Ordinary(u64),
    Wide(Case),
}

impl Run {
    fn seed(self) -> u64 {
        match self {
            Self::Ordinary(seed) | Self::Wide(Case { seed, .. }) => seed,
        }
    }
}

#[derive(Args, Clone)]
#[command(group = clap::ArgGroup::new("extent").required(true).multiple(true))]
pub struct Options {
    /// The seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, group = "extent")]
    seeds: Option<Range<u64>>,
    /// Stop after this long, such as 30s or 10m. Without --seeds, start at a random seed
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration, group = "extent")]
    duration: Option<Duration>,
    /// Whether to run wide seeds, which are large in one dimension
    #[arg(long, value_enum, value_name = "WHICH", default_value = "some")]
    wide: WideSeeds,
    /// Run only wide seeds, all of this shape
    #[arg(long, value_name = "NAME", value_parser = wide::shape_parser(), conflicts_with = "wide")]
    shape: Option<&'static Shape>,
    /// Stop at the first failure
    #[arg(long)]
    fail_fast: bool,
    /// Save each failing scenario as it is
    #[arg(long)]
    no_shrink: bool,
    /// Take a seed that runs this long to be stuck in the core
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "30s")]
    patience: Duration,
    /// Sum up all that the core produced, to compare two builds
    #[arg(long)]
    digest: bool,
    /// How many threads to use [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
    /// Where to write the shrunk scenarios
    #[arg(long, value_name = "DIR", default_value = "target/sim-failures")]
    out: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    pub json: bool,
}

pub fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or("expected A..B with A below B, such as 0..1000")
}

/// What the workers share.
#[derive(Default)]
struct Shared {
    claimed: AtomicU64,
    stop: AtomicBool,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    seeds: u64,
    wide_seeds: u64,
    wide_time: Duration,
    inputs: u64,
    simulated_ms: u64,
    digest: u64,
    /// How many seeds have met each of [`Hazard::ALL`].
    hazards: [u64; Hazard::ALL.len()],
    /// How many seeds have met each pair of features.
    pairs: Vec<(Pair, u64)>,
    /// The seeds that fail, by cause, each with what went wrong.
    failed: BTreeMap<String, Vec<(Run, String)>>,
    /// The seed that each worker is running, and since when.
    running: BTreeMap<usize, (Run, Instant)>,
}

impl Totals {
    /// Wide seeds are grouped by their shape too, since one promise covers many kinds of bug.
    fn note_failure(&mut self, run: Run, cause: &str, text: String) {
        let cause = match run {
            Run::Ordinary(_) => cause.into(),
            Run::Wide(case) => format!("{cause} ({})", case.shape.name),
        };
        self.failed.entry(cause).or_default().push((run, text));
    }
}

impl Shared {
    fn totals(&self) -> std::sync::MutexGuard<'_, Totals> {
        self.totals.lock().expect("nothing panics while it holds the totals")
    }

    fn work(&self, worker: usize, seeds: &Range<u64>, options: &Options) {
        while !self.stop.load(Relaxed)
            && let Some(seed) = seeds.start.checked_add(self.claimed.fetch_add(1, Relaxed))
            && seed < seeds.end
        {
            if options.wide == WideSeeds::Only || options.shape.is_some() {
                self.run_wide(worker, Case::new(seed, options.shape), options);
                continue;
            }
            self.run_ordinary(worker, seed, options);
            if options.wide == WideSeeds::Some
                && seed % SEEDS_PER_WIDE_SEED == SEEDS_PER_WIDE_SEED - 1
            {
                self.run_wide(worker, Case::new(seed / SEEDS_PER_WIDE_SEED, None), options);
            }
        }
        self.totals().running.remove(&worker);
    }

    fn run_ordinary(&self, worker: usize, seed: u64, options: &Options) {
        self.totals().running.insert(worker, (Run::Ordinary(seed), Instant::now()));
        let outcome = leveret_sim::run(&Scenario::from_seed(seed));
        let digest = if options.digest { outcome.digest() } else { 0 };
        let mut totals = self.totals();
        totals.digest ^= digest;
        totals.seeds += 1;
        totals.inputs += outcome.inputs();
        totals.simulated_ms += outcome.simulated_ms();
        for (count, &hazard) in totals.hazards.iter_mut().zip(Hazard::ALL) {
            *count += u64::from(outcome.has_met(hazard));
        }
        for (pair, count) in &mut totals.pairs {
            *count += u64::from(outcome.has_paired(*pair));
        }
        if let Some(violation) = &outcome.violation {
            totals.note_failure(Run::Ordinary(seed), &violation.cause(), violation.to_string());
            self.stop.fetch_or(options.fail_fast, Relaxed);
        }
    }

    fn run_wide(&self, worker: usize, case: Case, options: &Options) {
        let started = Instant::now();
        self.totals().running.insert(worker, (Run::Wide(case), started));
        let outcome = case.run();
        let mut totals = self.totals();
        totals.wide_seeds += 1;
        totals.wide_time += started.elapsed();
        if let Some(violation) = &outcome.violation {
            totals.note_failure(Run::Wide(case), &violation.cause(), violation.to_string());
            self.stop.fetch_or(options.fail_fast, Relaxed);
        }
    }

    /// Counts the seeds of stuck workers as failures, and returns how many there are.
    fn collect_hangs(&self, patience: Duration) -> usize {
        let patience = |run| match run {
            Run::Ordinary(_) => patience,
            Run::Wide(_) => patience.max(WIDE_PATIENCE),
        };
        let mut totals = self.totals();
        let stuck =
            totals.running.extract_if(.., |_, (run, since)| since.elapsed() > patience(*run));
        let stuck: Vec<_> = stuck.map(|(_, (run, _))| run).collect();
        for &run in &stuck {
            let text = format!(
                "The core returns from every input, but one took over {:?}.",
                patience(run)
            );
            totals.note_failure(run, HANG_CAUSE, text);
            match run {
                Run::Ordinary(_) => totals.seeds += 1,
                Run::Wide(_) => totals.wide_seeds += 1,
            }
        }
        stuck.len()
    }
}

pub fn run(options: &Options) -> Result<Summary> {
    let seeds = options.seeds.clone().unwrap_or_else(|| rand::random::<u32>().into()..u64::MAX);
    let jobs = options.jobs.map_or_else(thread::available_parallelism, Ok)?.get();
    let (shared, started) = (Arc::new(Shared::default()), Instant::now());
    shared.totals().pairs = Pair::all().map(|pair| (pair, 0)).collect();
    let (finished, finishes) = mpsc::channel();
    for worker in 0..jobs {
        let (shared, seeds, finished) = (shared.clone(), seeds.clone(), finished.clone());
        let options = options.clone();
        // Never joined, since one that is stuck would never return.
        thread::spawn(move || {
            shared.work(worker, &seeds, &options);
            finished.send(())
        });
    }

    let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg}")?;
    let bar = ProgressBar::new(1000).with_style(style);
    let mut working = jobs;
    while working > 0 {
        let ended = usize::from(finishes.recv_timeout(Duration::from_millis(100)).is_ok());
        let stuck = shared.collect_hangs(options.patience);
        working = working.saturating_sub(ended + stuck);
        let time_used = options.duration.map_or(0.0, |all| started.elapsed().div_duration_f64(all));
        shared.stop.fetch_or(time_used >= 1.0 || stuck > 0 && options.fail_fast, Relaxed);
        let totals = shared.totals();
        let seeds_used =
            totals.seeds.max(totals.wide_seeds) as f64 / (seeds.end - seeds.start) as f64;
        bar.set_position((time_used.max(seeds_used) * 1000.0) as u64);
        bar.set_message(format!(
            "{} seeds, {} kinds of failure",
            totals.seeds + totals.wide_seeds,
            totals.failed.len()
        ));
    }

    let (real_seconds, totals) =
        (started.elapsed().as_secs_f64(), std::mem::take(&mut *shared.totals()));
    let (marks_reached, marks_unreached) = (marks_where(true), marks_where(false));
    let failures = totals.failed.into_iter().map(|(cause, seeds)| {
        bar.set_message(format!("shrinking: {cause}"));
        report(cause, &seeds, options)
    });
    let failures: Result<_> = failures.collect();
    bar.finish_and_clear();
    Ok(Summary {
        format: 1,
        commit: COMMIT,
        first_seed: seeds.start,
        seeds: totals.seeds,
        wide_seeds: totals.wide_seeds,
        wide_seconds: totals.wide_time.as_secs_f64(),
        jobs,
        inputs: totals.inputs,
        real_seconds,
        simulated_seconds: totals.simulated_ms as f64 / 1000.0,
        digest: options.digest.then(|| format!("{:016x}", totals.digest)),
        marks_reached,
        marks_unreached,
        hazards: Hazard::ALL.iter().map(|it| format!("{it:?}")).zip(totals.hazards).collect(),
        pairs: totals.pairs.iter().map(|(pair, seeds)| (pair.to_string(), *seeds)).collect(),
        failures: failures?,
    })
}

#[cfg(feature = "marks")]
fn marks_where(reached: bool) -> Option<Vec<&'static str>> {
    let marks = leveret_core::marks::ALL.iter().filter(|mark| mark.reached() == reached);
    Some(marks.map(|mark| mark.name()).collect())
}

#[cfg(not(feature = "marks"))]
fn marks_where(_: bool) -> Option<Vec<&'static str>> {
    None
}

/// Shrinks the lowest of the seeds that fail for one cause. A scenario is written out.
fn report(cause: String, runs: &[(Run, String)], options: &Options) -> Result<Failure> {
    let (run, mut violation) =
        runs.iter().min_by_key(|(run, _)| run.seed()).expect("a cause has a seed").clone();
    let (seed, shrinks) = (run.seed(), !cause.starts_with(HANG_CAUSE) && !options.no_shrink);
    let failed_once = || format!("seed {seed} failed only once: {cause}");
    let (smallest, repeat) = match run {
        Run::Wide(mut case) => {
            if shrinks {
                let (small, found) = case.shrink().with_context(failed_once)?;
                (case, violation) = (small, found.to_string());
            }
            (Smallest::Wide { shape: case.to_string() }, wide::repeat(&case))
        }
        Run::Ordinary(_) => {
            let scenario = Scenario::from_seed(seed);
            let (steps, text) = if shrinks {
                let (small, found) = shrink(&scenario).with_context(failed_once)?;
                violation = found.to_string();
                (small.step_count(), annotate(&small, &found))
            } else {
                (scenario.step_count(), scenario.to_string())
            };
            fs::create_dir_all(&options.out)
                .with_context(|| format!("cannot create {:?}", options.out))?;
            let file = options.out.join(format!("seed-{seed}.scenario"));
            write_file(&file, &text)?;
            (Smallest::Scenario { steps, file }, repeat_command(&format!("--seed {seed}")))
        }
    };
    Ok(Failure { cause, count: runs.len(), seed, violation, smallest, repeat })
}
