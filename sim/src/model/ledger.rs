//! What a broker counts and remembers for its operators, from its start.

use std::collections::BTreeMap;
use std::mem::discriminant;

use leveret_core::Shortage;
use leveret_core::manage::{Client, Discard, Incident, IncidentKind, QueueChurn, Totals};

use super::topology::Name;
use super::{ChannelId, Model, QueueId};
use crate::recording::Conn;

/// How many incidents of each kind are kept.
const KEPT: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Ledger<'a> {
    pub totals: Totals,
    pub queue_churn: QueueChurn,
    /// A get that was never answered has taken a message that may have counted as redelivered.
    pub has_missed_redeliveries: bool,
    /// How many messages have reached each exchange, by its vhost and name.
    pub passages: BTreeMap<(&'a str, Name<'a>), u64>,
    /// Oldest first.
    pub incidents: Vec<(Conn, Incident)>,
    /// Those that concern no connection.
    pub losses: Vec<Incident>,
}

impl Ledger<'_> {
    pub fn forget(&mut self, vhost: &str) {
        self.passages.retain(|it, _| it.0 != vhost);
        self.losses.retain(|it| it.vhost != vhost);
        self.incidents.retain(|it| it.1.vhost != vhost);
    }
}

impl Model<'_> {
    /// A channel, as an operator would recognise it.
    pub fn client(&self, id: ChannelId) -> Client {
        let (conn, channel) = (self.channels[id].conn, self.channels[id].number);
        let (peer, connection) = (self.recording.streams[conn].peer, &self.connections[conn]);
        let name = connection.properties.get("connection_name").and_then(|it| it.as_str());
        Client { peer, user: connection.user_name(), name: name.unwrap_or("").into(), channel }
    }

    /// One that repeats the last of its kind is only counted.
    pub(super) fn note_incident(&mut self, id: ChannelId, kind: IncidentKind) {
        let (conn, at_ms) = (self.channels[id].conn, self.wall_ms());
        let (vhost, client) = (self.vhost_name(id).into(), Some(self.client(id)));
        let (all, sort) = (&mut self.ledger.incidents, discriminant(&kind));
        let is_kin = |it: &(Conn, Incident)| discriminant(&it.1.kind) == sort;
        match all.iter_mut().rfind(|it| is_kin(it)) {
            Some((by, last)) if (*by, &last.client, &last.kind) == (conn, &client, &kind) => {
                (last.at_ms, last.count) = (at_ms, last.count + 1);
            }
            _ => all.push((conn, Incident { at_ms, count: 1, vhost, client, kind })),
        }
        if all.iter().filter(|it| is_kin(it)).count() > KEPT {
            all.remove(all.iter().position(is_kin).expect("there are many"));
        }
    }

    pub(super) fn note_loss(
        &mut self,
        id: QueueId,
        reason: Discard,
        count: usize,
        route: Option<(Vec<u8>, Vec<u8>)>,
    ) {
        let it = &self.queues[id];
        let kind = IncidentKind::Dropped {
            queue: it.name.to_string(),
            is_delayed_exchange: it.is_delay_queue,
            reason,
            route,
        };
        if count > 0 {
            self.note_unseen(it.vhost, count as u64, kind);
        }
    }

    /// One that repeats any earlier one takes its count along.
    pub(super) fn note_unseen(&mut self, vhost: &str, count: u64, kind: IncidentKind) {
        let (at_ms, all, sort) = (self.wall_ms(), &mut self.ledger.losses, discriminant(&kind));
        let same = all.extract_if(.., |it| it.vhost == vhost && it.kind == kind);
        let count = count + same.map(|it| it.count).sum::<u64>();
        all.push(Incident { at_ms, count, vhost: vhost.into(), client: None, kind });
        let is_kin = |it: &Incident| discriminant(&it.kind) == sort;
        if all.iter().filter(|it| is_kin(it)).count() > KEPT {
            all.remove(all.iter().position(is_kin).expect("there are many"));
        }
    }

    pub fn knows_redeliveries(&self) -> bool {
        !self.ledger.has_missed_redeliveries
    }

    /// How long publishers have been blocked, in all.
    pub(super) fn blocked_ms(&self) -> u64 {
        self.ledger.totals.blocked_ms + self.shortage.map_or(0, |it| self.now_ms - it.1)
    }

    pub fn note_shortage(&mut self, shortage: Option<Shortage>) {
        self.ledger.totals.blocked_ms = self.blocked_ms();
        self.shortage = shortage.map(|it| (it, self.now_ms));
    }

    /// The log has the `text` of an exception that has just closed a channel.
    pub fn note_error(&mut self, conn: Conn, channel: u16, text: &str) {
        if let Some(&id) = self.connections[conn].channels.get(&channel) {
            let text = text[..text.floor_char_boundary(255)].into();
            let code = self.channels[id].refused_with;
            self.note_incident(id, IncidentKind::ChannelError { code, text });
        }
    }
}
