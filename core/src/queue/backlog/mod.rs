//! All of one queue's messages, ready and taken, in delivery order.
//!
//! A message keeps its [`Position`] from publish to settlement, and stays in its page while it is
//! unacked. So a requeue is a change of state: it moves nothing and cannot change the order.
//! Every change to a persistent message is journalled here.
//!
//! Pages that are on disk and not in use are kept as entries of [lists](PageList). A position in a
//! list stands for a message that is not known until the list is [opened](Backlog::open) there.

mod content;
mod lanes;
mod packing;
mod page;
mod page_index;
mod page_list;
mod paging;
mod set_aside;
mod shared_page;
mod slot_runs;
mod slots;
mod totals;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use super::delivery::{AckMode, Delivery, Position};
use super::env::{Env, Memory, PageKey};
use crate::host::manage::LifeEvent;
use crate::steps;
use crate::store::{LANE_SHIFT, NEVER, Record, StoredEntry, StoredId, Var};
use crate::tally::Tally;
use lanes::Lanes;
pub(super) use lanes::lane_start;
pub(crate) use packing::Deadline;
pub(crate) use page::PAGED_OUT_BYTES;
pub(super) use page::Page;
pub(super) use page_list::PageList;
pub(crate) use shared_page::{Incoming, OpenSharedPage, SharedMessage};
pub(super) use slot_runs::from_format_2 as slots_from_format_2;
pub(super) use slots::{MessageInfo, State};
use totals::{SetAsideIndex, Totals};

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// Set if persistent messages must survive a restart.
    pub stored_id: Option<StoredId>,
    pub pages: BTreeMap<PageKey, Box<Page>>,
    pub lists: BTreeMap<PageKey, Box<PageList>>,
    /// The pages and lists that have a ready message.
    pub ready_pages: BTreeSet<PageKey>,
    /// The pages whose messages are in memory.
    pub resident_pages: BTreeSet<PageKey>,
    pub lanes: Lanes,
    /// The positions from which a shorter TTL has applied, in order.
    pub ttl_changes: Box<[u64]>,
    pub ready: Tally,
    pub taken: u64,
    /// `None` until a message has been set aside, which in most queues is never.
    set_aside: Option<Box<SetAsideIndex>>,
    /// Its deadlines are the times at which delayed messages fall due.
    pub is_delayed: bool,
    /// Whether any message has had a deadline.
    pub has_deadlines: bool,
    /// For now, a message with the deadline [`AT_ONCE`] does not expire before its first delivery.
    pub spares_zero_ttl: bool,
}

/// The deadline of a message with a TTL of 0, under LavinMQ's rules.
pub(super) const AT_ONCE: Deadline = 0;

impl Backlog {
    pub fn new(stored_id: Option<StoredId>, is_delayed: bool) -> Self {
        Self { stored_id, is_delayed, ..Self::default() }
    }

    /// The messages that are not gone.
    #[inline]
    pub fn count(&self) -> u64 {
        self.ready.count + self.taken + self.back_off_count() + self.held_count()
    }

    /// Adds a message, whose own record is in the journal already if it needs one.
    #[inline(always)]
    pub fn push(
        &mut self,
        lane: u16,
        incoming: Incoming,
        deadline: Deadline,
        env: &mut Env,
    ) -> Position {
        let position = self.lanes.tail_or(u64::from(lane) << LANE_SHIFT, env.memory.first_position);
        match self.stored_id {
            Some(queue) if incoming.message.is_persistent() => {
                let deadline_ms = Var(deadline.wrapping_add(1));
                env.log.append(Record::Enqueue { queue, position: Var(position), deadline_ms });
            }
            _ => self.lanes.has_unlogged_tail = true,
        }
        if let Some(tracer) = env.tracer {
            tracer.note(Some(position), incoming.message, || LifeEvent::Enqueued);
        }
        self.push_at(position, incoming, deadline, env.memory);
        Position(position)
    }

