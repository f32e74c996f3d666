//! What a user asks about, and how to tell that a smaller scenario shows the same.

use std::collections::BTreeSet;
use std::fmt;

use crate::history::History;
use crate::panics::PANIC;
use crate::run::{explain_up_to, play};
use crate::scenario::{ClientId, Op, Scenario};
use crate::story::{self, Fact, FactKind};
use crate::world::Extent;
use crate::{Outcome, Violation, expect};

/// The incident to explain.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Question {
    /// A broken promise, a panic or a failed `expect`.
    Failure,
    /// The message with this `message-id` or `correlation-id` was discarded.
    Discarded(String),
    /// It died in a queue that has a dead-letter exchange.
    DeadLettered(String),
    /// This queue discarded some message.
    DiscardedFrom(String),
    /// A channel or a connection was closed with this reply code. The `client` is a name in the
    /// scenario, a connection's name, a user or an address.
    Error { code: u16, client: Option<String> },
}

impl Question {
    pub(super) fn message_id(&self) -> Option<&str> {
        match self {
            Self::Discarded(id) | Self::DeadLettered(id) => Some(id),
            _ => None,
        }
    }

    /// The same question about a scenario with other names, and with only the clients concerned.
    pub(super) fn renamed(&self, mut rename: impl FnMut(&str) -> String) -> Self {
        match self {
            Self::Failure => Self::Failure,
            Self::Discarded(id) => Self::Discarded(rename(id)),
            Self::DeadLettered(id) => Self::DeadLettered(rename(id)),
            Self::DiscardedFrom(queue) => Self::DiscardedFrom(rename(queue)),
            &Self::Error { code, .. } => Self::Error { code, client: None },
        }
    }

    /// Whether `fact` is what is asked about, whichever client it concerns.
    fn fits(&self, fact: &Fact) -> bool {
        match (self, &fact.kind) {
            (Self::Discarded(id), FactKind::Loss { .. })
            | (Self::DeadLettered(id), FactKind::DeadLetter) => fact.is_about(id),
            (Self::DiscardedFrom(name), FactKind::Loss { queue }) => queue.as_ref() == Some(name),
            (Self::Error { code, .. }, FactKind::Error { code: got, .. }) => code == got,
            _ => false,
        }
    }

    /// The audit may break a promise, but what it discards is no answer.
    pub(super) fn extent(&self) -> Extent {
        if *self == Self::Failure { Extent::Audit } else { Extent::Steps }
    }

    /// Judges no more than the answer needs, which may be less once the symptom is known.
    pub(super) fn run(&self, scenario: &Scenario, symptom: Option<&Symptom>) -> Outcome {
        let without_model = || {
            let (recording, played) = play(scenario, Extent::Steps);
            let facts = story::refusals(&History::of(&recording));
            let panic = played.err().filter(|it| it.checker == PANIC).map(|it| *it);
            Outcome { facts, ..Outcome::new(recording, panic) }
        };
        let with_model = || explain_up_to(scenario, self.extent());
        match (self, symptom) {
            (Self::Error { .. }, _) | (_, Some(Symptom::Violation { is_core_panic: true, .. })) => {
                without_model()
            }
            (Self::Failure, None) => {
                Some(without_model()).filter(|it| it.violation.is_some()).unwrap_or_else(with_model)
            }
            _ => with_model(),
        }
    }

    /// The first thing in a run of `scenario` that is asked about.
    pub(super) fn symptom(&self, scenario: &Scenario, outcome: &Outcome) -> Option<Symptom> {
        if *self == Self::Failure {
            let violation = outcome.violation.clone()?;
            return Some(Symptom::of_violation(violation, outcome));
        }
        let is_by_client = |fact: &Fact| match (self, &fact.kind) {
            (Self::Error { client: Some(name), .. }, &FactKind::Error { client, .. }) => {
                is_called(client, name, scenario)
            }
            _ => true,
        };
        let found = outcome.facts.iter().find(|it| self.fits(it) && is_by_client(it))?;
        Some(Symptom::Fact(found.clone()))
    }

