//! Memory stays near its limit whatever the backlog, and disk space comes back.

use leveret_core::QueueEvent;

use super::{Checker, Seen, deduplication};
use crate::model::{Hazard, Model, Queue};
use crate::recording::{Gauges, What};
use crate::violation::{Verdict, broken};

const NAME: &str = "bounds";

/// What the index may take for a message, at worst. With tiny pages each has a page to itself.
const INDEX_BYTES: usize = 320;
/// An unacked one takes this much more: its record, and a page that cannot become an entry in a list.
const UNACKED_BYTES: usize = 256;
/// What a stored message takes beyond its properties and body.
const STORED_OVERHEAD_BYTES: usize = 128;
/// Room for the headers of files, for a checkpoint of a new broker and its mirror, and for a
/// journal four times that.
const FIXED_DISK_BYTES: usize = 7168;
/// For a setting in the checkpoint, and for the journal, which may grow to a multiple of that.
const SETTING_BYTES: usize = 512;
/// For a binding, in the checkpoint and in its mirror.
const BINDING_BYTES: usize = 64;
/// For a page that a restart has made void, in a stored list that also has a live one, and for one
/// of a stream.
const LISTED_BYTES: usize = 256;

/// How long a checkpoint may take once it is due.
const CHECKPOINT_MS: u64 = 100;
/// How long the broker may take to page out all that it can.
const PAGE_OUT_MS: u64 = 100;

#[derive(Default)]
pub(super) struct Bounds {
    unwritten_bytes: usize,
    /// How many messages have entered queues, and since when it has been so many.
    copies: usize,
    copies_ms: u64,
    /// When a message or a queue last expired.
    expired_ms: Option<u64>,
    boots: usize,
    /// Without a disk, a lower limit frees nothing. With one, it takes a while.
    highest_limit_bytes: usize,
}

