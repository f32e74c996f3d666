//! The broker ends a connection only for a reason, tells that reason, and keeps to the keep-alive.

use leveret_sim_kit::{Marks, Verdict, require};

use crate::codec::V5;
use crate::history::{Connection, History, NEVER, SETTLE_MS};
use crate::marks::Mark;
use crate::scenario::Settings;

const CHECKER: &str = "closes";
const HANDSHAKE_MS: u64 = 10_000;
const KEEP_ALIVE_TIMEOUT: u8 = 0x8D;
const TAKEN_OVER: u8 = 0x8E;
/// With the code of a CONNACK before version 5, where there is one.
const SHUTTING_DOWN: &[u8] = &[0x8B, 0x88, 3];
const NO_ROOM: &[u8] = &[0x97, 3];
const DELETED: &[u8] = &[0x98];

pub(super) fn check(
    history: &History,
    now_ms: u64,
    settings: &Settings,
    marks: &mut Marks<Mark>,
) -> Verdict {
    let all = history.connections.iter().enumerate();
    for (at, it) in all.filter(|(_, it)| it.connect.is_some() || it.wrong.is_some()) {
        let (faults, ended_ms) = (&history.faults, it.ended_ms);
        require!(
            it.connect.is_some() || it.admitted_ms == NEVER,
            "A wrong CONNECT is refused",
            "connection {at} is admitted"
        );
        require!(
            ended_ms.min(now_ms)
                <= faults.settled_ms(silent_ms(it, it.heard_ms.max(it.resumed_ms))),
            "A silent client is closed after one and a half keep-alives",
            "connection {at} is last heard at {} ms, and ends at {ended_ms} ms",
            it.heard_ms
        );
        if ended_ms == NEVER {
            continue;
        }
        let codes = reasons(at, history, settings);
        let is_own =
            it.has_hung_up || it.is_disconnected || (it.wrong.is_some() && it.connect.is_none());
        let is_late = it.admitted_ms == NEVER && ended_ms >= it.opened_ms + HANDSHAKE_MS;
        let is_down = faults.has_crash(ended_ms, ended_ms)
            || faults.shutdowns_ms.iter().any(|&ms| (it.opened_ms..=ended_ms).contains(&ms));
        require!(
            it.last_code.map_or(is_own || is_late || is_down || !codes.is_empty(), |code| codes
                .contains(&code)),
            "A connection is closed only for a reason, and with its code",
            "connection {at} ends at {ended_ms} ms with {:x?}, and not one of {codes:x?}",
            it.last_code
        );
        let must_tell = match &it.connect {
            Some(spec) => spec.version == V5.into() && it.answered_ms < NEVER && !is_own,
            None => it.wrong.is_some_and(|(_, must_answer)| must_answer),
        };
        let is_undisturbed = !faults.has_crash(ended_ms, ended_ms)
            && !it.has_stopped_reading
            && faults.settled_ms(ended_ms) == ended_ms + SETTLE_MS;
        require!(
            it.last_code.is_some() || !(must_tell && it.has_seen_close && is_undisturbed),
            "A client is told why it is closed, where its version allows",
            "connection {at} ends at {ended_ms} ms without one of {codes:x?}"
        );
        match it.last_code {
            Some(TAKEN_OVER) => marks.insert(Mark::TakenOver),
            Some(KEEP_ALIVE_TIMEOUT) => marks.insert(Mark::TimedOut),
            Some(_) if it.wrong.is_some() => marks.insert(Mark::WrongAnswered),
            _ => {}
        }
    }
    Ok(())
}

/// When its keep-alive ran out.
fn silent_ms(it: &Connection, since_ms: u64) -> u64 {
    let spec = it.connect.as_ref().filter(|spec| spec.keep_alive_s > 0 && it.admitted_ms < NEVER);
    spec.map_or(NEVER, |spec| since_ms + u64::from(spec.keep_alive_s) * 1500)
}

fn reasons(at: usize, history: &History, settings: &Settings) -> Vec<u8> {
    let it = &history.connections[at];
    let (client, span) = (it.connect.as_ref().map(|it| it.client), it.opened_ms..=it.ended_ms);
    let mut later = history.connections[at + 1..].iter();
    let reasons: [(bool, &[u8]); _] = [
        (true, it.wrong.map_or(&[], |(codes, _)| codes)),
        (silent_ms(it, it.heard_ms) <= it.ended_ms, &[KEEP_ALIVE_TIMEOUT]),
        (
            client.is_some_and(|id| {
                later.any(|next| next.is_of(id) && span.contains(&next.opened_ms))
            }),
            &[TAKEN_OVER],
        ),
        (client.is_some_and(|id| history.has_deletion(id, it.opened_ms, it.ended_ms)), DELETED),
        (history.faults.shutdowns_ms.iter().any(|ms| span.contains(ms)), SHUTTING_DOWN),
        (settings.is_tight() && client.is_some(), NO_ROOM),
    ];
    reasons.into_iter().filter(|it| it.0).flat_map(|it| it.1).copied().collect()
}
