//! Runs many seeds on several threads, and sums them up.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::field::Word;
use crate::simulator::{Detail, Outcome, Simulator};
use crate::violation::Violation;

/// One seed in so many runs twice, and must do the same.
const REPEAT_ODDS: u64 = 100;
const SEEDS_SHOWN: usize = 8;

#[derive(Debug, Clone)]
pub struct Campaign {
    pub seeds: Range<u64>,
    pub time_limit: Option<Duration>,
    pub jobs: usize,
    pub stops_at_failure: bool,
}

#[derive(Debug)]
pub struct Summary<Mark> {
    pub seeds: u64,
    /// By promise, and then by seed.
    pub failures: BTreeMap<String, BTreeMap<u64, Violation>>,
    /// How many seeds reached each.
    pub marks: BTreeMap<Mark, u64>,
    /// The sum of the runs' digests.
    pub digest: u64,
    simulated_ms: u64,
    confirmed_messages: u64,
    elapsed: Duration,
}

fn run_seed<S: Simulator>(seed: u64) -> Outcome<S::Mark> {
    let scenario = S::generate(seed);
    let mut outcome = S::run(&scenario, Detail::None);
    if seed.is_multiple_of(REPEAT_ODDS) && S::run(&scenario, Detail::None) != outcome {
        let (promise, detail) = ("A seed decides its run".into(), "two runs differ".into());
        outcome.violation = Some(Violation { checker: "determinism", promise, detail });
    }
    outcome
}

impl Campaign {
    /// `on_failure` hears of the first seed that breaks each promise.
    pub fn run<S: Simulator>(
        &self,
        on_failure: impl Fn(u64, &Violation) + Sync,
    ) -> Summary<S::Mark> {
        let (start, shared) = (Instant::now(), Mutex::new((self.seeds.clone(), Summary::new())));
        let lock = || shared.lock().expect("no thread panics with the lock");
        let next_seed = || {
            let (seeds, summary) = &mut *lock();
            let is_over = (self.stops_at_failure && !summary.failures.is_empty())
                || self.time_limit.is_some_and(|it| start.elapsed() >= it);
            seeds.next().filter(|_| !is_over)
        };
        std::thread::scope(|scope| {
            for _ in 0..self.jobs.max(1) {
                scope.spawn(|| {
                    while let Some(seed) = next_seed() {
                        let outcome = run_seed::<S>(seed);
                        lock().1.add(seed, outcome, &on_failure);
                    }
                });
            }
        });
        let (_, summary) = shared.into_inner().expect("no thread panics with the lock");
        Summary { elapsed: start.elapsed(), ..summary }
    }
}

impl<Mark: Word> Summary<Mark> {
    fn new() -> Self {
        Self {
            seeds: 0,
            failures: BTreeMap::new(),
            marks: BTreeMap::new(),
            digest: 0,
            simulated_ms: 0,
            confirmed_messages: 0,
            elapsed: Duration::ZERO,
        }
    }

    fn add(&mut self, seed: u64, outcome: Outcome<Mark>, on_failure: impl Fn(u64, &Violation)) {
        self.seeds += 1;
        self.digest = self.digest.wrapping_add(outcome.digest);
        self.simulated_ms += outcome.simulated_ms;
        self.confirmed_messages += outcome.confirmed_messages;
        for &mark in Mark::VALUES {
            *self.marks.entry(mark).or_default() += u64::from(outcome.marks.contains(mark));
        }
        if let Some(violation) = outcome.violation {
            let seeds = self.failures.entry(violation.promise.clone()).or_default();
            if seeds.is_empty() {
                on_failure(seed, &violation);
            }
            seeds.insert(seed, violation);
        }
    }
}

impl<Mark: Word> fmt::Display for Summary<Mark> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Seeds that reached each mark:")?;
        for row in Vec::from_iter(&self.marks).chunks(3) {
            row.iter().try_for_each(|(mark, count)| write!(f, "{count:8} {:21}", mark.text()))?;
            writeln!(f)?;
        }
        for (promise, seeds) in &self.failures {
            let first: Vec<_> = seeds.keys().take(SEEDS_SHOWN).collect();
            writeln!(f, "{} failed: {promise}. Seeds {first:?}", seeds.len())?;
        }
        write!(
            f,
            "{} of {} seeds passed in {:.1} s, with {} simulated seconds and {} confirmed messages; digest {:016x}",
            self.seeds - self.failures.values().map(|it| it.len() as u64).sum::<u64>(),
            self.seeds,
            self.elapsed.as_secs_f64(),
            self.simulated_ms / 1000,
            self.confirmed_messages,
            self.digest
        )
    }
}
