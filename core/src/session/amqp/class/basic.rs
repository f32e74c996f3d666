//! Class `basic`: publishing, consuming, getting and settling.

use alloc::boxed::Box;
use core::mem;
use core::ops::RangeInclusive;

use super::{ChannelContext, wire_count};
use crate::access::{Principal, Right};
use crate::arguments::Arguments;
use crate::engine::{Engine, Publication, Wait, WhenFull, spend};
use crate::exception::{Exception, Result, raise};
use crate::host::manage::{ConsumerReport, Party};
use crate::host::{Chooser, TraceEvent};
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::message::Draft;
use crate::queue::{AckMode, ConsumerOptions, Delivery, Outcome, QueueType, Subscription};
use crate::session::amqp::assembly::Assembly;
use crate::session::amqp::channel::Mode;
use crate::session::amqp::faults;
use crate::session::amqp::reply_to::{self, PSEUDO_QUEUE};
use crate::session::amqp::unacked::UnackedTags;
use crate::session::consumers::{Consumer, Prefetch, Unacked};
use crate::wire::*;

/// Publishing.
impl ChannelContext<'_> {
    #[inline]
    pub(super) fn publish(&mut self, publish: BasicPublish) -> Result {
        if publish.immediate {
            raise!(NotImplemented, "immediate=true");
        }
        let draft = match self.channel.mode {
            // A transaction keeps its drafts, so each should be no larger than its message.
            Mode::Transaction(_) => Draft::default(),
            _ => mem::take(&mut self.shared.spare_draft),
        };
        self.channel.assembly = Some(Assembly::new(publish, draft, self.state));
        Ok(())
    }

    #[inline]
    pub(super) fn handle_content(&mut self, frame: Frame) -> Result {
        let reply_address = self.channel.reply_address(self.cx.engine.topology());
        let assembly = self.channel.assembly.as_mut().expect("a publish is under way");
        let is_complete = assembly.add(frame, reply_address, self.state, &self.cx.config)?;
        self.state.reserved_ms = self.cx.now.monotonic_ms;
        match self.channel.assembly.take_if(|_| is_complete) {
            Some(assembly) => self.finish_publish(assembly),
            None => Ok(()),
        }
    }

    #[inline]
    fn finish_publish(&mut self, assembly: Assembly) -> Result {
        let Assembly { mut draft, mandatory, reservation, .. } = assembly;
        self.cx.engine.route(&self.state.principal, &mut draft, &mut self.shared.route)?;
        let mandatory = self.count_publish(&draft, mandatory);
        let Self { channel, state, shared, cx } = self;
        let queues = &shared.route.queues;
        if !queues.is_empty()
            && cx.chaos.is_some()
            && faults::draw_for_publish(queues, channel, state, cx)
        {
            return Ok(());
        }
        if let Mode::Transaction(transaction) = &mut channel.mode {
            spend(&mut cx.engine.budget.sessions, queues.len());
            transaction.publish(draft, &shared.route, mandatory, reservation, &cx.config);
        } else {
            self.enqueue(&mut draft, mandatory);
            self.keep_for_reuse(draft);
        }
        Ok(())
    }

    /// Counts a message that has just been routed. Says whether it is still `mandatory`.
    #[inline(always)]
    pub(super) fn count_publish(&mut self, draft: &Draft, mut mandatory: bool) -> bool {
        let Self { channel, state, shared, cx } = self;
        channel.published += 1;
        cx.totals.published += 1;
        if shared.route.queues.is_empty() {
            mandatory &= !reply_to::is_direct_reply(draft.view());
            cx.totals.unroutable_returned += u64::from(mandatory);
            cx.totals.unroutable_dropped += u64::from(!mandatory);
            let (vhost, sender) = (&state.login.vhost, Some(state.login.sender(channel.number)));
            cx.engine.incidents().note_unroutable(vhost, sender, draft.view(), mandatory);
        }
        let publication = Publication {
            vhost: state.principal.vhost,
            message: draft.view(),
            targets: &shared.route.queues,
            in_transaction: matches!(channel.mode, Mode::Transaction(_)),
        };
        cx.engine.note_published(publication, || Party::Client(state.login.client(channel.number)));
        mandatory
    }

    /// Puts a message that has just been routed into its queues, or returns it.
    #[inline(always)]
    pub(super) fn enqueue(&mut self, draft: &mut Draft, mandatory: bool) {
        let Self { channel, state, shared, cx } = self;
        let (queues, mut when_full) = (&shared.route.queues, WhenFull::Overflow);
        if queues.is_empty() {
            if mandatory {
                state.send_return(channel.number, draft);
            }
        } else if state.capabilities.shovel && matches!(channel.mode, Mode::Confirm(_)) {
            when_full = WhenFull::Refuse;
            restore_exchange(draft, &state.principal, &cx.engine);
        } else if state.capabilities.link && matches!(channel.mode, Mode::Confirm(_)) {
            when_full = WhenFull::AllOrNone;
        }
        let receipt =
            cx.engine.enqueue(draft, (queues, shared.route.passage().as_ref()), when_full);
        if let Mode::Confirm(confirms) = &mut channel.mode {
            confirms.record(cx.engine.confirm_index(receipt), receipt.is_accepted());
            cx.totals.confirmed +=
                u64::from(receipt.is_accepted() || when_full == WhenFull::Overflow);
        }
    }

    #[inline]
    pub(super) fn keep_for_reuse(&mut self, draft: Draft) {
        if draft.memory_bytes() <= self.cx.config.page_bytes {
            self.shared.spare_draft = draft;
        }
    }
}

