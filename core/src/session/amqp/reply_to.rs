//! Direct reply-to. Behind the pseudo-queue stands a real one that clients cannot name, and that
//! goes with its consumer.

use alloc::format;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::state::ConnectionState;
use crate::context::Context;
use crate::exception::Result;
use crate::host::{Chooser, TraceEvent};
use crate::ids::QueueId;
use crate::marks::Mark;
use crate::message::Message;
use crate::topology::REPLY_PREFIX;

pub(super) const PSEUDO_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Two times 16 bytes in base64, and a dot between them.
const ADDRESS_BYTES: usize = 2 * 24 + 1;

/// As in RabbitMQ, such a message is not returned if its caller has gone. Several clients would
/// raise an error in the server that sent it.
pub(super) fn is_direct_reply(message: Message) -> bool {
    let address = message.routing_key().strip_prefix(REPLY_PREFIX.as_bytes());
    message.exchange().is_empty() && address.is_some_and(|it| it.len() == ADDRESS_BYTES)
}

/// Makes the queue for a consumer of the pseudo-queue.
pub(super) fn open_queue(state: &ConnectionState, cx: &mut Context) -> Result<QueueId> {
    state.check_admission(cx.engine.settings())?;
    // Clients recognise an address by the shape that RabbitMQ gives it.
    let [first, second] = [(); 2].map(|()| STANDARD.encode(cx.random.bytes()));
    let name = format!("{REPLY_PREFIX}{first}.{second}");
    cx.trace.emit(|| TraceEvent::Choice { chooser: Chooser::ReplyAddress, name: name.clone() });
    let id = cx.engine.edit().declare_reply_queue(&state.principal, name.into())?;
    Mark::ReplyQueueOpened.hit();
    Ok(id)
}
