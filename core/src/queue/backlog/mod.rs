//! All of one queue's messages, ready and taken, in delivery order.
//!
//! A message keeps its [`Position`] from publish to settlement, and stays in its page while it is
//! unacked. So a requeue is a change of state: it moves nothing and cannot change the order.
//! Every change to a persistent message is journalled here.

mod content;
mod page;
mod page_index;
mod paging;
mod slots;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use super::delivery::{AckMode, Delivery, LANE_SHIFT, Position};
use super::env::{Env, Memory, PageKey};
use crate::message::Message;
use crate::store::{Record, StoredEntry, StoredId, Var};
pub(crate) use content::{Deadline, NEVER};
pub(super) use page::Page;
pub(super) use paging::WINDOW_PAGES;
pub(super) use slots::{MessageInfo, State, Tally};

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// Set if persistent messages must survive a restart.
    pub stored_id: Option<StoredId>,
    pub pages: BTreeMap<PageKey, Box<Page>>,
    /// The pages that have a ready message.
    pub ready_pages: BTreeSet<PageKey>,
    /// The pages whose messages are in memory.
    pub resident_pages: BTreeSet<PageKey>,
    /// The next position of each lane that has been used.
    pub tails: Vec<u64>,
    /// The positions from which a shorter TTL has applied, in order.
    pub ttl_changes: Box<[u64]>,
    pub ready: Tally,
    pub taken: u64,
    /// Whether any message has had a deadline.
    pub has_deadlines: bool,
    /// For now, a message with the deadline [`AT_ONCE`] does not expire before its first delivery.
    pub spares_zero_ttl: bool,
}

