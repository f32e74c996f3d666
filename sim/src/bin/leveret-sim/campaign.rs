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
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use leveret_sim::{Hazard, Scenario, shrink};

use crate::summary::{Failure, Summary};
use crate::{COMMIT, annotate, repeat_command, write_file};

const HANG_CAUSE: &str = "hang: The core returns from every input";

#[derive(Args, Clone)]
#[command(group = clap::ArgGroup::new("extent").required(true).multiple(true))]
pub struct Options {
    /// The seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, group = "extent")]
    seeds: Option<Range<u64>>,
    /// Stop after this long, such as 30s or 10m. Without --seeds, start at a random seed
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration, group = "extent")]
    duration: Option<Duration>,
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
    inputs: u64,
    simulated_ms: u64,
    digest: u64,
    /// How many seeds have met each of [`Hazard::ALL`].
    hazards: [u64; Hazard::ALL.len()],
    /// The seeds that fail, by cause, each with what went wrong.
    failed: BTreeMap<String, Vec<(u64, String)>>,
    /// The seed that each worker is running, and since when.
    running: BTreeMap<usize, (u64, Instant)>,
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
            self.totals().running.insert(worker, (seed, Instant::now()));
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
            if let Some(violation) = &outcome.violation {
                totals
                    .failed
                    .entry(violation.cause())
                    .or_default()
                    .push((seed, violation.to_string()));
                self.stop.fetch_or(options.fail_fast, Relaxed);
            }
        }
        self.totals().running.remove(&worker);
    }

    /// Counts the seeds of stuck workers as failures, and returns how many there are.
    fn collect_hangs(&self, patience: Duration) -> usize {
        let Totals { running, failed, seeds, .. } = &mut *self.totals();
        let stuck = running.extract_if(.., |_, (_, since)| since.elapsed() > patience);
        let text = || format!("The core returns from every input, but one took over {patience:?}.");
        let stuck = stuck.map(|(_, (seed, _))| {
            failed.entry(HANG_CAUSE.into()).or_default().push((seed, text()))
        });
        let count = stuck.count();
        *seeds += count as u64;
        count
    }
}

pub fn run(options: &Options) -> Result<Summary> {
    let seeds = options.seeds.clone().unwrap_or_else(|| rand::random::<u32>().into()..u64::MAX);
    let jobs = options.jobs.map_or_else(thread::available_parallelism, Ok)?.get();
    let (shared, started) = (Arc::new(Shared::default()), Instant::now());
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
        let seeds_used = totals.seeds as f64 / (seeds.end - seeds.start) as f64;
        bar.set_position((time_used.max(seeds_used) * 1000.0) as u64);
        bar.set_message(format!(
            "{} seeds, {} kinds of failure",
            totals.seeds,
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
        jobs,
        inputs: totals.inputs,
        real_seconds,
        simulated_seconds: totals.simulated_ms as f64 / 1000.0,
        digest: options.digest.then(|| format!("{:016x}", totals.digest)),
        marks_reached,
        marks_unreached,
        hazards: Hazard::ALL.iter().map(|it| format!("{it:?}")).zip(totals.hazards).collect(),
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

/// Shrinks the lowest of the seeds that fail for one cause, and writes it out.
fn report(cause: String, seeds: &[(u64, String)], options: &Options) -> Result<Failure> {
    let (seed, violation) = seeds.iter().min().expect("a cause has a seed").clone();
    let scenario = Scenario::from_seed(seed);
    let (steps, text, violation) = if cause == HANG_CAUSE || options.no_shrink {
        (scenario.step_count(), scenario.to_string(), violation)
    } else {
        let (small, violation) =
            shrink(&scenario).with_context(|| format!("seed {seed} failed only once: {cause}"))?;
        (small.step_count(), annotate(&small, &violation), violation.to_string())
    };
    fs::create_dir_all(&options.out).with_context(|| format!("cannot create {:?}", options.out))?;
    let file = options.out.join(format!("seed-{seed}.scenario"));
    write_file(&file, &text)?;
    let repeat = repeat_command(&format!("--seed {seed}"));
    Ok(Failure { cause, count: seeds.len(), seed, violation, steps, file, repeat })
}
