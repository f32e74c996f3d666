//! The counters and incidents that a broker keeps for its operators, since its start.

use std::collections::BTreeMap;

use leveret_core::manage::{QueueChurn, Totals};
use leveret_core::{CounterStarts, Shortage};

use super::incidents::Incidents;
use super::topology::Name;

#[derive(Debug, Default)]
pub(crate) struct Stats<'a> {
    starts: CounterStarts,
    max_incidents: usize,
    totals: Totals,
    queue_churn: QueueChurn,
    /// What the log says that publishers wait for, and since when.
    shortage: Option<(Shortage, u64)>,
    /// An operator's get that was never answered may or may not have counted as a redelivery.
    is_redelivery_count_unknown: bool,
    /// How many messages have reached each exchange, by its vhost and name.
    published: BTreeMap<(&'a str, Name<'a>), u64>,
    /// How many duplicates each has dropped, and how many all exchanges have.
    duplicates: BTreeMap<(&'a str, Name<'a>), u64>,
    pub all_duplicates: u64,
    pub incidents: Incidents,
}

impl<'a> Stats<'a> {
    pub(super) fn new(starts: CounterStarts, max_incidents: usize) -> Self {
        Self {
            starts,
            max_incidents,
            incidents: Incidents::new(max_incidents),
            totals: starts.totals(),
            queue_churn: starts.queue_churn(),
            ..Self::default()
        }
    }

    /// The process has ended.
    pub(super) fn reset(&mut self) {
        *self = Self::new(self.starts, self.max_incidents);
    }

    pub fn totals(&self, now_ms: u64) -> Totals {
        let blocked_ms = self.totals.blocked_ms + self.shortage.map_or(0, |it| now_ms - it.1);
        Totals { blocked_ms, ..self.totals }
    }

    pub fn queue_churn(&self) -> QueueChurn {
        self.queue_churn
    }

    pub fn published_to(&self, vhost: &'a str, exchange: Name<'a>) -> u64 {
        self.published.get(&(vhost, exchange)).copied().unwrap_or(0)
    }

    pub fn duplicates_at(&self, vhost: &'a str, exchange: Name<'a>) -> u64 {
        self.duplicates.get(&(vhost, exchange)).copied().unwrap_or(0)
    }

    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage.map(|it| it.0)
    }

    /// Since when publishers have waited for memory, if they do.
    pub fn low_on_memory_since_ms(&self) -> Option<u64> {
        self.shortage.filter(|it| it.0 == Shortage::Memory).map(|it| it.1)
    }

    pub fn set_shortage(&mut self, shortage: Option<Shortage>, now_ms: u64) {
        self.totals = self.totals(now_ms);
        self.shortage = shortage.map(|it| (it, now_ms));
    }

    pub fn knows_redeliveries(&self) -> bool {
        !self.is_redelivery_count_unknown
    }

    pub fn lose_count_of_redeliveries(&mut self) {
        self.is_redelivery_count_unknown = true;
    }

    /// Adds one to a total.
    pub fn count(&mut self, counter: fn(&mut Totals) -> &mut u64) {
        *counter(&mut self.totals) += 1;
    }

    pub(super) fn count_queue_declared(&mut self, is_new: bool) {
        self.queue_churn.declared += 1;
        self.queue_churn.created += u64::from(is_new);
    }

    pub(super) fn count_queue_deleted(&mut self) {
        self.queue_churn.deleted += 1;
    }

    pub(super) fn count_published_to(&mut self, vhost: &'a str, exchange: Name<'a>) {
        *self.published.entry((vhost, exchange)).or_default() += 1;
    }

    pub(super) fn count_duplicate(&mut self, vhost: &'a str, exchange: Name<'a>) {
        *self.duplicates.entry((vhost, exchange)).or_default() += 1;
        self.all_duplicates += 1;
    }

    pub(super) fn forget_exchange(&mut self, vhost: &'a str, exchange: Name<'a>) {
        self.duplicates.remove(&(vhost, exchange.clone()));
        self.published.remove(&(vhost, exchange));
    }

    pub(super) fn forget_vhost(&mut self, vhost: &str) {
        self.duplicates.retain(|it, _| it.0 != vhost);
        self.published.retain(|it, _| it.0 != vhost);
        self.incidents.forget_vhost(vhost);
    }

    /// A crash on purpose loses these, and keeps what was counted about connections.
    pub(super) fn forget_queues_and_exchanges(&mut self) {
        self.published.clear();
        (self.duplicates, self.all_duplicates) = Default::default();
        self.incidents = Incidents::new(self.max_incidents);
        self.queue_churn = self.starts.queue_churn();
    }
}
