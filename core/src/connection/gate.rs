//! Holding publishers back while memory or disk is short.
//!
//! A publisher waits at a content header, where the size of its message is known and none of it
//! has been taken in.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::{ConnectionKey, Context};
use crate::host::{Event, Shortage};
use crate::store::DiskPressure;

/// Memory that paging out has not freed within this time is short, and clients are told.
pub(super) const PATIENCE_MS: u64 = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    Memory,
    Disk(DiskPressure),
}

/// The publishers that wait, with the size that each asks for.
#[derive(Debug, Default)]
pub(crate) struct Gate {
    waiting: BTreeMap<ConnectionKey, usize>,
    /// When a publisher last got through, or the first began to wait.
    since_ms: u64,
    /// When to look again although nothing has happened.
    pub(super) review_ms: Option<u64>,
    /// What the log was last told.
    announced: Option<Shortage>,
    /// Since when publishers have been blocked, and for how long they were before that.
    blocked_since_ms: u64,
    blocked_ms: u64,
    /// Turns the order in which publishers are let through, so that none is always last.
    rotation: usize,
}

impl Gate {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn enter(&mut self, key: ConnectionKey, size_bytes: usize, now_ms: u64) {
        if self.waiting.is_empty() {
            self.since_ms = now_ms;
        }
        self.waiting.insert(key, size_bytes);
    }

    pub(super) fn leave(&mut self, key: ConnectionKey) {
        self.waiting.remove(&key);
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = (ConnectionKey, usize)> {
        self.waiting.iter().map(|(&key, &size_bytes)| (key, size_bytes))
    }
}

/// Lets a light publisher by while the disk catches up with heavy ones.
#[derive(Debug, Default)]
pub(super) struct Leeway {
    /// The gate's rotation, which moves on whenever the disk has caught up.
    rotation: usize,
    used_bytes: usize,
}

impl Leeway {
    /// Each connection may add this fraction of the backlog at which the disk counts as behind.
    const DIVISOR: usize = 512;

    /// Whether a message goes on, given what is in its way.
    #[inline]
    pub fn lets_by(&mut self, obstacle: Option<Obstacle>, size_bytes: usize, cx: &Context) -> bool {
        if obstacle.is_none() || self.rotation != cx.gate.rotation {
            *self = Self { rotation: cx.gate.rotation, used_bytes: 0 };
        }
        let (Some(Obstacle::Disk(DiskPressure::Behind)), Some(storage)) =
            (obstacle, &cx.config.storage)
        else {
            return obstacle.is_none();
        };
        self.used_bytes = self.used_bytes.saturating_add(size_bytes);
        self.used_bytes <= storage.page_out_bytes / Self::DIVISOR
    }
}

impl Context {
    /// What keeps a message of this size from being taken in.
    #[inline]
    pub(super) fn obstacle(&self, size_bytes: usize, has_waited: bool) -> Option<Obstacle> {
        // The margin keeps a publisher from being blocked again by its very next message.
        let limit_bytes = self.config.memory_limit_bytes;
        let room_bytes = limit_bytes - if has_waited { limit_bytes / 8 } else { 0 };
        let disk = self.vhosts.store().and_then(|store| store.pressure(size_bytes));
        if disk != Some(DiskPressure::Full) && self.meter.used_bytes() + size_bytes > room_bytes {
            return Some(Obstacle::Memory);
        }
        disk.map(Obstacle::Disk)
    }

    /// What to tell a publisher that waits. A disk that is merely catching up is not news.
    pub(super) fn shortage(&self, size_bytes: usize) -> Option<Shortage> {
        let is_overdue = self.now.monotonic_ms >= self.gate.since_ms + PATIENCE_MS;
        match self.obstacle(size_bytes, true)? {
            Obstacle::Memory if is_overdue || self.vhosts.store().is_none() => {
                Some(Shortage::Memory)
            }
            Obstacle::Disk(DiskPressure::Full) => Some(Shortage::Disk),
            _ => None,
        }
    }

    /// What is at its limit, whether or not a publisher is waiting for it.
    pub fn current_shortage(&self) -> Option<Shortage> {
        self.gate.announced.or(match self.obstacle(0, false) {
            Some(Obstacle::Memory) if self.vhosts.store().is_none() => Some(Shortage::Memory),
            Some(Obstacle::Disk(DiskPressure::Full)) => Some(Shortage::Disk),
            _ => None,
        })
    }

    /// How long publishers have been blocked, in all.
    pub fn blocked_ms(&self) -> u64 {
        self.gate.blocked_ms
            + self.gate.announced.map_or(0, |_| self.now.monotonic_ms - self.gate.blocked_since_ms)
    }

    pub fn publishers_wait_for_memory(&self) -> bool {
        self.gate.waiting().any(|(_, size)| self.obstacle(size, true) == Some(Obstacle::Memory))
    }

    /// The publishers that may go on.
    pub fn admitted(&mut self) -> Vec<ConnectionKey> {
        if self.gate.is_empty() || self.obstacle(0, true).is_some() {
            return Vec::new();
        }
        let fitting = self.gate.waiting().filter(|&(_, size)| self.obstacle(size, true).is_none());
        let mut keys: Vec<_> = fitting.map(|(key, _)| key).collect();
        if !keys.is_empty() {
            self.gate.since_ms = self.now.monotonic_ms;
            self.gate.rotation += 1;
            let turn = self.gate.rotation % keys.len();
            keys.rotate_left(turn);
        }
        keys
    }

    /// Logs that publishers are blocked, or no longer are, if that is news.
    pub(super) fn announce(&mut self, shortage: Option<Shortage>) {
        if self.gate.announced != shortage && (shortage.is_some() || self.gate.is_empty()) {
            (self.gate.blocked_ms, self.gate.blocked_since_ms) =
                (self.blocked_ms(), self.now.monotonic_ms);
            self.gate.announced = shortage;
            self.log(shortage.map_or(Event::Unblocked, Event::Blocked));
        }
    }
}
