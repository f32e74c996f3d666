//! `x-message-ttl` and the `expiration` property: dropping messages whose time is up.
//!
//! Under one TTL, the messages of a lane expire in their order, so it is enough to look at the
//! first. When a policy brings a shorter TTL, the messages that come later may expire before those
//! that were there. So the first after each such change is looked at too.

use alloc::vec::Vec;
use core::iter;

use crate::queue::backlog::{Backlog, NEVER};
use crate::queue::delivery::{LANE_SHIFT, Position};
use crate::queue::discard::{DROP_COST, Discarder};
use crate::queue::env::Env;
use crate::queue::reason::Reason;

/// Beyond this many, later messages wait for those ahead of them.
const MAX_TTL_CHANGES: usize = 1024;

fn lane_start(position: u64) -> u64 {
    position >> LANE_SHIFT << LANE_SHIFT
}

/// The first ready message of each lane, and then the first after each change of the TTL.
fn heads(backlog: &Backlog) -> impl Iterator<Item = Position> {
    let next_lane =
        |head: &Position| backlog.head_from(lane_start(head.0).checked_add(1 << LANE_SHIFT)?);
    let after_changes = backlog.ttl_changes.iter().filter_map(|&change| {
        backlog.first_ready_from(change).filter(|it| lane_start(it.0) == lane_start(change))
    });
    let all = || iter::successors(backlog.head(), next_lane).chain(after_changes);
    backlog.has_deadlines.then(all).into_iter().flatten()
}

/// Drops the expired messages that are next in line. Says whether none is left.
pub(in crate::queue) fn drop_expired(
    queue: &mut Discarder,
    budget: &mut usize,
    env: &mut Env,
) -> bool {
    loop {
        let is_expired = |&head: &Position| queue.backlog.deadline(head) <= env.now_ms;
        let Some(head) = heads(queue.backlog).find(is_expired) else { return true };
        if *budget == 0 || !queue.discard_ready(head, Reason::Expired, env) {
            return false;
        }
        *budget = budget.saturating_sub(DROP_COST);
    }
}

/// When a message next expires. Expiry stops at the first head that is being read, so until that
/// arrives there is no such time.
pub fn next_expiry_ms(backlog: &Backlog) -> u64 {
    if !heads(backlog).all(|head| backlog.is_available(head)) {
        return NEVER;
    }
    heads(backlog).map(|head| backlog.deadline(head)).min().unwrap_or(NEVER)
}

/// The head of the queue, if it may no longer be delivered.
#[inline]
pub fn undeliverable_head(backlog: &Backlog, now_ms: u64) -> Option<Position> {
    let head = backlog.has_deadlines.then(|| backlog.head())??;
    backlog.is_undeliverable(head, now_ms).then_some(head)
}

/// Notes that the messages from now on have a shorter TTL.
pub fn note_shorter_ttl(backlog: &mut Backlog) {
    for tail in backlog.tails.clone() {
        add_ttl_change(backlog, tail);
    }
}

/// A change with no message ahead of it is forgotten.
pub fn add_ttl_change(backlog: &mut Backlog, position: u64) {
    let mut changes = Vec::from(&*backlog.ttl_changes);
    if let Err(index) = changes.binary_search(&position) {
        changes.insert(index, position);
    }
    changes.retain(|&change| backlog.pages.range(lane_start(change)..change).next().is_some());
    changes.truncate(MAX_TTL_CHANGES);
    backlog.ttl_changes = changes.into();
}
