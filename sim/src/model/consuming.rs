//! Consumers, deliveries and their settlement.

use leveret_core::manage::Discard;
use leveret_core::manage::Traffic;
use leveret_core::wire::*;

use super::access::Right;
use super::code::*;
use super::reply_to::is_address;
use super::{Arguments, Hazard, Phase, REPLY_TO, reply, require};
use super::{ChannelId, ConsumerId, Mode, Model, Owed, Peek, QueueId, Reply, Ruling, State};

#[derive(Debug)]
pub(crate) struct Consumer<'a> {
    pub channel: ChannelId,
    pub tag: &'a str,
    pub queue: QueueId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub priority: i64,
    pub timeout_ms: Option<u64>,
    pub prefetch: u16,
    pub unacked: usize,
    /// It is the single active consumer, and gets no more since one of higher priority has come.
    pub is_outranked: bool,
    /// How many `queue.delete-ok` must come on its channel before its cancel.
    pub cancel_follows_deletes: usize,
    pub arguments: leveret_core::wire::Table<'a>,
}

/// Where a delivery comes from and goes to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Handover {
    pub queue: QueueId,
    pub channel: ChannelId,
    /// `None` for a get.
    pub consumer: Option<ConsumerId>,
    pub no_ack: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Unacked {
    pub queue: QueueId,
    position: usize,
    pub consumer: Option<ConsumerId>,
    pub since_ms: u64,
    /// When it has waited too long for its ack.
    deadline_ms: Option<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Outcome {
    Ack,
    Reject,
    /// With the retry type that it counts as, if a client asked for it.
    Requeue(Option<&'static str>),
    /// A shovel leaves it unsettled.
    Release,
}

impl<'a> Model<'a> {
    /// The limit that keeps a consumer from another delivery, if any does.
    pub fn full_prefetch(&self, id: ConsumerId) -> Option<u16> {
        let consumer = &self.consumers[id];
        let channel = &self.channels[consumer.channel];
        let takes_replies = is_address(&self.queues[consumer.queue].name);
        [(consumer.prefetch, consumer.unacked), (channel.shared_prefetch, channel.shared_unacked)]
            .into_iter()
            .find(|&(limit, unacked)| !takes_replies && limit > 0 && unacked >= limit.into())
            .map(|(limit, _)| limit)
    }

    pub fn is_consuming(&self, id: ConsumerId) -> bool {
        self.queues[self.consumers[id].queue].consumers.contains(&id)
    }

    /// The consumers that a queue may deliver to.
    pub fn active_consumers<'q>(&self, queue: &'q super::Queue<'_>) -> &'q [ConsumerId] {
        let all = queue.consumers.len();
        &queue.consumers[..if queue.arguments.is_single_active() { all.min(1) } else { all }]
    }

    /// When the first of a channel's deliveries has waited too long for its ack.
    pub fn ack_deadline_ms(&self, id: ChannelId) -> Option<u64> {
        self.channels[id].unacked.values().filter_map(|it| it.deadline_ms).min()
    }

    /// A consumer's own timeout comes first, then its queue's, then the broker's. Zero is none.
    fn ack_timeout_ms(&self, queue: QueueId, own: Arguments<'_>) -> Option<u64> {
        let mut named = [own, self.queues[queue].arguments].into_iter();
        let named_ms = named.find_map(|it| it.number("x-consumer-timeout"));
        named_ms.or(self.recording.config.consumer_timeout_ms).filter(|&ms| ms != 0)
    }

    /// Follows a delivery that the checkers have accepted.
    pub fn deliver(&mut self, handover: Handover, position: usize, tag: u64, redelivered: bool) {
        let Handover { queue, channel, consumer, no_ack } = handover;
        let copy = self.queues[queue].copy(position);
        let is_counted = self.queues[queue].arguments.shows_delivery_count();
        self.hazards.note(Hazard::CountAcrossRestart, is_counted && copy.has_inherited_returns);
        if let [.., a, b] = &self.messages[copy.message].deaths[..] {
            let differ = (&a.queue, a.reason) != (&b.queue, b.reason);
            self.hazards.note(Hazard::DeathsInOneSecond, differ && a.time_s == b.time_s);
        }
        self.channels[channel].delivered += 1;
        if redelivered {
            self.queues[queue].count(|it| &mut it.redelivered);
        }
        let counter: fn(&mut Traffic) -> &mut u64 = match (consumer, no_ack) {
            (Some(_), false) => |it| &mut it.delivered,
            (Some(_), true) => |it| &mut it.delivered_no_ack,
            (None, false) => |it| &mut it.got,
            (None, true) => |it| &mut it.got_no_ack,
        };
        if no_ack {
            let state = State::Gone("delivered with no-ack");
            return self.queues[queue].deliver(position, state, counter);
        }
        self.queues[queue].deliver(position, State::Unacked(channel), counter);
        let timeout_ms = match consumer {
            Some(consumer) => self.consumers[consumer].timeout_ms,
            None => self.ack_timeout_ms(queue, Arguments::default()),
        };
        let deadline_ms = timeout_ms.map(|ms| self.now_ms + ms);
        self.channels[channel]
            .unacked
            .insert(tag, Unacked { queue, position, consumer, since_ms: self.now_ms, deadline_ms });
        if let Some(consumer) = consumer {
            self.consumers[consumer].unacked += 1;
            self.channels[channel].shared_unacked += 1;
        }
    }

    pub(super) fn set_prefetch(&mut self, id: ChannelId, qos: BasicQos) -> Ruling<Owed<'a>> {
        require(qos.prefetch_size == 0, NOT_IMPLEMENTED, "a prefetch cannot be in bytes")?;
        let is_starved = |&it: &ConsumerId| {
            self.full_prefetch(it).is_some()
                && self.queues[self.consumers[it].queue].head().is_some()
        };
        let starved: Vec<_> =
            self.channels[id].consumers.values().copied().filter(is_starved).collect();
        let channel = &mut self.channels[id];
        if qos.global {
            channel.shared_prefetch = qos.prefetch_count;
        } else {
            channel.consumer_prefetch = qos.prefetch_count;
            channel.shared_prefetch = 0;
        }
        let is_raised = starved.into_iter().any(|it| self.full_prefetch(it).is_none());
        self.hazards.note(Hazard::PrefetchRaised, is_raised);
        reply("basic.qos-ok")
    }

    pub(super) fn consume(
        &mut self,
        id: ChannelId,
        consume: BasicConsume<'a>,
        peek: Peek<'_, 'a>,
    ) -> Ruling<Owed<'a>> {
        let channel = &self.channels[id];
        let tag = match (
            consume.consumer_tag,
            consume.consumer_tag.is_empty().then(|| peek(channel.number)),
        ) {
            (_, Some(Some(Method::BasicConsumeOk(ok)))) => ok.consumer_tag,
            (tag, _) => tag,
        };
        require(!channel.consumers.contains_key(tag), NOT_ALLOWED, "the tag is in use")?;
        let has_room = channel.consumers.len() < self.recording.config.max_consumers_per_channel;
        require(has_room, NOT_ALLOWED, "the channel has all the consumers that it may")?;
        let BasicConsume { no_ack, exclusive, .. } = consume;
        let (queue, arguments) = match consume.queue {
            REPLY_TO => (self.open_reply_queue(id, no_ack)?, Arguments::default()),
            _ => self.admit_consumer(id, consume)?,
        };
        let (consumer, prefetch) = (self.consumers.len(), self.channels[id].consumer_prefetch);
        self.consumers.push(Consumer {
            channel: id,
            tag,
            queue,
            no_ack,
            exclusive,
            priority: arguments.integer("x-priority").unwrap_or(0),
            timeout_ms: self.ack_timeout_ms(queue, arguments),
            prefetch,
            unacked: 0,
            is_outranked: false,
            cancel_follows_deletes: 0,
            arguments: consume.arguments,
        });
        self.channels[id].consumers.insert(tag, consumer);
        self.queues[queue].consumers.push(consumer);
        let (rules, active) = (self.queues[queue].arguments, self.queues[queue].consumers[0]);
        if rules.is_single_active()
            && rules.is_quorum()
            && self.consumers[active].priority < self.consumers[consumer].priority
        {
            self.consumers[active].is_outranked = true;
            self.make_way(active);
        }
        Reply { subject: Some(tag.into()), ..Reply::of("basic.consume-ok") }.unless(consume.no_wait)
    }

    /// An outranked consumer that holds nothing stands by, and the best of all becomes active.
    fn make_way(&mut self, id: ConsumerId) {
        let Consumer { queue, is_outranked, unacked, .. } = self.consumers[id];
        if is_outranked && unacked == 0 && self.is_consuming(id) {
            self.consumers[id].is_outranked = false;
            self.choose_active_consumer(queue);
        }
    }

    /// The first to come of those with the highest priority.
    fn choose_active_consumer(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        queue.consumers.sort_unstable();
        let priority = |&at: &usize| self.consumers[queue.consumers[at]].priority;
        let chosen = (0..queue.consumers.len()).rev().max_by_key(priority).unwrap_or(0);
        queue.consumers[..=chosen].rotate_right(1);
    }

    /// Whether its user's present permissions cover it.
    pub fn is_permitted(&self, id: ConsumerId) -> bool {
        let Consumer { channel, queue, .. } = self.consumers[id];
        match &*self.queues[queue].name {
            name if is_address(name) => self.require_admission(channel).is_ok(),
            name => self.agent(channel).may(Right::Read, name).is_ok(),
        }
    }

    pub(super) fn forbidden_consumers(&self, id: ChannelId) -> Vec<ConsumerId> {
        let consumers = self.channels[id].consumers.values().copied();
        consumers.filter(|&it| !self.is_permitted(it)).collect()
    }

    /// Follows a change of permissions. A client that takes no cancels has its channel closed instead.
    pub fn cancel_forbidden_consumers(&mut self) {
        let connections = self.present().map(|it| it.1);
        let told =
            connections.filter(|it| it.phase == Phase::Open && it.wants_cancels && !it.is_doomed);
        let channels = told.flat_map(|it| it.channels.values());
        let forbidden: Vec<_> = channels.flat_map(|&id| self.forbidden_consumers(id)).collect();
        forbidden.into_iter().for_each(|id| self.dismiss(id));
    }

    fn admit_consumer(
        &self,
        id: ChannelId,
        consume: BasicConsume<'a>,
    ) -> Ruling<(QueueId, Arguments<'a>)> {
        let queue_id = self.existing_queue(id, consume.queue, Right::Read)?;
        let (queue, arguments) =
            (&self.queues[queue_id], Arguments::of_consumer(consume.arguments)?);
        let fits = !queue.arguments.is_quorum() || self.channels[id].shared_prefetch == 0;
        require(fits, NOT_IMPLEMENTED, "a quorum queue knows no shared prefetch")?;
        let is_alone = queue.consumers.is_empty() && !queue.arguments.is_single_active();
        let shares = (is_alone || !consume.exclusive)
            && queue.consumers.iter().all(|&other| !self.consumers[other].exclusive);
        require(shares, ACCESS_REFUSED, "an exclusive consumer has no company")?;
        Ok((queue_id, arguments))
    }

    pub(super) fn cancel(&mut self, id: ChannelId, cancel: BasicCancel<'a>) -> Ruling<Owed<'a>> {
        if let Some(&consumer) = self.channels[id].consumers.get(cancel.consumer_tag) {
            self.remove_consumer(consumer);
        }
        let subject = Some(cancel.consumer_tag.into());
        Reply { subject, ..Reply::of("basic.cancel-ok") }.unless(cancel.no_wait)
    }

    pub(super) fn remove_consumer(&mut self, id: ConsumerId) {
        let Consumer { channel, tag, queue: queue_id, .. } = self.consumers[id];
        self.channels[channel].consumers.remove(tag);
        let (clock_ms, queue) = (self.clock_ms(), &mut self.queues[queue_id]);
        let was_active = queue.arguments.is_single_active() && queue.consumers.first() == Some(&id);
        queue.consumers.retain(|&other| other != id);
        queue.used_ms = clock_ms;
        if was_active && !queue.consumers.is_empty() {
            self.hazards.note(Hazard::HandoverWithBacklog, queue.head().is_some());
            self.choose_active_consumer(queue_id);
        } else if queue.auto_delete && queue.consumers.is_empty() {
            self.remove_queue(queue_id);
        }
    }

    pub(super) fn acknowledge(
        &mut self,
        id: ChannelId,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Ruling<Owed<'a>> {
        let channel = &mut self.channels[id];
        let everything = multiple && tag == 0;
        let known = everything || channel.unacked.contains_key(&tag);
        require(known, PRECONDITION_FAILED, "no such delivery is outstanding")?;
        if let (Outcome::Ack, Some(&Unacked { queue, consumer, .. })) =
            (outcome, channel.unacked.get(&tag))
            && self.tempt_ack(id, queue, consumer)
        {
            return Ok(Owed::Nothing);
        }
        let channel = &mut self.channels[id];
        let tags = if multiple { 0 } else { tag }..=if everything { u64::MAX } else { tag };
        let covered: Vec<_> = channel.unacked.extract_if(tags, |_, _| true).collect();
        for (tag, unacked) in covered {
            if self.channels[id].mode == Mode::Transaction {
                self.channels[id].uncommitted_acks.push((tag, unacked, outcome));
            } else {
                self.settle(id, unacked, outcome);
            }
        }
        Ok(Owed::Nothing)
    }

    pub(super) fn recover(
        &mut self,
        id: ChannelId,
        requeue: bool,
        no_wait: bool,
    ) -> Ruling<Owed<'a>> {
        require(requeue, NOT_IMPLEMENTED, "a recover must requeue")?;
        self.requeue_all(id);
        Reply::of("basic.recover-ok").unless(no_wait)
    }

    pub(super) fn requeue_all(&mut self, id: ChannelId) {
        let is_shovel = self.connections[self.channels[id].conn].is_shovel();
        let outcome = if is_shovel { Outcome::Release } else { Outcome::Requeue(None) };
        for unacked in std::mem::take(&mut self.channels[id].unacked).into_values() {
            self.settle(id, unacked, outcome);
        }
    }

    pub(super) fn settle(&mut self, id: ChannelId, unacked: Unacked, outcome: Outcome) {
        let Unacked { queue, position, consumer, .. } = unacked;
        if let Some(consumer) = consumer {
            self.consumers[consumer].unacked -= 1;
            let channel = &mut self.channels[id];
            channel.shared_unacked -= 1;
            let holder = channel.consumers.get(self.consumers[consumer].tag);
            let is_rejected = matches!(outcome, Outcome::Reject | Outcome::Requeue(Some(_)));
            let is_cancelled = holder.is_none() && !self.queues[queue].deleted;
            self.hazards.note(Hazard::RejectAfterCancel, is_rejected && is_cancelled);
            self.hazards.note(Hazard::ConsumerNamesake, holder.is_some_and(|&it| it != consumer));
            self.make_way(consumer);
        }
        let current =
            self.find_live_queue(self.queues[queue].vhost, &self.queues[queue].name, false);
        self.hazards.note(Hazard::QueueNamesake, current.is_some_and(|it| it != queue));
        match outcome {
            Outcome::Ack => self.queues[queue].acknowledge(position),
            Outcome::Reject => self.queues[queue].discard(position, Discard::Rejected),
            Outcome::Release => self.queues[queue].release(position),
            Outcome::Requeue(how) => self.give_back(queue, position, how),
        }
    }
}
