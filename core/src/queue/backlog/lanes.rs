//! The lanes of one queue: where each ends, and when its head expires.

use alloc::vec::Vec;
use core::cell::Cell;

use crate::store::{LANE_SHIFT, NEVER};

/// In place of a time: the head has changed since it was looked at.
const UNKNOWN: u64 = NEVER - 1;

pub(crate) fn lane_start(position: u64) -> u64 {
    position >> LANE_SHIFT << LANE_SHIFT
}

#[derive(Debug)]
struct Lane {
    /// Its next position.
    tail: u64,
    expiry_ms: Cell<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Lanes {
    /// Those that have been used, in order.
    lanes: Vec<Lane>,
    /// The earliest of their times, if that is known. So a publish need not visit every lane.
    expiry_ms: Cell<Option<u64>>,
    /// A transient message has moved a tail, which the journal therefore does not tell.
    pub has_unlogged_tail: bool,
}

impl Lanes {
    #[inline]
    fn find(&self, position: u64) -> Result<usize, usize> {
        if let [only] = &self.lanes[..]
            && only.tail >> LANE_SHIFT == position >> LANE_SHIFT
        {
            return Ok(0);
        }
        self.lanes.binary_search_by_key(&(position >> LANE_SHIFT), |it| it.tail >> LANE_SHIFT)
    }

    /// The next position in the lane of `position`.
    #[inline]
    pub fn tail(&self, position: u64) -> u64 {
        self.tail_or(position, 0)
    }

    /// As [`tail`](Self::tail), where a lane that has not been used begins at `first`.
    #[inline]
    pub fn tail_or(&self, position: u64, first: u64) -> u64 {
        self.find(position).map_or_else(|_| lane_start(position) + first, |it| self.lanes[it].tail)
    }

    pub fn tails(&self) -> impl Iterator<Item = u64> {
        self.lanes.iter().map(|lane| lane.tail)
    }

    /// Notes that a lane reaches up to `tail`.
    #[inline]
    pub fn extend_to(&mut self, tail: u64) {
        let index = self.find(tail).unwrap_or_else(|index| self.insert(index, tail));
        let lane = &mut self.lanes[index];
        lane.tail = lane.tail.max(tail);
        // Only in a lane that had no head can a new message be the first.
        if lane.expiry_ms.get() == NEVER {
            lane.expiry_ms.set(UNKNOWN);
            self.expiry_ms.set(None);
        }
    }

    #[cold]
    fn insert(&mut self, index: usize, tail: u64) -> usize {
        self.lanes.reserve_exact(1 + self.lanes.len() / 4);
        self.lanes.insert(index, Lane { tail, expiry_ms: Cell::new(NEVER) });
        index
    }

    /// Notes that the lane of `position` may have another head.
    #[inline]
    pub fn forget_expiry(&self, position: u64) {
        if let Ok(index) = self.find(position) {
            self.lanes[index].expiry_ms.set(UNKNOWN);
            self.expiry_ms.set(None);
        }
    }

    pub fn forget_all_expiries(&self) {
        self.tails().for_each(|tail| self.forget_expiry(tail));
    }

    /// The start of each lane, with the time that `expiry_of` gives for it or last gave.
    pub fn expiries(&self, expiry_of: impl Fn(u64) -> u64) -> impl Iterator<Item = (u64, u64)> {
        self.lanes.iter().map(move |lane| {
            let start = lane_start(lane.tail);
            if lane.expiry_ms.get() == UNKNOWN {
                lane.expiry_ms.set(expiry_of(start));
            }
            (start, lane.expiry_ms.get())
        })
    }

    /// The earliest of those times.
    #[inline]
    pub fn first_expiry(&self, expiry_of: impl Fn(u64) -> u64) -> u64 {
        self.expiry_ms.get().unwrap_or_else(|| {
            let first_ms = self.expiries(expiry_of).map(|(_, ms)| ms).min().unwrap_or(NEVER);
            self.expiry_ms.set(Some(first_ms));
            first_ms
        })
    }
}
