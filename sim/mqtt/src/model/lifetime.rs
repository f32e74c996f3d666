//! How long a session lasts.

use crate::history::{Connection, History, NEVER, Session};

/// The earliest and the latest end of a session after this connection, or of `at_most_s` of it.
pub fn end_ms(it: &Connection, at_most_s: u32, history: &History) -> (u64, u64) {
    let (faults, first_s) = (&history.faults, it.spec().expiry_s);
    let last = it.disconnect.as_ref().filter(|last| last.sets_expiry && it.is_disconnected);
    let last_s = last.map_or(first_s, |it| it.expiry_s);
    // A broker that has lost the end of a connection counts from its own start.
    let (other_s, latest_ms) = match faults.may_undo(it.ended_ms) {
        true => (first_s, faults.settled_ms(it.ended_ms)),
        false => (last_s, it.ended_ms),
    };
    let [least_ms, most_ms] =
        [last_s.min(other_s), last_s.max(other_s)].map(|it| u64::from(it.min(at_most_s)) * 1000);
    let error_ms = faults.clock_error_ms();
    let earliest_ms = it.ended_ms + least_ms.saturating_sub(error_ms);
    (earliest_ms, if most_ms == 0 { it.ended_ms } else { latest_ms + most_ms + error_ms })
}

pub struct Presence {
    /// `None` if either will do.
    pub expected: Option<bool>,
    /// A CONNECT whose answer was lost may have begun a session, which the client would take for its old one.
    pub may_be_another: bool,
}

/// Whether this connection has found a session.
pub fn presence(connection: usize, history: &History) -> Presence {
    let now = &history.connections[connection];
    let client = now.spec().client;
    let earlier = history.connections[..connection].iter();
    let mut deciding = Vec::new();
    for it in earlier.filter(|it| it.is_of(client) && it.admitted_ms < NEVER) {
        deciding.retain(|_| it.answered_ms == NEVER);
        deciding.push(it);
    }
    let ends = || deciding.iter().map(|it| end_ms(it, u32::MAX, history));
    let is_kept = deciding.first().is_some_and(|it| {
        it.answered_ms < NEVER && !history.has_deletion(client, it.opened_ms, now.admitted_ms)
    });
    let expected = if now.spec().clean || ends().all(|it| it.1 <= now.admitted_ms) {
        Some(false)
    } else {
        (is_kept && ends().all(|it| it.0 > now.admitted_ms)).then_some(true)
    };
    let has_lost_answer = deciding.last().is_some_and(|it| it.answered_ms == NEVER);
    Presence { expected, may_be_another: expected.is_none() && has_lost_answer }
}

/// When the session may first have ended. A crash can bring it back, without what was published meanwhile.
pub fn unbroken_until_ms(session: &Session, history: &History) -> u64 {
    let connection = |at: usize| &history.connections[at];
    let lapses = session.connections.windows(2).filter_map(|pair| {
        let (earliest_ms, _) = end_ms(connection(pair[0]), u32::MAX, history);
        (earliest_ms <= connection(pair[1]).admitted_ms).then_some(earliest_ms)
    });
    let start_ms = connection(session.connections[0]).opened_ms;
    let deletions = history
        .deletions
        .iter()
        .filter(|it| it.client == session.client && it.answered_ms >= start_ms);
    lapses.chain(deletions.map(|it| it.asked_ms)).min().unwrap_or(NEVER)
}

/// By when this connection had got all that its session had at `after_ms`: it was idle for long enough.
pub fn drained_ms(it: &Connection, after_ms: u64, history: &History) -> Option<u64> {
    it.idle.iter().chain([&(it.idle_from_ms, NEVER)]).find_map(|&(from_ms, to_ms)| {
        let due_ms = history.faults.settled_ms(from_ms.max(after_ms));
        (due_ms < to_ms.min(it.left_ms).min(it.ended_ms)).then_some(due_ms)
    })
}
