//! The dispatch of a channel's frames. Each AMQP class has its methods in a file of its own.

mod basic;
mod burst;
mod confirm;
mod exchange;
mod queue;
mod turn;
mod tx;

use alloc::borrow::Cow;
use alloc::vec::Vec;

use super::channel::Channel;
use super::decode::decode;
use super::state::ConnectionState;
use crate::context::Context;
use crate::engine::{Author, ChangeKind, spend};
use crate::exception::{Result, raise};
use crate::log::LogIndex;
use crate::marks::Mark;
use crate::queue::{Outcome, Return};
use crate::session::shared::Shared;
use crate::wire::*;

/// What a method other than a publish or an ack counts for in a budget.
const METHOD_COST: usize = 16;
const TOPOLOGY_CLASSES: [u16; 2] = [ExchangeDeclare::ID.class, QueueDeclare::ID.class];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ChannelStatus {
    Open,
    Closed,
}

/// What one frame on a channel may touch.
pub(super) struct ChannelContext<'a> {
    pub channel: &'a mut Channel,
    pub state: &'a mut ConnectionState,
    pub shared: &'a mut Shared,
    pub cx: &'a mut Context,
}

/// Names read from a file often keep their line ending, and RabbitMQ forgives that.
fn strip_line_breaks(name: &str) -> Cow<'_, str> {
    const BREAKS: [char; 2] = ['\r', '\n'];
    if name.contains(BREAKS) { name.replace(BREAKS, "").into() } else { name.into() }
}

fn wire_count(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

impl ChannelContext<'_> {
    fn reply<'m>(&mut self, method: impl Into<Method<'m>>) {
        self.state.send(self.channel.number, method);
    }

    fn reply_unless<'m>(&mut self, no_wait: bool, method: impl Into<Method<'m>>) {
        if !no_wait {
            self.reply(method);
        }
    }

    /// Replies once `index` is committed.
    fn reply_after_commit<'m>(&mut self, index: LogIndex, method: impl Into<Method<'m>>) {
        if index <= self.state.committed(&self.cx.engine) {
            return self.reply(method);
        }
        let mut frame = Vec::new();
        method.into().write(&mut frame, self.channel.number);
        self.channel.held_reply = Some((index, frame));
    }

    /// Replies once every change of topology so far is committed, since the reply may tell of any.
    fn reply_about_topology<'m>(&mut self, no_wait: bool, method: impl Into<Method<'m>>) {
        if !no_wait {
            self.reply_after_commit(self.cx.engine.log().topology_index(), method);
        }
    }

    #[inline]
    pub fn handle_frame(&mut self, frame: Frame, cause: &mut MethodId) -> Result<ChannelStatus> {
        if self.channel.is_closing {
            return Ok(self.await_close_ok(frame));
        }
        if self.channel.assembly.is_some() {
            *cause = BasicPublish::ID;
            return self.handle_content(frame).map(|()| ChannelStatus::Open);
        }
        if frame.kind != FrameKind::Method {
            raise!(UnexpectedFrame, "expected method frame, got non method frame instead");
        }
        match decode(frame.payload, cause)? {
            Method::ChannelClose(_) => {
                self.channel.close(self.state, &mut self.shared.consumers, self.cx);
                self.state.send_after_cleanup(self.channel.number, ChannelCloseOk {});
                return Ok(ChannelStatus::Closed);
            }
            Method::BasicPublish(it) => self.publish(it)?,
            Method::BasicAck(it) => self.acknowledge(it.delivery_tag, it.multiple, Outcome::Ack)?,
            method if TOPOLOGY_CLASSES.contains(&cause.class) => self.change_topology(method)?,
            method => self.handle_method(method)?,
        }
        Ok(ChannelStatus::Open)
    }

    fn await_close_ok(&mut self, frame: Frame) -> ChannelStatus {
        match (frame.kind, MethodId::of_payload(frame.payload)) {
            (FrameKind::Method, ChannelCloseOk::ID) => return ChannelStatus::Closed,
            (FrameKind::Method, ChannelClose::ID) => {
                Mark::ChannelClosesCrossed.hit();
                self.reply(ChannelCloseOk {});
            }
            _ => {}
        }
        ChannelStatus::Open
    }

    /// Programs declare and bind all the time, so of a client's changes only the losses are audited.
    fn change_topology(&mut self, method: Method) -> Result {
        let login = &self.state.login;
        let (user, from) = (Some((*login.user).into()), Some(login.peer.ip()));
        self.cx.engine.changes.begin(Author { user, from, audited: ChangeKind::Loss });
        let outcome = self.handle_method(method);
        self.cx.engine.changes.end(&mut self.cx.actions);
        outcome
    }

    fn handle_method(&mut self, method: Method) -> Result {
        spend(&mut self.cx.engine.budget.sessions, METHOD_COST);
        let refusal = |requeue, how| if requeue { Outcome::Requeue(how) } else { Outcome::Reject };
        if let Method::ExchangeDeclare(ExchangeDeclare { passive: true, .. })
        | Method::QueueDeclare(QueueDeclare { passive: true, .. }) = method
        {
            self.state.check_admission(self.cx.engine.settings())?;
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
                self.state.send_after_cleanup(self.channel.number, BasicRecoverOk {});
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
