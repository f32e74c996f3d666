//! A channel's state, and its end.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;
use core::ops::RangeInclusive;

use super::assembly::Assembly;
use super::confirms::Confirms;
use super::state::ConnectionState;
use super::transaction::Transaction;
use super::unacked::UnackedTags;
use crate::context::Context;
use crate::engine::Engine;
use crate::exception::Exception;
use crate::ids::{ConsumerId, QueueId};
use crate::log::LogIndex;
use crate::queue::Outcome;
use crate::session::cleanup::Task;
use crate::session::consumers::{Consumers, Prefetch};
use crate::session::wait_lists::PrefetchWaitList;
use crate::topology::Topology;
use crate::wire::{BasicCancel, ChannelClose, MethodId};

/// How a channel answers for its publishes.
#[derive(Debug, Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    Confirm(Confirms),
    Transaction(Box<Transaction>),
}

#[derive(Debug, Default)]
pub(super) struct Channel {
    pub number: u16,
    /// The broker has sent `channel.close`, and discards frames until the answer.
    pub is_closing: bool,
    pub mode: Mode,
    /// The frame of a reply that waits for a commit, and of any cancels that follow it.
    pub held_reply: Option<(LogIndex, Vec<u8>)>,
    pub assembly: Option<Assembly>,
    pub published: u64,
    pub unacked: UnackedTags,
    pub consumers: BTreeMap<Box<str>, ConsumerId>,
    /// The prefetch that each new consumer gets for itself.
    pub consumer_prefetch: u16,
    /// The prefetch that all consumers share.
    pub prefetch: Prefetch,
    /// Consumers that wait for the shared prefetch.
    pub waiting: PrefetchWaitList,
    /// What an empty queue name stands for.
    pub last_queue: Option<Box<str>>,
    /// The queue behind this channel's direct reply-to consumer.
    pub reply_queue: Option<QueueId>,
}

impl Channel {
    pub fn new(number: u16, last_tag: u64) -> Self {
        Self { number, unacked: UnackedTags::after(last_tag), ..Self::default() }
    }

