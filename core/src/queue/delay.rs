//! Releasing delayed messages in the order in which they fall due.
//!
//! They lie in ordinary pages in the order in which they came. Memory holds one time for each
//! page, not for each message, so their number is limited by the disk.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::backlog::{Backlog, Position};
use super::content::Deadline;
use super::env::{Env, PageKey};
use super::slots::State;

/// For each page with a waiting message, a time before which none of them is due.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    order: BTreeSet<(Deadline, PageKey)>,
    bounds: BTreeMap<PageKey, Deadline>,
}

impl Schedule {
    /// Notes that the page holds a message that may be due as early as `due`.
    pub fn note(&mut self, key: PageKey, due: Deadline) {
        if self.bound(key).is_none_or(|bound| due < bound) {
            self.forget(key);
            self.bounds.insert(key, due);
            self.order.insert((due, key));
        }
    }

    pub fn bound(&self, key: PageKey) -> Option<Deadline> {
        self.bounds.get(&key).copied()
    }

    pub fn first(&self) -> Option<PageKey> {
        self.order.first().map(|&(_, key)| key)
    }

    fn forget(&mut self, key: PageKey) {
        if let Some(bound) = self.bounds.remove(&key) {
            self.order.remove(&(bound, key));
        }
    }

    /// When to look again. While the first page is being read, that depends on the disk.
    pub fn deadline_ms(&self, backlog: &Backlog) -> Option<u64> {
        let &(bound, key) = self.order.first()?;
        backlog.pages.get(&key).is_none_or(|page| !page.is_wanted()).then_some(bound)
    }

    /// Looks at the first page, if it may have something due. Returns at most `limit` messages of
    /// it that are due before those of any other page, in order.
    pub fn pop_due(
        &mut self,
        backlog: &mut Backlog,
        limit: usize,
        env: &mut Env,
    ) -> Option<Vec<Position>> {
        let &(_, key) = self.order.first().filter(|(bound, _)| *bound <= env.now_ms)?;
        let mut waiting = Vec::new();
        if let Some(page) = backlog.pages.get(&key) {
            if !page.is_resident() {
                backlog.want(Position(key), env);
                return None;
            }
            let ready =
                (0..page.slots.len()).filter(|&index| page.slots.state(index) == State::Ready);
            waiting.extend(ready.map(|index| (page.deadline(index), key + index as u64)));
        }
        self.forget(key);
        let horizon =
            self.order.first().copied().into_iter().fold((env.now_ms, u64::MAX), Ord::min);
        let mut due: Vec<_> = waiting.extract_if(.., |message| *message <= horizon).collect();
        due.sort_unstable();
        if let Some(&(next, _)) = due.get(limit).or_else(|| waiting.iter().min()) {
            self.note(key, next);
        }
        Some(due.into_iter().take(limit).map(|(_, position)| Position(position)).collect())
    }
}
