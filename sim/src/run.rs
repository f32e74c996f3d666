//! One run: plays a scenario, catches any panic, and judges the recording.

use crate::history::History;
use crate::model::{Hazards, Model};
use crate::panics::catch_panic;
use crate::recording::{Recording, What};
use crate::story::{self, Narrator};
use crate::violation::Verdict;
use crate::world::{self, Extent};
use crate::{Outcome, Scenario, check, expect, model_limits};

/// Plays a scenario against the real core under every checker. A panic becomes a violation.
pub fn run(scenario: &Scenario) -> Outcome {
    let (recording, played) = play(scenario, Extent::Audit);
    let history = History::of(&recording);
    let (judged, hazards) = judge(&history, |_, _| {});
    // What went wrong before a panic or a livelock is likely its cause.
    let verdict = judged.and(played).and_then(|()| expect::judge(scenario, &history));
    let violation = verdict.err().map(|it| *it);
    drop(history);
    Outcome { hazards, ..Outcome::new(recording, violation) }
}

/// As [`run`], for a scenario that a person has written. The outcome also tells what was refused
/// or discarded, and says so if the model cannot judge the run.
pub fn explain(scenario: &Scenario) -> Outcome {
    explain_up_to(scenario, Extent::Audit)
}

pub(crate) fn explain_up_to(scenario: &Scenario, extent: Extent) -> Outcome {
    let (recording, played) = play(scenario, extent);
    let (history, mut narrator) = (History::of(&recording), Narrator::default());
    let (judged, hazards) = judge(&history, |event, model| narrator.watch(event, model));
    let (mut violation, mut doubt) = (None, None);
    for found in
        [judged, played, expect::judge(scenario, &history)].into_iter().filter_map(Result::err)
    {
        match model_limits::doubt(&found, &recording) {
            Some(reason) => doubt = doubt.or(Some(reason)),
            None => violation = violation.or(Some(*found)),
        }
    }
    let mut facts = [story::refusals(&history), narrator.facts].concat();
    facts.extend(story::untaken_steps(scenario, &recording));
    facts.sort_by_key(|it| it.event);
    drop(history);
    Outcome { doubt, facts, hazards, ..Outcome::new(recording, violation) }
}

/// What `leveret --record` would write of each broker in a run of `scenario`.
pub fn recordings(scenario: &Scenario) -> Vec<Vec<u8>> {
    let mut scenario = scenario.clone();
    scenario.settings.record = true;
    let events = play(&scenario, Extent::Audit).0.events.into_iter();
    events
        .filter_map(|it| if let What::Recorded(file) = it.what { Some(file) } else { None })
        .collect()
}

/// Plays a scenario, and judges only that the core neither panics nor goes on for ever.
pub(crate) fn play(scenario: &Scenario, extent: Extent) -> (Recording, Verdict) {
    let mut recording = Recording::default();
    let mut played = catch_panic(|| world::play(scenario, extent, &mut recording));
    if let Err(violation) = &mut played {
        violation.event = recording.events.len().saturating_sub(1);
    }
    (recording, played)
}

fn judge(history: &History<'_>, watch: impl FnMut(usize, &Model<'_>)) -> (Verdict, Hazards) {
    let mut hazards = Hazards::default();
    let verdict = catch_panic(|| check::judge_and_watch(history, watch).map(|met| hazards = met));
    (verdict, hazards)
}