impl Checker<'_> for Bounds {
    fn check(&mut self, model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
        self.highest_limit_bytes = self.highest_limit_bytes.max(model.config().memory_limit_bytes);
        match *seen {
            Seen::Event(What::Gauges(gauges)) => self.unwritten_bytes = gauges.unwritten_bytes,
            Seen::QueueEvent {
                event: QueueEvent::Expire | QueueEvent::TrimTo(_) | QueueEvent::DeleteUnused,
                ..
            } => self.expired_ms = Some(model.now_ms()),
            Seen::Event(What::Booted(_) | What::Crashed) => self.boots += 1,
            Seen::CleanedUp(gauges) => {
                // What has only just expired stays on the disk until the next checkpoint.
                let storage = model.config().storage.as_ref();
                let delay_ms = storage.map_or(0, |it| it.checkpoint_delay_ms) + CHECKPOINT_MS;
                if self.expired_ms.is_none_or(|ms| ms + delay_ms < model.now_ms()) {
                    return check_disk(model, gauges, self.boots > 1);
                }
            }
            Seen::Idle(usage) => {
                // A host may hand over any amount at once, and replies have a limit of their own.
                // Buffers grow by doubling.
                let inputs =
                    model.sessions.connected().map(|(_, connection)| connection.buffer_bytes());
                let buffer_bytes = 2 * (inputs.sum::<usize>() + self.unwritten_bytes);
                let unacked = usage.unacked_messages + unacked_from_streams(model);
                let messages = usage.ready_messages + unacked + usage.delayed_messages;
                let index_bytes = messages as usize * INDEX_BYTES;
                let (used, limit) = (usage.memory_bytes, self.highest_limit_bytes);
                // The last message let in may be copied to every queue.
                let copy_bytes = 2 * usage.queues * model.config().page_bytes;
                let slack_bytes =
                    buffer_bytes + index_bytes + copy_bytes + model.sessions.lost_input_bytes();
                let allowed = limit + limit / 2 + slack_bytes;
                if used > allowed && used > allowed + cycle_bytes(model) {
                    broken!(
                        NAME,
                        "Memory stays within half as much again as its limit",
                        "{used} bytes are in use, against a limit of {limit}"
                    );
                }
                let copies = model.engine.queues().iter().map(|queue| queue.copies().len()).sum();
                if std::mem::replace(&mut self.copies, copies) != copies {
                    self.copies_ms = model.now_ms();
                }
                if model.config().storage.is_some()
                    && model
                        .engine
                        .stats
                        .low_on_memory_since_ms()
                        .is_some_and(|ms| ms.max(self.copies_ms) + PAGE_OUT_MS < model.now_ms())
                {
                    // An index that was built under a higher limit keeps its room.
                    let factor = if limit > model.config().memory_limit_bytes { 2 } else { 1 };
                    let unacked_bytes = unacked as usize * UNACKED_BYTES;
                    let key_bytes = deduplication::key_bytes(model).min(limit / 8);
                    let fixed_bytes =
                        key_bytes + buffer_bytes + factor * index_bytes + unacked_bytes;
                    return check_paged_out(model, used, fixed_bytes);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The broker's usage leaves these out, since their messages stay ready.
fn unacked_from_streams(model: &Model<'_>) -> u64 {
    let all = model.sessions.open_channels().flat_map(|id| model.receiver(id).unacked.values());
    all.filter(|it| model.queue(it.queue).stream.is_some()).count() as u64
}

/// Without a disk, queues that dead-letter in a cycle do not wait for each other, so messages there
/// may grow by their headers. Only a queue that republishes can be part of a cycle.
fn cycle_bytes(model: &Model<'_>) -> usize {
    if model.config().storage.is_some() {
        return 0;
    }
    (model.engine.all_queues())
        .filter(|queue| queue.is_delay_queue || queue.arguments.has("x-dead-letter-exchange"))
        .flat_map(Queue::copies)
        .filter(|copy| !copy.state.is_gone())
        .map(|copy| model.message(copy.message))
        .filter(|message| !message.deaths.is_empty())
        .map(|message| message.content.properties.len())
        .sum()
}

/// Half the limit is left for the pages that are about to be delivered.
fn check_paged_out(model: &Model<'_>, used: usize, fixed_bytes: usize) -> Verdict {
    let reserved_bytes: usize = model
        .sessions
        .connected()
        .map(|it| model.sessions.reserved_bytes(it.0, &model.engine))
        .sum();
    let allowed = fixed_bytes + reserved_bytes + model.config().memory_limit_bytes / 2;
    if used > allowed {
        let promise = "Messages go to the disk when publishers wait for memory";
        broken!(NAME, promise, "{used} bytes are in use where {allowed} should do");
    }
    Ok(())
}

/// About how many pages streams have. Reading one writes its lists anew, twice each, which with tiny
/// pages leaves more dead bytes than the messages account for.
fn stream_pages(model: &Model<'_>) -> usize {
    let page_bytes = model.config().page_bytes.max(1);
    let streams = model.engine.all_queues().filter(|it| it.stream.is_some());
    let kept = streams.flat_map(Queue::copies).filter(|copy| !copy.state.is_gone());
    kept.map(|it| model.message(it.message).size_bytes().clamp(1, page_bytes)).sum::<usize>()
        / page_bytes
}

/// The broker keeps a file while it estimates half of it to be live, and estimates a page by its
/// number of messages.
fn check_disk(model: &Model<'_>, gauges: &Gauges, has_restarted: bool) -> Verdict {
    let config = model.config();
    let Some(storage) = &config.storage else { return Ok(()) };
    let sizes = || model.engine.messages().iter().map(|it| it.size_bytes() + STORED_OVERHEAD_BYTES);
    let neighbour_bytes = sizes().max().unwrap_or(0).min(config.page_bytes);
    let waiting =
        model.engine.all_queues().flat_map(Queue::copies).filter(|copy| !copy.state.is_gone());
    let live_bytes: usize = waiting
        .map(|copy| {
            model.message(copy.message).size_bytes() + STORED_OVERHEAD_BYTES + neighbour_bytes
        })
        .sum();
    let transient_count = model.engine.messages().iter().filter(|it| !it.is_stored).count();
    let slack_bytes = storage.journal_bytes + storage.page_file_bytes / 8;
    let stored_offsets =
        model.engine.live_queues().flat_map(|it| &it.stream).flat_map(|it| it.stored_offsets());
    let fixed_bytes = FIXED_DISK_BYTES
        + deduplication::key_bytes(model)
        + LISTED_BYTES * stream_pages(model)
        + SETTING_BYTES * stored_offsets.count()
        + SETTING_BYTES * model.engine.access().count_added(config)
        + BINDING_BYTES * model.engine.topology().binding_count()
        + if has_restarted && live_bytes > 0 { LISTED_BYTES * transient_count } else { 0 };
    let (used, allowed) =
        (gauges.disk_used_bytes, (3 * live_bytes + fixed_bytes) as u64 + slack_bytes);
    let stored_bytes: usize =
        model.engine.messages().iter().filter(|it| it.is_stored).map(|it| it.size_bytes()).sum();
    model.env.hazards.note(Hazard::Churn, stored_bytes as u64 > allowed);
    // Each try of held dead letters that are in stored lists writes those anew.
    let rewrites_lists = model.engine.all_queues().any(|it| it.held_dead_letters().len() > 3);
    if used > allowed && !rewrites_lists {
        broken!(NAME, "Disk space comes back", "{used} bytes are in use where {allowed} should do");
    }
    Ok(())
}
