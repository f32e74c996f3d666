//! The metrics that a process has with or without a broker.

use super::text::Page;
use crate::host_stats::{Histogram, HostStats};
use crate::http::memory::resident_bytes;

/// `peers_down` is how many other members this one does not hear from.
pub(super) fn write(page: &mut Page, host_stats: &HostStats, peers_down: usize) {
    let size = |count: usize| Some(count as u64);
    #[rustfmt::skip]
    let metrics = [
        ("rabbitmq_process_resident_memory_bytes", "Memory of the process.", resident_bytes()),
        ("rabbitmq_process_open_fds", "Open file descriptors.", host_stats.descriptors_used().and_then(size)),
        ("rabbitmq_process_max_fds", "The limit on file descriptors.", host_stats.descriptor_limit()),
        ("rabbitmq_unreachable_cluster_peers_count", "Other members that are down.", size(peers_down)),
    ];
    for (name, help, value) in metrics {
        value.into_iter().for_each(|value| page.single(name, help, &[], value));
    }
    let uptime_s = host_stats.uptime().as_secs_f64();
    page.single("rabbitmq_erlang_uptime_seconds", "Time since the start.", &[], uptime_s);
    syncs(page, &host_stats.syncs());
}

fn syncs(page: &mut Page, syncs: &Histogram) {
    let name = "leveret_sync_duration_seconds";
    page.typed_family(name, "histogram", "How long syncs of files took.");
    let bounded = syncs.buckets().map(|(bound, count)| (bound.as_secs_f64().to_string(), count));
    for (bound, count) in bounded.chain([("+Inf".into(), syncs.count)]) {
        page.sample(&format!("{name}_bucket"), &[("le", &bound)], count);
    }
    page.sample(&format!("{name}_sum"), &[], syncs.sum.as_secs_f64());
    page.sample(&format!("{name}_count"), &[], syncs.count);
}
