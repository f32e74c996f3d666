//! One run: plays a scenario, catches any panic, and judges the recording.

use crate::history::History;
use crate::model::Hazards;
use crate::panics::catch_panic;
use crate::recording::Recording;
use crate::{Outcome, Scenario, check, world};

/// Plays a scenario against the real core under every checker. A panic becomes a violation.
pub fn run(scenario: &Scenario) -> Outcome {
    let mut recording = Recording::default();
    let played = catch_panic(|| world::play(scenario, &mut recording)).map_err(|mut violation| {
        violation.event = recording.events.len().saturating_sub(1);
        violation
    });
    // What went wrong before a panic or a livelock is likely its cause.
    let mut hazards = Hazards::default();
    let judged = catch_panic(|| check::judge(&History::of(&recording)).map(|met| hazards = met));
    Outcome { violation: judged.and(played).err().map(|violation| *violation), recording, hazards }
}
