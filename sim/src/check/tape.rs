//! Finding answers and deliveries in a connection's output, which may lie ahead of the model.

use std::collections::BTreeMap;

use leveret_core::wire::{BasicDeliver, Method};

use super::is_answer;
use crate::history::{Content, Heard, Said};
use crate::model::ChannelId;

/// One connection's whole output, and how far the judge has come in it.
pub(super) struct Tape<'h, 'a> {
    pub heard: &'h [Heard<'a>],
    pub accounted: Vec<bool>,
    /// How many utterances the broker had put out by the current event.
    pub shown: usize,
    /// Where the output ends, but for what the broker said once the connection was lost.
    pub living_end: usize,
    /// No answer and no delivery before these is still to be paired.
    next_answer: usize,
    next_delivery: usize,
    /// The channel that each `channel.open-ok` opens, by its position.
    pub openings: BTreeMap<usize, ChannelId>,
    pub channels: BTreeMap<u16, ChannelId>,
}

impl<'h, 'a> Tape<'h, 'a> {
    pub fn new(heard: &'h [Heard<'a>]) -> Self {
        Self {
            heard,
            accounted: vec![false; heard.len()],
            shown: 0,
            living_end: 0,
            next_answer: 0,
            next_delivery: 0,
            openings: BTreeMap::new(),
            channels: BTreeMap::new(),
        }
    }

    fn is_open_answer(&self, index: usize) -> bool {
        !self.accounted[index] && self.heard[index].method().is_some_and(is_answer)
    }

    /// The next answer on `channel`, or a connection exception if that comes first.
    pub fn find_answer(&self, channel: u16) -> Option<usize> {
        (self.next_answer..self.heard.len()).find(|&index| {
            let heard = &self.heard[index];
            self.is_open_answer(index)
                && (heard.channel == channel
                    || matches!(heard.method(), Some(Method::ConnectionClose(_))))
        })
    }

    pub fn account_for(&mut self, index: usize) {
        self.accounted[index] = true;
        while self.next_answer < self.heard.len() && !self.is_open_answer(self.next_answer) {
            self.next_answer += 1;
        }
    }

    pub fn take_delivery(&mut self) -> Option<(u16, BasicDeliver<'a>, &'h Content<'a>)> {
        while let Some(heard) = self.heard.get(self.next_delivery) {
            self.next_delivery += 1;
            if let Said::Method(Method::BasicDeliver(deliver), content) = &heard.said {
                self.accounted[self.next_delivery - 1] = true;
                return Some((heard.channel, *deliver, content));
            }
        }
        None
    }
}
