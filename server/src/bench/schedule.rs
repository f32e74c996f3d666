//! Publishing at a fixed rate, and latency measured against that schedule.
//!
//! A message's latency counts from when it was due, not from when it was sent. So the time for
//! which a broker holds the producer back counts for every message that had to wait.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::assignment::Assignment;
use super::body::Stamp;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// The producers take turns: turn `t` is message `t / producers` of producer `t % producers`.
pub(super) struct Schedule {
    rate: u64,
    assignment: Assignment,
    start: Instant,
    /// In nanoseconds.
    pub deliveries: Histogram<u64>,
    pub confirms: Histogram<u64>,
}

impl Schedule {
    pub fn new(rate: u64, assignment: Assignment, start: Instant) -> Self {
        let histogram = || Histogram::new(3).expect("three digits are allowed");
        Self { rate, assignment, start, deliveries: histogram(), confirms: histogram() }
    }

    fn time_of(&self, turn: u64) -> Instant {
        let nanos = (u128::from(turn) * NANOS_PER_SECOND).div_ceil(self.rate.into());
        self.start + Duration::from_nanos_u128(nanos)
    }

    fn turns_by(&self, now: Instant) -> u64 {
        ((now - self.start).as_nanos() * u128::from(self.rate) / NANOS_PER_SECOND) as u64 + 1
    }

    /// When message `number` of `producer` is due.
    fn due(&self, producer: u32, number: u64) -> Instant {
        self.time_of(number * u64::from(self.assignment.clients) + u64::from(producer))
    }

    /// When the first message after `now` is due.
    pub fn next_due(&self, now: Instant) -> Instant {
        self.time_of(self.turns_by(now))
    }

    /// How many messages of `producer` are due by `now`.
    pub fn count_due(&self, producer: u32, now: Instant) -> u64 {
        self.turns_by(now).saturating_sub(producer.into()).div_ceil(self.assignment.clients.into())
    }

    pub fn note_delivery(&mut self, stamp: Stamp, now: Instant) {
        let (producer, number) = self.assignment.origin(stamp);
        let latency = now - self.due(producer, number);
        record(&mut self.deliveries, latency);
    }

    pub fn note_confirm(&mut self, producer: u32, number: u64, now: Instant) {
        let latency = now - self.due(producer, number);
        record(&mut self.confirms, latency);
    }
}

fn record(histogram: &mut Histogram<u64>, latency: Duration) {
    histogram.record(latency.as_nanos() as u64).expect("the histogram grows");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_as_due_from_its_own_nanosecond() {
        let schedule = Schedule::new(7_001, Assignment { clients: 3, queues: 1 }, Instant::now());
        for (producer, number) in [(1, 0), (2, 0), (0, 1), (2, 99_999)] {
            let due = schedule.due(producer, number);
            assert_eq!(schedule.count_due(producer, due), number + 1);
            assert_eq!(schedule.count_due(producer, due - Duration::from_nanos(1)), number);
        }
    }

    #[test]
    fn a_stall_counts_in_the_latency_of_every_message_that_it_held_back() {
        let start = Instant::now();
        let mut schedule = Schedule::new(100, Assignment { clients: 1, queues: 1 }, start);
        for sequence in 0..100 {
            let stamp = Stamp { queue: 0, producer: 0, sequence };
            schedule.note_delivery(stamp, start + Duration::from_secs(1));
        }
        assert_eq!(schedule.deliveries.value_at_quantile(0.5) / 1_000_000, 500);
    }
}
