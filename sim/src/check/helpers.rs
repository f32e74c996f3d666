//! What several checkers need.

use std::fmt::Display;

use leveret_core::wire::{ConnectionBlocked, Method};
use leveret_core::{Shortage, Usage};

use crate::model::{MessageId, Model};
use crate::violation::{Verdict, Violation};

/// The entry at `index`, made if need be. The model's ids are dense.
pub(super) fn entry<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

/// Whether memory is so short that a queue may be waiting to read its messages.
pub(super) fn reads_may_wait(model: &Model<'_>, usage: &Usage) -> bool {
    let config = model.config();
    config.storage.is_some() && usage.memory_bytes > config.memory_limit_bytes / 2
}

/// Whether dead letters and delayed messages may be waiting for memory. Without a disk they do, as
/// long as a consumer could free some.
pub(super) fn may_be_held(model: &Model<'_>, usage: &Usage) -> bool {
    let config = model.config();
    config.storage.is_none()
        && usage.memory_bytes > config.memory_limit_bytes + config.memory_limit_bytes / 4
        && model.engine.all_queues().filter(|queue| queue.live_count() > 0).count() > 1
}

/// A violation that concerns one message, so that a page can show its history.
pub(super) fn about(
    (checker, promise): (&'static str, &str),
    model: &Model<'_>,
    message: MessageId,
    fate: impl Display,
) -> Verdict {
    let name = model.message(message).content.name();
    let mut violation = Violation::new(checker, promise.into(), format!("{name} {fate}"));
    violation.message = Some(name);
    Err(violation)
}

/// Whether a method answers a request, as opposed to coming unasked.
pub(super) fn is_answer(method: &Method<'_>) -> bool {
    !matches!(
        method,
        Method::BasicDeliver(_)
            | Method::BasicReturn(_)
            | Method::BasicAck(_)
            | Method::BasicNack(_)
            | Method::BasicCancel(_)
            | Method::ConnectionBlocked(_)
            | Method::ConnectionUnblocked(_)
    )
}

/// Whether a client is blocked for lack of memory or disk, as opposed to by chaos.
pub(super) fn is_for_shortage(blocked: &ConnectionBlocked<'_>) -> bool {
    [Shortage::Memory, Shortage::Disk, Shortage::SlowDisk].map(reason_of).contains(&blocked.reason)
}

/// The words that clients are told, and that operators search logs for.
pub(super) fn reason_of(shortage: Shortage) -> &'static str {
    match shortage {
        Shortage::Memory => "low on memory",
        Shortage::Disk => "low on disk",
        _ => "the disk is slow",
    }
}
