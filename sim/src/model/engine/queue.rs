//! A queue, and what has become of every copy that ever entered it.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use leveret_core::Config;
use leveret_core::manage::{Discard, Discards, MessageState, Traffic};

use super::stream::Stream;
use crate::model::arguments::{Arguments, Tracing};
use crate::model::deduplication::Cache;
use crate::model::ids::{ChannelId, ConsumerId, MessageId};
use crate::model::reply_to::{REPLY_TO, is_address};
use crate::recording::Conn;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    Unacked(ChannelId),
    /// An operator's get has taken it, and not yet settled it.
    WithOperator,
    /// In back-off until this time on the queues' clock.
    BackOff(u64),
    /// It waits to be dead-lettered, for this reason.
    DeadLetter(Discard),
    /// It is an at-least-once dead letter that no queue has accepted yet.
    HeldDeadLetter(Discard),
    /// It has left the queue for good. The words finish the sentence "it was".
    Gone(&'static str),
}

impl State {
    pub const ACKED: Self = Self::Gone("acknowledged");
    pub const PURGED: Self = Self::Gone("purged");
    /// A copy that survives a restart passes through this state too.
    pub const DROPPED_BY_RESTART: Self = Self::Gone("dropped by a restart");

    pub fn is_gone(self) -> bool {
        matches!(self, Self::Gone(_))
    }
}

/// One message in one queue.
#[derive(Debug)]
pub(crate) struct MessageCopy {
    pub message: MessageId,
    pub state: State,
    pub deliveries: u32,
    /// How often it has been requeued.
    pub returns: u64,
    pub has_inherited_returns: bool,
    /// When it entered, and when it expires or falls due, on the queues' clock.
    pub entered_ms: u64,
    pub deadline_ms: Option<u64>,
    /// As a held dead letter, when it was last tried.
    pub tried_ms: u64,
    /// After a crash, the broker cannot know whether it was delivered before.
    pub has_survived_crash: bool,
    /// It survives a restart if its queue does.
    pub is_persistent: bool,
    /// Lower ranks leave first, and equal ones in order of arrival.
    pub(super) rank: u64,
    /// Delayed messages are shown by lane, and then in order of arrival.
    pub(super) lane: u64,
    pub(super) body_bytes: usize,
}

/// The state that a copy took on at one point in the queue's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Change {
    pub position: usize,
    pub state: State,
    pub returns: u64,
}

/// A copy that the queue has discarded.
#[derive(Debug)]
pub(crate) struct Loss {
    pub position: usize,
    pub reason: Discard,
    /// The exchange and the key by which it was sent on as a dead letter or a delayed message.
    pub route: Option<(Vec<u8>, Vec<u8>)>,
}

/// What has gone with a queue.
#[derive(Debug)]
pub(super) struct Deletion {
    pub reason: Discard,
    /// The positions of all its copies then, unacked ones included.
    pub copies: Vec<usize>,
    /// How many of its losses had come before.
    pub earlier_losses: usize,
}

/// A point in a queue's history: the lengths of its logs, and what has no log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Version {
    changes: usize,
    ttl_changes: usize,
    pub is_paused: bool,
    pub stream: Option<Stream>,
    keys: Cache,
}

#[derive(Debug, Default)]
pub(crate) struct Queue<'a> {
    pub vhost: &'a str,
    pub name: Cow<'a, str>,
    /// The connection that has it exclusively.
    pub owner: Option<Conn>,
    /// In order of arrival, except that a single active consumer is first.
    pub consumers: Vec<ConsumerId>,
    pub arguments: Arguments<'a>,
    /// The messages of the delayed exchange of this name wait here.
    pub is_delay_queue: bool,
    /// When it was declared, and when it was last used, on the queues' clock.
    pub declared_ms: u64,
    pub used_ms: u64,
    /// The exchange and the key by which a dead letter last reached no queue.
    pub failed_route: Option<[&'a [u8]; 2]>,
    /// What has happened in it since the broker started.
    pub traffic: Traffic,
    pub discards: Discards,
    pub durable: bool,
    pub auto_delete: bool,
    pub deleted: bool,
    pub is_paused: bool,
    pub(super) tracing: Tracing,
    pub stream: Option<Stream>,
    pub keys: Cache,
    pub losses: Vec<Loss>,
    pub(super) deletion: Option<Deletion>,
    /// In order of arrival. An index into this is a position.
    copies: Vec<MessageCopy>,
    log: Vec<Change>,
    /// The copies in each state, ordered by rank and position. Those in back-off are ordered by its
    /// end first.
    ready: BTreeSet<(u64, usize)>,
    in_back_off: BTreeSet<(u64, u64, usize)>,
    dead_letters: VecDeque<usize>,
    held_dead_letters: BTreeSet<(u64, usize)>,
    /// The positions from which a shorter TTL has applied.
    ttl_changes: Vec<usize>,
    ready_bytes: usize,
    live: usize,
}

