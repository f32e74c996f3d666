//! What a campaign found, for people and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

/// A pair of features is rare if fewer than one in so many seeds meet it.
const RARE_ONE_IN: u64 = 500;
/// How many of the rarest pairs are named.
const NAMED_PAIRS: usize = 12;

#[derive(Serialize)]
pub struct Summary {
    /// The version of the JSON form.
    pub format: u32,
    pub commit: &'static str,
    pub first_seed: u64,
    pub seeds: u64,
    /// These are not among `seeds`, `inputs`, `simulated_seconds` or `digest`.
    pub wide_seeds: u64,
    /// The time that they took, on all threads together.
    pub wide_seconds: f64,
    pub jobs: usize,
    pub inputs: u64,
    pub real_seconds: f64,
    pub simulated_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// `None` in a build without marks.
    pub marks_reached: Option<Vec<&'static str>>,
    pub marks_unreached: Option<Vec<&'static str>>,
    /// How many seeds met each situation in which brokers have gone wrong.
    pub hazards: BTreeMap<String, u64>,
    /// How many seeds had each pair of features meet in one operation.
    pub pairs: BTreeMap<String, u64>,
    pub failures: Vec<Failure>,
}

/// All the seeds that fail for one cause. The fields after `count` are about the lowest.
#[derive(Serialize)]
pub struct Failure {
    pub cause: String,
    pub count: usize,
    pub seed: u64,
    pub violation: String,
    #[serde(flatten)]
    pub smallest: Smallest,
    pub repeat: String,
}

/// What shrinking has left.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Smallest {
    Scenario { steps: usize, file: PathBuf },
    Wide { shape: String },
}

impl Summary {
    fn write_pairs(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rare: Vec<_> =
            self.pairs.iter().filter(|it| it.1 * RARE_ONE_IN < self.seeds).collect();
        rare.sort_by_key(|it| it.1);
        let (all, missing) = (self.pairs.len(), rare.partition_point(|it| *it.1 == 0));
        writeln!(
            f,
            "pairs:     {all}, of which {missing} are missing and {} rare",
            rare.len() - missing
        )?;
        let named: Vec<_> =
            rare.iter().take(NAMED_PAIRS).map(|(name, seeds)| format!("{name} {seeds}")).collect();
        if named.is_empty() { Ok(()) } else { writeln!(f, "rarest:    {}", named.join(", ")) }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Failure { count, seed, violation, smallest, repeat, .. } in &self.failures {
            writeln!(f, "{violation}\n  seeds:  {count}, the first {seed}")?;
            match smallest {
                Smallest::Scenario { steps, file } => {
                    writeln!(f, "  saved:  {steps} steps, in {}", crate::source::quote(file))?;
                }
                Smallest::Wide { shape } => writeln!(f, "  shape:  {shape}")?,
            }
            writeln!(f, "  repeat: {repeat}\n")?;
        }
        let Self {
            commit, first_seed, seeds, jobs, inputs, real_seconds, simulated_seconds, ..
        } = *self;
        let (seed_rate, input_rate) = (seeds as f64 / real_seconds, inputs as f64 / real_seconds);
        writeln!(f, "commit:    {commit}")?;
        writeln!(f, "seeds:     {seeds} from {first_seed}, {seed_rate:.0} a second")?;
        let wide_percent = 100.0 * self.wide_seconds / (real_seconds * jobs as f64);
        writeln!(f, "wide:      {} seeds, in {wide_percent:.0}% of the time", self.wide_seeds)?;
        writeln!(
            f,
            "inputs:    {inputs}, {input_rate:.0} a second, {:.0} on each of {jobs} threads",
            input_rate / jobs as f64
        )?;
        writeln!(f, "time:      {simulated_seconds:.0} s simulated in {real_seconds:.1} s")?;
        self.digest.iter().try_for_each(|digest| writeln!(f, "digest:    {digest}"))?;
        for (label, marks) in
            [("reached:  ", &self.marks_reached), ("unreached:", &self.marks_unreached)]
        {
            match marks.as_deref() {
                None => writeln!(f, "{label} unknown; `cargo sim` builds the marks in")?,
                Some([]) => writeln!(f, "{label} none")?,
                Some(marks) => writeln!(f, "{label} {}", marks.join(", "))?,
            }
        }
        let hazards: Vec<_> =
            self.hazards.iter().map(|(name, seeds)| format!("{name} {seeds}")).collect();
        writeln!(f, "hazards:   {}", hazards.join(", "))?;
        self.write_pairs(f)?;
        match self.failures.iter().map(|failure| failure.count).sum::<usize>() {
            0 => writeln!(f, "passed"),
            failed => writeln!(f, "FAILED: {failed} seeds, for {} causes", self.failures.len()),
        }
    }
}