    /// Where direct replies reach this channel.
    #[inline]
    pub fn reply_address<'a>(&self, topology: &'a Topology) -> Option<&'a str> {
        self.reply_queue.map(|id| &*topology.queue(id).definition.name)
    }

    #[inline]
    pub fn takes_methods(&self) -> bool {
        !self.is_closing && self.assembly.is_none()
    }

    #[inline]
    pub fn owes_replies(&self) -> bool {
        self.held_reply.is_some() || matches!(&self.mode, Mode::Confirm(it) if !it.is_empty())
    }

    pub fn next_reply_index(&self) -> Option<LogIndex> {
        let confirm = if let Mode::Confirm(it) = &self.mode { it.next_index() } else { None };
        confirm.into_iter().chain(self.held_reply.as_ref().map(|(index, _)| *index)).min()
    }

    pub fn send_due_replies(&mut self, committed: LogIndex, state: &mut ConnectionState) {
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.send(committed, self.number, state);
        }
        if let Some((_, frame)) = self.held_reply.take_if(|(index, _)| *index <= committed) {
            state.output.frames().extend(frame);
        }
    }

    /// Raises a channel exception.
    pub fn fail(
        &mut self,
        exception: &Exception,
        cause: MethodId,
        state: &mut ConnectionState,
        consumers: &mut Consumers,
        cx: &mut Context,
    ) {
        self.send_due_replies(state.committed(&cx.engine), state);
        state.send_cleanup_replies();
        let (code, text) = (exception.code as u16, exception.short_text());
        state.send(
            self.number,
            ChannelClose { code, text, class: cause.class, method: cause.method },
        );
        self.close(state, consumers, cx);
        self.is_closing = true;
    }

    /// Gives up all that the channel holds, while its connection goes on.
    pub fn close(
        &mut self,
        state: &mut ConnectionState,
        consumers: &mut Consumers,
        cx: &mut Context,
    ) {
        let in_slices = self.roll_back(consumers, cx) > cx.config.slice_messages as u64
            || !state.cleanup.is_idle();
        self.release(in_slices, state, consumers, &mut cx.engine);
    }

    /// Drops an open transaction. Returns how many consumers and deliveries the channel then has,
    /// as far as that is needed to tell whether they are more than a slice.
    pub fn roll_back(&mut self, consumers: &Consumers, cx: &Context) -> u64 {
        if let Mode::Transaction(transaction) = mem::take(&mut self.mode) {
            transaction.roll_back(&mut self.unacked);
        }
        let has_queue = |&&id: &&ConsumerId| cx.engine.topology().has_queue(consumers[id].queue);
        let live = self
            .consumers
            .values()
            .filter(has_queue)
            .take(cx.config.slice_messages.saturating_add(1));
        live.count() as u64 + self.unacked.len()
    }

    /// Ends its consumers and deliveries, after [`roll_back`](Self::roll_back). Every way for a channel
    /// to end comes through here.
    pub fn release(
        &mut self,
        in_slices: bool,
        state: &mut ConnectionState,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) {
        (self.assembly, self.held_reply) = (None, None);
        state.commit.take_if(|(_, number)| *number == self.number);
        self.unacked.timeouts = Default::default();
        if in_slices {
            (self.waiting, self.reply_queue) = Default::default();
            state
                .cleanup
                .tasks
                .extend(mem::take(&mut self.consumers).into_values().map(Task::Cancel));
            let outcome = state.outcome_of_unsettled();
            return self.settle_in_slices(UnackedTags::ALL, outcome, state, engine);
        }
        while let Some(tag) = self.consumers.keys().next().cloned() {
            self.cancel(&tag, state, consumers, engine);
        }
        self.settle(UnackedTags::ALL, state.outcome_of_unsettled(), consumers, engine);
    }

    /// Ends a consumer, if there is one with this tag. Its deliveries stay unacked.
    pub fn cancel(
        &mut self,
        tag: &str,
        state: &mut ConnectionState,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) {
        let Some(id) = self.consumers.remove(tag) else { return };
        let consumer = consumers.remove(id, engine);
        self.waiting.remove(id, &consumer);
        state.waiting.remove(id, &consumer);
        self.reply_queue.take_if(|queue| *queue == consumer.queue);
    }

    /// Ends a consumer that has not asked for it, and tells a client that understands. The cancel
    /// does not overtake a held reply, which may be the `delete-ok` of the consumer's queue.
    pub fn cancel_and_notify(
        &mut self,
        id: ConsumerId,
        state: &mut ConnectionState,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) {
        let tag = consumers[id].tag.clone();
        self.cancel(&tag, state, consumers, engine);
        if state.capabilities.consumer_cancel_notify {
            let out = match &mut self.held_reply {
                Some((_, frames)) => frames,
                None => state.output.frames(),
            };
            BasicCancel { consumer_tag: &tag, no_wait: true }.write(out, self.number);
        }
    }

    /// Starts the ack timeout of a delivery, if it has one.
    #[inline]
    pub fn watch_ack(
        &mut self,
        tag: u64,
        timeout_ms: Option<u64>,
        now_ms: u64,
        state: &mut ConnectionState,
    ) {
        if let Some(timeout_ms) = timeout_ms {
            let deadline_ms = self.unacked.timeouts.start(tag, timeout_ms, now_ms);
            state.ack_check_ms =
                Some(state.ack_check_ms.map_or(deadline_ms, |ms| ms.min(deadline_ms)));
        }
    }

    #[inline]
    pub fn settle(
        &mut self,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        consumers: &mut Consumers,
        engine: &mut Engine,
    ) {
        for (_, run) in self.unacked.take(tags) {
            consumers.settle(run, outcome, &mut self.prefetch, engine);
        }
        self.wake_consumers(consumers, engine);
    }

    /// Forgets deliveries, and leaves it to the connection's cleanup to tell their queues.
    pub fn settle_in_slices(
        &mut self,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        state: &mut ConnectionState,
        engine: &mut Engine,
    ) {
        for (_, run) in self.unacked.take(tags) {
            self.prefetch.unacked -= if run.consumer.is_some() { run.count } else { 0 };
            state.cleanup.settle(run, outcome, engine);
        }
    }

    #[inline]
    pub fn wake_consumers(&mut self, consumers: &mut Consumers, engine: &mut Engine) {
        consumers.wake_within(self.prefetch, &mut self.waiting, false, engine);
        consumers.wake_if_memory_allows(engine);
    }
}