impl<'a> Queue<'a> {
    pub(super) fn new(vhost: &'a str, name: Cow<'a, str>) -> Self {
        Self { vhost, name, ..Self::default() }
    }

    /// The same queue without its messages and consumers.
    pub(super) fn empty_copy(&self) -> Self {
        let Self { owner, arguments, is_delay_queue, durable, auto_delete, .. } = *self;
        let blank = Self::new(self.vhost, self.name.clone());
        Self { owner, arguments, is_delay_queue, durable, auto_delete, ..blank }
    }

    /// The name that operators see.
    pub fn shown_name(&self) -> &str {
        if is_address(&self.name) { REPLY_TO } else { &self.name }
    }

    /// Whether it survives a restart.
    pub(super) fn is_stored(&self, config: &Config) -> bool {
        self.durable && self.owner.is_none() && config.storage.is_some()
    }

    /// The consumers that it may deliver to.
    pub fn active_consumers(&self) -> &[ConsumerId] {
        let all = self.consumers.len();
        &self.consumers[..if self.arguments.is_single_active() { all.min(1) } else { all }]
    }

    /// Whether one more message of this size keeps it within its length limits.
    pub fn has_room_for(&self, body_bytes: usize) -> bool {
        self.stream.is_some()
            || !self.arguments.is_too_much(self.ready.len() + 1, self.ready_bytes + body_bytes)
    }

    /// Counts traffic, unless the queue is gone.
    pub(super) fn count(&mut self, counter: fn(&mut Traffic) -> &mut u64) {
        *counter(&mut self.traffic) += u64::from(!self.deleted);
    }

    pub(super) fn count_dropped(&mut self, reason: Discard, count: usize) {
        self.discards.count_dropped(reason, if self.deleted { 0 } else { count as u64 });
    }

    pub fn copy(&self, position: usize) -> &MessageCopy {
        &self.copies[position]
    }

    /// Every copy that has ever entered.
    pub fn copies(&self) -> &[MessageCopy] {
        &self.copies
    }

    /// Every change of a copy's state so far.
    pub fn changes(&self) -> &[Change] {
        &self.log
    }

    /// The position of the copy that must leave next.
    pub fn head(&self) -> Option<usize> {
        self.ready.first().map(|&(_, position)| position)
    }

    /// The position of the `nth` ready copy in the order of leaving, or if delayed, of lanes.
    pub fn nth_ready(&self, nth: usize) -> Option<usize> {
        match self.is_delay_queue {
            true => {
                let shown = self.ready.iter().map(|&(_, at)| (self.copies[at].lane, at));
                BTreeSet::from_iter(shown).into_iter().nth(nth).map(|(_, at)| at)
            }
            false => self.ready.iter().nth(nth).map(|&(_, position)| position),
        }
    }

    /// The positions of the ready copies of this rank or a later one.
    pub(super) fn ready_from(&self, rank: u64) -> impl Iterator<Item = usize> {
        self.ready.range((rank, 0)..).map(|&(_, position)| position)
    }

    /// The lane for a new delayed message, as `docs/storage.md` describes it.
    pub(super) fn delay_lane(&self, delay_ms: u64, due_ms: u64, config: &Config) -> u64 {
        let is_spread = self.live >= (config.page_bytes / 8).max(1)
            || self.copies.iter().any(|it| it.lane > 0 && !it.state.is_gone());
        let bits = u64::from(delay_ms.max(1024).ilog2());
        if is_spread { (40 - bits) * 64 + (due_ms >> (bits - 6)) % 64 } else { 0 }
    }

    /// The positions of the held dead letters, in order.
    pub fn held_dead_letters(&self) -> impl ExactSizeIterator<Item = usize> {
        self.held_dead_letters.iter().map(|&(_, position)| position)
    }

    /// Browsing shows the ready copies, and then the held dead letters.
    pub fn nth_shown(&self, nth: usize) -> Option<usize> {
        self.nth_ready(nth).or_else(|| self.held_dead_letters().nth(nth - self.ready.len()))
    }

    /// Searches go by this order.
    pub fn search_order(&self, position: usize) -> (u64, usize) {
        let copy = &self.copies[position];
        (if self.is_delay_queue { copy.lane } else { copy.rank }, position)
    }

