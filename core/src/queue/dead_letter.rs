//! `x-dead-letter-*`: the messages that wait to be republished elsewhere.
//!
//! They stay in their queue, taken, until the copy is made. Copy and removal then share a batch of
//! the journal, so no crash can fall between them.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use super::held::{Held, RoutingFailure};
use super::{Env, Position, Queue};
use crate::arguments::Arguments;
use crate::exception::Result;
use crate::host::QueueEvent;
use crate::host::manage::Discard;
use crate::marks::Mark;
use crate::message::Message;
use crate::rules::Rules;
use crate::store::Record;

/// While the disk is behind, no more than this many messages are set aside for dead-lettering.
const MAX_CONGESTED_DEAD_LETTERS: usize = 256;

/// Why a message leaves its queue for an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// It has waited out its delay. This is no death, and leaves no `x-death`.
    Due,
}

impl Reason {
    /// In the order of their numbers on disk. The numbers after them are for held dead letters.
    const DEATHS: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    pub fn death(self) -> Option<Discard> {
        Discard::DEATHS.get(self as usize).copied()
    }

    /// A message that is due needs no record, since it stays due.
    pub(super) fn stored(self, is_held: bool) -> Option<u8> {
        let number = Self::DEATHS.iter().position(|&it| it == self)?;
        Some((number + if is_held { Self::DEATHS.len() } else { 0 }) as u8)
    }

    /// Also says whether the dead letter is held.
    pub fn of_stored(number: u8) -> Option<(Self, bool)> {
        let (number, count) = (usize::from(number), Self::DEATHS.len());
        (number < 2 * count).then(|| (Self::DEATHS[number % count], number >= count))
    }
}

#[derive(Debug, Default)]
pub(crate) struct DeadLetters {
    /// `None` where only a message's own headers can name one.
    pub exchange: Option<Box<[u8]>>,
    pub routing_key: Option<Box<[u8]>>,
    /// A message that no queue takes is held and tried again.
    pub at_least_once: bool,
    /// Those that have not been tried yet, in the order of their deaths.
    pub(super) pending: VecDeque<(Position, Reason)>,
    pub(super) held: Held,
    /// Memory is too short for their copies.
    is_paused: bool,
}

impl DeadLetters {
    pub(super) fn parse(arguments: Arguments, rules: Rules) -> Result<Option<Self>> {
        let exchange = arguments.short_string("x-dead-letter-exchange")?.map(Box::from);
        let routing_key = arguments.short_string("x-dead-letter-routing-key")?.map(Box::from);
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let at_least_once =
            arguments.choice("x-dead-letter-strategy", &strategies)?.unwrap_or(false);
        let is_needed = exchange.is_some() || rules.message_may_set_dead_letter_route();
        Ok(is_needed.then(|| Self { exchange, routing_key, at_least_once, ..Self::default() }))
    }

    /// The message to republish next.
    pub(super) fn next(&self) -> Option<(Position, Reason)> {
        self.held.next().or(self.pending.front().copied()).filter(|_| !self.is_paused)
    }

    pub(super) fn deadline_ms(&self) -> Option<u64> {
        self.held.next_round_ms().filter(|_| !self.is_paused)
    }

    /// Every message that waits here, and whether it is held.
    pub(super) fn all(&self) -> impl Iterator<Item = (Position, Reason, bool)> {
        let held = self.held.letters.iter().map(|(&position, &reason)| (position, reason, true));
        self.pending.iter().map(|&(position, reason)| (position, reason, false)).chain(held)
    }

    /// Ends the turn of the [`next`](Self::next) message. Says which it was, and whether it was held.
    fn end_turn(&mut self, has_failed: bool) -> (Position, Reason, bool) {
        if let Some((position, reason)) = self.held.next() {
            self.held.end_try(position, has_failed);
            return (position, reason, true);
        }
        let (position, reason) = self.pending.pop_front().expect("there is a next one");
        self.pending.shrink_to(self.pending.len().next_power_of_two() * 4);
        (position, reason, false)
    }
}

impl Queue {
    pub(super) fn dead_letters(&self) -> Option<&DeadLetters> {
        self.feature(|it| it.dead_letters.as_ref())
    }

