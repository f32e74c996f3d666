//! Makes a scenario as small as it can while it still shows the same symptom.

mod edits;
mod search;
mod symptom;

use std::fmt;

use crate::run::{explain_up_to, play};
use crate::story::{self, Fact, FactKind};
use crate::world::Extent;
use crate::{Anonymised, Outcome, Scenario, Violation};
#[cfg(feature = "cli")]
pub(crate) use search::shrink_while;
use search::{Budget, Keep, search};
pub use symptom::Question;
use symptom::Symptom;

/// The smallest scenario found that breaks the same promise as `scenario`, with its violation, or
/// `None` if `scenario` passes.
pub fn shrink(scenario: &Scenario) -> Option<(Scenario, Violation)> {
    let cause = crate::run(scenario).violation?.cause();
    let budget = Budget::default();
    let smallest = search(scenario.clone(), Keep::default(), &budget, |smaller| {
        let outcome = crate::run(smaller);
        budget.spend(outcome.inputs());
        outcome.violation.is_some_and(|it| it.cause() == cause)
    });
    crate::run(&smallest).violation.map(|violation| (smallest, violation))
}

/// The few steps that cause a symptom. `Display` gives a scenario file, with the symptom and a
/// timeline as comments.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Answer {
    pub scenario: Scenario,
    pub symptom: String,
    pub timeline: String,
    /// The search has ended because no edit helped, and not because it took too long.
    pub is_smallest: bool,
    /// The checker that has found the symptom, unless that is the answer to a question.
    checker: Option<&'static str>,
}

/// Why a question has no answer.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(String);

/// Shrinks `scenario` to the steps that explain what is asked about.
pub fn answer(scenario: &Scenario, question: &Question) -> Result<Answer, NoAnswer> {
    let outcome = question.run(scenario, None);
    let symptom =
        question.symptom(scenario, &outcome).ok_or_else(|| no_answer(question, &outcome))?;
    let mut scenario = scenario.clone();
    let last_step = outcome.recording.step_at(symptom.event());
    drop(outcome);

    let budget = Budget::default();
    let shows = |smaller: &Scenario| {
        let outcome = question.run(smaller, Some(&symptom));
        budget.spend(outcome.inputs());
        question.find(&symptom, &outcome).is_some()
    };
    let mut prepared = scenario.clone();
    prepared.steps.truncate(last_step.map_or(0, |it| it + 1));
    edits::fix_ids(&mut prepared, question.message_id());
    name_deliveries(&mut prepared);
    if shows(&prepared) {
        scenario = prepared;
    }
    let message_id = question.message_id().map(Into::into);
    let routes = match &symptom {
        Symptom::Violation { violation, .. } => violation.checker == crate::expect::NAME,
        Symptom::Fact(_) => true,
    };
    let smallest = search(scenario, Keep { routes, message_id }, &budget, shows);
    // A promise that is broken before a panic would hide that.
    let unjudged = || question.find(&symptom, &question.run(&smallest, Some(&symptom)));
    let answer =
        Answer::of(smallest.clone(), question, |it| question.find(&symptom, it).or_else(unjudged));
    Ok(Answer { is_smallest: !budget.is_spent(), ..answer.expect("the search keeps the symptom") })
}

/// Has acks, nacks and rejects name their deliveries so that other steps can be removed.
fn name_deliveries(scenario: &mut Scenario) {
    for (index, settled) in play(scenario, Extent::Steps).0.settled {
        let op = &mut scenario.steps[index].op;
        op.set_settled(settled);
        // With fewer messages, competing consumers get other ones.
        op.anywhere().into_iter().for_each(|it| *it = true);
    }
}

impl Answer {
    /// The same answer with all of the user's text renamed. `None` if the symptom depends on that.
    pub fn anonymised(&self, question: &Question) -> Option<Self> {
        let mut renamed = Anonymised::of(&self.scenario);
        let question = question.renamed(|name| renamed.name_for(name));
        let scenario = renamed.scenario;
        let answer = Self::of(scenario.clone(), &question, |it| question.symptom(&scenario, it))?;
        (answer.checker == self.checker).then_some(Self { is_smallest: self.is_smallest, ..answer })
    }

    fn of(
        scenario: Scenario,
        question: &Question,
        find: impl Fn(&Outcome) -> Option<Symptom>,
    ) -> Option<Self> {
        let outcome = explain_up_to(&scenario, question.extent());
        let symptom = find(&outcome)?;
        let mut facts: Vec<_> =
            outcome.facts.iter().filter(|it| it.event <= symptom.event()).cloned().collect();
        let violation = if let Symptom::Violation { violation, .. } = &symptom {
            Some(violation)
        } else {
            None
        };
        facts.extend(violation.map(|it| last_words(it, &outcome)));
        let (timeline, checker) = (story::timeline(facts.iter()), violation.map(|it| it.checker));
        Some(Self { scenario, symptom: symptom.to_string(), timeline, is_smallest: true, checker })
    }
}

/// A violation, as the end of a timeline.
fn last_words(violation: &Violation, Outcome { recording, .. }: &Outcome) -> Fact {
    let (event, step) = (violation.event, recording.step_at(violation.event));
    let at_ms = recording.events.get(event).map_or(recording.duration_ms(), |it| it.at_ms);
    let subject =
        step.map_or("at the start:".into(), |it| format!("at `{}`:", recording.steps[it]));
    let predicate = violation.detail.clone();
    Fact { event, at_ms, step, kind: FactKind::Progress, subject, predicate, ids: [None, None] }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.symptom.lines().try_for_each(|line| writeln!(f, "# {line}"))?;
        if !self.is_smallest {
            writeln!(f, "# The search took too long and was stopped. Shrink this file to go on.")?;
        }
        writeln!(f, "{}", self.scenario)?;
        self.timeline.lines().try_for_each(|line| writeln!(f, "# {line}"))
    }
}

/// Says what happened instead.
fn no_answer(question: &Question, outcome: &Outcome) -> NoAnswer {
    const SHOWN: usize = 10;
    let mut text = match question {
        Question::Failure => "the scenario passes, so there is nothing to shrink".into(),
        _ => format!("nothing in the run shows that {question}"),
    };
    let stop = outcome.doubt.clone().or(outcome.violation.as_ref().map(Violation::to_string));
    if let Some(reason) = stop {
        text += &format!("\nthe model could not follow it to its end: {reason}");
    }
    if let Some(id) = question.message_id() {
        let mut own = outcome.facts.iter().filter(|it| it.is_about(id)).peekable();
        text += &match own.peek() {
            Some(_) => format!("\nthis is what became of it:\n{}", story::timeline(own).trim_end()),
            None => "\nthe broker accepted no message with that id".into(),
        };
    }
    let mishaps = outcome.mishaps();
    if !mishaps.is_empty() {
        text += "\nthese things did go wrong:";
        mishaps.iter().take(SHOWN).for_each(|it| text += &format!("\n  {it}"));
    }
    NoAnswer(text)
}
