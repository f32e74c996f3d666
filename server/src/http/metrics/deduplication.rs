//! The metrics of the queues and exchanges that drop duplicates.

use std::sync::Arc;

use leveret_core::manage::{Discard, ExchangeReport, QueueReport};

use super::series::{Family, of_exchanges, of_queues};

/// The `family` in which LavinMQ has each count of duplicates.
const QUEUE_GROUP: &str = "queue_coarse_metrics";
pub(super) const EXCHANGE_GROUP: &str = "exchange_metrics";

pub(super) fn keys(
    queues: &Arc<Vec<QueueReport>>,
    exchanges: &Arc<Vec<ExchangeReport>>,
) -> [Family; 2] {
    let help = "Keys that are remembered, to tell duplicates.";
    [
        of_queues("leveret_queue_deduplication_keys", help, queues, |it| {
            it.deduplication_keys.map(|keys| keys as u64)
        }),
        of_exchanges("leveret_exchange_deduplication_keys", help, exchanges, |it| {
            it.deduplication_keys.map(|keys| keys as u64)
        }),
    ]
}

/// The duplicates under LavinMQ's names, whose prefix changes like that of its other metrics.
pub(super) fn as_in_lavinmq(
    queues: &Arc<Vec<QueueReport>>,
    exchanges: &Arc<Vec<ExchangeReport>>,
    wants_group: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Family> {
    let help = "Duplicates that were dropped.";
    let queues = wants_group(QUEUE_GROUP).then(|| {
        of_queues("rabbitmq_detailed_queue_deduplication", help, queues, |it| {
            it.deduplication_keys.map(|_| it.discards.dropped(Discard::Duplicate))
        })
    });
    let exchanges = wants_group(EXCHANGE_GROUP).then(|| {
        of_exchanges("rabbitmq_detailed_exchange_deduplication", help, exchanges, |it| {
            it.deduplication_keys.map(|_| it.discards.dropped(Discard::Duplicate))
        })
    });
    queues.into_iter().chain(exchanges)
}
