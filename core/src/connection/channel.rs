//! Class `channel`: a channel's state, its end, and the dispatch of its methods.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use super::Context;
use super::confirm::Confirms;
use super::consumer::{Prefetch, WaitingRoom};
use super::frames::decode;
use super::link::Link;
use super::publish::Assembly;
use super::tx::Transaction;
use super::unacked::UnackedTags;
use crate::exception::{Exception, Result, raise};
use crate::marks::Mark;
use crate::queue::{ConsumerId, Outcome, Return};
use crate::store::LogIndex;
use crate::vhost::QueueId;
use crate::wire::*;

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
    closing: bool,
    pub mode: Mode,
    /// The frame of a reply that waits for a sync, and of any cancels that follow it.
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
    pub waiting: WaitingRoom,
    /// What an empty queue name stands for.
    pub last_queue: Option<Box<str>>,
    /// The queue behind this channel's direct reply-to consumer.
    pub reply_queue: Option<QueueId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Lives,
    Closed,
}

impl Channel {
    pub fn new(number: u16) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn takes_methods(&self) -> bool {
        !self.closing && self.assembly.is_none()
    }

    #[inline]
    pub fn owes_replies(&self) -> bool {
        self.held_reply.is_some() || matches!(&self.mode, Mode::Confirm(it) if !it.is_empty())
    }

    pub fn send_due_replies(&mut self, synced: LogIndex, link: &mut Link) {
        if let Mode::Confirm(confirms) = &mut self.mode {
            confirms.send(synced, self.number, link);
        }
        if let Some((_, frame)) = self.held_reply.take_if(|(ticket, _)| *ticket <= synced) {
            link.output.frames().extend(frame);
        }
    }

    /// Raises a channel exception.
    pub fn fail(
        &mut self,
        exception: &Exception,
        cause: MethodId,
        link: &mut Link,
        cx: &mut Context,
    ) {
        self.send_due_replies(cx.vhosts.synced(), link);
        let (code, text) = (exception.code as u16, exception.short_text());
        link.send(
            self.number,
            ChannelClose { code, text, class: cause.class, method: cause.method },
        );
        self.release(link, cx);
        self.closing = true;
    }

    /// Gives up all that the channel holds. Every way for a channel to end comes through here.
    pub fn release(&mut self, link: &mut Link, cx: &mut Context) {
        while let Some(tag) = self.consumers.keys().next().cloned() {
            self.cancel(&tag, link, cx);
        }
        if let Mode::Transaction(transaction) = mem::take(&mut self.mode) {
            transaction.roll_back(&mut self.unacked);
        }
        self.settle(UnackedTags::ALL, link.abandonment(), cx);
        (self.assembly, self.held_reply) = (None, None);
    }

    /// Ends a consumer, if there is one with this tag. Its deliveries stay unacked.
    pub fn cancel(&mut self, tag: &str, link: &mut Link, cx: &mut Context) {
        let Some(id) = self.consumers.remove(tag) else { return };
        let consumer = cx.consumers.remove(id).expect("a channel's consumers exist");
        self.waiting.leave(id, &consumer);
        link.waiting.leave(id, &consumer);
        cx.unacked.waiting.leave(id, &consumer);
        self.reply_queue.take_if(|queue| *queue == consumer.queue);
        cx.vhosts.remove_consumer(consumer.queue, id);
    }

    /// Ends a consumer that has not asked for it, and tells a client that understands. The cancel
    /// does not overtake a held reply, which may be the `delete-ok` of the consumer's queue.
    pub fn dismiss(&mut self, id: ConsumerId, link: &mut Link, cx: &mut Context) {
        let tag = cx.consumers[id].tag.clone();
        self.cancel(&tag, link, cx);
        if link.capabilities.consumer_cancel_notify {
            let out = match &mut self.held_reply {
                Some((_, frames)) => frames,
                None => link.output.frames(),
            };
            BasicCancel { consumer_tag: &tag, no_wait: true }.write(out, self.number);
        }
    }
}

/// One frame's view of the world. Each AMQP class adds its methods in a file of its own.
pub(super) struct Call<'a> {
    pub channel: &'a mut Channel,
    pub link: &'a mut Link,
    pub cx: &'a mut Context,
}

