//! A channel, its modes and its end.

use std::borrow::Cow;
use std::collections::BTreeMap;

use leveret_core::wire::*;

use super::access::Right;
use super::code::*;
use super::connection::readable;
use super::consuming::{Outcome, Unacked};
use super::publishing::Draft;
use super::{
    ChannelId, ConsumerId, Hazard, MessageId, Model, NOT_PERMITTED, Owed, Peek, Refusal, Reply,
    Ruling, Stage, reply, require,
};
use crate::recording::Conn;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Plain,
    Confirm,
    Transaction,
}

/// One opening of a channel. Opening the number again makes another.
#[derive(Debug, Default)]
pub(crate) struct Channel<'a> {
    pub conn: Conn,
    pub number: u16,
    pub closed: bool,
    pub mode: Mode,
    /// The messages published in confirm mode: the first has number 1.
    pub to_confirm: Vec<MessageId>,
    /// The messages that must come back, in order.
    pub to_return: Vec<MessageId>,
    /// The consumers that were cancelled under them.
    pub orphans: Vec<ConsumerId>,
    /// How many `queue.delete-ok` it has been owed.
    deletes: usize,
    pub consumers: BTreeMap<&'a str, ConsumerId>,
    /// The prefetch that the consumers share, and their deliveries that count against it.
    pub shared_prefetch: u16,
    pub shared_unacked: usize,
    pub(super) consumer_prefetch: u16,
    /// How many messages have come and gone, and the code of the exception that closed it.
    pub(super) published: u64,
    pub(super) delivered: u64,
    pub(super) refused_with: u16,
    pub unacked: BTreeMap<u64, Unacked>,
    pub(super) uncommitted_publishes: Vec<MessageId>,
    /// The exchange and the keys of each.
    pub(super) uncommitted_routes: Vec<(&'a [u8], Vec<Vec<u8>>)>,
    pub(super) uncommitted_acks: Vec<(u64, Unacked, Outcome)>,
    pub(super) draft: Option<Draft<'a>>,
    pub(super) last_queue: Option<Cow<'a, str>>,
}

impl Channel<'_> {
    pub(super) fn new(conn: Conn, number: u16) -> Self {
        Self { conn, number, ..Self::default() }
    }
}

