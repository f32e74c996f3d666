//! What tracing must have noted of each message, and the copies that the firehose must get.

use std::collections::BTreeMap;

use leveret_core::manage::{LifeEvent, Party, Place};

use super::message::Message;
use crate::model::ids::{MessageId, QueueId};

/// A copy, by its queue and its position there.
pub(crate) type CopyId = (QueueId, usize);

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Step {
    pub message: MessageId,
    pub place: Place,
    pub copy: Option<CopyId>,
    pub event: LifeEvent,
    /// The index of the event in the history, and its time by the wall clock.
    pub moment: usize,
    pub at_ms: u64,
    /// It is part of a commit that goes on in slices, so the broker takes it later.
    pub is_sliced: bool,
    /// It is a delivery that the broker may or may not take for the first.
    pub may_be_redelivery: bool,
    /// The broker notes it only while it remembers a step of this copy, of which this is the last.
    pub needs: Option<usize>,
}

/// A publish or a delivery of which the firehose must get a copy.
#[derive(Debug)]
pub(crate) struct Copied {
    pub message: MessageId,
    pub party: Party,
    pub passage: Passage,
    /// Its vhost has been deleted, perhaps while the copy waited.
    pub is_void: bool,
}

#[derive(Debug)]
pub(crate) enum Passage {
    /// With the queues that it was routed to.
    Publish(Vec<QueueId>),
    Delivery {
        queue: QueueId,
        redelivered: Option<bool>,
    },
}

#[derive(Debug, Default)]
pub(crate) struct Lives {
    /// Whether any setting has ever switched tracing on.
    pub was_ever_on: bool,
    /// Since the broker started. Those of a deleted vhost are `None`.
    pub(super) steps: Vec<Option<Step>>,
    pub(super) last_steps: BTreeMap<CopyId, usize>,
    /// Every one that there has ever been.
    pub copied: Vec<Copied>,
    /// For each queue, how many of its losses have been looked at, and whether its end has.
    pub(super) swept: BTreeMap<QueueId, (usize, bool)>,
}

impl Lives {
    pub fn steps(&self) -> &[Option<Step>] {
        &self.steps
    }

    pub(super) fn forget_all(&mut self) {
        self.steps.clear();
        self.last_steps.clear();
    }

    pub(super) fn forget_vhost(&mut self, vhost: &str, messages: &[Message<'_>]) {
        for step in &mut self.steps {
            step.take_if(|it| messages[it.message].vhost == vhost);
        }
        self.last_steps.retain(|_, step| self.steps[*step].is_some());
        self.copied.iter_mut().for_each(|it| it.is_void |= messages[it.message].vhost == vhost);
    }
}