    /// The positions of the copies that a search can find, in its order.
    pub fn searchable(&self) -> Vec<usize> {
        let mut all = Vec::from_iter((0..self.copies.len()).filter(|&at| {
            let copy = &self.copies[at];
            !copy.state.is_gone()
                && self.stream.as_ref().is_none_or(|it| copy.rank < it.committed_end)
        }));
        all.sort_by_key(|&at| self.search_order(at));
        all
    }

    /// The sizes of the bodies that count against its length limits, from the head on.
    pub fn limited_sizes(&self) -> Vec<usize> {
        self.ready_from(0).map(|at| self.copies[at].body_bytes).collect()
    }

    /// The state of a live copy, as operators are shown.
    pub fn shown_state(&self, position: usize, clock_ms: u64) -> MessageState {
        match self.copies[position].state {
            State::Ready if self.is_delay_queue => MessageState::Delayed,
            State::Ready if self.expiry_ms(position).is_some_and(|ms| ms <= clock_ms) => {
                MessageState::Expired
            }
            State::Ready => MessageState::Ready,
            State::BackOff(_) => MessageState::BackOff,
            State::HeldDeadLetter(_) => MessageState::Held,
            _ => MessageState::Unacked,
        }
    }

    pub fn shown_count(&self) -> usize {
        self.ready.len() + self.held_dead_letters.len()
    }

    pub fn ready_bytes(&self) -> usize {
        self.ready_bytes
    }

    /// The first copy that has expired by `clock_ms` and that the broker must notice. That is one
    /// at the head of its priority, or the first of its priority to come after the TTL was
    /// shortened.
    pub fn expired_head(&self, clock_ms: u64) -> Option<usize> {
        let next_rank = |&&(rank, _): &&(u64, usize)| self.ready.range((rank + 1, 0)..).next();
        let heads = std::iter::successors(self.ready.first(), next_rank);
        let later = heads.clone().flat_map(|&(rank, _)| {
            let first_from =
                move |&from: &usize| self.ready.range((rank, from)..(rank + 1, 0)).next();
            self.ttl_changes.iter().filter_map(first_from)
        });
        let mut all = heads.chain(later).map(|it| it.1);
        all.find(|&head| self.expiry_ms(head).is_some_and(|ms| ms <= clock_ms))
    }

    /// When a copy expires, as things stand. LavinMQ's rules give one with a TTL of 0 the deadline
    /// 0, and spare it while there is a consumer that it could go to for the first time.
    pub fn expiry_ms(&self, position: usize) -> Option<u64> {
        let copy = &self.copies[position];
        let may_wait = self.arguments.is_lavinmq && !self.consumers.is_empty() && copy.returns == 0;
        copy.deadline_ms.filter(|&ms| ms > 0 || !may_wait)
    }

    /// The first copy whose back-off is over by `clock_ms`.
    pub fn next_retry(&self, clock_ms: u64) -> Option<usize> {
        self.in_back_off.first().filter(|it| it.0 <= clock_ms).map(|it| it.2)
    }

    /// The copy that the broker must publish next: a dead letter, or a delayed one that is due.
    pub fn next_to_republish(&self, clock_ms: u64) -> Option<usize> {
        match self.is_delay_queue {
            true => self.head().filter(|&head| self.copies[head].deadline_ms <= Some(clock_ms)),
            false => self.dead_letters.front().copied(),
        }
    }

    /// When `x-expires` deletes it, unless it is used before.
    pub fn expires_at_ms(&self) -> Option<u64> {
        let idle_ms = self.arguments.time_ms("x-expires").filter(|_| self.consumers.is_empty())?;
        Some(self.used_ms + idle_ms)
    }

    pub fn must_trim(&self) -> bool {
        self.stream.is_none()
            && self.arguments.is_too_much(self.ready.len(), self.ready_bytes)
            && self.arguments.overflow() == "drop-head"
    }

    pub(super) fn refuses(&self, body_bytes: usize) -> bool {
        self.refuses_under(self.arguments, body_bytes)
    }

    /// A quorum queue refuses only once it is over its limit.
    pub(super) fn refuses_under(&self, arguments: Arguments<'_>, body_bytes: usize) -> bool {
        let (one, bytes) = if arguments.is_quorum() { (0, 0) } else { (1, body_bytes) };
        arguments.is_too_much(self.ready.len() + one, self.ready_bytes + bytes)
            && arguments.overflow() != "drop-head"
            && self.stream.is_none()
    }

