//! The messages of a backlog that wait for a time, or are held. Their state is kept with their pages,
//! and so goes to the disk with them.

use alloc::vec::Vec;

use super::Backlog;
use super::slots::State;
use crate::queue::delivery::Position;
use crate::queue::env::{Env, PageKey};
use crate::queue::reason::Reason;
use crate::steps;
use crate::store::{Changes, NEVER, Record, Var};

impl Backlog {
    #[inline]
    pub fn back_off_count(&self) -> u64 {
        self.set_aside.as_ref().map_or(0, |it| it.back_off)
    }

    #[inline]
    pub fn held_count(&self) -> u64 {
        self.set_aside.as_ref().map_or(0, |it| it.held)
    }

    /// The pages and lists in which a back-off ends or a delayed message is due, the earliest first.
    #[inline]
    pub fn wakes(&self) -> impl Iterator<Item = (u64, PageKey)> {
        self.set_aside.iter().flat_map(|it| it.wakes.iter().copied())
    }

    /// When to look at the first of those. While it is being read, that depends on the disk.
    #[inline]
    pub fn next_wake_ms(&self) -> u64 {
        self.wakes().next().filter(|&(_, key)| !self.is_wanted(key)).map_or(NEVER, |(ms, _)| ms)
    }

    /// The page that is first among those, if its time has come. `Err` while it must be read for.
    pub fn due_page(&mut self, env: &mut Env) -> Result<Option<PageKey>, ()> {
        loop {
            let Some((ms, key)) = self.wakes().next().filter(|&(ms, _)| ms <= env.now_ms) else {
                return Ok(None);
            };
            let Some(list) = self.lists.get(&key) else { return Ok(Some(key)) };
            let first = list.entries().find(|it| it.wake_ms == ms).expect("one is earliest").first;
            if !self.open_or_want(first, env) {
                return Err(());
            }
        }
    }

    /// Puts a taken message into a back-off that ends at `until_ms`, or holds it.
    pub fn set_aside(&mut self, position: Position, state: State, until_ms: u64, env: &mut Env) {
        if let Some(entry) = self.stored_entry(position) {
            env.log.append(match state {
                State::Held(reason) => {
                    Record::Death { entry, reason: reason.stored(true).expect("it has died") }
                }
                _ => Record::BackOff { entry, until_ms: Var(until_ms) },
            });
        }
        let key = self.page(position).0;
        self.change_page(key, |page| {
            page.slots.set_aside((position.0 - key) as usize, state, until_ms)
        });
        self.taken -= 1;
    }

    /// Takes a message that is in back-off or held. Returns when its back-off would have ended.
    pub fn take_set_aside(&mut self, position: Position) -> u64 {
        let key = self.page(position).0;
        self.taken += 1;
        self.change_page(key, |page| page.slots.take_set_aside((position.0 - key) as usize))
    }

    /// Makes all messages ready that are held, or else all that are in back-off.
    pub fn revive_all(&mut self, held: bool, env: &mut Env) {
        if (if held { self.held_count() } else { self.back_off_count() }) == 0 {
            return;
        }
        self.stored_id
            .into_iter()
            .for_each(|queue| env.log.append(Record::ReviveAll { queue, held }));
        steps::count(self.pages.len());
        for key in self.pages.keys().copied().collect::<Vec<_>>() {
            self.change_page(key, |page| page.slots.revive_all(held));
        }
        let changes =
            Changes { have_back_offs_ended: !held, are_held_revived: held, ..Changes::default() };
        self.change_lists(changes, env);
    }

    /// The first held message from `from` on, and why it died. If it may be in a list, this gives a
    /// position in that list to [`open`](Self::open), and no reason.
    pub fn held_from(&self, from: u64) -> Option<(Position, Option<Reason>)> {
        let with_held = &self.set_aside.as_ref()?.with_held;
        let around = with_held.range(..=from).next_back().into_iter();
        around.chain(with_held.range(from.saturating_add(1)..)).find_map(|&key| {
            let Some(page) = self.pages.get(&key) else {
                let entry = self.lists[&key].entries_from(from).find(|it| it.held.all.count > 0)?;
                return Some((Position(entry.first.max(from)), None));
            };
            let start = from.saturating_sub(key).min(page.slots.len() as u64) as usize;
            page.slots.touched_from(start).find_map(|slot| match slot.state {
                State::Held(reason) => Some((Position(key + u64::from(slot.index)), Some(reason))),
                _ => None,
            })
        })
    }

    /// As [`held_from`](Self::held_from), and opens lists until the message is known. `Err` while one
    /// must be read.
    pub fn find_held(
        &mut self,
        from: u64,
        env: &mut Env,
    ) -> Result<Option<(Position, Reason)>, Position> {
        loop {
            match self.held_from(from) {
                None => return Ok(None),
                Some((position, Some(reason))) => return Ok(Some((position, reason))),
                Some((position, None)) if !self.open_or_want(position.0, env) => {
                    return Err(position);
                }
                Some(_) => {}
            }
        }
    }

    /// How many held messages come before one that is in a page.
    pub fn held_before(&self, position: Position) -> u64 {
        let (key, page) = self.page(position);
        let near = page.slots.touched_from(0).filter(|it| {
            matches!(it.state, State::Held(_)) && key + u64::from(it.index) < position.0
        });
        let earlier = self.set_aside.iter().flat_map(|it| it.with_held.range(..key));
        earlier.map(|&key| self.totals_of(key).held).sum::<u64>() + near.count() as u64
    }
}
