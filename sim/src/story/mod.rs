//! What a run did to messages and to clients, in a user's words.

mod messages;
mod refusals;

use std::fmt::{self, Write};

use crate::model::code::CONNECTION_FORCED;
use crate::recording::Recording;
use crate::scenario::{ClientId, Scenario, Step};
pub(crate) use messages::Narrator;
pub(crate) use refusals::refusals;

/// One thing that happened.
#[derive(Debug, Clone)]
pub(crate) struct Fact {
    /// Its place in the recording.
    pub event: usize,
    pub at_ms: u64,
    /// The index of the step that caused it, or during which it happened.
    pub step: Option<usize>,
    pub kind: FactKind,
    /// A message, a client, a channel or the broker.
    pub subject: String,
    /// The rest of the sentence. It is the same whenever the same thing happens for the same reason.
    pub predicate: String,
    /// The `message-id` and the `correlation-id` of a message.
    pub ids: [Option<String>; 2],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum FactKind {
    /// The broker has closed a channel or a connection with this reply code.
    Error {
        client: ClientId,
        code: u16,
    },
    /// An operator is refused, a login is dropped, or a step has done nothing.
    Refusal,
    /// A message is discarded, by this queue or before it has reached any.
    Loss {
        queue: Option<String>,
    },
    DeadLetter,
    /// Anything else, which is worth telling only in a timeline.
    Progress,
}

impl Fact {
    /// Whether somebody who runs a scenario should hear of it.
    pub fn is_mishap(&self) -> bool {
        // A step has asked for each forced close.
        !matches!(
            self.kind,
            FactKind::DeadLetter
                | FactKind::Progress
                | FactKind::Error { code: CONNECTION_FORCED, .. }
        )
    }

    pub fn is_about(&self, id: &str) -> bool {
        self.ids.iter().flatten().any(|it| it == id)
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.predicate)
    }
}

/// One line for each kind of mishap, with the line of the step at which it first happened.
pub(crate) fn mishaps(facts: &[Fact], steps: &[Step]) -> Vec<String> {
    let mut mishaps: Vec<_> = facts.iter().filter(|it| it.is_mishap()).collect();
    mishaps.sort_by_key(|it| &it.predicate);
    let mut kinds: Vec<_> = mishaps.chunk_by(|a, b| a.predicate == b.predicate).collect();
    kinds.sort_by_key(|same| (same[0].step, same[0].event));
    let describe = |same: &[&Fact]| {
        let line = same[0].step.and_then(|index| steps[index].line.0);
        let place = line.map_or_else(String::new, |line| format!("line {line}: "));
        match same.len() {
            1 => format!("{place}{}", same[0]),
            count => format!("{place}{} ({count} times in all)", same[0]),
        }
    };
    kinds.into_iter().map(describe).collect()
}

/// Tells that the run ended before the scenario did, if it has.
pub(crate) fn untaken_steps(scenario: &Scenario, recording: &Recording) -> Option<Fact> {
    let event = recording.steps_end?.checked_sub(1)?;
    let step = recording.step_at(event).filter(|last| last + 1 < scenario.steps.len())?;
    Some(Fact {
        event,
        at_ms: recording.events[event].at_ms,
        step: Some(step),
        kind: FactKind::Refusal,
        subject: "the run".into(),
        predicate: "ends here, so the later steps are not taken".into(),
        ids: [None, None],
    })
}

/// The last `MAX_LINES` facts, each with its time.
pub(crate) fn timeline<'a>(facts: impl Iterator<Item = &'a Fact>) -> String {
    const MAX_LINES: usize = 40;
    let (facts, mut text) = (Vec::from_iter(facts), String::new());
    let skipped = facts.len().saturating_sub(MAX_LINES);
    if skipped > 0 {
        text = format!("{:>12}({skipped} earlier lines)\n", "");
    }
    for fact in &facts[skipped..] {
        writeln!(text, "{:>7} ms  {fact}", fact.at_ms).expect("a string takes any text");
    }
    text
}

fn quote(text: impl AsRef<[u8]>) -> String {
    format!("{:?}", String::from_utf8_lossy(text.as_ref()))
}
