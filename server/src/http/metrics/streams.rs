//! The metrics of streams, and how far their consumers lag.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_core::manage::{ConsumerReport, QueueReport};

use super::series::{Family, family, of_queues};

/// The `family` that asks for these at `/metrics/detailed`.
pub(super) const GROUP: &str = "stream_metrics";
/// Clients choose the tags, so a stream has series only for those that lag most.
const MAX_TAGS: usize = 100;

/// The consumers of one stream, as each tag with its largest lag. The largest of all is first.
pub(super) struct Lags {
    vhost: String,
    queue: String,
    by_tag: Vec<(String, u64)>,
}

impl Lags {
    pub fn of_each_stream(consumers: impl IntoIterator<Item = ConsumerReport>) -> Vec<Self> {
        let mut streams = BTreeMap::<_, BTreeMap<_, u64>>::new();
        for ConsumerReport { vhost, queue, tag, stream, .. } in consumers {
            if let Some(progress) = stream {
                // A tag is unique only on its channel, and Prometheus refuses a repeated series.
                let lag = streams.entry((vhost, queue)).or_default().entry(label(tag)).or_default();
                *lag = progress.lag.max(*lag);
            }
        }
        let each = streams.into_iter().map(|((vhost, queue), lags)| {
            let mut by_tag = Vec::from_iter(lags);
            by_tag.sort_by_key(|&(_, lag)| Reverse(lag));
            by_tag.truncate(MAX_TAGS);
            by_tag.shrink_to_fit();
            Self { vhost, queue, by_tag }
        });
        each.collect()
    }

    pub fn held_bytes(&self) -> usize {
        let tags: usize = self.by_tag.iter().map(|it| size_of_val(it) + it.0.len()).sum();
        size_of::<Self>() + self.vhost.len() + self.queue.len() + tags
    }
}

/// A tag that the broker, pika or aio-pika makes up is used once, so all of them share a series.
fn label(tag: String) -> String {
    let is_uuid = |it: &str| it.len() == 32 && it.bytes().all(|it| it.is_ascii_hexdigit());
    let is_generated = tag.starts_with("amq.ctag-")
        || (tag.starts_with("ctag") && tag.rsplit('.').next().is_some_and(is_uuid));
    if is_generated { "(generated)".into() } else { tag }
}

pub(super) fn each(queues: &Arc<Vec<QueueReport>>, lags: &Arc<Vec<Lags>>) -> [Family; 4] {
    let lag = "Messages that a consumer has yet to be given.";
    [
        of_queues("leveret_stream_first_offset", "The oldest offset kept.", queues, |it| {
            Some(it.stream.as_ref()?.first_offset)
        }),
        of_queues("leveret_stream_next_offset", "The end of a stream.", queues, |it| {
            Some(it.stream.as_ref()?.next_offset)
        }),
        of_queues("leveret_stream_stored_offsets", "Offsets kept for consumers.", queues, |it| {
            Some(it.stream.as_ref()?.stored_offsets as u64)
        }),
        family("leveret_stream_consumer_lag", lag, lags, |page, name, it| {
            for (tag, lag) in &it.by_tag {
                let labels = [("vhost", &*it.vhost), ("queue", &it.queue), ("consumer_tag", tag)];
                page.sample(name, &labels, lag);
            }
        }),
    ]
}
