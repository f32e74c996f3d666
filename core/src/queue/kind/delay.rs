//! The hidden queue of a delayed exchange. It has no consumers, and republishes its messages in the
//! order in which they fall due.
//!
//! They lie in ordinary pages in the order in which they came. Memory holds one time for each
//! page, not for each message, so their number is limited by the disk.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::message::Message;
use crate::queue::backlog::{Backlog, Deadline, NEVER, State};
use crate::queue::counts::Counts;
use crate::queue::delivery::Position;
use crate::queue::discard::Discarder;
use crate::queue::env::{Env, PageKey};
use crate::queue::feature::dead_letter::DeadLetters;
use crate::queue::reason::Reason;

#[derive(Debug, Default)]
pub(in crate::queue) struct Delay {
    pub schedule: Schedule,
    /// The messages that are due. They leave the way that dead letters do.
    pub due: DeadLetters,
}

impl Delay {
    pub fn admit(&mut self, message: Message, backlog: &mut Backlog, env: &mut Env) {
        let due_ms = env.now_ms + message.delay_ms();
        let position = backlog.push(0, message, due_ms, env);
        self.schedule.note(backlog.page(position).0, due_ms);
    }

    /// Sets the messages aside whose time has come.
    pub fn pump(
        &mut self,
        backlog: &mut Backlog,
        counts: &mut Counts,
        budget: &mut usize,
        env: &mut Env,
    ) {
        let mut queue = Discarder {
            backlog,
            counts,
            dead_letters: Some(&mut self.due),
            checks_ttl_first: false,
        };
        while *budget > 0
            && !queue.is_congested(env)
            && !queue.is_paused()
            && let Some(due) = self.schedule.pop_due(queue.backlog, *budget, env)
        {
            *budget -= due.len().max(1);
            for position in due {
                let info = queue.backlog.fetch(position, env).expect("the page is resident");
                queue.backlog.take(position, info);
                queue.discard(position, Reason::Due, env);
            }
        }
    }

    pub fn next_work_ms(&self, backlog: &Backlog) -> u64 {
        let release_ms = self.schedule.deadline_ms(backlog).filter(|_| !self.due.is_paused());
        release_ms.into_iter().chain(self.due.next_work_ms(backlog)).min().unwrap_or(NEVER)
    }

    pub fn finish_replay(&mut self, backlog: &Backlog) {
        backlog.pages.iter().for_each(|(&key, page)| self.schedule.note(key, page.earliest));
    }
}

/// For each page with a waiting message, a time before which none of them is due.
#[derive(Debug, Default)]
pub(in crate::queue) struct Schedule {
    order: BTreeSet<(Deadline, PageKey)>,
    bounds: BTreeMap<PageKey, Deadline>,
}

impl Schedule {
    /// Notes that the page holds a message that may be due as early as `due`.
    fn note(&mut self, key: PageKey, due: Deadline) {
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
    fn deadline_ms(&self, backlog: &Backlog) -> Option<u64> {
        let &(bound, key) = self.order.first()?;
        backlog.pages.get(&key).is_none_or(|page| !page.is_wanted()).then_some(bound)
    }

    /// Looks at the first page, if it may have something due. Returns at most `limit` messages of
    /// it that are due before those of any other page, in order.
    fn pop_due(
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
