//! What a link does to its session in this broker without a frame.

use alloc::boxed::Box;
use alloc::rc::Rc;

use super::connection::Connection;
use crate::access::Bearer;
use crate::engine::Engine;
use crate::host::manage::LinkUser;
use crate::queue::Outcome;
use crate::session::consumers::Consumers;
use crate::session::login::TokenLogin;

/// Lets the handshake pass without a password.
pub(in crate::session) fn vouch_for(user: &LinkUser, connection: &mut Connection) {
    let login = Rc::make_mut(&mut connection.state.login);
    (login.user, login.is_local) = ((*user.name).into(), true);
    connection.state.token = Bearer::of_link(user)
        .map(|bearer| Box::new(TokenLogin { bearer, deadline_ms: None, is_renewing: false }));
}

pub(in crate::session) fn is_unacked(connection: &Connection, channel: u16, tag: u64) -> bool {
    connection.channels.get(channel).is_some_and(|it| it.unacked.get(tag).is_some())
}

/// Acks all up to `tag` in this very input, whatever a frame would have to wait for.
pub(in crate::session) fn ack(
    connection: &mut Connection,
    (channel, tag): (u16, u64),
    consumers: &mut Consumers,
    engine: &mut Engine,
) {
    if let Some(channel) = connection.channels.get_mut(channel) {
        let before = channel.unacked.len();
        channel.settle(0..=tag, Outcome::Ack, consumers, engine);
        connection.state.note_acks(before - channel.unacked.len());
    }
}

pub(in crate::session) fn cancel(
    connection: &mut Connection,
    (channel, tag): (u16, &str),
    consumers: &mut Consumers,
    engine: &mut Engine,
) {
    if let Some(channel) = connection.channels.get_mut(channel) {
        channel.cancel(tag, &mut connection.state, consumers, engine);
    }
}
