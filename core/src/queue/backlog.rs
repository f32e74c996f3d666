//! All of one queue's messages, ready and taken, in delivery order.
//!
//! A message keeps its [`Position`] from publish to settlement, and stays in its page while it is
//! unacked. So a requeue is a change of state: it moves nothing and cannot change the order.
//! Every change to a persistent message is journalled here.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;

use super::content::{Deadline, NEVER};
use super::env::{Env, PageKey};
use super::page::Page;
use super::slots::{Tally, Weight};

use crate::message::Message;
use crate::store::{Record, StoredEntry, StoredId, Var};

/// A message's place in its queue: its lane in the top byte, then a serial number. Lower lanes are
/// delivered first, which is all there is to priorities.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub u64);

pub(super) const LANE_SHIFT: u32 = 56;

/// A message on its way out.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Delivery<'a> {
    pub position: Position,
    pub message: Message<'a>,
    pub redelivered: bool,
    /// The `x-delivery-count` to add, unless it is 0.
    pub count: u16,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    /// Set if persistent messages must survive a restart.
    pub stored_id: Option<StoredId>,
    pub pages: BTreeMap<PageKey, Box<Page>>,
    /// The pages that have a ready message.
    pub ready_pages: BTreeSet<PageKey>,
    /// The pages whose messages are in memory.
    pub resident_pages: BTreeSet<PageKey>,
    /// The next position of each lane that has been used.
    tails: Vec<u64>,
    pub ready: Tally,
    pub taken: u64,
    /// Whether any message has had a deadline.
    pub has_deadlines: bool,
}

impl Backlog {
    /// The next position in the lane of `position`.
    #[inline]
    pub fn tail(&mut self, position: u64) -> &mut u64 {
        let lane = position >> LANE_SHIFT;
        let found = self.tails.iter().position(|tail| tail >> LANE_SHIFT == lane);
        let index = found.unwrap_or_else(|| {
            self.tails.push(lane << LANE_SHIFT);
            self.tails.len() - 1
        });
        &mut self.tails[index]
    }

    pub fn is_tail(&self, position: u64) -> bool {
        self.tails.contains(&position)
    }

    /// Adds a message, whose own record is in the journal already if it needs one.
    #[inline]
    pub fn push(
        &mut self,
        lane: u8,
        message: Message,
        deadline: Deadline,
        env: &mut Env,
    ) -> Position {
        let position = *self.tail(u64::from(lane) << LANE_SHIFT);
        if let Some(queue) = self.stored_id.filter(|_| message.is_persistent()) {
            let deadline_ms = Var(deadline.wrapping_add(1));
            env.record(Record::Enqueue { queue, position: Var(position), deadline_ms });
        }
        self.push_at(position, message, deadline, env);
        Position(position)
    }

    /// `position` lies beyond the tail of its lane only in a replay, where transient messages
    /// have left gaps.
    #[inline]
    pub fn push_at(&mut self, position: u64, message: Message, deadline: Deadline, env: &Env) {
        *self.tail(position) = position + 1;
        self.has_deadlines |= deadline != NEVER;
        self.ready += Weight::of(message).tally();
        if let Some((&key, page)) = self.pages.range_mut(..position).next_back()
            && let gap = position - key - page.slots.len() as u64
            && page.accepts(gap, message, env.page_bytes)
        {
            if !page.has_ready() {
                self.ready_pages.insert(key);
            }
            page.push(gap, message, deadline);
        } else {
            self.pages.insert(position, Box::new(Page::new(message, deadline, &env.meter)));
            self.ready_pages.insert(position);
            self.resident_pages.insert(position);
        }
    }

    /// The first ready message.
    #[inline]
    pub fn head(&self) -> Option<Position> {
        let key = self.ready_pages.first()?;
        Some(Position(key + self.pages[key].slots.head() as u64))
    }

    /// The first ready message in the pages from `key` on.
    pub fn head_from(&self, key: PageKey) -> Option<Position> {
        let key = self.ready_pages.range(key..).next()?;
        Some(Position(key + self.pages[key].slots.head() as u64))
    }

    /// The deadline of a message or, while it is on disk, a time no later.
    #[inline]
    pub fn deadline(&self, position: Position) -> Deadline {
        if !self.has_deadlines {
            return NEVER;
        }
        let (key, page) = self.page(position);
        page.deadline((position.0 - key) as usize)
    }

    /// The weight of a message that is in memory. Any other is asked for.
    pub fn fetch(&mut self, position: Position, env: &mut Env) -> Option<Weight> {
        let weight = self.delivery(position).map(|delivery| Weight::of(delivery.message));
        if weight.is_none() {
            self.want(position, env);
        }
        weight
    }

