//! The states of a page's messages as its entry holds them: in runs of equal ones.
//!
//! ```text
//! count << 3 | code          0 gone, 1 ready, 2 in back-off, 3 to 6 held for a reason
//! returns                    unless they are gone
//! body bytes << 1 | persistent   if they are in back-off or held
//! the end of the back-off    if they are in one
//! ```
//!
//! All are LEB128. The messages after the last run are ready and have never come back.

use alloc::vec;
use alloc::vec::Vec;

use super::slots::{MessageInfo, Slot, Slots, State};
use crate::queue::reason::Reason;
use crate::store::{Entry, Var};
use crate::tally::{Amount, Tally};
use crate::wire::{Field, Reader};

/// What the messages of a run have in common.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Run {
    state: State,
    returns: u16,
    info: MessageInfo,
    until_ms: u64,
}

const GONE: Run = Run {
    state: State::Gone,
    returns: 0,
    info: MessageInfo { body_bytes: 0, is_persistent: false },
    until_ms: 0,
};
const FIRST_HELD_CODE: u64 = 3;

/// The messages of a page that are ready, in back-off and held.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Amounts {
    pub ready: Amount,
    pub back_off: Amount,
    pub held: Amount,
}

/// A taken message is encoded as ready, which a restart makes it.
pub(super) fn encode(slots: &Slots) -> (Vec<u8>, Amounts) {
    let ready = Amount { all: slots.ready(), persistent: slots.persistent() };
    let mut amounts = Amounts { ready, ..Amounts::default() };
    let mut each = vec![GONE; slots.untouched()];
    for slot @ Slot { state, returns, .. } in slots.touched_from(0) {
        let (run, info) = (&mut each[usize::from(slot.index)], slot.info());
        *run = Run { returns, ..Run::default() };
        let amount = match state {
            State::BackOff => &mut amounts.back_off,
            State::Held(_) => &mut amounts.held,
            _ => {
                amounts.ready.all +=
                    if state == State::Taken { info.tally() } else { Tally::default() };
                continue;
            }
        };
        (run.state, run.info) = (state, info);
        *amount += info.amount();
        amounts.ready.persistent -= info.amount().persistent;
    }
    slots.back_offs().for_each(|(until_ms, index)| each[index].until_ms = until_ms);
    let len = each.iter().rposition(|run| *run != Run::default()).map_or(0, |last| last + 1);
    let mut bytes = Vec::new();
    for equal in each[..len].chunk_by(PartialEq::eq) {
        encode_run(equal[0], equal.len() as u64, &mut bytes);
    }
    (bytes, amounts)
}

fn encode_run(Run { state, returns, info, until_ms }: Run, count: u64, out: &mut Vec<u8>) {
    let size = (u64::from(info.body_bytes) << 1) | u64::from(info.is_persistent);
    let (code, fields) = match state {
        State::Gone => (0, 0),
        State::Ready | State::Taken => (1, 1),
        State::BackOff => (2, 3),
        State::Held(reason) => {
            (FIRST_HELD_CODE + u64::from(reason.stored(false).expect("it has died")), 2)
        }
    };
    Var((count << 3) | code).encode(out);
    [returns.into(), size, until_ms][..fields].iter().for_each(|&it| Var(it).encode(out));
}

fn decode_run(reader: &mut Reader) -> Option<(Run, usize)> {
    let mut number = || reader.read::<Var>().ok().map(|it| it.0);
    let (first, mut run) = (number()?, GONE);
    run.state = match first & 7 {
        0 => State::Gone,
        1 => State::Ready,
        2 => State::BackOff,
        code => {
            State::Held(Reason::of_stored((code - FIRST_HELD_CODE) as u8).filter(|it| !it.1)?.0)
        }
    };
    if run.state != State::Gone {
        run.returns = number()?.try_into().ok()?;
    }
    if let State::BackOff | State::Held(_) = run.state {
        let size = number()?;
        let body_bytes = (size >> 1).try_into().ok()?;
        run.info = MessageInfo { body_bytes, is_persistent: size & 1 == 1 };
    }
    if run.state == State::BackOff {
        run.until_ms = number()?;
    }
    Some((run, (first >> 3).try_into().ok()?))
}

/// The slots as the entry's changes have left them. `None` if they contradict its counts.
pub(super) fn decode(bytes: &[u8], entry: &Entry) -> Option<Slots> {
    let (mut reader, len, changes) = (Reader::new(bytes), entry.len as usize, entry.changes);
    let (mut touched, mut end) = (Vec::new(), 0_usize);
    let mut found = Amounts { ready: entry.ready, ..Amounts::default() };
    while !reader.is_empty() {
        let (Run { mut state, mut returns, info, until_ms }, count) = decode_run(&mut reader)?;
        let indices = end..end.checked_add(count).filter(|&end| end <= len)?;
        end = indices.end;
        match state {
            State::Gone => continue,
            State::BackOff | State::Held(_) if changes.is_recovered && !info.is_persistent => {
                continue;
            }
            State::BackOff if changes.have_back_offs_ended => state = State::Ready,
            State::Held(reason) if changes.are_held_revived => {
                returns = returns.saturating_add((reason == Reason::Rejected).into());
                state = State::Ready;
            }
            _ => {}
        }
        let MessageInfo { body_bytes, is_persistent } = info;
        for index in indices {
            match state {
                State::BackOff => found.back_off += info.amount(),
                State::Held(_) => found.held += info.amount(),
                _ => {}
            }
            let slot = Slot { index: index as u16, state, returns, body_bytes, is_persistent };
            touched.push((slot, until_ms));
        }
    }
    let is_sound = (found.back_off, found.held) == (entry.back_off, entry.held)
        && entry.count() <= (touched.len() + len - end) as u64;
    is_sound.then(|| Slots::restore(len, touched, end, entry.ready))
}

/// Converts the slots of formats 1 and 2: for each of the first messages, 0 if it is settled, and
/// else one more than its returns.
pub fn from_format_2(bytes: &[u8], len: u16) -> Option<Vec<u8>> {
    let (mut reader, mut runs) = (Reader::new(bytes), Vec::new());
    for _ in 0..len {
        if reader.is_empty() {
            break;
        }
        let run = match reader.read::<Var>().ok()?.0.checked_sub(1) {
            Some(returns) => Run { returns: returns.try_into().ok()?, ..Run::default() },
            None => GONE,
        };
        encode_run(run, 1, &mut runs);
    }
    Some(runs)
}
