//! What a change of permissions does to the work that a connection has begun.

use alloc::vec::Vec;

use super::channel::Channel;
use super::channels::Channels;
use super::state::ConnectionState;
use crate::access::Right;
use crate::engine::Engine;
use crate::exception::Exception;
use crate::ids::ConsumerId;
use crate::session::consumers::Consumers;

/// Takes up the user's present permissions, and cancels the consumers that they do not cover.
/// Returns the channels that must be closed instead.
pub(super) fn renew_grant(
    channels: &mut Channels,
    state: &mut ConnectionState,
    consumers: &mut Consumers,
    engine: &mut Engine,
) -> Vec<(u16, Exception)> {
    state.principal.grant = state.grant(engine);
    let mut to_close = Vec::new();
    for channel in channels.iter_mut() {
        let mut refused = refused_consumers(channel, state, consumers, engine);
        if state.capabilities.consumer_cancel_notify {
            refused
                .into_iter()
                .for_each(|(id, _)| channel.cancel_and_notify(id, state, consumers, engine));
        } else {
            // This client would not hear of a cancel, and would wait for messages for ever.
            to_close.extend(refused.pop().map(|(_, exception)| (channel.number, exception)));
        }
    }
    to_close
}

fn refused_consumers(
    channel: &Channel,
    state: &ConnectionState,
    consumers: &Consumers,
    engine: &Engine,
) -> Vec<(ConsumerId, Exception)> {
    let refusal = |id: ConsumerId| {
        let queue = consumers[id].queue;
        let name = engine.topology().shown_queue_name(queue)?;
        match channel.reply_queue == Some(queue) {
            true => state.check_admission(engine.settings()).err(),
            false => state.principal.grant.queue(Right::Read, name).err(),
        }
    };
    channel.consumers.values().filter_map(|&id| Some((id, refusal(id)?))).collect()
}
