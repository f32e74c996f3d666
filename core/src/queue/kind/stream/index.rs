//! What a stream needs of its backlog, in which all messages are ready, in one lane, and have their
//! times of arrival as deadlines: finding a time, and dropping the oldest.

use core::ops::Range;

use crate::marks::Mark;
use crate::queue::backlog::{Backlog, MessageInfo};
use crate::queue::delivery::Position;
use crate::queue::env::Env;
use crate::steps;
use crate::tally::{Amount, Tally};

/// When a message arrived or, while it is on disk, when the first of its page or list did. Either
/// way no message before it arrived later.
pub(in crate::queue) fn arrival_bound_ms(backlog: &Backlog, position: Position) -> u64 {
    match backlog.find_page(position) {
        Some((key, page)) if page.is_resident() => page.deadline((position.0 - key) as usize),
        Some((_, page)) => page.earliest_deadline(),
        None => {
            let (_, list) = backlog.list_at(position.0).expect("a page or a list has it");
            list.entries_from(position.0).next().expect("an entry has it").earliest
        }
    }
}

/// The position after the last message before `end` that arrived before `ms`. `Err` names one that
/// has been asked for, after which this must be called again. That takes one read for each level
/// of lists, and one for a page.
pub(in crate::queue) fn seek_time(
    backlog: &mut Backlog,
    ms: u64,
    end: u64,
    env: &mut Env,
) -> Result<u64, Position> {
    let start = backlog.head().map_or(end, |head| head.0.min(end));
    let (mut low, mut high) = (start, end);
    while low < high {
        steps::count(1);
        let middle = low.midpoint(high);
        match backlog.first_ready_from(middle) {
            Some(it) if it.0 < end && arrival_bound_ms(backlog, it) < ms => low = it.0 + 1,
            _ => high = middle,
        }
    }
    if low > start && backlog.delivery(Position(low - 1)).is_none() {
        backlog.want(Position(low - 1), env);
        return Err(Position(low - 1));
    }
    Ok(low)
}

/// The positions and the messages of the first page, or of the first entry of a list.
pub(in crate::queue) fn first_run(backlog: &Backlog) -> Option<(Range<u64>, Tally)> {
    let &key = backlog.ready_pages.first()?;
    Some(match backlog.pages.get(&key) {
        Some(page) => (key..key + page.slots.len() as u64, page.slots.ready()),
        None => backlog.lists[&key].entries().map(|it| (key..it.end(), it.ready.all)).next()?,
    })
}

/// Forgets the messages before `end`. If that is within a page, the page must be in memory, or else
/// `body_bytes` the size of all that goes. It may not be within a list's entry.
pub(in crate::queue) fn drop_before(
    backlog: &mut Backlog,
    end: u64,
    body_bytes: Option<u64>,
    env: &mut Env,
) {
    let old_bytes = backlog.ready.bytes;
    while let Some((run, _)) = first_run(backlog).filter(|(run, _)| run.start < end) {
        steps::count(1);
        if backlog.lists.contains_key(&run.start) {
            if run.end > end {
                return;
            }
            backlog.drop_first_entry(run.start, env);
        } else if run.end <= end {
            backlog.change_page(run.start, |page| page.slots.purge());
        } else {
            let left_bytes =
                body_bytes.map(|it| it.saturating_sub(old_bytes - backlog.ready.bytes));
            return drop_within(backlog, run.start, (end - run.start) as usize, left_bytes);
        }
    }
}

fn drop_within(backlog: &mut Backlog, key: u64, end: usize, body_bytes: Option<u64>) {
    backlog.change_page(key, |page| {
        let mut gone = Amount::default();
        if page.is_resident() {
            let messages = page.ready_from(0).take_while(|&(index, _)| index < end);
            messages.for_each(|(_, message)| gone += MessageInfo::of(message).amount());
        } else {
            // Only a replay comes here. The page is counted afresh when it is read.
            Mark::StreamTrimReplayedOnDisk.hit();
            let bytes = body_bytes.expect("it is given for a page on disk");
            let tally = Tally { count: page.slots.ready_before(end) as u64, bytes };
            gone = Amount { all: tally, persistent: tally };
        }
        page.slots.drop_before(end, gone);
    });
}
