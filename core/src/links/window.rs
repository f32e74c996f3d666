//! The messages that a link has taken from its source, until the target has confirmed them.
//!
//! A message that the target refuses or loses is sent again from here. To give it back would count against
//! a delivery limit at the source, which drops it in the end.

use alloc::collections::VecDeque;
use core::mem;

use super::plan::AckMode;
use super::rewrite::Rewritten;
use crate::host::manage::StreamEntry;
use crate::log::LogIndex;
use crate::message::Draft;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    Sent,
    Confirmed,
    /// It has made all its hops, and is only to be acked.
    Looped,
    /// Its source is gone, and will deliver it again.
    Abandoned,
}

#[derive(Debug)]
struct Held {
    state: State,
    tag: u64,
    in_stream: Option<StreamEntry>,
    /// Empty once it will not be sent again.
    draft: Draft,
    size_bytes: usize,
}

impl Held {
    fn is_done(&self) -> bool {
        !matches!(self.state, State::Unsent | State::Sent)
    }
}

/// Consecutive messages that the source may forget.
#[derive(Debug, Default)]
pub(super) struct Batch {
    pub last_tag: u64,
    pub moved: u64,
    pub looped: u64,
    pub last_in_stream: Option<StreamEntry>,
    /// Not before this is committed.
    pub index: LogIndex,
}

/// Each message has a number, in the order of their arrival.
#[derive(Debug, Default)]
pub(super) struct Window {
    held: VecDeque<Held>,
    /// The number of the first of those.
    first: u64,
    /// The first that has not been in a batch.
    unsettled: u64,
    /// None before it is unsent.
    unsent: u64,
    size_bytes: usize,
    /// What the confirms of a local target wait for.
    index: LogIndex,
}

impl Window {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.held.len() * size_of::<Held>()
    }

    pub fn len(&self) -> u64 {
        self.held.len() as u64
    }

    fn end(&self) -> u64 {
        self.first + self.len()
    }

    /// The source has been told to forget those before it.
    pub fn first_unsettled(&self) -> u64 {
        self.unsettled
    }

    /// How many have not been in a batch.
    pub fn unsettled(&self) -> u64 {
        self.end() - self.unsettled
    }

    /// At most how many have not reached the target.
    pub fn unsent(&self) -> u64 {
        self.end() - self.unsent.max(self.first)
    }

    /// The offset in a stream of the first that has not been in a batch.
    pub fn unsettled_offset(&self) -> Option<u64> {
        self.held.get((self.unsettled - self.first) as usize)?.in_stream.map(|it| it.offset)
    }

    fn get_mut(&mut self, number: u64) -> Option<&mut Held> {
        self.held.get_mut(number.checked_sub(self.first)? as usize)
    }

    pub fn push(&mut self, tag: u64, Rewritten { draft, in_stream }: Rewritten) {
        let state = if draft.is_some() { State::Unsent } else { State::Looped };
        let draft = draft.unwrap_or_default();
        let size_bytes = draft.memory_bytes();
        self.size_bytes += size_bytes;
        self.held.push_back(Held { state, tag, in_stream, draft, size_bytes });
    }

    /// For one that an earlier run has moved.
    pub fn push_moved(&mut self, tag: u64, rewritten: Rewritten) {
        self.push(tag, rewritten);
        self.finish(self.end() - 1, State::Confirmed);
    }

    /// The number and the message of the next to send.
    pub fn next(&mut self) -> Option<(u64, &mut Draft)> {
        self.unsent = self.unsent.max(self.first);
        while self.get_mut(self.unsent)?.state != State::Unsent {
            self.unsent += 1;
        }
        let number = self.unsent;
        Some((number, &mut self.get_mut(number)?.draft))
    }

    /// The delivery tag of a message that its source still has.
    pub fn tag_of(&mut self, number: u64) -> Option<u64> {
        let is_unsettled = number >= self.unsettled;
        self.get_mut(number).filter(|_| is_unsettled).map(|it| it.tag)
    }

    pub fn mark_sent(&mut self, number: u64) {
        self.get_mut(number).expect("it is held").state = State::Sent;
    }

    /// The message may have been abandoned since it was sent. `index` is what a local target waits for.
    pub fn confirm(&mut self, number: u64, index: LogIndex) {
        self.index = self.index.max(index);
        self.finish(number, State::Confirmed);
    }

    fn finish(&mut self, number: u64, state: State) {
        if let Some(it) = self.get_mut(number).filter(|it| !it.is_done()) {
            (it.state, it.draft) = (state, Draft::default());
            self.size_bytes -= mem::take(&mut it.size_bytes);
        }
    }

    pub fn send_again(&mut self, number: u64) {
        if let Some(it) = self.get_mut(number).filter(|it| it.state == State::Sent) {
            it.state = State::Unsent;
            self.unsent = self.unsent.min(number);
        }
    }

    /// Forgets those that the source has not been told to forget, since their tags are void.
    pub fn abandon(&mut self) {
        (self.unsettled..self.end()).for_each(|number| self.finish(number, State::Abandoned));
        self.unsettled = self.end();
        self.drop_done();
    }

    pub fn take_batch(&mut self, mode: AckMode) -> Option<Batch> {
        let mut batch = None;
        while let Some(it) = self.get_mut(self.unsettled)
            && (it.is_done()
                || mode == AckMode::NoAck
                || (mode, it.state) == (AckMode::OnPublish, State::Sent))
        {
            let batch: &mut Batch = batch.get_or_insert_default();
            (batch.last_tag, batch.last_in_stream) =
                (it.tag, it.in_stream.or(batch.last_in_stream));
            *(if it.state == State::Looped { &mut batch.looped } else { &mut batch.moved }) += 1;
            self.unsettled += 1;
        }
        self.drop_done();
        let index = if mode == AckMode::OnConfirm { self.index } else { LogIndex::default() };
        batch.map(|it| Batch { index, ..it })
    }

    /// Those that are done, and wait behind one that is not: their tags, and their places in a stream.
    pub fn stragglers(&self) -> impl Iterator<Item = (u64, Option<StreamEntry>)> {
        let unsettled = self.held.range((self.unsettled - self.first) as usize..);
        unsettled.filter(|it| it.is_done()).map(|it| (it.tag, it.in_stream))
    }

    fn drop_done(&mut self) {
        while self.first < self.unsettled && self.held.pop_front_if(|it| it.is_done()).is_some() {
            self.first += 1;
        }
        if self.held.is_empty() {
            self.held.shrink_to(16);
        }
    }
}
