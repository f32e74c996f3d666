//! A connection and its channels as a flight recording's checkpoint has them.

use alloc::string::String;
use alloc::vec::Vec;

use super::channel::{Channel, Mode};
use super::connection::Connection;
use crate::host::checkpoint::{ChannelState, ConnectionState, UnackedRun};
use crate::session::consumers::{Consumer, Consumers};
use crate::topology::Topology;

pub(in crate::session) fn checkpoint(
    Connection { state, channels, .. }: &Connection,
    unhandled: &[u8],
    consumers: &Consumers,
    topology: &Topology,
) -> ConnectionState {
    ConnectionState {
        id: state.id,
        peer: state.login.peer,
        user: (*state.login.user).into(),
        vhost: (*state.login.vhost).into(),
        mechanism: state.login.mechanism.into(),
        token: state.token.as_ref().map(|it| it.bearer.token.clone()),
        client_properties: state.login.client_properties.clone(),
        channel_max: state.channel_max,
        frame_max_bytes: state.frame_max_bytes,
        heartbeat_s: state.heartbeat.interval_s(),
        unhandled: unhandled.into(),
        channels: channels.iter().map(|it| channel(it, consumers, topology)).collect(),
    }
}

/// A consumer that its channel has given up exists until the cleanup ends it.
pub(in crate::session) fn has_consumer(connection: &Connection, consumer: &Consumer) -> bool {
    let channel = connection.channels.get(consumer.channel);
    channel.is_some_and(|it| it.consumers.contains_key(&consumer.tag))
}

fn channel(it: &Channel, consumers: &Consumers, topology: &Topology) -> ChannelState {
    let reply_queue = it.reply_queue.filter(|&id| topology.has_queue(id));
    ChannelState {
        number: it.number,
        is_closing: it.is_closing,
        confirms: matches!(it.mode, Mode::Confirm(_)),
        transactional: matches!(it.mode, Mode::Transaction(_)),
        consumer_prefetch: it.consumer_prefetch,
        shared_prefetch: it.prefetch.limit,
        last_delivery_tag: it.unacked.issued(),
        last_queue: it.last_queue.as_deref().map(String::from),
        reply_address: reply_queue.map(|id| (*topology.queue(id).definition.name).into()),
        consumers: Vec::new(),
        unacked: unacked(it, consumers, topology),
    }
}

/// The channel's own runs also end at each gap in the queue, which a checkpoint has no need of.
fn unacked(channel: &Channel, consumers: &Consumers, topology: &Topology) -> Vec<UnackedRun> {
    let (mut runs, mut continuation) = (Vec::<UnackedRun>::new(), None);
    for (last_tag, run) in channel.unacked.runs() {
        let first_tag = last_tag + 1 - run.count;
        match runs.last_mut() {
            Some(last) if continuation == Some((first_tag, run.queue, run.consumer)) => {
                last.count += run.count;
            }
            _ => runs.push(UnackedRun {
                first_tag,
                count: run.count,
                queue: topology.shown_queue_name(run.queue).map(String::from),
                consumer: run.consumer.and_then(|id| consumers.get(id)).map(|it| (*it.tag).into()),
            }),
        }
        continuation = Some((last_tag + 1, run.queue, run.consumer));
    }
    runs
}