/// The deadline of a message with a TTL of 0, under LavinMQ's rules.
pub(super) const AT_ONCE: Deadline = 0;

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
            env.log.append(Record::Enqueue { queue, position: Var(position), deadline_ms });
        }
        self.push_at(position, message, deadline, env.memory);
        Position(position)
    }

    /// `position` lies beyond the tail of its lane only in a replay, where transient messages
    /// have left gaps.
    #[inline]
    pub fn push_at(
        &mut self,
        position: u64,
        message: Message,
        deadline: Deadline,
        memory: &Memory,
    ) {
        *self.tail(position) = position + 1;
        self.has_deadlines |= deadline != NEVER;
        self.ready += MessageInfo::of(message).tally();
        let before = match self.pages.last_entry() {
            Some(last) if *last.key() < position => Some((*last.key(), last.into_mut())),
            _ => self.pages.range_mut(..position).next_back().map(|(&key, page)| (key, page)),
        };
        if let Some((key, page)) = before
            && let gap = position - key - page.slots.len() as u64
            && page.accepts(gap, message, memory.page_bytes)
        {
            if !page.has_ready() {
                self.ready_pages.insert(key);
            }
            page.push(gap, message, deadline);
        } else {
            self.pages.insert(position, Box::new(Page::new(message, deadline, &memory.meter)));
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

    /// The first ready message from `position` on.
    pub fn first_ready_from(&self, position: u64) -> Option<Position> {
        let within = self.pages.range(..position).next_back().and_then(|(&key, page)| {
            let start = page.slots.head().max((position - key) as usize);
            let index =
                (start..page.slots.len()).find(|&at| page.slots.state(at) == State::Ready)?;
            Some(Position(key + index as u64))
        });
        within.or_else(|| self.head_from(position))
    }

    /// The deadline of a message or, while it is on disk, a time no later.
    #[inline]
    pub fn deadline(&self, position: Position) -> Deadline {
        if !self.has_deadlines {
            return NEVER;
        }
        let (key, page) = self.page(position);
        let index = (position.0 - key) as usize;
        let deadline = page.deadline(index);
        let is_spared = self.spares_zero_ttl
            && deadline == AT_ONCE
            && page.knows_deadline(index)
            && page.slots.returns(index) == 0;
        if is_spared { NEVER } else { deadline }
    }

    /// Describes a message that is in memory. Any other is asked for.
    pub fn fetch(&mut self, position: Position, env: &mut Env) -> Option<MessageInfo> {
        let info = self.delivery(position).map(|delivery| MessageInfo::of(delivery.message));
        if info.is_none() {
            self.want(position, env);
        }
        info
    }

    /// In its last millisecond a message may still go to a consumer, so that a TTL of zero feeds one
    /// that is ready. That chance comes only once.
    pub fn is_undeliverable(&self, position: Position, now_ms: u64) -> bool {
        let (key, page) = self.page(position);
        let (index, deadline) = ((position.0 - key) as usize, self.deadline(position));
        deadline < now_ms || (deadline == now_ms && page.slots.returns(index) > 0)
    }

    /// The journal's name for a taken message, if it is stored.
    pub fn stored_entry(&self, position: Position) -> Option<StoredEntry> {
        let (key, page) = self.page(position);
        self.entry(position, page.slots.info((position.0 - key) as usize))
    }

    /// A ready or taken message, if it is in memory.
    #[inline]
    pub fn delivery(&self, position: Position) -> Option<Delivery<'_>> {
        let (key, page) = self.page(position);
        delivery(page, position, (position.0 - key) as usize)
    }

    /// Gives the first ready message to `receive`. If that is not in memory, asks for it instead.
    #[inline]
    pub fn deliver_head(
        &mut self,
        receive: impl FnOnce(Delivery) -> AckMode,
        env: &mut Env,
    ) -> Option<AckMode> {
        let key = *self.ready_pages.first()?;
        let page = self.pages.get_mut(&key).expect("a ready page exists");
        let index = page.slots.head();
        let position = Position(key + index as u64);
        let Some(delivery) = delivery(page, position, index) else {
            self.want(position, env);
            return None;
        };
        let info = MessageInfo::of(delivery.message);
        let ack_mode = receive(delivery);
        page.slots.take(index, info);
        page.recharge();
        self.ready -= info.tally();
        if !page.has_ready() {
            self.ready_pages.pop_first();
        }
        if ack_mode == AckMode::Manual {
            self.taken += 1;
        } else {
            settle(page, key, index, self.stored_id, env);
            if page.slots.live() == 0 {
                self.remove_page(key);
            }
        }
        Some(ack_mode)
    }

    #[inline]
    pub fn take(&mut self, position: Position, info: MessageInfo) {
        let (key, page) = page_mut(&mut self.pages, position);
        page.slots.take((position.0 - key) as usize, info);
        page.recharge();
        if !page.has_ready() {
            self.ready_pages.remove(&key);
        }
        self.ready -= info.tally();
        self.taken += 1;
    }

    /// Forgets a taken message.
    #[inline]
    pub fn settle(&mut self, position: Position, env: &mut Env) {
        self.settle_run(position, 1, env);
    }

    /// Forgets `count` consecutive taken messages.
    #[inline]
    pub fn settle_run(&mut self, first: Position, count: u64, env: &mut Env) {
        let mut rest = first.0..first.0 + count;
        while !rest.is_empty() {
            let (key, page, indices) = split_run(&mut self.pages, &mut rest);
            indices.for_each(|index| settle(page, key, index, self.stored_id, env));
            if page.slots.live() == 0 {
                self.remove_page(key);
            }
        }
        self.taken -= count;
    }

    /// Makes `count` consecutive messages that a consumer gave back ready again.
    pub fn return_run(&mut self, first: Position, count: u64, env: &mut Env) {
        let mut rest = first.0..first.0 + count;
        while !rest.is_empty() {
            let (key, page, indices) = split_run(&mut self.pages, &mut rest);
            self.ready_pages.insert(key);
            for index in indices {
                let info = page.slots.count_return(index);
                if let Some(entry) = entry(self.stored_id, Position(key + index as u64), info) {
                    env.log.append(Record::Return { entry });
                }
                self.ready += page.slots.put_back(index).tally();
            }
        }
        self.taken -= count;
    }

    /// Notes that a consumer gave a taken message back, and says how often that has happened.
    #[inline]
    pub fn count_return(&mut self, position: Position, env: &mut Env) -> u16 {
        let (key, page) = page_mut(&mut self.pages, position);
        let index = (position.0 - key) as usize;
        let (info, returns) = (page.slots.count_return(index), page.slots.returns(index));
        if let Some(entry) = self.entry(position, info) {
            env.log.append(Record::Return { entry });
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

    /// Makes a message ready again after a back-off or a cancelled dead-lettering, and records that.
    pub fn revive(&mut self, position: Position, env: &mut Env) {
        if let Some(entry) = self.stored_entry(position) {
            env.log.append(Record::Revive { entry });
        }
        self.put_back(position);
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
                spared.for_each(|entry| env.log.append(Record::Spare { entry }));
            }
            env.log.append_topology(Record::Purge { queue });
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
        first_if_holding(&self.pages, position).unwrap_or_else(|| {
            let (&key, page) = self.pages.range(..=position.0).next_back().expect(KEEPS_PAGE);
            (key, page)
        })
    }

    fn remove_page(&mut self, key: PageKey) {
        self.pages.remove(&key);
        self.resident_pages.remove(&key);
    }

    #[inline]
    fn entry(&self, position: Position, info: MessageInfo) -> Option<StoredEntry> {
        entry(self.stored_id, position, info)
    }
}

#[inline]
fn entry(queue: Option<StoredId>, position: Position, info: MessageInfo) -> Option<StoredEntry> {
    let queue = queue.filter(|_| info.is_persistent)?;
    Some(StoredEntry { queue, position: Var(position.0), body_bytes: Var(info.body_bytes.into()) })
}

#[inline]
fn delivery(page: &Page, position: Position, index: usize) -> Option<Delivery<'_>> {
    let count = page.slots.returns(index);
    let redelivered = page.may_be_redelivered || count > 0;
    Some(Delivery { position, message: page.message(index)?, redelivered, count })
}

