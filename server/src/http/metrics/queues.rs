//! The metrics of queues, one by one or added up.

use std::sync::Arc;

use leveret_core::manage::{Overview, QueueReport};

use super::series::{Family, of_queues};
use super::text::Page;

/// Each `family` that asks for a metric at `/metrics/detailed`.
type Groups = &'static [&'static str];

struct Metric {
    groups: Groups,
    name: &'static str,
    help: &'static str,
    value: fn(&QueueReport) -> u64,
}

const fn metric(
    groups: Groups,
    name: &'static str,
    help: &'static str,
    value: fn(&QueueReport) -> u64,
) -> Metric {
    Metric { groups, name, help, value }
}

const COARSE: Groups = &["queue_coarse_metrics"];
const PUBLISH: Groups = &["queue_exchange_metrics", "channel_queue_exchange_metrics"];
const DELIVERY: Groups = &["queue_delivery_metrics"];

#[rustfmt::skip]
const METRICS: [Metric; 12] = [
    metric(COARSE, "messages_ready", "Messages that wait for a consumer.", |it| it.ready_messages),
    metric(COARSE, "messages_unacked", "Messages not yet acknowledged.", |it| it.unacked_messages),
    metric(COARSE, "messages", "Ready and unacknowledged messages.", |it| it.ready_messages + it.unacked_messages),
    metric(&["queue_consumer_count", "queue_metrics"], "consumers", "Consumers.", |it| it.consumers as u64),
    metric(PUBLISH, "exchange_messages_published_total", "Messages put in.", |it| it.traffic.enqueued),
    metric(PUBLISH, "messages_published_total", "Messages put in.", |it| it.traffic.enqueued),
    metric(DELIVERY, "messages_delivered_ack_total", "Deliveries to be acknowledged.", |it| it.traffic.delivered),
    metric(DELIVERY, "messages_delivered_total", "Deliveries with no acknowledgement.", |it| it.traffic.delivered_no_ack),
    metric(DELIVERY, "get_ack_total", "Messages fetched to be acknowledged.", |it| it.traffic.got),
    metric(DELIVERY, "get_total", "Messages fetched with no acknowledgement.", |it| it.traffic.got_no_ack),
    metric(DELIVERY, "messages_redelivered_total", "Messages handed out again.", |it| it.traffic.redelivered),
    metric(DELIVERY, "messages_acked_total", "Messages acknowledged.", |it| it.traffic.acked),
];

/// The overview does not add this one up.
const READY_BYTES: Metric =
    metric(&["queue_metrics"], "messages_ready_bytes", "Size of ready bodies.", |it| {
        it.ready_bytes
    });

pub(super) fn write_totals(page: &mut Page, overview: &Overview) {
    let mut total = QueueReport { traffic: overview.traffic, ..QueueReport::default() };
    for vhost in &overview.vhosts {
        total.ready_messages += vhost.ready_messages;
        total.unacked_messages += vhost.unacked_messages;
        total.consumers += vhost.consumers;
    }
    for Metric { name, help, value, .. } in &METRICS {
        page.single(&format!("rabbitmq_queue_{name}"), help, &[], value(&total));
    }
}

pub(super) fn each(
    prefix: &str,
    queues: &Arc<Vec<QueueReport>>,
    wants_group: impl Fn(&str) -> bool,
) -> Vec<Family> {
    let all = METRICS.iter().chain([&READY_BYTES]);
    let wanted = all.filter(|it| it.groups.iter().any(|it| wants_group(it)));
    let families = wanted.map(|&Metric { name, help, value, .. }| {
        of_queues(format!("{prefix}_queue_{name}"), help, queues, move |it| Some(value(it)))
    });
    let paused = wants_group("queue_metrics").then(|| {
        let help = "1 while deliveries are paused, and absent otherwise.";
        of_queues("leveret_queue_paused", help, queues, |it| it.is_paused.then_some(1))
    });
    families.chain(paused).collect()
}
