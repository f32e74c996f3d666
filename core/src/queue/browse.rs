//! Looking at a queue's ready messages, and then its held dead letters, without taking them.

use alloc::vec::Vec;
use core::ops::Range;

use super::backlog::{Backlog, State};
use super::delivery::{Delivery, Position};
use super::env::Env;
use super::feature::held::Held;
use super::reason::Reason;
use crate::host::QueueEvent;
use crate::host::manage::Discard;

/// A place among those messages, which keeps its meaning while the queue changes.
#[derive(Debug, Default)]
pub(crate) struct Cursor {
    from: u64,
    skip: u64,
    is_past_ready: bool,
    /// The positions of the ready messages that it has shown, in order. One of them may die and be
    /// held before the cursor comes to the held ones.
    shown: Vec<Range<u64>>,
}

impl Cursor {
    pub fn skipping(skip: u64) -> Self {
        Self { skip, ..Self::default() }
    }

    /// Shows `look` the next message, and moves on. `is_delay_queue` tells what its deadline means.
    pub(super) fn visit<T>(
        &mut self,
        backlog: &mut Backlog,
        held: Option<&Held>,
        is_delay_queue: bool,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let Some((position, reason)) = self.seek(backlog, held) else { return Browsed::End };
        let Some(delivery) = backlog.delivery(position) else {
            backlog.want(position, env);
            return Browsed::Reading;
        };
        env.trace.emit(|| {
            QueueEvent::Show(match held.filter(|_| reason.is_some()) {
                Some(held) => backlog.ready.count + held.count_before(position),
                None => ready_before(backlog, position),
            })
        });
        if held.is_some() && reason.is_none() {
            self.note_shown(position);
        }
        self.from += 1;
        let left_ms = backlog.deadline(position).saturating_sub(env.now_ms);
        Browsed::Found(look(Found {
            delivery,
            due_in_ms: is_delay_queue.then_some(left_ms),
            held_as: reason.and_then(Reason::death),
            is_expired: left_ms == 0 && reason.is_none() && !is_delay_queue,
        }))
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
        backlog: &Backlog,
        held: Option<&Held>,
    ) -> Option<(Position, Option<Reason>)> {
        if !self.is_past_ready {
            if let Some(position) = self.seek_ready(backlog) {
                return Some((position, None));
            }
            (self.is_past_ready, self.from) = (true, 0);
        }
        let skip = core::mem::take(&mut self.skip) as usize;
        let later = held?.letters.range(Position(self.from)..);
        let (&position, &reason) = later.filter(|&(&it, _)| !self.has_shown(it)).nth(skip)?;
        self.from = position.0;
        Some((position, Some(reason)))
    }

    /// Skipping needs no page in memory.
    fn seek_ready(&mut self, backlog: &Backlog) -> Option<Position> {
        let first = backlog.pages.range(..=self.from).next_back().map_or(0, |(&key, _)| key);
        for &key in backlog.ready_pages.range(first..) {
            let slots = &backlog.pages[&key].slots;
            if key >= self.from && slots.ready().count <= self.skip {
                self.skip -= slots.ready().count;
            } else {
                let start = slots.head().max(self.from.saturating_sub(key) as usize);
                for index in
                    (start..slots.len()).filter(|&index| slots.state(index) == State::Ready)
                {
                    // Until a page from a checkpoint is read, its transient messages look ready.
                    if self.skip == 0 || backlog.pages[&key].is_uncounted() {
                        self.from = key + index as u64;
                        return Some(Position(self.from));
                    }
                    self.skip -= 1;
                }
            }
            self.from = self.from.max(key + slots.len() as u64);
        }
        None
    }
}

fn ready_before(backlog: &Backlog, position: Position) -> u64 {
    let (key, page) = backlog.page(position);
    let near = (0..(position.0 - key) as usize).filter(|&at| page.slots.state(at) == State::Ready);
    let earlier =
        backlog.ready_pages.range(..key).map(|key| backlog.pages[key].slots.ready().count);
    earlier.sum::<u64>() + near.count() as u64
}

#[derive(Debug)]
pub(crate) enum Browsed<T> {
    Found(T),
    /// The message is on its way from the disk.
    Reading,
    End,
}

/// A message that browsing has come to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Found<'a> {
    pub delivery: Delivery<'a>,
    /// How long a delayed message has yet to wait.
    pub due_in_ms: Option<u64>,
    /// Why a held dead letter died.
    pub held_as: Option<Discard>,
    /// Its time is up, and it only waits for those ahead of it to leave.
    pub is_expired: bool,
}