    pub(super) fn dead_letters_mut(&mut self) -> Option<&mut DeadLetters> {
        self.feature_mut(|it| it.dead_letters.as_mut())
    }

    pub fn republishes(&self) -> bool {
        self.dead_letters().is_some()
    }

    /// Sets a taken message aside for dead-lettering, or forgets it if the queue has no such route.
    pub(super) fn discard(&mut self, position: Position, reason: Reason, env: &mut Env) {
        self.traffic.discarded += 1;
        if let Some(dead_letters) = self.dead_letters_mut() {
            dead_letters.pending.push_back((position, reason));
            self.record_death(position, reason, false, env);
        } else {
            self.count_dropped(reason.death().expect("a delay queue republishes"), 1);
            self.backlog.settle(position, env);
        }
    }

    fn record_death(&self, position: Position, reason: Reason, is_held: bool, env: &mut Env) {
        if let Some((entry, reason)) =
            self.backlog.stored_entry(position).zip(reason.stored(is_held))
        {
            env.record(Record::Death { entry, reason });
        }
    }

    /// Whether the queue must wait for the disk to catch up before it discards more.
    pub(super) fn is_congested(&self, env: &Env) -> bool {
        self.dead_letters().is_some_and(|it| it.pending.len() >= MAX_CONGESTED_DEAD_LETTERS)
            && env.is_disk_behind()
    }

    /// While its dead letters are paused, a queue adds to them only to serve a consumer or to keep
    /// its length, since the list of them takes memory too.
    pub(super) fn are_dead_letters_paused(&self) -> bool {
        self.dead_letters().is_some_and(|it| it.is_paused)
    }

    /// Stops republishing, or goes on with it.
    pub fn pause_dead_letters(&mut self, is_paused: bool) {
        self.dead_letters_mut().into_iter().for_each(|it| it.is_paused = is_paused);
    }

    /// Whether a message waits for its first try.
    pub fn has_dead_letters(&self) -> bool {
        self.dead_letters().is_some_and(|it| !it.pending.is_empty() && !it.is_paused)
    }

    pub fn held_messages(&self) -> u64 {
        self.dead_letters().map_or(0, |it| it.held.letters.len() as u64)
    }

    /// What became of the held dead letter that was tried last.
    pub fn last_routing_failure(&self) -> Option<&RoutingFailure> {
        self.dead_letters()?.held.last_failure.as_ref()
    }

    /// The next message to republish, unless it must be read first.
    pub fn next_dead_letter(
        &mut self,
        env: &mut Env,
    ) -> Option<(Message<'_>, Reason, &DeadLetters)> {
        let dead_letters = self.features.as_mut()?.dead_letters.as_mut()?;
        if !dead_letters.is_paused {
            dead_letters.held.start_round_if_due(env.now_ms);
        }
        let (position, reason) = dead_letters.next()?;
        if self.backlog.fetch(position, env).is_none() {
            Mark::DeadLetterWaitedForRead.hit();
        }
        Some((self.backlog.delivery(position)?.message, reason, dead_letters))
    }

    pub fn witness_republish(&self, env: &mut Env) {
        if env.testimony.is_some() {
            let held =
                self.dead_letters().and_then(|it| Some(it.held.count_before(it.held.next()?.0)));
            self.witness(held.map_or(QueueEvent::Republish, QueueEvent::RepublishHeld), env);
        }
    }

    /// Forgets the message that [`next_dead_letter`](Self::next_dead_letter) gave.
    pub fn finish_dead_letter(&mut self, env: &mut Env) {
        let (position, ..) = self.dead_letters_mut().expect("there is one").end_turn(false);
        self.backlog.settle(position, env);
    }

    /// Keeps that message for another try.
    pub fn hold_dead_letter(&mut self, failure: RoutingFailure, env: &mut Env) {
        Mark::DeadLetterPostponed.hit();
        let dead_letters = self.dead_letters_mut().expect("there is one");
        dead_letters.held.last_failure = Some(failure);
        if let (position, reason, false) = dead_letters.end_turn(true) {
            dead_letters.held.insert(position, reason, env.now_ms);
            self.record_death(position, reason, true, env);
        }
    }
}
