//! The figures that have rates, and those rates, from one sample to the next.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use leveret_core::ConnectionId;
use leveret_core::manage::*;
use serde_json::{Map, Value, json};

use super::history::{History, Reading};
use super::list::Columns;
use crate::host_stats::HostStats;

/// A count, under RabbitMQ's name for it.
pub(super) type Figure = (&'static str, u64);

/// What a figure is about.
#[derive(Clone, Copy, Hash)]
pub(super) enum Subject<'a> {
    Broker,
    Vhost(&'a str),
    /// With what tells it from an earlier queue of the same name.
    Queue(&'a str, &'a str, u64),
    Exchange(&'a str, &'a str),
    Connection(ConnectionId),
    Channel(ConnectionId, u16),
    /// Its vhost, its kind, its shovel or resource, and its upstream.
    Link(&'a str, u8, &'a str, &'a str),
}

impl<'a> Subject<'a> {
    pub fn of_queue(queue: &'a QueueReport) -> Self {
        Self::Queue(&queue.spec.vhost, &queue.spec.name, queue.instance)
    }

    pub fn of_link(link: &'a LinkReport) -> Self {
        let LinkName { vhost, kind, subject, upstream } = &link.name;
        Self::Link(vhost, *kind as u8, subject, upstream)
    }

    fn has_history(self) -> bool {
        matches!(self, Self::Broker | Self::Vhost(_) | Self::Queue(..))
    }
}

/// The figure of the messages that a queue has refused or pushed out because it was full.
pub(super) const OVERFLOWED: &str = "overflowed";

/// All that is sampled of a queue.
pub(super) fn queue(queue: &QueueReport) -> Vec<Figure> {
    let QueueReport { discards, ready_messages, unacked_messages, .. } = queue;
    let overflowed = discards.dropped(Discard::MaxLength)
        + discards.dead_lettered(Discard::MaxLength)
        + discards.dropped(Discard::Refused);
    let depth = depth(*ready_messages, *unacked_messages);
    [&traffic(&queue.traffic)[..], &depth, &[(OVERFLOWED, overflowed)]].concat()
}

/// All that is sampled of a vhost.
pub(super) fn vhost(vhost: &VhostReport) -> (Subject<'_>, Vec<Figure>) {
    let depth = depth(vhost.ready_messages, vhost.unacked_messages);
    (Subject::Vhost(&vhost.name), [&traffic(&vhost.traffic)[..], &depth].concat())
}

/// All that is sampled of the broker's core.
pub(super) fn totals(overview: &Overview) -> Vec<Figure> {
    let (ready, unacked) = (overview.vhosts.iter())
        .fold((0, 0), |sum, it| (sum.0 + it.ready_messages, sum.1 + it.unacked_messages));
    [&broker(overview)[..], &churn(overview), &depth(ready, unacked)].concat()
}

pub(super) fn traffic(traffic: &Traffic) -> [Figure; 8] {
    let Traffic { delivered, delivered_no_ack, got, got_no_ack, .. } = *traffic;
    [
        ("publish", traffic.enqueued),
        ("deliver", delivered),
        ("deliver_no_ack", delivered_no_ack),
        ("get", got),
        ("get_no_ack", got_no_ack),
        ("deliver_get", delivered + delivered_no_ack + got + got_no_ack),
        ("redeliver", traffic.redelivered),
        ("ack", traffic.acked),
    ]
}

/// For the whole broker, `publish` counts a message once, however many queues it reaches.
pub(super) fn broker(overview: &Overview) -> Vec<Figure> {
    let totals = &overview.totals;
    let of_publishers = [
        ("confirm", confirmed(overview)),
        ("return_unroutable", totals.unroutable_returned),
        ("drop_unroutable", totals.unroutable_dropped),
    ];
    let in_queues = traffic(&Traffic { enqueued: totals.published, ..overview.traffic });
    [&in_queues[..], &of_publishers].concat()
}

/// Publishes in confirm mode that wait no longer. The core counts them as they arrive.
pub(super) fn confirmed(overview: &Overview) -> u64 {
    let waiting = overview.vhosts.iter().map(|vhost| vhost.unconfirmed_messages).sum();
    overview.totals.confirmed.saturating_sub(waiting)
}

pub(super) fn churn(overview: &Overview) -> [Figure; 7] {
    let (connections, channels) = (overview.vhosts.iter())
        .fold((0, 0), |sum, it| (sum.0 + it.connections as u64, sum.1 + it.channels as u64));
    let totals = &overview.totals;
    [
        ("connection_created", totals.connections_opened),
        ("connection_closed", totals.connections_opened.saturating_sub(connections)),
        ("channel_created", totals.channels_opened),
        ("channel_closed", totals.channels_opened.saturating_sub(channels)),
        ("queue_declared", overview.queue_churn.declared),
        ("queue_created", overview.queue_churn.created),
        ("queue_deleted", overview.queue_churn.deleted),
    ]
}

pub(super) fn syncs(host_stats: &HostStats) -> [Figure; 1] {
    [("io_sync_count", host_stats.syncs().count)]
}

/// Unlike all others, these figures can fall.
pub(super) fn depth(ready: u64, unacked: u64) -> [Figure; 3] {
    [("messages", ready + unacked), ("messages_ready", ready), ("messages_unacknowledged", unacked)]
}

pub(super) fn is_depth(name: &str) -> bool {
    name.starts_with("messages")
}

pub(super) fn tenths(rate: f64) -> f64 {
    (rate * 10.0).round() / 10.0
}

pub(super) fn octets(connection: &ConnectionReport) -> [Figure; 2] {
    [("recv_oct", connection.received_bytes), ("send_oct", connection.sent_bytes)]
}

pub(super) fn channel(channel: &ChannelReport) -> [Figure; 2] {
    [("publish", channel.published), ("deliver_get", channel.delivered)]
}

pub(super) fn link(link: &LinkReport) -> [Figure; 1] {
    [("moved", link.moved)]
}

/// One sample of many figures, each under a hash of its subject and name. Zeros are not stored, so
/// idle objects cost nothing.
pub(super) struct Rates {
    hasher: RandomState,
    taken: Option<Instant>,
    counts: HashMap<u64, u64>,
    per_second: HashMap<u64, f64>,
    /// All samples share it. Its times count from `origin`.
    history: Arc<Mutex<History>>,
    origin: Instant,
}

impl Rates {
    pub fn new(history_bytes: usize) -> Self {
        Self {
            hasher: RandomState::new(),
            taken: None,
            counts: HashMap::new(),
            per_second: HashMap::new(),
            history: Arc::new(Mutex::new(History::new(history_bytes))),
            origin: Instant::now(),
        }
    }

    /// The sample that follows this one.
    pub fn next<'a>(
        &self,
        now: Instant,
        figures: impl IntoIterator<Item = (Subject<'a>, Figure)>,
    ) -> Self {
        let (mut counts, mut per_second) = (HashMap::new(), HashMap::new());
        let elapsed = self.taken.filter(|&then| then < now).map(|then| (now - then).as_secs_f64());
        let readings = figures.into_iter().filter_map(|(subject, figure)| {
            let reading @ Reading { key, before, value } = self.reading(subject, figure);
            if value > 0 {
                counts.insert(key, value);
            }
            let before = match subject {
                _ if before <= value || is_depth(figure.0) => before,
                // It has lost the counts of a queue that was deleted.
                Subject::Vhost(_) => value,
                // It has taken the place of one with the same name.
                _ => 0,
            };
            if let Some(seconds) = elapsed.filter(|_| value != before) {
                per_second.insert(key, tenths((value as f64 - before as f64) / seconds));
            }
            subject.has_history().then_some(reading)
        });
        self.history().record(self.clock_ms(now), readings);
        let (hasher, history) = (self.hasher.clone(), self.history.clone());
        Self { hasher, taken: Some(now), counts, per_second, history, origin: self.origin }
    }

    fn reading(&self, subject: Subject, (name, value): Figure) -> Reading {
        let key = self.hasher.hash_one((subject, name));
        Reading { key, before: self.counts.get(&key).copied().unwrap_or(0), value }
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clock_ms(&self, now: Instant) -> u64 {
        (now - self.origin).as_millis() as u64
    }

    pub fn forget_history(&self) {
        self.history().clear();
    }

    /// How far back the history of a figure goes.
    pub fn known_ms(&self, now: Instant, subject: Subject, name: &str) -> u64 {
        self.history().known_ms(self.hasher.hash_one((subject, name)), self.clock_ms(now))
    }

    /// What a figure was at each of these ages, given what it is `now`.
    pub fn values(
        &self,
        now: Instant,
        subject: Subject,
        figure: Figure,
        ages_ms: &[u64],
    ) -> Vec<f64> {
        self.history().values(self.clock_ms(now), self.reading(subject, figure), ages_ms).collect()
    }

    pub fn of(&self, subject: Subject, name: &str) -> f64 {
        self.per_second.get(&self.hasher.hash_one((subject, name))).copied().unwrap_or(0.0)
    }

    /// An object with each figure and its rate.
    pub fn stats(&self, subject: Subject, figures: &[Figure]) -> Value {
        let mut stats = Map::new().into();
        self.add(&mut stats, &Columns::default(), subject, figures);
        stats
    }

    pub fn add(&self, to: &mut Value, columns: &Columns, subject: Subject, figures: &[Figure]) {
        add(to, columns, figures, |name| self.of(subject, name));
    }
}

/// Adds each figure as `"ack": 7, "ack_details": {"rate": 0.5}`.
pub(super) fn add(
    to: &mut Value,
    columns: &Columns,
    figures: &[Figure],
    rate: impl Fn(&str) -> f64,
) {
    for &(name, count) in figures {
        if columns.wants(name) {
            to[name] = count.into();
        }
        let details = [name, "_details"].concat();
        if columns.wants(&details) {
            to[details] = json!({"rate": rate(name)});
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn rates_after(samples: &[(u64, u64)]) -> (f64, f64) {
        let (start, queue) = (Instant::now(), Subject::Queue("/", "q", 1));
        let rates = samples.iter().zip(0..).fold(Rates::new(0), |rates, (&(acks, depth), n)| {
            let figures = [(queue, ("ack", acks)), (queue, ("messages", depth))];
            rates.next(start + Duration::from_secs(2 * n), figures)
        });
        (rates.of(queue, "ack"), rates.of(queue, "messages"))
    }

    #[test]
    fn a_recovered_backlog_is_not_a_rate() {
        assert_eq!(rates_after(&[(0, 1_000_000)]), (0.0, 0.0));
    }

    #[test]
    fn a_depth_falls_but_a_counter_starts_again() {
        assert_eq!(rates_after(&[(0, 0), (10, 5)]), (5.0, 2.5));
        assert_eq!(rates_after(&[(0, 0), (10, 5), (4, 0)]), (2.0, -2.5));
        assert_eq!(rates_after(&[(0, 0), (10, 5), (10, 5)]), (0.0, 0.0));
    }
}
