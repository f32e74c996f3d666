//! The metrics of the broker as a whole.

use leveret_core::Shortage;
use leveret_core::manage::{Overview, Traffic, VhostReport};

use super::text::{Labels, Page};
use crate::host_stats::HostStats;
use crate::http::rates;

const PROTOCOL: Labels = &[("protocol", "amqp091")];

pub(super) fn write(page: &mut Page, overview: &Overview, host_stats: &HostStats) {
    objects(page, overview);
    publishes(page, overview);
    messages(page, overview);
    super::discards::write_totals(page, &overview.discards);
    resources(page, overview, host_stats);
    let blocked_s = overview.totals.blocked_ms as f64 / 1000.0;
    page.single("leveret_blocked_seconds_total", "Time with publishers blocked.", &[], blocked_s);
}

fn objects(page: &mut Page, overview: &Overview) {
    let sum = |of: fn(&VhostReport) -> usize| overview.vhosts.iter().map(of).sum::<usize>() as u64;
    let [connections_opened, connections_closed, channels_opened, channels_closed, ..] =
        rates::churn(overview).map(|(_, count)| count);
    let delayed = overview.vhosts.iter().map(|vhost| vhost.delayed_messages).sum();
    let queues = overview.queue_churn;
    #[rustfmt::skip]
    let metrics = [
        ("rabbitmq_connections", "Open connections.", sum(|it| it.connections)),
        ("rabbitmq_connections_opened_total", "Connections opened.", connections_opened),
        ("rabbitmq_connections_closed_total", "Connections closed.", connections_closed),
        ("rabbitmq_channels", "Open channels.", sum(|it| it.channels)),
        ("rabbitmq_channels_opened_total", "Channels opened.", channels_opened),
        ("rabbitmq_channels_closed_total", "Channels closed.", channels_closed),
        ("rabbitmq_consumers", "Consumers.", sum(|it| it.consumers)),
        ("rabbitmq_queues", "Queues.", sum(|it| it.queues)),
        ("rabbitmq_queues_declared_total", "Declarations of new or existing queues.", queues.declared),
        ("rabbitmq_queues_created_total", "Queues created.", queues.created),
        ("rabbitmq_queues_deleted_total", "Queues deleted.", queues.deleted),
        ("leveret_delayed_messages", "Messages that wait in delayed exchanges.", delayed),
    ];
    metrics.into_iter().for_each(|(name, help, value)| page.single(name, help, &[], value));
    let help = "Open channels that have published.";
    page.single("rabbitmq_global_publishers", help, PROTOCOL, sum(|it| it.publishers));
    page.single("rabbitmq_global_consumers", "Consumers.", PROTOCOL, sum(|it| it.consumers));
}

/// RabbitMQ has these for each channel and each exchange too, and alerts add them up.
fn publishes(page: &mut Page, overview: &Overview) {
    let totals = &overview.totals;
    #[rustfmt::skip]
    let metrics = [
        ("published", "Messages from publishers.", totals.published),
        ("confirmed", "Publishes in confirm mode that wait no longer.", rates::confirmed(overview)),
        ("unroutable_dropped", "Messages that reached no queue and were dropped.", totals.unroutable_dropped),
        ("unroutable_returned", "Messages that reached no queue and were returned.", totals.unroutable_returned),
    ];
    for (what, help, value) in metrics {
        page.single(&format!("rabbitmq_channel_messages_{what}_total"), help, &[], value);
        page.single(&format!("rabbitmq_exchange_messages_{what}_total"), help, &[], value);
        let what = if what == "published" { "received" } else { what };
        page.single(&format!("rabbitmq_global_messages_{what}_total"), help, PROTOCOL, value);
    }
}

fn messages(page: &mut Page, Overview { totals, traffic, .. }: &Overview) {
    let Traffic { delivered, delivered_no_ack, got, got_no_ack, .. } = *traffic;
    #[rustfmt::skip]
    let metrics = [
        ("received_confirm", "Messages from publishers that want confirms.", totals.confirmed),
        ("routed", "Messages put in queues, once for each queue.", traffic.enqueued),
        ("delivered", "Messages handed to clients.", delivered + delivered_no_ack + got + got_no_ack),
        ("delivered_consume_manual_ack", "Deliveries to consumers that acknowledge.", delivered),
        ("delivered_consume_auto_ack", "Deliveries to consumers that do not acknowledge.", delivered_no_ack),
        ("delivered_get_manual_ack", "Messages fetched to be acknowledged.", got),
        ("delivered_get_auto_ack", "Messages fetched with no acknowledgement.", got_no_ack),
        ("redelivered", "Messages handed out again.", traffic.redelivered),
        ("acknowledged", "Messages that clients acknowledged.", traffic.acked),
    ];
    for (what, help, value) in metrics {
        let name = format!("rabbitmq_global_messages_{what}_total");
        page.single(&name, help, PROTOCOL, value);
    }
    let help = "Messages rejected, expired or over a limit, whether dead-lettered or not.";
    page.single("leveret_messages_discarded_total", help, &[], traffic.discarded);
}

/// A figure that this broker lacks, such as free space without a disk, is left out.
fn resources(page: &mut Page, overview: &Overview, host_stats: &HostStats) {
    let alarm = |shortage| Some(u64::from(overview.shortage == Some(shortage)));
    let size = |count: usize| Some(count as u64);
    let is_full = host_stats.connections() >= host_stats.max_connections;
    #[rustfmt::skip]
    let metrics = [
        ("leveret_memory_used_bytes", "Memory that counts against the limit.", size(overview.memory_bytes)),
        ("rabbitmq_resident_memory_limit_bytes", "The memory limit.", size(overview.memory_limit_bytes)),
        ("rabbitmq_disk_space_available_bytes", "Free disk space.", overview.disk_free_bytes),
        ("rabbitmq_disk_space_available_limit_bytes", "Disk space to keep free.", overview.disk_free_limit_bytes),
        ("rabbitmq_alarms_memory_used_watermark", "1 while memory is at its limit.", alarm(Shortage::Memory)),
        ("rabbitmq_alarms_free_disk_space_watermark", "1 while the disk is at its limit.", alarm(Shortage::Disk)),
        ("leveret_alarms_slow_disk", "1 while the disk leaves a request unanswered.", alarm(Shortage::SlowDisk)),
        ("leveret_draining", "1 while the broker is draining.", Some(host_stats.is_draining().into())),
        ("rabbitmq_alarms_file_descriptor_limit", "1 while new clients are refused.", Some(is_full.into())),
    ];
    for (name, help, value) in metrics {
        value.into_iter().for_each(|value| page.single(name, help, &[], value));
    }
}
