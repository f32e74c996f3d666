//! A connection and its channels as management shows them.

use alloc::vec::Vec;

use slotmap::SecondaryMap;

use super::channel::{Channel, Mode};
use super::connection::{Connection, HAS_CHANNEL, Phase};
use super::delivery;
use crate::host::manage::{ChannelReport, ConnectionReport, VhostReport};
use crate::ids::{ConsumerId, QueueId, VhostId};
use crate::session::consumers::{Consumer, ConsumerBlock, Consumers, Unacked};
use crate::session::login::Login;

impl Connection {
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub fn waits_to_publish(&self) -> bool {
        self.publish_wait.is_waiting
    }

    pub fn login(&self) -> &Login {
        &self.state.login
    }

    pub fn count_into(&self, reports: &mut SecondaryMap<VhostId, VhostReport>) {
        let report = &mut reports[self.state.principal.vhost];
        report.connections += 1;
        report.channels += self.channels.len();
        for channel in self.channels.iter().map(channel_report) {
            report.publishers += usize::from(channel.published > 0);
            report.unconfirmed_messages += channel.unconfirmed_messages;
        }
    }

    pub fn report(&self) -> ConnectionReport {
        let state = &self.state;
        ConnectionReport {
            id: state.id,
            peer: state.login.peer,
            user: (*state.login.user).into(),
            vhost: (*state.login.vhost).into(),
            protocol: "AMQP 0-9-1",
            mechanism: state.login.mechanism,
            client_properties: state.login.client_properties.clone(),
            connected_at_ms: state.login.connected_at_ms,
            is_blocked: self.publish_wait.is_blocked(&self.state),
            channel_max: state.channel_max,
            frame_max_bytes: state.frame_max_bytes,
            heartbeat_s: state.heartbeat.interval_s(),
            received_bytes: self.parsed_bytes,
            sent_bytes: self.sent_bytes,
            unsent_bytes: state.output.len(),
            channels: self.channels.iter().map(channel_report).collect(),
        }
    }

    pub fn consumer_ids(&self) -> Vec<ConsumerId> {
        self.channels.iter().flat_map(|it| it.consumers.values().copied()).collect()
    }

    pub fn consumer_block(
        &self,
        consumer: &Consumer,
        consumers: &Consumers,
        output_limit_bytes: usize,
    ) -> Option<ConsumerBlock> {
        let channel = self.channels.get(consumer.channel).expect(HAS_CHANNEL);
        delivery::block(consumer, channel, &self.state, consumers, output_limit_bytes)
    }

    pub fn room_of(&self, consumer: &Consumer, all: &Consumers, output_limit_bytes: usize) -> u64 {
        let channel = self.channels.get(consumer.channel).filter(|_| !self.is_cleaning_up());
        match channel {
            Some(it)
                if delivery::block(consumer, it, &self.state, all, output_limit_bytes)
                    .is_none() =>
            {
                if consumer.no_ack {
                    u64::MAX
                } else {
                    consumer.prefetch.room().min(it.prefetch.room())
                }
            }
            _ => 0,
        }
    }

    pub fn shared_prefetch(&self, consumer: &Consumer) -> u16 {
        let channel = self.channels.get(consumer.channel).expect(HAS_CHANNEL);
        channel.prefetch.limit
    }

    pub fn unacked_from(&self, queue: QueueId) -> impl Iterator<Item = (u16, u64, &Unacked)> {
        self.channels
            .iter()
            .flat_map(move |it| it.unacked.all_from(queue).map(|(tag, run)| (it.number, tag, run)))
    }

    pub fn oldest_unacked(&self, queue: QueueId) -> impl Iterator<Item = (u16, Unacked)> {
        self.channels.iter().filter_map(move |it| Some((it.number, it.unacked.oldest_from(queue)?)))
    }
}

fn channel_report(channel: &Channel) -> ChannelReport {
    ChannelReport {
        number: channel.number,
        confirms: matches!(channel.mode, Mode::Confirm(_)),
        transactional: matches!(channel.mode, Mode::Transaction(_)),
        consumers: channel.consumers.len(),
        consumer_prefetch: channel.consumer_prefetch,
        shared_prefetch: channel.prefetch.limit,
        unacked_messages: channel.unacked.len(),
        unconfirmed_messages: if let Mode::Confirm(it) = &channel.mode {
            it.unanswered()
        } else {
            0
        },
        published: channel.published,
        delivered: channel.unacked.issued(),
    }
}
