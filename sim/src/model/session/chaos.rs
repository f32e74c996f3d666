//! The faults that a broker injects into a connection. Its log says when, and the model says
//! which were possible.

use leveret_core::manage::Fault;

use crate::model::engine::Queue;
use crate::model::env::{Env, LoggedFault};
use crate::model::ids::{ChannelId, MessageId};

/// How long a fault blocks a publisher or delays a confirm.
pub(crate) const HOLD_MS: u64 = 250;

#[derive(Debug, Clone, Copy)]
pub(crate) struct InjectedFault {
    pub fault: Fault,
    pub at_ms: u64,
    /// The message, if the fault was injected at a publish.
    pub message: Option<MessageId>,
}

impl InjectedFault {
    pub fn cuts_connection(self) -> bool {
        use Fault::*;
        matches!(
            self.fault,
            DropBeforePublish | DropBeforeConfirm | DropAfterConfirm | Redeliver | Crash
        )
    }

    /// Whether it still keeps the connection waiting.
    pub fn delays_at(self, now_ms: u64) -> bool {
        matches!(self.fault, Fault::Block | Fault::DelayConfirm) && now_ms < self.at_ms + HOLD_MS
    }
}

/// A publish or an ack, at which chaos may inject a fault.
#[derive(Debug)]
pub(crate) struct FaultPoint {
    pub channel: ChannelId,
    pub is_ack: bool,
    pub queues: Vec<String>,
    pub possible: Vec<Fault>,
    /// The fault that was injected there.
    pub injected: Option<LoggedFault>,
}

#[derive(Debug, Default)]
pub(super) struct Chaos {
    last_fault: Option<InjectedFault>,
    /// The point in the last frame, until a checker has seen it.
    point: Option<FaultPoint>,
}

impl Chaos {
    pub fn last_fault(&self) -> Option<InjectedFault> {
        self.last_fault
    }

    pub fn take_point(&mut self) -> Option<FaultPoint> {
        self.point.take()
    }

    pub fn crash(&mut self, env: &Env<'_>) {
        self.last_fault =
            Some(InjectedFault { fault: Fault::Crash, at_ms: env.now_ms(), message: None });
    }

    /// Returns the fault that is injected at a publish to `queues`.
    pub fn at_publish<'q, 'a: 'q>(
        &mut self,
        channel: ChannelId,
        message: MessageId,
        queues: impl Iterator<Item = &'q Queue<'a>>,
        confirms: bool,
        env: &Env<'_>,
    ) -> Option<Fault> {
        use Fault::*;
        let is_possible = |fault| match fault {
            DropBeforePublish | DropBeforeConfirm | Block => true,
            DropAfterConfirm | Nack | DelayConfirm => confirms,
            Crash => env.has_storage(),
            Redeliver | CancelConsumer => false,
        };
        self.at_point(channel, Some(message), queues, is_possible, env)
    }

    /// Returns the fault that is injected at an ack of a message from `queue`.
    pub fn at_ack(
        &mut self,
        channel: ChannelId,
        queue: &Queue<'_>,
        may_cancel: bool,
        env: &Env<'_>,
    ) -> Option<Fault> {
        let is_possible = |it| it == Fault::Redeliver || it == Fault::CancelConsumer && may_cancel;
        self.at_point(
            channel,
            None,
            (!queue.deleted).then_some(queue).into_iter(),
            is_possible,
            env,
        )
    }

    fn at_point<'q, 'a: 'q>(
        &mut self,
        channel: ChannelId,
        published: Option<MessageId>,
        queues: impl Iterator<Item = &'q Queue<'a>>,
        is_possible: impl Fn(Fault) -> bool,
        env: &Env<'_>,
    ) -> Option<Fault> {
        if env.config().chaos.is_none() && !env.config().test_controls {
            return None;
        }
        let queues: Vec<_> = queues.map(|it| it.shown_name().into()).collect();
        if queues.is_empty() {
            return None;
        }
        let possible = Fault::ALL.into_iter().filter(|&it| is_possible(it)).collect();
        let (is_ack, injected) = (published.is_none(), env.hints.fault.clone());
        self.point = Some(FaultPoint { channel, is_ack, queues, possible, injected });
        let fault = env.hints.fault.as_ref()?.fault;
        self.last_fault = Some(InjectedFault { fault, at_ms: env.now_ms(), message: published });
        Some(fault)
    }
}
