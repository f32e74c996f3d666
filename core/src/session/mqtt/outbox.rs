//! A connection's packets, in order. One that promises something waits for its commit, and so do all
//! behind it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use crate::engine::Engine;
use crate::log::LogIndex;
use crate::message::Message;
use crate::session::output::Output;

/// A smaller payload is cheaper to copy than to share.
const MIN_SHARED_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub output: Output,
    /// `None` stands for the commit of all that the current input changes.
    held: VecDeque<(Option<LogIndex>, Vec<u8>)>,
    /// An upper bound on how much of both is deliveries.
    delivery_bytes: usize,
    /// Some of it has reached `output`.
    pub has_spoken: bool,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.output.len() + self.held.iter().map(|(_, it)| it.len()).sum::<usize>()
    }

    #[inline]
    pub fn reply_bytes(&self) -> usize {
        self.len().saturating_sub(self.delivery_bytes)
    }

    /// Where to append a packet that waits for nothing of its own.
    #[inline]
    pub fn next(&mut self) -> &mut Vec<u8> {
        match self.held.back_mut() {
            Some((_, bytes)) => bytes,
            None => {
                self.has_spoken = true;
                self.output.frames()
            }
        }
    }

    #[inline]
    pub fn after(&mut self, index: LogIndex, engine: &Engine) -> &mut Vec<u8> {
        let waits_already = |it: &(Option<LogIndex>, _)| it.0.is_none_or(|it| it >= index);
        if index > engine.log().committed() && !self.held.back().is_some_and(waits_already) {
            self.held.push_back((Some(index), Vec::new()));
        }
        self.next()
    }

    /// With `is_needed`, after the commit of all that the current input changes.
    pub fn after_commit(&mut self, is_needed: bool) -> &mut Vec<u8> {
        if is_needed && self.held.back().is_none_or(|(index, _)| index.is_some()) {
            self.held.push_back((None, Vec::new()));
        }
        self.next()
    }

    /// Ends a PUBLISH of `size_bytes`, whose head has been appended.
    #[inline]
    pub fn finish_delivery(&mut self, message: Message, size_bytes: usize) {
        self.delivery_bytes += size_bytes;
        match message
            .shared()
            .filter(|_| self.held.is_empty() && message.body().len() >= MIN_SHARED_BYTES)
        {
            Some(blob) => {
                self.output.push_shared(blob, message.body_start()..message.record().len())
            }
            None => self.next().extend_from_slice(message.body()),
        }
    }

    pub fn handle_written(&mut self, count: usize) {
        self.output.advance(count);
        self.delivery_bytes = self.delivery_bytes.min(self.len());
    }

    /// Lets out what is committed. Returns the index that the rest waits for.
    #[inline]
    pub fn release(&mut self, engine: &mut Engine) -> Option<LogIndex> {
        self.held.back_mut()?.0.get_or_insert_with(|| engine.commit());
        let committed = Some(engine.log().committed());
        while let Some((_, bytes)) = self.held.pop_front_if(|(index, _)| *index <= committed) {
            self.output.frames().extend(bytes);
            self.has_spoken = true;
        }
        if self.held.is_empty() {
            self.held = VecDeque::new();
        }
        self.held.front()?.0
    }

    pub fn drop_held(&mut self) {
        self.held = VecDeque::new();
    }
}
