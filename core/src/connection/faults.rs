//! Committing the faults that [`Chaos`](crate::chaos::Chaos) chooses.

use super::channel::{Call, Mode};
use super::{Connection, Context, Phase};
use crate::host::manage::Fault;
use crate::host::{CloseReason, Event};
use crate::wire::{ConnectionBlocked, ConnectionUnblocked};

/// How long a publisher is blocked, or a confirm is late.
const HOLD_MS: u64 = 250;

/// What happens to a connection before its next frame.
#[derive(Debug, Clone, Copy)]
pub(super) enum Strike {
    Cut,
    CutAfterReplies,
    Block { until_ms: u64 },
    HoldReplies { until_ms: u64 },
}

impl Strike {
    pub fn deadline_ms(self) -> Option<u64> {
        match self {
            Self::Block { until_ms } | Self::HoldReplies { until_ms } => Some(until_ms),
            Self::Cut | Self::CutAfterReplies => None,
        }
    }
}

impl Call<'_> {
    /// Draws a fault for the publish that has just been routed. Says whether its message is gone.
    #[cold]
    pub(super) fn strike_publish(&mut self) -> bool {
        let Context { chaos: Some(chaos), route, vhosts, now, .. } = self.cx else { return false };
        let (confirms, has_storage) =
            (matches!(self.channel.mode, Mode::Confirm(_)), vhosts.store().is_some());
        let mut struck = None;
        for queue in route.queues.iter().filter_map(|&id| vhosts.queue_name(id)) {
            let can_strike = |fault: Fault| {
                struck.is_none()
                    && (confirms || !fault.needs_confirms())
                    && (has_storage || fault != Fault::Crash)
            };
            if let Some((fault, nth)) = chaos.draw(false, queue, can_strike) {
                struck = Some((fault, nth, queue.into()));
            }
        }
        let Some((fault, nth, queue)) = struck else { return false };
        let until_ms = now.monotonic_ms + HOLD_MS;
        chaos.wants_crash |= fault == Fault::Crash;
        self.link.strike = match fault {
            Fault::DropBeforePublish | Fault::DropBeforeConfirm | Fault::Crash => Some(Strike::Cut),
            Fault::DropAfterConfirm => Some(Strike::CutAfterReplies),
            Fault::DelayConfirm => Some(Strike::HoldReplies { until_ms }),
            Fault::Block => Some(Strike::Block { until_ms }),
            Fault::Nack | Fault::Redeliver | Fault::CancelConsumer => None,
        };
        match (fault, &mut self.channel.mode) {
            (Fault::Nack, Mode::Confirm(confirms)) => confirms.record(Default::default(), false),
            (Fault::Block, _) if self.link.capabilities.connection_blocked => {
                self.link.send(0, ConnectionBlocked { reason: "chaos" })
            }
            _ => {}
        }
        self.cx.log(Event::Fault { fault, queue, nth });
        matches!(fault, Fault::DropBeforePublish | Fault::Nack)
    }

    /// Draws a fault for an ack. Says whether the ack is lost.
    #[cold]
    pub(super) fn strike_ack(&mut self, tag: u64) -> bool {
        let Context { chaos: Some(chaos), vhosts, consumers, .. } = self.cx else { return false };
        let Some(entry) = self.channel.unacked.get(tag) else { return false };
        let Some(queue) = vhosts.queue_name(entry.queue) else { return false };
        let consumer = entry
            .consumer
            .filter(|&id| consumers.contains_key(id))
            .filter(|_| self.link.capabilities.consumer_cancel_notify);
        let Some((fault, nth)) =
            chaos.draw(true, queue, |fault| fault == Fault::Redeliver || consumer.is_some())
        else {
            return false;
        };
        let queue = queue.into();
        self.cx.log(Event::Fault { fault, queue, nth });
        match consumer.filter(|_| fault == Fault::CancelConsumer) {
            Some(id) => self.channel.dismiss(id, self.link, self.cx),
            None => self.link.strike = Some(Strike::Cut),
        }
        fault == Fault::Redeliver
    }
}

impl Connection {
    /// Carries a strike as far as it can go now. Says whether frames must still wait for it.
    #[cold]
    pub(super) fn endure(&mut self, strike: Strike, cx: &mut Context) -> bool {
        match strike {
            Strike::Cut => self.cut(cx),
            Strike::CutAfterReplies => {
                self.send_due_replies(cx);
                if !self.owing.is_empty() && !self.hung_up {
                    return true;
                }
                self.end(CloseReason::Chaos, Phase::Draining, cx);
            }
            _ if strike.deadline_ms() > Some(cx.now.monotonic_ms) && !self.hung_up => return true,
            Strike::Block { .. } if self.link.capabilities.connection_blocked => {
                self.link.send(0, ConnectionUnblocked {})
            }
            Strike::Block { .. } | Strike::HoldReplies { .. } => {}
        }
        self.link.strike = None;
        false
    }

    /// Closes the socket without a word.
    pub fn cut(&mut self, cx: &mut Context) {
        self.witness_unwritten(cx);
        self.end(CloseReason::Chaos, Phase::Dead, cx);
    }
}
