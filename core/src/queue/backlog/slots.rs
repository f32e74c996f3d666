//! The state of each message of one page. It is enough to settle, requeue and purge them, so that
//! needs no message in memory.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::marks::Mark;
use crate::memory::Counted;
use crate::message::Message;
use crate::queue::reason::Reason;
use crate::store::NEVER;
use crate::tally::{Amount, Tally};

/// What bookkeeping needs to know of a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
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

    pub fn amount(self) -> Amount {
        Amount { all: self.tally(), persistent: self.persistent_tally() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Ready,
    /// Unacked, or about to be dead-lettered. Something in memory refers to it.
    Taken,
    BackOff,
    /// A dead letter that no queue has taken.
    Held(Reason),
    Gone,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Slot {
    pub index: u16,
    pub state: State,
    /// How often the message has come back from a consumer.
    pub returns: u16,
    /// The message's [`MessageInfo`], known once it has been taken.
    pub body_bytes: u32,
    pub is_persistent: bool,
}

impl Slot {
    #[inline]
    pub fn info(self) -> MessageInfo {
        MessageInfo { body_bytes: self.body_bytes, is_persistent: self.is_persistent }
    }
}

#[derive(Debug, Default)]
struct SetAside {
    /// When each back-off ends, with the index of its message, in order.
    back_offs: VecDeque<(u64, u16)>,
    held: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Slots {
    len: usize,
    /// The messages before `untouched`, in order. One that is missing here is gone.
    touched: Vec<Slot>,
    /// The messages from here on are ready, have never been out, and cost nothing.
    untouched: usize,
    /// The first ready message, or `len` if there is none.
    head: usize,
    ready: Tally,
    taken: usize,
    /// Set from a delivery that must be acked until no message is taken.
    pub unacked: Option<Counted>,
    set_aside: Option<Box<SetAside>>,
    /// The persistent messages that are not gone.
    persistent: Tally,
    /// A message has been added or taken since the slots were made.
    is_changed: bool,
}

/// Reading.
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

    pub fn taken_count(&self) -> usize {
        self.taken
    }

    #[inline]
    pub fn back_off_count(&self) -> usize {
        self.set_aside.as_ref().map_or(0, |it| it.back_offs.len())
    }

    #[inline]
    pub fn held_count(&self) -> usize {
        self.set_aside.as_ref().map_or(0, |it| it.held)
    }

    /// How many messages are not gone.
    #[inline]
    pub fn live(&self) -> usize {
        self.ready.count as usize + self.taken + self.back_off_count() + self.held_count()
    }

    pub fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// When each back-off ends, with the index of its message, the earliest first.
    pub fn back_offs(&self) -> impl Iterator<Item = (u64, usize)> {
        self.set_aside.iter().flat_map(|it| &it.back_offs).map(|&(ms, index)| (ms, index.into()))
    }

    pub fn back_off_ends_ms(&self) -> u64 {
        self.back_offs().next().map_or(NEVER, |(ms, _)| ms)
    }

    #[inline]
    pub fn state(&self, index: usize) -> State {
        match self.slot(index) {
            Some(slot) => slot.state,
            None if index < self.untouched => State::Gone,
            None => State::Ready,
        }
    }

    #[inline]
    pub fn returns(&self, index: usize) -> u16 {
        self.slot(index).map_or(0, |slot| slot.returns)
    }

    pub fn ready_before(&self, index: usize) -> usize {
        (self.head..index).filter(|&at| self.state(at) == State::Ready).count()
    }

    /// Of a message that is taken or set aside.
    pub fn info(&self, index: usize) -> MessageInfo {
        self.slot(index).expect("it has been taken").info()
    }

    /// The messages that are not gone and have been touched, from `index` on.
    pub(super) fn touched_from(&self, index: usize) -> impl Iterator<Item = Slot> {
        self.touched[self.place(index)..].iter().copied().filter(|it| it.state != State::Gone)
    }

    pub(super) fn untouched(&self) -> usize {
        self.untouched
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let set_aside = self.set_aside.as_ref().map_or(0, |it| {
            size_of::<SetAside>() + it.back_offs.capacity() * size_of::<(u64, u16)>()
        });
        self.touched.capacity() * size_of::<Slot>() + set_aside
    }

    /// Whether [`take`](Self::take) is possible. Records from a disk are asked this first.
    pub fn may_take(&self, index: usize, info: MessageInfo) -> bool {
        let fits = |tally: Tally| tally.count > 0 && tally.bytes >= info.body_bytes.into();
        index < self.len
            && self.state(index) == State::Ready
            && fits(self.ready)
            && fits(self.persistent)
    }

    /// Where the slot of `index` is in `touched`, or would be.
    #[inline]
    fn place(&self, index: usize) -> usize {
        match self.touched.get(index) {
            Some(slot) if usize::from(slot.index) == index => index,
            _ if index >= self.untouched => self.touched.len(),
            _ => self.touched.partition_point(|slot| usize::from(slot.index) < index),
        }
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot> {
        self.touched.get(self.place(index)).filter(|slot| usize::from(slot.index) == index)
    }
}

/// Changing.
impl Slots {
    /// The slots of `len` messages, of which `ready` are ready. `touched` has those before
    /// `untouched` that are not gone, each with the end of its back-off if it is in one.
    pub(super) fn restore(
        len: usize,
        touched: Vec<(Slot, u64)>,
        untouched: usize,
        ready: Amount,
    ) -> Self {
        let (persistent, ready) = (ready.persistent, ready.all);
        let mut slots = Self { len, untouched, ready, persistent, ..Self::default() };
        slots.touched.reserve_exact(touched.len());
        for (slot, until_ms) in touched {
            slots.touched.push(slot);
            if slot.state != State::Ready {
                slots.persistent += slot.info().persistent_tally();
                slots.note_set_aside(slot, until_ms);
            }
        }
        slots.find_head();
        slots
    }

    #[inline]
    pub fn push(&mut self, info: MessageInfo) {
        self.len += 1;
        self.ready += info.tally();
        self.persistent += info.persistent_tally();
        self.is_changed = true;
    }

    /// Adds the place of a message that is not there.
    pub fn push_gone(&mut self) {
        self.len += 1;
        self.set(self.len - 1, State::Gone);
    }

    /// Takes a ready message.
    #[inline]
    pub fn take(&mut self, index: usize, info: MessageInfo) {
        let slot = self.set(index, State::Taken);
        (slot.body_bytes, slot.is_persistent) = (info.body_bytes, info.is_persistent);
        self.ready -= info.tally();
        self.taken += 1;
        self.is_changed = true;
    }

    /// Takes a message that is in back-off or held. Returns when its back-off would have ended.
    pub fn take_set_aside(&mut self, index: usize) -> u64 {
        let place = self.place(index);
        let state = core::mem::replace(&mut self.touched[place].state, State::Taken);
        let set_aside = self.set_aside.as_mut().expect("the message is set aside");
        (self.taken, self.is_changed) = (self.taken + 1, true);
        if state != State::BackOff {
            set_aside.held -= 1;
            return NEVER;
        }
        let at = set_aside.back_offs.iter().position(|it| usize::from(it.1) == index);
        at.and_then(|at| set_aside.back_offs.remove(at)).expect("a back-off has an end").0
    }

    /// Puts a taken message into a back-off that ends at `until_ms`, or holds it.
    pub fn set_aside(&mut self, index: usize, state: State, until_ms: u64) {
        let slot = self.release(index, state);
        self.note_set_aside(slot, until_ms);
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
        let place = self.place(index);
        let slot = &mut self.touched[place];
        slot.returns = slot.returns.saturating_add(1);
        slot.info()
    }

    /// Makes all messages ready that are held, or else all that are in back-off. A held one that a
    /// consumer had rejected has then come back once more.
    pub fn revive_all(&mut self, held: bool) {
        let Some(set_aside) = &mut self.set_aside else { return };
        if held {
            set_aside.held = 0
        } else {
            set_aside.back_offs.clear()
        }
        for slot in &mut self.touched {
            if matches!((slot.state, held), (State::Held(_), true) | (State::BackOff, false)) {
                let was_rejected = slot.state == State::Held(Reason::Rejected);
                slot.returns = slot.returns.saturating_add(was_rejected.into());
                slot.state = State::Ready;
                self.ready += slot.info().tally();
                self.head = self.head.min(slot.index.into());
            }
        }
    }

    /// Forgets every message that is not taken.
    pub fn purge(&mut self) {
        if self.taken > 0 {
            Mark::PurgeAroundUnacked.hit();
        }
        self.touched.retain(|slot| slot.state == State::Taken);
        (self.ready, self.persistent, self.set_aside) = Default::default();
        self.touched.iter().for_each(|slot| self.persistent += slot.info().persistent_tally());
        (self.head, self.untouched) = (self.len, self.len);
    }

    /// Forgets the messages before `index`, which are ready and amount to `gone`.
    pub fn drop_before(&mut self, index: usize, gone: Amount) {
        self.touched.drain(..self.place(index));
        self.ready = self.ready.saturating_sub(gone.all);
        self.persistent = self.persistent.saturating_sub(gone.persistent);
        if self.ready.count == 0 {
            (self.ready, self.persistent) = Default::default();
        }
        (self.untouched, self.head) = (self.untouched.max(index), self.head.max(index));
        self.is_changed = true;
        self.find_head();
    }

    /// Counts afresh. A ready message that `describe` does not know is gone.
    pub fn recount(&mut self, describe: impl Fn(usize) -> Option<MessageInfo>) {
        (self.ready, self.persistent) = Default::default();
        for index in 0..self.len {
            match self.state(index) {
                State::Ready => match describe(index) {
                    Some(info) => {
                        self.ready += info.tally();
                        self.persistent += info.persistent_tally();
                    }
                    None => drop(self.set(index, State::Gone)),
                },
                State::Gone => {}
                _ => self.persistent += self.info(index).persistent_tally(),
            }
        }
    }

    /// Frees the slots that tell nothing, so that one unacked message does not keep a thousand.
    pub fn shrink(&mut self) {
        while let Some(slot) = self.touched.pop_if(|it| {
            (it.state, it.returns, usize::from(it.index) + 1) == (State::Ready, 0, self.untouched)
        }) {
            self.untouched = slot.index.into();
        }
        self.touched.retain(|slot| slot.state != State::Gone);
        self.touched.shrink_to_fit();
    }

    fn note_set_aside(&mut self, slot: Slot, until_ms: u64) {
        let set_aside = self.set_aside.get_or_insert_default();
        if slot.state == State::BackOff {
            let end = (until_ms, slot.index);
            set_aside.back_offs.insert(set_aside.back_offs.partition_point(|it| *it < end), end);
        } else {
            set_aside.held += 1;
        }
    }

    #[inline]
    fn release(&mut self, index: usize, state: State) -> Slot {
        let place = self.place(index);
        let slot = &mut self.touched[place];
        assert!(
            slot.state == State::Taken && usize::from(slot.index) == index,
            "a delivery is settled once"
        );
        slot.state = state;
        self.taken -= 1;
        if self.taken == 0 {
            self.unacked = None;
        }
        *slot
    }

    /// Moves a ready message to another state.
    #[inline]
    fn set(&mut self, index: usize, state: State) -> &mut Slot {
        if index >= self.untouched {
            self.touch_all();
        }
        let place = self.place(index);
        self.touched[place].state = state;
        if index == self.head {
            self.find_head();
        }
        &mut self.touched[place]
    }

    #[inline(never)]
    fn touch_all(&mut self) {
        let fresh = |index| Slot { index: index as u16, ..Slot::default() };
        self.touched.extend((self.untouched..self.len).map(fresh));
        self.untouched = self.len;
    }

    #[inline]
    fn find_head(&mut self) {
        let mut later = self.touched[self.place(self.head)..].iter();
        let found = later.find(|slot| slot.state == State::Ready);
        self.head = found.map_or(self.untouched, |slot| slot.index.into());
    }
}
