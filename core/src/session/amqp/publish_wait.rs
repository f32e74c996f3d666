//! A connection's wait at a content header, for memory or disk.

use alloc::string::ToString;
use core::mem;

use super::channels::Channels;
use super::state::{ConnectionState, PendingFault};
use crate::context::Context;
use crate::engine::check_size;
use crate::host::Shortage;
use crate::marks::Mark;
use crate::session::gate::{Allowance, Gate};
use crate::wire::{ConnectionBlocked, ConnectionUnblocked, ContentHeader, Frame};

/// A peer that closes its socket while it is not being read cannot say so: that waits behind its data.
/// Anything that is written to it makes its machine answer with a reset.
const PROBE_INTERVAL_MS: u64 = 5_000;

#[derive(Debug, Default)]
pub(super) struct PublishWait {
    pub is_waiting: bool,
    /// When it began to wait.
    since_ms: u64,
    allowance: Allowance,
}

impl PublishWait {
    /// Whether a content header must wait at the gate. A peer that has hung up sends no more than
    /// it has sent, so that is let in.
    #[inline(always)]
    pub fn must_wait(
        &mut self,
        frame: Frame,
        channels: &Channels,
        state: &mut ConnectionState,
        gate: &mut Gate,
        cx: &Context,
    ) -> bool {
        let Ok(header) = ContentHeader::decode(frame.payload) else { return false };
        let size_bytes = header.body_bytes.min(u32::MAX.into()) as usize + frame.payload.len();
        let has_waited = self.is_waiting;
        let block = cx.engine.publish_block(size_bytes, has_waited);
        self.is_waiting = !self.allowance.admits(block, size_bytes, gate, &cx.config)
            && !state.has_hung_up
            && check_size(header.body_bytes, state.reserved.used_bytes(), &cx.config).is_ok()
            && channels.get(frame.channel).is_some_and(|channel| channel.assembly.is_some());
        if self.is_waiting {
            Mark::PublisherWaited.hit();
            self.since_ms = if has_waited { self.since_ms } else { cx.now.monotonic_ms };
            gate.enter(state.session, size_bytes, cx.now.monotonic_ms);
        } else if has_waited {
            gate.leave(state.session);
            self.send_unblocked(state);
        }
        self.is_waiting
    }

    /// Notes that a message has found room without coming to the gate.
    #[inline]
    pub fn note_room(&mut self) {
        self.allowance = Allowance::default();
    }

    pub fn send_unblocked(&self, state: &mut ConnectionState) {
        if !self.is_waiting {
            end_shortage_notice(state);
        }
    }

    /// When to send a heartbeat, agreed or not, to find out whether the peer is still there.
    pub fn probe_ms(&self, state: &ConnectionState) -> Option<u64> {
        self.is_waiting.then(|| self.since_ms.max(state.heartbeat.spoke_ms()) + PROBE_INTERVAL_MS)
    }

    /// One that only waits for a slow disk's confirm is told so without coming to the gate.
    pub fn is_blocked(&self, state: &ConnectionState) -> bool {
        self.is_waiting || state.is_told_of_shortage
    }
}

/// `connection.blocked` and `unblocked` take turns, so a shortage is told only after a fault's block.
pub(super) fn wants_shortage_notice(state: &ConnectionState) -> bool {
    state.capabilities.connection_blocked
        && !state.is_told_of_shortage
        && !matches!(state.fault, Some(PendingFault::Block { .. }))
}

pub(super) fn send_shortage_notice(shortage: Shortage, state: &mut ConnectionState) {
    state.is_told_of_shortage = true;
    state.send(0, ConnectionBlocked { reason: &shortage.to_string() });
}

pub(super) fn end_shortage_notice(state: &mut ConnectionState) {
    if mem::take(&mut state.is_told_of_shortage) {
        state.send(0, ConnectionUnblocked {});
    }
}
