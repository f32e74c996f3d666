//! The figures that have rates, and those rates, from one sample to the next.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use leveret_core::ConnectionId;
use leveret_core::manage::{ChannelReport, ConnectionReport, Overview, Traffic};
use serde_json::{Map, Value, json};

use super::list::Columns;
use crate::host_stats::HostStats;

/// A count, under RabbitMQ's name for it.
pub(super) type Figure = (&'static str, u64);

/// What a figure is about.
#[derive(Clone, Copy, Hash)]
pub(super) enum Subject<'a> {
    Broker,
    Vhost(&'a str),
    Queue(&'a str, &'a str),
    Exchange(&'a str, &'a str),
    Connection(ConnectionId),
    Channel(ConnectionId, u16),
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

pub(super) fn octets(connection: &ConnectionReport) -> [Figure; 2] {
    [("recv_oct", connection.received_bytes), ("send_oct", connection.sent_bytes)]
}

pub(super) fn channel(channel: &ChannelReport) -> [Figure; 2] {
    [("publish", channel.published), ("deliver_get", channel.delivered)]
}

/// One sample of many figures, each under a hash of its subject and name. Zeros are not stored, so
/// idle objects cost nothing.
#[derive(Default)]
pub(super) struct Rates {
    hasher: RandomState,
    taken: Option<Instant>,
    counts: HashMap<u64, u64>,
    per_second: HashMap<u64, f64>,
}

impl Rates {
    /// The sample that follows this one.
    pub fn next<'a>(
        &self,
        now: Instant,
        figures: impl IntoIterator<Item = (Subject<'a>, Figure)>,
    ) -> Self {
        let mut next = Self { hasher: self.hasher.clone(), taken: Some(now), ..Self::default() };
        for (subject, (name, count)) in figures {
            let key = self.hasher.hash_one((subject, name));
            if count > 0 {
                next.counts.insert(key, count);
            }
            let before = match self.counts.get(&key) {
                Some(&before) if before <= count || name.starts_with("messages") => before,
                // The object is new, or has taken the place of one with the same name.
                _ => 0,
            };
            if let Some(then) = self.taken.filter(|&then| count != before && then < now) {
                let rate = (count as f64 - before as f64) / (now - then).as_secs_f64();
                next.per_second.insert(key, (rate * 10.0).round() / 10.0);
            }
        }
        next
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
        let (start, queue) = (Instant::now(), Subject::Queue("/", "q"));
        let rates = samples.iter().zip(0..).fold(Rates::default(), |rates, (&(acks, depth), n)| {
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
