//! `x-message-ttl` and the `expiration` property: dropping messages whose time is up.
//!
//! Under one TTL, the messages of a lane expire in their order, so it is enough to look at the
//! first. When a policy brings a shorter TTL, the messages that come later may expire before those
//! that were there. So the first after each such change is looked at too.

use alloc::vec::Vec;

use crate::queue::backlog::{Backlog, lane_start};
use crate::queue::delivery::Position;
use crate::queue::discard::{DROP_COST, Discarder};
use crate::queue::env::Env;
use crate::queue::reason::Reason;
use crate::steps;
use crate::store::{NEVER, Record, Var};

/// Beyond this many, later messages wait for those ahead of them.
const MAX_TTL_CHANGES: usize = 1024;

/// In place of the time at which a head expires: it is being read. All real times are later.
const READING: u64 = 0;

/// The first ready message from `position` on, if its lane has one.
fn head_from(backlog: &Backlog, position: u64) -> Option<Position> {
    steps::count(1);
    backlog.first_ready_from(position).filter(|it| lane_start(it.0) == lane_start(position))
}

/// When that message expires, or [`READING`].
fn expiry_from(backlog: &Backlog, position: u64) -> u64 {
    head_from(backlog, position).map_or(NEVER, |head| match backlog.is_available(head) {
        true => backlog.deadline(head).max(READING + 1),
        false => READING,
    })
}

/// The first expired one among the heads of the lanes, and then the heads after changes of the TTL.
fn expired_head(backlog: &Backlog, now_ms: u64) -> Option<Position> {
    let expiry_of = |start| expiry_from(backlog, start);
    let is_due = |expiry_ms: u64| expiry_ms <= now_ms.max(READING + 1);
    let lanes =
        is_due(backlog.lanes.first_expiry(expiry_of)).then(|| backlog.lanes.expiries(expiry_of));
    let starts = lanes.into_iter().flatten().filter(|&(_, ms)| is_due(ms)).map(|(start, _)| start);
    let mut heads =
        starts.chain(backlog.ttl_changes.iter().copied()).filter_map(|it| head_from(backlog, it));
    heads.find(|&head| backlog.deadline(head) <= now_ms)
}

/// Drops the expired messages that are next in line. Says whether none is left.
pub(in crate::queue) fn drop_expired(
    queue: &mut Discarder,
    budget: &mut usize,
    env: &mut Env,
) -> bool {
    if !queue.backlog.has_deadlines {
        return true;
    }
    if queue.backlog.ttl_changes.iter().any(|&change| !has_older(queue.backlog, change)) {
        set_ttl_changes(queue.backlog, queue.backlog.ttl_changes.to_vec());
    }
    loop {
        let Some(head) = expired_head(queue.backlog, env.now_ms) else { return true };
        if *budget == 0 || !queue.discard_ready(head, Reason::Expired, env) {
            return false;
        }
        *budget = budget.saturating_sub(DROP_COST);
    }
}

/// When a message next expires. Expiry stops at the first head that is being read, so until that
/// arrives there is no such time.
pub fn next_expiry_ms(backlog: &Backlog) -> u64 {
    if !backlog.has_deadlines {
        return NEVER;
    }
    let of_lanes = backlog.lanes.first_expiry(|start| expiry_from(backlog, start));
    match backlog.ttl_changes.iter().map(|&it| expiry_from(backlog, it)).fold(of_lanes, u64::min) {
        READING => NEVER,
        expiry_ms => expiry_ms,
    }
}

/// The head of the queue, if it may no longer be delivered.
#[inline]
pub fn undeliverable_head(backlog: &Backlog, now_ms: u64) -> Option<Position> {
    let head = backlog.has_deadlines.then(|| backlog.head())??;
    backlog.is_undeliverable(head, now_ms).then_some(head)
}

/// Notes that the messages from now on have a shorter TTL. The journal says so too, since a replay
/// takes all changes of policy between two of a queue's records as one.
pub(in crate::queue) fn note_shorter_ttl(backlog: &mut Backlog, env: &mut Env) {
    let tails: Vec<_> = backlog.lanes.tails().filter(|&it| has_older(backlog, it)).collect();
    if let Some(queue) = backlog.stored_id.filter(|_| !env.log.is_replaying()) {
        tails.iter().for_each(|&it| env.log.append(Record::TtlChange { queue, position: Var(it) }));
    }
    set_ttl_changes(backlog, [&backlog.ttl_changes[..], &tails].concat());
}

pub fn add_ttl_change(backlog: &mut Backlog, position: u64) {
    set_ttl_changes(backlog, [&backlog.ttl_changes[..], &[position]].concat());
}

/// After a restart, only a read tells whether the rest of a page held anything but transient messages.
/// Until then it would hide the next page from a change of the TTL.
pub(in crate::queue) fn read_pages_at_changes(backlog: &mut Backlog, env: &mut Env) {
    for change in backlog.ttl_changes.clone() {
        backlog.open(change, env);
        let page = backlog.find_page(Position(change));
        if page.is_some_and(|(key, page)| key < change && page.is_uncounted()) {
            backlog.want(Position(change), env);
        }
    }
}

/// A change with no message ahead of it is forgotten.
fn set_ttl_changes(backlog: &mut Backlog, mut changes: Vec<u64>) {
    changes.sort_unstable();
    changes.dedup();
    changes.retain(|&change| has_older(backlog, change));
    changes.truncate(MAX_TTL_CHANGES);
    backlog.ttl_changes = changes.into();
}

fn has_older(backlog: &Backlog, position: u64) -> bool {
    let earlier = || lane_start(position)..position;
    backlog.pages.range(earlier()).next().is_some()
        || backlog.lists.range(earlier()).next().is_some()
}
