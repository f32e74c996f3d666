//! `x-dead-letter-*`: the messages that wait to be republished elsewhere.
//!
//! They stay in their queue, taken, until the copy is made. Copy and removal then share a batch of
//! the journal, so no crash can fall between them.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::held::{Held, RoutingFailure};
use crate::arguments::Arguments;
use crate::exception::Result;
use crate::host::QueueEvent;
use crate::marks::Mark;
use crate::queue::backlog::{Backlog, State};
use crate::queue::delivery::Position;
use crate::queue::env::Env;
use crate::queue::reason::Reason;
use crate::rules::Rules;
use crate::store::{NEVER, Record};

/// With a disk, a queue itself sets no more than this many messages aside for dead-lettering. They
/// take memory that paging cannot free, while those that are still ready take none.
const MAX_CONGESTED_DEAD_LETTERS: usize = 256;
/// While the disk is behind, a queue with this many delivers no more, since consumers add to them.
const MAX_PENDING_DEAD_LETTERS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct DeadLetters {
    /// `None` where only a message's own headers can name one.
    pub exchange: Option<Box<[u8]>>,
    pub routing_key: Option<Box<[u8]>>,
    /// A message that no queue takes is held and tried again.
    pub at_least_once: bool,
    /// Those that have not been tried yet, in the order of their deaths.
    pending: VecDeque<(Position, Reason)>,
    held: Held,
    /// Memory is too short for their copies.
    is_paused: bool,
}

impl DeadLetters {
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether a message waits for its first try.
    pub fn has_untried(&self) -> bool {
        !self.pending.is_empty() && !self.is_paused
    }

    /// What became of the held dead letter that was tried last.
    pub fn last_failure(&self) -> Option<&RoutingFailure> {
        self.held.last_failure.as_ref()
    }

    /// The trace of a try of the next message.
    pub fn next_event(&self, backlog: &Backlog) -> QueueEvent {
        let ahead = self.held.next(backlog).map(|(position, _)| backlog.held_before(position));
        ahead.map_or(QueueEvent::Republish, QueueEvent::RepublishHeld)
    }

    pub fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Self>> {
        let exchange = arguments.short_string("x-dead-letter-exchange")?.map(Box::from);
        let routing_key = arguments.short_string("x-dead-letter-routing-key")?.map(Box::from);
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let at_least_once =
            arguments.choice("x-dead-letter-strategy", &strategies)?.unwrap_or(false);
        let is_needed = exchange.is_some() || rules.message_may_set_dead_letter_route();
        Ok(is_needed.then(|| Self { exchange, routing_key, at_least_once, ..Self::default() }))
    }

    /// Gives its messages to the settings that replace it. If those lack the route, the messages
    /// become ready again, so that none is lost.
    pub fn pass_to(self, new: Option<&mut Self>, backlog: &mut Backlog, env: &mut Env) {
        if let Some(new) = new.filter(|new| new.exchange.is_some() || self.exchange.is_none()) {
            (new.pending, new.held) = (self.pending, self.held);
            return;
        }
        for (position, reason) in self.pending {
            if reason == Reason::Rejected {
                backlog.count_return(position, env);
            }
            backlog.revive(position, env);
        }
        if !env.log.is_replaying() {
            backlog.revive_all(true, env);
        }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub fn is_congested(&self, env: &Env) -> bool {
        self.pending.len() >= MAX_CONGESTED_DEAD_LETTERS && env.log.has_disk()
    }

    pub fn is_congested_by_read(&self, backlog: &Backlog) -> bool {
        self.pending.len() >= MAX_CONGESTED_DEAD_LETTERS
            && self.next(backlog).is_some_and(|(position, _)| !backlog.is_available(position))
    }

    pub fn pending_count(&self) -> u64 {
        self.pending.len() as u64
    }

    #[inline]
    pub fn is_overflowing(&self, env: &Env) -> bool {
        self.pending.len() >= MAX_PENDING_DEAD_LETTERS && env.log.is_behind()
    }

    /// Adds a taken message.
    pub fn add(&mut self, position: Position, reason: Reason, backlog: &Backlog, env: &mut Env) {
        self.restore(position, reason);
        death_record(position, reason, backlog).into_iter().for_each(|it| env.log.append(it));
    }

    /// Adds a taken message whose death is on record already.
    pub fn restore(&mut self, position: Position, reason: Reason) {
        self.pending.push_back((position, reason));
    }

    /// Of those that have not been tried.
    pub fn retain(&mut self, mut stays: impl FnMut(Position) -> bool) {
        self.pending.retain(|&(position, _)| stays(position));
    }

    /// Of those that have not been tried, for a checkpoint.
    pub fn records(&self, backlog: &Backlog) -> impl Iterator<Item = Record<'static>> {
        self.pending
            .iter()
            .filter_map(|&(position, reason)| death_record(position, reason, backlog))
    }