#[inline]
fn settle(page: &mut Page, key: PageKey, index: usize, queue: Option<StoredId>, env: &mut Env) {
    if let Some(entry) = entry(queue, Position(key + index as u64), page.slots.settle(index)) {
        env.log.append(Record::Settle { entry });
    }
}

/// Takes the positions that lie in one page off the front of `run`, as indices into that page.
#[inline]
fn split_run<'a>(
    pages: &'a mut BTreeMap<PageKey, Box<Page>>,
    run: &mut Range<u64>,
) -> (PageKey, &'a mut Page, Range<usize>) {
    let (key, page) = page_mut(pages, Position(run.start));
    let indices = (run.start - key) as usize..page.slots.len().min((run.end - key) as usize);
    assert!(!indices.is_empty(), "{KEEPS_PAGE}");
    run.start += indices.len() as u64;
    (key, page, indices)
}

/// The first page, if it holds `position`. It mostly does, and is found without a search.
#[inline]
fn first_if_holding(
    pages: &BTreeMap<PageKey, Box<Page>>,
    position: Position,
) -> Option<(PageKey, &Page)> {
    let (&key, page) = pages.first_key_value()?;
    (position.0 < key + page.slots.len() as u64).then_some((key, page))
}

const KEEPS_PAGE: &str = "a message keeps its page until it is settled";

#[inline]
fn page_mut(pages: &mut BTreeMap<PageKey, Box<Page>>, position: Position) -> (PageKey, &mut Page) {
    if let Some((key, _)) = first_if_holding(pages, position) {
        return (key, pages.first_entry().expect(KEEPS_PAGE).into_mut());
    }
    let (&key, page) = pages.range_mut(..=position.0).next_back().expect(KEEPS_PAGE);
    (key, page)
}
