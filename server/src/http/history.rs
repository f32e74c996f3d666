//! The last minutes of rates and depth, for charts that are full as soon as they open.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use leveret_core::manage::{Overview, VhostReport};
use serde_json::{Value, json};

use super::rates::{Rates, Subject};

pub(super) const PERIOD: Duration = Duration::from_secs(2);
const MAX_SAMPLES: usize = 300;

#[derive(Default)]
pub(super) struct History(VecDeque<Sample>);

struct Sample {
    at_ms: u64,
    broker: Point,
    /// Only those that are not idle and empty.
    vhosts: Vec<(String, Point)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Point {
    publish: f64,
    deliver: f64,
    ack: f64,
    ready: u64,
    unacked: u64,
}

impl Point {
    fn of(subject: Subject, rates: &Rates, vhosts: &[VhostReport]) -> Self {
        Self {
            publish: rates.of(subject, "publish"),
            deliver: rates.of(subject, "deliver_get"),
            ack: rates.of(subject, "ack"),
            ready: vhosts.iter().map(|vhost| vhost.ready_messages).sum(),
            unacked: vhosts.iter().map(|vhost| vhost.unacked_messages).sum(),
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            publish: self.publish + other.publish,
            deliver: self.deliver + other.deliver,
            ack: self.ack + other.ack,
            ready: self.ready + other.ready,
            unacked: self.unacked + other.unacked,
        }
    }
}

impl History {
    pub fn record(&mut self, at_ms: u64, overview: &Overview, rates: &Rates) {
        let vhosts = overview.vhosts.iter().filter_map(|vhost| {
            let point = Point::of(Subject::Vhost(&vhost.name), rates, std::slice::from_ref(vhost));
            (point != Point::default()).then(|| (vhost.name.clone(), point))
        });
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        let broker = Point::of(Subject::Broker, rates, &overview.vhosts);
        self.0.push_back(Sample { at_ms, broker, vhosts: vhosts.collect() });
    }

    /// The last `seconds`, oldest first, of the whole broker or only of some vhosts.
    pub fn last(&self, seconds: u64, only: Option<&[VhostReport]>) -> Value {
        let only: Option<HashSet<_>> = only.map(|it| it.iter().map(|vhost| &vhost.name).collect());
        let count = usize::try_from(seconds.div_ceil(PERIOD.as_secs())).unwrap_or(MAX_SAMPLES);
        let samples = self.0.iter().skip(self.0.len().saturating_sub(count));
        let points = samples.map(|sample| {
            let point = only.as_ref().map_or(sample.broker, |only| {
                let visible = sample.vhosts.iter().filter(|(name, _)| only.contains(name));
                visible.map(|&(_, point)| point).fold(Point::default(), Point::plus)
            });
            let Point { publish, deliver, ack, ready, unacked } = point;
            json!({
                "at": sample.at_ms, "publish": publish, "deliver": deliver, "ack": ack,
                "ready": ready, "unacked": unacked,
            })
        });
        points.collect()
    }
}
