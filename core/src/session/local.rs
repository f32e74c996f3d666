//! The sessions of links within this broker, whose bytes never reach the host, and the room that the
//! consumers of a federated queue have.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;
use core::net::Ipv4Addr;

use super::sessions::Sessions;
use super::{Protocol, amqp};
use crate::context::Context;
use crate::host::ConnectionId;
use crate::host::manage::LinkUser;
use crate::ids::{ConsumerId, QueueId};

const IS_AMQP: &str = "a link speaks AMQP";

/// Opens a session that is logged in as `user`, whatever its handshake says.
pub(crate) fn open(sessions: &mut Sessions, user: &LinkUser, cx: &mut Context) -> ConnectionId {
    sessions.table.local_count += 1;
    let number = sessions.table.local_count;
    let id = ConnectionId(ConnectionId::FIRST_LOCAL.0 + number);
    // Connections are named by their addresses.
    let address = Ipv4Addr::from_bits((number >> u16::BITS) as u32 & 0x00FF_FFFF);
    let peer = sessions.open(Protocol::Amqp, id, (address, number as u16).into(), true, cx);
    let connection = sessions.table.session_mut(peer).as_amqp_mut().expect(IS_AMQP);
    amqp::local::vouch_for(user, connection);
    id
}

pub(crate) fn exists(sessions: &Sessions, id: ConnectionId) -> bool {
    sessions.table.id(id).is_some()
}

/// Those that may have new output, or have ended.
#[inline]
pub(crate) fn take_changed(sessions: &mut Sessions) -> Vec<ConnectionId> {
    mem::take(&mut sessions.table.changed_locals)
}

pub(crate) fn is_unacked(sessions: &Sessions, id: ConnectionId, channel: u16, tag: u64) -> bool {
    sessions.table.id(id).is_some_and(|id| {
        let connection = sessions.table.session(id).as_amqp().expect(IS_AMQP);
        amqp::local::is_unacked(connection, channel, tag)
    })
}

/// Acks all up to `tag` at once, so that this enters the same batch of the journal as what came before.
pub(crate) fn ack(
    sessions: &mut Sessions,
    id: ConnectionId,
    channel: u16,
    tag: u64,
    cx: &mut Context,
) {
    if let Some(id) = sessions.table.id(id) {
        let connection = sessions.table.touch(id).session.as_amqp_mut().expect(IS_AMQP);
        let consumers = &mut sessions.shared.consumers;
        amqp::local::ack(connection, (channel, tag), consumers, &mut cx.engine);
    }
}

/// Ends a consumer at once. The link still sends the frame, for its reply.
pub(crate) fn cancel(
    sessions: &mut Sessions,
    id: ConnectionId,
    channel: u16,
    tag: &str,
    cx: &mut Context,
) {
    if let Some(id) = sessions.table.id(id) {
        let connection = sessions.table.touch(id).session.as_amqp_mut().expect(IS_AMQP);
        amqp::local::cancel(
            connection,
            (channel, tag),
            &mut sessions.shared.consumers,
            &mut cx.engine,
        );
    }
}

/// Has [`take_changed_queues`] give the queue once, when a consumer next comes, goes or settles.
pub(crate) fn watch_queue(sessions: &mut Sessions, id: QueueId) {
    sessions.shared.consumers.watched.insert(id);
}

pub(crate) fn unwatch_queue(sessions: &mut Sessions, id: QueueId) {
    sessions.shared.consumers.watched.remove(&id);
}

pub(crate) fn unwatch_queues(sessions: &mut Sessions) {
    sessions.shared.consumers.watched.clear();
}

#[inline]
pub(crate) fn take_changed_queues(sessions: &mut Sessions) -> BTreeSet<QueueId> {
    mem::take(&mut sessions.shared.consumers.changed)
}

/// How many more messages than the queue has ready its consumers would take now, up to `most`. Those of
/// negative priority do not count, as other brokers' links are among them.
pub(crate) fn room(sessions: &Sessions, id: QueueId, most: u64, cx: &Context) -> u64 {
    let (queue, consumers) = (cx.engine.queue(id), &sessions.shared.consumers);
    let room_of = |id: ConsumerId| {
        let consumer = &consumers[id];
        let session = sessions.table.session(consumer.session);
        if consumer.options.priority < 0 || queue.is_standby(id) {
            return 0;
        }
        session.room_of(consumer, consumers, cx.config.output_high_water_bytes)
    };
    let (ready, mut room) = (queue.ready_messages(), 0u64);
    for id in queue.consumers().take_while(|_| !queue.is_paused()) {
        room = room.saturating_add(room_of(id));
        if room >= ready + most {
            break;
        }
    }
    room.saturating_sub(ready).min(most)
}