impl Call<'_> {
    pub fn reply<'m>(&mut self, method: impl Into<Method<'m>>) {
        self.link.send(self.channel.number, method);
    }

    pub fn reply_unless<'m>(&mut self, no_wait: bool, method: impl Into<Method<'m>>) {
        if !no_wait {
            self.reply(method);
        }
    }

    /// Replies once `ticket` is good.
    pub fn reply_after<'m>(&mut self, ticket: LogIndex, method: impl Into<Method<'m>>) {
        if ticket <= self.cx.vhosts.synced() {
            return self.reply(method);
        }
        let mut frame = Vec::new();
        method.into().write(&mut frame, self.channel.number);
        self.channel.held_reply = Some((ticket, frame));
    }

    /// Replies about topology, once all that the reply could vouch for is on disk.
    pub fn vouch_unless<'m>(&mut self, no_wait: bool, method: impl Into<Method<'m>>) {
        if !no_wait {
            self.reply_after(self.cx.vhosts.topology_ticket(), method);
        }
    }

    #[inline]
    pub fn handle_frame(&mut self, frame: Frame, cause: &mut MethodId) -> Result<Fate> {
        if self.channel.closing {
            return Ok(self.await_close_ok(frame));
        }
        if self.channel.assembly.is_some() {
            *cause = BasicPublish::ID;
            return self.handle_content(frame).map(|()| Fate::Lives);
        }
        if frame.kind != FrameKind::Method {
            raise!(UnexpectedFrame, "expected method frame, got non method frame instead");
        }
        // The two methods that come in floods are decoded without the detour through `Method`.
        *cause = MethodId::of_payload(frame.payload);
        if *cause == BasicPublish::ID
            && let Ok(it) = BasicPublish::decode(frame.payload)
        {
            self.publish(it)?;
        } else if *cause == BasicAck::ID
            && let Ok(it) = BasicAck::decode(frame.payload)
        {
            self.acknowledge(it.delivery_tag, it.multiple, Outcome::Ack)?;
        } else {
            match decode(frame.payload, cause)? {
                Method::ChannelClose(_) => {
                    self.channel.release(self.link, self.cx);
                    self.reply(ChannelCloseOk {});
                    return Ok(Fate::Closed);
                }
                method => self.handle_method(method)?,
            }
        }
        Ok(Fate::Lives)
    }

    fn await_close_ok(&mut self, frame: Frame) -> Fate {
        match (frame.kind, MethodId::of_payload(frame.payload)) {
            (FrameKind::Method, ChannelCloseOk::ID) => return Fate::Closed,
            (FrameKind::Method, ChannelClose::ID) => {
                Mark::ChannelClosesCrossed.hit();
                self.reply(ChannelCloseOk {});
            }
            _ => {}
        }
        Fate::Lives
    }

    fn handle_method(&mut self, method: Method) -> Result {
        let refusal = |requeue, how| if requeue { Outcome::Requeue(how) } else { Outcome::Reject };
        if let Method::ExchangeDeclare(ExchangeDeclare { passive: true, .. })
        | Method::QueueDeclare(QueueDeclare { passive: true, .. }) = method
        {
            self.link.check_admission(self.cx)?;
        }
        match method {
            Method::ChannelOpen(_) => raise!(ChannelError, "second 'channel.open' seen"),
            Method::ChannelFlow(ChannelFlow { active: false }) => {
                raise!(NotImplemented, "active=false")
            }
            Method::ChannelFlow(_) => self.reply(ChannelFlowOk { active: true }),
            Method::AccessRequest(_) => self.reply(AccessRequestOk { ticket: 1 }),

            Method::ExchangeDeclare(it) => self.declare_exchange(it)?,
            Method::ExchangeDelete(it) => self.delete_exchange(it)?,
            Method::ExchangeBind(it) => self.bind_exchange(it)?,
            Method::ExchangeUnbind(it) => self.unbind_exchange(it)?,

            Method::QueueDeclare(it) => self.declare_queue(it)?,
            Method::QueueBind(it) => self.bind_queue(it)?,
            Method::QueueUnbind(it) => self.unbind_queue(it)?,
            Method::QueuePurge(it) => self.purge_queue(it)?,
            Method::QueueDelete(it) => self.delete_queue(it)?,

            Method::BasicQos(it) => self.set_prefetch(it)?,
            Method::BasicConsume(it) => self.consume(it)?,
            Method::BasicCancel(it) => self.cancel(it),
            // The answer that some clients give to a cancel notification.
            Method::BasicCancelOk(_) => {}
            Method::BasicGet(it) => self.get(it)?,
            Method::BasicReject(it) => {
                self.acknowledge(it.delivery_tag, false, refusal(it.requeue, Return::Rejected))?
            }
            Method::BasicNack(it) => {
                self.acknowledge(
                    it.delivery_tag,
                    it.multiple,
                    refusal(it.requeue, Return::Nacked),
                )?;
            }
            Method::BasicRecoverAsync(it) => self.recover(it.requeue)?,
            Method::BasicRecover(it) => {
                self.recover(it.requeue)?;
                self.reply(BasicRecoverOk {});
            }

            Method::ConfirmSelect(it) => self.select_confirms(it)?,
            Method::TxSelect(_) => self.select_transactions()?,
            Method::TxCommit(_) => self.commit()?,
            Method::TxRollback(_) => self.roll_back()?,

            other => raise!(CommandInvalid, "unimplemented method '{}'", other.name()),
        }
        Ok(())
    }
}
