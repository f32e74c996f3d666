//! Looking at a queue's ready messages without taking them.

use super::backlog::{Backlog, Position};
use super::slots::State;
use super::{Delivery, Env, Queue};
use crate::host::Deed;

/// A place among the ready messages, which keeps its meaning while the queue changes.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cursor {
    from: u64,
    skip: u64,
}

impl Cursor {
    pub fn skipping(skip: u64) -> Self {
        Self { from: 0, skip }
    }

    /// Moves to the next message. Skipping needs no page in memory.
    fn seek(&mut self, backlog: &Backlog) -> Option<Position> {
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

impl Queue {
    /// `look` is also told how long a delayed message has yet to wait.
    pub fn browse<T>(
        &mut self,
        cursor: &mut Cursor,
        look: impl FnOnce(Delivery, Option<u64>) -> T,
        env: &mut Env,
    ) -> Browsed<T> {
        let Some(position) = cursor.seek(&self.backlog) else { return Browsed::End };
        let Some(delivery) = self.backlog.delivery(position) else {
            self.backlog.want(position, env);
            return Browsed::Reading;
        };
        if env.testimony.is_some() {
            self.witness(Deed::Show(self.backlog.ready_before(position)), env);
        }
        cursor.from += 1;
        let due_in_ms = self
            .is_delay_queue()
            .then(|| self.backlog.deadline(position).saturating_sub(env.now_ms));
        Browsed::Found(look(delivery, due_in_ms))
    }

    pub fn withdraw(&mut self, position: Position, env: &mut Env) {
        let weight = self.backlog.fetch(position, env).expect("it has just been browsed");
        self.backlog.take(position, weight);
        self.backlog.settle(position, env);
        self.backlog.read_ahead(env);
    }
}
