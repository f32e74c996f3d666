//! Looking at a queue's ready messages, and then its held dead letters, without taking them.

use alloc::vec::Vec;
use core::ops::Range;

use super::backlog::{Backlog, State};
use super::delivery::Position;
use super::env::Env;
use super::found::{Browsed, Found};
use super::kind::stream::{Start, index};
use super::reason::Reason;
use crate::host::QueueEvent;

/// A place among those messages, which keeps its meaning while the queue changes.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    from: u64,
    skip: u64,
    /// In a stream, where it has yet to go.
    start: Option<Start>,
    is_past_ready: bool,
    /// The positions of the ready messages that it has shown, in order. One of them may die and be
    /// held before the cursor comes to the held ones.
    shown: Vec<Range<u64>>,
}

impl Cursor {
    pub fn skipping(skip: u64) -> Self {
        Self { skip, ..Self::default() }
    }

    pub(super) fn at(start: Start) -> Self {
        Self { start: Some(start), ..Self::default() }
    }

    /// As [`visit`](Self::visit), for a stream whose committed messages end before `end`.
    pub(super) fn visit_stream<T>(
        &mut self,
        end: u64,
        backlog: &mut Backlog,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        self.from = match self.start {
            None => self.from,
            Some(Start::Offset(offset)) => offset.min(end),
            Some(Start::Time { ms, end }) => match index::seek_time(backlog, ms, end, env) {
                Ok(offset) => offset,
                Err(_) => return Browsed::Reading,
            },
        };
        self.start = None;
        let position = match self.seek_ready(backlog, env) {
            Browsed::Found(position) if position.0 < end => position,
            Browsed::Reading => return Browsed::Reading,
            _ => return Browsed::End,
        };
        let Some(found) = Found::in_stream(backlog, position) else {
            backlog.want(position, env);
            return Browsed::Reading;
        };
        env.trace.emit(|| QueueEvent::Show(ready_before(backlog, position)));
        self.from += 1;
        Browsed::Found(look(found))
    }

    /// Shows `look` the next message, and moves on. `may_hold` says that the queue dead-letters.
    pub(super) fn visit<T>(
        &mut self,
        backlog: &mut Backlog,
        may_hold: bool,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let (position, reason) = match self.seek(backlog, env) {
            Browsed::Found(found) => found,
            Browsed::Reading => return Browsed::Reading,
            Browsed::End => return Browsed::End,
        };
        let Some(found) = Found::in_queue(backlog, position, env.now_ms) else {
            backlog.want(position, env);
            return Browsed::Reading;
        };
        env.trace.emit(|| {
            QueueEvent::Show(match reason {
                Some(_) => backlog.ready.count + backlog.held_before(position),
                None => ready_before(backlog, position),
            })
        });
        if may_hold && reason.is_none() {
            self.note_shown(position);
        }
        self.from += 1;
        Browsed::Found(look(found))
    }

    fn note_shown(&mut self, Position(position): Position) {
        match self.shown.last_mut() {
            Some(run) if run.end == position => run.end += 1,
            _ => self.shown.push(position..position + 1),
        }
    }

    fn has_shown(&self, Position(position): Position) -> bool {
        let index = self.shown.partition_point(|run| run.end <= position);
        self.shown.get(index).is_some_and(|run| run.contains(&position))
    }

    /// Moves to the next message, and says why it died if it is held.
    fn seek(
        &mut self,
        backlog: &mut Backlog,
        env: &mut Env,
    ) -> Browsed<(Position, Option<Reason>)> {
        if !self.is_past_ready {
            match self.seek_ready(backlog, env) {
                Browsed::Found(position) => return Browsed::Found((position, None)),
                Browsed::Reading => return Browsed::Reading,
                Browsed::End => (self.is_past_ready, self.from) = (true, 0),
            }
        }
        loop {
            let (position, reason) = match backlog.find_held(self.from, env) {
                Ok(Some(found)) => found,
                Ok(None) => return Browsed::End,
                Err(position) => {
                    self.from = position.0;
                    return Browsed::Reading;
                }
            };
            self.from = position.0;
            if !self.has_shown(position) {
                let Some(skip) = self.skip.checked_sub(1) else {
                    return Browsed::Found((position, Some(reason)));
                };
                self.skip = skip;
            }
            self.from += 1;
        }
    }

    /// Skipping needs no page in memory.
    fn seek_ready(&mut self, backlog: &mut Backlog, env: &mut Env) -> Browsed<Position> {
        while let Some(position) = backlog.first_ready_from(self.from) {
            let (start, count, end, is_known) = match backlog.find_page(position) {
                Some((key, page)) => {
                    let (head, end) =
                        (key + page.slots.head() as u64, key + page.slots.len() as u64);
                    // Until a page from a checkpoint is read, its transient messages look ready.
                    (head, page.slots.ready().count, end, Some(!page.is_uncounted()))
                }
                None => {
                    let (_, list) = backlog.list_at(position.0).expect("a page or a list has it");
                    let entry = list.entries_from(position.0).next().expect("an entry has it");
                    (entry.first, entry.ready.all.count, entry.end(), None)
                }
            };
            self.from = position.0;
            match is_known {
                _ if position.0 == start && count <= self.skip => {
                    (self.from, self.skip) = (end, self.skip - count)
                }
                None if !backlog.open_or_want(position.0, env) => return Browsed::Reading,
                None => {}
                Some(true) if self.skip > 0 => {
                    (self.from, self.skip) = (self.from + 1, self.skip - 1)
                }
                Some(_) => return Browsed::Found(position),
            }
        }
        Browsed::End
    }
}

fn ready_before(backlog: &Backlog, position: Position) -> u64 {
    let (key, page) = backlog.page(position);
    let near = (0..(position.0 - key) as usize).filter(|&at| page.slots.state(at) == State::Ready);
    let earlier = backlog.ready_pages.range(..key).map(|&key| backlog.totals_of(key).ready.count);
    earlier.sum::<u64>() + near.count() as u64
}