    /// The message to republish next. Without a reason, it is somewhere in a list.
    pub fn next(&self, backlog: &Backlog) -> Option<(Position, Option<Reason>)> {
        let untried = || self.pending.front().map(|&(position, reason)| (position, Some(reason)));
        self.held.next(backlog).or_else(untried).filter(|_| !self.is_paused)
    }

    /// As [`next`](Self::next), and asks for the message if it is on disk.
    pub fn fetch_next(
        &mut self,
        backlog: &mut Backlog,
        env: &mut Env,
    ) -> Option<(Position, Reason)> {
        if !self.is_paused {
            self.held.start_round_if_due(backlog, env.now_ms);
            self.held.find_next(backlog, env);
        }
        let (position, reason) = self.next(backlog)?;
        if backlog.fetch(position, env).is_none() {
            Mark::DeadLetterWaitedForRead.hit();
        }
        Some((position, reason?))
    }

    /// When there is something to republish: 0 for now.
    pub fn next_work_ms(&self, backlog: &Backlog) -> Option<u64> {
        match self.next(backlog) {
            Some((position, _)) if backlog.is_available(position) => Some(0),
            _ => self.held.next_round_ms(backlog).filter(|_| !self.is_paused),
        }
    }

    /// Forgets the next message.
    pub fn finish_next(&mut self, backlog: &mut Backlog, env: &mut Env) {
        let (position, untried) = self.end_try(false, backlog, env.now_ms);
        if untried.is_none() {
            backlog.take_set_aside(position);
        }
        backlog.settle(position, env);
    }

    /// Keeps the next message for another try.
    pub fn hold_next(&mut self, failure: RoutingFailure, backlog: &mut Backlog, env: &mut Env) {
        Mark::DeadLetterHeld.hit();
        self.held.last_failure = Some(failure);
        if let (position, Some(reason)) = self.end_try(true, backlog, env.now_ms) {
            if backlog.held_count() == 0 {
                self.held.note_first(env.now_ms);
            }
            backlog.set_aside(position, State::Held(reason), NEVER, env);
        }
    }

    /// Ends the try of the next message. Says which it was, and its reason unless it was held.
    fn end_try(
        &mut self,
        has_failed: bool,
        backlog: &Backlog,
        now_ms: u64,
    ) -> (Position, Option<Reason>) {
        if let Some((position, _)) = self.held.next(backlog) {
            self.held.end_try(position, has_failed, now_ms);
            return (position, None);
        }
        let (position, reason) = self.pending.pop_front().expect("there is a next one");
        self.pending.shrink_to(self.pending.len().next_power_of_two() * 4);
        (position, Some(reason))
    }
}

/// `None` for a message that is not stored.
fn death_record(position: Position, reason: Reason, backlog: &Backlog) -> Option<Record<'static>> {
    let (entry, reason) = backlog.stored_entry(position).zip(reason.stored(false))?;
    Some(Record::Death { entry, reason })
}
