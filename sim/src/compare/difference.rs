//! The first step at which two brokers differ, and what each of them did.

use std::collections::BTreeSet;
use std::fmt;

use super::observation::Line;
use crate::scenario::{Scenario, Step};

/// `Display` gives a scenario file, with what each broker did in its first lines.
#[derive(Debug)]
pub struct Difference {
    /// The steps that led to it.
    pub(super) scenario: Scenario,
    /// The last of them, or one of those that end every play.
    pub(super) step: Step,
    /// What only the first broker's clients saw in that step, and what only the second's did.
    pub(super) lines: [Vec<Line>; 2],
}

impl Difference {
    pub(super) fn new(played: &[Step], step: &Step, [a, b]: &[Vec<Line>; 2]) -> Self {
        let only = |own: &[Line], other: &[Line]| -> Vec<_> {
            own.iter().filter(|it| !other.contains(it)).cloned().collect()
        };
        let mut lines = [only(a, b), only(b, a)];
        if lines.iter().all(Vec::is_empty) {
            // They differ only in their order.
            lines = [a.clone(), b.clone()];
        }
        let scenario = Scenario { steps: played.into(), ..Scenario::default() };
        Self { scenario, step: step.clone(), lines }
    }

    /// The same for differences that probably have one cause: the step's name, and the names of the
    /// methods or else of the fields that differ.
    pub fn kind(&self) -> String {
        let methods = self.lines.each_ref().map(|lines| {
            let names: BTreeSet<_> = lines.iter().map(|it| &*it.words[0]).collect();
            if names.is_empty() { "nothing".into() } else { Vec::from_iter(names).join(", ") }
        });
        let ([a, b], step) = (&methods, self.step.op.word());
        match self.fields() {
            _ if a != b => format!("{step}: {a} against {b}"),
            fields if fields.contains("message_id") => format!("{step}: another message in {a}"),
            fields => format!("{step}: {} in {a}", Vec::from_iter(fields).join(", ")),
        }
    }

    /// The names of the fields that differ between the first two lines that do.
    pub(super) fn fields(&self) -> BTreeSet<&str> {
        let [a, b] = &self.lines;
        let Some((a, b)) = a.iter().zip(b).find(|(a, b)| a != b) else { return BTreeSet::new() };
        let words = a.words.iter().chain(&b.words);
        let unshared = words.filter(|it| !a.words.contains(it) || !b.words.contains(it));
        unshared.filter_map(|it| it.split(['=', '[']).next()).collect()
    }

    /// Whether only one broker's clients saw a word that starts like this.
    pub(super) fn shows(&self, start: &str) -> bool {
        self.lines.iter().flatten().any(|it| it.has_word(start))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}\n# After `{}`:", self.kind(), self.step)?;
        for (broker, lines) in ["A", "B"].iter().zip(&self.lines) {
            lines.iter().try_for_each(|line| writeln!(f, "# {broker}: {line}"))?;
        }
        self.scenario.fmt(f)
    }
}
