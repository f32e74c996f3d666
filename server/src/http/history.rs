//! The last hour of many figures, in bounded memory.
//!
//! Only changes are kept, so a figure that has been constant for an hour takes no memory. The others
//! share it equally.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::series::{Point, Series};

pub(super) const SPAN_MS: u64 = 3_600_000;
/// What a figure takes besides its points: its place in a table that may be half empty, and the
/// allocator's header.
const FIGURE_BYTES: usize = 160;
/// No figure is taken in if that would leave each with fewer.
const MIN_POINTS: usize = 14;

/// Times are those of a monotonic clock, and a figure is known by a hash.
pub(super) struct History {
    max_bytes: usize,
    figures: HashMap<u64, Kept>,
    /// The time of the latest sample.
    sampled_ms: Option<u64>,
    /// A figure that is not kept has been constant since then.
    complete_ms: u64,
}

struct Kept {
    series: Series,
    since_ms: u64,
    /// A figure that a sample lacks is that of something deleted.
    seen_ms: u64,
}

/// A figure as it was in the sample before, and as it is.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub key: u64,
    pub before: u64,
    pub value: u64,
}

impl History {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, figures: HashMap::default(), sampled_ms: None, complete_ms: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }

    /// Takes one sample, which has a reading of every figure that exists.
    pub fn record(&mut self, now_ms: u64, readings: impl Iterator<Item = Reading>) {
        let now_ms = self.sampled_ms.map_or(now_ms, |it| now_ms.max(it + 1));
        let Some(then_ms) = self.sampled_ms.replace(now_ms) else {
            self.complete_ms = now_ms;
            return readings.for_each(drop);
        };
        let max_figures = self.max_bytes / (FIGURE_BYTES + MIN_POINTS * size_of::<Point>());
        for Reading { key, before, value } in readings {
            if before == value {
                self.figures.get_mut(&key).into_iter().for_each(|it| it.seen_ms = now_ms);
            } else if self.figures.len() >= max_figures && !self.figures.contains_key(&key) {
                self.complete_ms = now_ms;
            } else {
                let kept = self.keep(key);
                kept.seen_ms = now_ms;
                let from = Point { at_ms: then_ms, value: before };
                kept.series.push(from, Point { at_ms: now_ms, value });
            }
        }
        self.trim(now_ms);
    }

    fn keep(&mut self, key: u64) -> &mut Kept {
        match self.figures.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Kept {
                series: Series::default(),
                since_ms: self.complete_ms,
                seen_ms: 0,
            }),
        }
    }

    fn trim(&mut self, now_ms: u64) {
        let oldest_ms = now_ms.saturating_sub(SPAN_MS);
        self.figures.retain(|_, it| it.seen_ms == now_ms && it.series.expire(oldest_ms));
        self.figures.shrink_to_fit();
        if let Some(share) = self.max_bytes.checked_div(self.figures.len()) {
            let max_points = (share - FIGURE_BYTES) / size_of::<Point>();
            self.figures.values_mut().for_each(|it| it.series.thin(max_points));
        }
    }

    /// For how long a figure has been known, up to [`SPAN_MS`].
    pub fn known_ms(&self, key: u64, now_ms: u64) -> u64 {
        let since_ms = self.figures.get(&key).map_or(self.complete_ms, |it| it.since_ms);
        self.sampled_ms.map_or(0, |_| now_ms.saturating_sub(since_ms).min(SPAN_MS))
    }

    /// The value that a figure had at each of these ages. Its `before` is that of the latest sample.
    pub fn values(&self, now_ms: u64, now: Reading, ages_ms: &[u64]) -> impl Iterator<Item = f64> {
        let series = self.figures.get(&now.key).map(|it| &it.series);
        let sampled = move |at_ms| series.map_or(now.before as f64, |it| it.value_at(at_ms));
        let last_ms = self.sampled_ms.unwrap_or(0);
        let last = Point { at_ms: last_ms, value: sampled(last_ms) as u64 };
        ages_ms.iter().map(move |&age_ms| match now_ms.saturating_sub(age_ms) {
            at_ms if at_ms == now_ms => now.value as f64,
            at_ms if at_ms <= last_ms => sampled(at_ms),
            at_ms => last.towards(Point { at_ms: now_ms, value: now.value }, at_ms),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const PERIOD_MS: u64 = 5_000;
    const HOUR: u64 = SPAN_MS / PERIOD_MS;

    /// `value` takes the number of a figure and that of a sample.
    fn run(history: &mut History, figures: u64, samples: Range<u64>, value: fn(u64, u64) -> u64) {
        for n in samples {
            let reading = |key| Reading {
                key,
                before: value(key, n.saturating_sub(1)),
                value: value(key, n),
            };
            history.record(n * PERIOD_MS, (0..figures).map(reading));
            let bytes = history.figures.values().map(|it| FIGURE_BYTES + it.series.bytes());
            assert!(bytes.sum::<usize>() <= history.max_bytes);
        }
    }

    fn past(history: &History, now: u64, value: u64, ages: &[u64]) -> Vec<f64> {
        let ages_ms: Vec<_> = ages.iter().map(|it| it * PERIOD_MS).collect();
        history
            .values(now * PERIOD_MS, Reading { key: 0, before: value, value }, &ages_ms)
            .collect()
    }

    #[test]
    fn a_change_is_kept_for_an_hour_and_a_constant_takes_no_memory() {
        let mut history = History::new(1 << 20);
        let value = |key, n| if key == 0 && n >= 10 { 50 } else { 7 };
        run(&mut history, 100, 0..HOUR, value);
        assert_eq!(history.figures.len(), 1);
        assert_eq!(
            past(&history, HOUR, 50, &[HOUR, HOUR - 9, HOUR - 10, 1]),
            [7.0, 7.0, 50.0, 50.0]
        );
        run(&mut history, 100, HOUR..HOUR + 11, value);
        assert_eq!(history.figures.capacity(), 0);
        assert_eq!(past(&history, HOUR + 11, 50, &[HOUR]), [50.0]);
        assert_eq!(history.known_ms(0, 2 * SPAN_MS), SPAN_MS);
    }

    #[test]
    fn short_of_memory_it_keeps_the_hour_its_peak_and_the_latest_samples() {
        let mut history = History::new(20 * 1024);
        run(&mut history, 20, 0..HOUR, |_, n| if n == 101 { 9_000 } else { n % 7 });
        let last = HOUR - 1;
        assert_eq!(past(&history, last, last % 7, &[last, last - 101]), [0.0, 9_000.0]);
        assert_eq!(past(&history, last, last % 7, &[1, 2, 3]), [4.0, 3.0, 2.0]);
    }

    #[test]
    fn a_figure_without_room_is_unknown_and_not_constant() {
        let mut history = History::new(4 * 1024);
        run(&mut history, 50, 0..40, |_, n| n * n);
        assert_eq!([0, 49].map(|key| history.known_ms(key, 39 * PERIOD_MS)), [39 * PERIOD_MS, 0]);
        run(&mut history, 1, 40..41, |_, n| n * n);
        assert_eq!(history.figures.len(), 1, "the others were deleted");
    }
}
