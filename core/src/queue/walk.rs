//! Going through a queue's messages by position, whatever their state.
//!
//! A message keeps its position until it leaves. So a walk meets each once however the queue changes,
//! and another can go on from the spans that are left.

use alloc::collections::VecDeque;
use core::ops::Range;

use super::backlog::{Backlog, State, lane_start};
use super::delivery::Position;
use super::env::Env;
use super::found::{Browsed, Found};
use crate::host::QueueEvent;
use crate::host::manage::Spans;
use crate::marks::Mark;
use crate::steps;

#[derive(Debug)]
pub(crate) struct Walk {
    rest: VecDeque<Range<u64>>,
    /// It has asked for the pages that follow the one which ends here.
    read_ahead_until: u64,
}

impl Walk {
    pub fn over(spans: Spans) -> Self {
        Self { rest: spans.into(), read_ahead_until: 0 }
    }

    pub fn rest(&self) -> Spans {
        self.rest.iter().filter(|it| !it.is_empty()).cloned().collect()
    }

    /// Counts the message that was last shown among the rest again.
    pub fn step_back(&mut self) {
        self.rest.front_mut().expect("a message was shown").start -= 1;
    }

    /// Shows `look` the next message, and moves on. A stream gives the offsets that are `readable`.
    pub(super) fn visit<T>(
        &mut self,
        backlog: &mut Backlog,
        readable: Option<Range<u64>>,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let bounds = readable.clone().unwrap_or(0..u64::MAX);
        while let Some(span) = self.rest.front_mut() {
            steps::count(1);
            let next = first_from(backlog, span.start.max(bounds.start));
            let Some(at) = next.filter(|&it| it < span.end.min(bounds.end)) else {
                self.rest.pop_front();
                continue;
            };
            span.start = at;
            let position = Position(at);
            let Some((key, page)) = backlog.find_page(position) else {
                Mark::SearchOpenedList.hit();
                if !backlog.open_or_want(at, env) {
                    return Browsed::Reading;
                }
                continue;
            };
            let (index, page_end) = ((at - key) as usize, key + page.slots.len() as u64);
            if page.message(index).is_none() {
                // It was damaged while it was unacked, so only its consumer has it.
                if page.is_resident() && page.slots.state(index) == State::Taken {
                    span.start += 1;
                    continue;
                }
                Mark::SearchWaitedForRead.hit();
                backlog.want(position, env);
                return Browsed::Reading;
            }
            if self.read_ahead_until < page_end && page_end < span.end {
                self.read_ahead_until = page_end;
                backlog.read_ahead_from(page_end, env.memory.window_pages_among(1), env);
            }
            span.start += 1;
            env.trace.emit(|| QueueEvent::ShowAt {
                ahead: count_before(backlog, position),
                position: at,
            });
            let found = match readable {
                Some(_) => Found::in_stream(backlog, position),
                None => Found::in_queue(backlog, position, env.now_ms),
            };
            return Browsed::Found(look(found.expect("it is in memory")));
        }
        Browsed::End
    }
}

/// The positions of all that a queue holds, as far as they are before `end`.
pub(super) fn spans_of(backlog: &Backlog, end: u64) -> Spans {
    let spans = backlog
        .lanes
        .tails()
        .map(|tail| first_from(backlog, lane_start(tail)).unwrap_or(tail)..tail.min(end));
    spans.filter(|it| !it.is_empty()).collect()
}

/// The first position from `from` on that has a message, or that a list covers.
pub(super) fn first_from(backlog: &Backlog, from: u64) -> Option<u64> {
    let later = from.checked_add(1)?..;
    let pages = backlog.pages.range(..=from).next_back().into_iter();
    let in_page = pages.chain(backlog.pages.range(later.clone())).find_map(|(&key, page)| {
        let mut positions = from.max(key)..key + page.slots.len() as u64;
        positions.find(|at| page.slots.state((at - key) as usize) != State::Gone)
    });
    if in_page == Some(from) {
        return in_page;
    }
    let lists = backlog.lists.range(..=from).next_back().into_iter();
    let in_list = lists.chain(backlog.lists.range(later)).find_map(|(_, list)| {
        list.entries_from(from).find(|it| it.count() > 0).map(|it| it.first.max(from))
    });
    in_page.into_iter().chain(in_list).min()
}

fn count_before(backlog: &Backlog, position: Position) -> u64 {
    let (key, page) = backlog.page(position);
    let near = (0..(position.0 - key) as usize).filter(|&at| page.slots.state(at) != State::Gone);
    let in_pages: usize = backlog.pages.range(..key).map(|(_, it)| it.slots.live()).sum();
    let entries = backlog.lists.range(..key).flat_map(|(_, it)| it.entries());
    (near.count() + in_pages) as u64 + entries.map(|it| it.count()).sum::<u64>()
}
