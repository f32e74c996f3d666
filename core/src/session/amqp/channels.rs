//! A connection's channels, and the replies that they owe.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::channel::Channel;
use super::state::ConnectionState;
use crate::exception::Exception;
use crate::log::LogIndex;
use crate::wire::{ChannelClose, ConnectionClose, MethodId};

#[derive(Debug, Default)]
pub(super) struct Channels {
    open: BTreeMap<u16, Box<Channel>>,
    /// Those that owe confirms or a held reply.
    owing: Vec<u16>,
}

impl Channels {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub fn get(&self, number: u16) -> Option<&Channel> {
        self.open.get(&number).map(|it| &**it)
    }

    #[inline]
    pub fn get_mut(&mut self, number: u16) -> Option<&mut Channel> {
        self.open.get_mut(&number).map(|it| &mut **it)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.open.values().map(|it| &**it)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Channel> {
        self.open.values_mut().map(|it| &mut **it)
    }

    pub fn into_each(self) -> impl Iterator<Item = Box<Channel>> {
        self.open.into_values()
    }

    pub fn open(&mut self, number: u16, last_tag: u64) {
        self.open.insert(number, Box::new(Channel::new(number, last_tag)));
    }

    pub fn remove(&mut self, number: u16) {
        self.open.remove(&number);
    }

    #[inline]
    pub fn note_owing(&mut self, number: u16) {
        self.owing.push(number);
    }

    #[inline]
    pub fn owe_replies(&self) -> bool {
        !self.owing.is_empty()
    }

    /// The lowest index that a confirm or a reply waits for.
    #[inline]
    pub fn next_reply_index(&self) -> Option<LogIndex> {
        self.owing.iter().filter_map(|&number| self.get(number)?.next_reply_index()).min()
    }

    /// Sends the confirms and replies whose changes are committed.
    #[inline]
    pub fn send_due_replies(&mut self, committed: LogIndex, state: &mut ConnectionState) {
        self.owing.retain(|number| {
            self.open.get_mut(number).is_some_and(|channel| {
                channel.send_due_replies(committed, state);
                channel.owes_replies()
            })
        });
    }

    /// Methods do not overtake a reply that waits for a commit, and a close overtakes no confirm.
    #[inline]
    pub fn would_overtake_reply(&self, number: u16, method: MethodId) -> bool {
        self.owe_replies()
            && match self.get(number) {
                Some(channel) if method == ChannelClose::ID => channel.owes_replies(),
                Some(channel) => channel.held_reply.is_some(),
                None => method == ConnectionClose::ID,
            }
    }

    /// The channels with an overdue ack, and the exception for each.
    pub fn overdue_acks(&self, now_ms: u64) -> Vec<(u16, Exception)> {
        let overdue =
            |it: &Channel| Some((it.number, it.unacked.timeouts.overdue(it.number, now_ms)?));
        self.iter().filter_map(overdue).collect()
    }

    pub fn ack_deadline_ms(&self) -> Option<u64> {
        self.iter().filter_map(|it| it.unacked.timeouts.deadline_ms()).min()
    }
}
