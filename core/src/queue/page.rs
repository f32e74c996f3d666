//! A run of consecutive messages of one queue, and the state of each.

use alloc::vec::Vec;

use crate::marks::Mark;
use crate::memory::{Charge, Meter};
use crate::message::{Message, SharedMessage};

/// Bounds every scan within a page, and the memory that one unacked message can pin.
const MAX_MESSAGES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    Unacked,
    Gone,
}

#[derive(Debug, Clone, Copy)]
struct Slot {
    state: State,
    /// How often the message has come back from a consumer.
    returns: u16,
}

const FRESH: Slot = Slot { state: State::Ready, returns: 0 };

#[derive(Debug)]
enum Content {
    /// Small messages end to end, so that queueing one allocates nothing.
    Packed {
        records: Vec<u8>,
        ends: Vec<u32>,
    },
    Shared(SharedMessage),
}

#[derive(Debug)]
pub(super) struct Page {
    content: Content,
    len: usize,
    /// The states of the first messages. Those behind them are [`FRESH`] and cost nothing.
    slots: Vec<Slot>,
    /// The first ready message, or `len` if there is none.
    head: usize,
    ready: usize,
    unacked: usize,
    charge: Charge,
}

impl Page {
    pub fn new(message: Message, meter: &Meter) -> Self {
        let content = match message.shared() {
            Some(shared) => Content::Shared(shared.clone()),
            None => Content::Packed { records: Vec::new(), ends: Vec::new() },
        };
        let charge = meter.charge(0);
        let mut page =
            Self { content, len: 0, slots: Vec::new(), head: 0, ready: 0, unacked: 0, charge };
        page.push(message);
        page
    }

    #[inline]
    pub fn accepts(&self, message: Message, page_bytes: usize) -> bool {
        let Content::Packed { records, .. } = &self.content else { return false };
        message.shared().is_none()
            && self.len < MAX_MESSAGES
            && records.len() + message.record().len() <= page_bytes
    }

    #[inline]
    pub fn push(&mut self, message: Message) {
        if let Content::Packed { records, ends } = &mut self.content {
            records.extend_from_slice(message.record());
            ends.push(u32::try_from(records.len()).expect("a page is under 4 GiB"));
        }
        self.len += 1;
        self.ready += 1;
        self.recharge();
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn has_ready(&self) -> bool {
        self.ready > 0
    }

    pub fn is_spent(&self) -> bool {
        self.ready + self.unacked == 0
    }

    /// The index of the first ready message, and how often it has come back.
    #[inline]
    pub fn head(&self) -> (usize, u16) {
        (self.head, self.slots.get(self.head).unwrap_or(&FRESH).returns)
    }

    #[inline]
    pub fn message(&self, index: usize) -> Message<'_> {
        match &self.content {
            Content::Packed { records, ends } => {
                let start = index.checked_sub(1).map_or(0, |before| ends[before]);
                Message::new(&records[start as usize..ends[index] as usize])
            }
            Content::Shared(shared) => shared.view(),
        }
    }

    /// Makes the first ready message unacked.
    #[inline]
    pub fn take_head(&mut self) {
        if self.head == self.slots.len() {
            self.slots.resize(self.len, FRESH);
            self.recharge();
        }
        self.slots[self.head].state = State::Unacked;
        self.ready -= 1;
        self.unacked += 1;
        let later = &self.slots[self.head..];
        self.head +=
            later.iter().position(|slot| slot.state == State::Ready).unwrap_or(later.len());
    }

    /// Forgets an unacked message.
    #[inline]
    pub fn settle(&mut self, index: usize) {
        self.leave_unacked(index).state = State::Gone;
    }

    /// Makes an unacked message ready again, in its old place.
    #[inline]
    pub fn requeue(&mut self, index: usize) {
        let slot = self.leave_unacked(index);
        *slot = Slot { state: State::Ready, returns: slot.returns.saturating_add(1) };
        self.ready += 1;
        self.head = self.head.min(index);
    }

    /// Forgets every ready message.
    pub fn purge(&mut self) {
        if self.unacked > 0 {
            Mark::PurgeAroundUnacked.hit();
            self.slots.resize(self.len, FRESH);
            for slot in self.slots.iter_mut().filter(|slot| slot.state == State::Ready) {
                slot.state = State::Gone;
            }
            self.recharge();
        }
        self.ready = 0;
        self.head = self.len;
    }

    #[inline]
    fn leave_unacked(&mut self, index: usize) -> &mut Slot {
        let slot = &mut self.slots[index];
        assert_eq!(slot.state, State::Unacked, "a delivery is settled once");
        self.unacked -= 1;
        slot
    }

    #[inline]
    fn recharge(&mut self) {
        let content_bytes = match &self.content {
            Content::Packed { records, ends } => records.capacity() + ends.capacity() * 4,
            Content::Shared(_) => 0,
        };
        self.charge
            .set(size_of::<Self>() + self.slots.capacity() * size_of::<Slot>() + content_bytes);
    }
}
