//! Many scenarios against two real brokers, several at once.

use std::collections::BTreeMap;
use std::io::Write;
use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::ProgressBar;
use leveret_sim::compare::{Broker, Comparison, Difference, Finding, Mode, generate};

use crate::campaign::parse_seeds;
use crate::source::read_scenario;
use crate::write_file;

#[derive(Args)]
pub struct Options {
    /// Scenario files to play in place of generated ones
    files: Vec<PathBuf>,
    /// A broker, as amqp://USER:PASSWORD@HOST:PORT. Give two, with administrators' logins
    #[arg(long = "url", value_name = "URL", required = true)]
    urls: Vec<String>,
    /// Each broker's HTTP API, as http://HOST:PORT [default: the AMQP port plus 10000]
    #[arg(long = "api", value_name = "URL")]
    apis: Vec<String>,
    /// The first broker is LavinMQ. Report only messages that it keeps and the second drops
    #[arg(long)]
    lavinmq: bool,
    /// The seeds from A up to, but not including, B
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, default_value = "0..2000", conflicts_with = "files")]
    seeds: Range<u64>,
    /// How many scenarios to play at once, each in a vhost of its own
    #[arg(long, value_name = "N", default_value = "12")]
    jobs: NonZero<usize>,
    /// How long one broker may take to catch up with the other
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, default_value = "1s")]
    patience: Duration,
    /// Save each differing scenario as it is
    #[arg(long)]
    no_shrink: bool,
    /// Where to write the shrunk scenarios
    #[arg(long, value_name = "DIR", default_value = "target/differences")]
    out: PathBuf,
}

/// The vhosts in which scenarios are played at once.
struct Workers {
    comparisons: Vec<Comparison>,
}

impl Workers {
    /// The results are in the order of the items. An error ends the work of all.
    fn map<T: Send, U: Send>(
        &mut self,
        items: Vec<T>,
        work: impl Fn(&mut Comparison, T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let progress = ProgressBar::new(items.len() as u64);
        let (waiting, done) =
            (Mutex::new(items.into_iter().enumerate()), Mutex::new(BTreeMap::new()));
        let next = || waiting.lock().unwrap().next();
        let serve = |comparison: &mut Comparison| {
            while let Some((index, item)) = next() {
                let result = work(comparison, item);
                while result.is_err() && next().is_some() {}
                done.lock().unwrap().insert(index, result);
                progress.inc(1);
            }
        };
        thread::scope(|scope| {
            for comparison in &mut self.comparisons {
                scope.spawn(|| serve(comparison));
            }
        });
        progress.finish_and_clear();
        done.into_inner().unwrap().into_values().collect()
    }
}

impl Options {
    fn mode(&self) -> Mode {
        if self.lavinmq { Mode::Lavinmq } else { Mode::Same }
    }

    fn workers(&self, count: usize) -> Result<Workers> {
        let ([a, b], [] | [_, _]) = (&self.urls[..], &self.apis[..]) else {
            bail!("give --url twice, and --api twice or not at all");
        };
        let api = |index| self.apis.get(index).map(String::as_str);
        let brokers = [Broker::new(a, api(0))?, Broker::new(b, api(1))?];
        let comparisons = (0..count).map(|_| Comparison::new(&brokers, self.mode(), self.patience));
        Ok(Workers { comparisons: comparisons.collect::<Result<_>>()? })
    }
}

fn describe(finding: &Finding) -> String {
    match finding {
        Finding::Same => "the same".into(),
        Finding::Race => "the same when played again".into(),
        Finding::Deliberate(subject) => format!("deliberate: {subject}"),
        Finding::NothingLost => "not the same, but nothing lost".into(),
        Finding::Different(difference) => format!("DIFFERENT: {}", difference.kind()),
    }
}

/// Returns whether no difference was found that counts.
pub fn run(options: &Options, out: &mut impl Write) -> Result<bool> {
    if options.files.is_empty() { search(options, out) } else { replay(options, out) }
}

fn replay(options: &Options, out: &mut impl Write) -> Result<bool> {
    let mut passed = true;
    for path in &options.files {
        let scenario = read_scenario(path)?;
        let comparison = &mut options.workers(1)?.comparisons[0];
        let finding = comparison.judge(&scenario).with_context(|| format!("{path:?}"))?;
        writeln!(out, "{}: {}", path.display(), describe(&finding))?;
        if let Finding::Different(difference) = finding {
            let shown =
                if options.no_shrink { difference } else { comparison.shrink(difference)? };
            writeln!(out, "{shown}")?;
            passed = false;
        }
    }
    Ok(passed)
}

fn search(options: &Options, out: &mut impl Write) -> Result<bool> {
    let (began, seeds) = (Instant::now(), Vec::from_iter(options.seeds.clone()));
    let mut workers = options.workers(options.jobs.get().min(seeds.len()))?;
    let findings = workers.map(seeds.clone(), |comparison, seed| {
        comparison.judge(&generate(seed, options.mode())).with_context(|| format!("seed {seed}"))
    })?;
    writeln!(out, "{} scenarios in {} s", seeds.len(), began.elapsed().as_secs())?;

    let mut outcomes: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    let mut firsts: Vec<(u64, Difference)> = Vec::new();
    for (seed, finding) in seeds.into_iter().zip(findings) {
        let alike = outcomes.entry(describe(&finding)).or_default();
        if let (Finding::Different(difference), true) = (finding, alike.is_empty()) {
            firsts.push((seed, difference));
        }
        alike.push(seed);
    }
    for (outcome, seeds) in &outcomes {
        writeln!(out, "{:>6}  {outcome}; first seed {}", seeds.len(), seeds[0])?;
    }
    let passed = firsts.is_empty();
    let saved = workers.map(firsts, |comparison, (seed, difference)| {
        let kept = if options.no_shrink { difference } else { comparison.shrink(difference)? };
        let (folder, path) = (&options.out, options.out.join(format!("seed-{seed}.scenario")));
        fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        write_file(&path, &kept.to_string()).map(|()| (path, kept))
    })?;
    for (path, difference) in saved {
        write!(out, "\n{}\n{difference}", path.display())?;
    }
    Ok(passed)
}
