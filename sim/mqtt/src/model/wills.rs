//! When a will may be published, and by when it must be. With those two times it is a message like any other.

use leveret_sim_kit::Marks;

use super::lifetime;
use crate::history::{History, NEVER};
use crate::marks::Mark;

pub fn set_times(history: &mut History, marks: &mut Marks<Mark>) {
    for at in 0..history.connections.len() {
        let it = &history.connections[at];
        if let Some(will) = it.will.filter(|_| it.admitted_ms < NEVER && it.ended_ms < NEVER) {
            let times = times(at, history, marks);
            (history.messages[will].sent_ms, history.messages[will].acked_ms) = times;
        }
    }
}

fn times(at: usize, history: &History, marks: &mut Marks<Mark>) -> (u64, u64) {
    let (it, faults) = (&history.connections[at], &history.faults);
    let (client, is_answered) = (it.spec().client, it.answered_ms < NEVER);
    let is_withdrawn =
        it.is_disconnected && it.disconnect.as_ref().is_some_and(|it| !it.keeps_will);
    if is_withdrawn && !faults.may_undo(it.ended_ms) {
        return (NEVER, NEVER);
    }
    let (due_ms, latest_ms) = lifetime::end_ms(it, it.spec().will_delay_s, history);
    let later = || {
        history.connections[at + 1..].iter().filter(|it| it.is_of(client) && it.admitted_ms < NEVER)
    };
    // The end of its session cuts its delay short.
    let cleaned = later()
        .filter(|it| it.spec().clean || it.spec().expiry_s < u32::MAX && it.answered_ms == NEVER);
    let deleted =
        history.deletions.iter().filter(|d| d.client == client && d.answered_ms >= it.opened_ms);
    let ends = cleaned.map(|it| it.admitted_ms).chain(deleted.map(|d| d.asked_ms.max(it.ended_ms)));
    let earliest_ms = ends.fold(due_ms, u64::min);
    if later().any(|next| next.has_session && next.admitted_ms < earliest_ms) {
        marks.insert(Mark::WillCancelled);
        return (NEVER, NEVER);
    }
    // Only a persistent session's CONNACK waits for a commit.
    let is_stored = (is_answered && it.spec().expiry_s > 0) || !faults.may_undo(it.admitted_ms);
    let may_be_cancelled =
        later().next().is_some_and(|it| !it.spec().clean && it.admitted_ms < latest_ms);
    let is_owed = is_stored && !is_withdrawn && !may_be_cancelled;
    (earliest_ms, if is_owed { faults.settled_ms(latest_ms) } else { NEVER })
}
