//! Room in memory for answers that are being sent.
//!
//! An answer keeps its room for as long as no other needs it. When one does, clients that have
//! stopped reading are hung up on. Time is counted in checks by the answer that is next, so that a
//! stall of this thread is not blamed on a client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::hangup::Hangup;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// A second, for a client that reads nothing while another waits.
const MAX_IDLE_CHECKS: u32 = 50;
/// Thirty seconds, for one that does read.
const MAX_CHECKS: u32 = 1_500;

/// A request's place in the order of arrival, which it keeps through all its waits. It may have one
/// share of each room at a time.
#[derive(Clone, Copy)]
pub(super) struct Ticket(u64);

impl Default for Ticket {
    /// The newest.
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub(super) struct Room(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    limit_bytes: usize,
    holders: BTreeMap<u64, Holder>,
    waiters: BTreeSet<u64>,
    /// The newest and the oldest waiter go first by turns. So a crowd that will never read does not
    /// hold up whoever comes after it, and no one waits for ever.
    oldest_is_next: bool,
    /// Told when a share is taken or given up.
    changed: Arc<Notify>,
}

struct Holder {
    bytes: usize,
    hangup: Hangup,
    checks: u32,
    idle_checks: u32,
}

/// A part of the room, or a place among those who wait for one. Dropping it gives that up.
pub(super) struct Share {
    id: u64,
    state: Arc<Mutex<State>>,
}

impl Room {
    /// An answer that is larger than the limit has the room to itself.
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(State { limit_bytes, ..State::default() }.into()))
    }

    /// A share, if there is room and no one waits.
    pub fn try_take(&self, ticket: Ticket, bytes: usize, hangup: &Hangup) -> Option<Share> {
        let share = self.join(ticket);
        let mut state = lock(&self.0);
        let is_taken = state.waiters.len() == 1 && state.admit(share.id, bytes, hangup);
        drop(state);
        is_taken.then_some(share)
    }

    pub async fn take(&self, ticket: Ticket, bytes: usize, hangup: &Hangup) -> Share {
        let share = self.join(ticket);
        let (changed, mut check_at) =
            (lock(&self.0).changed.clone(), Instant::now() + CHECK_INTERVAL);
        loop {
            let change = changed.notified();
            if lock(&self.0).admit_if_next(share.id, bytes, hangup) {
                return share;
            }
            if timeout_at(check_at, change).await.is_err() {
                lock(&self.0).check_holders_if_next(share.id);
                check_at = Instant::now() + CHECK_INTERVAL;
            }
        }
    }

    fn join(&self, Ticket(id): Ticket) -> Share {
        lock(&self.0).waiters.insert(id);
        Share { id, state: self.0.clone() }
    }
}

impl State {
    fn admit(&mut self, id: u64, bytes: usize, hangup: &Hangup) -> bool {
        let held_bytes: usize = self.holders.values().map(|it| it.bytes).sum();
        let fits = self.holders.is_empty() || held_bytes + bytes <= self.limit_bytes;
        if fits {
            self.waiters.remove(&id);
            let holder = Holder { bytes, hangup: hangup.clone(), checks: 0, idle_checks: 0 };
            self.holders.insert(id, holder);
        }
        fits
    }

    fn is_next(&self, id: u64) -> bool {
        Some(&id) == if self.oldest_is_next { self.waiters.first() } else { self.waiters.last() }
    }

    fn admit_if_next(&mut self, id: u64, bytes: usize, hangup: &Hangup) -> bool {
        let is_admitted = self.is_next(id) && self.admit(id, bytes, hangup);
        if is_admitted {
            self.oldest_is_next = !self.oldest_is_next;
            self.changed.notify_waiters();
        }
        is_admitted
    }

    fn check_holders_if_next(&mut self, id: u64) {
        if !self.is_next(id) {
            return;
        }
        // An answer that has not begun is waiting for its turn to be gathered, not for its client.
        for holder in self.holders.values_mut().filter(|it| it.checks > 0) {
            holder.checks += 1;
            holder.idle_checks += 1;
            if holder.idle_checks > MAX_IDLE_CHECKS || holder.checks > MAX_CHECKS {
                holder.hangup.ask();
            }
        }
    }
}

impl Share {
    /// Notes that the answer has begun, or that its client has taken some more.
    pub fn note_progress(&self) {
        if let Some(holder) = lock(&self.state).holders.get_mut(&self.id) {
            (holder.checks, holder.idle_checks) = (holder.checks.max(1), 0);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        state.waiters.remove(&self.id);
        state.holders.remove(&self.id);
        state.changed.notify_waiters();
    }
}

/// Only the HTTP thread takes it, so it is never waited for.
fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn check(room: &Room, waiter: &Share) -> bool {
        let mut state = lock(&room.0);
        state.check_holders_if_next(waiter.id);
        state.admit_if_next(waiter.id, 100, &Hangup::default())
    }

    /// How many checks by a waiter it takes until the holder is hung up on.
    fn checks_until_hangup(reads: bool) -> usize {
        let (room, hangup) = (Room::new(100), Hangup::default());
        let (holder, waiter) =
            (room.try_take(Ticket::default(), 1, &hangup).unwrap(), room.join(Ticket::default()));
        (0..2 * MAX_CHECKS).for_each(|_| assert!(!check(&room, &waiter)));
        holder.note_progress();
        let checks = (0..2 * MAX_CHECKS).take_while(|_| {
            assert!(!check(&room, &waiter));
            reads.then(|| holder.note_progress());
            hangup.asked().now_or_never().is_none()
        });
        checks.count()
    }

    #[test]
    fn a_client_that_reads_has_longer_than_one_that_does_not() {
        assert_eq!(checks_until_hangup(false), MAX_IDLE_CHECKS as usize);
        assert_eq!(checks_until_hangup(true), MAX_CHECKS as usize - 1);
    }

    #[test]
    fn answers_share_the_room_and_a_huge_one_has_it_alone() {
        let room = Room::new(100);
        let take = |bytes| room.try_take(Ticket::default(), bytes, &Hangup::default());
        let halves = [take(50).unwrap(), take(50).unwrap()];
        assert!(take(1).is_none());
        drop(halves);
        let huge = take(1000);
        assert!(huge.is_some() && take(1).is_none());
    }

    #[test]
    fn the_newest_and_the_oldest_waiter_go_first_by_turns() {
        let room = Room::new(100);
        let mut waiters: Vec<_> = (0..5).map(|it| room.join(Ticket(it))).collect();
        assert!(room.try_take(Ticket(5), 1, &Hangup::default()).is_none());
        let order = [(); 5].map(|()| {
            let next = waiters.iter().position(|it| check(&room, it));
            waiters.remove(next.unwrap()).id
        });
        assert_eq!(order, [4, 0, 3, 1, 2]);
    }
}
