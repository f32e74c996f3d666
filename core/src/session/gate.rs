//! Holding publishers back while memory or disk is short.
//!
//! A publisher waits where the size of its message is known and none of it has been taken in.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::actions::Actions;
use crate::engine::{Engine, PublishBlock};
use crate::host::{Config, Event, Shortage};
use crate::ids::SessionId;
use crate::store::DiskPressure;

/// Memory that paging out has not freed within this time is short, and clients are told.
const PAGE_OUT_GRACE_MS: u64 = 1_000;

/// The publishers that wait, with the size that each asks for and since when it waits.
#[derive(Debug, Default)]
pub(super) struct Gate {
    waiting: BTreeMap<SessionId, (usize, u64)>,
    /// When to look again although nothing has happened.
    review_ms: Option<u64>,
    /// What the log was last told.
    logged: Option<Shortage>,
    /// Since when publishers have been blocked, and for how long they were before that.
    blocked_since_ms: u64,
    blocked_ms: u64,
    /// Turns the order in which publishers are let through, so that none is always last.
    rotation: usize,
}

impl Gate {
    pub fn enter(&mut self, id: SessionId, size_bytes: usize, now_ms: u64) {
        self.waiting.entry(id).or_insert((size_bytes, now_ms));
    }

    pub fn leave(&mut self, id: SessionId) {
        self.waiting.remove(&id);
    }

    /// Each publisher that waits, and what to tell it, if anything.
    pub fn shortages(
        &self,
        engine: &Engine,
        now_ms: u64,
    ) -> impl Iterator<Item = (SessionId, Option<Shortage>)> {
        self.waiting.iter().map(move |(&id, &(size_bytes, since_ms))| {
            let may_page_out = engine.log().has_disk() && now_ms < since_ms + PAGE_OUT_GRACE_MS;
            (id, engine.publish_block(size_bytes, true).and_then(|it| it.shortage(may_page_out)))
        })
    }

    /// What is at its limit, whether or not a publisher is waiting for it.
    pub fn current_shortage(&self, engine: &Engine) -> Option<Shortage> {
        let slow = engine.log().is_slow().then_some(Shortage::SlowDisk);
        slow.or(self.logged)
            .or_else(|| engine.publish_block(0, false)?.shortage(engine.log().has_disk()))
    }

    /// How long publishers have been blocked, in all.
    pub fn blocked_ms(&self, now_ms: u64) -> u64 {
        self.blocked_ms + self.logged.map_or(0, |_| now_ms - self.blocked_since_ms)
    }

    pub fn waits_for_memory(&self, engine: &Engine) -> bool {
        self.waiting
            .values()
            .any(|&(size, _)| engine.publish_block(size, true) == Some(PublishBlock::Memory))
    }

    /// The publishers that may go on.
    pub fn admit(&mut self, engine: &Engine) -> Vec<SessionId> {
        if self.waiting.is_empty() || engine.publish_block(0, true).is_some() {
            return Vec::new();
        }
        let fitting = self
            .waiting
            .iter()
            .filter(|&(_, &(size, _))| engine.publish_block(size, true).is_none());
        let mut ids: Vec<_> = fitting.map(|(&id, _)| id).collect();
        if !ids.is_empty() {
            self.rotation += 1;
            let turn = self.rotation % ids.len();
            ids.rotate_left(turn);
        }
        ids
    }

    /// Logs that publishers are blocked, or no longer are, if that has changed.
    pub fn log(&mut self, shortage: Option<Shortage>, now_ms: u64, actions: &mut Actions) {
        if self.logged != shortage && (shortage.is_some() || self.waiting.is_empty()) {
            (self.blocked_ms, self.blocked_since_ms) = (self.blocked_ms(now_ms), now_ms);
            self.logged = shortage;
            actions.log(shortage.map_or(Event::Unblocked, Event::Blocked));
        }
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.review_ms
    }

    /// Says whether the deadline has come, and sets the next if `is_needed`.
    pub fn review(&mut self, is_needed: bool, now_ms: u64) -> bool {
        let is_due = self.review_ms.take_if(|review_ms| *review_ms <= now_ms).is_some();
        self.review_ms = is_needed.then(|| self.review_ms.unwrap_or(now_ms + PAGE_OUT_GRACE_MS));
        is_due
    }
}

/// Lets a light publisher by while the disk catches up with heavy ones.
#[derive(Debug, Default)]
pub(super) struct Allowance {
    /// The gate's rotation, which moves on whenever the disk has caught up.
    rotation: usize,
    used_bytes: usize,
}

impl Allowance {
    /// Each session may add this fraction of the backlog at which the disk counts as behind.
    const DIVISOR: usize = 512;

    /// Whether a message goes on, given what is in its way.
    #[inline]
    pub fn admits(
        &mut self,
        block: Option<PublishBlock>,
        size_bytes: usize,
        gate: &Gate,
        config: &Config,
    ) -> bool {
        if block.is_none() || self.rotation != gate.rotation {
            *self = Self { rotation: gate.rotation, used_bytes: 0 };
        }
        let (Some(PublishBlock::Disk(DiskPressure::Behind)), Some(storage)) =
            (block, &config.storage)
        else {
            return block.is_none();
        };
        self.used_bytes = self.used_bytes.saturating_add(size_bytes);
        self.used_bytes <= storage.page_out_bytes / Self::DIVISOR
    }
}