    /// `position` lies beyond the tail of its lane only in a replay, where transient messages
    /// have left gaps.
    #[inline]
    pub fn push_at(
        &mut self,
        position: u64,
        incoming: Incoming,
        deadline: Deadline,
        memory: &Memory,
    ) {
        self.lanes.extend_to(position + 1);
        self.has_deadlines |= deadline != NEVER;
        self.ready += MessageInfo::of(incoming.message).tally();
        let before = match self.pages.last_entry() {
            Some(last) if *last.key() < position => Some((*last.key(), last.into_mut())),
            _ => self.pages.range_mut(..position).next_back().map(|(&key, page)| (key, page)),
        };
        let key = if let Some((key, page)) = before
            && let gap = position - key - page.slots.len() as u64
            && page.accepts(gap, incoming, memory.page_bytes)
            && (gap == 0 || self.lists.range(key..position).next().is_none())
        {
            if !page.has_ready() {
                self.ready_pages.insert(key);
            }
            page.push(gap, incoming, deadline);
            key
        } else {
            self.pages.insert(position, Box::new(Page::new(incoming, deadline, &memory.meter)));
            self.ready_pages.insert(position);
            self.resident_pages.insert(position);
            position
        };
        if self.is_delayed {
            self.change_page(key, |page| page.note_delayed(deadline));
        }
    }

    /// The first ready message.
    #[inline]
    pub fn head(&self) -> Option<Position> {
        self.ready_pages.first().map(|&key| self.head_of(key))
    }

    /// The first ready message of a page or list that has one.
    #[inline]
    fn head_of(&self, key: PageKey) -> Position {
        let page = self.pages.get(&key);
        Position(page.map_or_else(|| self.lists[&key].head(), |it| key + it.slots.head() as u64))
    }

    /// The first ready message from `position` on.
    pub fn first_ready_from(&self, position: u64) -> Option<Position> {
        let within = |&key: &PageKey| match self.pages.get(&key) {
            Some(page) => {
                let start = (position - key).min(page.slots.len() as u64) as usize;
                let mut later = page.slots.head().max(start)..page.slots.len();
                later.find(|&at| page.slots.state(at) == State::Ready).map(|at| key + at as u64)
            }
            None => {
                let mut later = self.lists[&key].entries_from(position);
                later.find(|it| it.ready.all.count > 0).map(|it| it.first.max(position))
            }
        };
        let around = self.ready_pages.range(lane_start(position)..position).next_back();
        let later = || self.ready_pages.range(position..).next().map(|&key| self.head_of(key));
        around.and_then(within).map(Position).or_else(later)
    }

    /// The deadline of a message or, while it is on disk, a time no later.
    #[inline]
    pub fn deadline(&self, position: Position) -> Deadline {
        if !self.has_deadlines {
            return NEVER;
        }
        let Some((key, page)) = self.find_page(position) else {
            return self.list_at(position.0).expect(KEEPS_PAGE).1.deadline(position.0);
        };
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
        let has_returned =
            |(key, page): (PageKey, &Page)| page.slots.returns((position.0 - key) as usize) > 0;
        let deadline = self.deadline(position);
        deadline < now_ms
            || (deadline == now_ms && self.find_page(position).is_some_and(has_returned))
    }

    /// The journal's name for a taken message, if it is stored.
    pub fn stored_entry(&self, position: Position) -> Option<StoredEntry> {
        let (key, page) = self.page(position);
        self.entry(position, page.slots.info((position.0 - key) as usize))
    }

