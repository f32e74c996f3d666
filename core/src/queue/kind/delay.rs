//! The hidden queue of a delayed exchange. It has no consumers, and republishes its messages in the
//! order in which they fall due.
//!
//! They lie in ordinary pages, and memory holds one time for each page or list. When there are many,
//! they are spread over lanes by that time. The messages of a page then fall due close together, so
//! that it is read once, and only a small part of all pages is needed at one time.

use crate::queue::backlog::{Backlog, Incoming};
use crate::queue::counts::Counts;
use crate::queue::delivery::Position;
use crate::queue::discard::Discarder;
use crate::queue::env::Env;
use crate::queue::feature::dead_letter::DeadLetters;
use crate::queue::reason::Reason;
use crate::steps;
use crate::store::{LANE_SHIFT, NEVER};

/// The delays from one power of two to the next are spread over 2 to the power of this many lanes.
const LANE_BITS: u32 = 6;
/// Delays below 2 to the power of this many milliseconds are treated as that long.
const SHORTEST_BITS: u32 = 10;
/// No delay reaches 2 to the power of this many milliseconds.
const LONGEST_BITS: u32 = 40;
/// One message for every so many bytes of a page stays in one lane, in the order in which they came.
const ONE_LANE_DIVISOR: usize = 8;

#[derive(Debug, Default)]
pub(in crate::queue) struct Delay {
    /// The messages that are due. They leave the way that dead letters do.
    pub due: DeadLetters,
}

/// Messages that fall due together leave in the order of their lanes. The one with the longer delay
/// came first, so longer delays have lower lanes.
fn lane_by_time(delay_ms: u64, due_ms: u64) -> u16 {
    let bits = delay_ms.max(1 << SHORTEST_BITS).ilog2();
    let nth = (due_ms >> (bits - LANE_BITS)) % (1 << LANE_BITS);
    ((u64::from(LONGEST_BITS - bits) << LANE_BITS) | nth) as u16
}

impl Delay {
    pub fn admit(&mut self, incoming: Incoming, backlog: &mut Backlog, env: &mut Env) {
        let delay_ms = incoming.message.delay_ms();
        let due_ms = env.now_ms + delay_ms;
        // The first lane takes none while others are in use, so its messages are the oldest.
        let last_keys = [backlog.pages.keys().next_back(), backlog.lists.keys().next_back()];
        let is_spread = last_keys.into_iter().flatten().any(|key| key >> LANE_SHIFT > 0)
            || backlog.count() >= (env.memory.page_bytes / ONE_LANE_DIVISOR).max(1) as u64;
        let lane = if is_spread { lane_by_time(delay_ms, due_ms) } else { 0 };
        backlog.push(lane, incoming, due_ms, env);
    }

    /// Sets the messages aside whose time has come.
    pub fn pump(
        &mut self,
        backlog: &mut Backlog,
        counts: &mut Counts,
        budget: &mut usize,
        env: &mut Env,
    ) {
        let mut queue = Discarder {
            backlog,
            counts,
            dead_letters: Some(&mut self.due),
            checks_ttl_first: false,
        };
        while *budget > 0
            && !queue.is_congested(env)
            && !queue.is_paused()
            && let Ok(Some(key)) = queue.backlog.due_page(env)
        {
            if !queue.backlog.pages[&key].is_resident() {
                return queue.backlog.want(Position(key), env);
            }
            steps::count(1);
            *budget -= 1;
            let horizon =
                queue.backlog.wakes().nth(1).into_iter().fold((env.now_ms, NEVER), Ord::min);
            let is_next = |due_ms, index| (due_ms, key + index as u64) <= horizon;
            if let Some(index) = queue.backlog.change_page(key, |page| page.take_due(is_next)) {
                queue.backlog.taken += 1;
                queue.discard(Position(key + index as u64), Reason::Due, env);
            }
        }
    }

    pub fn next_work_ms(&self, backlog: &Backlog) -> u64 {
        let release_ms = if self.due.is_paused() { NEVER } else { backlog.next_wake_ms() };
        self.due.next_work_ms(backlog).map_or(release_ms, |ms| ms.min(release_ms))
    }
}
