//! Finds answers and deliveries in a connection's output, which may lie ahead of the model.

use std::collections::BTreeMap;

use leveret_core::wire::{BasicDeliver, Method};

use super::{Output, is_answer};
use crate::history::{Content, OutputItem, Payload};
use crate::model::ChannelId;
use crate::recording::Conn;

/// One connection's whole output, and how far the judge has come in it.
pub(super) struct OutputCursor<'h, 'a> {
    pub items: &'h [OutputItem<'a>],
    /// Where the output ends, without what the broker added after the connection was lost.
    pub end_while_connected: usize,
    /// For each item, whether it has been paired with a request or with a delivery in the trace.
    paired: Vec<bool>,
    /// How many items the broker had put out by the current event.
    shown: usize,
    /// No answer and no delivery before these is still to be paired.
    next_answer: usize,
    next_delivery: usize,
    /// The channel that each `channel.open-ok` opens, by its position.
    open_oks: BTreeMap<usize, ChannelId>,
    /// What each channel number means to a client that has read the items shown.
    channels: BTreeMap<u16, ChannelId>,
}

impl<'h, 'a> OutputCursor<'h, 'a> {
    pub fn new(items: &'h [OutputItem<'a>]) -> Self {
        Self {
            items,
            end_while_connected: 0,
            paired: vec![false; items.len()],
            shown: 0,
            next_answer: 0,
            next_delivery: 0,
            open_oks: BTreeMap::new(),
            channels: BTreeMap::new(),
        }
    }

    fn is_unpaired_answer(&self, index: usize) -> bool {
        !self.paired[index] && self.items[index].method().is_some_and(is_answer)
    }

    /// The next answer on `channel`, or a connection exception if that comes first.
    pub fn find_answer(&self, channel: u16) -> Option<usize> {
        (self.next_answer..self.items.len()).find(|&index| {
            let item = &self.items[index];
            self.is_unpaired_answer(index)
                && (item.channel == channel
                    || matches!(item.method(), Some(Method::ConnectionClose(_))))
        })
    }

    pub fn peek_answer(&self, channel: u16) -> Option<Method<'a>> {
        self.items[self.find_answer(channel)?].method().copied()
    }

    pub fn pair_answer(&mut self, index: usize) {
        self.paired[index] = true;
        while self.next_answer < self.items.len() && !self.is_unpaired_answer(self.next_answer) {
            self.next_answer += 1;
        }
    }

    pub fn note_open_ok(&mut self, index: usize, channel: ChannelId) {
        self.open_oks.insert(index, channel);
    }

    pub fn take_delivery(&mut self) -> Option<(u16, BasicDeliver<'a>, &'h Content<'a>)> {
        while let Some(item) = self.items.get(self.next_delivery) {
            self.next_delivery += 1;
            if let Payload::Method(Method::BasicDeliver(deliver), content) = &item.payload {
                self.paired[self.next_delivery - 1] = true;
                return Some((item.channel, *deliver, content));
            }
        }
        None
    }

    /// The next item that has not been shown, if it lies before the offset `end`.
    pub fn next_output(&mut self, conn: Conn, end: usize) -> Option<Output<'h, 'a>> {
        let index = self.shown;
        let item = self.items.get(index).filter(|item| item.end <= end)?;
        self.shown += 1;
        if let Some(opened) = self.open_oks.remove(&index) {
            self.channels.insert(item.channel, opened);
        }
        let channel = self.channels.get(&item.channel).copied();
        Some(Output { conn, channel, item, is_paired: self.paired[index] })
    }
}
