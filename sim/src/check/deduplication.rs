//! A message is dropped if its key must be remembered, and kept if that must be forgotten. Since
//! a key is rolled back with its message, a publisher that retries after a crash enqueues once.
//!
//! `syncs` and `durability` judge that a duplicate is confirmed only once its original is safe.

use super::{Seen, about};
use crate::model::{Decision, Hazard, Memory, Model};
use crate::violation::{Verdict, broken};

const NAME: &str = "deduplication";

/// The most that the broker may count for a key, beyond its bytes.
pub(super) const KEY_BYTES: usize = 256;

/// The most memory that the keys of all caches may take.
pub(super) fn key_bytes(model: &Model<'_>) -> usize {
    model.engine.caches().flat_map(|it| it.entries()).map(|it| KEY_BYTES + it.key_bytes()).sum()
}

pub(super) fn check(model: &Model<'_>, seen: &Seen<'_, '_>) -> Verdict {
    match *seen {
        Seen::Decision(decision) => return check_decision(model, decision),
        Seen::Idle(_)
            if let Some(gate) = model.engine.duplicates.foresight.needless(model.env.event) =>
        {
            let promise = "Only a new message with a key is deduplicated, where that is asked for";
            broken!(NAME, promise, "{gate} looked at another");
        }
        Seen::KeysEvicted if key_bytes(model) <= model.config().memory_limit_bytes / 8 => {
            let promise = "Keys are forgotten early only if they fill their share of memory";
            broken!(NAME, promise, "they take at most {} bytes", key_bytes(model));
        }
        _ => {}
    }
    Ok(())
}

fn check_decision(model: &Model<'_>, decision: &Decision) -> Verdict {
    let &Decision { is_dropped, memory, spans_restart, message, .. } = decision;
    model.env.hazards.note(Hazard::RetryAfterRestart, is_dropped && spans_restart);
    let (promise, fate) = match (memory, is_dropped) {
        (Memory::Known, false) if spans_restart => {
            ("A key survives a restart with its message", "passed")
        }
        (Memory::Known, false) => ("A duplicate is dropped", "passed"),
        (Memory::Forgotten, true) => ("Only a duplicate is dropped", "was dropped by"),
        _ => return Ok(()),
    };
    let fate = format!("{fate} {} with the key {}", decision.gate, decision.key.text);
    about((NAME, promise), model, message, fate)
}
