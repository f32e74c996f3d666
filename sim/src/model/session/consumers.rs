//! Consumers, deliveries and their settlement.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, RangeInclusive};

use leveret_core::manage::Traffic;
use leveret_core::wire::*;

use super::channel::Channel;
use super::publisher::Mode;
use super::reader::Reader;
use crate::model::answer::{AmqpResult, Expected, Peek, Reply, reply, require};
use crate::model::arguments::Arguments;
use crate::model::code::*;
use crate::model::engine::{Engine, Outcome, Queue, Right, State};
use crate::model::env::Env;
use crate::model::hazards::Hazard;
use crate::model::ids::{ChannelId, ConsumerId, QueueId};
use crate::model::reply_to::{REPLY_TO, is_address};
use crate::recording::Conn;

/// The most memory that the broker may count for an unacked delivery, with a page of its own.
const DELIVERY_BYTES: usize = 576;
/// A receiver with fewer unacked deliveries than this never has to wait for memory.
const FEW_DELIVERIES: usize = 16;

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
    /// When it has last acked a delivery or rejected one for good, on the queues' clock.
    pub answered_ms: Option<u64>,
    /// It is the single active consumer, and gets no more since one of higher priority has come.
    pub is_outranked: bool,
    /// How many `queue.delete-ok` must come on its channel before its cancel.
    pub cancel_follows_deletes: usize,
    pub arguments: Table<'a>,
    /// If its queue is a stream.
    pub reader: Option<Reader<'a>>,
    takes_direct_replies: bool,
}

/// Where a delivery comes from and goes to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeliveryTarget {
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

/// The receiving side of one channel.
#[derive(Debug, Default)]
pub(crate) struct Receiver<'a> {
    pub consumers: BTreeMap<&'a str, ConsumerId>,
    /// The consumers that the broker has cancelled, in order.
    pub cancelled: Vec<ConsumerId>,
    /// The prefetch that the consumers share, and the one that each new consumer gets.
    pub shared_prefetch: u16,
    pub consumer_prefetch: u16,
    pub delivered: u64,
    pub unacked: BTreeMap<u64, Unacked>,
    /// The unacked deliveries that count against the shared prefetch.
    shared_unacked: usize,
    uncommitted_acks: Vec<(u64, Unacked, Outcome)>,
    /// How many `queue.delete-ok` the channel must have been sent.
    delete_oks: usize,
}

impl Receiver<'_> {
    /// When the first of its deliveries has waited too long for its ack.
    pub fn ack_deadline_ms(&self) -> Option<u64> {
        self.unacked.values().filter_map(|it| it.deadline_ms).min()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Consumers<'a> {
    /// Every consumer that there has ever been.
    all: Vec<Consumer<'a>>,
    /// By channel id.
    receivers: Vec<Receiver<'a>>,
    /// What connections have given up, and the broker has yet to end.
    cleanups: BTreeMap<Conn, VecDeque<Task>>,
    /// The connections that have ever had such a cleanup.
    have_cleaned_up: BTreeSet<Conn>,
}

#[derive(Debug)]
enum Task {
    Cancel(ConsumerId),
    Settle(ChannelId, Unacked, Outcome),
}

impl<'a> Index<ConsumerId> for Consumers<'a> {
    type Output = Consumer<'a>;

    fn index(&self, id: ConsumerId) -> &Consumer<'a> {
        &self.all[id]
    }
}

/// A consumer's own timeout comes first, then its queue's, then the broker's. Zero is none.
fn ack_timeout_ms(own: Arguments<'_>, queue: &Queue<'_>, env: &Env<'_>) -> Option<u64> {
    let named_ms =
        [own, queue.arguments].into_iter().find_map(|it| it.number("x-consumer-timeout"));
    named_ms.or(env.config().consumer_timeout_ms).filter(|&ms| ms != 0)
}

