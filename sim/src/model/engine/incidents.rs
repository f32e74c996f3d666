//! The incidents that a broker keeps for each vhost.

use std::collections::BTreeMap;
use std::mem::discriminant;

use leveret_core::manage::{Client, Discard, Incident, IncidentKind};
use leveret_core::wire::Table;

use super::queue::Queue;
use crate::model::clocks::Clocks;

#[derive(Debug, Default)]
pub(crate) struct Incidents {
    /// Of each kind in each vhost.
    max: usize,
    /// The one that has last happened longest ago comes first.
    all: Vec<Incident>,
    /// For each vhost, the latest time of an incident that was dropped to make room.
    forgotten_ms: BTreeMap<String, u64>,
}

impl Incidents {
    pub(super) fn new(max: usize) -> Self {
        Self { max, ..Self::default() }
    }

    pub fn all(&self) -> &[Incident] {
        &self.all
    }

    pub fn forgotten_ms(&self, vhost: &str) -> Option<u64> {
        self.forgotten_ms.get(vhost).copied()
    }

    /// An incident that repeats an earlier one replaces it, and takes over its count.
    pub fn note(
        &mut self,
        vhost: &str,
        (kind, count): (IncidentKind, u64),
        client: Option<Client>,
        headers: Option<Table<'_>>,
        clocks: &Clocks,
    ) {
        let headers = headers.filter(|it| it.as_bytes().len() <= Incident::MAX_HEADER_BYTES);
        let (at_ms, vhost, headers) =
            (clocks.wall_ms(), vhost.into(), headers.map(|it| it.to_owned()));
        let mut new = Incident { at_ms, first_at_ms: at_ms, count, vhost, client, kind, headers };
        if let Some(at) = self.all.iter().position(|it| is_repeat(it, &new)) {
            let old = self.all.remove(at);
            (new.first_at_ms, new.count) = (old.first_at_ms, old.count + count);
        }
        let is_alike = |it: &Incident| {
            it.vhost == new.vhost && discriminant(&it.kind) == discriminant(&new.kind)
        };
        if self.all.iter().filter(|it| is_alike(it)).count() >= self.max
            && let Some(oldest) = self.all.iter().position(is_alike)
        {
            let Incident { vhost, at_ms, .. } = self.all.remove(oldest);
            let latest_ms = self.forgotten_ms.entry(vhost).or_default();
            *latest_ms = at_ms.max(*latest_ms);
        }
        self.all.push(new);
    }

    /// `route` is the exchange and the key of a dead letter or a delayed message.
    pub(super) fn note_loss(
        &mut self,
        queue: &Queue<'_>,
        reason: Discard,
        count: usize,
        route: Option<(Vec<u8>, Vec<u8>)>,
        clocks: &Clocks,
    ) {
        if count > 0 {
            let (name, is_delayed_exchange) = (queue.name.to_string(), queue.is_delay_queue);
            let kind = IncidentKind::Dropped { queue: name, is_delayed_exchange, reason, route };
            self.note(queue.vhost, (kind, count as u64), None, None, clocks);
        }
    }

    pub(super) fn forget_vhost(&mut self, vhost: &str) {
        self.all.retain(|it| it.vhost != vhost);
        self.forgotten_ms.remove(vhost);
    }
}

fn is_repeat(old: &Incident, new: &Incident) -> bool {
    let who = |it: &Incident| it.client.clone().map(|it| (it.user, it.peer.ip(), it.name));
    (&old.vhost, &old.kind) == (&new.vhost, &new.kind) && who(old) == who(new)
}
