//! Connections, consumers and unacked deliveries as management shows them.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use slotmap::SecondaryMap;

use super::consumers::Unacked;
use super::sessions::Sessions;
use super::table::Peer;
use crate::engine::Engine;
use crate::host::manage::{ConnectionReport, ConsumerReport, UnackedReport, VhostReport};
use crate::host::{ConnectionId, Shortage, Usage};
use crate::ids::{ConsumerId, QueueId, SessionId, VhostId};

const MAX_UNACKED_REPORTS: usize = 10_000;

impl Sessions {
    pub fn count(&self, usage: &mut Usage) {
        self.table.count(usage);
        usage.consumers = self.shared.consumers.ids().len();
    }

    /// What is at its limit, whether or not a publisher is waiting for it.
    pub fn shortage(&self, engine: &Engine) -> Option<Shortage> {
        self.shared.gate.current_shortage(engine)
    }

    /// How long publishers have been blocked, in all.
    pub fn blocked_ms(&self, now_ms: u64) -> u64 {
        self.shared.gate.blocked_ms(now_ms)
    }

    /// The peer, if it has opened a vhost and is not closing.
    fn open_peer(&self, id: SessionId) -> Option<&Peer> {
        self.table.get(id).filter(|it| it.session.is_open())
    }

    /// Oldest first.
    pub(super) fn open_peers(&self) -> impl Iterator<Item = (SessionId, &Peer)> {
        self.table.ids().into_iter().filter_map(|id| Some((id, self.open_peer(id)?)))
    }

    /// The open sessions whose user and vhost `is_wanted`, oldest first.
    pub fn open_ids(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<SessionId> {
        let logins = self.open_peers().map(|(id, it)| (id, it.session.login()));
        logins.filter(|(_, it)| is_wanted(&it.user, &it.vhost)).map(|(id, _)| id).collect()
    }

    /// The session of a connection, its user and its vhost, if it is open.
    pub fn find_open(&self, connection: ConnectionId) -> Option<(SessionId, &str, &str)> {
        let id = self.table.id(connection)?;
        let login = self.open_peer(id)?.session.login();
        Some((id, &login.user, &login.vhost))
    }

    /// The address and the user of an open connection.
    pub fn find_client(&self, connection: ConnectionId) -> Option<(SocketAddr, &str)> {
        let (id, user, _) = self.find_open(connection)?;
        Some((self.table.session(id).login().peer, user))
    }

    pub fn count_into(&self, reports: &mut SecondaryMap<VhostId, VhostReport>) {
        for (_, peer) in self.open_peers() {
            peer.session.count_into(reports);
        }
    }

    pub fn connection_report(&self, id: SessionId) -> Option<ConnectionReport> {
        Some(self.open_peer(id)?.session.report())
    }

    pub fn consumer_ids(&self, id: SessionId) -> Vec<ConsumerId> {
        self.table.session(id).consumer_ids()
    }

    pub fn all_consumer_ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.shared.consumers.ids()
    }

    pub fn consumer_report(&self, id: ConsumerId, engine: &Engine) -> Option<ConsumerReport> {
        let consumer = self.shared.consumers.get(id)?;
        let peer = self.open_peer(consumer.session)?;
        let login = peer.session.login();
        Some(ConsumerReport {
            connection: peer.connection,
            peer: login.peer,
            user: (*login.user).into(),
            channel: consumer.channel,
            vhost: (*login.vhost).into(),
            queue: engine.topology().shown_queue_name(consumer.queue)?.into(),
            tag: (*consumer.tag).into(),
            no_ack: consumer.no_ack,
            exclusive: consumer.options.exclusive,
            priority: consumer.options.priority,
            is_active: !engine.queue(consumer.queue).is_standby(id),
            prefetch: consumer.prefetch.limit,
            unacked_messages: consumer.prefetch.unacked,
            timeout_ms: consumer.timeout_ms,
            stream: engine.queue(consumer.queue).progress_of(id),
            arguments: consumer.arguments.clone(),
        })
    }

    /// Of the sessions whose user `is_visible`.
    pub fn unacked_reports(
        &self,
        queue: QueueId,
        is_visible: impl Fn(&str) -> bool,
        now_ms: u64,
    ) -> Vec<UnackedReport> {
        let visible = self.open_peers().filter(|(_, it)| is_visible(&it.session.login().user));
        let reports = visible.flat_map(|(_, peer)| {
            peer.session.unacked_from(queue).map(move |(channel, delivery_tag, run)| {
                UnackedReport {
                    connection: peer.connection,
                    peer: peer.session.login().peer,
                    channel,
                    delivery_tag,
                    consumer_tag: self.consumer_tag(run),
                    age_ms: now_ms - run.since_ms,
                }
            })
        });
        reports.take(MAX_UNACKED_REPORTS).collect()
    }

    /// `None` after a get, or once the consumer is cancelled.
    pub(super) fn consumer_tag(&self, run: &Unacked) -> Option<String> {
        Some((*self.shared.consumers.get(run.consumer?)?.tag).into())
    }
}
