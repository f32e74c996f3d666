//! Looking at a queue's ready messages, and then its held dead letters, without taking them.

use super::backlog::{Backlog, Position};
use super::slots::State;
use super::{Delivery, Env, Queue, Reason};
use crate::host::QueueEvent;
use crate::host::manage::Discard;

/// A place among those messages, which keeps its meaning while the queue changes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cursor {
    from: u64,
    skip: u64,
    is_past_ready: bool,
}

impl Cursor {
    pub fn skipping(skip: u64) -> Self {
        Self { skip, ..Self::default() }
    }

    /// Moves to the next message, and says why it died if it is held.
    fn seek(&mut self, queue: &Queue) -> Option<(Position, Option<Reason>)> {
        if !self.is_past_ready {
            if let Some(position) = self.seek_ready(&queue.backlog) {
                return Some((position, None));
            }
            (self.is_past_ready, self.from) = (true, 0);
        }
        let mut later = queue.dead_letters()?.held.letters.range(Position(self.from)..);
        let (&position, &reason) = later.nth(core::mem::take(&mut self.skip) as usize)?;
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
                    // Until an inherited page is read, its transient messages look ready.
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

impl Backlog {
    fn ready_before(&self, position: Position) -> u64 {
        let (key, page) = self.page(position);
        let near =
            (0..(position.0 - key) as usize).filter(|&at| page.slots.state(at) == State::Ready);
        let earlier = self.ready_pages.range(..key).map(|key| self.pages[key].slots.ready().count);
        earlier.sum::<u64>() + near.count() as u64
    }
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

impl Queue {
    pub fn browsable_messages(&self) -> u64 {
        self.ready_messages() + self.held_messages()
    }

    pub fn browse<T>(
        &mut self,
        cursor: &mut Cursor,
        look: impl FnOnce(Found) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let Some((position, reason)) = cursor.seek(self) else { return Browsed::End };
        let Some(delivery) = self.backlog.delivery(position) else {
            self.backlog.want(position, env);
            return Browsed::Reading;
        };
        if env.testimony.is_some() {
            let ahead = match self.dead_letters().filter(|_| reason.is_some()) {
                Some(it) => self.ready_messages() + it.held.count_before(position),
                None => self.backlog.ready_before(position),
            };
            self.witness(QueueEvent::Show(ahead), env);
        }
        cursor.from += 1;
        let left_ms = self.backlog.deadline(position).saturating_sub(env.now_ms);
        Browsed::Found(look(Found {
            delivery,
            due_in_ms: self.is_delay_queue().then_some(left_ms),
            held_as: reason.and_then(Reason::death),
            is_expired: left_ms == 0 && reason.is_none() && !self.is_delay_queue(),
        }))
    }

    /// Removes a message that has just been browsed.
    pub fn withdraw(&mut self, position: Position, env: &mut Env) {
        if self.dead_letters_mut().and_then(|it| it.held.letters.remove(&position)).is_none() {
            let weight = self.backlog.fetch(position, env).expect("it has just been browsed");
            self.backlog.take(position, weight);
        }
        self.backlog.settle(position, env);
        self.backlog.read_ahead(env);
    }
}