/// A shovel reaches a queue through an exchange `leveret.shovel.ID.ORIGINAL`. Consumers are shown the
/// original, to which many publish their retries, if the shovel's user may publish there too.
#[cold]
fn restore_exchange(draft: &mut Draft, principal: &Principal, engine: &Engine) {
    let used = draft.view().exchange().to_vec();
    let rest = used.strip_prefix(b"leveret.shovel.").unwrap_or_default();
    let Some(original) = rest.splitn(2, |&byte| byte == b'.').nth(1) else { return };
    draft.set_exchange(original);
    if engine.authorize_publish(principal, draft.view()).is_err() {
        draft.set_exchange(&used);
    }
}

/// What a new consumer has asked for, and may have.
#[derive(Default)]
struct Admitted {
    queue: QueueId,
    priority: i64,
    timeout_ms: Option<u64>,
    /// Set if the queue is a stream.
    subscription: Option<Subscription>,
}

/// Consuming.
impl ChannelContext<'_> {
    pub(super) fn set_prefetch(&mut self, qos: BasicQos) -> Result {
        if qos.prefetch_size != 0 {
            raise!(NotImplemented, "prefetch_size!=0 ({})", qos.prefetch_size);
        }
        if qos.global {
            self.channel.prefetch.limit = qos.prefetch_count;
        } else {
            // As in RabbitMQ, this also lifts the shared limit.
            (self.channel.consumer_prefetch, self.channel.prefetch.limit) = (qos.prefetch_count, 0);
        }
        self.channel.wake_consumers(&mut self.shared.consumers, &mut self.cx.engine);
        self.reply(BasicQosOk {});
        Ok(())
    }

    pub(super) fn consume(&mut self, consume: BasicConsume) -> Result {
        if self.channel.consumers.contains_key(consume.consumer_tag) {
            raise!(NotAllowed, "attempt to reuse consumer tag '{}'", consume.consumer_tag);
        }
        let limit = self.cx.config.max_consumers_per_channel;
        if self.channel.consumers.len() >= limit {
            raise!(NotAllowed, "reached maximum ({limit}) of consumers per channel");
        }
        let Admitted { queue, priority, timeout_ms, subscription } = match consume.queue {
            PSEUDO_QUEUE => {
                Admitted { queue: self.open_reply_queue(consume)?, ..Admitted::default() }
            }
            _ => self.admit_consumer(consume)?,
        };
        let options = ConsumerOptions {
            exclusive: (consume.exclusive && subscription.is_none())
                || consume.queue == PSEUDO_QUEUE,
            priority,
            serial: self.shared.consumers.next_serial(),
        };
        let tag: Box<str> = match consume.consumer_tag {
            "" => {
                let (chooser, tag) =
                    (Chooser::ConsumerTag, self.cx.random.unique_name("amq.ctag-"));
                self.cx.trace.emit(|| TraceEvent::Choice { chooser, name: tag.clone() });
                tag.into()
            }
            tag => tag.into(),
        };
        self.reply_unless(consume.no_wait, BasicConsumeOk { consumer_tag: &tag });
        let consumer = Consumer {
            session: self.state.session,
            channel: self.channel.number,
            tag: tag.clone(),
            queue,
            no_ack: consume.no_ack,
            options,
            can_be_outranked: self.cx.engine.queue(queue).replaces_active_consumer(),
            prefetch: Prefetch { limit: self.channel.consumer_prefetch, unacked: 0 },
            timeout_ms,
            served_at: 0,
            settled_at_ms: None,
            arguments: Some(consume.arguments)
                .filter(|it| it.as_bytes().len() <= ConsumerReport::MAX_ARGUMENT_BYTES)
                .unwrap_or_default()
                .to_owned(),
        };
        let subscription = subscription.map(|it| it.with_tag(&tag));
        let id = self.shared.consumers.add(consumer, subscription, &mut self.cx.engine);
        self.channel.consumers.insert(tag, id);
        Ok(())
    }

    fn open_reply_queue(&mut self, consume: BasicConsume) -> Result<QueueId> {
        if self.channel.reply_queue.is_some() {
            raise!(PreconditionFailed, "reply consumer already set");
        } else if !consume.no_ack {
            raise!(PreconditionFailed, "reply consumer cannot acknowledge");
        }
        Ok(*self.channel.reply_queue.insert(reply_to::open_queue(self.state, self.cx)?))
    }

    fn admit_consumer(&self, consume: BasicConsume) -> Result<Admitted> {
        let queue = self.queue_named(consume.queue, Right::Read)?;
        let queue_type = self.cx.engine.queue(queue).queue_type();
        let subject = &self.cx.engine.topology().queue_resource(queue);
        let arguments = Arguments { table: consume.arguments, subject };
        let priority = arguments.integer("x-priority", i64::MIN..=i64::MAX)?.unwrap_or(0);
        let timeout_ms =
            self.ack_timeout_ms(queue, arguments.duration_ms("x-consumer-timeout", 0)?);
        let subscription = match queue_type {
            QueueType::Stream => Some(self.subscribe(consume, arguments)?),
            other => {
                let taker = format_args!("a {} queue", other.name());
                arguments.refuse(&Subscription::ARGUMENTS, taker).map(|()| None)?
            }
        };
        if queue_type != QueueType::Classic && self.channel.prefetch.limit > 0 {
            raise!(NotImplemented, "{subject} does not support global qos");
        }
        self.cx.engine.check_consumer(queue, consume.exclusive && subscription.is_none())?;
        Ok(Admitted { queue, priority, timeout_ms, subscription })
    }

    /// Acks are all that keeps a stream from sending its whole history at once.
    fn subscribe(&self, consume: BasicConsume, arguments: Arguments) -> Result<Subscription> {
        arguments.refuse(&["x-priority"], "a stream")?;
        let rules = self.cx.engine.topology().vhost(self.state.principal.vhost).rules;
        let subscription =
            Subscription::parse(arguments, consume.consumer_tag, rules, self.cx.engine.memory())?;
        let subject = arguments.subject;
        if self.channel.consumer_prefetch == 0 {
            raise!(PreconditionFailed, "consumer prefetch count is not set for stream {subject}");
        } else if consume.no_ack {
            raise!(NotImplemented, "automatic acknowledgement not supported by stream {subject}");
        }
        Ok(subscription)
    }

    /// The consumer's timeout, or else the queue's, or else the broker's. Zero turns it off.
    fn ack_timeout_ms(&self, queue: QueueId, own_ms: Option<u64>) -> Option<u64> {
        let queue_ms = self.cx.engine.queue(queue).consumer_timeout_ms();
        own_ms.or(queue_ms).or(self.cx.config.consumer_timeout_ms).filter(|&ms| ms > 0)
    }

    pub(super) fn cancel(&mut self, BasicCancel { consumer_tag, no_wait }: BasicCancel) {
        self.channel.cancel(
            consumer_tag,
            self.state,
            &mut self.shared.consumers,
            &mut self.cx.engine,
        );
        self.reply_unless(no_wait, BasicCancelOk { consumer_tag });
    }

    /// A get waits while its message is on disk, or behind others that must be dropped first.
    /// One that will be refused does not wait.
    pub fn wait_for_get(&mut self, get: BasicGet) -> Option<Wait> {
        let queue = self.queue_named(get.queue, Right::Read).ok()?;
        self.cx.engine.check_not_stream(queue, "basic.get").ok()?;
        self.cx.engine.prepare_get(queue).inspect(|_| Mark::GetWaitedForRead.hit())
    }

    pub(super) fn get(&mut self, get: BasicGet) -> Result {
        let queue = self.queue_named(get.queue, Right::Read)?;
        self.cx.engine.check_not_stream(queue, "basic.get")?;
        if !get.no_ack && self.shared.consumers.is_memory_short_for(self.channel.unacked.len()) {
            return Err(Exception::at_memory_limit(format_args!(
                "unacknowledged messages have filled their share of the memory limit {}",
                self.cx.config.memory_limit_bytes
            )));
        }
        let ready = self.cx.engine.queue(queue).ready_messages();
        let (timeout_ms, now_ms) =
            (self.ack_timeout_ms(queue, None).filter(|_| !get.no_ack), self.cx.now.monotonic_ms);
        let Self { channel, state, cx, .. } = self;
        let (login, number) = (state.login.clone(), channel.number);
        let by = || Party::Client(login.client(number));
        let found = cx.engine.get(queue, by, |delivery| {
            let Delivery { position, message, redelivered, .. } = delivery;
            let unacked = Unacked { queue, position, count: 1, consumer: None, since_ms: now_ms };
            let get_ok = BasicGetOk {
                delivery_tag: channel.unacked.issue((!get.no_ack).then_some(unacked)),
                redelivered,
                exchange: message.exchange(),
                routing_key: message.routing_key(),
                message_count: wire_count(ready - 1),
            };
            state.send(channel.number, get_ok);
            state.send_delivered(channel.number, delivery);
            channel.watch_ack(get_ok.delivery_tag, timeout_ms, now_ms, state);
            if get.no_ack { AckMode::NoAck } else { AckMode::Manual }
        });
        if found && !get.no_ack {
            self.shared.consumers.add_unacked();
        }
        self.reply_unless(found, BasicGetEmpty::default());
        Ok(())
    }

    /// Handles an ack, a nack or a reject.
    #[inline]
    pub(super) fn acknowledge(&mut self, tag: u64, multiple: bool, outcome: Outcome) -> Result {
        let tags = self.channel.unacked.covered(tag, multiple)?;
        if self.cx.chaos.is_some()
            && outcome == Outcome::Ack
            && faults::draw_for_ack(
                tag,
                self.channel,
                self.state,
                &mut self.shared.consumers,
                self.cx,
            )
        {
            return Ok(());
        }
        match &mut self.channel.mode {
            Mode::Transaction(transaction) => {
                transaction.settle(self.channel.unacked.take_for_transaction(tags), outcome)
            }
            _ => self.settle(tags, outcome),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn settle(&mut self, tags: RangeInclusive<u64>, outcome: Outcome) {
        let Self { channel, state, shared, cx } = self;
        let before = channel.unacked.len();
        if channel.unacked.has_more_than(cx.config.slice_messages as u64, &tags) {
            channel.settle_in_slices(tags, outcome, state, &mut cx.engine);
            channel.wake_consumers(&mut shared.consumers, &mut cx.engine);
        } else {
            channel.settle(tags, outcome, &mut shared.consumers, &mut cx.engine);
            spend(&mut cx.engine.budget.sessions, (before - channel.unacked.len()) as usize);
        }
        state.note_acks(before - channel.unacked.len());
    }

    pub(super) fn recover(&mut self, requeue: bool) -> Result {
        if !requeue {
            raise!(NotImplemented, "requeue=false");
        }
        self.settle(UnackedTags::ALL, self.state.outcome_of_unsettled());
        Ok(())
    }
}
