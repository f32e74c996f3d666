//! The state of each message of one page. It stays in memory when the messages leave, and is
//! enough to settle, requeue and purge them.

use alloc::vec::Vec;
use core::ops::{AddAssign, SubAssign};

use crate::marks::Mark;
use crate::message::Message;
use crate::store::Var;
use crate::wire::{Field, Reader};

/// A number of messages, and the size of their bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count + other.count, self.bytes + other.bytes);
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count - other.count, self.bytes - other.bytes);
    }
}

/// What bookkeeping needs to know of a message.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct MessageInfo {
    pub body_bytes: u32,
    pub is_persistent: bool,
}

impl MessageInfo {
    #[inline]
    pub fn of(message: Message) -> Self {
        Self { body_bytes: message.body().len() as u32, is_persistent: message.is_persistent() }
    }

    #[inline]
    pub fn tally(self) -> Tally {
        Tally { count: 1, bytes: self.body_bytes.into() }
    }

    #[inline]
    fn persistent_tally(self) -> Tally {
        if self.is_persistent { self.tally() } else { Tally::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Ready,
    /// Unacked, in back-off, or waiting to be dead-lettered.
    Taken,
    Gone,
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    state: State,
    /// How often the message has come back from a consumer.
    returns: u16,
    /// The message's [`MessageInfo`], known once it has been taken.
    body_bytes: u32,
    is_persistent: bool,
}

impl Slot {
    #[inline]
    fn info(self) -> MessageInfo {
        MessageInfo { body_bytes: self.body_bytes, is_persistent: self.is_persistent }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Slots {
    len: usize,
    /// The first messages. Those behind them are ready, have never been out, and cost nothing.
    touched: Vec<Slot>,
    /// The first ready message, or `len` if there is none.
    head: usize,
    ready: Tally,
    taken: usize,
    /// The persistent messages, ready or taken.
    persistent: Tally,
}

impl Slots {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn head(&self) -> usize {
        self.head
    }

    #[inline]
    pub fn ready(&self) -> Tally {
        self.ready
    }

    pub fn persistent(&self) -> Tally {
        self.persistent
    }

    /// How many messages are ready or taken.
    #[inline]
    pub fn live(&self) -> usize {
        self.ready.count as usize + self.taken
    }

    #[inline]
    pub fn state(&self, index: usize) -> State {
        self.touched.get(index).map_or(State::Ready, |slot| slot.state)
    }

    #[inline]
    pub fn returns(&self, index: usize) -> u16 {
        self.touched.get(index).map_or(0, |slot| slot.returns)
    }

    /// Of a taken message.
    pub fn info(&self, index: usize) -> MessageInfo {
        self.touched[index].info()
    }

    /// The index and `MessageInfo` of each taken message.
    pub fn taken(&self) -> impl Iterator<Item = (usize, MessageInfo)> {
        let slots = self.touched.iter().enumerate();
        slots.filter(|(_, slot)| slot.state == State::Taken).map(|(at, slot)| (at, slot.info()))
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.touched.capacity() * size_of::<Slot>()
    }

    #[inline]
    pub fn push(&mut self, info: MessageInfo) {
        self.len += 1;
        self.ready += info.tally();
        self.persistent += info.persistent_tally();
    }

    /// Adds the place of a message that a restart has lost.
    pub fn push_gone(&mut self) {
        self.len += 1;
        self.set(self.len - 1, State::Gone);
    }

    /// Whether [`take`](Self::take) is possible. Records from a disk are asked this first.
    pub fn may_take(&self, index: usize, info: MessageInfo) -> bool {
        let fits = |tally: Tally| tally.count > 0 && tally.bytes >= info.body_bytes.into();
        index < self.len
            && self.state(index) == State::Ready
            && fits(self.ready)
            && fits(self.persistent)
    }

    #[inline]
    pub fn take(&mut self, index: usize, info: MessageInfo) {
        let slot = self.set(index, State::Taken);
        (slot.body_bytes, slot.is_persistent) = (info.body_bytes, info.is_persistent);
        self.ready -= info.tally();
        self.taken += 1;
    }

    /// Forgets a taken message.
    #[inline]
    pub fn settle(&mut self, index: usize) -> MessageInfo {
        let info = self.release(index, State::Gone).info();
        self.persistent -= info.persistent_tally();
        info
    }

    /// Makes a taken message ready again, in its old place.
    #[inline]
    pub fn put_back(&mut self, index: usize) -> MessageInfo {
        let info = self.release(index, State::Ready).info();
        self.ready += info.tally();
        self.head = self.head.min(index);
        info
    }

    /// Notes that a consumer gave a taken message back.
    #[inline]
    pub fn count_return(&mut self, index: usize) -> MessageInfo {
        let slot = &mut self.touched[index];
        slot.returns = slot.returns.saturating_add(1);
        slot.info()
    }

    /// Forgets every ready message.
    pub fn purge(&mut self) {
        if self.taken > 0 {
            Mark::PurgeAroundUnacked.hit();
            self.recount(|_| None);
        }
        (self.ready, self.head) = (Tally::default(), self.len);
    }

    /// Counts afresh. A ready message that `describe` does not know is gone.
    pub fn recount(&mut self, describe: impl Fn(usize) -> Option<MessageInfo>) {
        (self.ready, self.persistent) = Default::default();
        for index in 0..self.len {
            match self.state(index) {
                State::Taken => self.persistent += self.touched[index].info().persistent_tally(),
                State::Ready => match describe(index) {
                    Some(info) => {
                        self.ready += info.tally();
                        self.persistent += info.persistent_tally();
                    }
                    None => drop(self.set(index, State::Gone)),
                },
                State::Gone => {}
            }
        }
    }

    /// The states as a checkpoint keeps them. A restart makes every taken message ready.
    pub fn encode(&self) -> Vec<u8> {
        let code =
            |slot: &Slot| if slot.state == State::Gone { 0 } else { 1 + u64::from(slot.returns) };
        let len = self.touched.iter().rposition(|slot| code(slot) != 1).map_or(0, |last| last + 1);
        let mut bytes = Vec::new();
        self.touched[..len].iter().for_each(|slot| Var(code(slot)).encode(&mut bytes));
        bytes
    }

    pub fn decode(bytes: &[u8], len: usize, persistent: Tally) -> Option<Self> {
        let mut reader = Reader::new(bytes);
        let mut touched = Vec::new();
        while !reader.is_empty() && touched.len() < len {
            touched.push(match reader.read::<Var>().ok()?.0.checked_sub(1) {
                Some(returns) => Slot { returns: returns.try_into().ok()?, ..Slot::default() },
                None => Slot { state: State::Gone, ..Slot::default() },
            });
        }
        let gone = touched.iter().filter(|slot| slot.state == State::Gone).count();
        let mut slots = Self { len, touched, head: 0, ready: persistent, taken: 0, persistent };
        slots.find_head();
        (1..=(len - gone) as u64).contains(&persistent.count).then_some(slots)
    }

    #[inline]
    fn release(&mut self, index: usize, state: State) -> Slot {
        let slot = &mut self.touched[index];
        assert_eq!(slot.state, State::Taken, "a delivery is settled once");
        slot.state = state;
        self.taken -= 1;
        *slot
    }

    /// Moves a ready message to another state.
    #[inline]
    fn set(&mut self, index: usize, state: State) -> &mut Slot {
        if index >= self.touched.len() {
            self.touched.resize(self.len, Slot::default());
        }
        self.touched[index].state = state;
        if index == self.head {
            self.find_head();
        }
        &mut self.touched[index]
    }

    #[inline]
    fn find_head(&mut self) {
        let later = &self.touched[self.head..];
        self.head +=
            later.iter().position(|slot| slot.state == State::Ready).unwrap_or(later.len());
    }
}
