//! Connections, channels and consumers as management shows them.

use alloc::vec::Vec;

use slotmap::SecondaryMap;

use super::channel::{Channel, Mode};
use super::{Connection, ConnectionKey, Connections, Context, Phase};
use crate::host::manage::*;
use crate::queue::ConsumerId;
use crate::vhost::{QueueId, VhostId};

const MAX_UNACKED_REPORTS: usize = 10_000;

impl Connection {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// The user and the vhost, as far as the handshake has told them.
    pub fn identity(&self) -> (&str, &str) {
        (&self.link.login.user, &self.link.login.vhost)
    }
}

impl Channel {
    fn report(&self) -> ChannelReport {
        ChannelReport {
            number: self.number,
            confirms: matches!(self.mode, Mode::Confirm(_)),
            transactional: matches!(self.mode, Mode::Transaction(_)),
            consumers: self.consumers.len(),
            consumer_prefetch: self.consumer_prefetch,
            shared_prefetch: self.prefetch.limit,
            unacked_messages: self.unacked.len(),
            unconfirmed_messages: if let Mode::Confirm(it) = &self.mode {
                it.unanswered()
            } else {
                0
            },
            published: self.published,
            delivered: self.unacked.issued(),
        }
    }
}

impl Connections {
    /// Those that have opened a vhost and are not closing, oldest first.
    pub fn open_ones(&self) -> impl Iterator<Item = (ConnectionKey, &Connection)> {
        self.keys().into_iter().filter_map(|key| Some((key, self.open_one(key)?)))
    }

    pub fn count_into(&self, reports: &mut SecondaryMap<VhostId, VhostReport>) {
        for (_, connection) in self.open_ones() {
            let report = &mut reports[connection.link.vhost];
            report.connections += 1;
            report.channels += connection.channels.len();
            for channel in connection.channels.values().map(|it| it.report()) {
                report.publishers += usize::from(channel.published > 0);
                report.unconfirmed_messages += channel.unconfirmed_messages;
            }
        }
    }

    pub fn connection_report(&self, key: ConnectionKey) -> Option<ConnectionReport> {
        let connection @ Connection { link, .. } = self.open_one(key)?;
        Some(ConnectionReport {
            id: link.id,
            peer: link.login.peer,
            user: (*link.login.user).into(),
            vhost: (*link.login.vhost).into(),
            mechanism: link.login.mechanism.name(),
            client_properties: link.login.client_properties.clone(),
            connected_at_ms: link.login.connected_at_ms,
            is_blocked: connection.waits_for_room,
            channel_max: link.channel_max,
            frame_max_bytes: link.frame_max_bytes,
            heartbeat_s: connection.heartbeat.interval_s(),
            received_bytes: connection.parsed_bytes,
            sent_bytes: connection.sent_bytes,
            unsent_bytes: link.output.len(),
            channels: connection.channels.values().map(|it| it.report()).collect(),
        })
    }

    pub fn consumer_ids(&self, key: ConnectionKey) -> Vec<ConsumerId> {
        let channels = self.open_one(key).into_iter().flat_map(|it| it.channels.values());
        channels.flat_map(|it| it.consumers.values().copied()).collect()
    }

    pub fn consumer_report(&self, id: ConsumerId, cx: &Context) -> Option<ConsumerReport> {
        let consumer = cx.consumers.get(id)?;
        let link = &self.open_one(consumer.connection)?.link;
        Some(ConsumerReport {
            connection: link.id,
            peer: link.login.peer,
            user: (*link.login.user).into(),
            channel: consumer.channel,
            vhost: (*link.login.vhost).into(),
            queue: cx.vhosts.queue_name(consumer.queue)?.into(),
            tag: (*consumer.tag).into(),
            no_ack: consumer.no_ack,
            exclusive: consumer.terms.exclusive,
            priority: consumer.terms.priority,
            is_active: !cx.vhosts.queue(consumer.queue).is_standby(id),
            prefetch: consumer.prefetch.limit,
            unacked_messages: consumer.prefetch.unacked,
            timeout_ms: consumer.timeout_ms,
            arguments: consumer.arguments.clone(),
        })
    }

    /// Of the connections whose user `is_visible`.
    pub fn unacked_reports(
        &self,
        queue: QueueId,
        is_visible: impl Fn(&str) -> bool,
        cx: &Context,
    ) -> Vec<UnackedReport> {
        let visible = self.open_ones().filter(|(_, it)| is_visible(it.identity().0));
        let channels =
            visible.flat_map(|(_, it)| it.channels.values().map(|channel| (&it.link, channel)));
        let reports = channels.flat_map(|(link, channel)| {
            channel.unacked.all_from(queue).map(|(delivery_tag, run)| UnackedReport {
                connection: link.id,
                peer: link.login.peer,
                channel: channel.number,
                delivery_tag,
                consumer_tag: (run.consumer.and_then(|id| cx.consumers.get(id)))
                    .map(|it| (*it.tag).into()),
                age_ms: cx.now.monotonic_ms - run.since_ms,
            })
        });
        reports.take(MAX_UNACKED_REPORTS).collect()
    }
}