    /// `symptom` as this outcome shows it, if it does.
    pub(super) fn find(&self, symptom: &Symptom, outcome: &Outcome) -> Option<Symptom> {
        match symptom {
            Symptom::Fact(wanted) => {
                let is_same = |it: &&Fact| self.fits(it) && it.predicate == wanted.predicate;
                outcome.facts.iter().find(is_same).cloned().map(Symptom::Fact)
            }
            Symptom::Violation { violation: wanted, reasons: wanted_reasons, .. } => {
                let violation =
                    outcome.violation.clone().filter(|it| it.cause() == wanted.cause())?;
                // Any empty scenario fails an expectation, so it must fail with the same finding
                // and for the same reasons.
                let is_same = violation.checker != expect::NAME
                    || (&violation.detail, &reasons(&violation, outcome))
                        == (&wanted.detail, wanted_reasons);
                is_same.then(|| Symptom::of_violation(violation, outcome))
            }
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failure => f.write_str("a promise or an expectation is broken"),
            Self::Discarded(id) => write!(f, "the message {id:?} is discarded"),
            Self::DeadLettered(id) => write!(f, "the message {id:?} is dead-lettered"),
            Self::DiscardedFrom(queue) => write!(f, "queue {queue:?} discards a message"),
            Self::Error { code, client: Some(name) } => {
                write!(f, "the client {name:?} gets a {code}")
            }
            Self::Error { code, client: None } => write!(f, "a client gets a {code}"),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Symptom {
    Violation {
        violation: Violation,
        /// For a failed expectation, the mishaps that may explain it.
        reasons: BTreeSet<String>,
        /// It is a panic during the scenario's own steps, which takes no model to see.
        is_core_panic: bool,
    },
    Fact(Fact),
}

impl Symptom {
    fn of_violation(violation: Violation, outcome: &Outcome) -> Self {
        let is_core_panic = violation.checker == PANIC && outcome.recording.steps_end.is_none();
        Self::Violation { reasons: reasons(&violation, outcome), violation, is_core_panic }
    }

    pub fn event(&self) -> usize {
        match self {
            Self::Violation { violation, .. } => violation.event,
            Self::Fact(fact) => fact.event,
        }
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Violation { violation, .. } => violation.fmt(f),
            Self::Fact(fact) => fact.fmt(f),
        }
    }
}

/// The losses of the queue whose depth was expected, or if there are none, all mishaps so far.
fn reasons(violation: &Violation, outcome: &Outcome) -> BTreeSet<String> {
    let step = outcome.recording.step_at(violation.event).map(|it| &outcome.recording.steps[it].op);
    let earlier = outcome.facts.iter().filter(|it| it.event < violation.event);
    let mishaps = earlier.filter(|it| it.is_mishap() || it.kind == FactKind::DeadLetter);
    let is_own = |fact: &&Fact| match step {
        Some(Op::ExpectDepth(it)) => fact.predicate.contains(&format!("queue {:?}", it.queue)),
        _ => false,
    };
    let has_own = mishaps.clone().any(|it| is_own(&it));
    mishaps.filter(|it| !has_own || is_own(it)).map(|it| it.predicate.clone()).collect()
}

fn is_called(client: ClientId, name: &str, scenario: &Scenario) -> bool {
    let connects = scenario.steps.iter().filter(|it| it.is_by(client));
    let mut connects =
        connects.filter_map(|it| if let Op::Connect(it) = &it.op { Some(it) } else { None });
    ClientId::of_name(name) == Some(client)
        || connects.any(|it| {
            let host = it.address.as_deref().and_then(|it| it.rsplit_once(':')).map(|it| it.0);
            let user = it.user.as_deref().or(Some("guest"));
            [it.name.as_deref(), user, it.address.as_deref(), host].contains(&Some(name))
        })
}
