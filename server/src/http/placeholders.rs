//! Fields of RabbitMQ's that mean nothing here, most of them about Erlang or clusters.
//!
//! Tools refuse an answer that lacks one or has another type, so each has a constant value that
//! raises no alarm. A figure that has a meaning and is not counted is left out, never given as 0.
//! docs/http-api.md lists both kinds.

use serde_json::{Map, Value, json};

use super::list::{Columns, object};
use super::node_info::{Member, NodeInfo};
use super::rates;

/// For a broker without storage: the largest number that JSON carries exactly.
pub(super) const DISK_FREE_BYTES: u64 = (1 << 53) - 1;
pub(super) const ERLANG_VERSION: &str = "0.0.0";

const NODE_COUNTERS: [&str; 9] = [
    "context_switches",
    "gc_bytes_reclaimed",
    "gc_num",
    "mnesia_disk_tx_count",
    "mnesia_ram_tx_count",
    "msg_store_read_count",
    "msg_store_write_count",
    "queue_index_read_count",
    "queue_index_write_count",
];

#[rustfmt::skip]
pub(super) const MEMORY_PARTS: [&str; 26] = [
    "allocated_unused", "atom", "binary", "code", "connection_channels", "connection_other",
    "connection_readers", "connection_writers", "metadata_store", "metadata_store_ets", "metrics",
    "mgmt_db", "mnesia", "msg_index", "other_ets", "other_proc", "other_system", "plugins",
    "queue_procs", "quorum_ets", "quorum_queue_dlx_procs", "quorum_queue_procs",
    "reserved_unallocated", "stream_queue_coordinator_procs", "stream_queue_procs",
    "stream_queue_replica_reader_procs",
];

/// Adds the fields of one object to another.
pub(super) fn extend(answer: &mut Value, fields: Value) {
    if let (Value::Object(answer), Value::Object(fields)) = (answer, fields) {
        answer.extend(fields);
    }
}

fn zeros(names: &[&str]) -> Value {
    names.iter().map(|&name| (name.to_owned(), 0.into())).collect::<Map<_, _>>().into()
}

fn versions(answer: &mut Value) {
    answer["erlang_version"] = ERLANG_VERSION.into();
    answer["erlang_full_version"] = "none: Leveret is written in Rust".into();
    answer["crypto_lib_version"] = "none: Leveret uses rustls".into();
}

pub(super) fn overview(answer: &mut Value) {
    versions(answer);
    let fields = json!({
        "cluster_tags": {}, "node_tags": {}, "contexts": [], "statistics_db_event_queue": 0,
        "enable_queue_totals": false,
        "sample_retention_policies": {"global": [], "basic": [], "detailed": []},
    });
    extend(answer, fields);
}

pub(super) fn node(answer: &mut Value) {
    versions(answer);
    let fields = json!({
        "partitions": [], "cluster_links": [], "net_ticktime": 60,
        "applications": [], "enabled_plugins": [], "auth_mechanisms": [], "contexts": [],
        "config_files": [], "log_files": [], "mem_calculation_strategy": "rss",
        "run_queue": 0, "proc_total": 1 << 20,
        "ra_open_file_metrics": zeros(&["ra_log_segment_writer", "ra_log_wal"]),
        "metrics_gc_queue_length": zeros(&[
            "channel_closed", "channel_consumer_deleted", "connection_closed", "consumer_deleted",
            "exchange_deleted", "node_node_deleted", "queue_deleted", "vhost_deleted",
        ]),
    });
    extend(answer, fields);
    let all = Columns::default();
    rates::add(answer, &all, &NODE_COUNTERS.map(|name| (name, 0)), |_| 0.0);
    // Nagios takes 0 for a figure that is missing.
    rates::add(answer, &all, &[("proc_used", 1)], |_| 0.0);
}

/// What RabbitMQ tells of the Erlang process behind a connection, a channel or a queue.
pub(super) fn process(answer: &mut Value, columns: &Columns) {
    rates::add(answer, columns, &[("reductions", 0)], |_| 0.0);
}

pub(super) fn garbage_collection() -> Value {
    zeros(&["fullsweep_after", "max_heap_size", "min_bin_vheap_size", "min_heap_size", "minor_gcs"])
}

pub(super) fn channel(answer: &mut Value, columns: &Columns) {
    process(answer, columns);
    let fields = object!(columns, {
        "garbage_collection": garbage_collection(),
        "cached_segments": 0,
        "pending_raft_commands": 0,
    });
    extend(answer, fields);
}

/// Every node is a member of every quorum queue and stream, and `node` leads them all.
pub(super) fn queue(
    answer: &mut Value,
    columns: &Columns,
    kind: &str,
    node: &str,
    members: &[Member],
) {
    process(answer, columns);
    extend(answer, object!(columns, {"memory": 0, "internal": false, "internal_owner": false,}));
    let of_type = match kind {
        "quorum" => object!(columns, {"open_files": json!({node: 0}),}),
        "stream" => object!(columns, {"segments": 0,}),
        _ => return extend(answer, object!(columns, {"storage_version": 2,})),
    };
    extend(answer, of_type);
    let replicas = object!(columns, {
        "leader": node,
        "members": Vec::from_iter(members.iter().map(|it| &it.name)),
        "online": Vec::from_iter(members.iter().filter(|it| it.is_up).map(|it| &it.name)),
    });
    extend(answer, replicas);
}

pub(super) fn quorum_member(member: &Member, node: &NodeInfo) -> Value {
    let state = match member.is_up {
        true if member.name == node.name => "leader",
        true => "follower",
        false => "noproc",
    };
    json!({
        "Node Name": member.name, "Raft State": state, "Term": node.term(),
        "Membership": if member.is_voter { "voter" } else { "promotable" },
        "Last Log Index": 0, "Last Written": 0, "Last Applied": 0, "Commit Index": 0,
        "Snapshot Index": 0, "Machine Version": 0,
    })
}