    /// Whether it refuses a message and does not dead-letter it either.
    pub(super) fn refuses_without_dead_letter(&self, body_bytes: usize) -> bool {
        let passes_on = self.arguments.overflow() == "reject-publish-dlx"
            && self.arguments.has("x-dead-letter-exchange");
        self.refuses(body_bytes) && !passes_on
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn back_off_count(&self) -> usize {
        self.in_back_off.len()
    }

    /// The copies that a purge removes.
    pub fn waiting_count(&self) -> usize {
        self.shown_count() + self.in_back_off.len()
    }

    /// The copies that no client has.
    pub(super) fn undelivered_count(&self) -> usize {
        self.waiting_count() + self.dead_letters.len()
    }

    /// The copies that are not gone.
    pub fn live_count(&self) -> usize {
        self.live
    }

    /// The present point in the queue's history, for [`as_of`](Self::as_of).
    pub(super) fn version(&self) -> Version {
        Version {
            changes: self.log.len(),
            ttl_changes: self.ttl_changes.len(),
            is_paused: self.is_paused,
            stream: self.stream.clone(),
            keys: self.keys.clone(),
        }
    }

    /// The copies that a restart from `version` finds, in the order of their last changes.
    pub(super) fn as_of(&self, version: &Version) -> Vec<Change> {
        let mut is_seen = vec![false; self.copies.len()];
        let latest = (self.log[..version.changes].iter().rev())
            .filter(|it| !std::mem::replace(&mut is_seen[it.position], true))
            .filter(|it| !it.state.is_gone() && self.copies[it.position].is_persistent);
        let mut found: Vec<_> = latest.copied().collect();
        for change in found
            .iter_mut()
            .filter(|it| matches!(it.state, State::Unacked(_) | State::WithOperator))
        {
            change.state = State::Ready;
        }
        found.reverse();
        found
    }

    /// Drops every copy but `survivors`, which become as they were at `version` even if they have
    /// left since.
    pub(super) fn restart(&mut self, version: Version, survivors: &[Change], clock_ms: u64) {
        self.ttl_changes.truncate(version.ttl_changes);
        (self.is_paused, self.keys) = (version.is_paused, version.keys);
        if let Some(stream) = version.stream {
            self.stream.insert(stream).commit_all();
        }
        for position in 0..self.copies.len() {
            if !self.copies[position].state.is_gone() {
                self.set_state(position, State::DROPPED_BY_RESTART);
            }
        }
        for &Change { position, state, returns } in survivors {
            let copy = &mut self.copies[position];
            (copy.returns, copy.has_inherited_returns) = (returns, returns > 0);
            self.set_state(position, state);
        }
        (self.used_ms, self.failed_route, self.deletion) = (clock_ms, None, None);
        (self.traffic, self.discards) = Default::default();
    }

    pub(super) fn forget_deliveries(&mut self) {
        self.copies.iter_mut().for_each(|copy| copy.has_survived_crash = true);
    }

    /// Adds a copy, and returns its position.
    pub(super) fn push(&mut self, copy: MessageCopy) -> usize {
        let (position, state) = (self.copies.len(), copy.state);
        self.copies.push(MessageCopy { state: State::Gone("not yet there"), ..copy });
        self.set_state(position, state);
        position
    }

    pub(super) fn acknowledge(&mut self, position: usize) {
        self.count(|it| &mut it.acked);
        self.set_state(position, State::ACKED);
    }

    pub(super) fn deliver(
        &mut self,
        position: usize,
        state: State,
        counter: fn(&mut Traffic) -> &mut u64,
    ) {
        self.count(counter);
        if self.stream.is_none() {
            self.copies[position].deliveries += 1;
            self.set_state(position, state);
        }
    }

    /// `retry_type` is the `x-delayed-retry-type` that the requeue counts as, if any.
    pub(super) fn requeue(&mut self, position: usize, retry_type: Option<&str>, clock_ms: u64) {
        self.copies[position].returns += 1;
        let returns = self.copies[position].returns;
        if self.arguments.delivery_limit().is_some_and(|limit| returns > limit) {
            return self.discard(position, Discard::DeliveryLimit);
        }
        let back_off_ms =
            retry_type.and_then(|retry_type| self.arguments.back_off_ms(retry_type, returns));
        let state = back_off_ms.map_or(State::Ready, |ms| State::BackOff(clock_ms + ms));
        self.set_state(position, state);
    }

    /// A shovel returns a copy, which does not count as a delivery.
    pub(super) fn release(&mut self, position: usize) {
        self.copies[position].deliveries -= 1;
        self.set_state(position, State::Ready);
    }

    pub(super) fn discard(&mut self, position: usize, reason: Discard) {
        self.count(|it| &mut it.discarded);
        match self.arguments.may_dead_letter() {
            true => self.set_state(position, State::DeadLetter(reason)),
            false => self.drop(position, reason),
        }
    }

    pub(super) fn drop(&mut self, position: usize, reason: Discard) {
        self.count_dropped(reason, 1);
        self.losses.push(Loss { position, reason, route: None });
        let fate = match reason {
            Discard::MaxLength => "dropped for the length limit",
            Discard::DeliveryLimit => "returned too often",
            Discard::Purged => "purged among the first",
            _ => reason.name(),
        };
        self.set_state(position, State::Gone(fate));
    }

    pub(super) fn hold(&mut self, position: usize, reason: Discard, clock_ms: u64) {
        self.copies[position].tried_ms = clock_ms;
        self.set_state(position, State::HeldDeadLetter(reason));
    }

    /// Every change of a copy's state comes through here.
    pub(super) fn set_state(&mut self, position: usize, state: State) {
        let MessageCopy { rank, body_bytes, returns, .. } = self.copies[position];
        match std::mem::replace(&mut self.copies[position].state, state) {
            State::Ready => {
                self.ready.remove(&(rank, position));
                self.ready_bytes -= body_bytes;
            }
            State::BackOff(until_ms) => drop(self.in_back_off.remove(&(until_ms, rank, position))),
            State::DeadLetter(_) => {
                let place = self.dead_letters.iter().position(|&other| other == position);
                self.dead_letters.remove(place.expect("a dying copy is in line"));
            }
            State::HeldDeadLetter(_) => _ = self.held_dead_letters.remove(&(rank, position)),
            State::Unacked(_) | State::WithOperator => {}
            State::Gone(_) => self.live += 1,
        }
        match state {
            State::Ready => {
                self.ready.insert((rank, position));
                self.ready_bytes += body_bytes;
            }
            State::BackOff(until_ms) => drop(self.in_back_off.insert((until_ms, rank, position))),
            State::DeadLetter(_) => self.dead_letters.push_back(position),
            State::HeldDeadLetter(_) => _ = self.held_dead_letters.insert((rank, position)),
            State::Unacked(_) | State::WithOperator => {}
            State::Gone(_) => self.live -= 1,
        }
        self.log.push(Change { position, state, returns });
    }

    /// Applies new policies. Copies in back-off and dead letters become ready again if their
    /// feature is gone.
    pub(super) fn reconfigure(&mut self, arguments: Arguments<'a>, clock_ms: u64) {
        let old = std::mem::replace(&mut self.arguments, arguments);
        if arguments.time_ms("x-expires") != old.time_ms("x-expires") {
            self.used_ms = clock_ms;
        }
        let [old_ms, new_ms] =
            [old, arguments].map(|it| it.time_ms("x-message-ttl").unwrap_or(u64::MAX));
        if new_ms < old_ms {
            self.ttl_changes.push(self.copies.len());
        }
        while let Some(position) = self.next_retry(u64::MAX).filter(|_| !arguments.retries()) {
            self.set_state(position, State::Ready);
        }
        let [had_exchange, has_exchange] =
            [old, arguments].map(|it| it.has("x-dead-letter-exchange"));
        if !arguments.may_dead_letter() || had_exchange && !has_exchange {
            for position in
                Vec::from_iter(self.dead_letters.iter().copied().chain(self.held_dead_letters()))
            {
                let copy = &mut self.copies[position];
                copy.returns += u64::from(matches!(
                    copy.state,
                    State::DeadLetter(Discard::Rejected) | State::HeldDeadLetter(Discard::Rejected)
                ));
                self.set_state(position, State::Ready);
            }
        }
    }

    pub(super) fn purge(&mut self) {
        self.count_dropped(Discard::Purged, self.waiting_count());
        while let Some(position) = self.nth_shown(0).or(self.next_retry(u64::MAX)) {
            self.losses.push(Loss { position, reason: Discard::Purged, route: None });
            self.set_state(position, State::PURGED);
        }
    }

    /// Counts the copies that go with the queue.
    pub(super) fn count_deletion(&mut self, reason: Discard) {
        self.count_dropped(reason, self.undelivered_count());
        if !self.deleted {
            let copies = (0..self.copies.len()).filter(|&at| !self.copies[at].state.is_gone());
            let (copies, earlier_losses) = (copies.collect(), self.losses.len());
            self.deletion = Some(Deletion { reason, copies, earlier_losses });
        }
        let is_here = |it: &MessageCopy| !matches!(it.state, State::Gone(_) | State::Unacked(_));
        let lost = self.copies.iter().enumerate().filter(|it| !self.deleted && is_here(it.1));
        self.losses.extend(lost.map(|(position, _)| Loss { position, reason, route: None }));
    }
}