impl<'a> Model<'a> {
    pub(super) fn use_channel(
        &mut self,
        id: ChannelId,
        frame: Frame<'a>,
        method: Option<Method<'a>>,
        peek: Peek<'_, 'a>,
    ) -> Ruling<Owed<'a>> {
        let channel = &self.channels[id];
        if channel.closed {
            // The broker has raised an exception, and discards frames until the answer.
            return match (frame.kind, MethodId::of_payload(frame.payload)) {
                (FrameKind::Method, ChannelClose::ID) => reply("channel.close-ok"),
                (FrameKind::Method, ChannelCloseOk::ID) => {
                    self.connections[channel.conn].channels.remove(&channel.number);
                    Ok(Owed::Nothing)
                }
                _ => Ok(Owed::Nothing),
            };
        }
        if channel.draft.is_some() {
            return self.add_content(id, frame).map(|()| Owed::Nothing);
        }
        require(frame.kind == FrameKind::Method, UNEXPECTED_FRAME, "no publish is under way")?;
        self.call(id, readable(method)?, peek)
    }

    fn call(&mut self, id: ChannelId, method: Method<'a>, peek: Peek<'_, 'a>) -> Ruling<Owed<'a>> {
        let refusal =
            |requeue, how| if requeue { Outcome::Requeue(Some(how)) } else { Outcome::Reject };
        if let Method::ExchangeDeclare(ExchangeDeclare { passive: true, .. })
        | Method::QueueDeclare(QueueDeclare { passive: true, .. }) = method
        {
            self.require_admission(id)?;
        }
        match method {
            Method::ChannelOpen(_) => Err(Refusal(CHANNEL_ERROR, "the channel is open already")),
            Method::ChannelClose(_) => {
                self.close_channel(id);
                self.connections[self.channels[id].conn].channels.remove(&self.channels[id].number);
                reply("channel.close-ok")
            }
            Method::ChannelFlow(flow) => {
                require(flow.active, NOT_IMPLEMENTED, "a client cannot stop the flow")?;
                reply("channel.flow-ok")
            }
            Method::AccessRequest(_) => reply("access.request-ok"),

            Method::ExchangeDeclare(it) => self.declare_exchange(id, it),
            Method::ExchangeDelete(it) => self.delete_exchange(id, it),
            Method::ExchangeBind(it) => self.bind_exchange(id, it),
            Method::ExchangeUnbind(it) => self.unbind_exchange(id, it),
            Method::QueueDeclare(it) => self.declare_queue(id, it),
            Method::QueueBind(it) => self.bind_queue(id, it),
            Method::QueueUnbind(it) => self.unbind_queue(id, it),
            Method::QueuePurge(it) => self.purge_queue(id, it),
            Method::QueueDelete(it) => {
                let earlier = self.channels[id].orphans.len();
                let (owed, channel) = (self.delete_queue(id, it)?, &mut self.channels[id]);
                channel.deletes += usize::from(!it.no_wait);
                for &consumer in &channel.orphans[earlier..] {
                    self.consumers[consumer].cancel_follows_deletes = channel.deletes;
                }
                Ok(owed)
            }

            Method::BasicPublish(it) => self.start_publish(id, it),
            Method::BasicQos(it) => self.set_prefetch(id, it),
            Method::BasicConsume(it) => self.consume(id, it, peek),
            Method::BasicCancel(it) => self.cancel(id, it),
            Method::BasicCancelOk(_) => Ok(Owed::Nothing),
            Method::BasicGet(it) => {
                let queue = self.existing_queue(id, it.queue, Right::Read)?;
                self.use_queue(queue);
                self.admit_get(id, it.no_ack).map(|()| Owed::Get { queue, no_ack: it.no_ack })
            }
            Method::BasicAck(it) => {
                self.acknowledge(id, it.delivery_tag, it.multiple, Outcome::Ack)
            }
            Method::BasicReject(it) => {
                self.acknowledge(id, it.delivery_tag, false, refusal(it.requeue, "failed"))
            }
            Method::BasicNack(it) => {
                self.acknowledge(id, it.delivery_tag, it.multiple, refusal(it.requeue, "returned"))
            }
            Method::BasicRecover(it) => self.recover(id, it.requeue, false),
            Method::BasicRecoverAsync(it) => self.recover(id, it.requeue, true),

            Method::ConfirmSelect(it) => {
                self.select(id, Mode::Confirm)?;
                Reply::of("confirm.select-ok").unless(it.no_wait)
            }
            Method::TxSelect(_) => self.select(id, Mode::Transaction).and(reply("tx.select-ok")),
            Method::TxCommit(_) => {
                self.require_transaction(id)?;
                self.commit(id)?;
                reply("tx.commit-ok")
            }
            Method::TxRollback(_) => {
                self.require_transaction(id)?;
                self.roll_back(id);
                reply("tx.rollback-ok")
            }
            _ => Err(Refusal(COMMAND_INVALID, "no client may send it on a channel")),
        }
    }

    /// A user whose permission is deleted may do nothing in the vhost, not even what needs no right.
    pub(super) fn require_admission(&self, id: ChannelId) -> Ruling<()> {
        let connection = &self.connections[self.channels[id].conn];
        let is_admitted = self.access.admits(connection.user, connection.vhost);
        require(is_admitted, ACCESS_REFUSED, NOT_PERMITTED)
    }

    fn select(&mut self, id: ChannelId, mode: Mode) -> Ruling<()> {
        let current = &mut self.channels[id].mode;
        let fits = [Mode::Plain, mode].contains(current);
        require(fits, PRECONDITION_FAILED, "confirms and transactions exclude each other")?;
        *current = mode;
        Ok(())
    }

    fn require_transaction(&self, id: ChannelId) -> Ruling<()> {
        let selected = self.channels[id].mode == Mode::Transaction;
        require(selected, PRECONDITION_FAILED, "the channel is not transactional")
    }

    /// A queue that refuses a message does not keep the rest from taking effect.
    fn commit(&mut self, id: ChannelId) -> Ruling<()> {
        for (exchange, keys) in std::mem::take(&mut self.channels[id].uncommitted_routes) {
            let keys: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            self.agent(id).may_route(Right::Write, exchange, &keys)?;
        }
        let mut refusals = 0;
        for message in std::mem::take(&mut self.channels[id].uncommitted_publishes) {
            refusals += self.send_on(id, message);
        }
        for (_, unacked, outcome) in std::mem::take(&mut self.channels[id].uncommitted_acks) {
            self.settle(id, unacked, outcome);
        }
        require(refusals == 0, PRECONDITION_FAILED, "a full queue refuses part of a transaction")
    }

    fn roll_back(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id];
        channel.uncommitted_routes.clear();
        for message in channel.uncommitted_publishes.drain(..) {
            self.messages[message].stage = Stage::RolledBack;
        }
        let undone = channel.uncommitted_acks.drain(..).map(|(tag, unacked, _)| (tag, unacked));
        channel.unacked.extend(undone);
    }

    pub(super) fn close_channel(&mut self, id: ChannelId) {
        let channel = &mut self.channels[id];
        (channel.closed, channel.draft) = (true, None);
        let has_both = !channel.consumers.is_empty() && !channel.uncommitted_acks.is_empty();
        self.hazards.note(Hazard::TwoWaysToRequeue, has_both);
        while let Some((_, &consumer)) = self.channels[id].consumers.first_key_value() {
            self.remove_consumer(consumer);
        }
        self.roll_back(id);
        self.requeue_all(id);
    }
}