    /// A ready or taken message, if it is in memory.
    #[inline]
    pub fn delivery(&self, position: Position) -> Option<Delivery<'_>> {
        let (key, page) = self.find_page(position)?;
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
        let Some(page) = self.pages.get_mut(&key) else {
            self.want(self.head_of(key), env);
            return None;
        };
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
            page.slots.unacked.get_or_insert_with(|| env.memory.unacked_pages.add_one());
            self.taken += 1;
        } else {
            settle(page, key, index, self.stored_id, env);
            if page.slots.live() == 0 {
                self.remove_page(key);
            }
        }
        self.forget_expiry(key);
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
        self.forget_expiry(key);
    }

    /// Forgets a taken message.
    #[inline]
    pub fn settle(&mut self, position: Position, env: &mut Env) {
        self.settle_run(position, 1, env);
    }

    /// Forgets `count` consecutive taken messages.
    #[inline]
    pub fn settle_run(&mut self, first: Position, count: u64, env: &mut Env) {
        steps::count(count as usize);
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
        steps::count(count as usize);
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
            self.forget_expiry(key);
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
        self.forget_expiry(key);
    }

    /// Makes a message ready again after a back-off or a cancelled dead-lettering, and records that.
    pub fn revive(&mut self, position: Position, env: &mut Env) {
        if let Some(entry) = self.stored_entry(position) {
            env.log.append(Record::Revive { entry });
        }
        self.put_back(position);
    }

    /// Forgets the messages that are not taken, and says how many they were.
    pub fn purge(&mut self, env: &mut Env) -> u64 {
        let count = self.count() - self.taken;
        self.discard_lists(env);
        steps::count(self.pages.len());
        for key in self.pages.keys().copied().collect::<Vec<_>>() {
            self.change_page(key, |page| page.slots.purge());
        }
        if let Some(queue) = self.stored_id.filter(|_| count > 0) {
            for (key, page) in &self.pages {
                let taken = page.slots.touched_from(0);
                let spared = taken
                    .filter_map(|it| self.entry(Position(key + u64::from(it.index)), it.info()));
                spared.for_each(|entry| env.log.append(Record::Spare { entry }));
            }
            env.log.append_topology(Record::Purge { queue });
        }
        count
    }

    /// Changes a page in any way. The caller keeps the count of taken messages.
    pub fn change_page<T>(&mut self, key: PageKey, f: impl FnOnce(&mut Page) -> T) -> T {
        let page = self.pages.get_mut(&key).expect("the page exists");
        let before = page.totals();
        let result = f(page);
        page.recharge();
        let (after, is_empty) = (page.totals(), page.slots.live() == 0);
        self.reindex(key, before, after);
        if is_empty {
            self.remove_page(key);
        }
        result
    }

    /// Follows a change of the page or list with this key.
    fn reindex(&mut self, key: PageKey, before: Totals, after: Totals) {
        self.ready -= before.ready;
        self.ready += after.ready;
        match (before.ready.count, after.ready.count) {
            (0, 1..) => _ = self.ready_pages.insert(key),
            (1.., 0) => _ = self.ready_pages.remove(&key),
            _ => {}
        }
        if before.differs_in_set_aside(after) {
            self.set_aside.get_or_insert_default().update(key, before, after);
        }
        self.forget_expiry(key);
    }

    #[inline]
    fn forget_expiry(&self, key: PageKey) {
        if self.has_deadlines {
            self.lanes.forget_expiry(key);
        }
    }

    pub fn totals_of(&self, key: PageKey) -> Totals {
        self.pages.get(&key).map_or_else(|| self.lists[&key].totals(), |page| page.totals())
    }

    /// The page that covers `position`, unless a list does or nothing.
    #[inline]
    pub fn find_page(&self, position: Position) -> Option<(PageKey, &Page)> {
        first_if_holding(&self.pages, position).or_else(|| {
            let (&key, page) = self.pages.range(..=position.0).next_back()?;
            (position.0 - key < page.slots.len() as u64).then_some((key, page))
        })
    }

    /// The page of a message that is in no list, as a taken one never is.
    #[inline]
    pub fn page(&self, position: Position) -> (PageKey, &Page) {
        self.find_page(position).expect(KEEPS_PAGE)
    }

    /// Of the page or list that covers `position`.
    pub fn key_of(&self, position: Position) -> PageKey {
        self.list_at(position.0).map_or_else(|| self.page(position).0, |(key, _)| key)
    }

    fn remove_page(&mut self, key: PageKey) {
        let page = self.pages.remove(&key).expect("the page exists");
        if self.is_delayed {
            self.reindex(key, page.totals(), Totals::NONE);
        }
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
    Some(Delivery {
        position,
        message: page.message(index)?,
        redelivered,
        count,
        is_from_stream: false,
    })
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
    (position.0.wrapping_sub(key) < page.slots.len() as u64).then_some((key, page))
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
