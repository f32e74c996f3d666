//! The checks that a shape asks for: of growth, of disk space and of cost for each message.

use leveret_core::{FileKind, Usage};

use super::bounds::*;
use super::world::World;
use crate::violation::{Verdict, broken};

/// Watches the least memory in use in each quarter of a growing backlog. Paging makes memory rise
/// and fall, so its peaks say little.
#[derive(Default)]
pub(super) struct Growth {
    floors_bytes: Vec<i64>,
}

impl Growth {
    /// Notes that `done` of `total` items have arrived.
    pub fn observe(&mut self, world: &mut World, done: u64, total: u64) {
        while self.floors_bytes.len() < 4
            && done * 4 >= total * (self.floors_bytes.len() as u64 + 1)
        {
            self.floors_bytes.push(world.host.process.take_floor_bytes());
        }
    }

    pub fn judge(&self, world: &mut World) -> Verdict {
        let [_, early, _, late] = self.floors_bytes[..] else { return Ok(()) };
        let (early_kib, late_kib) = (early >> 10, late >> 10);
        let text = format!("it rose from {early_kib} to {late_kib} KiB over half of the backlog");
        world.note(format!("least memory in use: {text}"));
        let bound_bytes = world.plan.limit_bytes * GROWTH_PERCENT_OF_LIMIT / 100;
        if world.plan.judges_bounds && late - early > bound_bytes as i64 {
            broken!("growth", "Memory does not grow with the backlog", "{text}");
        }
        Ok(())
    }
}

fn definitions_on_disk_bytes(world: &mut World) -> u64 {
    let workload = world.workload();
    DISK_BASE_BYTES
        + workload.definitions() * DISK_BYTES_PER_DEFINITION
        + workload.priorities * DISK_BYTES_PER_PRIORITY
}

/// For queues that are empty. The journal may keep its usual size.
pub(super) fn space_comes_back(world: &mut World) -> Verdict {
    let bound_bytes = definitions_on_disk_bytes(world);
    let journal_bytes = world.plan.config().storage.map_or(0, |it| it.journal_bytes);
    let used_bytes = |world: &World| {
        let journals = world.host.disk.used_bytes(|kind| kind == FileKind::Journal);
        world.host.disk.used_bytes(|_| true) - journals.min(journal_bytes)
    };
    if !world.eventually(SPACE_BACK_MS, |world| used_bytes(world) <= bound_bytes)? {
        let (used_kib, seconds) = (used_bytes(world) >> 10, SPACE_BACK_MS / 1000);
        let promise = "Disk space comes back when queues are empty";
        broken!("disk", promise, "{used_kib} KiB are still in use after {seconds} s");
    }
    Ok(())
}

/// For the queues of a fanout that are full.
pub(super) fn copies_are_small_on_disk(world: &mut World) -> Verdict {
    if world.workload().widest_fanout < WIDE_FANOUT_QUEUES {
        return Ok(());
    }
    let message_bytes = world.workload().largest_body_bytes + DISK_BYTES_PER_MESSAGE;
    let other_bytes = world.ledger.messages() * message_bytes * DISK_COPIES_OF_BODY
        + definitions_on_disk_bytes(world);
    let copies = world.workload().copies.max(1);
    let per_copy =
        |world: &World| world.host.disk.used_bytes(|_| true).saturating_sub(other_bytes) / copies;
    // For a moment, a checkpoint and the one that it replaces are both there.
    let is_small = world.eventually(STUCK_MS, |world| per_copy(world) < DISK_BYTES_PER_COPY)?;
    let text = format!("each of {copies} copies takes {} bytes", per_copy(world));
    world.note(format!("on disk {text}"));
    if world.plan.judges_bounds && !is_small {
        broken!("disk", "A wide fanout costs a few bytes a copy on disk", "{text}");
    }
    Ok(())
}

pub(super) fn releases_share_page_reads(world: &mut World, reads: u64, releases: u64) -> Verdict {
    let text = format!("{releases} messages took {reads} page reads");
    world.note(text.clone());
    if world.plan.judges_bounds && reads * 100 > releases.max(100) * PAGE_READS_PER_100_RELEASES {
        broken!("cost", "Delayed messages are released without a page read each", "{text}");
    }
    Ok(())
}

/// `is_clean` says whether what belonged to `owner` is gone.
pub(super) fn is_cleaned_up(
    world: &mut World,
    owner: &str,
    within_ms: u64,
    is_clean: impl Fn(Usage) -> bool,
) -> Verdict {
    if !world.eventually(within_ms, |world| is_clean(world.usage()))? && world.plan.judges_bounds {
        let Usage { connections, queues, consumers, unacked_messages, .. } = world.usage();
        broken!(
            "leaks",
            format!("Nothing remains of {owner}"),
            "after {} s there are {connections} connections, {queues} queues, {consumers} \
             consumers and {unacked_messages} unacked messages",
            within_ms / 1000
        );
    }
    Ok(())
}

/// Measures the cost for each message of `work`, which returns how many messages it handled.
pub(super) fn measure_cost(
    world: &mut World,
    work: impl FnOnce(&mut World) -> Verdict<u64>,
) -> Verdict {
    // The checkpoint that follows a change of topology is no cost of these messages.
    let delay_ms = world.plan.config().storage.map_or(0, |it| it.checkpoint_delay_ms);
    world.wait(2 * delay_ms)?;
    // Nor is one that the light client brings about. Those come by the clock, so short work fits
    // between two of them.
    let installed = world.host.disk.checkpoints;
    world.eventually(2 * delay_ms, |world| world.host.disk.checkpoints > installed)?;
    let (before, installed) = (world.host.process.total_work, world.host.disk.checkpoints);
    let messages = work(world)?.max(1) as f64;
    world.note(format!("checkpoints in the cost: {}", world.host.disk.checkpoints - installed));
    let spent = world.host.process.total_work - before;
    world.host.process.figures.cost =
        Some([spent.steps, spent.calls].map(|it| it as f64 / messages));
    Ok(())
}

pub(super) fn cost_is_flat(at_a_tenth: [f64; 2], at_full_size: [f64; 2]) -> Verdict {
    for ((unit, small), large) in
        ["steps", "allocator calls"].iter().zip(at_a_tenth).zip(at_full_size)
    {
        if large > small * COST_FACTOR + COST_SLACK {
            let promise = "The cost of a message at most doubles at ten times the size";
            broken!("cost", promise, "it rose from {small:.1} to {large:.1} {unit}");
        }
    }
    Ok(())
}
