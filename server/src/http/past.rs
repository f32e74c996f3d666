//! The history of a queue, some vhosts or the broker, in RabbitMQ's shape and in Leveret's own.

use serde_json::{Value, json};

use super::list::Columns;
use super::ranges::{Range, Ranges};
use super::rates::{self, Figure, Rates, Subject, tenths};

/// The figures of one subject, or the sums of those of several.
pub(super) struct Past<'a> {
    rates: &'a Rates,
    ranges: &'a Ranges,
    /// Each with its figures as they are now, which are the end of their history.
    subjects: Vec<(Subject<'a>, Vec<Figure>)>,
}

impl<'a> Past<'a> {
    pub fn new(
        rates: &'a Rates,
        ranges: &'a Ranges,
        subjects: impl IntoIterator<Item = (Subject<'a>, Vec<Figure>)>,
    ) -> Self {
        Self { rates, ranges, subjects: subjects.into_iter().collect() }
    }

    fn parts(&self, name: &str) -> impl Iterator<Item = (Subject<'a>, Figure)> {
        self.subjects.iter().filter_map(move |(subject, figures)| {
            Some((*subject, *figures.iter().find(|it| it.0 == name)?))
        })
    }

    fn known_ms(&self, name: &str) -> u64 {
        let each = self.parts(name).map(|(it, _)| self.rates.known_ms(self.ranges.now, it, name));
        each.min().unwrap_or(0)
    }

    fn values(&self, name: &str, ages_ms: &[u64]) -> Vec<f64> {
        let mut sums = vec![0.0; ages_ms.len()];
        for (subject, figure) in self.parts(name) {
            let values = self.rates.values(self.ranges.now, subject, figure, ages_ms);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
        sums
    }

    /// The rate of a counter over the `span_ms` before each age, or else over the first that is known.
    fn rates(&self, name: &str, ages_ms: &[u64], span_ms: u64) -> Vec<f64> {
        let known_ms = self.known_ms(name);
        let starts_ms: Vec<_> = ages_ms.iter().map(|it| (it + span_ms).min(known_ms)).collect();
        let ends_ms: Vec<_> = starts_ms.iter().map(|it| it.saturating_sub(span_ms)).collect();
        let (starts, ends) = (self.values(name, &starts_ms), self.values(name, &ends_ms));
        let rate = |(start, end): (f64, f64)| match span_ms.min(known_ms) {
            0 => 0.0,
            ms => tenths((end - start).max(0.0) * 1000.0 / ms as f64),
        };
        starts.into_iter().zip(ends).map(rate).collect()
    }

    /// The rate of a counter up to now, and over how long: `span_ms`, unless less is known.
    pub fn recent_rate(&self, name: &str, span_ms: u64) -> (f64, u64) {
        (self.rates(name, &[0], span_ms)[0], span_ms.min(self.known_ms(name)))
    }

    /// Adds what is asked for to a queue or a vhost, whose counters are under `message_stats`.
    pub fn add_to(&self, object: &mut Value, columns: &Columns) {
        self.add_samples(object);
        if let Some(stats) = object.get_mut("message_stats") {
            self.add_samples(stats);
        }
        if self.ranges.history.is_some() && columns.wants("history") {
            object["history"] = self.history();
        }
    }

    /// Adds `samples`, `avg` and `avg_rate` to each `…_details` that is in `object`.
    pub fn add_samples(&self, object: &mut Value) {
        for &(name, _) in self.subjects.first().map_or(&[][..], |it| &it.1) {
            let range =
                if rates::is_depth(name) { self.ranges.lengths } else { self.ranges.msg_rates };
            if let Some((range, details)) = range.zip(object.get_mut(format!("{name}_details"))) {
                self.add_details(details, name, range);
            }
        }
    }

    /// Times are multiples of the step. A depth's last is the next one, so that it shows the present;
    /// a counter's is not, since a part of a step would look like a lower rate.
    fn add_details(&self, details: &mut Value, name: &str, range: Range) {
        let (now_ms, is_depth) = (self.ranges.now_ms, rates::is_depth(name));
        let last_ms = match is_depth {
            true => now_ms.next_multiple_of(range.step_ms),
            false => now_ms - now_ms % range.step_ms,
        };
        let oldest_ms = now_ms.saturating_sub(self.known_ms(name));
        let times: Vec<_> = range.times(last_ms, oldest_ms).collect();
        let ages_ms: Vec<_> = times.iter().map(|&it| now_ms.saturating_sub(it)).collect();
        let values: Vec<_> = self.values(name, &ages_ms).into_iter().map(f64::round).collect();
        let samples = times.iter().zip(&values);
        details["samples"] =
            samples.map(|(at, &value)| json!({"sample": value as u64, "timestamp": at})).collect();
        if let [newest_ms, .., oldest_ms] = times[..] {
            // A vhost's counter falls when one of its queues is deleted, which is no rate.
            let least = if is_depth { f64::MIN } else { 0.0 };
            let change: f64 = values.windows(2).map(|it| (it[0] - it[1]).max(least)).sum();
            details["avg_rate"] = (change * 1000.0 / (newest_ms - oldest_ms) as f64).into();
            details["avg"] = (values.iter().sum::<f64>() / values.len() as f64).into();
        }
    }

    /// Depths and rates together, from the start of the range or of what is known to the present.
    pub fn history(&self) -> Value {
        const NAMES: [&str; 5] =
            ["publish", "deliver_get", "ack", "messages_ready", "messages_unacknowledged"];
        let Some(range) = self.ranges.history else { return json!([]) };
        let now_ms = self.ranges.now_ms;
        let known_ms = NAMES.iter().map(|it| self.known_ms(it)).min().unwrap_or(0);
        let times = range.times(now_ms - now_ms % range.step_ms, now_ms.saturating_sub(known_ms));
        let mut ages_ms: Vec<_> = [now_ms].into_iter().chain(times).map(|it| now_ms - it).collect();
        ages_ms.extend((known_ms < range.age_ms).then_some(known_ms));
        ages_ms.dedup();
        let [publish, deliver, ack, ready, unacked] =
            NAMES.map(|name| match rates::is_depth(name) {
                true => self.values(name, &ages_ms),
                false => self.rates(name, &ages_ms, range.step_ms),
            });
        let points = ages_ms.iter().enumerate().rev().map(|(index, age_ms)| {
            json!({
                "at": now_ms - age_ms,
                "publish": publish[index], "deliver": deliver[index], "ack": ack[index],
                "ready": ready[index].round() as u64, "unacked": unacked[index].round() as u64,
            })
        });
        points.collect()
    }
}
