//! Bringing queues under changed policies, in slices.
//!
//! A change counts from the moment that it is made. A queue catches up with it when it is next used, or
//! when its turn comes, so nobody sees one that is behind.

use alloc::vec::Vec;

use super::budget::spend;
use super::queues::Queues;
use crate::access::Pattern;
use crate::ids::{QueueId, VhostId};
use crate::log::Log;
use crate::steps;
use crate::topology::Topology;

/// What giving a queue new features counts for in a budget.
const RECONFIGURE_COST: usize = 16;

#[derive(Debug, Default)]
pub(super) struct PolicyChanges {
    /// The queues of these vhosts with these names are concerned. The last is the change that has
    /// the number [`Queues::policy_version`].
    concerned: Vec<(VhostId, Pattern)>,
    /// When the last was made, by the clock of queues.
    at_ms: u64,
    /// The queues that have not had their turn since then, once they have been listed.
    unvisited: Option<Vec<QueueId>>,
}

impl PolicyChanges {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.concerned.is_empty()
    }

    pub fn add(&mut self, vhost: VhostId, pattern: Pattern, queues: &mut Queues) {
        self.concerned.push((vhost, pattern));
        queues.policy_version += 1;
        (self.at_ms, self.unvisited) = (queues.now_ms(), None);
    }

    /// Brings a queue up to date, if it still exists. Returns the cost of that.
    pub fn catch_up(
        &self,
        id: QueueId,
        topology: &Topology,
        queues: &mut Queues,
        log: &mut Log,
    ) -> usize {
        let missed = queues.take_missed_policy_changes(id);
        if missed == 0 {
            return 1;
        }
        steps::count(1);
        let entry = topology.queue(id);
        let (vhost, definition) = (topology.vhost(entry.vhost), &entry.definition);
        let mut changes = self.concerned[self.concerned.len() - missed..].iter();
        let is_concerned =
            changes.any(|it| it.0 == entry.vhost && it.1.matches(definition.name.as_bytes()));
        if is_concerned {
            queues.choose_tracing(id, topology);
        }
        if !is_concerned || entry.is_delay_queue || definition.is_reply_queue() {
            return 1 + missed;
        }
        let own = vhost.own_features(definition).expect("they were checked at declare");
        let features = vhost.with_policies(definition, own);
        queues.at_time(self.at_ms, |queues| {
            queues.change(id, log, |queue, env| queue.reconfigure(features, env))
        });
        RECONFIGURE_COST + missed + vhost.policy_count()
    }

    /// Gives queues their turns as far as `budget` goes.
    pub fn advance(
        &mut self,
        topology: &Topology,
        queues: &mut Queues,
        log: &mut Log,
        budget: &mut usize,
    ) {
        if self.is_idle() {
            return;
        }
        let mut unvisited = self.unvisited.take().unwrap_or_else(|| queues.ids().collect());
        while *budget > 0
            && let Some(id) = unvisited.pop()
        {
            spend(budget, self.catch_up(id, topology, queues, log));
        }
        match unvisited.is_empty() {
            true => *self = Self::default(),
            false => self.unvisited = Some(unvisited),
        }
    }
}