    /// The journal's name for a taken message, if it is stored.
    pub fn stored_entry(&self, position: Position) -> Option<StoredEntry> {
        let (key, page) = self.page(position);
        self.entry(position, page.slots.weight((position.0 - key) as usize))
    }

    /// A ready or taken message, if it is in memory.
    #[inline]
    pub fn delivery(&self, position: Position) -> Option<Delivery<'_>> {
        let (key, page) = self.page(position);
        let index = (position.0 - key) as usize;
        let count = page.slots.returns(index);
        let redelivered = page.is_suspect || count > 0;
        Some(Delivery { position, message: page.message(index)?, redelivered, count })
    }

    #[inline]
    pub fn take(&mut self, position: Position, weight: Weight) {
        let (key, page) = page_mut(&mut self.pages, position);
        page.slots.take((position.0 - key) as usize, weight);
        page.recharge();
        if !page.has_ready() {
            self.ready_pages.remove(&key);
        }
        self.ready -= weight.tally();
        self.taken += 1;
    }

    /// Forgets a taken message.
    #[inline]
    pub fn settle(&mut self, position: Position, env: &mut Env) {
        let (key, page) = page_mut(&mut self.pages, position);
        let weight = page.slots.settle((position.0 - key) as usize);
        if page.slots.live() == 0 {
            self.remove_page(key);
        }
        self.taken -= 1;
        if let Some(entry) = self.entry(position, weight) {
            env.record(Record::Settle { entry });
        }
    }

    /// Notes that a consumer gave a taken message back, and says how often that has happened.
    #[inline]
    pub fn count_return(&mut self, position: Position, env: &mut Env) -> u16 {
        let (key, page) = page_mut(&mut self.pages, position);
        let index = (position.0 - key) as usize;
        let (weight, returns) = (page.slots.count_return(index), page.slots.returns(index));
        if let Some(entry) = self.entry(position, weight) {
            env.record(Record::Return { entry });
        }
        returns
    }

    /// Makes a taken message ready again.
    #[inline]
    pub fn put_back(&mut self, position: Position) {
        let (key, page) = page_mut(&mut self.pages, position);
        if !page.has_ready() {
            self.ready_pages.insert(key);
        }
        self.ready += page.slots.put_back((position.0 - key) as usize).tally();
        self.taken -= 1;
    }

    /// Forgets the ready messages, and says how many they were.
    pub fn purge(&mut self, env: &mut Env) -> u64 {
        let count = self.ready.count;
        for key in mem::take(&mut self.ready_pages) {
            self.change_page(key, |page| page.slots.purge());
        }
        if let Some(queue) = self.stored_id.filter(|_| count > 0) {
            for (key, page) in &self.pages {
                let taken = page.slots.taken();
                let spared = taken.filter_map(|(at, it)| self.entry(Position(key + at as u64), it));
                spared.for_each(|entry| env.record(Record::Spare { entry }));
            }
            env.record_topology(Record::Purge { queue });
        }
        count
    }

    /// Changes a page in a way that can only lessen what is ready in it.
    pub fn change_page<T>(&mut self, key: PageKey, f: impl FnOnce(&mut Page) -> T) -> T {
        let page = self.pages.get_mut(&key).expect("the page exists");
        self.ready -= page.slots.ready();
        let result = f(page);
        page.recharge();
        self.ready += page.slots.ready();
        match page.has_ready() {
            true => self.ready_pages.insert(key),
            false => self.ready_pages.remove(&key),
        };
        if page.slots.live() == 0 {
            self.remove_page(key);
        }
        result
    }

    #[inline]
    pub fn page(&self, position: Position) -> (PageKey, &Page) {
        let (&key, page) = self.pages.range(..=position.0).next_back().expect(KEEPS_PAGE);
        (key, page)
    }

    fn remove_page(&mut self, key: PageKey) {
        self.pages.remove(&key);
        self.resident_pages.remove(&key);
    }

    #[inline]
    fn entry(&self, position: Position, weight: Weight) -> Option<StoredEntry> {
        let queue = self.stored_id.filter(|_| weight.is_persistent)?;
        Some(StoredEntry {
            queue,
            position: Var(position.0),
            body_bytes: Var(weight.body_bytes.into()),
        })
    }
}

const KEEPS_PAGE: &str = "a message keeps its page until it is settled";

#[inline]
fn page_mut(pages: &mut BTreeMap<PageKey, Box<Page>>, position: Position) -> (PageKey, &mut Page) {
    let (&key, page) = pages.range_mut(..=position.0).next_back().expect(KEEPS_PAGE);
    (key, page)
}
