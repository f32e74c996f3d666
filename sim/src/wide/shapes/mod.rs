//! The table of shapes. Each is a function that plays one workload against a `World`.

mod backlogs;
mod blocked;
mod costs;
mod definitions;
mod fanouts;
mod keys;
mod readers;
mod shape;
mod streams;
mod teardown;
mod waiting;

pub use shape::Shape;

use super::plan::{Plan, Stop};

/// The scales that a shape's seeds draw from. The more work a shape takes to reach a bound at the
/// default sizes, the more it is scaled down.
const FULL: &[u32] = &[1];
const LARGE: &[u32] = &[1, 1, 4];
const MEDIUM: &[u32] = &[4, 16];
const SMALL: &[u32] = &[16];

/// Every shape.
pub static SHAPES: &[Shape] = &[
    Shape::new("fanout", 2_000, "queues", LARGE, fanouts::plain),
    Shape::new("sparse-topic", 4_000, "queues", LARGE, fanouts::sparse_topic),
    Shape::new("fanout-ttls", 2_000, "queues", LARGE, fanouts::different_ttls),
    Shape::new("one-write", 10_000, "queues", MEDIUM, fanouts::one_write),
    Shape::new("transaction", 8_000, "messages", MEDIUM, fanouts::transaction).limit_mib(64),
    Shape::new("round-robin", 12_000, "queues", LARGE, backlogs::round_robin),
    Shape::new("priorities", 140, "queues", LARGE, backlogs::priorities),
    Shape::new("deep-tiny", 24_000_000, "messages", SMALL, backlogs::deep_tiny),
    Shape::new("deep-large", 400_000, "messages", SMALL, backlogs::deep_large),
    Shape::new("back-off", 3_000_000, "messages", SMALL, waiting::back_off),
    Shape::new("held", 3_000_000, "messages", SMALL, waiting::held_dead_letters),
    Shape::new("delayed", 2_000_000, "messages", SMALL, waiting::scattered_delays)
        .adjusted(persistent),
    Shape::new("large-replay", 4, "messages", MEDIUM, waiting::large_replay)
        .same_size_at_all_scales()
        .limit_mib(128)
        .adjusted(crashes),
    Shape::new("users", 2_400, "users", MEDIUM, definitions::users),
    Shape::new("policies", 12_000, "queues", MEDIUM, definitions::changed_policies)
        .adjusted(Plan::require_restart),
    Shape::new("one-policy", 240_000, "queues", MEDIUM, definitions::one_policy)
        .adjusted(Plan::require_restart),
    Shape::new("reimport", 40_000, "bindings", MEDIUM, definitions::same_again)
        .adjusted(|plan| plan.max_bindings = Some(plan.size as usize * 3 / 2)),
    Shape::new("checkpoint", 240_000, "queues", MEDIUM, definitions::checkpoint)
        .adjusted(persistent),
    Shape::new("headers", 6_000, "bindings", FULL, costs::headers),
    Shape::new("global-prefetch", 4_000, "consumers", FULL, costs::global_prefetch)
        .adjusted(classic),
    Shape::new("ttl-priorities", 255, "priorities", FULL, costs::ttl_with_priorities),
    Shape::new("channels", 8_000, "channels", FULL, costs::channels),
    Shape::new("redeliveries", 100_000, "redeliveries", LARGE, costs::redeliveries),
    Shape::new("delete-vhost", 240_000, "queues", MEDIUM, teardown::delete_vhost),
    Shape::new("many-consumers", 240_000, "consumers", MEDIUM, teardown::many_consumers),
    Shape::new("many-unacked", 800_000, "deliveries", MEDIUM, teardown::many_unacked)
        .limit_mib(128),
    Shape::new("stalled-large", 8, "consumers", MEDIUM, readers::stalled_large)
        .same_size_at_all_scales()
        .limit_mib(64),
    Shape::new("slow-large", 8, "consumers", MEDIUM, readers::slow_large)
        .same_size_at_all_scales()
        .limit_mib(64),
    Shape::new("stalled-small", 400, "consumers", MEDIUM, readers::stalled_small)
        .same_size_at_all_scales(),
    Shape::new("gone-publishers", 100, "publishers", FULL, blocked::gone_publishers),
    Shape::new("hung-disk", 20, "publishers", FULL, blocked::hung_disk).adjusted(persistent),
    Shape::new("deep-stream", 16_000_000, "messages", SMALL, streams::deep).adjusted(classic),
    Shape::new("stream-retention", 12_000_000, "messages", SMALL, streams::retention)
        .adjusted(classic),
    Shape::new("key-flood", 3_000_000, "keys", SMALL, keys::flood).adjusted(persistent),
];

fn persistent(plan: &mut Plan) {
    plan.is_persistent = true;
}

/// Quorum queues refuse a global prefetch, and a stream names its own type.
fn classic(plan: &mut Plan) {
    plan.is_quorum = false;
}

fn crashes(plan: &mut Plan) {
    persistent(plan);
    plan.require_restart();
    plan.restart.iter_mut().filter(|it| it.stop == Stop::Clean).for_each(|it| it.stop = Stop::Kill);
}