impl<'a> Consumers<'a> {
    /// How many there have ever been.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn receiver(&self, channel: ChannelId) -> &Receiver<'a> {
        &self.receivers[channel]
    }

    pub(super) fn add_channel(&mut self) {
        self.receivers.push(Receiver::default());
    }

    /// The prefetch that keeps a consumer from another delivery, if any does.
    pub fn full_prefetch(&self, id: ConsumerId) -> Option<u16> {
        let (it, channel) = (&self.all[id], &self.receivers[self.all[id].channel]);
        [(it.prefetch, it.unacked), (channel.shared_prefetch, channel.shared_unacked)]
            .into_iter()
            .find(|&(limit, unacked)| {
                !it.takes_direct_replies && limit > 0 && unacked >= limit.into()
            })
            .map(|(limit, _)| limit)
    }

    pub fn is_consuming(&self, id: ConsumerId, engine: &Engine<'a>) -> bool {
        engine.queue(self.all[id].queue).consumers.contains(&id)
    }

    /// Whether unacked deliveries may have filled their share of memory, so that a receiver which
    /// holds `held` of them gets no more.
    pub fn may_wait_for_memory(&self, held: usize, env: &Env<'a>) -> bool {
        let all = || self.receivers.iter().map(|it| it.unacked.len() + it.uncommitted_acks.len());
        held >= FEW_DELIVERIES
            && all().sum::<usize>() * DELIVERY_BYTES >= env.config().memory_limit_bytes / 4
    }

    /// The channel's direct reply-to address, if it consumes replies.
    pub(super) fn reply_address<'e>(
        &self,
        channel: ChannelId,
        engine: &'e Engine<'a>,
    ) -> Option<&'e str> {
        let mut consumers = self.receivers[channel].consumers.values().map(|&id| &self.all[id]);
        consumers.find(|it| it.takes_direct_replies).map(|it| &*engine.queue(it.queue).name)
    }

    pub(super) fn set_prefetch(
        &mut self,
        channel: ChannelId,
        qos: BasicQos,
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        require(qos.prefetch_size == 0, NOT_IMPLEMENTED, "a prefetch cannot be in bytes")?;
        let is_starved = |&id: &ConsumerId| {
            self.full_prefetch(id).is_some() && engine.queue(self.all[id].queue).head().is_some()
        };
        let starved: Vec<_> =
            self.receivers[channel].consumers.values().copied().filter(is_starved).collect();
        let receiver = &mut self.receivers[channel];
        if qos.global {
            receiver.shared_prefetch = qos.prefetch_count;
        } else {
            (receiver.consumer_prefetch, receiver.shared_prefetch) = (qos.prefetch_count, 0);
        }
        let is_raised = starved.into_iter().any(|id| self.full_prefetch(id).is_none());
        env.hazards.note(Hazard::PrefetchRaised, is_raised);
        reply("basic.qos-ok")
    }

    pub(super) fn get(
        &self,
        channel: &Channel<'a>,
        get: BasicGet<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let queue = channel.require_queue(get.queue, Right::Read, engine)?;
        require(engine.queue(queue).stream.is_none(), NOT_IMPLEMENTED, "a stream has no get")?;
        engine.touch_queue(queue, env);
        let is_refused = env.hints.is_at_memory_limit
            && !get.no_ack
            && self.may_wait_for_memory(self.receivers[channel.id].unacked.len(), env);
        require(!is_refused, PRECONDITION_FAILED, "unacked messages fill their share of memory")?;
        Ok(Expected::Get { queue, no_ack: get.no_ack })
    }

    pub(super) fn consume(
        &mut self,
        channel: &Channel<'a>,
        consume: BasicConsume<'a>,
        peek: Peek<'_, 'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        let BasicConsume { consumer_tag, no_ack, exclusive, .. } = consume;
        let tag = match consumer_tag.is_empty().then(|| peek(channel.number)) {
            Some(Some(Method::BasicConsumeOk(ok))) => ok.consumer_tag,
            _ => consumer_tag,
        };
        let existing = &self.receivers[channel.id].consumers;
        require(!existing.contains_key(tag), NOT_ALLOWED, "the tag is in use")?;
        let has_room = existing.len() < env.config().max_consumers_per_channel;
        require(has_room, NOT_ALLOWED, "the channel has all the consumers that it may")?;
        let (queue, arguments, mut reader) = match consume.queue {
            REPLY_TO => {
                (self.open_reply_queue(channel, no_ack, engine, env)?, Arguments::default(), None)
            }
            _ => self.admit(channel, consume, engine, env)?,
        };
        reader.iter_mut().for_each(|it| it.start(tag, engine, env));
        let (id, receiver) = (self.all.len(), &mut self.receivers[channel.id]);
        self.all.push(Consumer {
            channel: channel.id,
            tag,
            queue,
            no_ack,
            exclusive: exclusive && reader.is_none(),
            reader,
            priority: arguments.integer("x-priority").unwrap_or(0),
            timeout_ms: ack_timeout_ms(arguments, engine.queue(queue), env),
            prefetch: receiver.consumer_prefetch,
            unacked: 0,
            answered_ms: None,
            is_outranked: false,
            cancel_follows_deletes: 0,
            arguments: consume.arguments,
            takes_direct_replies: is_address(&engine.queue(queue).name),
        });
        receiver.consumers.insert(tag, id);
        engine.subscribe(queue, id);
        let (rules, active) = (engine.queue(queue).arguments, engine.queue(queue).consumers[0]);
        if rules.is_single_active()
            && rules.is_quorum()
            && self.all[active].priority < self.all[id].priority
        {
            self.all[active].is_outranked = true;
            self.replace_if_outranked(active, engine);
        }
        Reply { subject: Some(tag.into()), ..Reply::of("basic.consume-ok") }.unless(consume.no_wait)
    }

    fn open_reply_queue(
        &self,
        channel: &Channel<'a>,
        no_ack: bool,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<QueueId> {
        require(no_ack, PRECONDITION_FAILED, "direct replies are not acknowledged")?;
        let is_first = self.reply_address(channel.id, engine).is_none();
        require(is_first, PRECONDITION_FAILED, "the channel consumes direct replies already")?;
        engine.access().may_enter(channel.principal)?;
        engine.add_reply_queue(channel.principal.vhost, env)
    }

    fn admit(
        &self,
        channel: &Channel<'a>,
        consume: BasicConsume<'a>,
        engine: &Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<(QueueId, Arguments<'a>, Option<Reader<'a>>)> {
        let id = channel.require_queue(consume.queue, Right::Read, engine)?;
        let (queue, receiver) = (engine.queue(id), &self.receivers[channel.id]);
        let arguments = Arguments::of_consumer(consume.arguments, queue.stream.is_some())?;
        if queue.stream.is_some() {
            let reader = Reader::new(id, consume, engine, env)?;
            require(
                receiver.consumer_prefetch > 0,
                PRECONDITION_FAILED,
                "a reader has no prefetch",
            )?;
            require(!consume.no_ack, NOT_IMPLEMENTED, "a reader does not acknowledge")?;
            require(
                receiver.shared_prefetch == 0,
                NOT_IMPLEMENTED,
                "a reader shares its prefetch",
            )?;
            return Ok((id, arguments, Some(reader)));
        }
        let fits = !queue.arguments.is_quorum() || receiver.shared_prefetch == 0;
        require(fits, NOT_IMPLEMENTED, "a quorum queue knows no shared prefetch")?;
        let is_alone = queue.consumers.is_empty() && !queue.arguments.is_single_active();
        let may_join = (is_alone || !consume.exclusive)
            && queue.consumers.iter().all(|&other| !self.all[other].exclusive);
        require(may_join, ACCESS_REFUSED, "an exclusive consumer must be the only one")?;
        Ok((id, arguments, None))
    }

    /// An outranked consumer stays active until it has settled all its deliveries.
    fn replace_if_outranked(&mut self, id: ConsumerId, engine: &mut Engine<'a>) {
        let Consumer { queue, is_outranked, unacked, .. } = self.all[id];
        if is_outranked && unacked == 0 && self.is_consuming(id, engine) {
            self.all[id].is_outranked = false;
            self.choose_active(queue, engine);
        }
    }

    /// The oldest consumer of the highest priority becomes active.
    fn choose_active(&self, id: QueueId, engine: &mut Engine<'a>) {
        let queue = engine.queue(id);
        let rank = |&&it: &&ConsumerId| (self.all[it].priority, Reverse(it));
        if let Some(&best) = queue.consumers.iter().max_by_key(rank) {
            engine.activate(id, best);
        }
    }

    pub(super) fn cancel(
        &mut self,
        channel: ChannelId,
        cancel: BasicCancel<'a>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) -> AmqpResult<Expected<'a>> {
        if let Some(&id) = self.receivers[channel].consumers.get(cancel.consumer_tag) {
            self.remove(id, engine, env);
        }
        let subject = Some(cancel.consumer_tag.into());
        Reply { subject, ..Reply::of("basic.cancel-ok") }.unless(cancel.no_wait)
    }

    pub(super) fn cancel_by_broker(
        &mut self,
        id: ConsumerId,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        self.remove(id, engine, env);
        self.receivers[self.all[id].channel].cancelled.push(id);
    }

    fn remove(&mut self, id: ConsumerId, engine: &mut Engine<'a>, env: &Env<'a>) {
        let Consumer { channel, tag, queue: queue_id, .. } = self.all[id];
        self.receivers[channel].consumers.remove(tag);
        let queue = engine.queue(queue_id);
        let was_active = queue.arguments.is_single_active() && queue.consumers.first() == Some(&id);
        engine.unsubscribe(queue_id, id, env);
        let queue = engine.queue(queue_id);
        if was_active && !queue.consumers.is_empty() {
            env.hazards.note(Hazard::HandoverWithBacklog, queue.head().is_some());
            self.choose_active(queue_id, engine);
        }
    }

    /// The queue of these consumers is deleted, which cancels them.
    pub(super) fn note_queue_deleted(&mut self, consumers: Vec<ConsumerId>) {
        for id in consumers {
            let receiver = &mut self.receivers[self.all[id].channel];
            receiver.consumers.remove(self.all[id].tag);
            receiver.cancelled.push(id);
        }
    }

    /// A channel that deletes a queue must get the delete-ok before the cancels of its own
    /// consumers, which are those in its list from `first` on.
    pub(super) fn order_cancels_after_delete_ok(
        &mut self,
        channel: ChannelId,
        first: usize,
        no_wait: bool,
    ) {
        let receiver = &mut self.receivers[channel];
        receiver.delete_oks += usize::from(!no_wait);
        for &id in &receiver.cancelled[first..] {
            self.all[id].cancel_follows_deletes = receiver.delete_oks;
        }
    }

    pub(super) fn deliver(
        &mut self,
        DeliveryTarget { queue, channel, consumer, no_ack }: DeliveryTarget,
        position: usize,
        (tag, redelivered): (u64, bool),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let copy = engine.queue(queue).copy(position);
        let is_counted = engine.queue(queue).arguments.shows_delivery_count();
        env.hazards.note(Hazard::CountAcrossRestart, is_counted && copy.has_inherited_returns);
        if let [.., a, b] = &engine.messages()[copy.message].deaths[..] {
            let differ = (&a.queue, a.reason) != (&b.queue, b.reason);
            env.hazards.note(Hazard::DeathsInOneSecond, differ && a.time_s == b.time_s);
        }
        let receiver = &mut self.receivers[channel];
        receiver.delivered += 1;
        let counter: fn(&mut Traffic) -> &mut u64 = match (consumer, no_ack) {
            (Some(_), false) => |it| &mut it.delivered,
            (Some(_), true) => |it| &mut it.delivered_no_ack,
            (None, false) => |it| &mut it.got,
            (None, true) => |it| &mut it.got_no_ack,
        };
        let state =
            if no_ack { State::Gone("delivered with no-ack") } else { State::Unacked(channel) };
        engine.deliver((queue, position), state, redelivered, counter);
        if no_ack {
            return;
        }
        let timeout_ms = match consumer {
            Some(id) => self.all[id].timeout_ms,
            None => ack_timeout_ms(Arguments::default(), engine.queue(queue), env),
        };
        let (since_ms, deadline_ms) =
            (env.now_ms(), timeout_ms.map(|ms| env.now_ms().saturating_add(ms)));
        receiver.unacked.insert(tag, Unacked { queue, position, consumer, since_ms, deadline_ms });
        if let Some(id) = consumer {
            let Consumer { unacked, reader, tag, .. } = &mut self.all[id];
            *unacked += 1;
            receiver.shared_unacked += 1;
            if let Some(reader) = reader {
                reader.receive(tag, engine.queue(queue).offset_of(position), engine, env);
            }
        }
    }

    /// Settles the deliveries with these tags, now or at the commit.
    pub(super) fn acknowledge(
        &mut self,
        channel: &Channel<'a>,
        tags: RangeInclusive<u64>,
        outcome: Outcome,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let receiver = &mut self.receivers[channel.id];
        let covered = Vec::from_iter(receiver.unacked.extract_if(tags, |_, _| true));
        if channel.publisher.mode == Mode::Transaction {
            receiver
                .uncommitted_acks
                .extend(covered.into_iter().map(|(tag, it)| (tag, it, outcome)));
        } else {
            let in_slices = covered.len() > env.config().slice_messages;
            let tasks = covered.into_iter().map(|(_, it)| Task::Settle(channel.id, it, outcome));
            self.run_or_defer(channel.conn, tasks.collect(), in_slices, engine, env);
        }
    }

    fn run_or_defer(
        &mut self,
        conn: Conn,
        tasks: Vec<Task>,
        in_slices: bool,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        for task in &tasks {
            if let Task::Settle(channel, Unacked { consumer: Some(_), .. }, _) = *task {
                self.receivers[channel].shared_unacked -= 1;
            }
        }
        match in_slices {
            true if tasks.is_empty() => {}
            true => self.begin_cleanup(conn).extend(tasks),
            false => tasks.into_iter().for_each(|task| _ = self.run(task, engine, env)),
        }
    }

    fn begin_cleanup(&mut self, conn: Conn) -> &mut VecDeque<Task> {
        self.have_cleaned_up.insert(conn);
        self.cleanups.entry(conn).or_default()
    }

    /// Says whether there was anything to do.
    fn run(&mut self, task: Task, engine: &mut Engine<'a>, env: &Env<'a>) -> bool {
        match task {
            Task::Cancel(id) if engine.queue(self.all[id].queue).deleted => return false,
            Task::Cancel(id) => self.remove(id, engine, env),
            Task::Settle(channel, unacked, outcome) => {
                self.settle(channel, unacked, outcome, engine, env)
            }
        }
        true
    }

    /// Whether the broker has yet to end something that the connection has given up.
    pub fn is_cleaning_up(&self, conn: Conn) -> bool {
        self.cleanups.contains_key(&conn)
    }

    /// Whether the broker has yet to requeue something that was delivered from this queue.
    pub fn is_returning_to(&self, queue: QueueId) -> bool {
        self.cleanups.values().flatten().any(|task| {
            matches!(task, Task::Settle(_, it, Outcome::Requeue(_) | Outcome::Release)
                if it.queue == queue)
        })
    }

    /// Its consumers have had no room meanwhile, and so have lost their places in line.
    pub fn has_cleaned_up(&self, conn: Conn) -> bool {
        self.have_cleaned_up.contains(&conn)
    }

    pub(super) fn cleaning_connections(&self) -> Vec<Conn> {
        self.cleanups.keys().copied().collect()
    }

    pub(super) fn defer_exclusive_queues(&mut self, conn: Conn) {
        self.begin_cleanup(conn);
    }

    /// Ends the next `count` things, or with `None` all that are left.
    pub(super) fn clean_up(
        &mut self,
        conn: Conn,
        count: Option<u64>,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let mut left = count.unwrap_or(u64::MAX);
        while left > 0
            && let Some(task) = self.cleanups.get_mut(&conn).and_then(VecDeque::pop_front)
        {
            left -= u64::from(self.run(task, engine, env));
        }
        if count.is_none() {
            self.cleanups.remove(&conn);
        }
    }

    pub(super) fn commit(&mut self, channel: ChannelId, engine: &mut Engine<'a>, env: &Env<'a>) {
        for (_, unacked, outcome) in std::mem::take(&mut self.receivers[channel].uncommitted_acks) {
            self.receivers[channel].shared_unacked -= usize::from(unacked.consumer.is_some());
            self.settle(channel, unacked, outcome, engine, env);
        }
    }

    pub(super) fn roll_back(&mut self, channel: ChannelId) {
        let Receiver { unacked, uncommitted_acks, .. } = &mut self.receivers[channel];
        unacked.extend(uncommitted_acks.drain(..).map(|(tag, unacked, _)| (tag, unacked)));
    }

    /// How many consumers and deliveries a channel would give up if it closed.
    pub(super) fn held_by(&self, channel: ChannelId) -> usize {
        let Receiver { consumers, unacked, uncommitted_acks, .. } = &self.receivers[channel];
        consumers.len() + unacked.len() + uncommitted_acks.len()
    }

    fn take_unacked(
        &mut self,
        channel: ChannelId,
        is_shovel: bool,
    ) -> impl Iterator<Item = Task> + use<> {
        let outcome = if is_shovel { Outcome::Release } else { Outcome::Requeue(None) };
        let unacked = std::mem::take(&mut self.receivers[channel].unacked);
        unacked.into_values().map(move |it| Task::Settle(channel, it, outcome))
    }

    pub(super) fn requeue_all(
        &mut self,
        channel: &Channel<'a>,
        is_shovel: bool,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let tasks = Vec::from_iter(self.take_unacked(channel.id, is_shovel));
        let in_slices = tasks.len() > env.config().slice_messages;
        self.run_or_defer(channel.conn, tasks, in_slices, engine, env);
    }

    pub(super) fn close_channel(
        &mut self,
        channel: &Channel<'a>,
        (is_shovel, in_slices): (bool, bool),
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let receiver = &mut self.receivers[channel.id];
        let has_both = !receiver.consumers.is_empty() && !receiver.uncommitted_acks.is_empty();
        env.hazards.note(Hazard::TwoWaysToRequeue, has_both);
        let cancels = std::mem::take(&mut receiver.consumers).into_values().map(Task::Cancel);
        self.roll_back(channel.id);
        let tasks = cancels.chain(self.take_unacked(channel.id, is_shovel)).collect();
        self.run_or_defer(channel.conn, tasks, in_slices, engine, env);
    }

    fn settle(
        &mut self,
        channel: ChannelId,
        unacked: Unacked,
        outcome: Outcome,
        engine: &mut Engine<'a>,
        env: &Env<'a>,
    ) {
        let Unacked { queue, position, consumer, .. } = unacked;
        if let Some(id) = consumer {
            self.all[id].unacked -= 1;
            if matches!(outcome, Outcome::Ack | Outcome::Reject) {
                self.all[id].answered_ms = Some(env.clock_ms());
            }
            if let Consumer { reader: Some(reader), tag, .. } = &mut self.all[id] {
                reader.settle(tag, (engine.queue(queue).offset_of(position), outcome), engine, env);
            }
            let same_tag = self.receivers[channel].consumers.get(self.all[id].tag);
            let is_rejected = matches!(outcome, Outcome::Reject | Outcome::Requeue(Some(_)));
            let is_cancelled = same_tag.is_none() && !engine.queue(queue).deleted;
            env.hazards.note(Hazard::RejectAfterCancel, is_rejected && is_cancelled);
            env.hazards.note(Hazard::ConsumerNamesake, same_tag.is_some_and(|&it| it != id));
            self.replace_if_outranked(id, engine);
        }
        let Queue { vhost, name, .. } = engine.queue(queue);
        let same_name = engine.topology().find_queue(vhost, name);
        env.hazards.note(Hazard::QueueNamesake, same_name.is_some_and(|it| it != queue));
        engine.settle(queue, position, outcome, env);
    }
}
