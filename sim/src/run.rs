//! One run: play a scenario, survive what the core does, and judge the recording.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::history::History;
use crate::model::Hazards;
use crate::recording::Recording;
use crate::violation::Verdict;
use crate::{Hazard, Scenario, Violation, check, report, world};

/// What came of a run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The first promise that was broken, if any was.
    pub violation: Option<Violation>,
    pub(crate) recording: Recording,
    hazards: Hazards,
}

/// Plays a scenario against the real core under every checker. A panic becomes a violation.
pub fn run(scenario: &Scenario) -> Outcome {
    let mut recording = Recording::default();
    let played = contain(|| world::play(scenario, &mut recording)).map_err(|mut violation| {
        violation.event = recording.events.len().saturating_sub(1);
        violation
    });
    // What went wrong before a panic or a livelock is likely its cause.
    let mut hazards = Hazards::default();
    let judged = contain(|| check::judge(&History::of(&recording)).map(|met| hazards = met));
    Outcome { violation: judged.and(played).err().map(|violation| *violation), recording, hazards }
}

impl Outcome {
    /// For a run that the model cannot follow.
    pub(crate) fn unjudged(recording: Recording, violation: Option<Violation>) -> Self {
        Self { violation, recording, hazards: Hazards::default() }
    }

    /// A hash of what the core wrote to clients and to files, and of when.
    pub fn digest(&self) -> u64 {
        self.recording.digest()
    }

    /// How many inputs the core handled.
    pub fn inputs(&self) -> u64 {
        self.recording.inputs
    }

    /// Whether a run that passed was in this situation.
    pub fn has_met(&self, hazard: Hazard) -> bool {
        self.hazards.has(hazard)
    }

    /// How much virtual time passed.
    pub fn simulated_ms(&self) -> u64 {
        self.recording.duration_ms()
    }

    /// The steps, frames, faults and timers up to any violation, one to a line.
    pub fn trace(&self) -> String {
        report::trace(self)
    }

    /// The same as a self-contained page. `title` says which run this is.
    pub fn html(&self, title: &str) -> String {
        report::html(self, title)
    }
}

thread_local! {
    /// `Some` while this thread is inside `contain`, and then holds the last panic.
    static CAUGHT: RefCell<Option<Verdict>> = const { RefCell::new(None) };
}

/// Turns a panic in `work` into a violation, without printing it. Other panics are left alone.
pub(crate) fn contain(work: impl FnOnce() -> Verdict) -> Verdict {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let place = info.location().map_or_else(String::new, ToString::to_string);
            let detail = format!("something did: {:?}", info.payload_as_str().unwrap_or_default());
            let violation = Violation::new("panic", format!("Nothing panics at {place}"), detail);
            CAUGHT.with_borrow_mut(|caught| match caught {
                Some(verdict) => *verdict = Err(violation),
                None => previous(info),
            });
        }));
    });
    let outer = CAUGHT.replace(Some(Ok(())));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    match (result, CAUGHT.replace(outer)) {
        (Ok(verdict), _) | (Err(_), Some(verdict @ Err(_))) => verdict,
        (Err(payload), _) => panic::resume_unwind(payload),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_violation_that_names_its_place() {
        let violation = contain(|| panic!("broken invariant")).unwrap_err();
        assert!(violation.cause().starts_with("panic: Nothing panics at sim/src/run.rs:"));
        assert!(violation.detail.contains("broken invariant"));
    }
}
