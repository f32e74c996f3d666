//! Connections and consumers as a flight recording's checkpoint has them.

use alloc::vec::Vec;

use super::amqp;
use super::sessions::Sessions;
use crate::host::ConnectionId;
use crate::host::checkpoint::{ConnectionState, ConsumerState};
use crate::ids::ConsumerId;
use crate::topology::Topology;

/// Those of the open connections of AMQP clients.
pub(crate) fn connection_ids(sessions: &Sessions) -> Vec<ConnectionId> {
    let clients = sessions
        .open_peers()
        .filter(|(_, it)| it.session.as_amqp().is_some() && !it.session.login().is_local);
    clients.map(|(_, it)| it.connection).collect()
}

/// `None` unless it is open. Its consumers are left out, and its passwords are not blanked yet.
pub(crate) fn connection(
    sessions: &Sessions,
    id: ConnectionId,
    topology: &Topology,
) -> Option<ConnectionState> {
    let peer = sessions.table.get(sessions.table.id(id)?).filter(|it| it.session.is_open())?;
    let connection = peer.session.as_amqp()?;
    Some(amqp::checkpoint(connection, peer.inbox.bytes(), &sessions.shared.consumers, topology))
}

/// With its connection and channel. `None` if it has ended, or is about to.
pub(crate) fn consumer(
    sessions: &Sessions,
    id: ConsumerId,
    topology: &Topology,
) -> Option<(ConnectionId, u16, ConsumerState)> {
    let it = sessions.shared.consumers.get(id)?;
    let peer = sessions.table.get(it.session).filter(|it| !it.session.login().is_local)?;
    let connection = peer.session.as_amqp()?;
    let state = ConsumerState {
        tag: (*it.tag).into(),
        queue: topology.shown_queue_name(it.queue)?.into(),
        no_ack: it.no_ack,
        exclusive: it.options.exclusive,
        prefetch: it.prefetch.limit,
        arguments: it.arguments.clone(),
    };
    amqp::has_consumer(connection, it).then_some((peer.connection, it.channel, state))
}
