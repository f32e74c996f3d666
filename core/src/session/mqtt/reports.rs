//! A connection and a session as management shows them.

use alloc::string::String;
use alloc::vec::Vec;

use slotmap::SecondaryMap;

use super::connection::Connection;
use super::peer::CHANNEL;
use super::record::{ClientKey, NEVER_EXPIRES, Record};
use super::subscriber::bound_to;
use crate::engine::Engine;
use crate::host::manage::{ChannelReport, ConnectionReport, MqttSessionReport, VhostReport};
use crate::ids::{ConsumerId, QueueId, VhostId};
use crate::session::consumers::{Consumer, ConsumerBlock, Consumers, Unacked};
use crate::session::login::Login;

impl Connection {
    pub fn is_open(&self) -> bool {
        self.client().is_some()
    }

    pub fn waits_to_publish(&self) -> bool {
        self.peer.is_waiting
    }

    pub fn login(&self) -> &Login {
        &self.peer.login
    }

    pub fn count_into(&self, reports: &mut SecondaryMap<VhostId, VhostReport>) {
        if let Some(client) = self.client() {
            let report = &mut reports[client.key.vhost];
            report.connections += 1;
            report.channels += 1;
            report.publishers += usize::from(client.publisher.published > 0);
        }
    }

    pub fn report(&self) -> ConnectionReport {
        let (peer, login) = (&self.peer, &self.peer.login);
        let channel = self.client().map(|it| ChannelReport {
            number: CHANNEL,
            consumers: it.subscriber.consumer.iter().len(),
            consumer_prefetch: it.subscriber.window.max_in_flight,
            unacked_messages: it.subscriber.window.deliveries().count() as u64,
            published: it.publisher.published,
            delivered: it.subscriber.delivered,
            ..ChannelReport::default()
        });
        ConnectionReport {
            id: peer.id,
            peer: login.peer,
            user: (*login.user).into(),
            vhost: (*login.vhost).into(),
            protocol: peer.version.name(),
            mechanism: login.mechanism,
            client_properties: login.client_properties.clone(),
            connected_at_ms: login.connected_at_ms,
            is_blocked: peer.is_waiting,
            channel_max: CHANNEL,
            frame_max_bytes: peer.max_packet_bytes,
            heartbeat_s: self.client().map_or(0, |it| it.keep_alive_s),
            received_bytes: self.received_bytes,
            sent_bytes: self.sent_bytes,
            unsent_bytes: peer.outbox.len(),
            channels: channel.into_iter().collect(),
        }
    }

    pub fn consumer_ids(&self) -> Vec<ConsumerId> {
        self.client().and_then(|it| it.subscriber.consumer).map(|(_, id)| id).into_iter().collect()
    }

    pub fn consumer_block(
        &self,
        consumer: &Consumer,
        consumers: &Consumers,
        output_limit_bytes: usize,
    ) -> Option<ConsumerBlock> {
        if self.client()?.subscriber.window.is_full() {
            Some(ConsumerBlock::OwnPrefetch)
        } else if consumers.is_memory_short_for(consumer.prefetch.unacked) {
            Some(ConsumerBlock::Memory)
        } else {
            (self.peer.outbox.len() > output_limit_bytes).then_some(ConsumerBlock::Output)
        }
    }

    pub fn room_of(
        &self,
        consumer: &Consumer,
        consumers: &Consumers,
        output_limit_bytes: usize,
    ) -> u64 {
        self.consumer_block(consumer, consumers, output_limit_bytes)
            .map_or(consumer.prefetch.room(), |_| 0)
    }

    pub fn shared_prefetch(&self, _: &Consumer) -> u16 {
        0
    }

    pub fn unacked_from(&self, queue: QueueId) -> impl Iterator<Item = (u16, u64, &Unacked)> {
        let deliveries = self.client().into_iter().flat_map(|it| it.subscriber.window.deliveries());
        deliveries.filter(move |(_, it)| it.queue == queue).map(|(id, it)| (CHANNEL, id.into(), it))
    }

    pub fn oldest_unacked(&self, queue: QueueId) -> impl Iterator<Item = (u16, Unacked)> {
        self.unacked_from(queue)
            .map(|(.., it)| (CHANNEL, *it))
            .min_by_key(|(_, it)| it.position)
            .into_iter()
    }
}

/// `None` if the client has no session, though it may have a will pending.
pub(in crate::session) fn session_report(
    key: &ClientKey,
    connection: Option<&Connection>,
    engine: &Engine,
) -> Option<MqttSessionReport> {
    let record = Record::load(key, engine);
    let (user, queue) = match (connection, &record) {
        (Some(it), _) => {
            (&*it.peer.login.user, it.client()?.subscriber.consumer.map(|(queue, _)| queue))
        }
        (None, Some(it)) if it.is_persistent && it.has_queue => {
            (&*it.user, Some(key.stored_queue(engine)?))
        }
        (None, Some(it)) if it.is_persistent => (&*it.user, None),
        _ => return None,
    };
    let queue = queue.filter(|&it| engine.has_queue(it));
    let subscriptions = queue.into_iter().flat_map(|it| bound_to(it, engine));
    let record = record.as_ref();
    Some(MqttSessionReport {
        vhost: (*engine.topology().vhost(key.vhost).name).into(),
        client_id: (*key.id).into(),
        user: user.into(),
        connection: connection.map(|it| it.peer.id),
        expiry_s: Some(record.map_or(0, |it| it.expiry_s)).filter(|&it| it != NEVER_EXPIRES),
        expires_in_ms: record
            .and_then(Record::expires_at_ms)
            .map(|ms| ms.saturating_sub(engine.now_ms())),
        queue: queue.map(|_| key.queue_name()),
        subscriptions: subscriptions.map(|it| (it.text.into(), it.options.qos)).collect(),
        ready_messages: queue.map_or(0, |it| engine.queue(it).ready_messages()),
        unacked_messages: queue.map_or(0, |it| engine.queue(it).unacked_messages()),
        will: record.and_then(|it| it.will.as_ref()).map(|it| String::from(&*it.topic)),
    })
}
